"""A live Slurm cluster of three nodes on loopback, from Debian's packages, with a munge key of its own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from tests.support.broker import free_port
from tests.support.site import eventually

NODES = ("c1", "c2", "c3")
# Slurm binds to the address of the host's name, so its daemons get a host name that means loopback.
AS_LOCALHOST = ("unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "-")


def why_no_slurm():
    if missing := [name for name in ("slurmctld", "slurmd", "munged", "sbatch") if not shutil.which(name)]:
        return f"a live Slurm needs {', '.join(missing)}: install slurm-wlm"
    if subprocess.run([*AS_LOCALHOST, "true"], capture_output=True).returncode:
        return "a live Slurm needs root"
    return None


@contextmanager
def daemon(*command, log):
    with log.open("a") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, stdin=subprocess.DEVNULL)
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(15)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        self.controller = ExitStack()

    def run(self, *command):
        return subprocess.run(command, capture_output=True, text=True, check=True, cwd=self.folder).stdout.strip()

    def submit(self, script, *options):
        return int(self.run("sbatch", "--parsable", *options, "--wrap", script))

    def states(self):
        lines = self.run("sinfo", "--Node", "--noheader", "--partition=main", "--format=%N %T").splitlines()
        return {node: state.rstrip("*") for node, state in map(str.split, lines)}

    def start_controller(self):
        self.controller.enter_context(daemon(*AS_LOCALHOST, "slurmctld", "-D", log=self.folder / "slurmctld.out"))
        eventually(lambda: b"UP" in subprocess.run(["scontrol", "ping"], capture_output=True).stdout)

    def reset(self):
        self.run("scancel", "--user=root")
        for node, state in self.states().items():
            if state.startswith(("drain", "down")):
                self.run("scontrol", "update", f"NodeName={node}", "State=RESUME")
        self.wait_until_idle(*NODES)

    def wait_until_idle(self, *nodes):
        """For a second after it is resumed a node is `idle*`, or not responding, which jobtrail counts as down."""
        chosen = "--partition=main", f"--nodes={','.join(nodes)}"
        eventually(lambda: self.run("sinfo", "--noheader", *chosen, "--format=%T") == "idle")


@contextmanager
def live_slurm(accounting=None):
    """`accounting` starts a slurmdbd in the cluster's folder."""
    with ExitStack() as stack:
        # Not under pytest's folder: munge wants every parent of its socket open to all.
        # The random part is between letters, because a folder named like slurm-1 is taken for job 1's own.
        made = tempfile.TemporaryDirectory(prefix="live", suffix="slurm", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(made))
        folder.chmod(0o755)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "slurm.conf").write_text(_config(folder))
        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        stack.enter_context(
            daemon("munged", "--foreground", f"--socket={folder}/munge.socket", *files, log=folder / "munge.out")
        )
        eventually((folder / "munge.socket").exists)
        stack.enter_context(mock.patch.dict(os.environ, SLURM_CONF=str(folder / "slurm.conf")))
        if accounting:
            settings = stack.enter_context(accounting(folder))
            (folder / "slurm.conf").write_text((folder / "slurm.conf").read_text() + settings)
        slurm = Slurm(folder)
        stack.enter_context(slurm.controller)
        slurm.start_controller()
        for node in NODES:
            stack.enter_context(daemon(*AS_LOCALHOST, "slurmd", "-D", "-N", node, log=folder / f"{node}.out"))
        slurm.reset()
        stack.callback(slurm.reset)
        yield slurm


def _config(folder):
    nodes = "\n".join(
        f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={free_port()} CPUs=1" for node in NODES
    )
    return f"""ClusterName=live
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={free_port()}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=10
KillWait=2
SlurmdParameters=config_overrides
SelectType=select/cons_tres
# Backfill marks a node "planned" for a waiting job, and leaves it so for up to 30 s after that job has run.
SchedulerType=sched/builtin
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
{nodes}
PartitionName=main Nodes=ALL Default=YES PriorityTier=10 PreemptMode=OFF
PartitionName=checks Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
"""
