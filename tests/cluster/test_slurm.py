"""Jobs under a real Slurm."""

import os
import re

import pytest
from harness import Job, assert_mentions
from harness.reference import assert_same, descend
from machines import ADDRESSES, DEPLOY
from slurm import Slurm

START = "connect; declare w shape=1000; init w"
SBATCH = DEPLOY / "train.sbatch"
SLOW_DISK = {"GW_FAULTS": "checkpoint_delay=3s"}  # a quick save would outrun an early SIGKILL


@pytest.fixture(scope="module")
def daemons(setup, tmp_path_factory):
    if os.geteuid():
        pytest.skip("slurmd needs root")
    job = Job(setup, tmp_path_factory.mktemp("slurm"), {})
    job.settings = {}
    try:
        yield Slurm(job)
    finally:
        job.end()


@pytest.fixture
def slurm(daemons, job):
    yield daemons
    daemons.clear()


def srun(slurm, job, options, script, *settings):
    command = ["gradwire", "run", *settings, "--", *job.command(script)]
    return slurm.start(job, "srun", *options.split(), *command)


def test_the_example_trains_on_two_nodes_through_the_sbatch_script(slurm, job, example):
    number, output = slurm.submit(job, SBATCH, *example.command)
    slurm.until_state(number, "COMPLETED")
    output.wait_for("2 servers and 4 trainers")
    example.check(job)
    example.check_crossed(slurm.machines)
    assert not list(job.directory.glob(".gradwire-run-*"))


def test_trainers_get_torchruns_variables_and_servers_their_own_node(slurm, job):
    names = "getenv LOCAL_RANK; getenv MASTER_ADDR; getenv SLURMD_NODENAME"
    script = f"{names}; {START}; repeat 5; exchange w grad=vary; end; dump w; close"
    run = srun(
        slurm, job, "-N2 --ntasks-per-node=2 -m cyclic --label", script, "--server-nodes=1"
    ).wait()
    assert {(r.rank, r.text) for r in run.reports("variable")} == {
        (rank, text)
        for rank in (0, 1)
        for text in (
            f"LOCAL_RANK={rank}",
            f"MASTER_ADDR={ADDRESSES['node1']}",
            "SLURMD_NODENAME=node1",
        )
    }
    assert re.findall(r"(\d): .* started a server", run.log) == ["1"]
    assert_same(run.values("w"), descend(1000, steps=5, ranks=range(2)))


def test_jobs_and_steps_that_share_nodes_and_a_directory_never_meet(slurm, job):
    def script(grad):
        together = f"release {grad}; await 1; await 2; await 3"
        return f"{START}; {together}; exchange w grad={grad}; dump w; close"

    trainer = job.program("scripted_trainer")
    step = "srun --overlap gradwire run -- {} '{}' & "
    steps = step.format(trainer, script(1)) + step.format(trainer, script(2)) + "wait"
    both = slurm.start(job, "salloc", "-N2", "-n2", "sh", "-c", steps)
    other = srun(slurm, job, "-N2 -n2", script(3))
    assert_same(other.wait().values("w"), -3)
    assert sorted(values[0] for values in both.wait().history("w")) == [-2, -2, -1, -1]


def test_a_job_on_one_host_keeps_its_meaning_in_a_batch_script_and_in_one_task(slurm, job):
    run = "gradwire run --servers 2 --trainers 3 -- scripted_trainer 'connect; close'"
    number, output = slurm.submit(job, "-N2", f"--wrap={run} && srun -N1 -n1 {run}")
    slurm.until_state(number, "COMPLETED")
    output.until(lambda: len(output.reports("connected", trainers=3)) == 6, "both jobs")


def test_every_task_fails_with_the_first_cause(slurm, job):
    run = srun(slurm, job, "-N2 -n4", f"{START}; raise FPE rank=3; exchange w").wait(1)
    assert re.search(r"rank 3 \(host node2, .*SIGFPE", run.wait_for(".*(error|warning).*")[0])


def test_the_warning_before_the_time_limit_saves_a_checkpoint(slurm, job):
    script = f"{START}; repeat 1000000000; exchange w; say training round=2; end"
    number, output = slurm.submit(job, SBATCH, *job.command(script), env={"GW_CHECKPOINT_EVERY": 0})
    output.said("training", count=4)
    slurm.ask("scancel", "--signal=USR1", number)
    slurm.until_state(number, "FAILED")
    (saved,) = (job.directory / "checkpoints" / number).glob("step-*")
    output.wait_for(rf"run: error: the job failed: .* SIGUSR1; saved step \d+ as \S+/{saved.name}")
    # The trainers then get SIGTERM. One that hears of a peer's end first reports the same cause.
    for error in output.reports("error"):
        assert_mentions(error.text, "SIGUSR1", saved.name)


def test_a_preempted_job_saves_and_resumes_when_it_is_requeued(slurm, job):
    script = f"""
        {START}; dump w; getenv SLURM_RESTART_COUNT; say started
        repeat $STEPS; exchange w grad=1; say training round=2; await preempted round=2; end; close
    """
    choose = '[ "$SLURM_RESTART_COUNT" ] && STEPS=0 || STEPS=3'
    trainer = f'{choose}; exec {job.program("scripted_trainer")} "{script}"'
    number, output = slurm.submit(job, SBATCH, "sh", "-c", trainer, env=SLOW_DISK)
    output.said("training", count=4)

    slurm.start(job, "srun", "--partition=urgent", "-N2", "--exclusive", "true").wait()
    step = int(output.wait_for(r"stopped by SIGTERM; saved step (\d+)")[1])
    slurm.until_state(number, "PENDING")
    slurm.ask("scontrol", "update", f"JobId={number}", "StartTime=now")
    slurm.until_state(number, "COMPLETED")

    output.said("started", count=8)
    assert step == 3
    assert [dump.step for dump in output.reports("dump")] == [0] * 4 + [step] * 4
    assert_same(output.history("w")[-1], -step)
    assert not list(job.directory.glob(".gradwire-run-*"))
