"""Reads what programs other than the system's own wrote to the nodes' logs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from jobtrail.schemas.health import AGENTS
from jobtrail.schemas.times import utc_time
from jobtrail.store.database import MAX_HOSTS, Database, chunks

# The last ones of each stay are read.
_MAX_LINES = 500
_SYSTEM_PROGRAMS = "|".join(
    (
        r"kernel|slurm\w*|munged|nhc|node-checks|systemd.*|sshd.*|sudo|su|(?i:cron\w*)|rsyslogd|smartd|dhclient|chronyd",
        r"auditd?|NetworkManager|nv-.*|nvidia.*|dcgm.*|mmfs.*|kubelet|puppet.*|ansible.*|cloud-init|telegraf",
        *AGENTS,
    )
)
# Each line looks up its own host's stays, as [place, since, until]. A join takes much longer to plan.
_SQL = f"""
    SELECT DISTINCT stay[1] AS place, cluster, program, time, message, source, position, line FROM log_facts
    ARRAY JOIN {{stays:Array(Array(Array(UInt32)))}}[
        transform(host, {{hosts:Array(String)}}, {{numbers:Array(UInt32)}}, 0)] AS stay
    PREWHERE (toUnixTimestamp(toStartOfHour(time)), host) IN arrayZip({{hours:Array(UInt32)}}, {{hour_hosts:Array(String)}})
        AND time BETWEEN {{first:Time}} AND {{last:Time}} AND NOT match(program, {{system:String}})
    WHERE toUnixTimestamp(time) BETWEEN stay[2] AND stay[3]
    ORDER BY time DESC, source DESC, position DESC, line DESC, message DESC LIMIT {_MAX_LINES} BY place"""


class Stay(NamedTuple):
    host: str
    since: datetime
    until: datetime


def read_program_lines(database: Database, stays: Sequence[Stay]) -> Iterator[tuple[int, str, str, datetime, str]]:
    """(the stay's place in `stays`, cluster, program, time, message), each stay's in order."""
    numbered = [
        (int(stay.since.timestamp()), int(stay.until.timestamp()), stay.host, place) for place, stay in enumerate(stays)
    ]
    for some in chunks(sorted(numbered), MAX_HOSTS // 2):
        by_host = defaultdict(list)
        for since, until, host, place in some:
            by_host[host].append((place, since, until))
        hours = sorted(
            {(hour, host) for first, last, host, _ in some for hour in range(first - first % 3600, last + 1, 3600)}
        )
        newest_first = database.tuples(
            tuple[int, str, str, datetime, str, str, int, int],
            _SQL,
            hours=[hour for hour, _ in hours],
            hour_hosts=[host for _, host in hours],
            first=utc_time(some[0][0]),
            last=utc_time(max(until for _, until, _, _ in some) + 1),
            system=f"^(?:{_SYSTEM_PROGRAMS})$",
            stays=list(by_host.values()),
            hosts=list(by_host),
            numbers=list(range(1, len(by_host) + 1)),
        )
        yield from (row[:5] for row in reversed(newest_first))
