"""Verdicts from a job's own output, with no database. The job has two nodes of four GPUs, and runs for an hour."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobtrail.fsm.job_fold import fold_job
from jobtrail.health.log_lines import classify
from jobtrail.health.rules import Rules
from jobtrail.schemas.output import Collective, FlightRecord, GroupRecord, OutputFile, OutputLine
from jobtrail.verdict.case_building import build_case, outline
from jobtrail.verdict.judge import judge
from tests.support.messages import at, decode, end, start

RULES = Rules()
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
LIMIT = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-02T11:00:00 DUE TO TIME LIMIT ***"
RETRIES = "n1:7:9 [0] transport/net_ib.cc:1 NCCL WARN NET/IB: Got completion from peer 10.0.0.2<5> with status=12 vendor err 129"
OFF_THE_BUS = "NVRM: Xid (PCI:0000:1b:00): 79, pid=1, GPU has fallen off the bus."


def stamp(minutes, hours_ahead=0):
    return f"{at(minutes) + timedelta(hours=hours_ahead):%Y-%m-%d %H:%M:%S}"


def steps(first, last, hours_ahead=0):
    return [f"[{stamp(minute, hours_ahead)}] step {minute * 10} loss 2.1" for minute in range(first, last)]


def raised(message, rank=None):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in main', "    step()", message]
    return [line if rank is None else f"[rank{rank}]: {line}" for line in lines]


def timed_out(rank, operation="ALLREDUCE"):
    work = f"WorkNCCL(SeqNum=9, OpType={operation}, Timeout(ms)=600000)"
    return f"[rank{rank}]:[E302 10:59:30.1 ProcessGroupNCCL.cpp:1] [Rank {rank}] Watchdog caught collective operation timeout: {work}"


def as_file(lines, path="out", **fields):
    return OutputFile(
        path=path, lines=tuple(OutputLine(number, text) for number, text in enumerate(lines, 1)), **fields
    )


def judged(*lines, state="FAILED", files=(), kernel=(), rules=RULES):
    """`kernel` holds (node, minute, text)."""
    [attempt] = fold_job(1, decode(start(1, 0, "n[1-2]", gpuCount=8), end(1, 60, state)).job_events).attempts
    outlined = outline(attempt, [as_file(lines), *files], timedelta(minutes=15), rules)
    for view in outlined.views:
        view.events += [
            classify(text, "kernel", at(minute), rules) for node, minute, text in kernel if node == view.node
        ]
    return judge(build_case(outlined, has_node_events=False))


def told(*lines, **options):
    verdict = judged(*lines, **options).verdict
    return verdict.subcause, verdict.first_node, verdict.first_rank


@pytest.mark.parametrize(
    "prefix",
    [
        "[rank5]: ",
        " 5: ",
        "1: [default1]:[rank5]: ",
        "[1,5]<stderr>:",
        "\x1b[31m[rank5]:\x1b[0m ",
        "1: [rank1]:[rank5]: ",
    ],
)
def test_stacked_prefixes_name_the_rank(prefix):
    verdict = judged(*(prefix + line for line in raised("KeyError: 'x'"))).verdict
    assert (verdict.blame, verdict.root_line, verdict.first_node, verdict.first_rank) == (
        "user",
        "KeyError: 'x'",
        "n2",
        5,
    )
    assert (verdict.culprit_node, verdict.root_file, verdict.root_line_number, verdict.retry) == (None, "out", 4, "no")


def test_interleaved_ranks_are_taken_apart():
    first, second = raised("lib.Unheard: the real one", 6), raised("RuntimeError: Connection reset by peer", 1)
    mixed = [line for pair in zip(second, first, strict=True) for line in pair]
    assert judged(*mixed).verdict.root_line == "lib.Unheard: the real one"


@pytest.mark.parametrize(
    ("message", "cause", "subcause"),
    [
        (ECC, "gpu_memory", "ecc_uncorrectable"),
        ("OSError: [Errno 5] Input/output error", "storage", "io_error"),
        ("OSError: [Errno 122] Disk quota exceeded", "application", "quota"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "out_of_memory", "cuda_oom"),
        ("RuntimeError: CUDA error: unspecified launch failure", "unknown", "gpu_crash"),
        ("acme.FrobnicationProblem: the widget is upside down", "application", "program_error"),
    ],
)
def test_an_exceptions_content_decides_whose_it_is(message, cause, subcause):
    verdict = judged(*raised(message, 2)).verdict
    assert (verdict.cause, verdict.subcause, verdict.root_line) == (cause, subcause, message)


def test_one_gpus_error_names_its_node_and_is_not_certain():
    verdict = judged(*raised(ECC, 5)).verdict
    assert (verdict.culprit_node, verdict.confidence, verdict.retry) == ("n2", "medium", "elsewhere")
    assert "NodeName=n2" in verdict.next_step
    assert "will not help" not in verdict.next_step + judged(*raised(ECC)).verdict.next_step


def test_the_same_fault_on_every_node_has_no_first_place():
    failed = "OSError: [Errno 5] Input/output error"
    verdict = judged(*raised(failed, 1), *raised(failed, 6)).verdict
    assert (verdict.first_node, verdict.first_rank, verdict.culprit_node) == (None, None, None)
    assert "Draining single nodes will not help" in verdict.next_step


def test_a_lost_peer_is_the_fabrics_only_if_no_rank_died():
    assert told(RETRIES)[0] == "retry_exceeded"
    assert told(RETRIES, *raised("ValueError: no", 6)) == ("program_error", "n2", 6)
    verdict = judged(RETRIES, kernel=[("n2", 59.5, OFF_THE_BUS)]).verdict
    assert (verdict.subcause, verdict.culprit_node, verdict.root_line.splitlines()[0]) == (
        "gpu_lost",
        "n2",
        OFF_THE_BUS,
    )


def test_an_error_that_the_program_survived_is_not_the_cause():
    verdict, evidence, _ = judged(*raised(ECC, 1), *steps(5, 60), LIMIT, state="TIMEOUT")
    assert (verdict.cause, verdict.root_line, verdict.first_node) == ("time_limit", LIMIT, None)
    assert [item.ruled_out for item in evidence if item.message == ECC] == ["the program went on after it"]


@pytest.mark.parametrize("hours_ahead", [0, -8, 5.5])
def test_an_exception_and_then_a_hang_is_dated_in_any_zone(hours_ahead):
    crash = f"[{stamp(20, hours_ahead)}] [rank3]: KeyError: 'x'"
    verdict = judged(*steps(0, 20, hours_ahead), crash, LIMIT, state="TIMEOUT").verdict
    assert (verdict.cause, verdict.first_rank, verdict.fault_time) == ("application", 3, at(20))


def test_a_pasted_kernel_log_counts_only_for_the_time_of_the_job():
    old, recent = f"[Mon Feb  2 09:00:00 2026] {OFF_THE_BUS}", f"[Mon Mar  2 10:59:40 2026] {OFF_THE_BUS}"
    crash = raised("RuntimeError: CUDA error: unspecified launch failure")
    assert told(old, f"[  91.000001] {OFF_THE_BUS}", *raised("ImportError: no"))[0] == "bad_env"
    assert told(f"[  91.000001] {OFF_THE_BUS}", *crash)[0] == told(*crash, old)[0] == "gpu_crash"
    assert told(*crash, recent)[0] == told(*crash, f"[  91.000001] {OFF_THE_BUS}")[0] == "gpu_lost"


def test_a_fault_that_only_the_output_shows_is_never_certain(tmp_path):
    pasted = f"[Mon Mar  2 10:59:40 2026] n2 kernel: {OFF_THE_BUS}"

    def certainty(line, **options):
        verdict = judged(files=[as_file([line], "n2.out", node="n2")], **options).verdict
        return verdict.culprit_node, verdict.confidence

    assert certainty(pasted) == ("n2", "medium")
    assert certainty(pasted, kernel=[("n2", 59.7, OFF_THE_BUS)]) == ("n2", "high")
    (path := tmp_path / "site.toml").write_text(
        "[[signature]]\nname = 'leak'\npattern = 'coolant is low'\ncategory = 'cooling'\nseverity = 'fault'\n"
        "role = 'lethal'\ncause = 'thermal'\nsummary = 'A leak'\n"
    )
    assert certainty(f"[{stamp(59.7)}] coolant is low", rules=Rules([path])) == ("n2", "medium")


def test_the_one_rank_that_did_not_time_out_is_named():
    assert told(*(timed_out(rank) for rank in range(8) if rank != 6)) == ("collective_timeout", "n2", 6)
    assert told(*map(timed_out, range(8))) == ("collective_timeout", None, None)
    assert told(*map(timed_out, range(7)), timed_out(7, "BROADCAST"))[0] == "collective_mismatch"


def test_the_timeout_dates_the_hang_for_the_nodes_logs():
    flap = "mlx5_core 0000:18:00.0 ib0: Link down"
    assert judged(timed_out(0), kernel=[("n2", 49.3, flap)]).verdict.culprit_node == "n2"
    assert judged(timed_out(0), kernel=[("n2", 20, flap)]).verdict.cause == "unknown"


def dump(rank, entered, operation="all_reduce"):
    call = Collective(entered, operation)
    group = GroupRecord("0", members="0-7", entered=entered, waiting=(call,) * (entered == 9), latest=(call,))
    return OutputFile(path=f"trace_{rank}", rank=rank, flight=FlightRecord((group,)))


def test_flight_recorder_dumps_name_the_rank_that_never_came():
    waiting = [dump(rank, 9) for rank in range(8) if rank != 5]
    everyone = map(timed_out, range(8))
    assert told(*everyone, files=[*waiting, dump(5, 8)]) == told(files=waiting) == ("collective_timeout", "n2", 5)
    assert told(files=[*waiting, dump(5, 9, "broadcast")]) == ("collective_mismatch", "n2", 5)
    assert told(timed_out(0), files=waiting[:2]) == ("collective_timeout", None, None)


def test_sigkill_is_the_oom_killers_only_if_the_kernel_says_so():
    killed = "srun: error: n2: task 5: Killed"
    assert judged(killed).verdict.blame == "unknown"
    assert told(killed, kernel=[("n2", 59.8, "Out of memory: Killed process 77 (python)")]) == ("host_oom", "n2", 5)


def test_a_fault_that_the_program_worked_past_is_not_the_cause():
    verdict = judged(*steps(0, 59), *raised("ValueError: no", 1), kernel=[("n1", 10, OFF_THE_BUS)]).verdict
    assert verdict.cause == "application"


def test_a_restart_inside_the_job_gets_its_own_verdict():
    exited = f"[{stamp(20.5)}] srun: error: n2: task 5: Exited with exit code 1"
    verdict, _, [earlier] = judged(*steps(0, 20), *raised(ECC, 5), exited, *steps(22, 60), state="COMPLETED")
    assert (verdict.cause, verdict.gpu_hours_lost) == ("none", 0)
    assert (earlier.verdict.culprit_node, earlier.end, round(earlier.verdict.gpu_hours_lost, 1)) == (
        "n2",
        at(20.5),
        2.7,
    )


def test_a_preempted_programs_last_error_is_not_held_against_it():
    preempted = LIMIT.replace("TIME LIMIT", "PREEMPTION")
    verdict = judged(*raised("RuntimeError: asked to stop"), preempted, state="PREEMPTED").verdict
    assert (verdict.blame, verdict.root_line, verdict.retry) == ("scheduler", preempted, "yes")


def test_a_sites_signature_has_the_last_word(tmp_path):
    (path := tmp_path / "site.toml").write_text(
        "[[signature]]\nname = 'vault'\npattern = 'VaultError'\ncategory = 'storage'\nseverity = 'fault'\n"
        "role = 'harmful'\ncause = 'storage'\nsummary = 'The vault was away'\nshared = true\n"
    )
    verdict = judged(*raised("site.VaultError: 7", 1), rules=Rules([path])).verdict
    assert (verdict.cause, verdict.summary, verdict.culprit_node) == ("storage", "The vault was away", None)


def test_an_unreadable_file_is_listed_as_not_known():
    verdict = judged(files=[OutputFile(path="job.err", problem="permission denied")]).verdict
    assert "The output in job.err could not be read: permission denied" in verdict.caveats


def test_a_root_line_is_bounded():
    assert len(judged(*raised("ValueError: " + "x" * 50_000)).verdict.root_line) == 1000


PIECES = [
    *(
        ECC,
        LIMIT,
        RETRIES,
        OFF_THE_BUS,
        timed_out(3),
        *raised("E: x", 99999),
        *steps(1, 3),
        "-" * 40,
        "",
        " ",
        "\r",
        "0: ",
        "9" * 30,
    ),
    *(
        "srun: error: n[1-2]: tasks 0-7: Killed",
        "srun: error: n[: task 9-1: ",
        "Root Cause",
        "  exitcode : -9",
        "  host : x",
    ),
    *(
        "  rank : x (local_rank: 1)",
        "Node failure on n[2-",
        "StepId=1.1 srun",
        "*** STEP 1.0 ",
        "will restart",
        "[rank:]",
        "[1,",
    ),
    *(
        "MPI_ABORT was invoked on rank ",
        "2026-13-45 99:00:00",
        "2026-03-02T10:00:00+99:99",
        "[9999999999.1]",
        "Feb 29 10:00:00",
    ),
]


@settings(max_examples=150)
@given(
    st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=6), max_size=3).map("".join), max_size=25),
    st.sampled_from(["FAILED", "TIMEOUT", "COMPLETED", "NODE_FAIL"]),
)
def test_any_output_gets_a_verdict_that_can_be_stored(lines, state):
    verdict = judged(*lines, state=state).verdict
    assert verdict.first_node in (None, "n1", "n2")
    assert len(verdict.root_line or "") <= 1000
    assert 0 <= (verdict.first_rank or 0) < 2**32


def test_a_checkpoint_in_a_jobs_first_minute_is_not_dated_at_its_start():
    [attempt] = fold_job(1, decode(start(1, 0, gpuCount=8), end(1, 0.5)).job_events).attempts
    lines = [f"step {step} loss 2.1" for step in range(1, 31)]
    lines.insert(20, "Saved checkpoint to /ckpt/step_20")
    outlined = outline(attempt, [as_file([*lines, *raised("KeyError: 'a'")])], timedelta(minutes=15), RULES)
    verdict = judge(build_case(outlined, has_node_events=False)).verdict
    assert verdict.last_checkpoint == at(0) + timedelta(seconds=20)
