import pytest

from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import load_settings


def test_a_flag_beats_a_variable_which_beats_the_file(site, monkeypatch):
    config = site.file(
        "c.toml", ['timezone = "europe/berlin"', "[kafka]", 'group = "file"', 'brokers = "file:1"', 'username = "file"']
    )
    monkeypatch.setenv("JOBTRAIL_KAFKA__GROUP", "variable")
    monkeypatch.setenv("JOBTRAIL_KAFKA__BROKERS", "variable:1")
    settings = load_settings(config, kafka={"brokers": "flag:1", "group": None})
    assert (settings.kafka.brokers, settings.kafka.group, settings.kafka.username) == ("flag:1", "variable", "file")
    assert settings.timezone == "Europe/Berlin"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('timezone = "Mars/Olympus"', "unknown time zone"),
        ('[kafka]\npasword = "hunter2"', "kafka.pasword"),
        ("a = ", "line 1"),
    ],
)
def test_a_bad_file_names_the_fault_and_no_secret(site, text, named):
    with pytest.raises(InputError, match=named) as caught:
        load_settings(site.file("c.toml", [text]))
    assert "hunter2" not in str(caught.value)
