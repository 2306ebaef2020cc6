"""Runs Slurm's commands. Arguments go to them as a list, never through a shell."""

import os
import secrets
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence

from jobtrail.schemas.errors import InputError, SlurmError
from jobtrail.schemas.patterns import linear

TIMEOUT_SECONDS = 60
Row = dict[str, str]
Decode = Callable[[bytes], str]
# A site's or a user's own defaults, such as SQUEUE_USERS, would hide jobs and nodes.
_DEFAULTS = ("SQUEUE_", "SINFO_")


def slurm(*command: str, stdin: str | None = None, environment: Mapping[str, str] | None = None) -> bytes:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_DEFAULTS)}
    # Epoch times need no zone, and no hour of them repeats.
    variables = {**inherited, "SLURM_TIME_FORMAT": "%s", "LC_ALL": "C", **(environment or {})}
    try:
        done = subprocess.run(
            command, input=(stdin or "").encode(), capture_output=True, timeout=TIMEOUT_SECONDS, env=variables
        )
    except FileNotFoundError:
        raise InputError(f"{command[0]} is not on the PATH: run this where Slurm's commands are installed") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        lines = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()
        # A field that only newer releases have is never why the command failed.
        lines = [line for line in lines if "Invalid job format specification" not in line]
        said = "; ".join(line.removeprefix(f"{command[0]}: ") for line in lines[:3])
        if any("configuration source" in line for line in lines):
            said = "it finds no Slurm configuration. Run this on a host of the cluster, or set SLURM_CONF"
        raise SlurmError(f"{command[0]}: {said or f'exit status {done.returncode}'}")
    return done.stdout


def controller_config() -> dict[str, str]:
    return dict(linear(r"(?m)^(\w+) *= (.*?) *$").findall(slurm("scontrol", "show", "config").decode(errors="replace")))


def _mark() -> str:
    """Names and reasons are free text, so fields are parted by a word that nobody can know in advance."""
    return "|" + secrets.token_hex(8)


def _as_text(value: bytes) -> str:
    return value.decode(errors="replace").strip()


def formatted(command: str, fields: Mapping[str, str], *options: str, decode: Decode = _as_text) -> Iterator[Row]:
    """The rows of squeue or sinfo. `fields` gives the key for each of the command's own names.

    A field that this release of Slurm does not have is empty, and no error.
    """
    mark = _mark()
    layout = ",".join(f"{name}:{mark}" for name in fields)
    # Users write what squeue prints, and anyone can read a command line. So its mark goes in the environment.
    on_the_line = () if command == "squeue" else (f"--Format={layout}",)
    answer = slurm(command, "--all", "--noheader", *on_the_line, *options, environment={"SQUEUE_FORMAT2": layout})
    yield from _rows(answer, mark, list(fields.values()), decode)


def accounted(fields: Sequence[str], *options: str, decode: Decode = _as_text) -> Iterator[Row]:
    """The rows of sacct, with the fields' names in lower case as keys."""
    mark = _mark()
    layout = "--noheader", "--parsable", f"--delimiter={mark}", f"--format={','.join(fields)}"
    yield from _rows(slurm("sacct", *layout, *options), mark, [name.lower() for name in fields], decode)


def _rows(answer: bytes, mark: str, keys: Sequence[str], decode: Decode) -> Iterator[Row]:
    """The mark follows every value. A line break can be part of a value, so rows are told apart by counting."""
    values = answer.split(mark.encode())
    for first in range(0, len(values) - len(keys), len(keys)):
        row = values[first].removeprefix(b"\n"), *values[first + 1 : first + len(keys)]
        yield dict(zip(keys, map(decode, row), strict=True))
