"""Optimizers that the servers have no rule for, which run on the ranks."""

import math

import pytest
import torch
from prelude import RANK, fails
from ranks import on_ranks
from torch import optim
from torch.nn.utils import clip_grad_norm_
from twins import (
    adamax,
    assert_close,
    calls_of,
    finish,
    follows_ddp,
    loss_of,
    mlp,
    parameters,
    step_by_hand,
    train,
    wrapped,
)

from gradwire.torch import DistributedOptimizer


class SharpnessAware(optim.SGD):
    def step(self, closure):
        values = self.param_groups[0]["params"]
        ascent = [0.05 * value.grad for value in values]
        torch._foreach_add_([value.data for value in values], ascent)
        self.zero_grad()
        loss = closure()
        torch._foreach_sub_([value.data for value in values], ascent)
        super().step()
        return loss

    def describe(self):
        return "sharp"


@pytest.mark.parametrize("kind", ["Adadelta", "Adafactor", "ASGD", "NAdam", "RAdam", "Rprop"])
@on_ranks
def test_each_matches_ddp_with_clipping_and_a_scheduler(kind):
    def loop(run):
        scheduler = optim.lr_scheduler.CosineAnnealingLR(run.opt, 10)
        for step in range(6):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            yield clip_grad_norm_(run.model.parameters(), 0.5)
            run.opt.step()
            scheduler.step()
            yield [p.grad.clone() for p in run.model.parameters()]
        run.opt.load_state_dict(run.opt.state_dict())
        yield from train(run, [6])
        yield run.opt.state_dict()["state"]

    run = follows_ddp(loop, optimizer=lambda net: getattr(optim, kind)(net.parameters(), lr=0.01))
    assert run.opt.steps == 7


@on_ranks
def test_muon_beside_adamw_under_one_norm():
    def both(model):
        weights, biases = ([getattr(model[i], k) for i in (0, 2, 4)] for k in ("weight", "bias"))
        return [optim.Muon(weights), optim.AdamW(biases, eps=1e-4)]

    model, twin = mlp(), mlp(0)
    opts, plain = [DistributedOptimizer(opt, model) for opt in both(model)], both(twin)
    for step in range(4):
        loss_of(model, step).backward()
        (sum(loss_of(twin, step, rank) for rank in (0, 1)) / 2).backward()
        assert_close(*(clip_grad_norm_(net.parameters(), 0.5) for net in (model, twin)), 1e-3)
        for opt in (*opts, *plain):
            opt.step()
            opt.zero_grad()
    assert_close(list(model.parameters()), list(twin.parameters()), 1e-4)  # Muon uses bfloat16
    assert [bool(opt._replica.local) for opt in opts] == [True, False]


@on_ranks
def test_a_closure_may_run_many_times_in_a_step():
    def loop(run):
        def closure():
            run.opt.zero_grad()
            (loss := loss_of(run.net, 0)).backward()
            torch.distributed.all_reduce(loss := loss.detach() / 2)
            return loss

        for _ in range(2):
            yield run.opt.step(closure)

    run = follows_ddp(loop, optimizer=lambda net: optim.LBFGS(net.parameters(), 0.1, max_iter=3))
    assert run.opt.steps == 2


@on_ranks
def test_buffers_are_those_that_the_last_call_of_the_closure_left():
    run = wrapped(lambda net: optim.LBFGS(net.parameters(), 0.1, max_iter=3), mlp())
    run.model.register_buffer("calls", torch.tensor(0))

    def closure():
        run.opt.zero_grad()
        run.model.calls += 1 + RANK
        (loss := loss_of(run.net, 0, rank=0)).backward()
        return loss

    run.opt.step(closure)
    assert run.model.calls == 3


@on_ranks
def test_a_subclass_keeps_its_own_step_and_methods():
    def loop(run):
        for step in range(3):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            yield run.opt.step(lambda step=step: loss_of(run.net, step).backward())

    run = follows_ddp(loop, optimizer=lambda net: SharpnessAware(net.parameters(), lr=0.1))
    assert run.opt.describe() == "sharp"


@on_ranks
def test_a_scaler_skips_and_unscales():
    def loop(run):
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for step in range(4):
            run.opt.zero_grad()
            scaler.scale(loss_of(run.net, step) * (math.inf if step == RANK == 1 else 1)).backward()
            scaler.step(run.opt)
            scaler.update()
            yield scaler.get_scale()

    follows_ddp(loop, optimizer=adamax)


@on_ranks
def test_parameters_stay_on_the_ranks_when_all_write_alike():
    run = wrapped(adamax)
    with calls_of("write", "pull", "replace_mean") as calls:
        for _ in train(run, range(3)):
            run.model[0].weight.data.clamp_(-0.1, 0.1)
        run.opt.job.all_reduce(0)
    assert [name for _, name in calls if not name.startswith(".gradwire.")] == []


@on_ranks
def test_ranks_that_disagree_about_a_setting_are_told():
    run, twin = wrapped(adamax), mlp(0)
    run.opt.param_groups[0]["eps"] *= 1 + RANK
    with fails("MISMATCH", "different hyperparameters"):
        finish(train(run, [0]))
    run.opt.param_groups[0]["eps"] = 0.01
    finish(train(run, [1]))
    step_by_hand(twin, adamax(twin), 1, [0, 1])
    assert_close(parameters(run), list(twin.parameters()))


@on_ranks
def test_state_that_could_not_be_read_back_fails_the_save_by_name():
    run = wrapped(adamax)
    finish(train(run, [0]))
    run.opt.state[run.model[0].bias]["note"] = Note()
    if RANK == 0:
        with fails("INVALID", "the state of Adamax", "Note", "add_safe_globals"):
            run.opt.job.checkpoint("unreadable")
    del run.opt.state[run.model[0].bias]["note"]


class Note:
    pass


@pytest.mark.parametrize("set_to_none", [False, True])
@on_ranks
def test_a_sparse_gradient_stays_sparse_when_a_pass_adds_to_it(set_to_none):
    def loop(run):
        for step in range(3):
            run.opt.zero_grad(set_to_none)
            for row in range(2):
                run.net(torch.tensor([step + row + RANK])).square().sum().backward()
            run.opt.step()
            yield

    def table():
        torch.manual_seed(RANK)
        return torch.nn.Embedding(6, 3, sparse=True)

    follows_ddp(loop, table, lambda model: optim.SparseAdam(model.parameters(), eps=0.01))
