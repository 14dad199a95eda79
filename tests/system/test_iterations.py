"""Checkpoints lie between two iterations, wherever a program's iterations end."""

import pytest
from aftermath import committed, named, steps_in

pytestmark = pytest.mark.tcp_only


def declare(*names):
    return "connect; " + "; ".join(f"declare {name}; init {name}" for name in names)


def train(job, script, every, **settings):
    """Returns each tensor's step in each checkpoint, by the checkpoint's name."""
    saves = job.directory / "saves"
    settings |= {"checkpoint_dir": saves, "checkpoint_every": every, "checkpoint_keep": 0}
    job.train(f"{script}; close", **settings)
    return {name: steps_in(saves / name) for name in committed(saves)}


def by_step(*entries):
    return {named(step)[0]: steps for step, steps in entries}


@pytest.mark.parametrize(
    "loop",
    [
        "exchange body; sleep 0.02; exchange head",
        "exchange head; sleep 0.02; exchange body",
        "push body async=1; push head async=1",
    ],
    ids=["last", "first", "running_ahead"],
)
def test_a_tensor_that_starts_late_is_saved_with_its_iteration(job, loop):
    script = f"""
        {declare("body")}; repeat 3; exchange body; end
        declare head; init head; repeat 7; {loop}; end; wait
    """
    assert train(job, script, every=4) == by_step(
        (4, {"body": 4, "head": 1}), (8, {"body": 8, "head": 5}), (10, {"body": 10, "head": 7})
    )


def test_steps_are_counted_by_the_furthest_tensor_that_is_still_trained(job):
    script = f"""
        {declare("body", "head")}
        repeat 9; exchange body; end_iteration; end
        repeat 5; exchange head; end_iteration; end
    """
    saved = train(job, script, every=4)
    assert [name.split(".")[0] for name in saved] == named(4, 4, 5, 8)
    assert sorted((steps["body"], steps["head"]) for steps in saved.values()) == [
        (4, 0),
        (8, 0),
        (9, 4),
        (9, 5),
    ]


def test_a_program_can_say_where_its_iterations_end(job):
    script = f"""
        {declare("critic", "generator")}; end_iteration
        repeat 4; repeat 3; exchange critic; end; exchange generator; end_iteration; end
    """
    assert train(job, script, every=4) == by_step(
        *((3 * n, {"critic": 3 * n, "generator": n}) for n in (2, 3, 4))
    )


def test_a_barrier_within_an_iteration_does_not_end_it(job):
    script = f"{declare('a', 'b')}; repeat 3; exchange a; all_reduce 1; sleep 0.3; exchange b; end"
    assert train(job, script, every=2) == by_step((2, {"a": 2, "b": 2}), (3, {"a": 3, "b": 3}))


def test_the_rank_with_more_data_goes_on_saving_alone(job):
    script = f"{declare('a', 'b')}; repeat 2,9,5; exchange a; exchange b; end; barrier"
    assert train(job, script, every=4) == by_step(*((n, {"a": n, "b": n}) for n in (4, 8, 9)))


def test_attached_state_follows_the_tensor_that_is_being_trained(job):
    script = f"""
        {declare("body", "head")}
        repeat 9; exchange body; end_iteration; end
        repeat 6; exchange head; end_iteration; attach at step_of=head; end
    """
    saved = train(job, script, every=4)
    (name,) = [name for name, steps in saved.items() if steps["head"] == 4]
    run = job.train("connect; attached; close", restore=f"saves/{name}")
    assert [report.text for report in run.reports("attached")] == ["at 4"] * 3


def test_a_save_waits_for_state_that_is_attached_after_an_evaluation(job):
    loop = "exchange w; sleep 1.6 round=1; attach at step_of=w"
    train(job, f"{declare('w')}; repeat 3; {loop}; end", every=2, trainers=1)
    run = job.train("connect; attached; close", restore=f"saves/{named(2)[0]}", trainers=1)
    assert run.report("attached").text == "at 2"


def test_an_operator_s_save_waits_for_the_iteration_to_end(job):
    script = f"""
        {declare("a", "b")}
        repeat 3; exchange a; say halfway round=2; await go round=2; exchange b; end
        await the_end
    """
    cluster = job.start(script, checkpoint_dir="saves")
    for trainer in cluster.trainers:
        trainer.said("halfway")
    command = job.gradwire("checkpoint", "save", coordinator=cluster.address)
    job.status_when(
        cluster.address, lambda status: "end their iteration" in str(status), "the save to wait"
    )
    job.release("go")
    assert steps_in(job.directory / command.wait().stdout.strip()) == {"a": 3, "b": 3}


def test_a_step_of_a_mean_that_has_no_values_yet_is_part_of_its_iteration(job):
    script = f"""
        {declare("w")}; declare mean settings='rule=average'
        push w async=1 rank=0; push mean weight=0; attach trained rank=0
        say halfway; await go; push w rank=1|2; wait; end_iteration; await the_end
    """
    cluster = job.start(script, checkpoint_dir="saves")
    for trainer in cluster.trainers:
        trainer.said("halfway")
    command = job.gradwire("checkpoint", "save", coordinator=cluster.address)
    job.status_when(
        cluster.address, lambda status: "end their iteration" in str(status), "the save to wait"
    )
    job.release("go")
    assert steps_in(job.directory / command.wait().stdout.strip()) == {"w": 1}
