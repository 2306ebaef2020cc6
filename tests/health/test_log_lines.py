import pyarrow as pa
import pyarrow.compute as pc
import pytest

from jobtrail.health.log_lines import candidate_pattern, classify
from jobtrail.health.reasons import read_reason
from jobtrail.health.rules import Rules
from jobtrail.schemas.errors import InputError
from tests.support.messages import T0, log
from tests.support.recordings import DATA, SAMPLES

RULES = Rules()
EXAMPLES = [line.split("\t") for line in (DATA / "log_examples.tsv").read_text().splitlines()]


def event(text, rules=RULES):
    return classify(text, "", T0, rules)


@pytest.mark.parametrize(("signature", "text"), EXAMPLES)
def test_each_example_has_its_signature_and_passes_the_stores_filter(signature, text):
    assert (found.signature if (found := event(text)) else "-") == signature
    assert pc.match_substring_regex(pa.array([text]), candidate_pattern(RULES))[0].as_py() == (signature != "-")


def test_every_signature_has_an_example():
    assert {signature.name for signature in RULES.signatures} <= {name for name, _ in EXAMPLES}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("NVRM: Xid (0000:03:00): 14, Channel 1", (14, "0000:03:00", "info", "corrected")),
        ("NVRM: Xid (PCI:0009:01:00 GPU-I:05 GPU-CI:00): 94, pid=7, Contained", (94, "0009:01:00", "fault", "lethal")),
        ("NVRM: Xid (PCI:0000:3B:00): 31, pid=7, MMU Fault", (31, "0000:3b:00", "warning", "application")),
        ("NVRM: Xid (PCI:0000:3b:00): 149, NETIR_LINK_EVT  Fatal   XC0", (149, "0000:3b:00", "fault", "lethal")),
        ("NVRM: Xid (PCI:0000:3b:00): 987, something new", (987, "0000:3b:00", "warning", "ambiguous")),
        (
            "nvidia-nvswitch2: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 4 LTSSM Fault Up",
            (20034, "", "fault", "lethal"),
        ),
        (
            "nvidia-nvswitch2: SXid (PCI:0000:06:00.0): 22013, Non-fatal, Link 5 Minion",
            (22013, "", "info", "corrected"),
        ),
    ],
)
def test_xid_lines(text, expected):
    found = event(text)
    assert (found.code, found.pci, found.severity, found.role) == expected


@pytest.mark.parametrize(
    ("program", "text", "signature"),
    [
        *((program, "Kernel panic - not syncing: x", "kernel_panic") for program in ("kernel", "", "-", "dmesg")),
        *((program, "Kernel panic - not syncing: x", None) for program in ("sudo", "python3", "grafana")),
        ("NVRM", "Xid (PCI:0000:3b:00): 79, pid=1", "xid_79"),
        ("gpud", "Xid (PCI:0000:3b:00): 79, Fatal", "xid_79"),
        ("alice", "NVRM: Xid (PCI:0000:3b:00): 79, pid=1", None),
        ("nhc", "Health check failed:  NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus", "nhc_failed"),
        ("python3", "uncorrectable ECC error encountered", "cuda_ecc"),
        ("sudo", "ops : COMMAND=/usr/bin/grep 'uncorrectable ECC error encountered' out", None),
        ("CRON", "(root) CMD (grep 'detected NVSwitch fatal error 20034' fm.log)", None),
    ],
)
def test_a_line_counts_only_from_a_program_that_can_know(program, text, signature):
    assert getattr(classify(text, program, T0, RULES), "signature", None) == signature


def test_a_site_can_name_the_program_under_which_it_ships_kernel_lines(site):
    rules = Rules([site.file("site.toml", ['kernel_programs = ["console-.*"]'])])
    assert classify("Kernel panic - not syncing", "console-n1", T0, rules).signature == "kernel_panic"


@pytest.mark.parametrize(
    ("text", "signature", "part"),
    [
        ("NVRM: GPU at PCI:0000:3B:00: GPU has fallen off the bus.", "gpu_off_bus", "0000:3b:00"),
        ("NVRM: GPU at 0009:01:00.0 has fallen off the bus.", "gpu_off_bus", "0009:01:00"),
        ("NVRM: The NVIDIA GPU 0000:2b:00.0#012NVRM: has#012NVRM: fallen off the bus", "gpu_off_bus", "0000:2b:00"),
        ("NVRM: The NVIDIA GPU 0000:2b:00.0\nNVRM: has\nNVRM: fallen off the bus", "gpu_off_bus", "0000:2b:00"),
        *(
            (f"Unable to determine the device handle for {gpu}: Unknown Error", "gpu_lost", "0000:2b:00")
            for gpu in ("GPU 0000:2B:00.0", "GPU0000:2B:00.0", "GPU1: 0000:2B:00.0", "gpu 00000000:2B:00.0")
        ),
        ("nvme 10000:01:00.0: PCIe Bus Error: severity=Uncorrected (Fatal)", "pcie_fatal", "10000:01:00"),
        ("XFS (dm-0): Log I/O Error Detected. Shutting down filesystem", "filesystem_read_only", ""),
        ("XFS (dm-12): metadata I/O error in xfs_trans_read_buf_map", "disk_io_error", ""),
        *((f"I/O error, dev {disk}, sector 8", "disk_io_error", disk) for disk in ("nvme0c0n1", "pmem0", "bcache1")),
        ("I/O error, dev loop3, sector 8", None, None),
        ("ata3: exception Emask 0x10 SAct 0x0", "disk_timeout", ""),
        ("mlx5_core 0000:18:00.0 ib0: health compromised", "nic_health", "0000:18:00.0"),
        ("mlx5_core 0000:18:00.0: poll_health:803: health compromised", "nic_health", "0000:18:00.0"),
        *(
            (f"infiniband {hca}: Port: 1 Link DOWN", "ib_port_down", hca)
            for hca in ("mlx5_bond_0", "ibp24s0", "mlx5_ib3")
        ),
        ("ib0.8001: transmit timeout: latency 1560 msecs", "nic_tx_timeout", ""),
        ("Lustre: my-fs-OST0001-osc-ffff: Connection restored to 10.0.0.1@o2ib", "lustre_restored", "my-fs-OST0001"),
        ("amdgpu 0000:2b:00.0: amdgpu: GPU reset begin!", "amd_reset", "0000:2b:00"),
    ],
)
def test_every_form_of_a_devices_name_is_read(text, signature, part):
    found = event(text)
    assert ((found.signature, found.pci or found.subject) if found else (None, None)) == (signature, part)


def test_an_oom_kill_names_its_job_in_every_cgroup_layout():
    jobs = [event(line).job for line in (SAMPLES / "oom_slurm_cgroups.log").read_text().splitlines()[:5]]
    assert jobs == ["4242", "4243", "4244", "sEKNKTV3WPV500", "4246"]


def test_a_numbered_cgroup_outside_slurm_names_no_job():
    assert event("oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/lxc/101,task_memcg=/lxc/101,task=a").job == ""


@pytest.mark.parametrize(
    ("reason", "cause", "gpu"),
    [
        ("NHC: check_nvsmi_healthmon: GPU 3 reported a double-bit ECC error", "gpu_memory", 3),
        ("XID 74 on gpu1", "nvlink", 1),
        ("NHC: node-checks: NVRM: Xid (PCI:0000:3b:00): 48, pid=1", "gpu_memory", None),
        ("gpu004 has a bad DIMM", "host", None),
        ("NHC: check_hw_ib:  No IB port is ACTIVE (LinkUp 200 Gb/sec).", "network", None),
        ("NHC: check_fs_mount:  /home not mounted", "storage", None),
        ("gres/gpu count reported lower than configured (7 < 8)", "gpu", None),
        ("Not responding", "node_lost", None),
        ("GPU firmware upgrade", "none", None),
        ("Kill task failed", "unknown", None),
        *((reason, "none", None) for reason in ("reboot issued", "reboot complete", "POWER_DOWN_ASAP", "Powered down")),
        *((reason, "host", None) for reason in ("Job env setup error", "CoreSpec differ")),
        ("SlurmdSpoolDir is full", "storage", None),
        ("ask the vendor", "unknown", None),
    ],
)
def test_drain_reasons(reason, cause, gpu):
    found = read_reason(reason, RULES)
    assert (found.cause, found.gpu) == (cause, gpu)


SITE_RULE = """[[signature]]
name = "pdu"
pattern = '%s'
category = "power"
severity = "fault"
role = "lethal"
cause = "host"
summary = "The rack lost a feed"
"""


def test_a_sites_signature_comes_before_the_built_in_ones(site):
    rules = Rules([site.file("site.toml", [SITE_RULE % r"PDU (?P<subject>\w+) tripped"])])
    found = event("Kernel panic - not syncing: PDU b2 tripped", rules)
    assert (found.signature, found.subject) == ("pdu", "b2")


@pytest.mark.parametrize("name", [r"\w+", r"[\w-]+", r"[^\W\d]+"])
def test_a_sites_signature_finds_a_stored_line_in_any_alphabet(site, name):
    rules = site.file("site.toml", [SITE_RULE % f"PDU {name} tripped"])
    site.configure(f"signature_files = ['{rules}']")
    site.feed(log("n1", 0, "PDU Süd tripped"), log("n2", 0, "PDU → tripped"))
    assert [(found["node"], found["signature"]) for found in site.json("events")] == [("n1", "pdu")]


@pytest.mark.parametrize("pattern", ["(", "a(?=b)"])
def test_a_pattern_that_either_engine_refuses_is_named(site, pattern):
    with pytest.raises(InputError, match=r"site\.toml: signature\.0\.pattern"):
        Rules([site.file("site.toml", [SITE_RULE % pattern])])
