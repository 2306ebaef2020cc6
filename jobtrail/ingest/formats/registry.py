"""Every format, in the order in which they are asked whether they recognise a message."""

import msgspec

from jobtrail.ingest.formats import job_output
from jobtrail.ingest.formats.base import EMPTY_LISTING, Format, Probe
from jobtrail.ingest.formats.logs import agents, bug_report, journal, json_log, loki, node_logs, syslog
from jobtrail.ingest.formats.metrics import (
    nvidia_smi,
    otlp,
    prometheus_adapter,
    prometheus_api,
    prometheus_text,
    telegraf,
    vector,
)
from jobtrail.ingest.formats.slurm import (
    event_feed,
    jobcomp_kafka,
    key_values,
    rest_json,
    slurmctld_log,
    table,
    topology,
)
from jobtrail.ingest.sink import Sink
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import SourceOptions


def _decode_array(payload: bytes, out: Sink) -> None:
    def read(item: msgspec.Raw) -> None:
        owner = recognise(bytes(item), out.options)
        if owner is None or owner is _ARRAY:
            raise InputError("an item of the JSON array is not in any format that jobtrail reads")
        owner.decode(bytes(item), out)

    items = msgspec.json.decode(payload, type=list[msgspec.Raw])
    out.each(items, read) if items else out.skip(EMPTY_LISTING)


_ARRAY = Format("json-array", lambda probe: isinstance(probe.document, list), _decode_array)

FORMATS = {
    one.name: one
    for one in (
        *(otlp.PROTOBUF_FORMAT, jobcomp_kafka.FORMAT, event_feed.FORMAT, prometheus_adapter.FORMAT),
        *(telegraf.JSON_FORMAT, vector.FORMAT, otlp.JSON_FORMAT, rest_json.FORMAT),
        *(prometheus_api.FORMAT, loki.FORMAT),
        *(agents.GPUD_FORMAT, agents.NVSENTINEL_FORMAT, agents.GCM_FORMAT, json_log.FORMAT, _ARRAY),
        *(journal.FORMAT, bug_report.FORMAT),
        *(slurmctld_log.FORMAT, node_logs.FABRIC_MANAGER_FORMAT, node_logs.DMESG_FORMAT, syslog.FORMAT),
        *(topology.CONF_FORMAT, topology.YAML_FORMAT),
        *(key_values.FILETXT_FORMAT, key_values.JOBS_FORMAT, key_values.NODES_FORMAT),
        *(prometheus_text.FORMAT, telegraf.LINE_FORMAT, table.FORMAT, nvidia_smi.FORMAT),
        *(job_output.FORMAT, node_logs.SLURMD_FORMAT, node_logs.PLAIN_FORMAT),
    )
}
_OTHER_NAMES = dict.fromkeys(("sacct", "squeue", "sinfo", "sacctmgr"), "slurm-table")


def format_named(name: str) -> Format:
    if found := FORMATS.get(_OTHER_NAMES.get(name.lower(), name.lower())):
        return found
    raise InputError(f"unknown format {name!r}: choose from {', '.join(sorted(FORMATS))}")


def recognise(payload: bytes, options: SourceOptions) -> Format | None:
    probe = Probe(payload, options)
    try:
        return next((one for one in FORMATS.values() if one.recognises(probe)), None)
    except RecursionError:
        return None


def format_for(payload: bytes, options: SourceOptions) -> Format | None:
    """The format that the options name, or else the one that recognises the payload."""
    return format_named(options.format) if options.format else recognise(payload, options)
