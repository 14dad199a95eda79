"""Ranks that wait in a barrier while the others step."""

import pytest
from prelude import RANK, fails
from ranks import on_ranks
from torch.optim import lr_scheduler
from twins import (
    OPTIMIZERS,
    assert_close,
    assert_same_on_ranks,
    batch,
    convolutional,
    finish,
    loss_of,
    mlp,
    parameters,
    sgd,
    step_by_hand,
    train,
    wrapped,
)


@pytest.mark.parametrize("short", [0, 1])
@pytest.mark.parametrize("wait", ["barrier", "all_reduce"])
@pytest.mark.parametrize("kind", OPTIMIZERS)
@on_ranks
def test_a_rank_that_waited_goes_on_from_the_current_step(short, wait, kind):
    run, twin = wrapped(OPTIMIZERS[kind]), mlp(0)
    optimizer = OPTIMIZERS[kind](twin)
    schedulers = [lr_scheduler.ExponentialLR(opt, 0.8) for opt in (run.opt, optimizer)]
    for start in (0, 5):
        for _ in train(run, range(start, start + (2 if short == RANK else 5))):
            schedulers[0].step()
        run.opt.job.barrier() if wait == "barrier" else run.opt.job.all_reduce(0)
        while wait == "barrier" and schedulers[0].last_epoch < run.opt.steps:
            schedulers[0].step()
        for step in range(start, start + 5):
            step_by_hand(twin, optimizer, step, [0, 1] if step < start + 2 else [1 - short])
            schedulers[1].step()
        assert_close(parameters(run), list(twin.parameters()))


@on_ranks
def test_a_scheduler_that_was_left_behind_is_caught_up_even_with_nobody_to_disagree():
    run = wrapped()
    scheduler = lr_scheduler.ExponentialLR(run.opt, 0.5)
    for _ in train(run, range(2 + 3 * RANK)):
        scheduler.step()
    run.opt.job.barrier()
    if RANK == 0:
        finish(train(run, [0]))
        assert (scheduler.last_epoch, run.opt.param_groups[0]["lr"]) == (5, 0.1 / 32)


@on_ranks
def test_a_scheduler_of_every_other_step_is_caught_up_with_the_others_or_else_refused():
    run = wrapped()
    scheduler = lr_scheduler.ExponentialLR(run.opt, 0.5)

    def go(steps):
        for _ in train(run, range(steps)):
            if run.opt.steps % 2 == 0:
                scheduler.step()
        run.opt.job.barrier()

    go(2 + 4 * RANK)
    go(1)
    assert (scheduler.last_epoch, run.opt.steps) == (3, 7)
    go(4 * RANK)
    if RANK == 0:
        with fails("MISMATCH", "stepped 5 times", "this rank's 3 times"):
            finish(train(run, [0]))


@on_ranks
def test_a_schedule_that_the_script_computes_gets_a_warning_if_it_was_left_behind():
    run = wrapped()

    def go(steps):
        for step in steps:
            run.opt.param_groups[0]["lr"] = 0.1 * 0.8**step
            finish(train(run, [step]))

    go(range(2 + 3 * RANK))
    run.opt.job.barrier()
    if RANK == 0:
        with pytest.warns(UserWarning, match="took 3 steps.*its schedule"):
            go([2])


@on_ranks
def test_a_schedule_by_epochs_needs_no_help_with_uneven_data():
    run = wrapped()
    scheduler = lr_scheduler.ExponentialLR(run.opt, 0.8)
    for _ in range(3):
        finish(train(run, range(2 + RANK)))
        scheduler.step()
        run.opt.job.barrier()
    assert_same_on_ranks(parameters(run))


@on_ranks
def test_buffers_come_from_the_next_rank_while_rank_0_waits():
    run = wrapped(model=convolutional())
    for step in range(2 + 3 * RANK):
        run.net(batch(step, 4, 2, 6, 6)).mean().backward()
        run.opt.step()
    run.opt.job.barrier()
    assert run.model[1].num_batches_tracked.item() == 5
    assert_same_on_ranks(run.model.state_dict())


@on_ranks
def test_a_rank_may_wait_with_a_backward_pass_that_no_step_followed():
    run, twin = wrapped(), mlp(0)
    optimizer = sgd(twin)
    loss_of(run.net, 9).backward()
    finish(train(run, range(2 * RANK)))
    run.opt.job.barrier()
    finish(train(run, [2]))
    for step, ranks in enumerate([[1], [1], [0, 1]]):
        step_by_hand(twin, optimizer, step, ranks)
    assert_close(parameters(run), list(twin.parameters()))
    assert run.opt.steps == 3


@on_ranks
def test_a_change_on_a_rank_that_missed_steps_is_refused():
    run = wrapped()
    finish(train(run, range(RANK)))
    if RANK == 1:
        run.opt.job.barrier()
        return
    run.model.load_state_dict(mlp(7).state_dict())
    with fails("INVALID", "0.weight' and 5 more", "job.barrier()"):
        run.opt.job.barrier()


@on_ranks
def test_a_clamp_after_every_step_goes_with_uneven_data():
    run, twin = wrapped(), mlp(0)
    optimizer = sgd(twin)
    for _ in train(run, range(1 + 2 * RANK)):
        run.model[2].weight.data.clamp_(-0.1, 0.1)
    run.opt.job.barrier()
    for step, ranks in enumerate([[0, 1], [1], [1]]):
        step_by_hand(twin, optimizer, step, ranks)
        twin[2].weight.data.clamp_(-0.1, 0.1)
    assert_close(parameters(run), list(twin.parameters()))
