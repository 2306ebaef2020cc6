"""Node events as they are stored, and the state history that they fold into."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from jobtrail.schemas.jobs import Source


class NodeState(StrEnum):
    UNKNOWN = "UNKNOWN"
    ALLOCATED = "ALLOCATED"
    IDLE = "IDLE"
    DRAINED = "DRAINED"
    DOWN = "DOWN"


OUT_OF_SERVICE = (NodeState.DRAINED, NodeState.DOWN)


class NodeEvent(Struct, frozen=True):
    """A state, a reason or both. With no node it only shows that the feed is alive."""

    cluster: str
    node: str
    host: str
    time: datetime
    source: Source
    slurm_state: str = ""
    reason: str = ""
    actor: str = ""


class NodeChange(Struct, frozen=True):
    cluster: str
    node: str
    time: datetime
    from_state: NodeState
    state: NodeState
    slurm_state: str
    reason: str
    actor: str
    source: Source


class NodeFold(Struct, frozen=True):
    host: str
    version: int
    changes: tuple[NodeChange, ...]
