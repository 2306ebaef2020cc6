"""Asks Slurm for its nodes, its queue and its accounting, and reads the answers with the ordinary decoders."""

import io
from datetime import UTC, datetime

from jobtrail.clients.slurm import controller_config, slurm
from jobtrail.ingest.decoder import Decoder
from jobtrail.ingest.files import read_batches
from jobtrail.ingest.formats.slurm.records import SACCT_FIELDS
from jobtrail.ingest.formats.slurm.rest_json import why_query_failed
from jobtrail.ingest.formats.slurm.topology import format_of_file
from jobtrail.logs import log
from jobtrail.schemas.errors import SlurmError
from jobtrail.schemas.facts import Facts
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.settings import Settings, SourceOptions

# slurmdbd can hear of a job's end some time after it, so each query reaches this far back before the last.
ACCOUNTING_OVERLAP_SECONDS = 600


class SlurmQueries:
    def __init__(self, settings: Settings) -> None:
        self._decoder = Decoder(settings)
        self._has_json = True
        self.config = controller_config()
        self.cluster = self.config.get("ClusterName", "")

    @property
    def has_accounting(self) -> bool:
        return "slurmdbd" in self.config.get("AccountingStorageType", "")

    def nodes(self, now: datetime) -> Facts:
        return self._read(self._show("nodes"), now)

    def boot_times(self) -> dict[str, datetime]:
        answer = slurm("scontrol", "--all", "show", "nodes").decode(errors="replace")
        records = (linear(r"(?s)(\S+).*?\sBootTime=(\S+)").match(one) for one in f"\n{answer}".split("\nNodeName="))
        return {one[1]: datetime.fromtimestamp(int(one[2]), UTC) for one in records if one and one[2].isdecimal()}

    def topology(self, now: datetime) -> Facts:
        """From 25.05 there can be several. `topoconf` gives them all, and `topology` the default with its dynamic nodes."""
        facts = Facts()
        for what in ("topoconf", "topology"):
            try:
                answer = slurm("scontrol", "show", what)
            except SlurmError as error:
                log.debug("no topology", asked=what, answer=str(error))
                continue
            if format_of_file(answer, SourceOptions()):
                facts.switches += self._read(answer, now).switches
        facts.switches = list({(switch.kind, switch.name): switch for switch in facts.switches}.values())
        return facts

    def jobs(self, now: datetime) -> Facts:
        answer = self._show("jobs")
        return Facts() if answer.startswith(b"No jobs in the system") else self._read(answer, now)

    def accounted_jobs(self, seconds: int, now: datetime) -> Facts:
        return self._read(self._sacct(f"now-{seconds}seconds", "now"), now)

    def accounted_nodes(self, seconds: int, now: datetime) -> Facts:
        """It also has the drains and downs that came and went between two polls."""
        return self._read(self.node_history(int(now.timestamp()) - seconds, int(now.timestamp()) + 1), now)

    def job_history(self, start: int, end: int) -> bytes:
        """Times are epoch seconds, which Slurm takes with `uts` before them."""
        return self._sacct(f"uts{start}", f"uts{end}")

    def node_history(self, start: int, end: int) -> bytes:
        fields = "format=Cluster,NodeName,TimeStart,TimeEnd,State,User,Reason"
        return slurm(
            "sacctmgr", "--parsable2", "show", "event", "Event=Node", f"Start=uts{start}", f"End=uts{end}", fields
        )

    def _sacct(self, start: str, end: str) -> bytes:
        # FailedNode came with Slurm 23.02.
        knows_failed_node = self.config.get("SLURM_VERSION", "") >= "23.02"
        fields = SACCT_FIELDS.replace("JobName", "FailedNode,JobName") if knows_failed_node else SACCT_FIELDS
        fields = fields.replace("JobName", "Comment,JobName")
        options = "--allusers", "--duplicates", "--parsable2", "--delimiter=\x1f", f"--format={fields}"
        return slurm("sacct", *options, f"--starttime={start}", f"--endtime={end}")

    def _show(self, what: str) -> bytes:
        if self._has_json:
            try:
                answer = slurm("scontrol", "--json", "--all", "--details", "show", what)
            except SlurmError as error:
                if not linear(r"(?i)unrecognized option|serializ|data_parser|plugin").search(str(error)):
                    raise
                self._has_json = False
                log.debug("this Slurm has no JSON output, so its text is read")
            else:
                if why := why_query_failed(answer):
                    raise SlurmError(f"scontrol show {what} failed: {why}")
                return answer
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
