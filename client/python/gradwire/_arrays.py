"""Borrowing the memory of any library's array. Neither torch nor NumPy is imported for it."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

from ._error import Error
from ._native import View, label_bfloat16

# Whatever has __dlpack__ or the buffer protocol.
Array: TypeAlias = Any

_CUDA_DEVICES = (2, 13)  # DLPack's codes for device and managed memory
_LEGACY_STREAM = 1  # DLPack's name for CUDA's stream 0


def is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _current_stream(torch: Any, device: Any) -> int:
    if device.type == "cuda":
        # The public call costs several microseconds more.
        if raw := getattr(torch._C, "_cuda_getCurrentRawStream", None):
            return int(raw(device.index))
        return int(torch.cuda.current_stream(device).cuda_stream)
    if device.type == "npu":
        return int(torch.npu.current_stream(device).npu_stream)
    raise BufferError(f"it is on '{device}', and gradwire reaches only cpu, cuda and npu tensors")


def _from_torch(tensor: Array, stream: int | None) -> View:
    torch = sys.modules["torch"]
    if tensor.is_neg():
        raise BufferError("it is negated lazily; pass tensor.resolve_neg()")
    if stream is None:
        stream = 0 if tensor.is_cpu else _current_stream(torch, tensor.device)
    # A capsule keeps the tensor, which loses its storage if `data` is assigned.
    # torch_npu replaces to_dlpack, so it is looked up each time.
    return View(torch.utils.dlpack.to_dlpack(tensor), stream, tensor.untyped_storage())


def _capsule(array: Array, **order: int) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0), **order)
    except TypeError:  # it predates DLPack 1
        return array.__dlpack__(**order)


def _from_dlpack(array: Array, stream: int | None) -> View:
    """The producer makes `stream` wait for its own current one."""
    on_cuda = array.__dlpack_device__()[0] in _CUDA_DEVICES
    order = {"stream": stream or _LEGACY_STREAM} if on_cuda else {}
    return View(_capsule(array, **order), stream or 0)


def _from_buffer(array: Array, stream: int | None) -> View:
    return View(array)


def _from_numpy(array: Array, stream: int | None) -> View:
    try:
        return View(array)
    except ValueError:
        if array.dtype.name != "bfloat16" or not array.dtype.isnative:  # as ml_dtypes has it
            raise
    return View(label_bfloat16(_capsule(array.view("uint16"))))


def _choose(array: Array) -> Callable[[Array, int | None], View]:
    numpy = sys.modules.get("numpy")
    if is_torch(array):
        return _from_torch
    if not hasattr(array, "__dlpack__"):
        return _from_buffer
    if numpy and getattr(type(array), "__dlpack__", None) is numpy.ndarray.__dlpack__:
        return _from_numpy
    return _from_dlpack


_ways: dict[type, Callable[[Array, int | None], View]] = {}


def borrow(array: Array, stream: int | None, role: str, tensor: str | None = None) -> View:
    """With no `stream`, a device array is ordered with its library's current one."""
    way = _ways.get(type(array)) or _ways.setdefault(type(array), _choose(array))
    try:
        return way(array, stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        subject = role if tensor is None else f"{role} for '{tensor}'"
        raise Error(
            f"{subject} must be a dense array with DLPack or the buffer protocol, and this "
            f"{type(array).__name__} cannot be used: {error}"
        ) from error


def maker_like(array: Array) -> Callable[[tuple[int, ...], str], Array]:
    """Makes empty arrays: torch's on the same device for a torch tensor, and otherwise NumPy's."""
    if is_torch(array):
        torch, device = sys.modules["torch"], array.device
        return lambda shape, dtype: torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    return _empty_numpy


def _empty_numpy(shape: tuple[int, ...], dtype: str) -> Array:
    from ._numpy import new_array

    return new_array(shape, dtype)
