"""Runs, requeues and writing back, on a live controller with accounting."""

import os
import pwd
import sys
import time
import uuid
from datetime import datetime, timedelta

import pytest

from jobtrail.collect.output.jobs import queued_jobs
from jobtrail.recovery import requeueing
from jobtrail.schemas.hosts import fold_hosts
from tests.support.messages import T0, checkpoint, minutes_now, sample, working, xid
from tests.support.site import eventually

REQUEUE = "[remediation]\nenabled = true\nrequeue = true\nmax_drained = 0\n"
CRASH = "python3 -c '{}[0]'"


@pytest.fixture
def cluster(accounted_slurm, monkeypatch):
    # Jobs of one name form a run, so with the default name three tests' failures would make a crash loop.
    monkeypatch.setenv("SBATCH_JOB_NAME", f"test-{uuid.uuid4().hex}")
    accounted_slurm.reset()
    return accounted_slurm


def field(cluster, job, name):
    return cluster.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:200")


def excluded(cluster, job):
    return sorted(cluster.run("squeue", "--noheader", "--array", f"--jobs={job}", "--format=%i %x").splitlines())


def wait_for(cluster, job, state):
    eventually(lambda: field(cluster, job, "State") == state)


def collect(site):
    site.run("run", "--slurm", "--job-output", "--until-idle")


def minutes(text):
    return (datetime.fromisoformat(text) - T0) / timedelta(minutes=1)


def test_a_chain_with_an_xid_a_time_limit_and_a_completion(cluster, site):
    options = "--output=/dev/null", "--hold"
    first = cluster.submit("sleep 4; exit 1", "--job-name=a", "--nodelist=c1", *options)
    second = cluster.submit("sleep 600", "--job-name=b", f"--dependency=afterany:{first}", "--time=5", *options)
    third = cluster.submit("sleep 2", "--job-name=c", f"--dependency=afterany:{second}", *options)
    collect(site)
    cluster.run("scontrol", "release", f"{first},{second},{third}")
    wait_for(cluster, second, "RUNNING")
    time.sleep(3)
    cluster.run("scontrol", "update", f"JobId={second}", "EndTime=now+1")
    wait_for(cluster, third, "COMPLETED")
    collect(site)
    rows = [
        (minutes(row["start"]), minutes(row["end"])) for row in site.json("jobs", "--job", f"{first},{second},{third}")
    ]
    saves = [
        checkpoint(job, began + 1 / 60, began + 2 / 60) for job, (began, _) in zip((first, second), rows, strict=False)
    ]
    site.feed(xid("c1", rows[0][1] - 0.01, 79), *saves)
    report = site.json("explain", second, "--run")
    assert report["run"]["job_ids"] == [first, second, third]
    assert [(one["cause"], one["planned"]) for one in report["interruptions"]] == [("gpu", False), ("time_limit", True)]
    ran = [round((last - began) * 60) for began, last in rows]
    whole = round((rows[2][1] - rows[0][0]) * 60)
    by_hand = {"productive": 2 + ran[2], "checkpointing": 2, "lost": ran[0] + ran[1] - 4, "queued": whole - sum(ran)}
    assert {kind: round(report["hours"][kind] * 3600) for kind in by_hand} == by_hand
    assert report["run"]["goodput"] == pytest.approx(by_hand["productive"] / whole, abs=1e-4)


def test_only_a_hung_job_that_opted_in_is_requeued_and_it_avoids_the_culprit(cluster, site):
    site.configure(REQUEUE)
    job = cluster.submit("sleep 600", "--comment=jobtrail.requeue", "--exclude=c3", "--output=/dev/null")
    wait_for(cluster, job, "RUNNING")
    other = cluster.submit("sleep 600", "--exclude=c3", "--output=/dev/null")
    wait_for(cluster, other, "RUNNING")
    nodes, began = [field(cluster, one, "NodeList") for one in (job, other)], minutes_now()
    collect(site)
    # The feeds may run ahead of the clock, which saves the test from waiting for a real hang.
    for node in nodes:
        site.feed(*working(node, int(began) + 1, int(began) + 21), xid(node, int(began) + 20.5, 119))
        site.feed(*working(node, int(began) + 21, int(began) + 60, util=100, power=120))
    assert f"Would requeue job {job} without {nodes[0]}" in site.run("remediate", "--dry-run").out
    assert [(one["action"], one["job_id"], one["outcome"]) for one in site.json("remediate")["actions"]] == [
        ("requeue", job, "done")
    ]
    assert site.json("remediate")["actions"] == []
    cluster.run("scancel", str(other))
    wait_for(cluster, job, "PENDING")
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_for(cluster, job, "RUNNING")
    assert (field(cluster, job, "NodeList"), excluded(cluster, job)) == (
        nodes[1],
        [f"{job} {fold_hosts([nodes[0], 'c3'])}"],
    )
    assert [one["node"] for one in site.json("node", "actions", "--job", job)] == [nodes[0]]


OPTED_IN = "--comment=jobtrail.requeue", "--output=/dev/null"


def test_requeueing_the_task_that_has_the_arrays_id_leaves_the_others_running(cluster, monkeypatch):
    array = cluster.submit("sleep 600", "--array=0-1", "--exclude=c3", *OPTED_IN)
    for task in (0, 1):
        wait_for(cluster, f"{array}_{task}", "RUNNING")
    with monkeypatch.context() as patch:
        patch.setenv("SQUEUE_USERS", "nobody")
        job = requeueing.opted_in()[array]
    requeueing.requeue(job, ["c1"])
    assert field(cluster, f"{array}_0", "State") == "RUNNING"
    assert excluded(cluster, array) == [f"{array}_0 c3", f"{array}_1 c[1,3]"]


def test_a_requeued_task_is_seen_among_those_that_have_yet_to_start(cluster):
    array = cluster.submit("sleep 600", "--array=0-3%1", *OPTED_IN)
    wait_for(cluster, f"{array}_0", "RUNNING")
    task = int(field(cluster, f"{array}_0", "JobID"))
    cluster.run("scontrol", "hold", f"{array}_[1-3]")
    cluster.run("scontrol", "requeue", str(task))
    assert requeueing.opted_in()[task].name == f"{array}_0"
    assert [job.array for job in queued_jobs() if job.job_id == task] == [(array, 0)]


def test_an_administrators_hold_stays_one(cluster):
    job = cluster.submit("true", "--begin=now+600", *OPTED_IN)
    cluster.run("scontrol", "hold", str(job))
    requeueing.hold(requeueing.opted_in()[job])
    assert field(cluster, job, "Reason") == "JobHeldAdmin"


@pytest.mark.parametrize("needs", ["--exclude=c[2-3]", "--nodes=3"])
def test_a_job_that_cannot_do_without_the_culprit_is_requeued_to_wait_for_it(cluster, site, needs):
    site.configure(REQUEUE)
    job = cluster.submit("sleep 2; exit 1", needs, *OPTED_IN)
    wait_for(cluster, job, "FAILED")
    before = cluster.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%x")
    collect(site)
    site.feed(xid("c1", minutes(site.json("jobs", "--job", job)[0]["end"]) - 0.01, 79))
    [action] = site.json("remediate")["actions"]
    assert (action["action"], action["outcome"], action["node"]) == ("requeue", "done", "")
    assert "too few nodes to do without c1" in action["reason"]
    assert excluded(cluster, job) == [f"{job} {before}".strip()]
    assert site.json("remediate")["actions"] == []


def test_the_cap_holds_a_failed_job_back(cluster, site):
    job = cluster.submit("sleep 2; exit 1", "--comment=jobtrail.requeue", "--output=/dev/null")
    # A next job that was cancelled while it waited does not take the work over.
    cluster.run("scancel", str(cluster.submit("true", "--hold", f"--dependency=afterany:{job}")))
    wait_for(cluster, job, "FAILED")
    collect(site)
    site.feed(xid(field(cluster, job, "NodeList"), minutes(site.json("jobs", "--job", job)[0]["end"]) - 0.01, 79))
    site.configure(REQUEUE + "max_requeues = 0")
    assert site.json("remediate")["held_back_jobs"] == [job]
    site.configure(REQUEUE)
    assert [(one["action"], one["outcome"]) for one in site.json("remediate")["actions"]] == [("requeue", "done")]
    wait_for(cluster, job, "PENDING")


def test_a_job_that_requeues_itself_into_the_same_error_is_held(cluster, site):
    site.configure(REQUEUE)
    script = f"sleep 1; srun {CRASH}; scontrol requeue $SLURM_JOB_ID; sleep 60"
    job = cluster.submit(script, "--comment=jobtrail.requeue", "--open-mode=append")
    for tries in (1, 2, 3):
        eventually(lambda: (field(cluster, job, "RestartCnt"), field(cluster, job, "State")) == (str(tries), "PENDING"))  # noqa: B023
        collect(site)
        if tries < 3:
            assert site.json("remediate")["actions"] == []
            cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    assert [(one["action"], one["outcome"]) for one in site.json("remediate")["actions"]] == [("stop", "done")]
    assert (field(cluster, job, "Reason"), site.json("remediate")["actions"]) == ("JobHeldUser", [])


def test_a_script_asks_about_its_own_job_with_no_database(cluster, site):
    ask = f"{sys.executable} -m jobtrail should-retry $SLURM_JOB_ID --db {site.folder}/none >nodes-$SLURM_JOB_ID; echo $? >code-$SLURM_JOB_ID"
    broken = "python3 -c 'raise RuntimeError(\"CUDA error: uncorrectable ECC error encountered\")'"
    jobs = [cluster.submit(f"srun {program}; {ask}", "--nodelist=c2") for program in (broken, CRASH)]
    for job in jobs:
        wait_for(cluster, job, "COMPLETED")
    answers = [[(cluster.folder / f"{name}-{job}").read_text() for name in ("code", "nodes")] for job in jobs]
    assert answers == [["0\n", "c2\n"], ["1\n", ""]], (cluster.folder / f"slurm-{jobs[1]}.out").read_text()


def test_the_verdict_is_written_with_the_owners_rights_and_no_other_tools_comment_is_lost(cluster, site):
    nobody, home, target = pwd.getpwnam("nobody"), cluster.folder / "home", site.file("roots", ["precious"])
    home.mkdir()
    os.chown(home, nobody.pw_uid, nobody.pw_gid)
    jobs = [
        cluster.submit("sleep 2; exit 1", "--uid=nobody", f"--gid={nobody.pw_gid}", f"--chdir={home}") for _ in range(2)
    ]
    (home / f"{jobs[0]}.jobtrail.md").symlink_to(target)
    for job in jobs:
        wait_for(cluster, job, "FAILED")
    collect(site)
    row = site.json("jobs", "--job", jobs[0])[0]
    node, last = row["nodes"][0], minutes(row["end"])
    site.feed(xid(node, last - 0.01, 79), sample(node, last - 0.02, "GPU_UTIL", 90))
    cluster.run("sacctmgr", "-i", "modify", "job", "where", f"jobid={jobs[1]}", "set", "AdminComment=JS1:abc")
    site.configure("[write_back]\nfiles = true\nadmin_comment = true\ndelay_seconds = 0")
    site.run("write-back")
    verdict, stats = home / f"{jobs[0]}.jobtrail.md", home / f"{jobs[0]}.gpu_stats" / f"{node}.csv"
    assert ("Xid 79" in verdict.read_text(), target.read_text()) == (True, "precious\n")
    assert {(path.stat().st_uid, path.stat().st_mode & 0o777) for path in (verdict, stats)} == {(nobody.pw_uid, 0o600)}
    # Some releases of sacctmgr store a value in lower case.
    comments = cluster.run("sacct", "-aXnP", "-j", ",".join(map(str, jobs)), "-o", "AdminComment").lower().splitlines()
    assert comments == [f"jobtrail: gpu on {node}, gpu 0 (infrastructure, high confidence)", "js1:abc"]
    assert site.run("write-back").out == ""
