"""The names that a script may use and that mean the same on both sides."""

import copy
import ctypes
import io
import pickle
import re

import numpy as np
import torch
import torch.distributed as dist
from prelude import RANK
from torch import nn, optim

from gradwire.torch import DistributedOptimizer, Lion

from . import models
from .probes import Probe

# What the scripts use and this module does not.
IMPORTED = {"copy": copy, "pickle": pickle, "np": np, "Lion": Lion, "Probe": Probe, "rank": RANK}
NUMBER = re.compile(r"-?(?:\d+\.?\d*(?:e[-+]\d+)?|nan|inf)")


def names():
    return vars(models) | vars(optim.lr_scheduler) | globals() | IMPORTED


def noise(p, seed):
    values = torch.randn(p.shape, generator=torch.Generator().manual_seed(seed))
    return torch.empty_like(p).copy_(values)


def through_pointer(tensor):
    memory = ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
    return torch.frombuffer(bytearray(memory), dtype=tensor.dtype)


def through_storage(tensor):
    place = tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(*place)


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file)


def assigned(tensor, index, value):
    tensor[index] = value
    return tensor


def printed(text):
    """The numbers in the text, which may differ by rounding, and the rest, which may not."""
    return torch.tensor([*map(float, NUMBER.findall(text))]), "".join(NUMBER.sub("", text).split())


def owned(optimizer):
    return [p for group in optimizer.param_groups for p in group["params"]]


def state_arrays(optimizer):
    for p in owned(optimizer):
        for value in optimizer.state.get(p, {}).values():
            if isinstance(value, torch.Tensor) and value.ndim:
                yield value


def flat_gradients(parameters):
    """Makes the gradients views of one tensor, and returns that."""
    flat = torch.zeros(sum(p.numel() for p in parameters), dtype=parameters[0].dtype)
    for p, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        p.grad = part.as_strided(p.shape, p.stride())
    return flat


def mean_over_ranks(loss):
    total = loss.detach().clone()
    dist.all_reduce(total)
    return total / dist.get_world_size()


def wrap_a_layer(dtype):
    layer = nn.Linear(2, 2, dtype=dtype)
    return DistributedOptimizer(optim.SGD(layer.parameters()), layer)


class NormalizedSGD(optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    def step(self, closure=None):
        loss = closure() if closure else None
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    velocity = self.state[p].setdefault("velocity", torch.zeros_like(p))
                    velocity.mul_(0.5).add_(p.grad.data / (p.grad.norm() + 0.1))
                    p.data.sub_(velocity * group["lr"])
        return loss


class ClippedAdam(optim.Adam):
    def step(self, closure=None):
        loss = closure() if closure else None
        for p in owned(self):
            if p.grad is not None:
                nn.utils.clip_grad_value_(p, 0.05)
        super().step()
        return loss
