"""Slurm's many node states, reduced to the four that matter to an operator.

Slurm reports the state that a node is in and not the step that led there, and an administrator can move a
node from any state to any other. So the table maps words to states, and no transition is rejected.
"""

import re

from jobtrail.schemas.errors import InputError
from jobtrail.schemas.nodes import NodeState

# The first row that has one of a state's words decides: IDLE+DRAIN is DRAINED, DOWN+DRAIN is DOWN.
TABLE: tuple[tuple[NodeState, frozenset[str]], ...] = tuple(
    (state, frozenset(words.split()))
    for state, words in (
        (NodeState.DOWN, "DOWN ERROR"),
        (NodeState.DRAINED, "DRAIN DRAINED DRAINING DRNG FAIL FAILING FAILG INVAL INVALID_REG"),
        (NodeState.ALLOCATED, "ALLOCATED ALLOC MIXED MIX COMPLETING COMP"),
        (NodeState.IDLE, "IDLE RESUME UNDRAIN RESERVED RESV PLANNED PLND BLOCKED BLOCK MAINT MAINTENANCE NPC PERFCTRS"),
        (NodeState.IDLE, "POWERED_DOWN POWERING_DOWN POWERING_UP POWER_DOWN POWER_UP POW_DN POW_UP CLOUD"),
        (NodeState.IDLE, "POWERED_DN POWRING_DN RESM"),
        (NodeState.DRAINED, "REBOOT BOOT REBOOT_ISSUED REBOOT_REQUESTED"),
        (NodeState.UNKNOWN, "UNKNOWN UNK FUTURE FUTR NOT_RESPONDING NO_RESPOND"),
    )
)


def reduce_state(slurm_state: str) -> NodeState:
    words = set(re.findall(r"[A-Z_]+", slurm_state.upper()))
    for state, known in TABLE:
        if words & known:
            return state
    raise InputError(f"{slurm_state[:40]!r} is not a Slurm node state")
