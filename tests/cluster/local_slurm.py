"""A real Slurm cluster of two nodes, on this machine's loopback, that lives in one folder."""

import contextlib
import getpass
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

NODES = ("n1", "n2")
PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
# A requeued job waits for its credential to expire.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=60
MaxArraySize=2
GresTypes=gpu
NodeName=DEFAULT CPUs=4 RealMemory=8000 Gres=gpu:1
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=usual Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def is_installed():
    return all(shutil.which(name, path=PATH) for name in ("munged", "slurmctld", "slurmd", "srun"))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def until(condition, timeout=240):
    """Waits for `condition()` to be true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s in vain")
        time.sleep(0.2)
    return value


class Cluster:
    def __init__(self, folder):
        self.variables = {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")}

    def __call__(self, *command, check=True):
        """Runs one of Slurm's commands, and returns its output."""
        environment = {**os.environ, **self.variables}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result.stdout.strip()

    def job(self, job):
        """What `scontrol` knows of a job or a task."""
        words = self("scontrol", "show", "job", job).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def is_idle(self):
        return self("sinfo", "-hN", "-pusual", "-o%t", check=False).split() == ["idle"] * len(NODES)


@contextlib.contextmanager
def running_cluster():
    with contextlib.ExitStack() as stack:
        # A socket's path must be short, and munged wants every folder above it open to all.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp")))
        folder.chmod(0o755)
        cluster = Cluster(folder)
        config = CONFIG.format(folder=folder, ports=free_ports(3), user=getpass.getuser())
        (folder / "slurm.conf").write_text(config)
        (folder / "gpu0").symlink_to(os.devnull)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu0\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(64))

        def daemon(*command):
            process = subprocess.Popen(command, env={**os.environ, **cluster.variables})
            stack.callback(process.wait, 60)
            stack.callback(process.terminate)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        daemon("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists, 30)
        daemon("slurmctld", "-D")
        until(lambda: "UP" in cluster("scontrol", "ping", check=False), 60)
        for node in NODES:
            (folder / node).mkdir()
            daemon("slurmd", "-D", "-N", node)
        until(cluster.is_idle, 60)
        try:
            yield cluster
        finally:
            cluster("scancel", f"--user={getpass.getuser()}", check=False)
            until(lambda: not cluster("squeue", "--noheader", check=False), 90)
