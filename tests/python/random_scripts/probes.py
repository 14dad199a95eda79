"""Gradients as arguments of the operations in OpInfo, the database behind torch's own tests."""

import functools
import itertools
import random
import sys
import unittest
from types import SimpleNamespace

import numpy as np
import torch
import torch.distributed as dist
from prelude import RANK, gradwire
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

# The database imports this package only for a base class of its test cases.
sys.modules.setdefault("expecttest", SimpleNamespace(TestCase=unittest.TestCase))
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402

# These show memory that is uninitialized or outside their argument, resize it, or need a GPU.
UNFIT = ("empty", "as_strided", "resize", "jiterator")
OPERATIONS = {
    op.full_name: op
    for op in op_db
    if torch.float32 in op.supported_dtypes("cpu")
    and not op.has_nondeterministic_output
    and not any(word in op.name for word in UNFIT)
}


def seed_everything():
    torch.default_generator.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


@functools.cache
def samples(name):
    """The operation's first samples, each as a flat list of arguments and its structure."""
    op = OPERATIONS[name]
    seed_everything()
    made = itertools.islice(op.sample_inputs_func(op, "cpu", torch.float32, False), 12)
    return [tree_flatten(((s.input, *s.args), s.kwargs)) for s in made]


def can_be_gradient(value):
    dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    fits = dense and value.dtype == torch.float32 and 0 < value.numel() <= 200
    return fits and bool((value.abs() < 100).all())


class Probe(nn.Module):
    """A parameter whose mean gradient is one argument of one sample of an operation."""

    def __init__(self, name, sample, argument):
        super().__init__()
        self.op, self.argument = OPERATIONS[name], argument
        self.arguments, self.structure = samples(name)[sample]
        self.mean = self.arguments[argument].contiguous()
        self.weight = nn.Parameter(torch.zeros(self.mean.shape))

    def forward(self):
        share = RANK + 1 - (dist.get_world_size() - 1) / 2  # whose mean is 1
        term = (self.weight * self.mean * share).sum()
        return term - term.detach()

    def call(self, function, grad):
        arguments = tree_map_only(torch.Tensor, torch.clone, self.arguments)
        arguments[self.argument] = grad
        args, kwargs = tree_unflatten(arguments, self.structure)
        seed_everything()
        return function(*args, **kwargs)

    def attempt(self, function):
        """An edited gradient may be outside the operation's domain, but then on both sides."""
        try:
            return self.call(function, self.weight.grad)
        except gradwire.Error:
            raise
        except (RuntimeError, ValueError) as error:
            return type(error).__name__

    def read(self):
        return self.attempt(self.op.op)

    def edit(self):
        self.attempt(self.op.inplace_variant)
        self.weight.grad.nan_to_num_(0, 1, -1).clamp_(-9, 9)

    def only_reads(self):
        grad = self.mean.clone()
        try:
            self.call(self.op.op, grad)
        except (RuntimeError, ValueError):
            return False
        return torch.equal(grad, self.mean)

    def can_edit(self):
        if not self.op.inplace_variant or self.argument:
            return False
        grad = self.mean.clone()
        try:
            self.call(self.op.inplace_variant, grad)
        except (RuntimeError, TypeError, ValueError):
            return False
        return (grad.shape, grad.stride()) == (self.mean.shape, self.mean.stride())


def draw_probe(dice):
    """Returns the arguments of a Probe."""
    while True:
        name = dice.choice(list(OPERATIONS))
        places = [
            (name, sample, argument)
            for sample, (arguments, _) in enumerate(samples(name))
            for argument, value in enumerate(arguments)
            if can_be_gradient(value)
        ]
        if places and Probe(*(place := dice.choice(places))).only_reads():
            return place
