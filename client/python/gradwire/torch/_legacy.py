"""Reading the checkpoints and exports of gradwire 0.3, where buffers had no names."""

import torch
from torch import nn

from .._error import Error
from .._job import Job
from . import _stored
from ._entries import Source, buffers_of, is_plain
from ._model import DTYPES, parameter_names, plain_names
from ._pack import decode

PACKED_BUFFERS = "gradwire.buffers"


def unpack_buffers(model: nn.Module, prefix: str, source: Source) -> dict[str, torch.Tensor]:
    """Splits the one float32 tensor of all buffers, by type and then in the model's order."""
    if (packed := source(prefix + PACKED_BUFFERS)) is None:
        return {}
    kinds: dict[torch.dtype, list[tuple[str, torch.Tensor]]] = {}
    for name, buffer in model.named_buffers():
        if buffer.layout == torch.strided and buffer.numel():
            kinds.setdefault(buffer.dtype, []).append((name, buffer))
    buffers = [pair for pairs in kinds.values() for pair in pairs]
    sizes = [b.numel() if b.dtype in DTYPES else b.nbytes for _, b in buffers]
    if packed.shape != (sum(sizes),):
        raise Error(
            f"'{prefix}{PACKED_BUFFERS}' has {packed.numel()} elements, and this model's buffers "
            f"take {sum(sizes)}; build the model as it was when that was saved",
            "GW_ERR_MISMATCH",
        )
    plain = plain_names(model)
    return {
        prefix + plain(name): decode(piece, buffer.dtype, list(buffer.shape))
        for (name, buffer), piece in zip(buffers, packed.split_with_sizes(sizes), strict=True)
    }


def rename_entries(job: Job, model: nn.Module, prefix: str, stem: str) -> None:
    """Gives what the job restored from such a file the names of the model's state_dict().

    A name that starts as an alias of restored values counts as restored itself.
    """
    stored = job._stored
    for name in parameter_names(model).values():
        old = f"{stem}.other.{name}"  # a parameter that the model's first optimizer did not have
        if stored.describe(old):
            if not stored.describe(prefix + name):
                stored.alias(old, prefix + name)
            stored.remove(old)
    if buffers := unpack_buffers(model, prefix, lambda name: _stored.get(job, name)):
        for entry in buffers_of(model, prefix):
            value = buffers.get(entry.name, entry.value)
            if is_plain(value) and not entry.tied_to and not stored.describe(entry.name):
                stored.alias(entry.name, prefix + PACKED_BUFFERS)
                _stored.put(job, entry.name, value)
        stored.remove(prefix + PACKED_BUFFERS)
