"""What `p.grad` is while the servers hold the mean: a proxy, which is a tensor with no memory.

Whatever is done with it fetches the mean, and is then done with that. The operations in _ANSWERS
only save the transfer, and give the same results. Code that reaches for a tensor's memory without
going through torch's dispatch finds none and gets an error, so nothing can read other values.
"""

import copy
import math
import traceback
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._subclasses import meta_utils
from torch.utils import _foreach_utils

from ._autograd import uncompiled
from ._mean import Mean

_NO_MEMORY = (
    "this gradient stands for a mean that gradwire's servers hold, and has no memory of its own; "
    "pass p.grad[...] here, which is an ordinary tensor over the same values"
)

_C: Any = torch._C
_Tensor: Any = torch.Tensor


class MeanGradient(torch.Tensor):
    _mean: Mean

    @classmethod
    @uncompiled
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if _is_about_layout(func, args):
            with _C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        answer = _ANSWERS.get(func)
        result = answer(*args, **(kwargs or {})) if answer and args else NotImplemented
        return _on_values(func, args, kwargs) if result is NotImplemented else result

    @classmethod
    @uncompiled
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _on_values(func, args, kwargs, keep_identity=False)


# As DTensor does, so that clip_grad_norm_ takes all gradients in one call.
_foreach_utils._foreach_supported_types.append(MeanGradient)


def proxy_for(mean: Mean) -> MeanGradient:
    shape, strides, dtype, device, _ = mean.layout
    grad: MeanGradient = _Tensor._make_wrapper_subclass(
        MeanGradient, shape, strides, dtype=dtype, device=device
    )
    grad._mean = mean
    mean.viewers.append(weakref.ref(grad))
    with _C.DisableTorchFunctionSubclass():
        _C._set_storage_data_ptr_access_error_msg(_C._storage_address(grad), _NO_MEMORY)
    return grad


def mean_behind(grad: object) -> Mean | None:
    return grad._mean if isinstance(grad, MeanGradient) else None


def values_of(item: Any) -> Any:
    """`item`, with the fetched values in place of every proxy in it."""
    if isinstance(item, MeanGradient):
        return item._mean.read()
    if isinstance(item, list | tuple) and not isinstance(item, torch.Size):
        return (list if isinstance(item, list) else tuple)(map(values_of, item))
    if type(item) is dict:
        return {key: values_of(each) for key, each in item.items()}
    return item


def _on_values(func: Any, args: Any, kwargs: Any, keep_identity: bool = True) -> Any:
    result = func(*values_of(args), **values_of(kwargs or {}))
    # `p.grad += x` assigns the result to p.grad, which must go on standing for the mean.
    mean = mean_behind(args[0]) if args and keep_identity else None
    return args[0] if mean and result is mean.values and result is not None else result


# ---- What needs no values ----


def _is_about_layout(func: Any, args: Any) -> bool:
    """Whether a call needs no values.

    torch.compile and torch.export also describe the storage of each parameter's gradient.
    """
    if func in _METADATA:
        return args[0]._mean.values is None
    if func is not _Tensor.untyped_storage or not args[0]._mean.is_gone:
        return False
    return any(frame.f_globals is vars(meta_utils) for frame, _ in traceback.walk_stack(None))


def _intact(grad: object) -> Mean | None:
    mean = mean_behind(grad)
    return mean if mean and not mean.is_rounded and mean.is_intact() else None


def _alias(grad: MeanGradient) -> Any:
    values = grad._mean.values
    if values is not None and values.requires_grad:
        return NotImplemented
    return proxy_for(grad._mean)


def _cast(func: Any, grad: Any, *args: Any, **options: Any) -> Any:
    """Casts a proxy without fetching, since model.to() also casts those whose mean has gone."""
    mean = mean_behind(grad)
    if not mean or mean.values is not None or any(map(mean_behind, args)):
        return NotImplemented
    shape, _, dtype, device, _ = mean.layout
    probe = torch.empty([min(size, 2) for size in shape], dtype=dtype, device=device)
    cast = func(probe, *args, **options)
    if not isinstance(cast, torch.Tensor):  # type() also names the type
        return cast
    if cast is probe and (mean.is_gone or func is not _Tensor.share_memory_):
        return grad
    if not mean.is_gone:
        return NotImplemented
    other = copy.copy(mean)
    other.layout, other.viewers = mean.layout._replace(dtype=cast.dtype, device=cast.device), []
    other.is_rounded |= torch.promote_types(dtype, cast.dtype) != cast.dtype
    return proxy_for(other)


def _rebind(grad: MeanGradient, values: torch.Tensor) -> None:
    """Makes it stand for these values, and leaves its aliases as they are."""
    old = grad._mean
    grad._mean = Mean(old.remote, old.layout, None, None)
    grad._mean.replace(values)
    old.viewers = [viewer for viewer in old.viewers if viewer() is not grad]


def _assign_data(grad: Any, data: torch.Tensor) -> Any:
    if not isinstance(grad, MeanGradient):
        return NotImplemented
    if mean_behind(data) is not grad._mean:  # else it is how `p.grad.data *= 2` ends
        _rebind(grad, values_of(data).detach())
    return None


def _require_grad(grad: MeanGradient, requires_grad: bool = True) -> MeanGradient:
    """Sets requires_grad on this proxy alone, and not on all that stand for the same mean."""
    if requires_grad != grad.requires_grad:
        _rebind(grad, values_of(grad).detach().requires_grad_(requires_grad))
    return grad


def _vector_norm(grad: Any, *args: Any, **options: Any) -> Any:
    given = {name: item for name, item in options.items() if item is not None and item is not False}
    order = args[0] if args else given.pop("p", given.pop("ord", 2))
    dtype = given.pop("dtype", None)
    if args[1:] or given or order not in (2, "fro", None) or not (mean := _intact(grad)):
        return NotImplemented
    norm = torch.full((), mean.norm(), dtype=torch.float64, device=mean.layout.device)
    return norm.to(dtype or mean.layout.dtype)


def _linalg_norm(grad: Any, ord: Any = None, *args: Any, **options: Any) -> Any:
    """torch.linalg.norm, if it means the norm of all elements. A matrix's 2-norm does not."""
    whole = ord is None or (ord == 2 and grad.ndim == 1) or (ord == "fro" and grad.ndim == 2)
    return _vector_norm(grad, None, *args, **options) if whole else NotImplemented


def _as_number(factor: object) -> float | None:
    if isinstance(factor, torch.Tensor):
        plain = factor.ndim == 0 and not factor.requires_grad and not factor.is_complex()
        return float(factor) if plain else None
    return float(factor) if isinstance(factor, int | float) else None


def scale_by(grad: torch.Tensor, factor: float) -> torch.Tensor:
    """Scales a gradient, also by NaN, since that is what clipping makes of an overflow."""
    mean = mean_behind(grad)
    if mean and mean.takes_factor(factor):
        mean.multiply(factor)
    else:
        values_of(grad).mul_(factor)
    return grad


def _multiply(grad: Any, factor: object = None, **options: Any) -> Any:
    number = _as_number(factor)
    if number is None or options or not mean_behind(grad):
        return NotImplemented
    return scale_by(grad, number)


def _divide(grad: Any, divisor: object = None, **options: Any) -> Any:
    number = _as_number(divisor)
    return _multiply(grad, 1 / number, **options) if number else NotImplemented


def _zero(grad: torch.Tensor) -> torch.Tensor:
    mean = mean_behind(grad)
    mean.zero() if mean else grad.zero_()
    return grad


def _each_norm(grads: list[torch.Tensor], ord: Any = 2, dtype: Any = None) -> Any:
    means = [mean for grad in grads if ord == 2 and (mean := _intact(grad))]
    kinds = {(mean.layout.dtype, mean.layout.device) for mean in means}
    if len(means) < len(grads) or len(kinds) != 1:
        return tuple(torch.linalg.vector_norm(grad, ord, dtype=dtype) for grad in grads)
    kind, device = kinds.pop()
    norms = torch.tensor([mean.norm() for mean in means], dtype=torch.float64, device=device)
    return norms.to(dtype or kind).unbind()


def _each_multiply(grads: list[torch.Tensor], factor: object = None, **options: Any) -> Any:
    number = _as_number(factor)
    return NotImplemented if number is None or options else [scale_by(g, number) for g in grads]


def _each_divide(grads: list[torch.Tensor], divisor: object = None) -> Any:
    number = _as_number(divisor)
    return _each_multiply(grads, 1 / number) if number else NotImplemented


def _each_zero(grads: list[torch.Tensor]) -> Any:
    return [_zero(grad) for grad in grads]


def _unscale(grads: list[torch.Tensor], found_inf: torch.Tensor, inverse: torch.Tensor) -> None:
    """GradScaler's one operation."""
    factor, others = float(inverse), []
    for grad in grads:
        if mean := _intact(grad):
            if not mean.finite or not math.isfinite(factor):
                found_inf.fill_(1)
            scale_by(grad, factor)
        else:
            others.append(values_of(grad))
    if others:
        torch._amp_foreach_non_finite_check_and_unscale_(others, found_inf, inverse)


_PROPERTIES = (
    "device dtype grad grad_fn is_cpu is_cuda is_leaf is_meta is_mkldnn is_nested is_quantized "
    "is_sparse itemsize layout nbytes ndim requires_grad shape"
)
_QUESTIONS = (
    "__len__ _is_view dim element_size is_complex is_conj is_contiguous is_floating_point "
    "is_inference is_neg nelement numel size storage_offset stride"
)
_CASTS = "bfloat16 cpu cuda double float half share_memory_ to type xpu"
_METADATA = {
    *(getattr(_Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(_Tensor, name) for name in _QUESTIONS.split()),
}
_ANSWERS: dict[object, Callable[..., Any]] = {
    _Tensor.data.__get__: _alias,
    _Tensor.detach: _alias,
    **{getattr(_Tensor, name): partial(_cast, getattr(_Tensor, name)) for name in _CASTS.split()},
    torch._has_compatible_shallow_copy_type: lambda *_: False,
    _Tensor.data.__set__: _assign_data,
    _Tensor.requires_grad_: _require_grad,
    _Tensor.requires_grad.__set__: _require_grad,
    _Tensor.norm: _vector_norm,
    torch.norm: _vector_norm,
    torch.linalg.vector_norm: _vector_norm,
    torch.linalg.norm: _linalg_norm,
    _Tensor.mul_: _multiply,
    _Tensor.__imul__: _multiply,
    _Tensor.div_: _divide,
    _Tensor.__itruediv__: _divide,
    _Tensor.zero_: _zero,
    torch._foreach_norm: _each_norm,
    torch._foreach_mul_: _each_multiply,
    torch._foreach_div_: _each_divide,
    torch._foreach_zero_: _each_zero,
    torch._amp_foreach_non_finite_check_and_unscale_: _unscale,
}
