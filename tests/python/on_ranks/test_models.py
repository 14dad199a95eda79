"""Models with tied, frozen, half-precision and compiled parts, buffers or several optimizers."""

import gc
import math
import time
import weakref

import pytest
import torch
from prelude import RANK, fails
from ranks import on_ranks
from torch import nn, optim
from torch.nn.utils import clip_grad_norm_
from twins import (
    adam,
    adamax,
    alone,
    assert_close,
    assert_same_on_ranks,
    batch,
    convolutional,
    finish,
    follows_ddp,
    loss_of,
    mlp,
    on_ddp,
    on_gradwire,
    parameters,
    sgd,
    step_by_hand,
    train,
    wrapped,
)

from gradwire.torch import DistributedOptimizer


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


@pytest.mark.parametrize("first", [True, False])
@on_ranks
def test_an_optimizer_that_is_not_wrapped_gets_the_means_of_its_part(first):
    def loop(run):
        order = [run.opt, optim.RMSprop(run.model[0].parameters(), eps=0.01)][:: -1 if first else 1]
        for step in range(4):
            run.model.zero_grad()
            loss_of(run.net, step).backward()
            yield clip_grad_norm_(run.model.parameters(), 0.3)
            for optimizer in order:
                optimizer.step()
        yield

    follows_ddp(loop, optimizer=lambda model: sgd(model[2:]))


@pytest.mark.parametrize("optimizers", [1, 2])
@on_ranks
def test_parameters_that_share_memory_get_both_updates(optimizers):
    def build():
        made = nn.Sequential(*mlp(0)[:4], nn.Linear(8, 8), nn.Linear(8, 3))
        made[4].weight = nn.Parameter(made[2].weight.data)
        parts = [made] if optimizers == 1 else [made[:3], made[3:]]
        return made, [optim.SGD(part.parameters(), lr=0.1) for part in parts]

    (model, inner), (twin, plain) = build(), build()
    opts = [DistributedOptimizer(optimizer, model) for optimizer in inner]
    for step in range(3):
        loss_of(model, step).backward()
        (sum(loss_of(twin, step, rank) for rank in (0, 1)) / 2).backward()
        for optimizer in (*opts, *plain):
            optimizer.step()
            optimizer.zero_grad()
    assert_close(list(model.parameters()), list(twin.parameters()))


@on_ranks
def test_a_dropped_model_is_freed_at_once_and_on_the_servers_with_the_next():
    def fold(optimizer):
        run = wrapped(optimizer, convolutional())
        scheduler = optim.lr_scheduler.StepLR(run.opt, 1)
        run.net(batch(0, 4, 2, 6, 6)).mean().backward()
        run.opt.step()
        scheduler.step()
        remote = run.opt._replica.parameters[0].remote
        return weakref.ref(run.model[0].weight), weakref.ref(run.model[1].running_mean), remote

    fold(sgd)  # torch imports more of itself on first use, which leaves frames behind
    names = []
    for optimizer in (sgd, adamax):
        gc.disable()
        try:
            weight, buffer, remote = fold(optimizer)
            assert weight() is None and buffer() is None
        finally:
            gc.enable()
        assert remote.pull().any()
        kept = wrapped()
        with fails("INVALID", "dropped"):
            remote.pull()
        names += [remote.name, kept.opt._replica.parameters[0].name]
    numbers = [int(name.partition("/")[0]) for name in names]
    assert numbers == list(range(numbers[0], numbers[0] + 4))


@on_ranks
def test_closing_frees_a_models_names_for_another():
    for optimizer, model in ((sgd, mlp), (adamax, convolutional), (adam, mlp)):
        opt = DistributedOptimizer(optimizer(net := model()), net, prefix="fold.")
        opt.step()
        opt.close()
        opt.close()
        with fails("INVALID", "closed"):
            opt.step()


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


@on_ranks
def test_one_rank_saves_between_backward_and_step_while_the_other_waits_for_it():
    run = wrapped()
    finish(train(run, [0]))
    loss_of(run.net, 1).backward()
    if RANK == 0:
        run.opt.job.checkpoint("early")
    run.opt.step()
    assert run.opt.steps == 2


@on_ranks
def test_a_trained_model_can_be_compiled_and_exported_with_its_last_gradients_still_on_it():
    run, inputs = wrapped(), batch(1)
    finish(train(run, [0]))
    compiled = torch.compile(run.model, backend="aot_eager", fullgraph=True)
    assert_close(compiled(inputs), run.model(inputs))
    assert len(torch.export.export(run.model, (inputs,)).state_dict) == 6


@pytest.mark.parametrize("cast", ["cpu", "half", "double", "share_memory"])
@on_ranks
def test_a_trained_model_can_be_cast_with_its_last_gradients_still_on_it(cast):
    def loop(run):
        finish(train(run, [0]))
        getattr(run.model, cast)().to("cpu")
        for p in run.model.parameters():
            yield p.grad.dtype == p.dtype, None if cast == "half" else p.grad.norm()

    follows_ddp(loop, tolerance=1e-3 if cast == "half" else 2e-5)


@on_ranks
def test_a_rank_may_run_ahead_through_a_dropped_model_and_a_new_group():
    if RANK == 1:
        time.sleep(1)
    wrapped()
    run = wrapped(lambda model: sgd(model[2:]))
    run.opt.add_param_group({"params": run.model[0].parameters()})
    finish(train(run, [0]))
    assert_same_on_ranks(parameters(run))
