"""Steps under a quorum or mode=async. There is no mean, so p.grad is this rank's own."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from .._error import Error
from ._parameter import listed, receive
from ._replica import Replica, Scaling
from ._requests import wait_all
from ._vote import Ballot


class QuorumReplica(Replica):
    has_means = False
    setting = "quorum"
    _has_stepped = False

    def step(self, closure: Callable[[], float] | None, scaling: Scaling | None) -> float | None:
        with torch.enable_grad():
            loss = closure() if closure else None
        self._prepare()
        self._unscale(scaling)
        for table in self.tables:
            table.decide()
        owns = [gradient.own() for gradient in self.reduction.gradients]
        nonfinite = [
            parameter
            for parameter, own in zip(self.parameters, owns, strict=True)
            if own is not None and not own.isfinite().all()
        ]
        # The others know nothing of this rank's overflow, and may be waiting for its push.
        self._exchange(owns, weight=0 if nonfinite or (scaling and scaling.overflowed) else 1)
        if nonfinite and not scaling:
            raise Error(
                f"the gradient of {listed(nonfinite)} has a NaN or infinity, so nothing was "
                "applied from this rank; catch gradwire.Error to go on, or use a GradScaler",
                "GW_ERR_NONFINITE",
            )
        return loss

    def _prepare(self) -> None:
        assert self.server
        self._search.expire()
        self.wrapped.check_connected(self.parameters)
        if written := [*self._writes.find(), *self.server.changed_state()]:
            raise Error(
                f"the script has changed {listed(written)} or its state, and under {self.setting} "
                "no step waits for an upload; load the model before wrapping it, or call "
                "optimizer.load_state_dict() after loading it"
            )
        self.wrapped.unowned.check_unchanged(self.setting)
        if not self._has_stepped:  # its first push joins whichever step is open by now
            self._has_stepped = True
            self._counter.pull()
            self._read_counter(taken=0)
        self._schedule.catch_up(self.steps, self._last_step)
        self._schedule.check(self._last_step, independent=True)
        self.server.tune()

    def _choose_leader(self) -> bool:
        return min(self._vote.cast(Ballot()), default=-1) == self.job.rank

    def _exchange(self, owns: list[torch.Tensor | None], weight: float) -> None:
        self.leads = self._choose_leader()
        if self.leads:
            self.wrapped.state.save_changed_entries()
        counting = [self._count(wrote=False, weight=1), *self._share()]
        rows = [table.push(weight) for table in self.tables]
        requests = [
            parameter.remote.exchange(
                own if weight else None, parameter.destination(), weight, wait=False
            )
            for parameter, own in zip(self.parameters, owns, strict=True)
        ]
        try:
            late = receive(self.parameters, requests)
        finally:
            self._writes.forget(self.parameters)
            wait_all(counting)
            self._counted()
        if (wait_all(rows) or late) and weight:
            self.dropped_steps += 1
            warnings.warn(
                "this rank's gradient came after the quorum had closed the step, and was dropped; "
                "optimizer.dropped_steps counts these",
                stacklevel=1,
            )


class AsyncReplica(QuorumReplica):
    setting = "mode=async"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._last_step = self._last_step._replace(counting=False)

    def _choose_leader(self) -> bool:
        return True  # each step is one rank's

    def _read_counter(self, taken: int) -> int:
        """As Replica's, but leaves the schedule alone, which follows this rank's own steps."""
        before, (self.steps, last) = self.steps, self._counter.read()
        self._last_step = self._last_step._replace(first_rate=last.first_rate)
        return self.steps - before - taken

    def after_barrier(self) -> None:
        before = self.steps
        super().after_barrier()
        if self.steps == before and not self._writes.find():
            self.download()  # its last pulls may each have come before another rank's push
