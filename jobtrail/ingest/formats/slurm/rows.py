"""One row of sacct, squeue, sinfo or sacctmgr, turned into events. Its keys are sacct's column names in lower case."""

from jobtrail.ingest.formats.slurm.fields import gpu_count, job_identity, node_list, run_links
from jobtrail.ingest.formats.slurm.job_times import Times, job_times
from jobtrail.ingest.formats.slurm.records import (
    SlurmSink,
    report_job,
    report_node,
    report_state,
    text_time,
    text_value,
    time_limit,
)
from jobtrail.ingest.formats.slurm.steps import report_step
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.jobs import Source


def read_job(row: dict[str, str], is_snapshot: bool, out: SlurmSink) -> None:
    label, raw = row.get("jobid") or row.get("jobidraw", ""), row.get("jobidraw", "")
    if "." in label:
        return _step(label, raw, row, out)
    identity = job_identity(label, int(raw) if raw.isdecimal() and len(raw) < 16 else None)
    if identity.get("names_task_only"):
        raise InputError(
            f"array task {label} has a job id of its own, which only the JobIDRaw column (%A in squeue) gives"
        )
    return report_job(
        out,
        Source.SNAPSHOT if is_snapshot else Source.ACCOUNTING,
        row["state"],
        _times(row, out),
        None,
        cluster=out.cluster(text_value(row.get("cluster"))),
        name=row.get("jobname", ""),
        user_id=row.get("uid"),
        nodes=() if row.get("nodelist", "").startswith("(") else node_list(row.get("nodelist")),
        exit_code=row.get("exitcode") or None,
        failed_node=text_value(row.get("failednode")) or None,
        time_limit=time_limit(row.get("timelimit")),
        gpu_count=gpu_count(row.get("alloctres") or row.get("allocgres")),
        **{name: text_value(row.get(name)) for name in ("user", "account", "partition", "sluid")},
        **run_links(row.get("comment"), row.get("dependency") or row.get("submitline")),
        **identity,
    )


def _times(row: dict[str, str], out: SlurmSink) -> Times:
    return job_times(
        row.get("submit"), row.get("start"), row.get("end"), row.get("elapsed") or row.get("elapsedraw"), out
    )


def _step(label: str, raw: str, row: dict[str, str], out: SlurmSink) -> None:
    job, _, step_id = label.partition(".")
    report_step(
        out,
        step_id,
        row["state"],
        *_times(row, out)[1:],
        cluster=out.cluster(text_value(row.get("cluster"))),
        name=row.get("jobname", ""),
        nodes=node_list(row.get("nodelist")),
        exit_code=row.get("exitcode") or None,
        **job_identity(raw.partition(".")[0] or job),
    )


def read_node_event(row: dict[str, str], out: SlurmSink) -> None:
    _, start, end = job_times(None, row["timestart"], row.get("timeend"), row.get("duration"), out)
    if not row["nodelist"]:
        return out.skip("an event of the cluster and not of a node")
    if start is None or not row["state"]:
        raise InputError("a node event needs its State and its TimeStart")
    cluster, actor = row.get("cluster", ""), row.get("user", "").partition("(")[0]
    for node in node_list(row["nodelist"]):
        report_state(out, node, start, Source.ACCOUNTING, row["state"], row.get("reason", ""), actor, cluster)
        if end:
            report_state(out, node, end, Source.ACCOUNTING, "IDLE", cluster=cluster)
    return None


def read_node(row: dict[str, str], out: SlurmSink) -> None:
    nodes = node_list(row["nodelist"])
    if not nodes:
        return out.skip("a partition with no nodes")
    reason, actor, cluster = (text_value(row.get(name)) for name in ("reason", "user", "cluster"))
    for node in nodes:
        report_node(
            out, node, row["state"], out.undated(), reason, text_time(row.get("timestamp"), out), actor, cluster
        )
    return None
