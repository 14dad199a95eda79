"""A table's gradient, from a lookup to step(). The rows live as long as the anchor's `grad`."""

import math
import weakref
from typing import Any

import torch

from .._error import Error
from .._native import Request
from ._anchor import Anchor
from ._autograd import Accumulation, backward_id, weakly
from ._gradient import Decision, Gradient
from ._mean import Mean
from ._mean_proxy import values_of
from ._prefetch import Prefetches

_Piece = tuple[torch.Tensor, torch.Tensor]  # ids, and their gradients

# Each RowGradient by the id of its anchor, for as long as its model lives. A copy has none.
_bound: "weakref.WeakValueDictionary[int, RowGradient]" = weakref.WeakValueDictionary()


def rows_of(anchor: torch.Tensor) -> "RowGradient":
    if (rows := _bound.get(id(anchor))) is None:
        raise Error(
            "this embedding has no table yet; give its parameters() to an optimizer, and wrap that "
            "with a model that holds it in DistributedOptimizer. A copy of it has no table either"
        )
    return rows


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, anchor: torch.Tensor, owner: "RowGradient", ids: torch.Tensor, create: bool
    ) -> torch.Tensor:
        ctx.owner, ctx.ids = owner, ids
        return owner.read(ids, create).to(anchor)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        return ctx.owner.receive(ctx.ids, grads[0]), None, None, None


class _Mark(Mean):
    """An anchor's gradient, which has no norm. If nothing was staged, it is this rank's own."""

    table_name: str

    def norm(self) -> float:
        raise Error(
            f"'{self.table_name}' is a table, and the servers have no norm of its gradient; "
            "give torch.nn.utils.clip_grad_norm_ only the dense parameters"
        )

    @property
    def unscaled_norm(self) -> float:
        return super().unscaled_norm if self._stage else float(self._fetch())

    def _fetch(self) -> torch.Tensor:
        mark = self.layout.empty()
        return mark.zero_() if self.own is None else mark.copy_(self.own)

    def prefetch(self) -> None:
        pass


class RowGradient(Gradient):
    def __init__(self, anchor: Anchor, staged: bool) -> None:
        """Unless the anchor is `staged`, p.grad stands for this rank's own rows."""
        super().__init__(anchor)
        self._staged = staged
        self.table, self.prefetches = anchor.table, Prefetches(anchor.table)
        self.in_step = False
        self._arriving: dict[int, list[_Piece]] = {}  # by backward pass
        self._pieces: list[_Piece] = []
        self._mark = 0.0  # the anchor's gradient, as autograd left it
        self._tampered = False
        _bound[id(self.value)] = self
        self._hooks = Accumulation(self.value, weakly(self.make_way), weakly(self._after_adding))

    # ---- Forward and backward ----

    def look_up(self, ids: torch.Tensor, training: bool) -> torch.Tensor:
        learns = torch.is_grad_enabled() and self.value.requires_grad
        self.in_step |= learns and training
        apply: Any = _Lookup.apply
        rows: torch.Tensor = apply(self.value, self, ids, learns and training)
        return rows

    def read(self, ids: torch.Tensor, create: bool) -> torch.Tensor:
        request = self.prefetches.take(ids)
        if request is None:
            request = (self.table.pull if create else self.table.peek)(ids, wait=False)
        try:
            rows: torch.Tensor = request.wait()
        except Error as error:
            if not create or error.status != "GW_ERR_LIMIT":
                raise
            # step() reports a full table. To raise here would stop the rows that exist training.
            rows = self.table.peek(ids)
        return rows

    def receive(self, ids: torch.Tensor, grads: torch.Tensor) -> torch.Tensor:
        """Keeps the rows' gradients, and returns the anchor's: 1, or NaN if any is not finite."""
        own = torch.empty(grads.shape, dtype=torch.float32, device="cpu").copy_(grads.detach())
        self._arriving.setdefault(backward_id(), []).append((ids, own))
        finite = not own.numel() or all(map(math.isfinite, own.aminmax()))
        return torch.full_like(self.value, 1 if finite else math.nan)

    def _new_mean(self, own: torch.Tensor | None) -> Mean:
        mark = _Mark(self.parameter.remote, self._layout, own, self.stage)
        mark.table_name = self.table.name
        return mark

    def _after_adding(self) -> None:
        """Accepts this pass's rows. Under torch.autograd.grad() it is not called, so none count."""
        self._pieces += self._arriving.pop(backward_id(), [])
        self._mark = self._current_mark()
        if not self._staged and self.value.grad is not None:
            self.mean = self._new_mean(self.value.grad)
            self._show(self.mean)

    def _current_mark(self) -> float:
        return 0.0 if self.value.grad is None else float(values_of(self.value.grad))

    def _follow_script(self) -> float:
        """Returns the factor by which the script has scaled the anchor's gradient.

        zero_grad() shows only there, whichever object the script calls it on.
        """
        if (mean := self._latest()) and mean.is_intact():
            return mean.scale
        mark = self._current_mark()
        if mark == 0:
            self._pieces, self._mark, self._tampered = [], 0.0, False
        elif math.isfinite(self._mark) and mark != self._mark:
            self._tampered = True
        return 1.0

    def make_way(self) -> None:
        if (factor := self._follow_script()) != 1:
            self._pieces = [(ids, grads * factor) for ids, grads in self._pieces]
        super().make_way()
        self._mark = self._current_mark()

    # ---- The step ----

    def decide(self) -> Decision:
        self._follow_script()
        if self._tampered:
            raise Error(
                f"the script has changed the gradient of '{self.parameter.name}', which only "
                "stands for that of the table's rows, so nothing was applied; leave it out of "
                "such edits, and scale the loss instead"
            )
        return super().decide()

    def _gather(self) -> _Piece | tuple[None, None]:
        factor = self._follow_script()
        if self.value.grad is None or (self.mean and self._latest() and self.mean.own is None):
            return None, None
        if not self._pieces:
            ids = torch.empty(0, dtype=torch.int64, device="cpu")
            return ids, ids.float()
        if len(self._pieces) > 1:
            all_ids, all_grads = zip(*self._pieces, strict=True)
            self._pieces = [(torch.cat(all_ids), torch.cat(all_grads))]
        ids, grads = self._pieces[0]
        return ids, grads if factor == 1 else grads * factor

    def push(self, weight: float) -> Request:
        ids, grads = self._gather() if weight else (None, None)
        request = self.table.push(ids, grads, weight, wait=False)
        self.in_step = False
        self._arriving.clear()
        self.prefetches.renew()
        return request
