"""Evidence from a job's own output file. Its lines have no times, so they count as said at the attempt's end."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from jobtrail.health.log_lines import classify
from jobtrail.health.rules import Rules
from jobtrail.rca.case import as_evidence
from jobtrail.rca.node_view import NodeView
from jobtrail.schemas.facts import OutputLine
from jobtrail.schemas.verdicts import Evidence

PROGRAM = "job output"
# NCCL begins each line with host:pid:tid.
_NCCL_HOST = re.compile(r"([\w.-]+):\d+:\d+ \[\d+\]")


def output_evidence(lines: Sequence[OutputLine], nodes: Sequence[NodeView], rules: Rules) -> list[Evidence]:
    end, by_host = nodes[0].attempt.end, {view.allocation.host.partition(".")[0]: view for view in nodes}
    found: dict[tuple[str, str], Evidence] = {}
    for line in lines:
        event = classify(line.message, PROGRAM, end, rules) if end else None
        if event is None:
            continue
        host = _NCCL_HOST.search(line.message)
        view = by_host.get(host[1].lower().partition(".")[0]) if host else nodes[0] if len(nodes) == 1 else None
        item = replace(as_evidence(view or nodes[0], event), node=view.node if view else "")
        earlier = found.get((item.node, item.signature))
        found[item.node, item.signature] = replace(earlier, count=earlier.count + 1) if earlier else item
    return list(found.values())
