"""Writes a job's GPU statistics as <JOBID>.gpu_stats/, with a CSV file for each node."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import astuple

from jobtrail.logs import log
from jobtrail.schemas.jobs import Attempt, JobFold
from jobtrail.schemas.public import PublicGpuStats, publish
from jobtrail.schemas.text import as_csv_text
from jobtrail.schemas.verdicts import AttemptResult, JobResult


def stats_files(judged: Sequence[tuple[Attempt, AttemptResult]]) -> dict[str, str]:
    """Each file's name and text. `judged` holds the attempts of one job id."""
    by_node = defaultdict(list)
    for attempt, result in judged:
        for stats in result.gpu_stats:
            cells = astuple(publish(stats, PublicGpuStats))
            by_node[stats.node].append((attempt.cluster, attempt.job_id, attempt.attempt, *cells))
    headings = "cluster", "job_id", "attempt", *PublicGpuStats.__struct_fields__
    return {f"{quote(node, safe='')}.csv": as_csv_text(headings, rows) for node, rows in by_node.items()}


def write_gpu_stats(parent: Path, judged: Sequence[tuple[Attempt, AttemptResult]]) -> Path:
    folder = parent / f"{judged[0][0].job_id}.gpu_stats"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in stats_files(judged).items():
        (folder / name).write_bytes(text.encode())
    return folder


def write_for_ended(parent: Path, folds: Sequence[JobFold], results: Sequence[JobResult]) -> None:
    for fold, job_result in zip(folds, results, strict=True):
        judged = [
            pair for pair in zip(fold.attempts, job_result.attempts, strict=True) if pair[0].end and pair[1].gpu_stats
        ]
        try:
            if judged:
                write_gpu_stats(parent, judged)
        except OSError as error:
            log.warning("GPU statistics not written; `jobtrail gpu-stats --out` can", job=fold.job_id, error=str(error))
