"""A table's gradient, from a lookup to step(). The rows live as long as the anchor's `grad`."""

import math
import weakref
from typing import TYPE_CHECKING, Any

import torch

from .._error import Error
from .._native import Request
from ._anchor import Anchor
from ._autograd import backward_id, hook_around_adding, uncompiled
from ._gradient import Gradient
from ._prefetch import Prefetches

if TYPE_CHECKING:
    from ._round import Round

_Piece = tuple[torch.Tensor, torch.Tensor]  # ids, and their gradients

# By the id of the anchor, whose hooks keep the entry alive. A copy of a model has none.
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


class RowGradient(Gradient):
    def __init__(self, anchor: Anchor, round: "Round") -> None:
        super().__init__(anchor, round)
        self.table, self.prefetches = anchor.table, Prefetches(anchor.table)
        self.in_step = False
        self._arriving: dict[int, list[_Piece]] = {}  # by backward pass
        self._pieces: list[_Piece] = []
        self._mark = 0.0  # the anchor's gradient, as autograd left it
        self._tampered = False
        self._pushes: list[Request] = []
        _bound[id(self.value)] = self
        hook_around_adding(self.value, self._before_adding, self._after_adding)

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
        """Returns the anchor's gradient."""
        own = torch.empty(grads.shape, dtype=torch.float32, device="cpu").copy_(grads.detach())
        self._arriving.setdefault(backward_id(), []).append((ids, own))
        finite = not own.numel() or all(map(math.isfinite, own.aminmax()))
        return torch.full_like(self.value, 1 if finite else math.nan)

    @uncompiled
    def _before_adding(self, _: torch.Tensor) -> None:
        self._follow_script()

    @uncompiled
    def _after_adding(self, _: torch.Tensor) -> None:
        """torch.autograd.grad() never comes here, so its rows count for nothing."""
        self._pieces += self._arriving.pop(backward_id(), [])
        self._mark = self._current_mark()
        if self.round.alone:  # where the round shows no stand-in
            self.watch()

    def _current_mark(self) -> float:
        return 0.0 if self.value.grad is None else self.value.grad.item()

    def _follow_script(self) -> None:
        """zero_grad() shows only in the anchor, whichever object the script calls it on."""
        mark = self._current_mark()
        if mark == 0:
            self._pieces, self._mark, self._tampered = [], 0.0, False
        elif math.isfinite(self._mark) and mark != self._mark:
            self._tampered = True

    # ---- The step ----

    def check_unedited(self) -> None:
        self._follow_script()
        if self._tampered:
            raise Error(
                f"the script has changed the gradient of '{self.parameter.name}', which only "
                "stands for that of the table's rows, so nothing was applied; leave it out of "
                "such edits, and scale the loss instead"
            )

    def check_norm(self) -> None:
        raise Error(
            f"'{self.parameter.name}' is a table, and the servers have no norm of its gradient; "
            "give torch.nn.utils.clip_grad_norm_ only the dense parameters"
        )

    def rescale(self, factor: float) -> None:
        self.scale *= factor
        if not factor and self.local is not None:
            self.local.data.zero_()
        elif factor != 1:
            self._pieces = [(ids, grads * factor) for ids, grads in self._pieces]

    def _gather(self) -> _Piece | tuple[None, None]:
        if self.local is None or self.withheld:
            return None, None
        if not self._pieces:
            ids = torch.empty(0, dtype=torch.int64, device="cpu")
            return ids, ids.float()
        if len(self._pieces) > 1:
            all_ids, all_grads = zip(*self._pieces, strict=True)
            self._pieces = [(torch.cat(all_ids), torch.cat(all_grads))]
        return self._pieces[0]

    def apply(self, out: torch.Tensor | None) -> list[Request]:
        ids, grads = self._gather()
        self._pushes.append(self.table.push(ids, grads, self.round.weight, wait=False))
        self.in_step = False
        self._arriving.clear()
        self.prefetches.renew()
        return super().apply(out)

    def take_pushes(self) -> list[Request]:
        """They end after the dense parameters, which a full table must not keep from landing."""
        pushes, self._pushes = self._pushes, []
        return pushes

    def skip(self, stepped: bool) -> list[Request]:
        """A checkpoint needs the table at the step of the other tensors."""
        idle = [] if stepped else [self.table.push(None, None, wait=False)]
        return idle + super().skip(stepped)
