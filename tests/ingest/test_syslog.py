from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.messages import T0, decode, lines_in
from tests.support.recordings import SAMPLES


@pytest.mark.parametrize("name", ["rsyslog_fileformat.log", "rsyslog_rfc3164.log", "rsyslog_rfc5424.log"])
def test_every_syslog_format_gives_the_same_lines(name):
    lines = lines_in(decode(*(SAMPLES / name).read_bytes().splitlines(keepends=True), timezone="UTC"))
    assert [(line["host"], line["program"]) for line in lines] == [
        ("gpu-node-01", "kernel"),
        ("gpu-node-01", "nhc"),
        ("gpu-node-02", "dhclient"),
    ]
    assert lines[0]["time"].replace(microsecond=0) == datetime(2026, 3, 2, 10, 15, 7, tzinfo=UTC)
    assert lines[0]["message"].startswith("NVRM: Xid (PCI:0000:3b:00): 79")


@pytest.mark.parametrize(
    ("stamp", "sent", "expected"),
    [
        ("Dec 31 23:59:59", "2027-01-01T00:00:05Z", "2026-12-31T22:59:59Z"),
        ("Jan  1 00:30:00", "2026-12-31T23:30:01Z", "2026-12-31T23:30:00Z"),
        ("Feb 29 12:00:00", "2026-03-01T00:00:00Z", "2024-02-29T11:00:00Z"),
        ("Oct 25 02:30:00", "2026-10-25T00:30:01Z", "2026-10-25T00:30:00Z"),
        ("Oct 25 02:30:00", "2026-10-25T01:30:01Z", "2026-10-25T01:30:00Z"),
        ("dez 07 19:32:41", "2026-12-08T00:00:00Z", "2026-12-07T18:32:41Z"),
    ],
)
def test_the_year_and_a_repeated_hour_come_from_when_it_was_sent(stamp, sent, expected):
    [line] = lines_in(decode(f"{stamp} n1 kernel: x", sent=datetime.fromisoformat(sent), timezone="Europe/Berlin"))
    assert line["time"] == datetime.fromisoformat(expected)


def test_a_missing_host_or_zone_names_the_flag():
    assert "--node" in decode("Mar  2 10:00:00 kernel: x", timezone="UTC").dead_letters[0].reason
    assert "--timezone" in decode("Mar  2 10:00:00 n1 kernel: x").dead_letters[0].reason
    assert lines_in(decode("Mar  2 10:00:00  kernel: EDAC MC1: 1 CE", timezone="UTC", node="n4"))[0]["host"] == "n4"


def test_the_controllers_lines_in_syslog_are_node_events_and_not_its_own_faults():
    facts = decode(
        f"{T0.isoformat()} head slurmctld[7]: slurmctld: update_node: node n1 reason set to: Kernel panic - not syncing"
    )
    assert [(event.node, event.reason) for event in facts.node_events if event.node] == [
        ("n1", "Kernel panic - not syncing")
    ]
    assert not facts.log_lines


def test_a_bad_line_in_a_message_does_not_take_the_others_with_it():
    facts = decode(f"{T0.isoformat()} n1 a: one\ngarbage\n{T0.isoformat()} n1 a: one")
    assert ([line["line"] for line in lines_in(facts)], len(facts.dead_letters)) == ([0, 1], 1)


@given(
    text=st.text(st.characters(exclude_categories=["Cs", "Cc", "Z"]) | st.just(" ")).map(lambda text: f"x{text}x"),
    header=st.sampled_from(["{0} n1 app[3]: ", "<4>Mar  2 10:00:00 n1 app: ", '<4>1 {0} n1 app 3 - [a@1 b="c\\]"] ']),
)
def test_any_text_comes_through_whole(text, header):
    [line] = lines_in(decode(header.format(T0.isoformat()) + text, timezone="UTC"))
    assert (line["host"], line["program"], line["time"], line["message"]) == ("n1", "app", T0, text)


LINES = st.builds(
    "{} {} {} {}".format,
    st.sampled_from(
        [
            "2026-03-02T10:00:00Z",
            "2026-03-02T10:00:00.999999+05:45",
            "2026-02-30T10:00:00Z",
            "2026-03-02T10:00:00.5-01:00",
        ]
    ),
    st.sampled_from(["n1", "N2.example.org", "localhost", "10.0.0.1"]),
    st.sampled_from(["kernel:", "a/b.c[12]:", "slurmctld[1]:", "untagged"]),
    st.sampled_from(["", " [ 81.4] ", "[81.4] [ T9] "]).flatmap(
        lambda prefix: st.text("a: [é\t\n", max_size=5).map(prefix.__add__)
    ),
)


@given(st.lists(LINES, min_size=2, max_size=6))
def test_a_batch_gives_what_its_lines_give_one_at_a_time(messages):
    together = sorted(lines_in(decode(*messages)), key=lambda line: line["position"])
    assert together == [
        line | {"position": n} for n, message in enumerate(messages) for line in lines_in(decode(message))
    ]
