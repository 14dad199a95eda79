"""A model that is wrapped in DistributedDataParallel as well.

DDP's own averaging is switched off, so that gradients travel once. Its no_sync() and
require_backward_grad_sync still say which backward passes only accumulate.
"""

import gc
import weakref
from collections.abc import Callable, Collection

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._error import Error

# A script may wrap the model in DDP after the optimizer, and never show it to gradwire.
_known: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()
_silenced: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()


def _note(module: nn.Module, name: str, child: nn.Module | None) -> None:
    if isinstance(module, DistributedDataParallel):
        _known.add(module)


nn.modules.module.register_module_module_registration_hook(_note)
if torch.distributed.is_available() and torch.distributed.is_initialized():
    _known.update(o for o in gc.get_objects() if issubclass(type(o), DistributedDataParallel))


def _silence(ddp: DistributedDataParallel, averaged: Collection[torch.Tensor]) -> None:
    for name, value in ddp.module.named_parameters():
        if value.requires_grad and value not in averaged:
            raise Error(
                f"DistributedDataParallel also has '{name}', which is outside the model that "
                "DistributedOptimizer was given; give it the whole of DDP's model"
            )
    ddp._remove_autograd_hooks()  # type: ignore[no-untyped-call]
    for hook in ddp._accum_grad_hooks:  # what torch.compile has DDP use instead
        hook.remove()
    _silenced.add(ddp)


class Wrappers:
    """Those around one model."""

    def __init__(self) -> None:
        self._is_around: weakref.WeakKeyDictionary[DistributedDataParallel, bool]
        self._is_around = weakref.WeakKeyDictionary()

    def allow_sync(self, model: nn.Module, averaged: Callable[[], set[torch.Tensor]]) -> bool:
        """At the start of a backward pass. `averaged` gives all wrapped models' parameters."""
        allowed = True
        for ddp in list(_known):
            if ddp not in self._is_around:
                self._is_around[ddp] = not set(model.parameters()).isdisjoint(ddp.parameters())
            if not self._is_around[ddp] or not hasattr(ddp, "reducer"):
                continue
            if ddp._join_config.enable:
                raise Error(
                    "DDP's join() cannot go with DistributedOptimizer, whose steps go on without a "
                    "rank that has run out of data; call optimizer.job.barrier() there instead"
                )
            if ddp not in _silenced:
                _silence(ddp, averaged())
            # DDP decides in the forward pass, and the second flag is what it decided.
            allowed &= ddp.require_backward_grad_sync or ddp.require_forward_param_sync
        return allowed
