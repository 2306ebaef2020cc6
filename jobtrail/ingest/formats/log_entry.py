"""Every log format ends here, once it has opened its envelope."""

import re
from datetime import datetime

from jobtrail.ingest.formats import event_feed, prolog, slurmctld_log
from jobtrail.ingest.output import Output

# Their lines are more than log lines.
ROUTED_PROGRAMS = ("slurmctld", "jobtrail")
UPTIME = re.compile(r"\[ *\+?\d+\.\d+\] *(?:\[ *[TC]\d+\] *)?")


def read_entry(host: str | None, time: datetime, program: str, text: str, out: Output) -> None:
    if program == "slurmctld":
        # These quote other nodes' faults, which are not the controller's own.
        slurmctld_log.read_message(text.removeprefix("slurmctld: "), time, out)
        return
    text = text.strip()
    if program == "jobtrail" and text.startswith("{"):
        event_feed.read_check_result(text, out)
        return
    if program == "jobtrail":
        prolog.read_message(text, host, time, out)
    if uptime := UPTIME.match(text):
        text = text[uptime.end() :]
    out.log_line(host, time, program, text)
