"""Every format, in the order in which they are asked whether they recognise a message."""

from jobtrail.ingest.formats import event_feed, jobcomp_kafka, prometheus_adapter, slurmctld_log, syslog, telegraf
from jobtrail.ingest.formats.base import Format, Probe
from jobtrail.schemas.errors import InputError

FORMATS = {
    one.name: one
    for one in (
        jobcomp_kafka.FORMAT,
        event_feed.FORMAT,
        prometheus_adapter.FORMAT,
        telegraf.JSON_FORMAT,
        slurmctld_log.FORMAT,
        syslog.FORMAT,
        telegraf.LINE_FORMAT,
    )
}


def format_named(name: str) -> Format:
    if name.lower() not in FORMATS:
        raise InputError(f"unknown format {name!r}: choose from {', '.join(sorted(FORMATS))}")
    return FORMATS[name.lower()]


def recognise(payload: bytes) -> Format | None:
    probe = Probe(payload)
    return next((one for one in FORMATS.values() if one.recognises(probe)), None)
