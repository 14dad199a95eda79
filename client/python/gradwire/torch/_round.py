"""Staging gradients during the backward pass.

In a round every tensor of an optimizer is staged once, with a gradient or without, and then applied
or discarded. All have been sent when backward returns, and nothing waits before that. Ranks that
use different parameters therefore never wait for each other in a circle, in a barrier either.
"""

import math
import threading
from collections.abc import Callable
from functools import partial

import torch
from torch.utils.hooks import RemovableHandle

from .._error import Error
from .._native import Request
from ._autograd import after_backward, backward_id, hook_around_adding, uncompiled
from ._gradient import Gradient
from ._parameter import Parameter, listed
from ._requests import wait_all
from ._rules import USE_DDP_HOOK


def _is_finite(grad: torch.Tensor) -> bool:
    return bool(grad.isfinite().all())


class Round:
    def __init__(self, two_phase: bool, idle: Callable[[], list[Request]], alone: bool) -> None:
        """`idle` takes the optimizer's other tensors through a step that changes nothing.

        If `alone`, a step is this rank's gradient only, so p.grad is the script's until step().
        """
        self.two_phase, self._idle, self.alone = two_phase, idle, alone
        self.gradients: list[Gradient] = []
        self.eager = True  # false under no_sync()
        self.weight = 1  # 0 to go through a step of one phase without this rank's gradients
        self.complete = False
        self._begun = self._settled = self._stale = False
        self._backward = -1
        self._closing: list[Request] = []
        self._hooks: list[RemovableHandle] = []
        self._lock = threading.RLock()  # autograd has a thread for each device

    def add(self, gradient: Gradient) -> None:
        self.gradients.append(gradient)
        if not self.alone:
            hooks = partial(self._before_adding, gradient), partial(self._after_adding, gradient)
            self._hooks += hook_around_adding(gradient.value, *hooks)

    def unhook(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _before_adding(self, gradient: Gradient, _: torch.Tensor) -> None:
        if gradient.sent:
            gradient.make_way()

    @uncompiled
    def _after_adding(self, gradient: Gradient, _: torch.Tensor) -> None:
        with self._lock:
            if self.complete:
                self.discard()
            gradient.watch()
            if not self.eager and not self._begun:
                return
            self._begun = True
            if self._backward != (backward := backward_id()):
                self._backward = backward
                after_backward(self._after_backward)
            if gradient.sent:  # reentrant checkpointing adds once for each use
                self._stale = True
            else:
                gradient.send()

    def _after_backward(self) -> None:
        with self._lock:
            if self._begun:
                self.send_rest()

    def send_rest(self) -> None:
        if self._stale:
            self.discard()
        for gradient in self.gradients:
            if not gradient.sent:
                gradient.watch()
                gradient.send()
        self._begun = self.complete = True

    def settle(self, purpose: str) -> None:
        """Waits until the servers hold every mean."""
        if not self.two_phase:
            raise Error(
                f"{purpose} needs the gradients of all trainers, so it cannot go with quorum; "
                "run without quorum"
            )
        if not self._settled:
            self.send_rest()
            self._wait_for_stages()
            self._settled = True

    def _stages(self) -> list[Request]:
        return [gradient.request for gradient in self.gradients if gradient.request is not None]

    def _wait_for_stages(self) -> None:
        closing, self._closing = self._closing, []
        wait_all(closing + self._stages())

    def rescale(self, factor: float) -> None:
        for gradient in self.gradients:
            gradient.rescale(factor)

    def nonfinite(self) -> list[Parameter]:
        """A factor that is not finite comes of a mean that is not, so those are named first."""
        if self.two_phase and math.isfinite(sum(gradient.norm for gradient in self.gradients)):
            return []
        kept = [gradient for gradient in self.gradients if not gradient.dropped]
        if not self.two_phase:
            return [g.parameter for g in kept if g.local is not None and not _is_finite(g.local)]
        means = [g.parameter for g in kept if not math.isfinite(g.parameter.remote.grad_norm)]
        return means or [g.parameter for g in kept if not math.isfinite(g.scale)]

    def judge(self, signing: list[Request], loss_scale: float | None) -> bool:
        """Returns whether a GradScaler skips this step, and raises if it must not be applied."""
        wait_all(signing)
        if self.two_phase or (loss_scale is not None and not self.alone):
            self.settle("GradScaler")
        for gradient in self.gradients:
            gradient.check_unedited()
        if edited := [gradient.parameter for gradient in self.gradients if gradient.edited]:
            raise Error(
                f"the gradient of {listed(edited)} was changed after backward() had sent it, so "
                "nothing was applied. The mean can only be scaled, as by clip_grad_norm_. To edit "
                "each rank's own gradient, run backward() under optimizer.no_sync(); to edit the "
                f"mean, {USE_DDP_HOOK}"
            )
        nonfinite = self.nonfinite()
        if nonfinite and loss_scale is None:
            raise Error(
                f"the gradient of {listed(nonfinite)} has a NaN or infinity, so nothing was "
                "applied from this rank; catch gradwire.Error to go on, or use a GradScaler",
                "GW_ERR_NONFINITE",
            )
        if loss_scale not in (None, 1) and not nonfinite:
            self.rescale(1 / loss_scale)
        return bool(nonfinite)

    def apply(self, pull_all: bool) -> tuple[list[Parameter], list[Request]]:
        """Starts the second phase. Returns the parameters that are being pulled, too."""
        pulled, requests = [], []
        for gradient in self.gradients:
            parameter = gradient.parameter
            if pull_all or not gradient.moves_nothing:
                pulled.append(parameter)
                requests += gradient.apply(parameter.destination())
            else:
                requests += gradient.apply(None)
        self.release()
        return pulled, requests

    def close(self, stepped: bool = False) -> list[Request]:
        """Starts the second phase of a step that is skipped."""
        self.release()
        return [request for gradient in self.gradients for request in gradient.skip(stepped)]

    def discard(self) -> None:
        """Does not wait for this round, since another rank may be discarding another first."""
        if not (self._begun and self.two_phase):
            self.release()
            return
        unsent = [gradient.parameter.remote for gradient in self.gradients if not gradient.sent]
        stages = self._stages() + [remote.stage(None, wait=False) for remote in unsent]
        earlier, self._closing = self._closing, stages + self.close() + self._idle()
        wait_all(earlier)

    def abandon(self) -> None:
        """As discard(), but nothing reads the gradients afterwards."""
        self.discard()
        self._wait_for_stages()

    def forget(self) -> None:
        """For a round that the others have closed."""
        if self._begun and self.two_phase:
            wait_all(self._stages() + self.close(stepped=True))
        self.release()

    def release(self) -> None:
        for gradient in self.gradients:
            if gradient.sent or gradient.shown is not None:
                gradient.release()
        self.complete = self._begun = self._settled = self._stale = False
