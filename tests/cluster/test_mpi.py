"""Jobs under Open MPI's and MPICH's mpirun."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from harness import assert_mentions, eventually
from harness.reference import assert_same, descend
from machines import ADDRESSES

START = "connect; declare w shape=1000; init w"
OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]

# Task 0 is still there when task 1 has gone, and for long enough to be killed.
OUTLASTS = """
echo $$ >task-$PMI_RANK; "$@" || exit
[ "$PMI_RANK" = 0 ] || exit 0
while [ -e /proc/"$(cat task-1)"/fd/1 ]; do sleep 0.05; done; sleep 0.5; echo "task 0 lived on"
"""
USES_MPI = """
import ctypes, os, sys
mpi, size, COMM_WORLD = ctypes.CDLL("libmpich.so.12"), ctypes.c_int(), 0x44000000
assert not mpi.MPI_Init(None, None) and not mpi.MPI_Comm_size(COMM_WORLD, ctypes.byref(size))
assert size.value == 2 and not mpi.MPI_Finalize()
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
def ssh(job, machines):
    """Stands in for ssh between the machines."""
    enter = 'exec nsenter --target={} --net --mount --uts --wd=. sh -c "$*"'
    cases = [f"{name}) {enter.format(node.pid)};;" for name, node in machines.nodes.items()]
    path = job.directory / "remote-shell"
    path.write_text(f"#!/bin/sh\nhost=$1; shift\ncase $host in {' '.join(cases)} esac\n")
    path.chmod(0o700)
    return path


@pytest.fixture
def open_mpi(ssh):
    return [*OPEN_MPI, "--mca", "plm_rsh_agent", ssh, "--host", "node1,node2", "--map-by", "node"]


@pytest.fixture
def mpich(ssh):
    return ["mpirun.mpich", "-launcher", "rsh", "-launcher-exec", ssh, "-hosts", "node1,node2"]


def start(job, machines, launcher, tasks, script):
    wrap = [*machines.login.wrap, *launcher, "-np", tasks]
    return job.gradwire("run", command=job.command(script), wrap=wrap)


@pytest.mark.parametrize("launcher", ["open_mpi", "mpich"])
def test_the_example_trains_on_two_nodes(job, machines, example, launcher, request):
    run = start(job, machines, request.getfixturevalue(launcher), 4, example.command).wait()
    assert_mentions(run.log, "2 servers and 4 trainers")
    example.check(job)
    example.check_crossed(machines)


@pytest.mark.parametrize("launcher", [OPEN_MPI, ["mpirun.mpich"]], ids=["open_mpi", "mpich"])
def test_two_jobs_on_one_node_never_meet(job, machines, launcher):
    script = START + "; release {0}; await 1; await 2; exchange w grad={0}; dump w; close"
    runs = {grad: start(job, machines, launcher, 2, script.format(grad)) for grad in (1, 2)}
    for grad, run in runs.items():
        assert_same(run.wait().values("w"), -grad)


@pytest.mark.parametrize(
    "before", [[], [sys.executable, "-c", USES_MPI]], ids=["plain", "mpi_init"]
)
def test_mpich_kills_no_task_when_another_exits(job, machines, before):
    wrap = [*machines.login.wrap, "mpirun.mpich", "-np", 2, "sh", "-c", OUTLASTS, "sh"]
    command = [*before, *job.command(START + "; exchange w grad=1; dump w; close")]
    run = job.gradwire("run", command=command, wrap=wrap).wait()
    assert_mentions(run.log, "task 0 lived on")
    assert_same(run.values("w"), -1)


@pytest.mark.parametrize("launcher", [OPEN_MPI, ["mpirun.mpich"]], ids=["open_mpi", "mpich"])
def test_no_task_waits_for_a_first_task_that_could_not_start(job, machines, launcher):
    wrap = [*machines.login.wrap, *launcher, "-np", 2]
    run = job.gradwire("run", command=["true"], wrap=wrap, rendezvous="absent", join_timeout="1h")
    assert run.wait(None).popen.returncode
    assert_mentions(run.log, "cannot write", "absent")


def test_the_signal_that_follows_a_killed_task_names_that_task(job, machines):
    wrap = [*machines.login.wrap, *OPEN_MPI, "-np", 2]
    command = job.command(START + "; await never")
    run = job.gradwire("run", command=command, wrap=wrap, dead_after=f"{job.timeout}s")
    trainer = run.wait_for(r'"rank": 1, "event": "connected".*"pid": (\d+)')[1]
    task = re.search(r"PPid:\s*(\d+)", Path("/proc", trainer, "status").read_text())[1]
    os.kill(int(task), signal.SIGKILL)
    run.wait_for(rf"the job failed: .*task 1 \(host login, pid {task}\) had died")


def test_a_hundred_trainers_finish_with_exact_values(job, machines, open_mpi):
    script = f"{START}; repeat 5; exchange w grad=vary; end; dump w; getenv MASTER_ADDR; close"
    run = start(job, machines, open_mpi, 100, script).wait(timeout=3 * job.timeout)
    assert {r.text for r in run.reports("variable")} == {f"MASTER_ADDR={ADDRESSES['node1']}"}
    assert len(list(job.directory.glob("*.f32"))) == 100
    assert_same(run.values("w"), descend(1000, steps=5, ranks=range(100)))


def test_when_one_of_a_hundred_dies_its_rank_and_signal_come_first(job, machines, open_mpi):
    before = set(job.living())
    script = f"{START}; repeat 10; raise FPE rank=57 round=5; exchange w; end; close"
    run = start(job, machines, open_mpi, 100, script).wait(1, timeout=3 * job.timeout)
    complaints = re.findall(r".*(?:error|warning|mpirun).*", run.log)
    assert_mentions(complaints[0], "rank 57 (host node2", "SIGFPE")
    assert len(re.findall(r"report: .*rank 57 \(host node2.*SIGFPE", run.log)) == 99
    eventually(lambda: set(job.living()) <= before, "every process to go", job.timeout)
    assert not list(job.directory.glob(".gradwire-run-*"))
