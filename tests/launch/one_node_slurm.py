"""A private one-node Slurm, in namespaces of its own: it has only loopback, and leaves no daemon behind."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.processes import wait_until

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={0}/munge.socket,cred_expire=5
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
SlurmctldLogFile={0}/slurmctld.log
SlurmdLogFile={0}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
KillWait=8
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:2
PartitionName=all Nodes=localhost Default=YES
"""
# Two files stand in for GPUs: enough for Slurm to grant them.
GRES = "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n"
BOOT = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, getaddrinfo tells Slurm that there is no IPv4.
hostname localhost
munged --foreground --force --socket="$0/munge.socket" --key-file="$0/munge.key" \
    --pid-file="$0/munged.pid" --seed-file="$0/munged.seed" &
until [ -S "$0/munge.socket" ]; do sleep 0.1; done
slurmctld -D &
slurmd -D &
read _
"""


class Cluster:
    def __init__(self, first_process, variables):
        self.enter = ["nsenter", f"--target={first_process}", "--net", "--uts"]
        self.variables = variables

    def run(self, *command, check=True):
        command = [*self.enter, *map(str, command)]
        result = subprocess.run(command, env=self.variables, capture_output=True, text=True, timeout=120)
        assert not (check and result.returncode), result.stderr
        return result.stdout.strip()

    def job(self, job):
        line = self.run("scontrol", "--oneliner", "show", "job", job)
        return dict(word.partition("=")[::2] for word in line.split())

    def wait_for_end(self, job, patience=300):
        def ended():
            record = self.job(job)
            return record["JobState"] not in ("PENDING", "RUNNING", "COMPLETING") and record

        return wait_until(ended, patience, pause=0.5)


@contextlib.contextmanager
def one_node_slurm():
    with tempfile.TemporaryDirectory() as name:  # Short, for the sockets in it.
        folder = Path(name)
        (folder / "slurm.conf").write_text(CONFIG.format(folder))
        (folder / "gres.conf").write_text(GRES)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        variables = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}
        boot = [
            "unshare",
            "--net",
            "--uts",
            "--pid",
            "--mount-proc",
            "--kill-child",
            "bash",
            "-c",
            BOOT,
            name,
        ]
        with subprocess.Popen(boot, stdin=subprocess.PIPE, env=variables) as daemons:
            wait_until((folder / "slurmd.pid").exists)
            cluster = Cluster(daemons.pid, variables)
            wait_until(
                lambda: cluster.run("sinfo", "--noheader", "--format=%T", check=False) == "idle", pause=0.5
            )
            yield cluster
