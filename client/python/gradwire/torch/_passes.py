"""A model's backward passes.

As under DistributedDataParallel, a pass that reaches any of the model's parameters averages all
of them, whichever optimizer has them. So ranks may take different branches.
"""

import threading
import weakref
from typing import Protocol

import torch
from torch import nn

from ._autograd import Accumulation, after_backward, backward_id, weakly
from ._gradient import Gradient
from ._reduction import Reduction
from ._unowned import UnownedParameters
from ._wrappers import Wrappers


class Process(Protocol):
    """What a backward pass needs of _registry.Registry, which knows all wrapped models."""

    def averaged(self) -> set[torch.Tensor]: ...
    def before_backward(self) -> None: ...


class Passes:
    def __init__(self, model: nn.Module, unowned: UnownedParameters, process: Process) -> None:
        self._model, self._unowned, self._process = weakref.ref(model), unowned, process
        self.wrappers = Wrappers()
        self._hooks: dict[Reduction, list[Accumulation]] = {}
        self._syncing: list[Reduction] = []  # in the pass under way
        self._backward = -1
        self.follows_step = False  # no backward pass has begun since the last step()
        self._has_synced = False  # in the last pass
        self._lock = threading.RLock()  # autograd has a thread for each device

    def add(self, reduction: Reduction, gradients: list[Gradient]) -> None:
        self._hooks.setdefault(reduction, []).extend(
            Accumulation(
                gradient.value,
                weakly(self._before_adding, gradient),
                weakly(self._after_adding, reduction, gradient),
            )
            for gradient in gradients
        )

    def remove(self, reduction: Reduction) -> None:
        for hook in self._hooks.pop(reduction, []):
            hook.remove()
        self._syncing = []

    def begin(self) -> None:
        """Starts a backward pass, when autograd reaches the first of the model's parameters."""
        with self._lock:
            if self._backward == (backward := backward_id()):
                return
            self._backward = backward
            model = self._model()
            allowed = model is not None and self.wrappers.allow_sync(model, self._process.averaged)
            allowed &= bool(getattr(model, "require_backward_grad_sync", True))
            for reduction in self._hooks:
                for gradient in reduction.gradients if reduction.complete else ():
                    gradient.keep_mean(watched=not (allowed and reduction.syncing))
            reductions = self._reopen()
            if self.follows_step:  # later passes may see parameters that are moved for a moment
                self.follows_step = False
                self._process.before_backward()
            self._syncing = [reduction for reduction in reductions if allowed and reduction.syncing]
            self._has_synced = len(self._syncing) == len(reductions)
            after_backward(self._end)

    def _reopen(self) -> list[Reduction]:
        """Discards what an earlier pass has staged, and returns the reductions that train.

        A reduction that has begun and is not complete belongs to a pass around this one, and stays.
        """
        reductions = [reduction for reduction in self._hooks if reduction.trains]
        for reduction in reductions:
            if reduction.complete or not reduction.begun:
                reduction.reopen()
        return reductions

    def _before_adding(self, gradient: Gradient) -> None:
        self.begin()
        if gradient.sent:
            gradient.make_way()

    def _after_adding(self, reduction: Reduction, gradient: Gradient) -> None:
        with self._lock:
            if reduction in self._syncing and not gradient.sent:
                reduction.send(gradient)

    def _end(self) -> None:
        with self._lock:
            reductions, self._syncing = self._syncing, []
            if reductions:
                self._finish(reductions)

    def _finish(self, reductions: list[Reduction]) -> None:
        for reduction in reductions:
            reduction.send_rest()
        self._unowned.average()
        for reduction in reductions:
            reduction.deliver()

    def complete(self, reduction: Reduction) -> None:
        """Sends the gradients for step(), if no backward pass has done so."""
        if reduction.complete:
            return
        # The script has assigned them, or made them under no_sync().
        has_unsent_grads = not self._has_synced and any(
            g.value.grad is not None for g in reduction.gradients
        )
        if has_unsent_grads or not reduction.trains:
            reduction.send_rest()
            reduction.deliver()
        else:  # this rank may have had no batch, while the others made a pass
            self._finish(self._reopen())
