"""Scenarios with an attempt that the infrastructure did not hurt, often beside a fault that invites the blame."""

from benchmarks.simulator import noise, telemetry, wording
from benchmarks.simulator.scene import Scene
from benchmarks.simulator.site import Gpu
from benchmarks.simulator.world import Attempt


def completes(s: Scene) -> None:
    s.job(s.at, "COMPLETED")


def plain_bug(s: Scene) -> None:
    s.bug(s.job(s.rng.choice((s.at, s.start + s.rng.uniform(15, 120)))))


def cancelled_by_its_owner(s: Scene) -> None:
    attempt = s.job(s.at, "CANCELLED")
    if s.rng.random() < 0.5:  # killing a process with work in flight
        s.xid(45, attempt.end + 1)


def simply_too_slow(s: Scene) -> None:
    s.job(s.after(0, 600), "TIMEOUT")


def deadlock_until_time_limit(s: Scene) -> None:
    # A stall with clean feeds: the program's own deadlock cannot be told from a silent fault.
    s.innocent(s.hang("TIMEOUT"), "time_limit", "application", "unknown")


def deadlock_until_watchdog(s: Scene) -> None:
    s.innocent(s.hang(), "application", "unknown")


def illegal_address(s: Scene) -> None:
    attempt = s.crash()
    s.xid(s.rng.choice((13, 31)))
    s.xid(43, s.at + 0.2)
    s.output(s.node, s.at + 1, "RuntimeError: CUDA error: an illegal memory access was encountered")
    s.innocent(attempt, "application", *(() if s.sees("syslog", "telemetry") else ("unknown",)))


def over_its_memory_limit(s: Scene) -> None:
    # When only a step is killed, Slurm says FAILED and the kernel's line is the one witness.
    attempt = s.job(s.after(2, 30), *s.rng.choice((("OUT_OF_MEMORY", "0:125"), ("FAILED", "137:0"))))
    s.world.log(s.node, s.at, *wording.oom(s.site, attempt))
    proved = attempt.state == "OUT_OF_MEMORY" or s.sees("syslog")
    s.innocent(attempt, "out_of_memory", *(() if proved else ("application", "unknown")))


def out_of_gpu_memory(s: Scene) -> None:
    attempt = s.crash()
    proved = s.output(s.node, s.at, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.50 GiB.")
    s.innocent(attempt, "out_of_memory", "application", *(() if proved else ("unknown",)))


def _runs_again(s: Scene, first: Attempt) -> None:
    start = s.until + s.rng.uniform(120, 200)
    s.job(start + s.rng.uniform(300, 700), "COMPLETED", start=start, rerun_of=first)


def preempted_and_requeued(s: Scene) -> None:
    first = s.job(s.at, "PREEMPTED")
    urgent = s.job(s.after(300, 500), "COMPLETED", start=s.after(5, 30))
    text = f"preempted JobId={first.job_id} has been requeued to reclaim resources for JobId={urgent.job_id}"
    s.world.slurm(first.end, text)
    _runs_again(s, first)


def requeued_by_an_admin(s: Scene) -> None:
    first = s.job(s.at, "PENDING")
    s.world.slurm(first.end, f"Requeuing JobId={first.job_id}")
    _runs_again(s, first)


def completes_despite_a_remap(s: Scene) -> None:
    s.job(s.after(60, 500), "COMPLETED")
    s.xid(63)
    s.world.count(s.gpu.uuid, telemetry.REMAPPED, s.at, 1)


def completes_despite_heat(s: Scene) -> None:
    attempt = s.job(s.after(400, 700), "COMPLETED")
    s.world.mode([s.gpu], s.at, attempt.end, "hot")
    s.fault("thermal", "telemetry", on_gpu=True)


def bug_amid_corrected_errors(s: Scene) -> None:
    s.bug(s.job(s.at))
    for _ in range(s.rng.randint(2, 6)):
        time = s.after(-400, -5)
        s.world.log(s.node, time, *noise.corrected(s.rng, s.gpu))
        s.world.count(s.gpu.uuid, s.rng.choice((telemetry.SINGLE_BIT, telemetry.PCIE_REPLAY)), time, 1)
    if s.rng.random() < 0.5:
        s.xid(s.rng.choice((92, 145)), s.after(-400, -150))


def bug_beside_an_old_xid(s: Scene) -> None:
    """The fault hit an idle node and was never cleared from the gauge."""
    s.at = s.start + 100
    s.xid(94)
    s.fault("gpu_memory", "syslog", "telemetry", on_gpu=True)
    start = s.after(200, 500)
    s.bug(s.job(start + s.rng.uniform(200, 900), start=start))


def bug_after_an_outage(s: Scene) -> None:
    """The file server came back, and the job worked for minutes before it failed."""
    back = s.after(40, 120)
    attempt = s.job(back + s.rng.uniform(240, 700))
    s.world.mode(attempt.gpus, s.at, back, "idle")
    for node in s.nodes:
        s.world.log(node, s.after(0, 10), wording.file_server(s.site, "lost"))
        s.world.log(node, back, wording.file_server(s.site, "restored"))
    s.fault("storage", "syslog")
    s.bug(attempt)


def bug_during_a_maintenance_drain(s: Scene) -> None:
    attempt = s.job(s.at)
    reasons = ("scheduled maintenance", "BIOS update, rolling", "GPU driver upgrade", "IB firmware update window")
    s.drain(s.after(-400, 200), s.rng.choice(reasons))
    s.reboot(s.until + 90, s.until + 330)
    s.resume()
    s.bug(attempt)


def bug_beside_a_harmless_novelty(s: Scene) -> None:
    s.bug(s.job(s.at))
    s.world.log(s.node, s.after(-200, -5), noise.novelty(s.rng))


def fault_on_an_idle_node(s: Scene) -> None:
    """Another node breaks just as this job fails."""
    s.bug(s.job(s.after(5, 60), nodes=[node for node in s.nodes if node is not s.node]))
    s.xid(79)
    s.fault("gpu", "syslog", "telemetry", on_gpu=True)
    s.repair()


def _halves(s: Scene) -> tuple[list[Gpu], list[Gpu]]:
    """The half of the node that has the scene's GPU, then the other."""
    low, high = list(s.node.gpus[: len(s.node.gpus) // 2]), list(s.node.gpus[len(s.node.gpus) // 2 :])
    return (low, high) if s.gpu in low else (high, low)


def fault_on_a_neighbours_gpu(s: Scene) -> None:
    broken, healthy = _halves(s)
    victim = s.job(s.after(3, 40), gpus=broken, start=s.start + s.rng.uniform(100, 300))
    s.xid(s.rng.choice((48, 94)))
    s.blame(victim, ("gpu_memory",), "syslog", "telemetry", on_gpu=True)
    # Labels tell the two apart at once. Without them, only the minutes of further work do.
    labelled = s.site.job_labels and s.sees("telemetry")
    s.bug(s.job(s.after(20 if labelled else 240, 540), gpus=healthy))


def neighbour_runs_out_of_memory(s: Scene) -> None:
    greedy, modest = _halves(s)
    attempt = s.job(s.after(2, 10), "OUT_OF_MEMORY", gpus=greedy)
    s.world.log(s.node, s.at, *wording.oom(s.site, attempt))
    s.bug(s.job(s.after(15, 120), gpus=modest, start=s.start + s.rng.uniform(60, 200)))


def fault_belongs_to_the_next_job(s: Scene) -> None:
    before = s.job(s.at)
    s.bug(before)
    s.start, first_start = before.end + s.rng.randint(3, 30), s.start
    s.at = s.start + s.rng.uniform(70, 240)
    attempt, s.start = s.crash(), first_start
    s.xid(79)
    s.blame(attempt, ("gpu", "pcie"), "syslog", "telemetry", on_gpu=True)
    s.repair()


def fault_belongs_to_the_job_before(s: Scene) -> None:
    victim = s.job(s.after(3, 25))
    s.xid(94)  # contained, so the GPU is fit for the next job
    s.blame(victim, ("gpu_memory",), "syslog", "telemetry", on_gpu=True)
    start = victim.end + s.rng.randint(3, 30)
    s.bug(s.job(start + s.rng.uniform(150, 480), start=start))
