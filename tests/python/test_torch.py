"""gradwire.torch with two trainers. Most tests compare it with DistributedDataParallel on Gloo."""

import copy
import io
import math
import pickle

import pytest
import torch
from prelude import RANK, fails
from ranks import crew, on_ranks  # noqa: F401
from torch import nn, optim
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import lr_scheduler
from torch.utils.checkpoint import checkpoint
from twins import (
    adam,
    alone,
    assert_close,
    assert_same_on_ranks,
    batch,
    copied,
    finish,
    follows_ddp,
    loss_of,
    mlp,
    on_ddp,
    on_gradwire,
    sgd,
    step_by_hand,
    train,
)

import gradwire
from gradwire.torch import DistributedOptimizer, ddp_hook

SETTINGS = {"chunk_size": 128}  # so that even these small tensors lie on both servers

RULES = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "nesterov": True}),
    ("SGD", {"lr": 0.0005, "momentum": 0.5, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.01, "betas": [0.8, 0.9], "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"weight_decay": 0.5, "decoupled_weight_decay": True, "maximize": True}),
    ("AdamW", {"lr": 0.01, "fused": True}),
    ("AdamW", {"weight_decay": 0.3, "betas": [0.5, 0.7], "amsgrad": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adagrad", {"eps": 0.1, "maximize": True}),
]


def wrapped(optimizer=sgd, model=None):
    model = model or mlp()
    return on_gradwire(model, optimizer(model))


def parameters(run):
    return copied(list(run.model.parameters()))


# ---- Rules and schedules ----


@pytest.mark.parametrize(("kind", "options"), RULES)
@on_ranks
def test_each_rule_matches_its_torch_class(kind, options):
    def loop(run):
        yield from train(run, range(100))
        yield run.opt.state_dict()["state"]

    follows_ddp(loop, optimizer=lambda model: getattr(optim, kind)(model.parameters(), **options))


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
@on_ranks
def test_one_cycle_moves_the_rate_and_the_momentum_of_each_group(kind):
    def grouped(model):
        groups = [{"params": model[0].parameters(), "weight_decay": 0.2}]
        return getattr(optim, kind)([*groups, {"params": model[2:].parameters()}])

    def loop(run):
        scheduler = lr_scheduler.OneCycleLR(run.opt, [0.1, 0.02], total_steps=13)
        for _ in train(run, range(12)):
            yield scheduler.step()

    follows_ddp(loop, optimizer=grouped)


@on_ranks
def test_a_scheduler_from_before_the_wrapping_works_even_after_a_load():
    schedulers = []

    def scheduled(model):
        optimizer = sgd(model)
        schedulers.append(lr_scheduler.ExponentialLR(optimizer, 0.5))
        return optimizer

    def loop(run):
        for _ in train(run, range(4)):
            run.opt.load_state_dict(run.opt.state_dict())
            yield schedulers[-1].step()

    follows_ddp(loop, optimizer=scheduled)


@on_ranks
def test_nothing_happens_before_step():
    def loop(run):
        for step in range(4):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            yield run.clip(1e9)
            run.opt.param_groups[0]["lr"] = torch.tensor(0.3 / (step + 1))
            run.opt.step()

    follows_ddp(loop)


@on_ranks
def test_a_closure_runs_and_step_hooks_do():
    calls = []

    def hooked(model):
        optimizer = sgd(model)
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        return optimizer

    def loop(run):
        def closure():
            run.opt.zero_grad()
            (loss := loss_of(run.net, len(calls) % 3)).backward()
            return loss

        for _ in range(3):
            with torch.no_grad():
                loss = run.opt.step(closure)
            yield loss

    follows_ddp(loop, optimizer=hooked)
    assert len(calls) == 6


@on_ranks
def test_ranks_that_disagree_about_the_rate_are_told():
    run = wrapped()
    before = parameters(run)
    run.opt.param_groups[0]["lr"] = 0.1 + RANK
    with fails("MISMATCH", "lr=1.1", "optimizer.steps"):
        finish(train(run, [0]))
    assert_close(parameters(run), before, 0)


# ---- Backward passes ----


@on_ranks
def test_gradients_leave_during_backward():
    run, stage, events = wrapped(), gradwire.Tensor.stage, []

    def noting(tensor, *args, **options):
        events.append(tensor.name.rpartition("/")[2])
        return stage(tensor, *args, **options)

    hidden = run.model[:2](batch(0))
    hidden.register_hook(lambda _: events.append("halfway"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradwire.Tensor, "stage", noting)
        run.model[2:](hidden).sum().backward()
        run.opt.step()
    assert events.index("4.weight") < events.index("halfway") < events.index("0.weight")
    assert len(events) == 7


@pytest.mark.parametrize("quietly", [True, False])
@pytest.mark.parametrize("set_to_none", [True, False])
@on_ranks
def test_gradients_accumulate(quietly, set_to_none):
    def loop(run):
        for step in range(0, 12, 3):
            run.model.zero_grad(set_to_none)
            for micro in (1, 2):
                with run.no_sync() if quietly else torch.enable_grad():
                    loss_of(run.net, step + micro).backward()
            loss_of(run.net, step).backward()
            yield run.clip(0.5)
            run.opt.step()
        yield

    follows_ddp(loop)


@on_ranks
def test_gradients_that_are_never_zeroed_carry_over_as_clipped():
    def loop(run):
        for step in range(4):
            loss_of(run.net, step).backward()
            yield run.clip(0.5)
            run.opt.step()

    follows_ddp(loop)


@on_ranks
def test_a_second_backward_leaves_a_gradient_alone_while_it_is_being_sent():
    run = wrapped()
    if RANK == 1:
        torch.distributed.barrier()
    loss_of(run.net, 0).backward()
    sent = run.model[0].weight.grad.view(-1)
    before = sent.clone()
    loss_of(run.net, 1).backward()
    if RANK == 0:
        assert torch.equal(sent, before)
        torch.distributed.barrier()
    run.opt.step()


@pytest.mark.parametrize("owner", ["opt", "model"])
@pytest.mark.parametrize("set_to_none", [True, False])
@on_ranks
def test_zero_grad_without_a_step_discards(owner, set_to_none):
    def loop(run):
        for step in range(6):
            getattr(run, owner).zero_grad(set_to_none)
            (loss_of(run.net, step) * (math.nan if step == 2 else 1)).backward()
            if step % 2:
                run.opt.step()
            yield

    assert follows_ddp(loop).opt.steps == 3


class Recomputed(nn.Sequential):
    """Its last layer's gradient comes from an inner backward pass, and the middle one's twice."""

    def forward(self, x):
        x = self[0](x)
        for layer in (self[2], self[1], self[2], self[4]):
            x = checkpoint(layer, x, use_reentrant=True)
        return x


@on_ranks
def test_reentrant_checkpointing_adds_up():
    model, twin = Recomputed(*mlp()), Recomputed(*mlp(0))
    run, optimizer = wrapped(model=model), sgd(twin)
    for step, _ in enumerate(train(run, range(4))):
        step_by_hand(twin, optimizer, step, [0, 1])
        assert_close(parameters(run), list(twin.parameters()))


@on_ranks
def test_reentrant_checkpointing_sends_each_gradient_once():
    run = wrapped()
    hidden = checkpoint(run.model[2:4], run.model[:2](batch(0)), use_reentrant=True)
    checkpoint(run.model[4], hidden, use_reentrant=True).sum().backward()
    run.opt.step()
    assert {parameter.remote.step for parameter in run.opt._replica.parameters} == {1}


class Branches(nn.Module):
    """In turn, the ranks take the same branch and different ones. Nobody takes the last."""

    def __init__(self):
        super().__init__()
        self.branches, self.calls = nn.ModuleList(mlp(RANK + 2 * i) for i in range(4)), 0

    def forward(self, x):
        self.calls += 1
        return self.branches[self.calls * (RANK + 1) % 3](x)


@pytest.mark.parametrize("passes", [1, 2])
@on_ranks
def test_ranks_may_use_different_parameters(passes):
    def loop(run):
        scaler = torch.amp.GradScaler("cpu")
        for step in range(6):
            run.opt.zero_grad()
            for micro in range(passes):
                scaler.scale(loss_of(run.net, 2 * step + micro)).backward()
            if isinstance(run.opt, DistributedOptimizer):
                assert run.opt.job.all_reduce(1) == 2
            scaler.unscale_(run.opt)
            norm = clip_grad_norm_(run.model.parameters(), 0.5)
            scaler.step(run.opt)
            scaler.update()
            assert run.model.branches[3][0].weight.grad is None
            yield norm

    follows_ddp(loop, Branches, find_unused_parameters=True)


@on_ranks
def test_a_rank_may_step_with_no_gradient_at_all():
    run, twin = wrapped(), mlp(0)
    if RANK == 1:
        loss_of(run.net, 0).backward()
    run.opt.step()
    (loss_of(twin, 0, rank=1) / 2).backward()
    sgd(twin).step()
    assert_close(parameters(run), list(twin.parameters()))


@on_ranks
def test_a_graph_from_before_the_step_is_refused_as_with_a_local_optimizer():
    run = wrapped()
    loss = loss_of(run.net, 0)
    loss.backward(retain_graph=True)
    run.opt.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    run.opt.zero_grad()


# ---- Clipping, scaling and other edits ----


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


# ---- Models ----


@on_ranks
def test_tied_and_outside_parameters_train_and_frozen_ones_are_rank_0s():
    def model():
        made = nn.Sequential(*mlp()[:4], nn.Linear(8, 8), nn.Linear(8, 3))
        made[4].weight = made[2].weight
        made[0].requires_grad_(False)
        return made

    def optimizer(model):
        return optim.AdamW([model[0].bias, *model[2:].parameters()], lr=0.01)

    follows_ddp(lambda run: train(run, range(4)), model, optimizer)


@pytest.mark.parametrize("how", ["optimizer", "data", "one rank"])
@on_ranks
def test_stepping_a_parameter_outside_every_wrapped_optimizer_is_refused(how):
    run = wrapped(lambda model: sgd(model[2:]))
    weight = run.model[0].weight
    finish(train(run, [0]))
    if how == "data":
        weight.data.sub_(weight.grad)
    elif how == "optimizer" or RANK == 1:
        optim.RMSprop([weight]).step()
    with fails(
        "MISMATCH", "'0.weight'" if RANK or how != "one rank" else "'0.bias' or", "ddp_hook"
    ):
        finish(train(run, [1]))


@on_ranks
def test_a_parameter_outside_the_optimizer_may_change_alike_on_every_rank():
    def loop(run):
        for _ in train(run, range(5)):
            with torch.no_grad():
                run.model[0].bias.lerp_(run.model[2].bias, 0.1)
            yield

    follows_ddp(loop, optimizer=lambda model: sgd(model[2:]))


@on_ranks
def test_a_parameter_outside_the_model_trains():
    model, temperature = mlp(), nn.Parameter(torch.tensor(1.0 + RANK))
    opt = DistributedOptimizer(optim.SGD([*model.parameters(), temperature], lr=1), model)
    (temperature * (2 + 4 * RANK)).backward()
    opt.step()
    assert temperature.item() == -3


@on_ranks
def test_freezing_unfreezing_and_a_new_group():
    def start(model):
        model[2].requires_grad_(False)
        return optim.AdamW(model[2:].parameters(), lr=0.01)

    model, twin = mlp(), mlp(0)
    runs = on_gradwire(model, start(model)), alone(twin, start(twin))
    for step in range(8):
        for run in runs:
            run.model[2].requires_grad_(step in (2, 3, 6, 7))
            run.model.zero_grad()
            if step == 5:
                run.opt.add_param_group({"params": run.model[0].parameters(), "lr": 0.05})
        finish(train(runs[0], [step]))
        step_by_hand(twin, runs[1].opt, step, [0, 1])
        assert_close(parameters(runs[0]), parameters(runs[1]))


def convolutional():
    torch.manual_seed(RANK)
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 3, 3)]
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    model.register_buffer("large", torch.tensor([2**62 + 1 + RANK, -1]))
    model.register_buffer("precise", torch.tensor(math.pi + RANK, dtype=torch.float64))
    model.register_buffer("odd", torch.tensor([-math.inf, math.nan, RANK], dtype=torch.bfloat16))
    model.register_buffer("mask", torch.tensor([[RANK == 0, False], [True, True]]).t())
    return model


@on_ranks
def test_buffers_are_rank_0s_and_channels_last_weights_train():
    def loop(run):
        for step in range(4):
            run.opt.zero_grad()
            output = run.net(batch(step, 4, 2, 6, 6))
            yield dict(run.model.named_buffers())
            output.square().mean().backward()
            run.model.large = run.model.large + 1 + RANK
            run.opt.step()

    model = follows_ddp(loop, convolutional).model
    assert model.large.tolist() == [2**62 + 5, 3]
    assert model.precise.item() == math.pi
    assert model[0].weight.is_contiguous(memory_format=torch.channels_last)
    assert_same_on_ranks(model.state_dict())


@on_ranks
def test_a_buffer_that_changes_shape_needs_broadcast_buffers_off():
    for broadcast in (False, True):
        model = convolutional()
        opt = DistributedOptimizer(sgd(model), model, broadcast_buffers=broadcast)
        model.large = torch.zeros(3 + RANK)
        if not broadcast:
            opt.step()
    with fails("INVALID", "'large'", "broadcast_buffers=False"):
        opt.step()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@on_ranks
def test_half_precision_parameters_have_a_master_copy_that_a_resume_keeps(dtype):
    def fresh():
        model = nn.ParameterList([torch.ones(40, dtype=getattr(torch, dtype))])
        return on_gradwire(model, optim.SGD(model.parameters(), lr=2**-13))

    def descend(run, steps):
        for _ in range(steps):
            run.opt.zero_grad()
            run.model[0].sum().backward()
            run.opt.step()

    first, second = fresh(), fresh()
    descend(first, 33)
    second.model.load_state_dict(first.model.state_dict())
    second.opt.load_state_dict(first.opt.state_dict())
    descend(second, 31)
    assert second.opt.state_dict()["state"][0]["master"].tolist() == [1 - 2**-7] * 40
    assert second.model[0].tolist() == [1 - 2**-7] * 40


@on_ranks
def test_a_compiled_model_and_a_compiled_step_train():
    model, twin = mlp(), mlp(0)
    net, optimizer = torch.compile(model, backend="aot_eager"), sgd(twin)
    opt = DistributedOptimizer(sgd(net), net, prefix="compiled.")

    @torch.compile(backend="eager")
    def train_step(x):
        opt.zero_grad()
        (net(x) - 1).square().mean().backward()
        clip_grad_norm_(net.parameters(), 0.3)
        opt.step()

    optimizer.register_step_pre_hook(lambda *_: clip_grad_norm_(twin.parameters(), 0.3) and None)
    for step in range(3):
        train_step(batch(step))
        step_by_hand(twin, optimizer, step, [0, 1])
    assert_close(list(model.parameters()), list(twin.parameters()))
    assert opt._replica.parameters[0].name == "compiled.0.weight"


def gan(wrap, batches=4):
    torch.manual_seed(RANK)
    maker, critic = nn.Sequential(nn.Linear(6, 6)), mlp()
    g, d = wrap(maker, adam(maker)), wrap(critic, sgd(critic))
    for step in range(batches):
        d.model.zero_grad()
        loss_of(d.net, step).backward()
        fake = g.net(batch(step + 50))
        d.net(fake.detach()).square().mean().backward()
        d.opt.step()
        for p in d.model.parameters():
            p.data.clamp_(-0.35, 0.35)
        g.model.zero_grad()
        (d.net(fake) - 1).square().mean().backward()
        g.opt.step()
    return g, d


@on_ranks
def test_a_gan_has_two_optimizers_and_clamps_its_critic():
    expected = [parameters(run) for run in gan(on_ddp)]
    assert_close([parameters(run) for run in gan(on_gradwire)], expected)


@on_ranks
def test_one_rank_saves_a_gan_whose_critic_still_has_gradients_staged():
    _, expected = gan(on_ddp)
    _, critic = gan(on_gradwire)
    if RANK == 0:
        assert_close(critic.opt.state_dict()["state"], expected.opt.state_dict()["state"])
        critic.opt.job.checkpoint("gan")


@on_ranks
def test_two_optimizers_may_split_one_model():
    def both(model):
        return [sgd(model[0]), adam(model[2:])]

    model, twin = mlp(), mlp(0)
    opts, locals_ = [DistributedOptimizer(opt, model) for opt in both(model)], both(twin)
    for step in range(3):
        loss_of(model, step).backward()
        (sum(loss_of(twin, step, rank) for rank in (0, 1)) / 2).backward()
        for opt in (*opts, *locals_):
            opt.step()
            opt.zero_grad()
    assert_close(list(model.parameters()), list(twin.parameters()))


@on_ranks
def test_a_new_optimizer_takes_over_from_the_old():
    first, twin = wrapped(), mlp(0)
    finish(train(first, [0]))
    finish(train(wrapped(adam, first.model), [1]))
    step_by_hand(twin, sgd(twin), 0, [0, 1])
    step_by_hand(twin, adam(twin), 1, [0, 1])
    assert_close(parameters(first), list(twin.parameters()))
    with fails("INVALID", "taken over"):
        first.opt.step()


# ---- State, and late loads ----


def through_a_file(thing):
    torch.save(thing, file := io.BytesIO())
    file.seek(0)
    return torch.load(file)


@pytest.mark.parametrize(("kind", "options"), [RULES[i] for i in (0, 1, 5, 10)])
@on_ranks
def test_state_goes_to_the_plain_optimizer_and_back(kind, options):
    def make(model):
        return getattr(optim, kind)(model.parameters(), **options)

    run, twin, whole = wrapped(make), mlp(), mlp(0)
    plain, unbroken = make(twin), make(whole)
    empty = run.opt.state_dict()
    finish(train(run, range(3)))
    assert not run.opt.state
    saved = [through_a_file([run.model.state_dict(), run.opt.state_dict()]) if RANK == 0 else None]
    torch.distributed.broadcast_object_list(saved)
    twin.load_state_dict(saved[0][0])
    plain.load_state_dict(saved[0][1])
    step_by_hand(twin, plain, 3, [0, 1])
    run.opt.load_state_dict(plain.state_dict())
    run.model.load_state_dict(twin.state_dict())
    finish(train(run, [4]))
    for step in range(5):
        step_by_hand(whole, unbroken, step, [0, 1])
    assert_close(parameters(run), list(whole.parameters()))
    run.opt.load_state_dict(empty)
    assert_close(run.opt.state_dict()["state"], make(whole).state_dict()["state"])


@on_ranks
def test_an_optimizer_brings_its_state_along():
    def warmed(model):
        optimizer = adam(model)
        for step in range(3):
            step_by_hand(model, optimizer, step, [0])
        return optimizer

    def loop(run):
        yield copied(run.opt.state_dict()["state"])
        yield from train(run, range(3))

    follows_ddp(loop, lambda: mlp(0), warmed)


@on_ranks
def test_state_that_does_not_fit_is_refused():
    run, other = wrapped(adam), mlp()
    momentum, largest = sgd(other), optim.Adam(other.parameters(), amsgrad=True)
    step_by_hand(other, momentum, 0, [0])
    with fails("INVALID", "0.weight'", "momentum_buffer"):
        run.opt.load_state_dict(momentum.state_dict())
    with fails("INVALID", "amsgrad=True"):
        run.opt.load_state_dict(largest.state_dict())
    finish(train(run, [0]))
    state = run.opt.state_dict()
    state["state"][1]["exp_avg"] = torch.zeros(9)
    with fails("INVALID", "0.bias'", "(9,)"):
        run.opt.load_state_dict(state)


def overwrite(model, change):
    for p, new in zip(model.parameters(), mlp(7).parameters(), strict=True):
        change(p, new.data)


CHANGES = {
    "load": lambda model: model.load_state_dict(mlp(7).state_dict()),
    "copy to data": lambda model: overwrite(model, lambda p, new: p.data.copy_(new)),
    "assign data": lambda model: overwrite(model, lambda p, new: setattr(p, "data", new)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("when", [0, 5])
@on_ranks
def test_a_model_that_is_changed_late_is_uploaded(change, when):
    def loop(run):
        yield from train(run, range(when))
        CHANGES[change](run.model)
        for step in range(3):
            run.opt.zero_grad()
            loss_of(run.net, step).backward()
            run.clip(0.3)
            yield run.opt.step()

    follows_ddp(loop)


@on_ranks
def test_one_element_that_is_changed_through_data_is_uploaded():
    def loop(run):
        for step in range(8):
            run.model[2].weight.data[0, 1] = step
            yield from train(run, [step])

    follows_ddp(loop)


@on_ranks
def test_the_lowest_rank_that_changed_the_model_supplies_it():
    run = wrapped()
    run.model[0].requires_grad_(False)
    for loaders in ([1], [0, 1]):
        if RANK in loaders:
            run.model.load_state_dict(mlp(7 + RANK).state_dict())
        run.opt.step()
        assert_close(parameters(run), list(mlp(7 + loaders[0]).parameters()), 0)
    nn.init.zeros_(run.model[2 * RANK].weight)
    with fails("MISMATCH", "different parameters"):
        run.opt.step()


@on_ranks
def test_parameters_that_were_replaced_are_refused():
    run = wrapped()
    run.model.load_state_dict(mlp(7).state_dict(), assign=True)
    with fails("INVALID", "'0.weight'", "assign=True"):
        finish(train(run, [0]))


@on_ranks
def test_the_model_can_be_copied_and_the_optimizer_says_that_it_cannot():
    run = wrapped()
    loss_of(run.net, 0).backward()
    for twin in (copy.deepcopy(run.model), pickle.loads(pickle.dumps(run.model))):
        loss_of(twin, 0).backward()
        assert type(twin[0].weight.grad) is torch.Tensor
    run.opt.step()
    assert type(run.model[0].weight.grad) is torch.Tensor
    with pytest.raises(TypeError, match="state_dict"):
        pickle.dumps(run.opt)


# ---- Uneven data ----


@pytest.mark.parametrize("short", [0, 1])
@pytest.mark.parametrize("wait", ["barrier", "all_reduce"])
@on_ranks
def test_a_rank_that_waited_goes_on_from_the_current_step(short, wait):
    run, twin = wrapped(), mlp(0)
    optimizer = sgd(twin)
    schedulers = [lr_scheduler.ExponentialLR(opt, 0.8) for opt in (run.opt, optimizer)]
    for start in (0, 5):
        for _ in train(run, range(start, start + (2 if short == RANK else 5))):
            schedulers[0].step()
        run.opt.job.barrier() if wait == "barrier" else run.opt.job.all_reduce(0)
        while schedulers[0].last_epoch < run.opt.steps:
            schedulers[0].step()
        for step in range(start, start + 5):
            step_by_hand(twin, optimizer, step, [0, 1] if step < start + 2 else [1 - short])
            schedulers[1].step()
        assert_close(parameters(run), list(twin.parameters()))


@on_ranks
def test_a_scheduler_that_was_left_behind_is_reported_even_with_nobody_to_disagree():
    run = wrapped()
    scheduler = lr_scheduler.ExponentialLR(run.opt, 0.8)
    for _ in train(run, range(2 + 3 * RANK)):
        scheduler.step()
    run.opt.job.barrier()
    if RANK == 0:
        with pytest.warns(UserWarning, match="took 3 steps.*optimizer.steps"):
            finish(train(run, [0]))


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
    CHANGES["load"](run.model)
    with fails("INVALID", "0.weight' and 5 more", "job.barrier()"):
        run.opt.job.barrier()


# ---- Refusals ----


class Lookahead(optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


class Preset(optim.AdamW):
    def __init__(self, values):
        super().__init__(values, lr=0.01)


@on_ranks
def test_what_the_servers_cannot_do_is_refused_by_name():
    model, double, lazy = mlp(), mlp().double(), nn.LazyLinear(3)
    for optimizer, its_model, *words in [
        (optim.RMSprop(model.parameters()), model, "RMSprop", "ddp_hook"),
        (Lookahead(model.parameters()), model, "Lookahead overrides", "ddp_hook"),
        (optim.SGD(model.parameters(), differentiable=True), model, "differentiable"),
        (sgd(model), DistributedDataParallel(mlp()), "DistributedDataParallel", "ddp_hook"),
        (sgd(double), double, "'0.weight' is torch.float64"),
        (sgd(lazy), lazy, "'weight' has no values"),
        (sgd(model), mlp(), "none of the model's parameters"),
        (sgd(model), model.parameters(), "torch.nn.Module"),
    ]:
        with fails("INVALID", *words):
            DistributedOptimizer(optimizer, its_model)
    inner = Preset(model.parameters())
    opt = DistributedOptimizer(inner, model)
    with fails("INVALID", "has been wrapped"):
        inner.step()
    inner.add_param_group({"params": [nn.Parameter(torch.ones(1))]})
    with fails("INVALID", "add_param_group"):
        opt.step()


@on_ranks
def test_wrong_arguments_get_their_own_advice():
    run = wrapped()
    for first, second, advice in [
        (run.model, sgd(run.model), "comes first"),
        (optim.Adam, run.model, "Adam is a class"),
        (run.opt, run.model, "only once"),
        (None, run.model, "not NoneType"),
    ]:
        with fails("INVALID", advice):
            DistributedOptimizer(first, second)


@on_ranks
def test_the_state_attribute_points_at_state_dict():
    model = mlp()
    inner = adam(model)
    run = on_gradwire(model, inner)
    finish(train(run, [0]))
    run.opt.load_state_dict(run.opt.state_dict())
    for misuse in [
        run.opt.state.clear,
        lambda: run.opt.state[model[0].bias]["step"],
        lambda: setattr(run.opt, "state", {}),
        inner.state.clear,
        inner.state_dict,
    ]:
        with fails("INVALID", "load_state_dict()"):
            misuse()
    assert not list(run.opt.state.values())
    run.opt.load_state_dict({**run.opt.state_dict(), "state": {}})
    assert not run.opt.state_dict()["state"]


@on_ranks
def test_a_sparse_gradient_is_refused():
    run = wrapped(model=nn.Embedding(4, 2, sparse=True))
    with fails("INVALID", "weight' has a sparse gradient", "sparse=False"):
        run.net(torch.tensor([1])).sum().backward()


# ---- ddp_hook ----


def hooked(model, optimizer, **options):
    run = on_ddp(model, optimizer, **options)
    run.buckets = []

    def noting(job, bucket):
        run.buckets.append(len(bucket.parameters()))
        return ddp_hook(job, bucket)

    run.net.register_comm_hook(gradwire.torch._registry.default_job(), noting)
    return run


@pytest.mark.parametrize(
    "options", [{}, {"gradient_as_bucket_view": True}, {"static_graph": True}], ids=str
)
@on_ranks
def test_ddp_hook_serves_any_optimizer_across_a_rebuild_of_buckets(options):
    results = []
    for wrap in (on_ddp, hooked):
        model, scaler = convolutional(), torch.amp.GradScaler("cpu")
        run = wrap(model, optim.Adadelta(model.parameters()), bucket_cap_mb=1e-4, **options)
        for step in range(5):
            run.opt.zero_grad()
            factor = math.inf if (step, RANK) == (3, 1) else 1
            scaler.scale(run.net(batch(step, 4, 2, 6, 6)).square().mean() * factor).backward()
            scaler.step(run.opt)
            scaler.update()
        results.append([parameters(run), scaler.get_scale()])
    assert_close(results[1], results[0])
    assert run.buckets[0] == 6 > run.buckets[-1]


@on_ranks
def test_ddp_hook_registers_as_it_is_and_copes_with_unused_parameters():
    results = []
    for hook in (None, ddp_hook):
        model = Branches()
        run = on_ddp(model, adam(model), find_unused_parameters=True, bucket_cap_mb=1e-4)
        if hook:
            run.net.register_comm_hook(gradwire.torch._registry.default_job(), hook)
        finish(train(run, range(4)))
        results.append(parameters(run))
    assert_close(results[1], results[0])
