"""Runs one training loop under DistributedDataParallel and on gradwire, and compares the two."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
import torch.distributed as dist
from prelude import RANK
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from gradwire.torch import DistributedOptimizer


def mlp(seed=None):
    """Each rank starts with other values, and must get rank 0's."""
    torch.manual_seed(RANK if seed is None else seed)
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))


def batch(step, *shape, rank=RANK):
    generator = torch.Generator().manual_seed(1000 * step + rank)
    return torch.randn(shape or (5, 6), generator=generator)


def loss_of(model, step, rank=RANK):
    return (model(batch(step, rank=rank)) - 1).square().mean()


def adam(model):
    return torch.optim.Adam(model.parameters(), lr=0.01)


def sgd(model):
    """Unlike Adam, it shows a wrong scale."""
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)


def on_ddp(model, optimizer, **options):
    net = DistributedDataParallel(model, **options)

    def clip(limit):
        return nn.utils.clip_grad_norm_(model.parameters(), limit)

    return SimpleNamespace(net=net, model=model, opt=optimizer, no_sync=net.no_sync, clip=clip)


def on_gradwire(model, optimizer, **_):
    opt = DistributedOptimizer(optimizer, model)
    return SimpleNamespace(
        net=model, model=model, opt=opt, no_sync=opt.no_sync, clip=opt.clip_grad_norm_
    )


def alone(model, optimizer, **_):
    return SimpleNamespace(net=model, model=model, opt=optimizer, no_sync=nullcontext)


def copied(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.detach().clone(), tree)


def assert_close(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def assert_same_on_ranks(tree):
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, copied(tree))
    assert_close(gathered[RANK], gathered[0], 0)


def follows_ddp(loop, model=mlp, optimizer=sgd, tolerance=2e-5, reference=on_ddp, **options):
    """`loop` is a generator. What it yields is compared, with the parameters at that moment."""
    traces = []
    for wrap in (reference, on_gradwire):
        fresh = model()
        run = wrap(fresh, optimizer(fresh), **options)
        traces.append([copied([seen, list(fresh.parameters())]) for seen in loop(run)])
    assert traces[0], "the loop yields nothing"
    assert_close(traces[1], traces[0], tolerance)
    assert_same_on_ranks(list(fresh.parameters()))
    return run


def train(run, steps):
    for step in steps:
        run.opt.zero_grad()
        loss_of(run.net, step).backward()
        run.opt.step()
        yield


def finish(loop):
    for _ in loop:
        pass


def step_by_hand(model, optimizer, step, ranks):
    """One process does the work of all of `ranks`."""
    optimizer.zero_grad()
    (sum(loss_of(model, step, rank) for rank in ranks) / len(ranks)).backward()
    optimizer.step()
