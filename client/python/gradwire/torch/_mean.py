"""The mean of all ranks' gradients for one parameter, which the servers hold until step().

The servers report its norm when it is staged, and take a scale with the step, so clipping moves no
values. For everything else the values are fetched, after which the script can change them by any
route. Their checksum then tells whether they still are the servers' mean, scaled.

Whether a rank has fetched never changes a result: norms and scales take the same way, with the same
bits, as on a rank that has not. So a script may read p.grad on one rank only.
"""

import math
import weakref
from typing import NamedTuple

import torch

from .._error import Error
from .._native import Request
from .._tensor import Tensor
from ._checksum import checksums
from ._requests import wait_all

_LARGEST_SCALE = 1e9  # well within what the servers take


class Layout(NamedTuple):
    """The shape, type and place of a parameter, and so of its gradient."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    contiguous: bool

    @classmethod
    def of(cls, value: torch.Tensor) -> "Layout":
        dense = torch.empty_like(value, device="meta")
        return cls(value.shape, dense.stride(), value.dtype, value.device, dense.is_contiguous())

    def empty(self, row_major: bool = False) -> torch.Tensor:
        with torch.inference_mode(False):  # autograd may add to it later
            if row_major:
                return torch.empty(self.shape, dtype=self.dtype, device=self.device)
            return torch.empty_strided(
                self.shape, self.strides, dtype=self.dtype, device=self.device
            )


class Mean:
    def __init__(
        self, remote: Tensor, layout: Layout, own: torch.Tensor | None, stage: Request | None
    ) -> None:
        """`own` is what this rank has staged: None if it did not use the parameter."""
        self.remote, self.layout, self.own = remote, layout, own
        self.scale = 1.0
        self.values: torch.Tensor | None = None  # once the script has them
        self.was_read = False
        self.is_rounded = False  # to a narrower type, so that the servers' norm is not its own
        self.lost = False  # the others closed the step before this replacement could fetch
        self.viewers: list[weakref.ref[torch.Tensor]] = []  # the tensors that stand for it
        self._stage = stage
        self._norm: float | None = None
        self._exists = False
        self._factors: list[float] = []
        self._pull: tuple[Request, torch.Tensor] | None = None
        self._checksum: int | None = None  # None once `values` are the script's own
        self._staged = True

    # ---- What the servers say of it ----

    def settle(self) -> None:
        """Waits until the servers hold the mean, and takes its norm."""
        if self._norm is None and self._stage is not None:
            wait_all([self._stage])
            self._norm, self._exists = self.remote.grad_norm, self.remote.has_mean

    @property
    def exists(self) -> bool:
        """Whether any rank had a gradient."""
        self.settle()
        return self._exists

    @property
    def unscaled_norm(self) -> float:
        self.settle()
        return self._norm or 0.0

    @property
    def finite(self) -> bool:
        return math.isfinite(self.unscaled_norm * self.scale)

    def norm(self) -> float:
        return self.unscaled_norm * abs(self.scale)

    def close(self) -> None:
        """Notes that the servers are about to forget the mean, so it can no longer be fetched."""
        self._staged, self._pull = False, None

    @property
    def is_gone(self) -> bool:
        return not self._staged and self.values is None

    @property
    def is_viewed(self) -> bool:
        return any(viewer() is not None for viewer in self.viewers)

    # ---- Its values ----

    def prefetch(self) -> None:
        if self._pull is None and self.values is None and self._staged:
            landing = self.layout.empty(row_major=True)
            self._pull = self.remote.pull_mean(landing, wait=False), landing

    def _fetch(self) -> torch.Tensor:
        self.settle()
        self.prefetch()
        if self._pull is None:
            raise Error(
                f"the mean gradient of '{self.remote.name}' left the servers with step(), and this "
                "rank had not fetched it; read it before step(), which keeps it readable afterwards"
            )
        (request, landing), self._pull = self._pull, None
        if wait_all([request]):
            self.lost = True
            landing.zero_()
        return landing

    def read(self, into: torch.Tensor | None = None, track: bool = True) -> torch.Tensor:
        """The scaled mean, which is fetched on the first call.

        Without `track`, the values are the caller's to keep, and no longer the servers' mean.
        """
        self.was_read |= self.values is None or self._checksum is not None
        if self.values is None:
            values = self._fetch()
            if into is not None or not self.layout.contiguous:
                values = (self.layout.empty() if into is None else into).copy_(values)
            for factor in self._factors:
                values.mul_(factor)
            self.values = values
            self._checksum = checksums([values])[0] if track else None
        return self.values

    def keep(self) -> None:
        """Fetches the values in case the script reads them later, and counts no read."""
        was_read = self.was_read
        self.read()
        self.was_read = was_read

    def is_intact(self) -> bool:
        """Whether it is the servers' mean times `scale`."""
        return self.values is None or self.equals(self.values)

    def equals(self, values: torch.Tensor) -> bool:
        """Whether these are the values that were fetched, times `scale`."""
        return self._checksum is not None and checksums([values])[0] == self._checksum

    def takes_factor(self, factor: float) -> bool:
        """Whether multiply() may be given it. After the step, no scale goes to the servers."""
        return not (self._staged and (factor < 0 or factor * self.scale > _LARGEST_SCALE))

    def multiply(self, factor: float) -> None:
        if factor == 1:
            return
        intact = self.is_intact()
        self.scale *= factor
        if self.values is None:
            self._factors.append(factor)
        else:
            self.values.detach().mul_(factor)
            self._checksum = checksums([self.values])[0] if intact else None

    def zero(self) -> None:
        self.replace((self.layout.empty() if self.values is None else self.values).zero_())

    def replace(self, values: torch.Tensor) -> None:
        self.values, self._checksum, self._pull = values, None, None

    def dissolve(self) -> torch.Tensor:
        """Turns an intact mean into this rank's share of it, for autograd to add to.

        The mean of the ranks' sums is then this mean plus that of what they add.
        """
        share = self.layout.empty() if self.values is None else self.values.detach()
        if self.own is None:
            share.zero_()
        else:
            torch.mul(self.own, self.scale, out=share)
        self.replace(share)
        return share
