"""Every command, under one program."""

import sys
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from jobtrail.logs import silence_libraries

# Each command with its module in this package, in the order of --help.
_COMMANDS = {
    "why": "why",
    "init": "setting_up",
    "demo": "demo",
    "ingest": "feeding",
    "pull": "pulling",
    "run": "feeding",
    "collect": "collecting",
    "jobs": "listing",
    **dict.fromkeys(("explain", "timeline", "gpu-stats", "correct"), "job"),
    **dict.fromkeys(("runs", "should-retry"), "runs"),
    **dict.fromkeys(("nodes", "events"), "listing"),
    **dict.fromkeys(("incidents", "report"), "fleet"),
    "status": "listing",
    "validate": "validating",
    "checks": "checking",
    "remediate": "remediating",
    "write-back": "writing_back",
    "dead-letters": "upkeep",
    "forget": "forgetting",
    "rebuild": "upkeep",
    "sql": "sql",
    "schema": "collecting",
}
_GROUPS = {"check": "checking", "node": "remediating", "fabric": "fabric", "notify": "notifying"}


class _Commands(TyperGroup):
    """Lists each command with the whole of its first sentence, which Typer would cut off at the end of the line."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for one in self.commands.values():
            one.short_help = one.get_short_help_str(limit=sys.maxsize)


@cache
def program(first_word: str = "") -> typer.Typer:
    """If the word is a command, only that one is loaded and built, which is much quicker."""
    app = typer.Typer(
        cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(jobtrail)
    modules = _COMMANDS | _GROUPS
    for name in [first_word] if first_word in modules else modules:
        module = import_module(f"jobtrail.cli.{modules[name]}")
        if name in _GROUPS:
            app.add_typer(module.group, name=name, cls=_Commands)
        else:
            app.command()(getattr(module, name.replace("-", "_")))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"jobtrail {version('jobtrail')}")
        raise typer.Exit


def jobtrail(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version")
    ] = False,
) -> None:
    """Says why a Slurm GPU job died: the node, the GPU, the fault and the evidence.

    Begin with `jobtrail why JOB`, or look around with `jobtrail demo`.
    """
    silence_libraries()
