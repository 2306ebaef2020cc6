"""`run --follow` gives every line once, through rotation, truncation, restarts and kills."""

import bz2
import gzip
import signal

import pytest

from tests.support.messages import log
from tests.support.site import eventually


def text(first, last):
    return "".join(log("n1", number / 60, f"line {number}", "cron") + "\n" for number in range(first, last))


def append(path, more):
    with path.open("a") as file:
        file.write(more)


def stored(site):
    rows = site.sql("SELECT message, count FROM log_lines ORDER BY time")
    return [int(row["message"].split()[1]) for row in rows for _ in range(int(row["count"]))]


def catch_up(site, *paths, expect=0):
    return site.run("run", "--follow", *paths, "--until-idle", "--timezone", "UTC", expect=expect)


def renamed(path):
    path.rename(f"{path}.1")


def compressed(path):
    path.with_name("syslog.1.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def compressed_with_small_blocks(path):
    path.with_name("syslog.1.bz2").write_bytes(bz2.compress(path.read_bytes(), compresslevel=6))
    path.unlink()


def copied_and_truncated(path):
    path.with_name("syslog-20260302").write_bytes(path.read_bytes())
    path.write_text("")


@pytest.mark.parametrize("rotate", [renamed, compressed, compressed_with_small_blocks, copied_and_truncated])
def test_what_was_written_and_rotated_while_it_was_stopped_is_read_once(site, rotate):
    path = site.folder / "syslog"
    append(path, text(0, 10))
    catch_up(site, path)
    append(path, text(10, 20))
    rotate(path)
    append(path, text(20, 40))
    catch_up(site, path)
    assert stored(site) == list(range(40))


def test_half_a_line_waits_for_its_rest_and_ingest_of_the_same_file_doubles_nothing(site):
    path = site.folder / "syslog"
    append(path, text(0, 12)[:-2])
    catch_up(site, path)
    assert stored(site) == list(range(11))
    append(path, "1\n")
    catch_up(site, path)
    site.ingest(path)
    assert stored(site) == list(range(12))


def test_a_pattern_takes_new_files_live_and_status_tells_when_none_matches(site):
    def state():
        return [source["state"] for source in site.json("status")["sources"]]

    with site.service("--follow", site.folder / "*/messages", "--timezone", "UTC"):
        eventually(lambda: state() == ["failing"])
        assert "no file matches it" in site.run("status").out
        for name, first in (("a", 0), ("b", 5)):
            (site.folder / name).mkdir()
            append(site.folder / name / "messages", text(first, first + 5))
        eventually(lambda: stored(site) == list(range(10)))
        path = site.folder / "a/messages"
        with path.open("a") as writer:
            renamed(path)
            append(path, text(15, 20))
            writer.write(text(10, 15))
        eventually(lambda: stored(site) == list(range(20)) and state() == ["reading"])


@pytest.mark.parametrize("table", ["log_facts", "marks"])
def test_a_kill_before_the_position_is_saved_loses_and_doubles_nothing(site, table):
    append(path := site.folder / "syslog", text(0, 30))
    with site.process(
        "run", "--follow", path, "--until-idle", launcher=("-m", "tests.support.crashing", table, "1", "0")
    ) as child:
        assert child.wait(120) == -signal.SIGKILL, site.log.read_text()
    catch_up(site, path)
    assert (stored(site), site.json("status")["log_lines"]) == (list(range(30)), 30)


def test_a_file_that_is_no_log_is_refused_and_stops_no_other(site):
    wrong, right = site.file("notes", ["just some words"] * 50), site.file("syslog", text(0, 3).splitlines())
    assert "notes" in catch_up(site, wrong, right, expect=1).err
    assert (stored(site), site.json("status")["dead_letters"]) == ([0, 1, 2], 0)
