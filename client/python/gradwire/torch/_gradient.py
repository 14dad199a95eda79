"""A parameter's `grad` on this rank: its own gradient, then a proxy for the mean of all."""

import math
import weakref
from typing import Any, NamedTuple

import torch

from .._error import Error
from .._native import Request
from ._autograd import has_other_hooks
from ._checksum import checksums
from ._mean import Layout, Mean
from ._mean_proxy import mean_behind, proxy_for, scale_by, values_of
from ._parameter import Parameter

# After this many steps in a row that read the mean, it is fetched during the backward pass.
_READS_BEFORE_PREFETCH = 2


class Decision(NamedTuple):
    """What step() finds in p.grad. Ranks that decide alike have the same `fingerprint`."""

    scale: float | None  # of the servers' mean; None passes over the parameter
    edited: torch.Tensor | None  # takes the mean's place
    fingerprint: float


PASS_OVER = Decision(None, None, -1.0)


class _Former(NamedTuple):
    """Where autograd's gradient was. If that memory is still alive, the script holds it."""

    storage: "weakref.ref[torch.UntypedStorage]"
    offset: Any
    strides: tuple[int, ...]


class Gradient:
    def __init__(self, parameter: Parameter, always_read: bool = False) -> None:
        self.parameter, self.value = parameter, parameter.value
        self.slot: torch.Tensor | None = None  # where it is sent from; see _flat.py
        self.mean = mean_behind(self.value.grad)  # the latest, at first a former optimizer's
        self.stage: Request | None = None  # the request that staged the latest mean
        self.sent = False  # whether it is staged, in the reduction under way
        self._layout = Layout.of(self.value)
        self._always_read, self._reads = always_read, 0
        self._former: _Former | None = None
        self._shown = self._sparse = self._accumulating = False
        # Tells in a fingerprint how the earlier means that went into this gradient were scaled.
        # It is 0 unless the script accumulates onto a mean; see Mean.dissolve().
        self._carried = self._sent_carried = 0.0

    def _new_mean(self, own: torch.Tensor | None) -> Mean:
        return Mean(self.parameter.remote, self._layout, own, self.stage)

    def _latest(self) -> Mean | None:
        """The latest mean, if p.grad stands for it."""
        mean = mean_behind(self.value.grad)
        return mean if mean is self.mean else None

    # ---- The backward pass ----

    def make_way(self) -> None:
        """Makes p.grad an ordinary tensor or None, for autograd to add to."""
        grad, self._accumulating = self.value.grad, True
        if grad is None:
            self._carried = 0.0
        elif (mean := self._latest()) and mean.is_intact():
            self._carried = math.sqrt(self._sent_carried + 2) * mean.scale
            self.value.grad = self._as_autograd_made(mean.dissolve())
        elif mean_behind(grad):
            self._carried = 0.0
            self.value.grad = self._as_autograd_made(values_of(grad))

    def keep_mean(self, watched: bool) -> None:
        """Before another pass adds to a staged mean: fetches it if the script will see the sum.

        That is so if the pass only accumulates, or if the script has a hook on the parameter.
        """
        if (mean := self._latest()) and (watched or has_other_hooks(self.value)):
            mean.replace(mean.read(track=False))

    def _as_autograd_made(self, values: torch.Tensor) -> torch.Tensor:
        """The values as a sparse tensor if this rank's last gradient was one, else unchanged."""
        return values.to_sparse(1) if self._sparse else values

    def _check(self, own: torch.Tensor) -> None:
        layout = self._layout
        if own.dtype != layout.dtype or own.device != layout.device or own.shape != layout.shape:
            raise Error(
                f"'{self.parameter.name}' was {layout.dtype} {tuple(layout.shape)} on "
                f"{layout.device} when the optimizer was wrapped, and is now {own.dtype} "
                f"{tuple(own.shape)} on {own.device}; move or cast the model first, or use "
                "torch.autocast"
            )

    def own(self) -> torch.Tensor | None:
        """This rank's gradient, for a step that has no mean."""
        self.make_way()
        grad = self.value.grad
        if grad is not None:
            self._check(grad)
        return grad if grad is None else grad.detach().to_dense().contiguous()

    def _copy_out(self, grad: torch.Tensor) -> torch.Tensor:
        self._check(grad)
        busy = self.stage is not None and not self.stage.done()
        own = self._layout.empty(row_major=True) if busy or self.slot is None else self.slot
        self._sparse = grad.is_sparse
        if grad.is_sparse:
            return own.copy_(grad.detach().to_dense())
        self._former = _Former(
            weakref.ref(grad.untyped_storage()), grad.storage_offset(), grad.stride()
        )
        return own.copy_(grad.detach())

    def send(self, weight: float) -> None:
        """Stages this rank's gradient on the servers, and makes p.grad a proxy for the mean."""
        self.make_way()
        grad, self._former, self._accumulating = self.value.grad, None, False
        own = None if grad is None else self._copy_out(grad)
        if self.mean:
            self._reads = self._reads + 1 if self.mean.was_read else 0
            self.mean.own = None
        self.stage = self.parameter.remote.stage(own, weight, wait=False)
        self.mean, self.sent, self._shown = self._new_mean(own), True, False
        self._sent_carried, self._carried = self._carried, 0.0
        if self.value.requires_grad and (
            self._always_read or self._reads >= _READS_BEFORE_PREFETCH
        ):
            self.mean.prefetch()
        if own is not None:
            self._show(self.mean)

    def _show(self, mean: Mean) -> None:
        self.value.grad, self._shown = proxy_for(mean), True

    @property
    def is_as_sent(self) -> bool:
        """Whether nothing has replaced p.grad since send()."""
        return self._latest() is not None if self._shown else self.value.grad is None

    def deliver(self) -> None:
        """Ends a backward pass. It waits for the mean only where a proxy would not do."""
        former, self._former = self._former, None
        if self.mean and former and (storage := former.storage()) is not None:
            held = self.value.new_empty(0).set_(
                storage, former.offset, self._layout.shape, former.strides
            )
            held.copy_(self.mean.read(into=held))
        elif not self._shown and self.value.requires_grad:
            self.show_if_used()
        if self._sparse and (mean := self._latest()):  # a proxy would say that it is dense
            self.value.grad = mean.read().to_sparse(1)

    def show_if_used(self) -> None:
        """Gives p.grad a proxy if another rank used the parameter and this one did not."""
        if self.mean and not self._shown and self.value.grad is None and self.mean.exists:
            self._show(self.mean)

    # ---- The step ----

    def local(self) -> torch.Tensor | None:
        """A copy of this rank's own gradient, as the last backward pass left it."""
        grad = self.value.grad
        if self.mean and not self._accumulating and grad is not None:
            grad = self.mean.own
        return grad if grad is None else grad.detach().clone()

    def rescale(self, factor: float) -> None:
        if self.value.grad is not None:
            scale_by(self.value.grad, factor)

    def decide(self) -> Decision:
        """Compares p.grad with the staged mean: it is that mean scaled, an edit of it, or gone."""
        grad = self.value.grad
        if grad is None:
            return PASS_OVER if self._shown else Decision(1.0, None, 0.0)
        mean = self.mean
        if mean and (
            mean.is_intact() if self._latest() else mean.equals(values_of(grad).to_dense())
        ):
            return Decision(mean.scale, None, mean.scale + math.pi * self._sent_carried)
        edited = values_of(grad).detach().to_dense().contiguous()
        self._check(edited)
        return Decision(1.0, edited, -2.0 - checksums([edited])[0] % 2**52)

    def is_finite(self, decision: Decision) -> bool:
        if decision.edited is not None:
            return bool(decision.edited.isfinite().all())
        return decision.scale is None or self.mean is None or self.mean.finite

    def hand_over(self) -> None:
        """Makes p.grad the mean itself, for an optimizer that runs here."""
        if mean := mean_behind(self.value.grad):
            values = mean.read(track=False)
            self.value.grad = self._as_autograd_made(values) if mean is self.mean else values

    def apply(self, decision: Decision, out: torch.Tensor | None) -> list[Request]:
        remote = self.parameter.remote
        if decision.scale is None:
            discard = remote.discard(wait=False)
            return [discard] if out is None else [discard, remote.pull(out, wait=False)]
        edits = [] if decision.edited is None else [remote.replace_mean(decision.edited, False)]
        return [*edits, remote.apply(decision.scale, out, wait=False)]

    def close(self) -> None:
        self.sent = False
        if self.mean:
            self.mean.close()
