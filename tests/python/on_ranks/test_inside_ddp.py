"""A model that is wrapped in DistributedDataParallel as well."""

from contextlib import contextmanager

import pytest
from prelude import fails
from ranks import on_ranks
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from twins import assert_close, copied, loss_of, mlp, on_ddp, parameters, sgd

from gradwire.torch import DistributedOptimizer


@contextmanager
def flag_off(owner):
    owner.require_backward_grad_sync = False
    yield
    owner.require_backward_grad_sync = True


def accumulate(net, optimizer, quietly):
    seen = []
    for step in range(0, 8, 2):
        optimizer.zero_grad()
        with quietly():
            loss_of(net, step).backward()
        seen.append([p.grad.clone() for p in net.parameters()])
        loss_of(net, step + 1).backward()
        seen.append(nn.utils.clip_grad_norm_(net.parameters(), 0.5))
        optimizer.step()
    return [seen, copied(list(net.parameters()))]


def expected():
    run = on_ddp(model := mlp(), sgd(model))
    return accumulate(run.net, run.opt, run.no_sync)


def wrap_both(order, **options):
    model = mlp()
    if order == "ddp last":
        optimizer = DistributedOptimizer(sgd(model), model)
        return DistributedDataParallel(model, **options), optimizer
    ddp = DistributedDataParallel(model, **options)
    return ddp, DistributedOptimizer(sgd(model), ddp if order == "given ddp" else model)


@pytest.mark.parametrize("order", ["given ddp", "given the module", "ddp last"])
@pytest.mark.parametrize("quiet", ["ddp", "optimizer", "flag on ddp", "flag on optimizer"])
@on_ranks
def test_it_trains_alike_and_ddp_sends_nothing(order, quiet):
    (ddp, optimizer), buckets = wrap_both(order), []
    ddp.register_comm_hook(None, lambda _, bucket: buckets.append(bucket))
    owner = ddp if quiet.endswith("ddp") else optimizer
    quietly = (lambda: flag_off(owner)) if quiet.startswith("flag") else owner.no_sync
    assert_close(accumulate(ddp, optimizer, quietly), expected())
    assert not buckets
    assert optimizer._replica.parameters[0].name.rpartition("/")[2] == "0.weight"
    assert optimizer._replica.parameters[0].remote.step == 4


@pytest.mark.parametrize(
    "option", ["find_unused_parameters", "gradient_as_bucket_view", "static_graph"]
)
@pytest.mark.parametrize("order", ["given ddp", "ddp last"])
@on_ranks
def test_ddps_options_change_nothing(option, order):
    ddp, optimizer = wrap_both(order, **{option: True})
    assert_close(accumulate(ddp, optimizer, optimizer.no_sync), expected())


@on_ranks
def test_the_flag_may_be_set_on_a_model_that_was_once_ddp():
    optimizer = DistributedOptimizer(sgd(model := mlp()), model)
    assert_close(accumulate(model, optimizer, lambda: flag_off(model)), expected())


@on_ranks
def test_ddp_around_more_than_the_model_and_join_are_refused():
    run = on_ddp(nn.Sequential(model := mlp(), nn.Linear(3, 3)), None)
    optimizer, before = DistributedOptimizer(sgd(model), model), parameters(run)
    with fails("INVALID", "'1.weight'", "whole of DDP's model"):
        loss_of(run.net, 0).backward()
    assert_close(parameters(run), before, 0)
    ddp, optimizer = wrap_both("given ddp")
    with fails("INVALID", "join()", "barrier()"), ddp.join():
        loss_of(ddp, 0).backward()
    optimizer.close()
