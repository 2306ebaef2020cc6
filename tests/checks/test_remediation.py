"""Remediation and dispatch against a live controller."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.engine import warm_engine
from tests.support.messages import end, log, minutes_now, result, start, xid
from tests.support.site import eventually

ON = "[remediation]\nenabled = true\nmax_drained = 2\nmax_per_hour = 9\n"


def remediate(site):
    return [(action["action"], action["node"]) for action in site.json("remediate")["actions"]]


def test_a_failing_check_drains_and_repairs_and_a_passing_one_resumes(slurm, site):
    hostile = f'$(touch {site.folder}/owned) "; `id`'
    site.run("check", "run", "gpu", "--node", "c1", "--", "sh", "-c", 'echo "$0"; exit 2', hostile, expect=1)
    assert "Would drain c1" in site.run("remediate").out
    assert slurm.states()["c1"] == "idle"
    site.configure(ON + f"repair_hook = ['sh', '-c', 'echo \"$1\" >> {site.folder}/repaired', '-']")
    assert (remediate(site), remediate(site)) == ([("drain", "c1"), ("repair", "c1")], [])
    assert "$(touch " in slurm.run("sinfo", "--noheader", "--nodes=c1", "--format=%E")
    site.run("check", "run", "other", "--node", "c1", "--", "true")
    assert (remediate(site), slurm.states()["c1"]) == ([], "drained")
    site.run("check", "run", "gpu", "--node", "c1", "--", "true")
    assert (remediate(site), slurm.states()["c1"]) == ([("resume", "c1")], "idle")
    assert ((site.folder / "repaired").read_text(), (site.folder / "owned").exists()) == ("c1\n", False)
    assert [action["outcome"] for action in site.json("node", "actions")] == ["done"] * 3


def test_the_caps_hold_when_every_node_fails(slurm, site):
    site.feed(*(result(node, "Failed") for node in slurm.states()))
    site.configure(ON.replace("max_per_hour = 9", "max_per_hour = 1"))
    assert (len(remediate(site)), remediate(site)) == (1, [])
    site.configure(ON)
    assert (len(remediate(site)), remediate(site)) == (1, [])
    assert sorted(slurm.states().values()) == ["drained", "drained", "idle"]


def test_an_administrators_drain_is_left_alone(slurm, site):
    site.configure(ON)
    site.run("node", "drain", "c1", "--reason", "jobtrail: looks like ours")
    site.feed(result("c1", "Failed"), result("c2", "Failed"))
    assert remediate(site) == [("drain", "c2")]
    slurm.run("scontrol", "update", "NodeName=c2", "State=DRAIN", "Reason=mine now")
    site.feed(result("c1"), result("c2"))
    assert (remediate(site), slurm.states()["c1"], slurm.states()["c2"]) == ([], "drained", "drained")
    site.run("node", "drain", "ALL", "--reason", "oops", expect=2)


def test_old_shared_and_planned_failures_drain_nothing_but_a_confident_verdict_does_once(slurm, site):
    site.configure(ON)
    site.run("node", "maintain", "c3", "--hours", 1)
    try:
        old = datetime.now(UTC) - timedelta(hours=2)
        site.feed(result("c1", "Failed", time=old), result("c2", "Failed", shared=True), result("c3", "Failed"))
        assert remediate(site) == []
        now = minutes_now()
        site.feed(
            *(
                one
                for job, node in ((1, "c1"), (3, "c3"))
                for one in (start(job, now - 9, node), xid(node, now, 79), end(job, now))
            )
        )
        assert remediate(site) == [("drain", "c1")]
        assert [incident["node"] for incident in site.json("incidents")] == ["c1"]
        slurm.run("scontrol", "update", "NodeName=c1", "State=RESUME")
        site.run("rebuild")
        slurm.wait_until_idle("c1")
        assert remediate(site) == []
    finally:
        slurm.run("scontrol", "delete", slurm.run("scontrol", "--oneliner", "show", "reservation").split()[0])


def passes(site, check):
    site.run("check", "run", check, "--node", "c1", "--", "true")
    return remediate(site)


@pytest.mark.parametrize("reset", ["boot", "driver", "check"])
def test_a_gpu_fault_is_cleared_only_by_a_reset_and_then_a_gpu_check(slurm, site, reset):
    site.configure(ON)
    now = minutes_now()
    site.feed(start(1, now - 9, "c1"), xid("c1", now - 0.1, 119), end(1, now))
    assert remediate(site) == [("drain", "c1")]
    assert passes(site, "ping") == passes(site, "dcgm-diag") == []
    lines = {
        "boot": "Linux version 6.8.0-45-generic",
        "driver": "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.1",
    }
    site.feed(log("c1", minutes_now(), lines[reset]) if reset in lines else result("c1", check="gpu-reset"))
    assert passes(site, "ping") == []
    assert passes(site, "dcgm-diag") == [("resume", "c1")]


def test_another_fault_is_cleared_only_by_a_check_that_says_so(slurm, site):
    site.configure(ON + "on_faults = true\n[checks.memtest]\nclears = ['host']")
    site.feed(log("c1", minutes_now(), "Kernel panic - not syncing: Fatal machine check"))
    assert remediate(site) == [("drain", "c1")]
    assert (passes(site, "dcgm-diag"), passes(site, "memtest")) == ([], [("resume", "c1")])
    assert remediate(site) == []


def test_a_lethal_fault_on_an_idle_node_drains_it_where_the_site_asks(slurm, site):
    now = minutes_now()
    site.feed(xid("c1", now, 79), xid("c2", now, 94), xid("c3", now, 31))
    site.configure(ON)
    assert remediate(site) == []
    site.configure(ON + "on_faults = true")
    assert "Would drain c1" in site.run("remediate", "--dry-run").out
    assert (remediate(site), remediate(site)) == ([("drain", "c1")], [])


def test_a_dispatched_check_runs_once_on_idle_nodes_and_gives_way_without_failing(slurm, site):
    # The check's job opens the folder too, so this process must not keep its engine open.
    warm_engine.let_go(site.folder / "db")
    started, release = site.folder / "started", site.folder / "release"
    site.configure(
        f"[checks.burn]\nkind = 'owning'\ncommand = ['sh', '-c', 'echo >> {started}; until [ -e {release} ]; do sleep 0.2; done']"
    )
    slurm.run("scontrol", "update", "NodeName=c3", "State=DRAIN", "Reason=busy")
    assert [one["nodes"] for one in site.json("check", "dispatch")] == [["c1"], ["c2"]]
    assert site.json("check", "dispatch") == []
    eventually(lambda: started.exists() and started.read_text() == "\n\n")
    slurm.submit("true", "--nodelist=c1")
    eventually(lambda: not slurm.run("squeue", "--noheader", "--nodelist=c1", "--partition=checks"))
    release.touch()
    eventually(lambda: not slurm.run("squeue", "--noheader"))
    assert [(run["node"], run["result"]) for run in site.json("checks", "burn")] == [("c2", "Healthy")]
    assert [one["nodes"] for one in site.json("check", "dispatch", "--dry-run")] == [["c1"]]
    site.configure("check_partition = 'main'")
    assert "lowest PriorityTier" in site.run("check", "dispatch", expect=2).err
