"""The modules that wrap a model: DistributedDataParallel (DDP), DataParallel and torch.compile's.

DDP's own averaging is switched off, so that gradients travel once. Its no_sync() and
require_backward_grad_sync still say which backward passes only accumulate.
"""

import weakref
from collections.abc import Callable, Collection

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._error import Error
from ._search import WRAPPER_TYPES, ObjectSearch

# A script may wrap the model after the optimizer, and never show the wrapper to gradwire.
_known: weakref.WeakSet[nn.Module] = weakref.WeakSet(ObjectSearch().find(*WRAPPER_TYPES))
_silenced: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()


def _note(module: nn.Module, name: str, child: nn.Module | None) -> None:
    if isinstance(module, WRAPPER_TYPES):
        _known.add(module)


nn.modules.module.register_module_module_registration_hook(_note)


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
    """The wrappers around one model."""

    def __init__(self) -> None:
        self._is_around: weakref.WeakKeyDictionary[nn.Module, bool] = weakref.WeakKeyDictionary()

    def around(self, model: nn.Module) -> list[nn.Module]:
        """The wrappers that have any of the model's parameters."""
        known = list(_known)
        for wrapper in known:
            if wrapper not in self._is_around:
                shared = set(model.parameters()).intersection(nn.Module.parameters(wrapper))
                self._is_around[wrapper] = bool(shared)
        return [wrapper for wrapper in known if self._is_around[wrapper]]

    def allow_sync(self, model: nn.Module, averaged: Callable[[], set[torch.Tensor]]) -> bool:
        """Whether DDP would average the pass that starts now. It also turns DDP's averaging off.

        `averaged` gives all wrapped models' parameters.
        """
        allowed = True
        for ddp in self.around(model):
            if not isinstance(ddp, DistributedDataParallel) or not hasattr(ddp, "reducer"):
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
