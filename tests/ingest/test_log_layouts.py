"""The layouts of journalctl, messages of several lines, and times that only the order of lines can place."""

import json
from datetime import UTC, datetime
from unittest import mock

import pytest

from tests.support.messages import decode, lines_in, read_file

WHEN = datetime(2026, 3, 2, 12, 19, 55, tzinfo=UTC)
MICROSECONDS = int(WHEN.timestamp()) * 10**6
PARTS = "NVRM: The NVIDIA GPU 0000:2b:00.0", "NVRM: fallen off the bus"
TEXT = "\n".join(PARTS).encode()
INDENTED = "\n                ".join(PARTS)
ENTRY = {"__CURSOR": "s=1", "__REALTIME_TIMESTAMP": str(MICROSECONDS), "_HOSTNAME": "n1", "SYSLOG_IDENTIFIER": "kernel"}
JSON = json.dumps(ENTRY | {"MESSAGE": TEXT.decode()})
LAYOUTS = {
    "short": f"Mar 02 13:19:55 n1 kernel: {INDENTED}",
    "short-iso": f"2026-03-02T13:19:55+0100 n1 kernel: {INDENTED}",
    "short-full": f"Mon 2026-03-02 13:19:55 CET n1 kernel: {INDENTED}",
    "short-full elsewhere": f"Mon 2026-03-02 07:19:55 EST n1 kernel: {INDENTED}",
    "short-full with an offset": f"Mo 2026-03-02 18:04:55 +0545 n1 kernel: {INDENTED}",
    "short-unix": f"1772453995.000000 n1 kernel: {INDENTED}",
    "short-monotonic": f"[ 1195.000000] n1 kernel: {INDENTED}",
    "short-delta": f"[ 1195.000000 <    0.000844 >] n1 kernel: {INDENTED}",
    "verbose": f"Mon 2026-03-02 13:19:55.000000 CET [s=1f;i=2;b=3;m=4;t={MICROSECONDS:x};x=5]\n"
    f"    _HOSTNAME=n1\n    SYSLOG_IDENTIFIER=kernel\n    MESSAGE={INDENTED}",
    "export": "".join(f"{key}={value}\n" for key, value in ENTRY.items()).encode()
    + (b"MESSAGE\n" + len(TEXT).to_bytes(8, "little") + TEXT + b"\n"),
    "json": JSON,
    "json-seq": f"\x1e{JSON}",
    "json-sse": f"data: {JSON}\n",
}
OPTIONS = {"timezone": "Europe/Berlin", "year": 2026, "boot_time": "2026-03-02T12:00:00Z"}


def read(*lines, **options):
    facts = read_file(
        b"".join((line if isinstance(line, bytes) else line.encode()) + b"\n" for line in lines), **options
    )
    assert not facts.dead_letters
    return sorted(lines_in(facts), key=lambda line: line["position"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_a_message_of_two_lines_once(layout):
    title = ["-- Journal begins at Mon 2026-03-02 --"] * layout.startswith(("short", "verbose"))
    for found in read(*title, *[LAYOUTS[layout]] * 2, **OPTIONS), 2 * lines_in(decode(LAYOUTS[layout], **OPTIONS)):
        assert [(one["host"], one["program"], one["time"], one["message"]) for one in found] == 2 * [
            ("n1", "kernel", WHEN, " ".join(PARTS))
        ]


@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout.startswith("short")])
def test_a_log_that_was_pasted_or_saved_in_colour_gives_the_same_lines(layout):
    text = LAYOUTS[layout]
    [clean] = read(text, **OPTIONS)
    for saved in text.replace(" ", "\xa0"), "\x1b[32m" + text.replace("NVRM: ", "\x1b[33mNVRM: \x1b[0m", 1):
        assert read(saved, "\x1b[0m", **OPTIONS) == [clean]


def test_a_dmesg_in_colour_keeps_its_own_times():
    line = "\x1b[32m[Mon Mar  2 13:19:55 2026] \x1b[0m\x1b[33mNVRM: \x1b[0m\x1b[1mXid (PCI:0000:3b:00): 79\x1b[0m"
    found = read(line, line, node="n1", **OPTIONS)
    assert [(one["time"], one["message"]) for one in found] == [(WHEN, "NVRM: Xid (PCI:0000:3b:00): 79")] * 2


@pytest.mark.parametrize("rest", ["INFO trainer: loading", "ERROR it failed", "- trainer - INFO - loading"])
def test_a_programs_log_level_is_no_host(rest):
    lines = [f"{WHEN.isoformat()} {rest}"] * 2
    assert [(one["host"], one["time"], one["message"]) for one in read(*lines, node="n1")] == [("n1", WHEN, rest)] * 2
    facts = decode(f"{WHEN.isoformat()} n2 kernel: hello", *lines)
    assert ([one["host"] for one in lines_in(facts)], len(facts.dead_letters)) == (["n2"], 2)


def test_a_zone_name_with_several_meanings_needs_the_zone():
    line = "Mon 2026-03-02 20:19:55 CST n1 kernel: x"
    assert "--timezone" in decode(line).dead_letters[0].reason
    assert read(line, timezone="Asia/Shanghai")[0]["time"] == WHEN


@pytest.mark.parametrize(
    ("rest", "program", "text"),
    [
        ("kernel NVRM: Xid (PCI:0000:3b:00): 79, x", "kernel", "NVRM: Xid (PCI:0000:3b:00): 79, x"),
        ("anything[44] ops : COMMAND=ls", "anything", "ops : COMMAND=ls"),
        ("Kernel panic - not syncing", "", "Kernel panic - not syncing"),
    ],
)
def test_a_tag_needs_no_colon(rest, program, text):
    assert [(one["program"], one["message"]) for one in read(f"{WHEN.isoformat()} n1 {rest}")] == [(program, text)]


def test_the_prologs_uuids_survive_a_tag_without_a_colon():
    [event] = decode(f"{WHEN.isoformat()} n1 jobtrail prolog job=21 start= indices=1 uuids=GPU-5-1").job_events
    assert event.gpus[0].uuids == ("GPU-5-1",)


@pytest.mark.parametrize("batch", [1, 100])
@pytest.mark.parametrize(
    ("written", "utc"),
    [
        ("01:59/a 02:10/a 02:50/a 02:40/a 02:55/a 03:01/a", "23:59 00:10 00:50 01:40 01:55 02:01"),
        # A node that says little follows the others, and one whose clock is slow turns nobody's back.
        ("02:05/b 02:30/a 02:20/c 02:59/a 02:01/a 02:10/b", "00:05 00:30 00:20 00:59 01:01 01:10"),
        ("02:30/a 02:29/a 02:31/a", "00:30 00:29 00:31"),
        ("02:50/a 02:10/a 05:00/a 02:20/b 02:05/b", "00:50 01:10 04:00 00:20 01:05"),
    ],
)
def test_the_repeated_hour_follows_the_order_of_lines(written, utc, batch):
    lines = [f"Oct 25 {word[:5]}:00 {word[6:]} kernel: x" for word in written.split()]
    with mock.patch("jobtrail.ingest.files.BATCH_MESSAGES", batch):
        assert " ".join(f"{one['time']:%H:%M}" for one in read(*lines, **OPTIONS)) == utc


def test_the_controllers_log_follows_its_order_too():
    lines = [f"[2026-10-25T{time}:00.000] update_node: node n1 state set to DOWN\n" for time in ("02:50", "02:10")]
    events = read_file("".join(lines).encode(), timezone="Europe/Berlin").node_events
    assert [f"{event.time:%H:%M}" for event in events if event.node] == ["00:50", "01:10"]


@pytest.mark.parametrize(
    ("dates", "years"),
    [
        ("Dec 31,Jan  1,Dec 31,Jan  2", [2023, 2024, 2023, 2024]),
        ("Nov 20,Feb 29,Nov 21", [2023, 2024, 2023]),
        ("Jan  5,Oct  1,Jun  1", [2023, 2023, 2023]),
    ],
)
def test_the_year_carries_over_new_year(dates, years):
    lines = [f"{date} 12:00:00 n1 kernel: x" for date in dates.split(",")]
    assert [one["time"].year for one in read(*lines, timezone="UTC", year=2023)] == years


@pytest.mark.parametrize("prose", [b"", b"pasted\nfrom\nthe node\n"])
def test_an_uptime_is_never_dated_at_the_time_given(prose):
    facts = read_file(prose + b"[  120.000001] NVRM: Xid (PCI:0000:1b:00): 62, x\n", node="n1", time=WHEN)
    assert "--boot-time" in facts.dead_letters[0].reason
    assert not [line for line in lines_in(facts) if "Xid" in line["message"]]


@pytest.mark.parametrize(
    "date", ["Mon Mar  2 12:19:55 UTC 2026", "Mon Mar  2 01:19:55 PM CET 2026", "Mon 02 Mar 2026 07:19:55 AM EST"]
)
def test_a_bug_report_dates_its_dmesg_by_its_own_uptime(date):
    head = "Start of NVIDIA bug report log file.", f"Date: {date}", "uptime:  12:19:55 up 40 days,  2:00,  1 user"
    *_, old, new = read(*head, "dmesg:", f"[  120.000000] {INDENTED}", "GPU is lost.  Reboot", node="n1")
    assert (old["time"].isoformat(), old["message"]) == ("2026-01-21T10:21:25+00:00", " ".join(PARTS))
    assert new["time"] == WHEN
