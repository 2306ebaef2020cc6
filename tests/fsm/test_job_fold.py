import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobtrail.fsm.job_fold import fold_job
from jobtrail.schemas.jobs import END_STATES, EventKind, JobEvent, Source
from tests.support import recordings
from tests.support.messages import at, decode, end, start, step


def attempts(*messages, **options):
    events = decode(*messages, timezone="UTC").job_events
    assert len(events) == len(messages)
    return fold_job(1, events, **options).attempts


def story(attempt):
    return [(one.event, one.to_state if one.accepted else "rejected") for one in attempt.transitions]


def controller(minutes, text):
    return f"[{at(minutes).replace(tzinfo=None).isoformat()}] {text}"


def test_the_normal_path():
    [attempt] = attempts(end(1, 60, "COMPLETED"), start(1, 0, "gpu-[001-002]"))
    assert story(attempt) == [("JobStart", "RUNNING"), ("JobEnd", "COMPLETED")]
    assert (attempt.nodes, attempt.start, attempt.end, attempt.start_inferred) == (
        ("gpu-001", "gpu-002"),
        at(0),
        at(60),
        False,
    )


def test_a_finish_alone_implies_a_start_but_invents_no_time_for_it():
    [attempt] = attempts(end(1, 60, "COMPLETED"))
    assert (attempt.state, attempt.start, attempt.start_inferred) == ("COMPLETED", None, True)


def test_cancelled_is_terminal_for_the_job_id():
    cancel = {"type": "CANCEL", "time": at(5).isoformat(), "jobIdList": [1]}
    messages = start(1, 0), cancel, start(1, 6) | {"type": "STARTED"}, end(1, 9, "COMPLETED")
    [attempt] = attempts(*messages)
    assert story(attempt)[1:] == [("JobEnd", "CANCELLED"), ("JobStart", "rejected"), ("JobEnd", "rejected")]
    assert "CANCELLED is terminal" in attempt.transitions[2].detail
    assert [one.state for one in attempts(*messages, restart_after_cancel=True)] == ["CANCELLED", "COMPLETED"]


def test_a_start_within_a_second_of_a_cancel_is_rejected_too():
    [attempt] = attempts(start(1, 0), end(1, 1 / 60, "CANCELLED"), start(1, 2 / 60))
    assert story(attempt)[-1] == ("JobStart", "rejected")


@pytest.mark.parametrize("state", sorted(set(END_STATES) - {"CANCELLED"}))
def test_a_start_after_any_other_end_is_a_new_attempt(state):
    first, second = attempts(start(1, 0), end(1, 5, state), start(1, 5, "n2"))
    assert (first.state, second.state, second.attempt, second.nodes) == (state, "RUNNING", 2, ("n2",))


def test_a_second_start_and_a_second_end_are_kept_as_rejected():
    [attempt] = attempts(start(1, 0), start(1, 3), end(1, 5, "COMPLETED"), end(1, 8, "FAILED"))
    assert [state for _, state in story(attempt)] == ["RUNNING", "rejected", "COMPLETED", "rejected"]


def test_an_id_that_returns_much_later_with_another_owner_is_a_new_job():
    found = attempts(start(1, 0, user="ann"), end(1, 5, "CANCELLED"), start(1, 5000, user="ben"))
    assert [(one.attempt, one.user, one.state) for one in found] == [(1, "ann", "CANCELLED"), (1, "ben", "RUNNING")]


def test_one_id_on_two_clusters_is_two_jobs_and_a_blank_cluster_follows_its_nodes():
    found = attempts(start(1, 0, "a1", cluster="a"), start(1, 1, "b1", cluster="b"), end(1, 9, nodes="a1"))
    assert [(one.cluster, one.state) for one in found] == [("a", "FAILED"), ("b", "RUNNING")]


def test_an_attempt_is_stuck_only_well_past_its_limit_and_a_pause_does_not_count():
    pause = (
        controller(10, "_slurm_rpc_suspend(suspend) for 1 usec=9"),
        controller(40, "_slurm_rpc_suspend(resume) for 1 usec=9"),
    )
    [attempt] = attempts(start(1, 0, timeLimit=3600), *pause)
    assert (attempt.state, attempt.end, attempt.stuck_after) == ("RUNNING", None, at(60 + 30 + 60))


def test_an_attempt_that_left_the_queue_is_stuck_from_then():
    [attempt] = attempts(start(1, 0), start(1, 7) | {"type": "JobGone", "nodes": ""})
    assert (attempt.end, attempt.stuck_after) == (None, at(7))


def test_the_log_closes_an_attempt_whose_finish_was_dropped_but_opens_none():
    assert attempts(controller(0, "sched: Allocate JobId=1 NodeList=n1 #CPUs=1 Partition=p")) == ()
    [attempt] = attempts(start(1, 0), controller(9, "Killing JobId=1 on failed node n1"))
    assert (attempt.state, attempt.end, attempt.failed_node) == ("NODE_FAIL", at(9), "n1")


def test_a_requeue_logged_after_a_slow_epilog_does_not_end_the_next_attempt():
    def submitted(minutes):
        return {"submitTime": at(minutes).isoformat()}

    found = attempts(
        start(1, 1, **submitted(0)),
        end(1, 5, "PREEMPTED", **submitted(0)),
        controller(7, "Requeuing JobId=1"),
        start(1, 9, **submitted(7)),
    )
    assert [one.state for one in found] == ["PREEMPTED", "RUNNING"]


def test_a_resize_is_one_attempt_even_from_finishes_alone():
    finishes = [line for line in recordings.ALPHA_FILES[1].read_text().splitlines() if json.loads(line)["jobid"] == 24]
    [attempt] = attempts(*finishes)
    held = [(one.node, (one.end - one.start).seconds) for one in attempt.allocations]
    assert held == [("gpu-005", 18), ("gpu-006", 7), ("gpu-007", 7)]


@st.composite
def events(draw):
    moments = st.integers(0, 12).map(lambda second: at(second / 60))
    kind = draw(st.sampled_from(EventKind))
    return JobEvent(
        1,
        kind,
        draw(st.sampled_from(Source)),
        draw(moments),
        cluster=draw(st.sampled_from(["", "a", "b"])),
        submit=draw(st.none() | moments),
        start=draw(st.none() | moments),
        state=draw(st.sampled_from(END_STATES)) if kind is EventKind.END else None,
        nodes=draw(st.sampled_from([(), ("n1",), ("n1", "n2")])),
    )


@settings(max_examples=400)
@given(st.lists(events(), min_size=1, max_size=8), st.randoms())
def test_any_events_in_any_order_fold_alike(some, random):
    fold = fold_job(1, some)
    assert fold == fold_job(1, random.sample(some * 2, 2 * len(some)))
    assert len({attempt.attempt_id for attempt in fold.attempts}) == len(fold.attempts)
    for attempt in fold.attempts:
        assert (attempt.end is None) == (attempt.state not in END_STATES)
        assert attempt.anchor


def test_each_of_a_recurring_jobs_runs_gets_its_own_log_lines():
    def run(minutes):
        submitted = at(minutes).isoformat()
        cancel = (
            f"[{at(minutes + 4):%Y-%m-%dT%H:%M:%S}.000] _slurm_rpc_kill_job: REQUEST_KILL_JOB JobId=1 uid {minutes}"
        )
        return start(1, minutes + 1, submitTime=submitted), end(1, minutes + 4, "CANCELLED"), cancel

    found = attempts(
        *(message for minutes in range(10, 3000, 10) for message in run(minutes)), restart_after_cancel=True
    )
    assert [(one.end, one.cancelled_by) for one in found] == [(at(m + 4), f"uid {m}") for m in range(10, 3000, 10)]


def recorded(message, source, submit=0):
    return message | {"source": source, "submitTime": at(submit).isoformat(), "startTime": at(1).isoformat()}


@pytest.mark.parametrize(
    ("others", "state", "minute"),
    [
        ([recorded(end(1, 5, "FAILED"), "snapshot")], "FAILED", 5),
        ([recorded(end(1, 5, "TIMEOUT"), "accounting")], "TIMEOUT", 5),
        ([step(1, "batch", 1, 5, "FAILED")], "FAILED", 5),
        ([step(1, "batch", 1, 5, "CANCELLED")], "REQUEUED", 5),
        ([step(1, "batch", 1, 9, "CANCELLED")], "REQUEUED", 9),
        ([step(1, "batch", -9, -5, "FAILED"), step(1, 0, 1, 5, "FAILED")], "REQUEUED", 9),
    ],
)
def test_a_requeue_after_the_end_does_not_stretch_the_attempt(others, state, minute):
    [attempt] = attempts(recorded(end(1, 9, "REQUEUED", nodes="n1"), "accounting"), *others)
    assert (attempt.state, attempt.end, attempt.allocations[0].end) == (state, at(minute), at(minute))
    assert all(transition.accepted for transition in attempt.transitions)


def test_a_logged_start_just_before_a_requeue_is_not_the_next_attempts():
    waiting = (
        {"type": "JobSubmit", "time": time, "submitTime": time, "jobIdList": [1], "source": "snapshot"}
        for time in (at(0).isoformat(), at(1 + 1 / 60).isoformat())
    )
    first, second = attempts(*waiting, controller(1, "sched: Allocate JobId=1 NodeList=n1 #CPUs=1 Partition=main"))
    assert (first.start, second.start, second.state) == (at(1), None, "PENDING")
