import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobtrail.ingest.batch import MAX_MESSAGE_BYTES
from jobtrail.ingest.formats.registry import FORMATS
from tests.support import recordings
from tests.support.messages import decode, encoded, end, node_state, start

FINISH = json.loads(recordings.ALPHA_FILES[1].read_text().splitlines()[0])
SEEDS = [encoded(message) for message in (FINISH, start(1, 0), end(1, 1), node_state("n1", 0, "DOWN"))]
SEEDS += [
    line
    for path in sorted(recordings.SAMPLES.iterdir())
    for line in (path.read_bytes(), *path.read_bytes().splitlines()[:2])
]
SEEDS += recordings.ALPHA_FILES[2].read_bytes().splitlines()[22:40]


@st.composite
def damaged(draw):
    seed = draw(st.sampled_from(SEEDS))
    cut = draw(st.integers(0, len(seed)))
    patch = draw(
        st.binary(max_size=4) | st.sampled_from([b"null", b"[]", b"-1", b"9" * 30, b'"', b"1e999", b"\\ud800"])
    )
    return seed[:cut] + patch + seed[cut + draw(st.integers(0, 6)) :]


@settings(max_examples=600)
@given(damaged(), st.none() | st.sampled_from(sorted(FORMATS)))
def test_no_message_is_dropped_in_silence_or_stops_the_feed(payload, wire_format):
    facts = decode(payload, timezone="UTC", format=wire_format)
    assert facts.rows or facts.node_events or facts.skipped or facts.dead_letters


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (start(1, 0) | {"time": "2026-03-02T10:00:00"}, "timezone"),
        (start(1, 0) | {"time": "9999-03-02T10:00:00Z"}, "outside the years"),
        (start("x", 0), "'x' is not a job id"),
        (start(1, 0, "n[1-999999999]"), "more than 65,536 nodes"),
        (end(1, 0, None), "needs a status"),
        (end(1, 0, "EXPLODED"), "not a Slurm job state"),
        (node_state("n1", 0, "SLEEPY"), "not a Slurm node state"),
        (FINISH | {"@end": "Unknown"}, "no @end"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b"x" * (MAX_MESSAGE_BYTES + 1), "16 MiB"),
        (b'{"weather": "fine"}', "not in any format"),
    ],
    ids=range(11),
)
def test_a_dead_letter_names_its_cause(message, reason):
    assert reason in decode(message).dead_letters[0].reason


def test_one_message_can_name_several_jobs_and_nodes_can_be_an_array():
    events = decode(start(1, 0, ["a[1-2]", "b"]) | {"jobIdList": ["7", 8]}).job_events
    assert [(event.job_id, event.nodes) for event in events] == [(7, ("a1", "a2", "b")), (8, ("a1", "a2", "b"))]


def test_jobcomp_times_are_utc_whatever_the_zone():
    assert decode(FINISH, timezone="Asia/Tokyo").job_events == decode(FINISH).job_events


def what_was_read(facts):
    tables = [row | {"position": 0} for table in (*facts.samples, *facts.log_lines) for row in table.to_pylist()]
    return sorted(map(str, (*facts.job_events, *facts.node_events, *facts.check_runs, *tables)))


LOOK_ALIKES = [
    encoded(node_state("n1", 0, "DRAIN") | {"message": "for repair"}),
    b"2026-03-02T10:00:01,123456+00:00 mlx5_core 0000:3b:00.0: link down",
]


@settings(max_examples=400)
@given(st.sampled_from(SEEDS), st.sampled_from(SEEDS) | st.sampled_from(LOOK_ALIKES))
def test_a_message_is_read_the_same_whatever_came_before_it(before, message):
    def read(*messages):
        return what_was_read(decode(*messages, timezone="UTC", node="n9"))

    assert read(before, message) == sorted(read(before) + read(message))


@pytest.mark.parametrize("message", [seed for seed in SEEDS if seed.startswith(b"{") and b"\n" not in seed], ids=len)
def test_json_is_read_the_same_with_a_closing_nul(message):
    assert what_was_read(decode(message + b"\0", node="n9")) == what_was_read(decode(message, node="n9"))
