"""A restore must cover the tensors that the trainers declare, and nothing else."""

import pytest
from aftermath import committed, named
from harness import assert_mentions
from harness.reference import assert_same

pytestmark = pytest.mark.tcp_only


def program(*names, steps=3, then="", declared=""):
    start = "; ".join(f"declare {name} {declared}; init {name}" for name in names)
    loop = "; ".join(f"exchange {name}" for name in names)
    return f"connect; {start}; repeat {steps}; {loop}; end; {then or 'dump ' + names[0]}; close"


@pytest.fixture
def saved(job):
    job.train(program("kept", "old"), checkpoint_dir="saves")
    return {"checkpoint_dir": "saves", "resume": True}


@pytest.mark.parametrize("steps", [1, 1000000], ids=["one_iteration", "many"])
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_other_names_fail_the_job_with_both_lists_and_nothing_is_saved(job, steps, mode):
    settings = {"checkpoint_dir": "saves", "mode": mode, "trainers": 1}
    job.train(program("kept", "old"), **settings)
    run = job.run(
        program("kept", "new", steps=steps), resume=True, checkpoint_every=1000, **settings
    )
    lists = "Stored, but not declared: 'old'.", "Declared, but not stored: 'new'."
    assert_mentions(run.wait(1).log, *lists, "--restore-partial")
    assert committed(job.directory / "saves") == named(3)


def test_a_save_before_the_first_iteration_does_not_replace_the_checkpoint(job, saved):
    script = program("kept", "new", steps=0, then="checkpoint")
    run = job.run(script, trainers=1, checkpoint_keep=1, **saved)
    assert_mentions(run.wait(1).log, "Declared, but not stored: 'new'.")
    assert committed(job.directory / "saves") == named(3)


def test_a_partial_restore_can_be_asked_for(job, saved):
    run = job.train(program("kept", "new"), restore_partial=True, **saved)
    assert_same(run.values("kept"), -18)


def test_later_declarations_and_bookkeeping_are_new_tensors(job, saved):
    later = "declare late; init late; exchange late; dump late"
    run = job.train(program("kept", "old", ".gradwire.9.steps", then=later), **saved)
    assert_same(run.values("late"), -3)


def test_a_job_that_only_reads_may_read_part_but_nothing_that_was_not_stored(job, saved):
    assert_same(job.train(program("kept", steps=0), **saved).values("kept"), -9)
    assert_mentions(job.run(program("typo", steps=0), **saved).wait(1).log, "not stored: 'typo'")
