"""The passive checks, against stand-ins for nvidia-smi and sysfs."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.messages import decode

SCRIPT = Path(__file__).parents[2] / "deploy/slurm/node-checks"
HEALTHY = {
    "gpu": "0, 0, 16, 5",
    "remap": "No, No",
    "links": "Link 0: 26 GB/s",
    "state": "4: ACTIVE",
    "rate": "400 Gb/sec",
    "dmesg": "",
    "nvme": "live",
    "ntp": "yes",
}


def run(site, settings="", extra="", **faults):
    node = HEALTHY | faults
    tools = {
        "nvidia-smi": f"""case $1 in
            nvlink) echo "{node["links"]}";;
            --query-remapped-rows=*) echo "{node["remap"]}";;
            --query-gpu=*remapped_rows*) exit 2;;
            *) echo "{node["gpu"]}";; esac""",
        "dmesg": f'echo "{node["dmesg"]}"',
        "timedatectl": f"echo {node['ntp']}",
        "logger": f'printf "%s\\n" "$6" >> {site.folder}/said',
    }
    for name, body in tools.items():
        site.file(name, ["#!/bin/sh", body]).chmod(0o755)
    for path, key in (
        ("infiniband/mlx5_0/ports/1/state", "state"),
        ("infiniband/mlx5_0/ports/1/rate", "rate"),
        ("nvme/nvme0/state", "nvme"),
    ):
        (site.folder / "class" / path).parent.mkdir(parents=True, exist_ok=True)
        site.file(f"class/{path}", [node[key]])
    config = site.file("settings", [f"GPUS=1 NVLINKS_PER_GPU=1 HCAS=mlx5_0 NVME_DRIVES=1 SYS={site.folder} {settings}"])
    environment = {"PATH": str(site.folder), "NODE_CHECKS_SETTINGS": str(config), "SLURM_JOB_EXTRA": extra}
    code = subprocess.run([SCRIPT], env=environment, capture_output=True).returncode
    runs = decode(*map(json.loads, (site.folder / "said").read_text().splitlines())).check_runs
    return code, {one.check: one.result for one in runs}, runs[-1].summary


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"gpu": "0, 2, 16, 5"}, "ECC"),
        ({"remap": "Yes, No"}, "GPU 0 has a pending or failed row remap"),
        ({"remap": "0, 0\n0, 1"}, "GPU 1 has a pending or failed row remap"),
        ({"gpu": "0, 0, 8, 5"}, "x8"),
        ({"gpu": f"{HEALTHY['gpu']}\n{HEALTHY['gpu']}"}, "2 GPUs"),
        ({"links": "Link 0: <inactive>"}, "NVLinks"),
        ({"state": "1: DOWN"}, "not active"),
        ({"rate": "200 Gb/sec"}, "400"),
        ({"dmesg": "NVRM: Xid (PCI:0000:3b:00): 79, pid=1"}, "Xid"),
        ({"nvme": "dead"}, "NVMe"),
    ],
)
def test_a_nodes_own_fault_fails_the_prolog(site, fault, words):
    code, results, summary = run(site, **fault)
    assert (code, results["node-hardware"], words in summary) == (1, "Failed", True)


@pytest.mark.parametrize("fault", [{"settings": "MOUNTS=/no/such/mount"}, {"ntp": "no"}])
def test_a_shared_service_only_reports(site, fault):
    assert run(site, **fault)[:2] == (0, {"shared-services": "Failed", "node-hardware": "Healthy"})


@pytest.mark.parametrize(("allowed", "expected"), [("yes", (0, "Skipped")), ("no", (1, "Failed"))])
def test_a_job_can_skip_the_check_only_where_the_site_allows(site, allowed, expected):
    code, results, _ = run(site, f"ALLOW_SKIP={allowed}", "a=b,healthchecks_prolog=off", nvme="dead")
    assert (code, results["node-hardware"]) == expected


def test_nhc_gives_up_on_the_check_before_slurm_kills_it():
    config = (SCRIPT.parents[1] / "nhc/nhc.conf").read_text()
    assert "export TIMEOUT" not in config
    assert int(re.search(r" -t (\d+)", config)[1]) < int(re.search(r"TIMEOUT=(\d+)", config)[1]) < 60
