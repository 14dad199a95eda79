"""A real Slurm with two nodes, which has its own configuration, key, sockets and network."""

import os
import subprocess

from harness import eventually
from machines import ADDRESSES, Machines

CONFIGURATION = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={home}/munge
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node[1-2] CPUs=8
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


class Slurm:
    def __init__(self, job):
        self.job, home = job, job.directory
        self.machines = Machines(job, privileged=True, names=ADDRESSES)
        self.env = {"SLURM_CONF": home / "slurm.conf"}
        self.env["PATH"] = f"{job.setup.build / 'bin'}:{os.environ['PATH']}:/usr/sbin"
        self.env["SLURM_CONF"].write_text(CONFIGURATION.format(home=home))
        self.start_munge(home)
        job.spawn("slurmctld", ["slurmctld", "-D"], env=self.env, wrap=self.machines.login.wrap)
        for name, node in self.machines.nodes.items():
            job.spawn(name, ["slurmd", "-D", "-N", name], env=self.env, wrap=node.wrap)
        self.until(["sinfo", "-h", "-p", "normal", "-o", "%t %D"], "idle 2")

    def start_munge(self, home):
        (home / "key").touch(0o600)
        (home / "key").write_bytes(os.urandom(128))
        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={home / name}" for option, name in files.items()]
        munged = self.job.spawn("munged", ["/usr/sbin/munged", "--foreground", "--force", *options])
        munged.until((home / "munge").exists, "its socket")

    def ask(self, *command):
        line = [*self.machines.login.wrap, *command]
        env = self.job.environment(None, self.env)
        done = subprocess.run(line, env=env, capture_output=True, text=True, timeout=60)
        return (done.stdout + done.stderr).strip()

    def until(self, command, answer):
        eventually(lambda: self.ask(*command) == answer, f"{answer!r} from {command}", 60)

    def until_state(self, number, state):
        self.until(["squeue", "-h", "-t", "all", "-j", number, "-o", "%T"], state)

    def start(self, job, *command, env=None):
        """Runs a command of Slurm's on the login node, in the directory of the test's job."""
        wrap = [*self.machines.login.wrap, "env", "-C", job.directory]
        return job.spawn(command[0], command, env=self.env | (env or {}), wrap=wrap)

    def submit(self, job, *words, env=None):
        """Returns the job's number, and a process whose log is the job's output."""
        sbatch = self.start(job, "sbatch", "--parsable", *words, env=env).wait()
        number = sbatch.log.split()[-1]
        output = job.directory / f"slurm-{number}.out"
        output.touch()
        return number, job.spawn("output", ["tail", "-n", "+1", "-f", output])

    def clear(self):
        self.ask("scancel", "--user=root")
        self.until(["squeue", "-h"], "")
