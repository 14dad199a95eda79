"""Clipping, loss scaling and other edits of gradients."""

import math

import pytest
import torch
from prelude import RANK, fails
from ranks import on_ranks
from torch import optim
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from twins import (
    assert_close,
    finish,
    follows_ddp,
    loss_of,
    mlp,
    parameters,
    sgd,
    step_by_hand,
    train,
    wrapped,
)


def clip_by_hand(model, limit):
    norm = sum(p.grad.data.norm(2).item() ** 2 for p in model.parameters()) ** 0.5
    for p in model.parameters():
        p.grad.data *= min(1, limit / norm)
    return torch.tensor(norm)


def halve_and_drop(model, _):
    for p in model.parameters():
        p.grad /= 2
    model[0].bias.grad = None
    model[2].bias.grad.zero_()


EDITS = {
    "torch": lambda model, limit: clip_grad_norm_(model.parameters(), limit),
    "foreach": lambda model, limit: clip_grad_norm_(model.parameters(), limit, foreach=True),
    "one layer": lambda model, limit: clip_grad_norm_(model[4].parameters(), limit),
    "by hand": clip_by_hand,
    "halve and drop": halve_and_drop,
}


@pytest.mark.parametrize("edit", [*EDITS, "method"])
@on_ranks
def test_clipping_sees_the_mean(edit):
    def loop(run):
        for step in range(8):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            limit = 0.3 if step % 2 else 30
            yield EDITS[edit](run.model, limit) if edit in EDITS else run.clip(limit)
            run.opt.step()
        yield

    follows_ddp(loop)


@on_ranks
def test_one_rank_alone_may_read_the_norm():
    def loop(run):
        for step in range(3):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            yield run.model[0].weight.grad.norm() if RANK == 0 else None
            run.opt.step()

    follows_ddp(loop)


@on_ranks
def test_other_spellings_of_the_norm_are_the_means_too():
    def loop(run):
        loss_of(run.net, 0).backward()
        grad = run.model[0].weight.grad
        view, duplicate, edited = grad.view(-1), grad.double(), grad.double().fill_(1)
        grad.mul_(0.5)
        yield [torch.linalg.norm(grad), torch.linalg.norm(view, 2), grad.float().norm()]
        yield [duplicate.flatten().detach().norm(), grad.flatten().norm(), edited.norm()]
        run.opt.step()
        yield

    follows_ddp(loop)


@on_ranks
def test_the_spectral_norm_is_the_ranks_own_and_clipping_by_it_is_explained():
    run = wrapped()
    loss_of(run.net, 0).backward()
    grad = run.model[0].weight.grad
    grad.div_(torch.linalg.norm(grad, 2))
    with fails("MISMATCH", "own norm"):
        run.opt.step()


REFUSED_EDITS = {
    "value": lambda p: clip_grad_value_([p], 0.001),
    "data": lambda p: p.grad.data.add_(1),
    "view": lambda p: p.grad.detach().view(-1)[:2].zero_(),
    "assign": lambda p: setattr(p, "grad", p.grad * 2),
    "assign data": lambda p: setattr(p.grad, "data", p.grad * 2),
    "mask": lambda p: p.grad.mul_(torch.ones_like(p)),
}


@pytest.mark.parametrize("edit", REFUSED_EDITS)
@on_ranks
def test_any_other_edit_of_a_sent_gradient_is_refused(edit):
    run, twin = wrapped(), mlp(0)
    loss_of(run.net, 0).backward()
    REFUSED_EDITS[edit](run.model[2].weight)
    with fails("INVALID", "2.weight'", "nothing was applied", "no_sync()"):
        run.opt.step()
    finish(train(run, [1]))
    step_by_hand(twin, sgd(twin), 1, [0, 1])
    assert_close(parameters(run), list(twin.parameters()))


@on_ranks
def test_under_no_sync_a_rank_may_edit_its_own_gradient():
    run = wrapped(lambda model: optim.SGD(model.parameters(), lr=1))
    before = run.model[4].bias.clone()
    with run.opt.no_sync():
        loss_of(run.net, 0).backward()
    run.model[4].bias.grad.fill_(2 + 4 * RANK)
    run.opt.step()
    assert_close(run.model[4].bias, before - 4)


@on_ranks
def test_clipping_by_another_norm_is_refused():
    run = wrapped()
    loss_of(run.net, 0).backward()
    with fails("INVALID", "inf-norm", "ddp_hook"):
        clip_grad_norm_(run.model.parameters(), 1, norm_type="inf")
    run.opt.zero_grad()


@pytest.mark.parametrize("clip", ["never", "torch", "method"])
@on_ranks
def test_a_scaler_skips_and_backs_off_on_every_rank(clip):
    def loop(run):
        scaler = torch.amp.GradScaler("cpu", init_scale=1024, growth_interval=2)
        for step in range(9):
            run.opt.zero_grad()
            overflow = math.inf if (step, RANK) in ((2, 1), (6, 0)) else 0
            extra = overflow * run.model[0].bias.sum()
            scaler.scale(loss_of(run.net, step) + extra).backward()
            if clip != "never":
                scaler.unscale_(run.opt)
                norm = EDITS["torch"](run.model, 0.5) if clip == "torch" else run.clip(0.5)
                yield norm.nan_to_num(-1, -1)
            scaler.step(run.opt)
            scaler.update()
            yield scaler.get_scale()
        assert scaler.get_scale() == 2048

    follows_ddp(loop)


@pytest.mark.parametrize("clip", [False, True])
@on_ranks
def test_a_nan_without_a_scaler_is_named_and_changes_nothing(clip):
    run, twin = wrapped(), mlp(0)
    (loss_of(run.net, 0) + (math.nan if RANK else 0) * run.model[2].bias.sum()).backward()
    if clip:
        clip_grad_norm_(run.model.parameters(), 1)
    with fails("NONFINITE", "2.bias' has a NaN"):
        run.opt.step()
    finish(train(run, [1]))
    step_by_hand(twin, sgd(twin), 1, [0, 1])
    assert_close(parameters(run), list(twin.parameters()))
    assert run.opt.steps == 1
