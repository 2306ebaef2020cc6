"""`jobtrail pull`: loads a period of history from Slurm, Prometheus and Loki, side by side."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from jobtrail.collect.accounting import AccountingArchive, asking
from jobtrail.collect.queries import SlurmQueries
from jobtrail.health.rules import Rules
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.ingest.sources.backfill import Backfill, Span
from jobtrail.ingest.sources.base import Archive
from jobtrail.schemas.errors import SourceError
from jobtrail.schemas.facts import Facts
from jobtrail.schemas.settings import Settings
from jobtrail.service.sources import server_archives
from jobtrail.store import node_folds, topology

NO_ACCOUNTING = "this Slurm has no slurmdbd, so only what the controller still remembers can be read"


@dataclass
class Pulled:
    """One source's part, as `pull --json` prints it."""

    source: str
    name: str
    # The share of the period that is stored, and the share that an earlier, stopped pull had stored.
    done: float = 0
    resumed: float = 0
    # Rows that were read before count here again, but are stored once.
    rows: int = 0
    rejected: int = 0
    first_rejection: str = ""
    note: str = ""
    # Why the rest was not read.
    problem: str = ""


class Pull:
    def __init__(self, pipeline: Pipeline, period: Span, on_change: Callable[[Pulled], None]) -> None:
        self._pipeline, self._period, self._on_change = pipeline, period, on_change
        self._backfills: list[Backfill] = []

    async def run(self, zone: Callable[[], str], with_present: bool) -> list[Pulled]:
        """A source that fails stops no other."""
        archives = [archive for archive, _ in server_archives(self._pipeline.settings, zone)]
        loads = [self._load(archive, Pulled(archive.kind, archive.name)) for archive in archives]
        try:
            results = await asyncio.gather(
                *[self._slurm(with_present) for _ in range(self._pipeline.settings.slurm)], *loads
            )
        finally:
            for archive in archives:
                await archive.close()
        if not any(result.problem for result in results):
            for backfill in self._backfills:
                backfill.forget()
        return results

    async def _load(self, archive: Archive, result: Pulled) -> Pulled:
        backfill = Backfill(archive, self._pipeline, _digest(self._pipeline.settings, archive.kind))
        self._backfills.append(backfill)
        rows_before, length = result.rows, self._period[1] - self._period[0]

        def note(problem: str) -> None:
            tally, left = backfill.tally, sum(end - start for start, end in backfill.left(self._period))
            result.done, result.rows, result.problem = 1 - left / length, rows_before + tally.rows, problem
            result.rejected, result.first_rejection = tally.rejected, tally.first_rejection
            self._on_change(result)

        note("")
        result.resumed = result.done
        try:
            await backfill.load(self._period, note)
        except SourceError as error:
            note(str(error))
        return result

    async def _slurm(self, with_present: bool) -> Pulled:
        result = Pulled("slurm", "")
        try:
            queries = await asking(lambda: SlurmQueries(self._pipeline.settings))
            result.name = queries.cluster
            if with_present or not queries.has_accounting:
                result.rows = await asking(lambda: self._store_present(queries))
        except SourceError as error:
            result.problem = str(error)
            return result
        if queries.has_accounting:
            return await self._load(AccountingArchive(queries), result)
        result.done, result.note = 1, NO_ACCOUNTING
        return result

    def _store_present(self, queries: SlurmQueries) -> int:
        """Accounting knows neither the GPUs of running jobs nor the nodes' names and switches, nor nodes that never failed."""
        now = datetime.now(UTC)
        shown, database = queries.nodes(now), self._pipeline.database
        nodes, switches = shown.node_events, queries.topology(now).switches
        # Saying again what is known would make each repeat add rows.
        known = node_folds.read_last_said(database, sorted({event.host for event in nodes}))
        news = [
            event for event in nodes if event.time != now or known.get(event.host) != (event.slurm_state, event.reason)
        ]
        facts = Facts(job_events=queries.jobs(now).job_events, node_events=news)
        facts.node_names = [one for one in shown.node_names if one.names]
        in_force = {(one.cluster, one.kind, one.name): one for one in topology.read(database, now, now)}
        if {replace(one, time=now) for one in switches} - {replace(one, time=now) for one in in_force.values()}:
            facts.switches = switches
        self._pipeline.store(facts)
        return facts.rows


def _digest(settings: Settings, kind: str) -> str:
    """Of the settings that decide which rows a source gives."""
    server = {"prometheus": settings.prometheus, "loki": settings.loki}.get(kind)
    own = server and server.model_dump(include={"selector", "cluster", "node", "host_label", "timezone"})
    metrics = sorted(Rules.of(settings).aliases) if kind == "prometheus" else None
    return hashlib.blake2b(repr((own, metrics, settings.timezone)).encode(), digest_size=8).hexdigest()
