"""remediate, and node drain, resume, repair, maintain and actions."""

import getpass
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import structlog
import typer

from jobtrail.cli.options import Config, Db, Jobs, Json, Limit, Since, Until, read_time, session
from jobtrail.cli.terminal import clock, print_json, print_table, say, warn
from jobtrail.schemas.checks import DONE, Action, NodeAction
from jobtrail.schemas.errors import InputError, SlurmError, StoreError

log = structlog.get_logger()
group = typer.Typer(help="Drain, resume, repair or maintain nodes by hand, with an audit trail.", no_args_is_help=True)
Nodes = Annotated[str, typer.Argument(metavar="NODES", help="A host list, such as gpu-[001-004]")]
Reason = Annotated[str, typer.Option(help="Why")]


def remediate(
    interval: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=1, help="Keep running. Default: one pass")
    ] = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """Drain nodes that failed a check or killed a job, and resume them. Until it is enabled, it only says what it would do."""
    while True:
        try:
            _remediate_once(as_json, db, config)
        except (SlurmError, StoreError) as error:
            if interval is None:
                raise
            log.warning("will try again", error=str(error))
        if interval is None:
            return
        time.sleep(interval)


def _remediate_once(as_json: bool, db: str | None, config: Path | None) -> None:
    from jobtrail.checks.actions import perform
    from jobtrail.checks.remediation import plan, survey
    from jobtrail.collect.queries import SlurmQueries

    with session(db, config) as here:
        rules = here.settings.remediation
        actions, held_back = plan(
            survey(here.database, here.settings, SlurmQueries(here.settings), datetime.now(UTC)), rules
        )
        if rules.enabled:
            actions = [perform(here.database, action, rules) for action in actions]
    if as_json:
        return print_json({"enabled": rules.enabled, "actions": actions, "held_back": [one.host for one in held_back]})
    for action in actions:
        say(
            f"{action.action} {action.node} ({action.outcome}): {action.reason}"
            if rules.enabled
            else f"Would {action.action} {action.node}: {action.reason}"
        )
    for trigger in held_back:
        warn(f"The cap keeps {trigger.host} in service: {trigger.reason}")
    return None if rules.enabled else warn("Remediation is off. `remediation.enabled = true` turns it on.")


def _by_hand(
    action: Action,
    nodes: str,
    reason: str,
    db: str | None,
    config: Path | None,
    start: str | None = None,
    hours: float = 0,
) -> None:
    from jobtrail.checks.actions import as_reason, perform
    from jobtrail.schemas.hosts import expand_hosts

    if not as_reason(reason):
        raise InputError("the reason is empty")
    with session(db, config) as here:
        now = datetime.now(UTC)
        starts = (read_time(start, here.zone) if start else now) if hours else None
        if starts and starts < now - timedelta(minutes=1):
            raise InputError("--start lies in the past")
        fields: dict[str, Any] = {
            "time": now,
            "action": action,
            "reason": as_reason(reason),
            "actor": getpass.getuser(),
            "starts": starts,
        }
        fields["ends"] = starts and starts + timedelta(hours=hours)
        planned = (
            NodeAction(id=uuid.uuid4().hex, node=node, host=here.host(node), **fields) for node in expand_hosts(nodes)
        )
        done = [perform(here.database, one, here.settings.remediation) for one in planned]
    for one in done:
        say(f"{action} {one.node}: {one.outcome}")
    if any(one.outcome != DONE for one in done):
        raise typer.Exit(1)


@group.command()
def drain(nodes: Nodes, reason: Reason, db: Db = None, config: Config = None) -> None:
    """Drain nodes. Remediation never resumes these."""
    _by_hand(Action.DRAIN, nodes, reason, db, config)


@group.command()
def resume(nodes: Nodes, reason: Reason = "by hand", db: Db = None, config: Config = None) -> None:
    """Return nodes to service."""
    _by_hand(Action.RESUME, nodes, reason, db, config)


@group.command()
def repair(nodes: Nodes, reason: Reason = "by hand", db: Db = None, config: Config = None) -> None:
    """Call the site's repair hook for each node."""
    _by_hand(Action.REPAIR, nodes, reason, db, config)


@group.command()
def maintain(
    nodes: Nodes,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="Default: now")] = None,
    hours: Annotated[float, typer.Option(min=0.01, max=8760, help="How long")] = 4,
    reason: Reason = "planned maintenance",
    db: Db = None,
    config: Config = None,
) -> None:
    """Reserve nodes for maintenance. Their faults in that window are not counted as failures."""
    _by_hand(Action.MAINTAIN, nodes, reason, db, config, start, hours)


@group.command()
def actions(
    job: Jobs = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: Json = False,
    db: Db = None,
    config: Config = None,
) -> None:
    """List the audit trail."""
    from jobtrail.store.checks import read_actions

    with session(db, config) as here:
        selection = here.select(job, since, until, limit, as_json)
        found = read_actions(here.database, selection)
    if as_json:
        return print_json(found)
    rows = (
        (clock(one.time, here.zone), one.node, one.action, one.actor, one.outcome or "not known", one.reason)
        for one in found
    )
    return print_table(
        (f"Time ({here.zone})", "Node", "Action", "By", "Outcome", "Reason"),
        rows,
        empty="No action has been taken.",
        limit=selection.limit,
    )
