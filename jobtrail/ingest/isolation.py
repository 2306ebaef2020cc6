"""Keeps one bad job or node from stopping the others.

Folds, rollups and verdicts are worked out for many subjects at once. If that raises, each half is tried alone, until
the subjects that raise are found. Those are set aside with their errors. The work must be safe to repeat.
"""

import traceback
from collections.abc import Callable, Sequence

from jobtrail.logs import log
from jobtrail.schemas.errors import StoreError
from jobtrail.schemas.facts import Subject, WorkKind
from jobtrail.store import set_aside
from jobtrail.store.database import Database

Work = Callable[[Sequence[Subject]], object]
_ERROR_LENGTH = 300


def isolated(database: Database, kind: WorkKind, subjects: Sequence[Subject], work: Work) -> None:
    if subjects:
        set_aside.record(database, kind, subjects, _errors(kind, subjects, work))


def isolated_jobs(
    database: Database, kind: WorkKind, job_ids: Sequence[int], work: Callable[[list[int]], object]
) -> None:
    isolated(database, kind, list(map(Subject, job_ids)), lambda some: work([one.job_id for one in some]))


def _errors(kind: WorkKind, subjects: Sequence[Subject], work: Work) -> dict[Subject, str]:
    try:
        work(subjects)
    except Exception as error:
        # A database that is away or full is no fault of these subjects. The caller waits and tries all of them again.
        if isinstance(error, StoreError) and not error.is_about_the_data:
            raise
        if len(subjects) == 1:
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.warning("set aside", work=subjects[0].describe(kind), error=_summary(error), exception=frames)
            return {subjects[0]: _summary(error)}
    else:
        return {}
    middle = len(subjects) // 2
    return _errors(kind, subjects[:middle], work) | _errors(kind, subjects[middle:], work)


def _summary(error: Exception) -> str:
    # The message can quote the very text that could not be stored.
    return f"{type(error).__name__}: {error}"[:_ERROR_LENGTH].encode(errors="backslashreplace").decode()
