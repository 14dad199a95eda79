"""Job.all_reduce: any kind of value to doubles, and back."""

import sys
from array import array
from collections.abc import Sequence
from typing import Any

from ._arrays import is_torch
from ._error import Error
from ._native import Client

_OPS = ("sum", "mean", "min", "max")  # in the order of gw_reduction


def _combine(client: Client, numbers: Sequence[Any], op: str) -> list[float]:
    try:
        doubles = array("d", list(numbers))
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(
            f"all_reduce takes a real number, a flat sequence of them or an array: {error}"
        ) from error
    client.all_reduce(doubles, _OPS.index(op))
    return doubles.tolist()


def _like(number: object, result: float, op: str) -> float:
    whole = isinstance(number, int) and op != "mean" and result.is_integer()
    return int(result) if whole else result


def _reduce_torch(client: Client, tensor: Any, op: str) -> Any:
    torch = sys.modules["torch"]
    results = _combine(client, tensor.detach().reshape(-1).tolist(), op)
    counting = torch.get_default_dtype() if op == "mean" else torch.int64
    dtype = tensor.dtype if tensor.is_floating_point() else counting
    return torch.tensor(results, dtype=torch.float64).to(tensor.device, dtype).view(tensor.shape)


def _reduce_numpy(client: Client, value: Any, op: str) -> Any:
    numpy = sys.modules["numpy"]
    results = _combine(client, value.reshape(-1).tolist(), op)
    counting = numpy.float64 if op == "mean" else numpy.int64
    dtype = counting if value.dtype.kind in "biu" else value.dtype
    result = numpy.array(results).astype(dtype).reshape(value.shape)
    return result if isinstance(value, numpy.ndarray) else result[()]


def all_reduce(client: Client, value: Any, op: str) -> Any:
    if op not in _OPS:
        raise Error(f"op must be 'sum', 'mean', 'min' or 'max', not {op!r}")
    numpy = sys.modules.get("numpy")
    if is_torch(value):
        return _reduce_torch(client, value, op)
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _reduce_numpy(client, value, op)
    if not isinstance(value, Sequence):
        return _like(value, _combine(client, [value], op)[0], op)
    results = [_like(*pair, op) for pair in zip(value, _combine(client, value, op), strict=True)]
    return tuple(results) if isinstance(value, tuple) else results
