"""The root line, the first place and earlier segments reach every output, and stay text there."""

import csv
import io
import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from jobtrail.schemas.output import OutputLine
from jobtrail.schemas.verdicts import Retry, SegmentResult
from jobtrail.store.derived import read_results, write_results
from tests.support.messages import end, start, xid
from tests.support.site import Site

ROOT = "=1+1 <b>x</b> [red]\x1b[2J ValueError: no such file"
SHOWN = ROOT.replace("\x1b", r"\x1b")
DETAIL = {
    "root_line": ROOT,
    "first_node": "n2",
    "first_rank": 0,
    "subcause": "bad_env",
    "retry": Retry.NO,
    "culprit_switch": "leaf-1",
}


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """A job whose stored verdict has every field filled in."""
    site = Site(tmp_path_factory.mktemp("detail"))
    site.feed(start(1, 0), xid("n1", 9.9, 79), end(1, 10))
    with site.database() as database:
        [result] = read_results(database, [1])
        verdict = replace(result.attempts[0].verdict, root_file="slurm-1.out", root_line_number=100, **DETAIL)
        earlier = replace(verdict, root_line="OSError: earlier")
        attempt = replace(
            result.attempts[0],
            verdict=verdict,
            root_context=tuple(OutputLine(n, ROOT if n == 100 else f"said {n}") for n in (*range(94, 102), 200, 201)),
            earlier_segments=tuple(
                SegmentResult(label=f"step {n}", start=None, end=None, verdict=earlier) for n in range(5)
            ),
        )
        write_results(database, [replace(result, version=result.version + 1, attempts=(attempt,))])
    return site


def test_explain_shows_the_root_line_in_its_place(failed):
    text = failed.run("explain", 1).out
    for words in (
        *(f"> 100 | {SHOWN}", "   97 | said 97", "…", "in slurm-1.out, line 100", "rank 0 on n2", "bad_env"),
        *("switch leaf-1", "it would fail again", "2 more before these", "step 4: ", "OSError: earlier"),
    ):
        assert words in text
    everything = failed.run("explain", 1, "--all").out
    for words in ("said 94", "said 201", "step 0: ", "NVRM: Xid"):
        assert words in everything
        assert words not in text
    assert "\x1b" not in text + everything


def test_json_has_the_words_unchanged(failed):
    [row], [attempt] = failed.json("jobs"), failed.json("explain", 1)
    trace = json.loads(failed.run("timeline", 1, "--format", "perfetto").out)["traceEvents"]
    for record in (row, attempt["verdict"], next(one["args"] for one in trace if one.get("cat") == "verdict")):
        assert {name: record[name] for name in DETAIL} == DETAIL
    assert (len(attempt["root_context"]), len(attempt["earlier_segments"])) == (10, 5)


def test_exports_keep_the_root_line_as_text(failed):
    table, page, markdown = (failed.run("timeline", 1, "--format", kind).out for kind in ("csv", "html", "md"))
    [row] = [row for row in csv.DictReader(io.StringIO(table)) if row["kind"] == "verdict"]
    assert (row["root_line"], row["first_rank"], row["retry"]) == (f"'{SHOWN}", "0", "no")
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>x</b>" not in page
    assert "said 94" in page
    assert r"**Root line:** =1+1 \<b\>x\</b\> \[red\]\\x1b" in markdown


def test_reading_a_jobs_history_loads_no_library_for_bulk_data():
    code = "import sys, jobtrail.reports.job_history, jobtrail.store.connect; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "jobtrail.store.derived" in loaded
    assert not {"pyarrow", "numpy", "chdb"} & set(loaded)


def test_the_terminal_view_loads_no_database_code():
    code = "import sys, jobtrail.cli.explain_view; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "jobtrail.cli.explain_view" in loaded
    assert not {"jobtrail.store", "pyarrow", "numpy", "chdb"} & set(loaded)
