"""Asks Slurm for its nodes, its queue and its accounting, and reads the answers with the ordinary decoders."""

import io
import re
from datetime import datetime

import structlog

from jobtrail.clients.slurm import slurm
from jobtrail.ingest.decoder import Decoder
from jobtrail.ingest.files import read_batches
from jobtrail.ingest.formats.slurm_records import SACCT_FIELDS
from jobtrail.schemas.errors import SlurmError
from jobtrail.schemas.facts import Facts
from jobtrail.schemas.settings import Settings, SourceOptions

log = structlog.get_logger()


class SlurmQueries:
    def __init__(self, settings: Settings) -> None:
        self._decoder = Decoder(settings)
        self._has_json = True
        config = slurm("scontrol", "show", "config").decode(errors="replace")
        self.config = dict(re.findall(r"(?m)^(\w+) *= (.*?)\s*$", config))
        self.cluster = self.config.get("ClusterName", "")

    @property
    def has_accounting(self) -> bool:
        return "slurmdbd" in self.config.get("AccountingStorageType", "")

    def nodes(self, now: datetime) -> Facts:
        return self._read(self._show("nodes"), now)

    def jobs(self, now: datetime) -> Facts:
        answer = self._show("jobs")
        return Facts() if answer.startswith(b"No jobs in the system") else self._read(answer, now)

    def accounted_jobs(self, seconds: int, now: datetime) -> Facts:
        # FailedNode came with Slurm 23.02.
        knows_failed_node = self.config.get("SLURM_VERSION", "") >= "23.02"
        fields = SACCT_FIELDS.replace("JobName", "FailedNode,JobName") if knows_failed_node else SACCT_FIELDS
        options = "--allusers", "--allocations", "--duplicates", "--parsable2", "--delimiter=\x1f", f"--format={fields}"
        return self._read(slurm("sacct", *options, f"--starttime=now-{seconds}seconds", "--endtime=now"), now)

    def _show(self, what: str) -> bytes:
        if self._has_json:
            try:
                return slurm("scontrol", "--json", "--all", "--details", "show", what)
            except SlurmError as error:
                if not re.search(r"(?i)unrecognized option|serializ|data_parser|plugin", str(error)):
                    raise
                self._has_json = False
                log.info("this Slurm has no JSON output, so its text is read")
        return slurm("scontrol", "--all", "--details", "show", what)

    def _read(self, answer: bytes, now: datetime) -> Facts:
        facts = Facts()
        for batch in read_batches(
            io.BytesIO(answer), "slurm", SourceOptions(cluster=self.cluster, time=now), now.timestamp()
        ):
            self._decoder.decode(batch, facts)
        for letter in facts.dead_letters[:3]:
            log.warning("part of Slurm's answer cannot be read", why=letter.reason, record=letter.payload[:200])
        return facts
