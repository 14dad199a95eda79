"""A scheduler's signals, and the start that follows them."""

import contextlib
import os
import signal

import pytest
from harness import assert_mentions
from harness.reference import CHUNK

pytestmark = pytest.mark.tcp_only

START = f"connect; declare w shape={8 * CHUNK}; init w"
ENDLESS = f"{START}; repeat 1000000000; exchange w grad=1; say training round=2; end"


def saving(job, script=ENDLESS, **settings):
    run = job.run(script, checkpoint_dir="saves", **settings)
    run.said("training", count=3)
    return run


def saved_step(run):
    return int(run.wait(1).wait_for(r"the job failed: .*stopped by .*saved step (\d+)")[1])


def first_step(job, steps=0, **settings):
    script = f"{START}; dump w; repeat {steps}; exchange w grad=1; end; close"
    run = job.train(script, checkpoint_dir="saves", **settings)
    assert set(run.values("w") + run.step("w")) == {0}
    return run.step("w")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1], ids=["term", "usr1"])
@pytest.mark.parametrize("everyone", [False, True], ids=["launcher", "everyone"])
def test_a_schedulers_signal_saves_a_checkpoint_to_resume_from(job, number, everyone):
    run = saving(job, restarts=5)
    for pid in job.living() if everyone else [run.pid]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    step = saved_step(run)
    assert "restarting the job" not in run.log
    torn = "half applied" in run.log
    assert step >= 3
    assert not torn or (everyone and number == signal.SIGTERM)  # which kills the trainers
    assert first_step(job, resume=True) == (0 if torn else step)


@pytest.mark.parametrize("script", ["raise TERM", "abort preempted", "exit 143"])
def test_trainers_may_end_just_before_the_stop_arrives(job, script):
    run = saving(job, f"{START}; exchange w grad=1; say training; await preempted; {script}")
    job.release("preempted")
    run.wait_for("the job is ending")
    run.signal(signal.SIGTERM)
    assert saved_step(run) == 1


def test_a_trainer_that_alone_gets_sigterm_fails_the_job(job):
    run = saving(job)
    job.kill(run.report("connected", rank=1).pid, signal.SIGTERM)
    assert_mentions(run.wait(1).error(rank=0).text, "rank 1", "SIGTERM", "saved step")


def test_resume_starts_afresh_only_while_there_is_no_checkpoint(job):
    assert [first_step(job, 2, resume=True, checkpoint_every=2) for _ in range(2)] == [0, 2]
    assert_mentions(job.run(START, resume=True).wait(2).log, "--checkpoint-dir")


def test_a_process_of_an_earlier_start_cannot_join_with_the_same_token(job):
    cluster = job.start("connect; close", ranks=[0, 1], run_id="second")
    old = job.trainer(cluster.address, 2, "connect", run_id="first")
    assert old.error().status == "REFUSED"
    assert_mentions(old.error().text, "first", "second")
    job.trainer(cluster.address, 2, "connect; close", run_id="second").wait()
    cluster.wait()
