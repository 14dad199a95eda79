"""What DistributedOptimizer refuses, and what it advises."""

import torch
from prelude import fails
from ranks import on_ranks
from torch import nn, optim
from twins import mlp, sgd, wrapped

from gradwire.torch import DistributedOptimizer


class Preset(optim.AdamW):
    def __init__(self, values):
        super().__init__(values, lr=0.01)


@on_ranks
def test_what_the_servers_cannot_do_is_refused_by_name():
    model, double, lazy = mlp(), mlp().double(), nn.LazyLinear(3)
    for optimizer, its_model, *words in [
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
def test_a_model_that_is_rebuilt_or_cast_after_wrapping_gets_advice_that_works():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    opt = DistributedOptimizer(sgd(model), model)
    model[1] = nn.Linear(4, 3)
    with fails("INVALID", "'1.weight' has replaced", "new optimizer"):
        opt.add_param_group({"params": model[1].parameters()})
    opt, before = DistributedOptimizer(sgd(model), model), model[1].bias.clone()
    model(torch.ones(4)).sum().backward()
    opt.step()
    assert (model[1].bias < before).all()
    opt.zero_grad()
    model.bfloat16()
    with fails("INVALID", "was torch.float32", "cast the model first"):
        model(torch.ones(4, dtype=torch.bfloat16)).sum().backward()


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
