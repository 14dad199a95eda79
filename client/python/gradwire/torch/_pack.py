"""A model's small buffers as one float32 array, which says itself what is in it.

docs/checkpoint-format.md describes the array, since exports read it too. It is float32 because that
is what steps carry. Values of a type that float32 does not hold exactly take an element a byte.
"""

import json
import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import torch

from ._checksum import checksums
from ._entries import Entry, Kind, is_plain
from ._model import DTYPES
from ._stored import CODES, TYPES, from_bytes, to_bytes

# A buffer that would take more elements is stored by name, and travels only when it has changed.
_LARGEST = 1 << 16

_HEADER = struct.Struct("<QQQ")

# For each buffer, what decides its place in a pack.
Shapes: TypeAlias = list[tuple[Any, ...]]


class Header(NamedTuple):
    stamp: int  # differs from one step to the next
    digest: int  # of the buffers that are too large to be in the pack
    layout_bytes: int  # 0 if the header is all there is, because the pack did not fit


class Slot(NamedTuple):
    """A buffer's line in the layout."""

    name: str
    persistent: bool
    dtype: str | None  # None if the buffer is None
    shape: list[int]
    offset: int | None  # in elements from the end of the layout; None if it is not in the pack

    @property
    def kind(self) -> Kind:
        return Kind.BUFFER if self.persistent else Kind.NON_PERSISTENT


def header_of(values: torch.Tensor) -> Header:
    return Header(*_HEADER.unpack(bytes(map(int, values[: _HEADER.size].tolist()))))


def set_header(values: torch.Tensor, header: Header) -> None:
    values[: _HEADER.size] = from_bytes(_HEADER.pack(*header))


def _elements(dtype: torch.dtype, count: int) -> int:
    return count if dtype in DTYPES else count * dtype.itemsize


def layout_of(values: torch.Tensor) -> list[Slot]:
    text = values[_HEADER.size :][: header_of(values).layout_bytes]
    return [Slot(*fields) for fields in json.loads(to_bytes(text.to(torch.uint8)))]


def decode(values: torch.Tensor, dtype: torch.dtype, shape: list[int]) -> torch.Tensor:
    """The tensor whose elements come first in `values`."""
    own = values[: _elements(dtype, math.prod(shape))]
    return (own.to(dtype) if dtype in DTYPES else own.to(torch.uint8).view(dtype)).view(shape)


def unpack(values: torch.Tensor) -> dict[str, torch.Tensor | None]:
    """The buffers that are in the pack, and those that are None."""
    data = values[_HEADER.size + header_of(values).layout_bytes :]
    found: dict[str, torch.Tensor | None] = {}
    for slot in layout_of(values):
        if slot.dtype is None:
            found[slot.name] = None
        elif slot.offset is not None:
            found[slot.name] = decode(data[slot.offset :], TYPES[slot.dtype], slot.shape)
    return found


def shapes_of(buffers: list[Entry]) -> Shapes:
    return [
        (name, kind)
        if value is None
        else (name, kind, tied_to, value.dtype, value.shape, value.device, _is_dense(value))
        for name, kind, value, _, _, tied_to in buffers
    ]


def _is_dense(value: torch.Tensor) -> bool:
    return value.layout is torch.strided and value.is_contiguous()


def _is_packed(entry: Entry) -> bool:
    value = entry.value
    if entry.tied_to or not is_plain(value) or not _is_dense(value):
        return False
    return 0 < _elements(value.dtype, value.numel()) <= _LARGEST


class _Run:
    """The buffers of one type and device, which one operation copies to or from a flat tensor."""

    def __init__(self, buffers: list[Entry], indices: list[int]) -> None:
        self.indices = indices
        values = [buffers[index].value for index in indices]
        sizes = [value.numel() for value in values]
        flat = torch.empty(sum(sizes), dtype=values[0].dtype, device=values[0].device)
        pieces = zip(flat.split_with_sizes(sizes), values, strict=True)
        self.views = [piece.view(value.shape) for piece, value in pieces]
        self.flat = flat if flat.dtype in DTYPES else flat.view(torch.uint8)


class Pack:
    """Packs any list of buffers whose shapes_of() is that of the list that it was made for."""

    def __init__(self, buffers: list[Entry]) -> None:
        self.shapes = shapes_of(buffers)
        kinds: dict[tuple[bool, torch.dtype, torch.device], list[int]] = {}
        for index, entry in enumerate(buffers):
            if _is_packed(entry):
                kind = (entry.kind is Kind.BUFFER, entry.value.dtype, entry.value.device)
                kinds.setdefault(kind, []).append(index)
        order = sorted(kinds, key=lambda kind: not kind[0])  # the persistent ones come first
        self._runs = [_Run(buffers, kinds[kind]) for kind in order]
        self.layout = self._lay_out(buffers)
        self.names = {slot.name for slot in self.layout if slot.offset is not None}

        text = from_bytes(json.dumps(self.layout, separators=(",", ":")).encode())
        sizes = [run.flat.numel() for run in self._runs]
        self.layout_bytes, self._start = len(text), _HEADER.size + len(text)
        self.size = self._start + sum(sizes)
        self._text = text.float()
        self._persistent = sum(size for size, kind in zip(sizes, order, strict=True) if kind[0])
        self._sizes = sizes

    def _lay_out(self, buffers: list[Entry]) -> list[Slot]:
        offsets, offset = {}, 0
        for run in self._runs:
            for index, view in zip(run.indices, run.views, strict=True):
                offsets[index] = offset
                offset += _elements(view.dtype, view.numel())
        return [
            Slot(name, kind is Kind.BUFFER, None, [], None)
            if value is None
            else Slot(
                name,
                kind is Kind.BUFFER,
                CODES.get(value.dtype, str(value.dtype)),
                list(value.shape),
                offsets.get(index),
            )
            for index, (name, kind, value, *_) in enumerate(buffers)
        ]

    def _pieces(self, values: torch.Tensor) -> Iterator[tuple[_Run, torch.Tensor]]:
        pieces = values[self._start : self.size].split_with_sizes(self._sizes)
        return zip(self._runs, pieces, strict=True)

    @torch.inference_mode()
    def gather(self, buffers: list[Entry], values: torch.Tensor) -> None:
        """Fills in all of `values` but the header."""
        values[_HEADER.size : self._start] = self._text
        for run, piece in self._pieces(values):
            torch._foreach_copy_(run.views, [buffers[index].value for index in run.indices])
            piece.copy_(run.flat)

    def matches(self, values: torch.Tensor) -> bool:
        return torch.equal(values[_HEADER.size :][: header_of(values).layout_bytes], self._text)

    @torch.inference_mode()
    def scatter(self, values: torch.Tensor, buffers: list[Entry]) -> None:
        for run, piece in self._pieces(values):
            run.flat.copy_(piece)
            # Through .data, a graph that has saved a buffer stays valid, as under DDP.
            torch._foreach_copy_([buffers[index].value.data for index in run.indices], run.views)

    def checksum(self, values: torch.Tensor) -> int:
        """The checksum of the persistent buffers in `values`."""
        return checksums([values[self._start :][: self._persistent]])[0]
