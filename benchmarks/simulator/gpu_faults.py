"""Scenarios in which one GPU, or its links, hurts a job."""

from benchmarks.simulator import telemetry, wording
from benchmarks.simulator.scene import Scene
from benchmarks.simulator.world import Attempt, Mode


def _dies(s: Scene) -> Attempt:
    return s.hang() if len(s.nodes) > 1 and s.rng.random() < 0.3 else s.crash()


def _grow(s: Scene, metric: str, start: float, end: float, most: int) -> None:
    for time in range(int(start), int(end), 20):
        s.world.count(s.gpu.uuid, metric, time, s.rng.randint(most // 4, most))


def _falls_off(s: Scene, attempt: Attempt) -> None:
    s.xid(79)
    s.world.log(s.node, s.at + 0.1, *wording.kernel(f"NVRM: GPU {s.gpu.pci}.0: GPU has fallen off the bus."))
    for gpu in s.node.gpus:  # the driver asks for recovery on the healthy GPUs too
        s.world.log(s.node, s.after(0.5, 2), wording.xid(s.rng, gpu, 154))
    s.world.mode([s.gpu], s.at + s.site.interval, s.repair(), "gone")
    s.output(s.node, min(s.at + 2, attempt.end), "RuntimeError: CUDA error: unspecified launch failure")


def off_the_bus(s: Scene) -> None:
    attempt = _dies(s)
    if s.rng.random() < 0.4:  # its NVLink peer notices, and is not the culprit
        s.xid(74, s.after(0.2, 3), s.rng.choice([gpu for gpu in s.node.gpus if gpu is not s.gpu]))
    s.blame(attempt, ("gpu", "pcie"), "syslog", "telemetry", on_gpu=True)
    _falls_off(s, attempt)


def double_bit_error(s: Scene) -> None:
    attempt, code = _dies(s), s.rng.choice((48, 48, 94, 95))
    s.xid(code)
    if code == 95:
        for repeat in range(1, 400):
            s.world.log(s.node, s.at + repeat * 0.2, wording.xid(s.rng, s.gpu, 95))
    else:
        s.xid(63, s.at + 0.3)
        s.xid(45, s.at + 1)
    s.world.count(s.gpu.uuid, telemetry.DOUBLE_BIT, s.at, 1)
    s.world.count(s.gpu.uuid, telemetry.REMAPPED_BAD, s.at, 1)
    s.blame(attempt, ("gpu_memory",), "syslog", "telemetry", on_gpu=True)
    s.repair()


def nvlink_error(s: Scene) -> None:
    attempt = _dies(s)
    s.xid(s.rng.choice((74, 149)))
    for gpu in s.node.gpus:
        s.xid(45, s.after(1, 3), gpu)
    # The 45 overwrites the gauge, so only the log knows.
    s.blame(attempt, ("nvlink",), "syslog", on_gpu=True)
    s.repair()


def nvswitch_error(s: Scene) -> None:
    attempt = _dies(s)
    s.world.log(s.node, s.at, *wording.nvswitch(s.rng))
    for gpu in s.node.gpus:
        s.xid(45, s.after(1, 3), gpu)
    s.blame(attempt, ("nvlink",), "syslog")
    s.repair()


def pcie_fatal(s: Scene) -> None:
    attempt = _dies(s)
    s.world.log(s.node, s.at, *wording.pcie_fatal(s.rng, s.gpu))
    s.blame(attempt, ("pcie",), "syslog", on_gpu=True)
    s.repair()


def _firmware_hang(s: Scene, state: str) -> None:
    attempt = s.hang(state)
    s.xid(s.rng.choice((119, 119, 120, 62)))
    s.blame(attempt, ("gpu",), "syslog", "telemetry", on_gpu=True)
    s.repair()


def hang_until_time_limit(s: Scene) -> None:
    _firmware_hang(s, "TIMEOUT")


def hang_ended_by_a_cancel(s: Scene) -> None:
    _firmware_hang(s, "CANCELLED")


def hang_until_watchdog(s: Scene) -> None:
    _firmware_hang(s, "FAILED")


def xid_in_the_gauge_only(s: Scene) -> None:
    s.lose("syslog", s.nodes)
    attempt = s.crash()
    s.xid(s.rng.choice((62, 119, 120)))
    s.blame(attempt, ("gpu",), "telemetry", on_gpu=True)
    s.repair()


def overheats(s: Scene) -> None:
    attempt, heating = s.crash(), s.after(-450, -240)
    s.world.mode(attempt.gpus, heating + 90, s.at, "dragging")
    s.world.mode([s.gpu], heating, heating + 90, "warm")
    s.world.mode([s.gpu], heating + 90, s.at, "hot")
    # Without temperatures it is just a GPU that fell off the bus.
    s.blame(
        attempt, ("thermal",) if s.sees("telemetry") else ("gpu", "pcie", "thermal"), "syslog", "telemetry", on_gpu=True
    )
    _falls_off(s, attempt)


def _straggles(s: Scene, mode: Mode, *causes: str) -> None:
    attempt = s.job(s.after(1200, 1900), "TIMEOUT")
    s.world.mode(attempt.gpus, s.at, attempt.end, "dragging")
    s.world.mode([s.gpu], s.at, attempt.end, mode)
    s.blame(attempt, causes, "telemetry", on_gpu=True)


def thermal_straggler(s: Scene) -> None:
    _straggles(s, "hot", "thermal")


def power_brake_straggler(s: Scene) -> None:
    # The chassis asserts the brake, so either end of the cable is a fair answer.
    _straggles(s, "braked", "gpu", "host")


def unexplained_straggler(s: Scene) -> None:
    # Low clocks and no reason given: the job might have run out of time anyway.
    _straggles(s, "slow", "gpu", "time_limit")


def ecc_counter_only(s: Scene) -> None:
    s.lose("syslog", s.nodes)
    attempt = s.crash()
    s.world.count(s.gpu.uuid, telemetry.DOUBLE_BIT, s.at, s.rng.randint(1, 3))
    s.blame(attempt, ("gpu_memory",), "telemetry", on_gpu=True)
    s.repair()


def row_remap_fails(s: Scene) -> None:
    s.lose("syslog", s.nodes)
    attempt = s.crash()
    s.world.count(s.gpu.uuid, telemetry.REMAPPED_BAD, s.at, 1)
    s.world.gauge(s.gpu.uuid, telemetry.REMAP_FAILURE, s.at, 1)
    s.blame(attempt, ("gpu_memory",), "telemetry", on_gpu=True)
    s.world.gauge(s.gpu.uuid, telemetry.REMAP_FAILURE, s.repair() + 1, 0)  # the card was swapped


def pcie_replay_storm(s: Scene) -> None:
    attempt = _dies(s)
    _grow(s, telemetry.PCIE_REPLAY, s.after(-240, -90), s.at, 9000)
    s.blame(attempt, ("pcie",), "telemetry", on_gpu=True)
    s.repair()


def nvlink_counters_only(s: Scene) -> None:
    attempt = _dies(s)
    _grow(s, telemetry.NVLINK_CRC, s.after(-240, -90), s.at, 6000)
    s.world.count(s.gpu.uuid, telemetry.NVLINK_RECOVERY, s.at, s.rng.randint(2, 9))
    s.blame(attempt, ("nvlink",), "telemetry", on_gpu=True)
    s.repair()
