"""Loading what `gradwire checkpoint export` wrote."""

import warnings
from collections.abc import Mapping

import torch
from torch import nn

from .._error import Error
from ._embedding import table_modules
from ._entries import PICKLED, Entry, Kind, all_but_buffers, buffers_of, is_plain, restore
from ._legacy import unpack_buffers
from ._model import parameter_names


def _check_parameter(entry: Entry, given: torch.Tensor | None) -> None:
    if given is None and not (entry.value.requires_grad and is_plain(entry.value)):
        return
    if given is None or given.shape != entry.value.shape:
        raise Error(
            f"the export has no '{entry.name}' of shape {tuple(entry.value.shape)}; check the "
            "prefix, and that the model is built and frozen as it was for training"
        )


def load_export(model: nn.Module, tensors: Mapping[str, torch.Tensor], prefix: str = "") -> None:
    """As load_state_dict(), for the exports that it cannot take.

    Those are the ones with a prefix, with resized buffers, with state that is no dense tensor, or
    from gradwire 0.3. A missing trainable parameter is an error, and any other missing entry gets a
    warning.
    """
    if not isinstance(tensors, Mapping):
        raise Error(
            "tensors must be what safetensors.torch.load_file() returns, not "
            f"{type(tensors).__name__}"
        )
    if tables := table_modules(model):
        raise Error(
            f"'{parameter_names(model)[next(iter(tables))]}' stands for a table, whose rows are "
            "not in the model; load into a model without it, and give the rows to table.write()"
        )
    if unset := [n for n, v in model.named_parameters() if nn.parameter.is_lazy(v) or v.is_meta]:
        raise Error(f"'{unset[0]}' has no memory yet; materialize the model first")
    entries = all_but_buffers(model, prefix) + buffers_of(model, prefix)
    given = {e.tied_to: tensors[e.name] for e in entries if e.tied_to and e.name in tensors}
    given |= unpack_buffers(model, prefix, tensors.get) | dict(tensors)
    missing = [
        entry
        for entry in entries
        if given.keys().isdisjoint((entry.name, entry.name + PICKLED))
        and not entry.tied_to
        and (entry.value is not None or entry.kind is Kind.EXTRA)
    ]
    for entry in entries:
        if entry.kind is Kind.PARAMETER and not entry.tied_to:
            _check_parameter(entry, given.get(entry.name))
    restore(entries, given.get)
    if missing:
        names = ", ".join(f"'{entry.name}'" for entry in missing)
        warnings.warn(f"the export lacks {names}, so those keep their values", stacklevel=2)
