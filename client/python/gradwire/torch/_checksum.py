"""Checksums of tensors' bits, computed where each tensor lives.

Host memory is hashed with XXH3. A device first reduces each 16 KiB block to one word, and the host
hashes those words. So checksums of different device types cannot be compared.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress

import torch

from .. import _native
from .._error import Error

_BLOCK = 16 << 10  # bytes
_BATCH = 16 << 20  # bytes that a device reduces at once, in temporaries of about thrice that size

# The constants of the SplitMix64 generator, as signed numbers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def checksums(tensors: Sequence[torch.Tensor]) -> list[int]:
    """An unsigned 64-bit checksum of each tensor, which depends on the elements' positions.

    Tensors with equal shapes, bits and device types have equal checksums, with one exception: a
    permuted dense layout, such as channels_last, is read in the order of its memory, so its
    checksum depends on its strides too. The host waits for each device once.
    """
    if all(t.is_cpu for t in tensors):
        return _on_host(tensors)
    by_device: dict[torch.device, list[int]] = {}
    for index, tensor in enumerate(tensors):
        by_device.setdefault(tensor.device, []).append(index)
    found: dict[int, int] = {}
    for device, indices in by_device.items():
        checksum = _on_host if device.type == "cpu" else _on_device
        found.update(zip(indices, checksum([tensors[i] for i in indices]), strict=True))
    return [found[index] for index in range(len(tensors))]


def _hash(addresses: list[int], sizes: list[int]) -> list[int]:
    words = array("Q", addresses + sizes)
    _native.checksum(words)
    return words[: len(sizes)].tolist()


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's elements in row-major order, as uint8, and as a view where possible."""
    flat = tensor.resolve_conj().resolve_neg().contiguous()
    return flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)


def _in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    """A plain strided tensor with the same information. It is a view unless this one is sparse."""
    tensor = tensor.detach()
    if tensor.is_meta:
        raise Error("a tensor on the meta device has no values; materialize the model first")
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse(layout=torch.sparse_coo).coalesce()
        return torch.cat([as_bytes(entries.indices()), as_bytes(entries.values())])
    if tensor.is_contiguous():
        return tensor
    permuted = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    return permuted if permuted.is_contiguous() else tensor


def _hash_memory(tensors: Sequence[torch.Tensor]) -> list[int]:
    return _hash([t.data_ptr() for t in tensors], [t.nbytes for t in tensors])


def _on_host(tensors: Sequence[torch.Tensor]) -> list[int]:
    """Checksums of host tensors: the usual layouts in one call, and others one at a time."""
    usual = [
        t.layout is torch.strided
        and (t.is_contiguous() or t.is_contiguous(memory_format=torch.channels_last))
        and not (t.is_neg() or t.is_conj())
        for t in tensors
    ]
    if all(usual):
        return _hash_memory(tensors)
    sums = iter(_hash_memory(list(compress(tensors, usual))))
    return [
        next(sums) if hashed else _hash_memory([as_bytes(_in_memory_order(tensor))])[0]
        for tensor, hashed in zip(tensors, usual, strict=True)
    ]


def _pieces(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views of at most a batch each, in row-major order. Only the shape decides where they end."""
    if tensor.nbytes <= _BATCH:
        yield tensor
    elif rows := _BATCH // tensor[0].nbytes:
        yield from torch.split(tensor, rows)
    else:
        for row in tensor:
            yield from _pieces(row)


def _reduce_blocks(parts: list[torch.Tensor]) -> torch.Tensor:
    """One word for each block of these bytes: the sum of its words, each mixed with its position.

    The mixing is one-to-one, so a change of one word always changes the sum. It is not linear, so
    changes of several words cancel only by chance.
    """
    words = torch.cat(parts).view(torch.int64).view(-1, _BLOCK // 8)
    words += torch.arange(_BLOCK // 8, device=words.device) * _INCREMENT
    for shift, factor in _ROUNDS:
        words ^= (words >> shift).bitwise_and_(2 ** (64 - shift) - 1)  # torch shifts the sign in
        if factor != 1:
            words *= factor
    return words.sum(1)


def _on_device(tensors: Sequence[torch.Tensor]) -> list[int]:
    """Checksums of one device's tensors. Small ones share a batch, padded to whole blocks."""
    padding = torch.zeros(_BLOCK, dtype=torch.uint8, device=tensors[0].device)
    sums: list[torch.Tensor] = []
    parts: list[torch.Tensor] = []
    held, blocks = 0, [0] * len(tensors)
    for index, tensor in enumerate(tensors):
        for piece in _pieces(_in_memory_order(tensor)):
            if held + piece.nbytes > _BATCH:
                sums.append(_reduce_blocks(parts))
                parts, held = [], 0
            count = (piece.nbytes + _BLOCK - 1) // _BLOCK
            parts += [as_bytes(piece), padding[: -piece.nbytes % _BLOCK]]
            held += count * _BLOCK
            blocks[index] += count
    sums.append(_reduce_blocks([*parts, padding]))  # which is never empty
    words = torch.cat(sums).cpu()
    sizes = [8 * count for count in blocks]
    return _hash(list(accumulate(sizes[:-1], initial=words.data_ptr())), sizes)
