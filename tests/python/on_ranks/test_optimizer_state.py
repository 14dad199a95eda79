"""The optimizer's state, and models that are loaded after the wrapping."""

import copy
import io
import pickle

import pytest
import torch
from prelude import RANK, fails
from ranks import on_ranks
from torch import nn, optim
from twins import (
    RULES,
    adam,
    assert_close,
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
