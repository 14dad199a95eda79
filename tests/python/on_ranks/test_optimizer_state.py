"""The optimizer's state, and models that are loaded after the wrapping."""

import copy
import io
import pickle
from collections import defaultdict

import pytest
import torch
from prelude import RANK, fails
from ranks import on_ranks
from torch import nn, optim
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from twins import (
    OPTIMIZERS,
    RULES,
    adam,
    assert_close,
    calls_of,
    copied,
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

from gradwire.torch import DistributedOptimizer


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


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@on_ranks
def test_a_write_that_leaves_no_mark_is_kept(optimizer):
    def loop(run):
        for step in range(8):
            if step == 5:
                run.model[2].weight.data[3, 1] = step
            if step == 6:
                array = run.model[0].weight.detach().numpy()
                array[[1, 2]] = array[[2, 1]]
            yield from train(run, [step])

    follows_ddp(loop, optimizer=OPTIMIZERS[optimizer])


@on_ranks
def test_a_write_moves_only_the_parameters_that_it_changed():
    run = wrapped()
    with calls_of("stage", "write") as calls:
        for step in range(3):
            with torch.no_grad():
                for p in run.model.parameters():
                    p.clamp_(-100, 100)
                run.model[2].bias[0] += step == 1
            finish(train(run, [step]))
    assert [call for call in calls if call[0] == "write"] == [("write", "2.bias")]
    assert len(calls) == 3 * 6 + 1


@on_ranks
def test_only_the_elements_that_are_written_lose_their_master_copy():
    model = nn.ParameterList([torch.ones(40, dtype=torch.bfloat16)])
    opt = DistributedOptimizer(optim.SGD(model.parameters(), lr=2**-13), model)
    for step in range(16):
        opt.zero_grad()
        model[0].data[0] = step
        model[0].sum().backward()
        opt.step()
    assert opt.state[model[0]]["master"].tolist() == [15 - 2**-13] + [1 - 2**-9] * 39


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@on_ranks
def test_the_lowest_rank_that_changed_a_parameter_supplies_it(optimizer):
    run = wrapped(OPTIMIZERS[optimizer])
    finish(train(run, [0]))
    run.opt.zero_grad()
    run.model[0].requires_grad_(False)
    for loaders in ([1], [0, 1]):
        if RANK in loaders:
            run.model.load_state_dict(mlp(7 + RANK).state_dict())
        run.opt.step()
        assert_close(parameters(run), list(mlp(7 + loaders[0]).parameters()), 0)
    nn.init.zeros_(run.model[2 * RANK].weight)
    run.opt.step()
    assert [bool(run.model[i].weight.any()) for i in (0, 2, 4)] == [False, False, True]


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
    with pytest.raises(TypeError, match="state_dict"):
        pickle.dumps(run.opt)


STATE_EDITS = {
    "zero": lambda opt, p: [state["exp_avg"].zero_() for state in opt.state.values()],
    "assign": lambda opt, p: opt.state[p].update(exp_avg_sq=torch.ones_like(p)),
    "delete": lambda opt, p: opt.state.pop(p),
    "clear": lambda opt, p: opt.state.clear(),
    "replace": lambda opt, p: setattr(opt, "state", defaultdict(dict)),
}


@pytest.mark.parametrize("edit", STATE_EDITS)
@on_ranks
def test_the_state_attribute_can_be_read_and_edited(edit):
    def loop(run):
        weight = run.model[2].weight
        yield len(run.opt.state), weight in run.opt.state
        yield from train(run, range(2))
        yield len(run.opt.state), copied(run.opt.state[weight]) if RANK else None
        STATE_EDITS[edit](run.opt, weight)
        yield from train(run, range(2))
        yield run.opt.state_dict()["state"]

    follows_ddp(loop, optimizer=adam)


@on_ranks
def test_a_state_tensor_that_the_script_keeps_stays_the_state():
    def loop(run):
        finish(train(run, [0]))
        momentum = run.opt.state[run.model[0].bias]["momentum_buffer"]
        for _ in train(run, range(3)):
            yield momentum.mul_(0.5).clone()

    follows_ddp(loop)


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
@on_ranks
def test_reading_through_distributed_checkpoint_on_one_rank_takes_no_step(kind):
    def make(model):
        return getattr(optim, kind)(model.parameters(), lr=0.01)

    run, fresh, twin = wrapped(make), wrapped(make), mlp(0)
    plain = make(twin)
    for step in range(3):
        if RANK == 0:
            get_optimizer_state_dict(run.model, run.opt)
        finish(train(run, [step]))
        run.opt.zero_grad()
        step_by_hand(twin, plain, step, [0, 1])
    saved = get_optimizer_state_dict(run.model, run.opt)
    assert_close(saved["state"], get_optimizer_state_dict(twin, plain)["state"])
    # What is loaded goes into the tensors of a fresh optimizer's dictionary, so it needs them all.
    blank = get_optimizer_state_dict(fresh.model, fresh.opt)
    assert {k: set(v) for k, v in blank["state"].items()} == {
        k: set(v) for k, v in saved["state"].items()
    }
    fresh.model.load_state_dict(run.model.state_dict())
    set_optimizer_state_dict(fresh.model, fresh.opt, saved)
    finish(train(fresh, [3]))
    step_by_hand(twin, plain, 3, [0, 1])
    assert_close(parameters(fresh), list(twin.parameters()))
    assert (run.opt.steps, fresh.opt.steps) == (3, 1)


@on_ranks
def test_state_that_was_edited_before_any_step_reaches_the_servers():
    def adagrad(model):
        optimizer = optim.Adagrad(model.parameters(), lr=0.1)
        for state in optimizer.state.values():
            state["sum"].fill_(2)
        return optimizer

    follows_ddp(lambda run: train(run, range(2)), optimizer=adagrad)


@on_ranks
def test_gradients_stay_the_mean_when_a_new_optimizer_takes_over():
    def loop(run):
        loss_of(run.net, 0).backward()
        kept = run.model[0].weight.grad[:2]
        run.opt.step()
        fresh = optim.SGD(run.model.parameters(), lr=0.1)
        run.opt = DistributedOptimizer(fresh, run.model) if run.net is run.model else fresh
        yield kept, [p.grad.norm() for p in run.model.parameters()]
        loss_of(run.net, 1).backward()
        run.opt.step()
        yield

    follows_ddp(loop)
