"""TLS and SASL, against a real broker that demands them."""

import shutil
import subprocess

import pytest

from tests.support.broker import Broker, free_port, why_no_broker
from tests.support.messages import end

PASSWORD = "correct-horse"
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    if reason := why_no_broker() or (None if shutil.which("openssl") else "making a certificate needs openssl"):
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("guarded")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-keyout", "key.pem", "-out", "cert.pem"], cwd=folder, check=True, capture_output=True
    )
    (folder / "both.pem").write_text((folder / "key.pem").read_text() + (folder / "cert.pem").read_text())
    broker = Broker(folder)
    broker.ports = {"PLAINTEXT": broker.port, "SSL": free_port(), "SASL_SSL": free_port()}
    listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in broker.ports.items())
    broker.properties += f"""listeners={listeners},CONTROLLER://127.0.0.1:{broker.controller_port}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location={folder}/both.pem
ssl.truststore.type=PEM
ssl.truststore.location={folder}/cert.pem
ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={SCRAM_MODULE} required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={SCRAM_MODULE} required;
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_reader="{PASSWORD}";
"""
    broker.format_options = " ".join(f"--add-scram {name}=[name=salted,password={PASSWORD}]" for name in SCRAM)
    with broker:
        broker.topic([end(1, 10)], name="jobs")
        yield broker


def read(guarded, site, protocol, settings):
    site.configure(
        f'[kafka]\nbrokers = "127.0.0.1:{guarded.ports[protocol]}"\nsecurity_protocol = "{protocol}"\n'
        f'group = "{site.folder.name}"\ntopics = ["jobs"]\n{settings}'
    )
    with site.process("run", "--until-idle", cwd=guarded.folder) as child:
        return child.wait(120)


@pytest.mark.parametrize(
    ("protocol", "credentials"),
    [
        ("SSL", 'cert_file = "cert.pem"\nkey_file = "key.pem"'),
        ("SASL_SSL", f'username = "reader"\npassword = "{PASSWORD}"'),
        *(("SASL_SSL", f'username = "salted"\npassword = "{PASSWORD}"\nsasl_mechanism = "{name}"') for name in SCRAM),
    ],
    ids=["certificate", "password", *SCRAM],
)
def test_good_credentials_are_let_in(guarded, site, protocol, credentials):
    assert read(guarded, site, protocol, f'ca_file = "cert.pem"\n{credentials}') == 0, site.log.read_text()
    assert [job["job_id"] for job in site.json("jobs")] == [1]
    assert PASSWORD not in site.log.read_text() + site.run("status", "--json").out


def test_a_wrong_password_is_named_as_the_cause_and_not_shown(guarded, site):
    assert read(guarded, site, "SASL_SSL", 'ca_file = "cert.pem"\nusername = "reader"\npassword = "wrong-horse"') == 1
    assert "Invalid username or password" in site.log.read_text()
    assert "wrong-horse" not in site.log.read_text()


def test_a_broker_that_is_not_trusted_is_named_as_the_cause(guarded, site):
    assert read(guarded, site, "SASL_SSL", f'username = "reader"\npassword = "{PASSWORD}"') == 1
    assert "certificate verify failed" in site.log.read_text()
