"""What a node reports after a job has failed on an error that its output shows."""

import pytest

from tests.support.messages import end, node_state, start, xid

TRACEBACK = ["Traceback (most recent call last):", '  File "t.py", line 9, in <module>']


def cause(site, error, *later, nodes="n1"):
    events = [start(1, 0, nodes, gpuCount=8), end(1, 60), *later]
    site.ingest(site.file("events", events), site.file("slurm-1.out", [*TRACEBACK, error]))
    return site.json("jobs")[0]["cause"]


@pytest.mark.parametrize(
    ("error", "seconds", "expected"),
    [
        ("KeyError: 'labels'", 20, "application"),
        ("KeyError: 'labels'", 1.5, "gpu"),
        ("RuntimeError: CUDA error: unspecified launch failure", 20, "gpu"),
        ("RuntimeError: the device did not answer", 20, "gpu"),
    ],
)
def test_a_gpus_later_fault_explains_only_an_error_that_a_gpu_can_cause(site, error, seconds, expected):
    assert cause(site, error, xid("n1", 60 + seconds / 60, 79)) == expected


@pytest.mark.parametrize(("nodes", "expected"), [("n1", "unknown"), ("n[1-2]", "node_lost")])
def test_a_jobs_only_node_was_alive_when_it_reported_the_end(site, nodes, expected):
    down = node_state("n1", 62, "DOWN", "Not responding")
    assert cause(site, "RuntimeError: CUDA error: unspecified launch failure", down, nodes=nodes) == expected
