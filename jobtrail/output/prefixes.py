"""Peels a line: its colours, redrawn progress bars, and the stacked prefixes that say who wrote it."""

from dataclasses import dataclass
from enum import IntEnum

from jobtrail.schemas.patterns import PatternSet, linear
from jobtrail.schemas.text import undecorated


class Level(IntEnum):
    """What a logger called the line."""

    NONE = 0
    INFO = 1
    WARNING = 2
    ERROR = 3
    FATAL = 4


@dataclass
class Peeled:
    # The line as a terminal would have left it, and what remains of that after the prefixes.
    text: str
    body: str
    level: Level = Level.NONE
    # Slurm's task, the global or MPI rank, and the rank within its node.
    task: int | None = None
    rank: int | None = None
    local_rank: int | None = None
    host: str = ""
    # A process that is known only by a name or a pid, as under Ray.
    process: str = ""
    # The communication library that wrote it, if one did.
    library: str = ""

    @property
    def speaker(self) -> tuple[object, ...]:
        """Tells interleaved ranks apart."""
        return self.task, self.rank, self.local_rank, self.process


# A bar has no line break after it, so the next message lands on its line.
_BAR_THEN_TEXT = linear(r"^.*\d+/\d+ \[[\d:]+<[^\]]*\] ?(\S.{8,})$")
_LEVELS = {
    "I": Level.INFO,
    "D": Level.INFO,
    "T": Level.INFO,
    "W": Level.WARNING,
    "E": Level.ERROR,
    "F": Level.FATAL,
    "C": Level.FATAL,
}
_LEVEL = r"(?P<level>DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL)"
_DATE = (
    r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d/\d\d/\d{2,4}|\d\d[-/]\d\d)[T _:]\d\d:\d\d:\d\d(?:[.,:]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
)
_HOST = r"(?P<host>[A-Za-z][\w.-]*)"
_SRUN_LABEL = linear(r"^(?P<label>(?:P\d+ )? *(?P<task>\d{1,6}):)(?:$|[^\d:])")

# Each names what it finds. They are tried again and again, since prefixes stack in any order.
_PREFIXES = PatternSet(
    f"^(?:{pattern})"
    for pattern in (
        # PyTorch, torchrun's --tee, Open MPI's --tag-output, and MPICH's -prepend-rank
        r"\[rank ?(?P<rank>\d{1,7})\]: ?",
        r"\[[a-z_]+(?P<local_rank>\d{1,3})\]: ?",
        r"\[\d+,(?P<rank>\d{1,7})\] ?<std\w+>: ?",
        r"\[(?P<rank>\d{1,7})\](?: |<std\w+>: ?)",
        # Ray, vLLM and other servers
        r"\((?P<process>[\w.:\[\] -]{0,80}pid=\d+)(?:, ip=(?P<host>[\d.]+))?\) ?",
        # NCCL and RCCL, UCX, Open MPI, libfabric
        rf"(?P<host>\w[\w.-]*):\d+:\d+ \[(?P<device>\d+)\] (?:\S+:\d+ )?(?:\(\w+\) )?(?P<library>NCCL) {_LEVEL} ",
        rf"\[\d{{10}}\.\d+\] \[{_HOST}:\d+ *:\w+ *\] +\S+ +(?P<library>UC[XC]) +{_LEVEL} +",
        rf"\[{_HOST}:\d+ *(?::\w+ *)*\] ?",
        r"(?P<library>libfabric):\d+:\S*<\w+> ",
        # glog, with and without PyTorch's brackets
        r"\[(?P<level>[IWEF])(?:\d{3,8} [\d:.]+)? \S+:\d+\] ?",
        r"(?P<level>[IWEF])\d{4,8} [\d:.]+ +(?:\w+ )?\S+:\d+\] ?",
        r"\[(?:PG [^\]]{0,160})?Rank \d+\]:? ",
        # Loggers: a time, a level, and a place in the source, in the usual arrangements
        rf"\[NeMo (?P<level>[IWED]) {_DATE} \S+\] ",
        rf"\[{_DATE}(?: (?:[A-Z]{{2}}\d+ )*TP(?P<rank>\d{{1,7}})[^\]]*)?\] ?",
        rf"{_DATE}: (?P<level>[IWEF]) \S+\] ",
        rf"{_DATE}(?: - | \| |:? +|\t)",
        rf"{_LEVEL} {_DATE} \[?[\w./-]+:\d+\] ?",
        rf"{_LEVEL}:[\w.]+:",
        rf"(?:[\w.]+ (?:-|\|) )?{_LEVEL} *(?:-|\|) (?:[\w.:]+ +(?:-|\|) )?",
        r"\[(?P<level>DEBUG|INFO|WARN(?:ING)?)(?:\|\S+)?\] ?",
        r"(?P<level>DEBUG|INFO)\b:? +",
        r"\[[\w./-]+\.py:\d+(?::\w+)?\] ",
    )
)
_NODE_NAME = linear(rf"^{_HOST}: ")
_MAX_PREFIXES = 8
# Errors begin early in a line. This bounds the work on a line of megabytes.
_MAX_LENGTH = 20_000


def visible(raw: str) -> str:
    """The last thing drawn on the line, without colours."""
    text = undecorated(raw[-_MAX_LENGTH:] if "\r" in raw else raw[:_MAX_LENGTH])
    drawn = [part for part in text.split("\r") if part.strip()]
    if len(drawn) < 2:
        return drawn[0].rstrip() if drawn else ""
    # srun labels a line once, however often it is redrawn.
    label = _SRUN_LABEL.match(drawn[0])
    return ((label["label"] + " " if label and not _SRUN_LABEL.match(drawn[-1]) else "") + drawn[-1]).rstrip()


def has_srun_label(text: str) -> bool:
    return bool(_SRUN_LABEL.match(text))


def peel(text: str, labelled: bool, hosts: frozenset[str]) -> Peeled:
    """`text` is what `visible` gave. `labelled` says that srun numbered the file's lines, and `hosts` are the job's."""
    line = Peeled(text, text)
    if labelled and (label := _SRUN_LABEL.match(text)):
        line.task, line.body = int(label["task"]), text[len(label["label"]) :].removeprefix(" ")
    if "<" in line.body and (after_bar := _BAR_THEN_TEXT.match(line.body)):
        line.body = after_bar[1]
    for _ in range(_MAX_PREFIXES):
        # pdsh, which DeepSpeed launches with, puts the node's name first.
        if (named := _NODE_NAME.match(line.body)) and named["host"].lower().partition(".")[0] in hosts:
            line.host = line.process = named["host"]
            line.body = line.body[named.end() :]
        match = next((found for _, found in _PREFIXES.matches(line.body)), None)
        if match is None:
            break
        _note(line, {name: value for name, value in match.groupdict().items() if value})
        line.body = line.body[match.end() :]
    return line


def _note(line: Peeled, found: dict[str, str]) -> None:
    if "rank" in found:
        if line.rank is not None and line.local_rank is None:
            # torchtitan calls torchrun's role "rank", so of two such prefixes the outer one is local.
            line.local_rank = line.rank
        line.rank = int(found["rank"])
    if number := found.get("local_rank") or found.get("device"):
        line.local_rank = int(number) if line.local_rank is None else line.local_rank
    if "level" in found:
        line.level = max(line.level, _LEVELS[found["level"][0]])
    line.host = found.get("host", line.host)
    line.process += found.get("process", "")
    line.library = found.get("library", line.library)
