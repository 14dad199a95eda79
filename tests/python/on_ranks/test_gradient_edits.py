"""Clipping, loss scaling and other edits of gradients."""

import math

import pytest
import torch
from prelude import RANK, fails
from ranks import on_ranks
from torch import optim
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from twins import (
    OPTIMIZERS,
    assert_close,
    calls_of,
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


OTHER_EDITS = {
    "value": lambda p: clip_grad_value_([p], 0.001),
    "largest": lambda p: clip_grad_norm_([p], 0.001, "inf"),
    "spectral": lambda p: p.grad.div_(torch.linalg.norm(p.grad, 2)),
    "squares": lambda p: p.grad.mul_(0.01 / float(p.grad.pow(2).sum().sqrt())),
    "all-reduce": lambda p: torch.distributed.all_reduce(p.grad),
    "data": lambda p: p.grad.data.add_(1),
    "view": lambda p: p.grad.detach().view(-1)[:2].zero_(),
    "numpy": lambda p: p.grad.numpy()[1].fill(0.5),
    "assign": lambda p: setattr(p, "grad", p.grad * 2),
    "assign data": lambda p: setattr(p.grad, "data", p.grad * 2),
    "add": lambda p: setattr(p, "grad", p.grad.__iadd__(p.detach())),
    "mask": lambda p: p.grad.mul_(p > 0),
    "negate": lambda p: p.grad.mul_(-1),
    "swap": lambda p: p.grad.copy_(p.grad.flip(0)),
    "out": lambda p: torch.tanh(p.detach(), out=p.grad),
}


@pytest.mark.parametrize("edit", OTHER_EDITS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@on_ranks
def test_any_edit_is_of_the_mean(edit, optimizer):
    def loop(run):
        for step in range(4):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            run.model[2].weight.grad.mul_(0.5)
            OTHER_EDITS[edit](run.model[2].weight)
            yield run.clip(0.5)
            run.opt.step()
            yield run.model[2].weight.grad.clone()

    run = follows_ddp(loop, optimizer=OPTIMIZERS[optimizer])
    assert run.opt._replica.parameters[2].remote.step in (0, 4)  # an edit takes no step of its own


@pytest.mark.parametrize("edit", ["data", "numpy", "assign", "scale", "drop"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@on_ranks
def test_an_edit_on_one_rank_is_refused_on_all_and_nothing_is_applied(edit, optimizer):
    run, twin = wrapped(OPTIMIZERS[optimizer]), mlp(0)
    edits = {"scale": lambda p: p.grad.mul_(0.5), "drop": lambda p: setattr(p, "grad", None)}
    loss_of(run.net, 0).backward()
    if RANK == 1:
        (OTHER_EDITS | edits)[edit](run.model[2].weight)
    named = ["2.weight'"] if RANK == 1 and edit not in edits else []
    with fails("MISMATCH", "ranks 0 and 1", "nothing was applied", "no_sync()", *named):
        run.opt.step()
    finish(train(run, [1]))
    step_by_hand(twin, OPTIMIZERS[optimizer](twin), 1, [0, 1])
    assert_close(parameters(run), list(twin.parameters()))
    assert run.opt.steps == 1


@pytest.mark.parametrize("zero", [True, False])
@on_ranks
def test_one_rank_alone_may_read_the_values_around_clipping_and_edits(zero):
    def loop(run):
        def look():
            return [p.grad.tolist() for p in run.model.parameters()] if RANK == 1 else None

        for step in range(5):
            if zero:
                run.opt.zero_grad()
            loss_of(run.net, step).backward()
            yield look()
            yield clip_grad_norm_(run.model.parameters(), 0.3)
            if step % 2:
                clip_grad_value_(run.model[0].parameters(), 0.01)
            run.opt.step()
            yield look()

    follows_ddp(loop)


@on_ranks
def test_scaling_on_one_rank_between_two_passes_is_refused():
    run = wrapped()
    loss_of(run.net, 0).backward()
    run.model[0].bias.grad.mul_(1 + RANK)
    loss_of(run.net, 1).backward()
    with fails("MISMATCH", "ranks 0 and 1"):
        run.opt.step()


@on_ranks
def test_after_the_step_a_mean_that_was_not_fetched_has_only_its_norm():
    def loop(run):
        finish(train(run, [0]))
        yield [p.grad.norm() for p in run.model.parameters()]

    grad = follows_ddp(loop).model[0].weight.grad
    for read in (grad.sum, grad.numpy, grad.data.tolist, lambda: torch.Tensor(grad)):
        with fails("INVALID", "0.weight'", "read it before step()"):
            read()


@on_ranks
def test_a_route_around_torchs_dispatch_finds_no_memory_and_is_told_another():
    run = wrapped()
    loss_of(run.net, 0).backward()
    grad = run.model[0].weight.grad
    with pytest.raises(RuntimeError, match=r"p\.grad\[\.\.\.\]"):
        torch.utils.dlpack.to_dlpack(grad)
    torch.from_dlpack(torch.utils.dlpack.to_dlpack(grad[...])).fill_(2)
    assert (grad == 2).all()
    run.opt.zero_grad()


@pytest.mark.parametrize("how", ["kept", "views"])
@on_ranks
def test_a_gradient_tensor_that_the_script_keeps_gets_each_mean(how):
    def loop(run):
        weight, flat = run.model[0].weight, torch.zeros(50)
        if how == "views":
            weight.grad = flat[2:].view(8, 6)
        for step in range(4):
            run.opt.zero_grad(set_to_none=False)
            loss_of(run.net, step).backward()
            flat = weight.grad if how == "kept" and not step else flat
            yield flat.clamp_(-0.02, 0.02).clone()
            run.opt.step()

    follows_ddp(loop)


@pytest.mark.parametrize("owner", ["opt", "model"])
@on_ranks
def test_the_means_of_a_pass_that_is_thrown_away_stay_readable(owner):
    def loop(run):
        for step in range(3):
            loss_of(run.net, 10 + step).backward()
            first = [p.grad for p in run.model.parameters()]
            getattr(run, owner).zero_grad()
            loss_of(run.net, step).backward()
            for p, other in zip(run.model.parameters(), first, strict=True):
                p.grad -= other * 0.5
            yield run.opt.step()
            run.opt.zero_grad()

    follows_ddp(loop)


@on_ranks
def test_a_nan_may_be_edited_away():
    def loop(run):
        (loss_of(run.net, 0) + (math.nan if RANK else 0) * run.model[2].bias[1]).backward()
        run.model[2].bias.grad.nan_to_num_()
        yield run.opt.step()

    follows_ddp(loop)


@on_ranks
def test_clipping_and_a_scaler_move_no_values_and_a_habit_of_reading_moves_them_early():
    run, scaler = wrapped(), torch.amp.GradScaler("cpu")
    with calls_of("pull_mean", "replace_mean", "write") as calls:
        for step in range(4):
            run.model.zero_grad(set_to_none=step < 2)
            scaler.scale(loss_of(run.net, step) * (math.inf if step == 1 else 1)).backward()
            scaler.unscale_(run.opt)
            for clip in EDITS["torch"], EDITS["foreach"], clip_by_hand:
                clip(run.model, 0.1)
            scaler.step(run.opt)
            scaler.update()
        assert not calls
        early = []
        for step in range(6):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            early.append(len(calls))
            if step < 4:
                run.model[0].bias.grad.max()
            run.opt.step()
            assert calls == [("pull_mean", "0.bias")] * (step < 5)
            calls.clear()
    assert early == [0, 0, 1, 1, 1, 0]


@on_ranks
def test_under_no_sync_a_rank_may_edit_its_own_gradient():
    run = wrapped(lambda model: optim.SGD(model.parameters(), lr=1))
    before = run.model[4].bias.clone()
    with run.opt.no_sync():
        loss_of(run.net, 0).backward()
    run.model[4].bias.grad.fill_(2 + 4 * RANK)
    run.opt.step()
    assert_close(run.model[4].bias, before - 4)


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


@on_ranks
def test_a_mean_that_nobody_read_can_be_negated_after_the_step():
    def loop(run):
        for step in range(3):
            loss_of(run.net, step).backward()
            run.opt.step()
            for p in run.model.parameters():
                p.grad.div_(-2)
            yield [p.grad.norm() for p in run.model.parameters()]

    follows_ddp(loop)


@on_ranks
def test_an_alias_that_requires_grad_leaves_the_gradient_as_it_was():
    def loop(run):
        loss_of(run.net, 0).backward()
        p = next(run.model.parameters())
        aliases = [torch.nn.Parameter(p.grad), p.grad.detach().requires_grad_(), p.grad.data]
        aliases[2].requires_grad = True
        yield p.grad.requires_grad, [alias.detach().requires_grad for alias in aliases]
        yield [torch.autograd.grad(alias.square().sum(), alias) for alias in aliases]
        run.opt.step()
        yield p.grad.numpy().tolist()

    follows_ddp(loop)


@on_ranks
def test_sharpness_aware_minimization_moves_the_parameters_between_two_passes():
    def loop(run):
        values = list(run.model.parameters())
        for step in range(3):
            loss_of(run.net, step).backward()
            norm = torch.stack([p.grad.norm() for p in values]).norm()
            ascent = [p.grad * (0.5 / norm) for p in values]
            torch._foreach_add_([p.data for p in values], ascent)
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            torch._foreach_sub_([p.data for p in values], ascent)
            yield run.opt.step()
            run.opt.zero_grad()

    follows_ddp(loop)


@pytest.mark.parametrize("bad", ["nan", "inf"])
@on_ranks
def test_the_norm_tells_a_nan_from_an_infinity(bad):
    def loop(run):
        (loss_of(run.net, 0) + (float(bad) if RANK else 0) * run.model[2].bias[1]).backward()
        yield run.model[2].bias.grad.float().norm(), run.clip(1), run.model[0].bias.grad.clone()
        run.opt.zero_grad()

    follows_ddp(loop)
