"""A parameter's gradient, from the backward pass to step().

Under DistributedDataParallel `p.grad` is the mean of all ranks. Here the mean is on the servers,
and `p.grad` is a tensor subclass that answers for it where they can: it has the mean's norm, and
scaling it scales the mean. That is all that clip_grad_norm_ and GradScaler ask of a gradient.
Everything else reaches this rank's own gradient, and step() refuses one that was edited.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .._error import Error
from .._native import Request
from ._autograd import uncompiled
from ._parameter import Parameter

if TYPE_CHECKING:
    from ._round import Round


class Gradient:
    def __init__(self, parameter: Parameter, round: "Round") -> None:
        self.parameter, self.round = parameter, round
        self.value = parameter.value
        self._dtype = self.value.dtype
        self.local: torch.Tensor | None = None  # this rank's own
        self.shown: MeanGradient | None = None  # what p.grad was set to
        self.version = 0
        self.sent = False
        self.request: Request | None = None
        self.scale = 1.0

    def watch(self) -> None:
        """Stands in for p.grad, as it is now."""
        local = self.value.grad
        if local is None:
            self.local = self.shown = None
            return
        if isinstance(local, MeanGradient):
            local = local.plain
        if local.is_sparse:
            raise Error(
                f"'{self.parameter.name}' has a sparse gradient, and the servers take dense ones; "
                "use sparse=False"
            )
        if local.dtype != self._dtype:
            raise Error(
                f"'{self.parameter.name}' was {self._dtype} when the optimizer was wrapped, and is "
                f"now {local.dtype}; cast the model first, or use torch.autocast"
            )
        self.local = local
        self._show(local)

    def _show(self, plain: torch.Tensor) -> None:
        shown = plain.as_subclass(MeanGradient)
        shown.plain, shown.owner = plain, self
        self.value.grad = self.shown = shown
        self.version = plain._version

    def send(self) -> None:
        self.sent = True
        local = self.local
        if self.round.two_phase:
            dense = None if local is None else local.contiguous()
            self.request = self.parameter.remote.stage(dense, wait=False)
        if local is None and self.value.requires_grad:
            # Another rank may have one, so whatever goes through all gradients must find this.
            self._show(torch.zeros_like(self.value))

    @uncompiled
    def make_way(self) -> None:
        """Autograd is about to add to p.grad."""
        if self.shown is None or self.value.grad is not self.shown:
            return
        if self.local is None:
            self.value.grad = self.shown = None
        elif (spare := self._spare()) is not self.local:
            self.local = spare
            self._show(spare)

    def _spare(self) -> Any:
        """This rank's gradient, in memory that the transport is not reading."""
        busy = self.request is not None and not self.request.done()
        return self.local.clone() if busy and self.local is not None else self.local

    def release(self) -> None:
        """Makes p.grad an ordinary tensor again, or None."""
        if self.shown is not None and self.value.grad is self.shown:
            self.value.grad = self._spare()
        self.local = self.shown = self.request = None
        self.sent, self.scale = False, 1.0

    @property
    def dropped(self) -> bool:
        """Whether the script has set p.grad to None, which makes an optimizer pass over p."""
        return self.shown is not None and self.value.grad is None

    @property
    def withheld(self) -> bool:
        return self.dropped or not self.round.weight

    @property
    def edited(self) -> bool:
        grad, shown = self.value.grad, self.shown
        if grad is None:
            return False
        return shown is None or grad is not shown or shown.plain._version != self.version

    @property
    def norm(self) -> float:
        """That of the mean, once the round has settled."""
        return self.parameter.remote.grad_norm * abs(self.scale)

    @property
    def moves_nothing(self) -> bool:
        """Whether it is frozen here, and no other rank has given it a direction either."""
        frozen = self.shown is None and self.round.two_phase
        return frozen and self.parameter.remote.grad_norm == 0

    def apply(self, out: torch.Tensor | None) -> list[Request]:
        remote = self.parameter.remote
        if not self.round.two_phase:
            local = None if self.local is None or self.withheld else self.local.contiguous()
            return [remote.exchange(local, out, weight=self.round.weight, wait=False)]
        if self.dropped:
            return [remote.discard(wait=False), remote.pull(out, wait=False)]
        return [remote.apply(self.scale, out, wait=False)]

    def skip(self, stepped: bool) -> list[Request]:
        """`stepped` says that the others have closed this round already."""
        if self.round.alone:  # every tensor must count this rank's step, for the bound on staleness
            return [self.parameter.remote.push(None, wait=False)]
        return [self.parameter.remote.discard(wait=False)]

    def check_unedited(self) -> None:
        """Raises for an edit that `edited` does not see."""

    def check_norm(self) -> None:
        """Raises if the script may not have the norm."""

    def rescale(self, factor: float) -> None:
        """This rank's own gradient follows, in case the script goes on adding to it."""
        self.scale *= factor
        if factor != 1 and self.local is not None:
            data = self.local.data  # which leaves the version counter to edits
            data.mul_(factor) if factor else data.zero_()


class _Origin(NamedTuple):
    """Of p.grad in another shape or type, which answers only for its norm."""

    grad: "MeanGradient"
    version: int
    scale: float | None  # when it was copied; a view follows the scaling


class MeanGradient(torch.Tensor):
    plain: torch.Tensor
    owner: Gradient
    origin: _Origin | None = None

    @classmethod
    @uncompiled
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        answer = _ANSWERS.get(func)
        result = answer(*args, **kwargs) if answer and args else NotImplemented
        if result is NotImplemented:
            return func(*_plain(args), **{name: _plain(item) for name, item in kwargs.items()})
        return result


def _plain(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_plain, item))
    return item.plain if isinstance(item, MeanGradient) else item


def _is_current(grad: object) -> bool:
    return isinstance(grad, MeanGradient) and grad.owner.shown is grad


def _is_mean(grad: object) -> bool:
    """Not so under no_sync(), during backward, or after step()."""
    return isinstance(grad, MeanGradient) and _is_current(grad) and grad.owner.round.complete


def _has_mean_norm(grad: object) -> bool:
    if isinstance(grad, MeanGradient) and grad.origin:
        return _is_mean(grad.origin.grad) and grad.plain._version == grad.origin.version
    return _is_mean(grad)


def _recast(func: Any, grad: MeanGradient, *args: Any, **options: Any) -> Any:
    if not _has_mean_norm(grad) or grad.plain.requires_grad:
        return NotImplemented
    plain = func(grad.plain, *_plain(args), **{key: _plain(item) for key, item in options.items()})
    if plain is grad.plain:
        return grad
    aliased = plain.data_ptr() == grad.plain.data_ptr()
    exact = (grad.dtype,) if aliased else (grad.dtype, torch.float32, torch.float64)
    if plain.dtype not in exact or plain.is_inference():
        return plain
    source, _, scale = grad.origin or (grad, 0, None)
    if scale is None and not aliased:
        scale = grad.owner.scale
    recast = plain.as_subclass(MeanGradient)
    recast.plain, recast.owner = plain, grad.owner
    recast.origin = _Origin(source, plain._version, scale)
    return recast


def _is_number(factor: object) -> bool:
    if isinstance(factor, torch.Tensor):
        return factor.numel() == 1 and not isinstance(factor, MeanGradient)
    return isinstance(factor, int | float)


def _itself(grad: MeanGradient) -> Any:
    """For .data and detach(): an alias would escape, and .data has a version counter of its own."""
    if grad.origin:
        return grad
    return grad if _is_current(grad) and not grad.plain.requires_grad else NotImplemented


def _replace_data(grad: MeanGradient, data: torch.Tensor) -> Any:
    if data is grad:  # as `p.grad.data *= 2` ends
        return None
    if _is_current(grad):
        grad.owner.value.grad = _plain(data)
        return None
    return NotImplemented


def _norm(grad: MeanGradient, *args: Any, **options: Any) -> Any:
    grad.owner.check_norm()
    given = {name: item for name, item in options.items() if item is not None and item is not False}
    order = args[0] if args else given.pop("p", given.pop("ord", 2))
    dtype = given.pop("dtype", None)
    if not _has_mean_norm(grad) or args[1:] or given or order not in (2, "fro", None):
        return NotImplemented
    grad.owner.round.settle("the norm of a gradient, as in clipping,")
    norm = grad.owner.norm
    if grad.origin and grad.origin.scale is not None:
        norm = grad.owner.parameter.remote.grad_norm * grad.origin.scale
    return grad.plain.new_full((), norm, dtype=torch.float64).to(dtype or grad.dtype)


def _linalg_norm(grad: MeanGradient, ord: Any = None, *args: Any, **options: Any) -> Any:
    """Here the 2-norm of a matrix is its largest singular value."""
    return NotImplemented if ord == 2 and grad.ndim != 1 else _norm(grad, ord, *args, **options)


def _clipping_norm(grad: MeanGradient, *args: Any, **options: Any) -> Any:
    order = args[0] if args else options.get("ord", 2)
    if _is_mean(grad) and order != 2:
        raise Error(
            f"the servers give the 2-norm of the mean gradient, not the {order}-norm; "
            "clip with norm_type=2, or use DistributedDataParallel with gradwire.torch.ddp_hook"
        )
    return _norm(grad, *args, **options)


def _multiply(grad: MeanGradient, factor: Any = None, **options: Any) -> Any:
    alone = _is_current(grad) and grad.owner.round.alone  # only a table's has a stand-in then
    if not (alone or _is_mean(grad)) or not _is_number(factor) or factor < 0 or options:
        return NotImplemented
    if not alone:
        grad.owner.round.settle("scaling a gradient, as in clipping,")
    grad.owner.rescale(float(factor))
    return grad


def _divide(grad: MeanGradient, divisor: Any = None, **options: Any) -> Any:
    if not _is_number(divisor):
        return NotImplemented
    return _multiply(grad, 1 / float(divisor) if divisor else math.inf, **options)


def _zero(grad: MeanGradient) -> Any:
    return _multiply(grad, 0) if grad.owner.round.two_phase else NotImplemented


def _each_norm(grads: list[torch.Tensor], *args: Any, **options: Any) -> Any:
    return [torch.linalg.vector_norm(grad, *args, **options) for grad in grads]


def _each_multiply(grads: list[torch.Tensor], factor: Any = None) -> Any:
    return [grad.mul_(factor) for grad in grads] if _is_number(factor) else NotImplemented


def _unscale(grads: list[torch.Tensor], found_inf: torch.Tensor, inverse: torch.Tensor) -> Any:
    """GradScaler's one operation. It covers an optimizer's gradients of one type and device."""
    current = [grad for grad in grads if isinstance(grad, MeanGradient) and _is_current(grad)]
    if not current:
        return NotImplemented
    round, factor = current[0].owner.round, float(inverse)
    if round.alone:
        for grad in current:
            grad.owner.rescale(factor)
        spared = [grad.plain.clone() if isinstance(grad, MeanGradient) else grad for grad in grads]
        return torch._amp_foreach_non_finite_check_and_unscale_(spared, found_inf, inverse)
    round.settle("GradScaler")
    kind = current[0].plain.dtype, current[0].plain.device
    for gradient in round.gradients:
        if (gradient.value.dtype, gradient.value.device) == kind:
            gradient.rescale(factor)
    if round.nonfinite():
        found_inf.fill_(1)
    return None


_Tensor: Any = torch.Tensor
_METHODS = ("float", "double", "to", "cpu", "contiguous", "flatten", "ravel", "reshape", "view")
_RECASTS = (torch.flatten, torch.ravel, torch.reshape, *(getattr(_Tensor, m) for m in _METHODS))
_ANSWERS: dict[object, Callable[..., Any]] = {
    _Tensor.data.__get__: _itself,
    _Tensor.data.__set__: _replace_data,
    _Tensor.detach: _itself,
    _Tensor.norm: _norm,
    torch.norm: _norm,
    torch.linalg.norm: _linalg_norm,
    **{func: partial(_recast, func) for func in _RECASTS},
    torch.linalg.vector_norm: _clipping_norm,
    torch._foreach_norm: _each_norm,
    _Tensor.mul_: _multiply,
    _Tensor.__imul__: _multiply,
    _Tensor.div_: _divide,
    _Tensor.__itruediv__: _divide,
    _Tensor.zero_: _zero,
    torch._foreach_mul_: _each_multiply,
    torch._amp_foreach_non_finite_check_and_unscale_: _unscale,
}
