"""`nvidia-smi --query-gpu=... --format=csv`."""

import csv
import re
from collections.abc import Iterator
from typing import IO

from jobtrail.ingest.batch import MissingOptionError
from jobtrail.ingest.formats.base import Format, Probe
from jobtrail.ingest.output import Output
from jobtrail.ingest.samples import number_in
from jobtrail.ingest.splitting import split_lines
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import SourceOptions

_HEADER = re.compile(r"(?i)(?:^|[,;\t] ?)\"?(?:utilization\.gpu|memory\.used|temperature\.gpu|power\.draw|clocks\.)")
_UNIT = re.compile(r" *(?:\[.+\]|%|MiB|W|MHz)$")
_LABELS = {
    "index": "index",
    "uuid": "uuid",
    "gpu_uuid": "uuid",
    "pci.bus_id": "pci_bus_id",
    "gpu_bus_id": "pci_bus_id",
    "hostname": "hostname",
}


def recognises(probe: Probe) -> bool:
    return not probe.text.startswith("{") and any(map(_HEADER.search, probe.text.splitlines()[:5]))


def split(stream: IO[bytes], options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    """Each message is the header and one row. A loop of nvidia-smi calls repeats the header."""
    heading = b""
    for number, line in split_lines(stream):
        if _HEADER.search(line.decode(errors="replace")):
            heading = line + b"\n"
        elif line.strip(b",;\t "):
            yield number, heading + line


def decode(payload: bytes, out: Output) -> None:
    lines = payload.decode(errors="replace").strip().splitlines()
    delimiter = max(",;\t", key=lines[0].count)
    rows = [
        [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if row
    ]
    columns = rows.pop(0) if _HEADER.search(lines[0]) else out.options.columns
    if not columns:
        raise MissingOptionError("the CSV has no header: name its columns with --columns, as in --query-gpu")
    names = [_UNIT.sub("", column).lower() for column in columns]
    if not rows:
        out.skip("a table with no rows")
    out.each(rows, lambda row: _read_row(names, row, out))


def _read_row(names: list[str], row: list[str], out: Output) -> None:
    if len(row) != len(names):
        raise InputError(f"the row has {len(row)} fields, and there are {len(names)} columns")
    cells = dict(zip(names, row, strict=True))
    device = out.device({label: cells.pop(name) for name, label in _LABELS.items() if name in cells})
    if device.gpu < 0 and not device.uuid:
        raise MissingOptionError("no column says which GPU a row is about: add index and uuid to --query-gpu")
    time = out.time(cells.pop("timestamp")) if "timestamp" in cells else out.undated()
    for name, cell in cells.items():
        # A cell in brackets, such as [N/A], is missing. It is not 0.
        value = int(cell, 16) if cell.lower().startswith("0x") else number_in(_UNIT.sub("", cell).replace(",", "."))
        out.sample(device, f"nvidia_smi_{name.replace('.', '_')}", round(time.timestamp() * 1000), value)


FORMAT = Format("nvidia-smi-csv", recognises, decode, split=split)
