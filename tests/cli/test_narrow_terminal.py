"""Tables in a terminal that is narrower than they are."""

import io
from contextlib import redirect_stdout

import pytest
from rich.cells import cell_len
from rich.text import Text

from jobtrail.cli.terminal import print_table

HEADERS = ("Job", "Name", "User", "State", "Nodes", "Start (Etc/UTC)", "Ran", "Cause", "Culprit")
ROWS = (
    (1690100, "reward-model-965", "user7", "FAILED", "v17", "2026-12-20 13:11", "4.7 h", "gpu_memory, ecc_uncorrectable", "v17 GPU 5"),
    (35, "模型", "alice", "NODE_FAIL", "gpu-[001-002]", "2026-12-25 10:28", "8 s", "node_lost, node_crash", None),
)  # fmt: skip


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    def show(columns, headers=HEADERS, rows=ROWS, stream=Terminal):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("COLUMNS", str(columns))
        with redirect_stdout(stream()) as out:
            print_table(headers, rows)
        return Text.from_ansi(out.getvalue()).plain.splitlines()

    return show


def test_no_word_is_broken_or_lost_at_any_width(shown):
    words = {word for row in ROWS for value in row if value for word in str(value).split()}
    for columns in range(40, 150):
        lines = shown(columns)
        assert words <= set(" ".join(lines).split()), columns
        assert max(map(cell_len, lines)) <= columns


def test_columns_are_kept_while_their_words_fit(shown):
    assert shown(120)[0].split()[:3] == ["Job", "Name", "User"]
    assert shown(80)[0].startswith("Job: 1690100  Name: reward-model-965  User: user7")


def test_one_long_word_is_folded_in_its_column(shown):
    lines = shown(40, ("File", "", "Format"), [("/x" * 50, None, "syslog")])
    assert lines[0].split() == ["File", "Format"]
    assert "".join(lines).count("x") == 50


def test_a_pipe_gets_one_line_for_each_row(shown):
    assert len(shown(40, stream=io.StringIO)) == 2 + len(ROWS)
