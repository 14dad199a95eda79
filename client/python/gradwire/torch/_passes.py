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
from ._inside_ddp import Wrappers
from ._round import Round
from ._strays import Strays


class Process(Protocol):
    """All of the process's wrapped models."""

    def averaged(self) -> set[torch.Tensor]: ...
    def before_backward(self) -> None: ...


class Passes:
    def __init__(self, model: nn.Module, strays: Strays, process: Process) -> None:
        self._model, self._strays, self._process = weakref.ref(model), strays, process
        self.wrappers = Wrappers()
        self._hooks: dict[Round, list[Accumulation]] = {}
        self._syncing: list[Round] = []  # in the pass under way
        self._backward = -1
        self.follows_step = False
        self._has_synced = False  # in the last pass
        self._lock = threading.RLock()  # autograd has a thread for each device

    def add(self, round: Round, gradients: list[Gradient]) -> None:
        self._hooks.setdefault(round, []).extend(
            Accumulation(
                gradient.value,
                weakly(self._before_adding, gradient),
                weakly(self._after_adding, round, gradient),
            )
            for gradient in gradients
        )

    def remove(self, round: Round) -> None:
        for hook in self._hooks.pop(round, []):
            hook.remove()
        self._syncing = []

    def begin(self) -> None:
        """Autograd has reached one of the model's parameters."""
        with self._lock:
            if self._backward == (backward := backward_id()):
                return
            self._backward = backward
            model = self._model()
            allowed = model is not None and self.wrappers.allow_sync(model, self._process.averaged)
            allowed &= bool(getattr(model, "require_backward_grad_sync", True))
            for round in self._hooks:
                for gradient in round.gradients if round.complete else ():
                    gradient.keep_mean(watched=not (allowed and round.syncing))
            rounds = self._reopen()
            if self.follows_step:  # later passes may see parameters that are moved for a moment
                self.follows_step = False
                self._process.before_backward()
            self._syncing = [round for round in rounds if allowed and round.syncing]
            self._has_synced = len(self._syncing) == len(rounds)
            after_backward(self._end)

    def _reopen(self) -> list[Round]:
        """A round that has begun and is not complete belongs to a pass around this one."""
        rounds = [round for round in self._hooks if round.trains]
        for round in rounds:
            if round.complete or not round.begun:
                round.reopen()
        return rounds

    def _before_adding(self, gradient: Gradient) -> None:
        self.begin()
        if gradient.sent:
            gradient.make_way()

    def _after_adding(self, round: Round, gradient: Gradient) -> None:
        with self._lock:
            if round in self._syncing and not gradient.sent:
                round.send(gradient)

    def _end(self) -> None:
        with self._lock:
            rounds, self._syncing = self._syncing, []
            if rounds:
                self._finish(rounds)

    def _finish(self, rounds: list[Round]) -> None:
        for round in rounds:
            round.send_rest()
        self._strays.average()
        for round in rounds:
            round.deliver()

    def complete(self, round: Round) -> None:
        """For step(), when no backward pass has sent the gradients."""
        if round.complete:
            return
        by_hand = not self._has_synced and any(g.value.grad is not None for g in round.gradients)
        if by_hand or not round.trains:
            round.send_rest()
            round.deliver()
        else:  # this rank may have had no batch, while the others made a pass
            self._finish(self._reopen())
