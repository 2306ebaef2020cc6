"""Log lines in the shapes that the real programs print, with several variants of each fault."""

from random import Random

from benchmarks.simulator.site import Gpu, Node, Site
from benchmarks.simulator.world import Attempt, Line

XID_TEXT = {
    13: "Graphics SM Warp Exception on (GPC 3, TPC 2, SM 1): Out Of Range Address",
    31: "Ch 00000012, intr 00000000. MMU Fault: ENGINE GRAPHICS GPCCLIENT_T1_4 faulted @ 0x7e91_3c400000. "
    "Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_WRITE",
    43: "Ch 00000012",
    45: "Ch 0000000c",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer at partition 4, "
    "subpartition 1.",
    62: "2a41c(0e30) 00000000 00000000",
    63: "Row Remapper: New row (0x00000007c19a4e80) marked for remapping, reset gpu to activate.",
    74: "NVLink: fatal error detected on link 7(0x0, 0x0, 0x20000, 0x0, 0x0, 0x0, 0x0)",
    79: "GPU has fallen off the bus.",
    92: "High single-bit ECC error rate",
    94: "Contained: SM (0x1). RST: No, D-RST: No",
    95: "Uncontained: LTC TAG (0x3,0x1). RST: Yes, D-RST: No",
    119: "Timeout after 6s of waiting for RPC response from GPU{index} GSP! Expected function 76 (GSP_RM_CONTROL) "
    "(0x20800a4c 0x4).",
    120: "GSP task exception: load access fault (cause:0x5) @ pc:0x51c7e02, partition:2#0, task:3",
    145: "RLW_SRC_TRACK Nonfatal XC0 i0 Link 05 (0x04080006 0x00000001 0x00000000 0x00000000 0x00000000 0x00000000)",
    149: "NETIR_LINK_EVT  Fatal   XC0 i0 Link 11 (0x02b405c6 0x00000000 0x00000000 0x00000000 0x00000000 0x00000000)",
    154: "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
}
NIC = "mlx5_core 0000:e4:00.0"


def kernel(*texts: str) -> list[Line]:
    return [("kernel", text) for text in texts]


def xid(rng: Random, gpu: Gpu, code: int) -> Line:
    pid = rng.randint(3000, 4_000_000)
    who = rng.choice((f"pid={pid}, name=python3, ", f"pid={pid}, ", "pid='<unknown>', name=<unknown>, "))
    return "kernel", f"NVRM: Xid (PCI:{gpu.pci}): {code}, {who}{XID_TEXT[code].format(index=gpu.index)}"


def nvswitch(rng: Random) -> list[Line]:
    link = rng.randrange(64)
    code, text = rng.choice(((20034, "LTSSM Fault Up"), (24007, "sourcetrack TCEN0 crumbstore timeout error")))
    head = f"nvidia-nvswitch{rng.randrange(4)}: SXid (PCI:0000:f2:00.0): {code},"
    return kernel(
        f"{head} Fatal, Link {link} {text}", f"{head} Severity 1 Engine instance {link} Sub-engine instance 00"
    )


def pcie_fatal(rng: Random, gpu: Gpu) -> list[Line]:
    severity = rng.choice(("Uncorrected (Fatal)", "Uncorrectable (Fatal)"))
    return kernel(
        f"pcieport 0000:00:03.1: AER: {severity} error received: {gpu.pci}.0",
        f"nvidia {gpu.pci}.0: PCIe Bus Error: severity={severity}, type=Transaction Layer, (Receiver ID)",
        f"nvidia {gpu.pci}.0:    [18] MalfTLP                (First)",
        "pcieport 0000:00:03.1: AER: device recovery failed",
    )


def nic(rng: Random) -> list[Line]:
    variants = (
        (
            f"{NIC}: poll_health:839:(pid 0): device's health compromised - reached miss count",
            f"{NIC}: print_health_info:491:(pid 0): synd 0x8: unrecoverable hardware error",
        ),
        (f"{NIC}: wait_func:1162:(pid 51877): MODIFY_CQ(0x403) timeout. Will cause a leak of a command resource",),
        (f"{NIC}: Port module event[error]: module 0, Cable error, Bad or shorted cable/module",),
        (f"{NIC} enp228s0np0: Link down",),
        (
            f"{NIC}: poll_health:826:(pid 0): Fatal error 1 detected",
            f"{NIC}: mlx5_health_try_recover:337:(pid 912): handling bad device here",
        ),
    )
    return kernel(*rng.choice(variants))


def disk(rng: Random) -> list[Line]:
    n, sector = rng.randrange(4), rng.randrange(10**9)
    variants = (
        (
            f"nvme nvme{n}: controller is down; will reset: CSTS=0x3, PCI_STATUS=0x10",
            f"nvme nvme{n}: Disabling device after reset failure: -19",
        ),
        (f"critical medium error, dev nvme{n}n1, sector {sector} op 0x0:(READ) flags 0x80700 phys_seg 4 prio class 2",),
        (
            f"Aborting journal on device nvme{n}n1p1-8.",
            f"EXT4-fs (nvme{n}n1p1): Remounting filesystem read-only",
        ),
        (
            f"XFS (md{n}): log I/O error -5",
            f"XFS (md{n}): Filesystem has been shut down due to log error (0x2).",
        ),
    )
    return kernel(*rng.choice(variants))


def host_memory(rng: Random) -> list[Line]:
    page = rng.getrandbits(26)
    variants = (
        (
            f"mce: Uncorrected hardware memory error in user-access at {page:x}a40",
            f"Memory failure: {page:#x}: Sending SIGBUS to python3:88213 due to hardware memory corruption",
        ),
        (
            f"EDAC MC2: 1 UE memory read error on CPU_SrcID#1_MC#0_Chan#1_DIMM#0 (channel:1 slot:0 page:{page:#x} "
            "offset:0x40 grain:32)",
        ),
        (f"MCE: Killing pt_data_worker:60412 due to hardware memory corruption fault at 7f{page:x}000",),
    )
    return kernel(*rng.choice(variants))


def panic(rng: Random) -> list[Line]:
    cpu = rng.randrange(128)
    variants = (
        (f"watchdog: BUG: soft lockup - CPU#{cpu} stuck for 26s! [kworker/{cpu}:2:7741]",),
        (f"NMI watchdog: Watchdog detected hard LOCKUP on cpu {cpu}", "Kernel panic - not syncing: Hard LOCKUP"),
        ("BUG: kernel NULL pointer dereference, address: 0000000000000058", "Oops: 0002 [#1] PREEMPT SMP NOPTI"),
    )
    return kernel(*rng.choice(variants))


def unheard_of(rng: Random) -> list[Line]:
    """Invented, so that no signature can know them."""
    variants = (
        ("kernel", "vrmctl 12-0046: rail P54V_TRAY phase 3 latched off, fault word 0x8a20"),
        ("kernel", "retimerd 0-0024: lane margin collapsed on segment B, retraining failed"),
        ("traymgr", "midplane connector J14 interlock opened unexpectedly, isolating tray (fatal)"),
        ("kernel", "cxbridge 5-0031: doorbell ring corrupt, engine halted with error 0x1d"),
    )
    return [rng.choice(variants)] * rng.randint(1, 4)


def file_server(site: Site, phase: str) -> Line:
    """`phase` is lost, fatal or restored."""
    target, server = "work-OST001c-osc-ff3a91c2d8e47000", "10.44.0.28@o2ib"
    lustre = {
        "lost": f"Lustre: {target}: Connection to work-OST001c (at {server}) was lost; in progress operations using "
        "this service will wait for recovery to complete",
        "fatal": f"LustreError: 167-0: {target}: This client was evicted by work-OST001c; in progress operations "
        "using this service will fail.",
        "restored": f"Lustre: {target}: Connection restored to {server} (at {server})",
    }
    nfs = {"lost": "not responding, still trying", "fatal": "not responding, timed out", "restored": "OK"}
    return "kernel", lustre[phase] if site.filesystem == "lustre" else f"nfs: server filer3-data {nfs[phase]}"


def oom(site: Site, attempt: Attempt) -> list[Line]:
    uid = 3000 + attempt.user
    root = "/system.slice/slurmstepd.scope" if site.cgroup_v2 else f"/slurm/uid_{uid}"
    group = f"{root}/job_{attempt.job_id}"
    lines = kernel(
        "python3 invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
        f"oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=step_0,mems_allowed=0-1,oom_memcg={group},"
        f"task_memcg={group}/step_0/task_0,task=python3,pid=70311,uid={uid}",
        "Memory cgroup out of memory: Killed process 70311 (python3) total-vm:412338120kB, anon-rss:130911204kB, "
        f"file-rss:90112kB, shmem-rss:0kB, UID:{uid} pgtables:262144kB oom_score_adj:0",
    )
    step = f"StepId={attempt.job_id}.0"
    return [
        *lines,
        ("slurmstepd", f"error: Detected 1 oom_kill event in {step}. Some of the step tasks have been OOM Killed."),
    ]


def boot(node: Node) -> list[Line]:
    return [
        *kernel(
            "Linux version 5.15.0-131-generic (buildd@builder) #141-Ubuntu SMP",
            "nvidia: loading out-of-tree module taints kernel.",
            "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.133.20",
            f"{NIC} enp228s0np0: Link up",
            *(f"NVRM: GPU at PCI:{gpu.pci}: {gpu.uuid}" for gpu in node.gpus),
        ),
        ("slurmd", "slurmd version 25.05.4 started"),
    ]


def watchdog(rng: Random, seconds: int) -> str:
    rank = rng.randrange(8)
    return (
        f"[rank{rank}]:[E ProcessGroupNCCL.cpp:632] [Rank {rank}] Watchdog caught collective operation timeout: "
        f"WorkNCCL(SeqNum={rng.randrange(10**5)}, OpType=ALLREDUCE, NumelIn=4194304, NumelOut=4194304, "
        f"Timeout(ms)={seconds}000) ran for {seconds}041 milliseconds before timing out."
    )


def traceback(rng: Random) -> str:
    errors = (
        "KeyError: 'attention_mask'",
        "ValueError: loss is nan, stopping",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (64x1024 and 768x768)",
    )
    return f'Traceback (most recent call last):#012  File "train.py", line 212, in step#012{rng.choice(errors)}'
