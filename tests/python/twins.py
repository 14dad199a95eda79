"""Runs one training loop under DistributedDataParallel and on gradwire, and compares the two."""

import math
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from prelude import RANK
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gradwire
from gradwire.torch import DistributedOptimizer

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
    ("RMSprop", {"lr": 0.001, "eps": 1e-3}),
    ("RMSprop", {"lr": 0.001, "eps": 1e-2, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]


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


def adamax(model):
    """The servers have no rule for it."""
    return torch.optim.Adamax(model.parameters(), lr=0.01, eps=0.01)


OPTIMIZERS = {"on the servers": sgd, "on the ranks": adamax}


@contextmanager
def calls_of(*methods):
    """Notes these calls on gradwire's tensors, with the parameter's name."""
    calls = []

    def noting(name, method):
        def call(tensor, *args, **options):
            calls.append((name, tensor.name.rpartition("/")[2]))
            return method(tensor, *args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in methods:
            patch.setattr(gradwire.Tensor, name, noting(name, getattr(gradwire.Tensor, name)))
        yield calls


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


def wrapped(optimizer=sgd, model=None):
    model = model or mlp()
    return on_gradwire(model, optimizer(model))


def parameters(run):
    return copied(list(run.model.parameters()))


class Branches(nn.Module):
    """In turn, the ranks take the same branch and different ones. Nobody takes the last."""

    def __init__(self):
        super().__init__()
        self.branches, self.calls = nn.ModuleList(mlp(RANK + 2 * i) for i in range(4)), 0

    def forward(self, x):
        self.calls += 1
        return self.branches[self.calls * (RANK + 1) % 3](x)


def convolutional():
    torch.manual_seed(RANK)
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 3, 3)]
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    model.register_buffer("large", torch.tensor([2**62 + 1 + RANK, -1]))
    model.register_buffer("precise", torch.tensor(math.pi + RANK, dtype=torch.float64))
    model.register_buffer("odd", torch.tensor([-math.inf, math.nan, RANK], dtype=torch.bfloat16))
    model.register_buffer("mask", torch.tensor([[RANK == 0, False], [True, True]]).t())
    return model
