import json

import pytest

from jobtrail.checks.readers import read_output
from jobtrail.checks.running import run_command
from tests.support.recordings import SAMPLES

NCCL = """# nThread 1 nGpus 1 minBytes 8 maxBytes 1073741824
#  Rank  0 Group  0 Pid  11 on n1 device  0 [0x19] NVIDIA H100 80GB HBM3
#  Rank  1 Group  0 Pid  12 on n2 device  0 [0x19] NVIDIA H100 80GB HBM3
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
           8             2     float     sum      -1    20.10    0.00    0.00      0    20.00    0.00    0.00      0
n1:11:11 [0] NCCL INFO Connected all rings
  1073741824     268435456     float     sum      -1   5900.0  181.99  341.25      0   5901.0  181.96  341.18      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 170.6
"""
DCGM = (SAMPLES / "dcgmi_diag_v4.json").read_text()
PASSED = DCGM.replace('"Fail"', '"Pass"')
FIO = json.dumps(
    {"fio version": "fio-3.33", "jobs": [{"error": 0, "read": {"io_bytes": 9, "bw": 2048000, "iops": 2000}}]}
)


def dcgm_3(*results):
    tests = [{"name": "Persistence Mode", "results": results}]
    return json.dumps({"DCGM GPU Diagnostic": {"test_categories": [{"tests": tests}]}})


def test_nccl_gets_a_summary_of_its_largest_message():
    reading = read_output(NCCL, 0, "srun all_reduce_perf")
    assert (reading.result, reading.summary) == (
        "Healthy",
        "all_reduce on 2 nodes, 1,024 MiB: 341.25 GB/s bus bandwidth",
    )
    assert (reading.gpu_model, reading.message_bytes) == ("NVIDIA H100 80GB HBM3", 2**30)


@pytest.mark.parametrize("output", [NCCL, DCGM, FIO], ids=["nccl", "dcgm", "fio"])
def test_a_truncated_run_is_failed_wherever_it_was_cut(output):
    assert {read_output(output[:cut], 0, "x").result for cut in range(40, len(output) - 30, 7)} == {"Failed"}


@pytest.mark.parametrize(
    ("output", "code", "result", "words"),
    [
        (DCGM, 226, "Failed", "memory: failed GPU 1 Detected 1 volatile double-bit"),
        (PASSED, 0, "Healthy", "2 tests passed"),
        (DCGM.replace('"Fail"', '"Warn"').replace("DCGM Diag", "DCGM GPU Diag"), 0, "Degraded", "memory"),
        ('{"DCGM Diagnostic": {"runtime_error": "no host engine"}}', 0, "Failed", "could not run"),
        (
            dcgm_3({"status": "Fail", "gpu_id": 2, "warnings": [{"warnings": "it is off"}]}),
            226,
            "Failed",
            "GPU 2 it is off",
        ),
        (dcgm_3(None, {"status": "Pass", "gpu_id": "1"}), 0, "Healthy", "1 tests passed"),
        (f'{{"iterations": [{PASSED}, {PASSED}], "Overall Result": "Pass"}}', 0, "Healthy", "2 tests passed"),
        (f'{{"iterations": [{PASSED}, {DCGM}], "Overall Result": "Fail"}}', 226, "Failed", "memory: failed GPU 1"),
        (NCCL.replace("0 OK", "3 FAILED"), 0, "Failed", "3 wrong values"),
        (NCCL.replace("     sum", ""), 0, "Healthy", "341.25 GB/s"),
        (NCCL, 1, "Failed", "exit status 1"),
        (f"note: both iodepth and sync are set\n{FIO}", 0, "Healthy", "read_mib_per_second 2000"),
        ("ERROR:  nhc:  Health check failed:  check_fs_mount:  /x not mounted", 1, "Failed", "check_fs_mount: /x"),
        ('step 9\n{"train": {"tokens_per_second": 5e3}}', 0, "Healthy", "train.tokens_per_second 5000"),
        ("DISK WARNING | used=91%", 1, "Degraded", "DISK WARNING"),
        ("", 3, "Failed", "exit status 3"),
    ],
    ids=range(16),
)
def test_outputs(output, code, result, words):
    reading = read_output(output, code, "x")
    assert (reading.result, words in reading.summary) == (result, True), reading


def test_a_hang_and_a_crash_are_failures():
    assert run_command(["sleep", "600"], 0.05).summary == "no result within 0.05 s"
    assert run_command(["sh", "-c", "kill -SEGV $$"], 60).result == "Failed"
