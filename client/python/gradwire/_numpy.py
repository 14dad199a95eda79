"""The arrays that the package makes. It is imported only when the first is needed."""

import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex

import numpy as np

from ._error import Error
from ._native import label_bfloat16

_STORAGE = {"float32": np.float32, "float16": np.float16, "bfloat16": np.uint16, "int64": np.int64}


class BFloat16Bits(np.ndarray[Any, np.dtype[np.uint16]]):
    """NumPy has no bfloat16. This holds the bits as uint16, and is bfloat16 to DLPack."""

    def __dlpack__(self, /, **options: Any) -> Any:
        return label_bfloat16(super().__dlpack__(**options))


def _dtype_name(dtype: object) -> str:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in _STORAGE:
        raise Error(f"dtype must be float32, float16, bfloat16 or int64, not {dtype!r}")
    return name


def _extents(shape: SupportsIndex | Iterable[SupportsIndex]) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise Error(f"a shape is an integer or a sequence of them, not {shape!r}") from None
    if any(extent < 0 for extent in extents) or math.prod(extents) > sys.maxsize // 8:
        raise Error(f"no array can have the shape {extents}")
    return extents


def new_array(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: object,
    allocate: Callable[[int], Any] | None = None,
) -> Any:
    name, extents = _dtype_name(dtype), _extents(shape)
    storage = np.dtype(_STORAGE[name])
    memory = allocate(math.prod(extents) * storage.itemsize) if allocate else None
    array: Any = np.ndarray(extents, storage, memory)
    return array.view(BFloat16Bits) if name == "bfloat16" else array
