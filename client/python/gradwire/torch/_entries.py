"""A model's state, entry by entry: listing it, and giving it new values.

Entries have their keys in the state_dict() of the model without wrappers, after a prefix.
"""

import enum
import io
import pickle
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain
from typing import Any, Final, NamedTuple, TypeAlias

import torch
from torch import nn

from .._error import Error
from ._embedding import Lookup, anchors_in_state_dict
from ._model import is_wrapped_child, plain_names
from ._stored import CODES, from_bytes, to_bytes

# What safetensors cannot hold is stored as the bytes of torch.save(), under its name and this.
PICKLED = ".pt"

MISSING: Final = object()  # None is a value that a buffer or extra state may have

Source: TypeAlias = Callable[[str], torch.Tensor | None]  # looks a name up
_Modules: TypeAlias = list[tuple[str, nn.Module]]  # each with the prefix of its entries' names


class Kind(enum.Enum):
    PARAMETER = enum.auto()
    BUFFER = enum.auto()
    NON_PERSISTENT = enum.auto()  # a buffer that state_dict() leaves out
    EXTRA = enum.auto()  # whatever else state_dict() has, as from get_extra_state()


class Entry(NamedTuple):
    name: str
    kind: Kind
    value: Any
    module: nn.Module
    key: str  # the attribute of `module`, or for extra state the key in its state_dict()
    tied_to: str | None = None  # the name of the first entry with the same tensor


def _modules(
    module: nn.Module, prefix: str, found: _Modules, above: tuple[int, ...] = ()
) -> _Modules:
    """Lists a module and all below it, a shared one under each name. It runs in every step."""
    found.append((prefix, module))
    if module._modules:
        above += (id(module),)
        for key, child in module._modules.items():
            if child is not None and id(child) not in above:
                inner = prefix if is_wrapped_child(module, key) else f"{prefix}{key}."
                _modules(child, inner, found, above)
    return found


def _has_values(value: torch.Tensor) -> bool:
    return not (nn.parameter.is_lazy(value) or value.is_meta)


def _tie(name: str, value: torch.Tensor | None, first_names: dict[int, str]) -> str | None:
    first = name if value is None else first_names.setdefault(id(value), name)
    return None if first is name else first


def buffers_of(model: nn.Module, prefix: str, non_persistent: bool = False) -> list[Entry]:
    """The model's buffers, including those that are None."""
    entries, first_names = [], dict[int, str]()
    for path, module in _modules(model, prefix, []):
        for key, value in module._buffers.items():
            if value is not None and not _has_values(value):
                continue
            name = path + key
            if key not in module._non_persistent_buffers_set:
                tied_to = _tie(name, value, first_names)
                entries.append(Entry(name, Kind.BUFFER, value, module, key, tied_to))
            elif non_persistent:
                entries.append(Entry(name, Kind.NON_PERSISTENT, value, module, key))
    return entries


def _parameters(modules: _Modules, skipped: Container[str]) -> list[Entry]:
    """The modules' parameters, without the anchors of tables, which hold nothing."""
    entries, first_names = [], dict[int, str]()
    for path, module in modules:
        for key, value in module._parameters.items():
            tied_to = _tie(name := path + key, value, first_names)
            if name in skipped or value is None or isinstance(module, Lookup):
                continue
            if _has_values(value):
                entries.append(Entry(name, Kind.PARAMETER, value, module, key, tied_to))
    return entries


def _customizes_state(kind: type) -> bool:
    methods = ("get_extra_state", "_save_to_state_dict", "state_dict")
    return any(getattr(kind, method) is not getattr(nn.Module, method) for method in methods)


def state_dict_of(model: nn.Module) -> dict[str, Any]:
    """The model's state_dict(), with its own tensors, and even if it has tables."""
    with anchors_in_state_dict():
        return nn.Module.state_dict(model, keep_vars=True)


def _extras(model: nn.Module, prefix: str, modules: _Modules) -> list[Entry]:
    kinds: set[Any] = {type(module) for _, module in modules}
    if not any(map(_customizes_state, kinds)) and not any(m._state_dict_hooks for _, m in modules):
        return []
    own = {
        path + key: value
        for path, module in modules
        for key, value in chain(module._parameters.items(), module._buffers.items())
    }
    tensors = {id(value) for value in own.values() if value is not None}
    plain = plain_names(model)
    return [
        Entry(name, Kind.EXTRA, value, model, key)
        for key, value in state_dict_of(model).items()
        if id(value) not in tensors and (name := prefix + plain(key)) not in own
    ]


def all_but_buffers(model: nn.Module, prefix: str, skipped: Container[str] = ()) -> list[Entry]:
    """The parameters whose names are not `skipped`, and the extra state."""
    modules = _modules(model, prefix, [])
    return _parameters(modules, skipped) + _extras(model, prefix, modules)


def is_plain(value: object) -> bool:
    """Whether safetensors can hold it."""
    return (
        isinstance(value, torch.Tensor)
        and value.dtype in CODES
        and value.layout is torch.strided
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )


def pickled(entry: Entry) -> torch.Tensor:
    value = entry.value
    if isinstance(value, torch.Tensor):
        if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise Error(
                f"'{entry.name}' is a {type(value).__name__}, and the servers take plain tensors; "
                "keep sharded and packed weights outside the model that gradwire gets"
            )
        value = value.detach().cpu()
    try:
        torch.save(value, file := io.BytesIO())
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise Error(
            f"'{entry.name}' is in the model's state_dict(), but torch.save() cannot write it "
            f"({error}); make it of tensors, numbers, strings, lists and dicts"
        ) from error
    return from_bytes(file.getvalue())


def read(source: Source, name: str) -> Any:
    """An entry's value, or MISSING."""
    if (tensor := source(name)) is not None:
        return tensor
    if (tensor := source(name + PICKLED)) is None:
        return MISSING
    try:
        return torch.load(io.BytesIO(to_bytes(tensor)), map_location="cpu", weights_only=True)
    except Exception as error:
        raise Error(
            f"'{name}' is damaged, or holds objects that are not safe to unpickle; if you trust "
            "their classes, pass those to torch.serialization.add_safe_globals() first"
        ) from error


def converted(name: str, value: Any, like: Any) -> Any:
    """A saved value in the floating-point type that the model has now."""
    if not (is_plain(value) and is_plain(like)) or value.dtype == like.dtype:
        return value
    if not (value.is_floating_point() and like.is_floating_point()):
        return value
    result = value.to(like.dtype)
    if (value.double().isfinite() & ~result.double().isfinite()).any():
        raise Error(
            f"'{name}' has values that are too large for {like.dtype}; give the model a wider type",
            "GW_ERR_OVERFLOW",
        )
    return result


def _copy_into(old: torch.Tensor, new: torch.Tensor) -> None:
    with torch.inference_mode(old.is_inference()), torch.no_grad():
        old.copy_(new)


def _assign_parameter(entry: Entry, value: Any) -> None:
    if not isinstance(value, torch.Tensor) or value.shape != entry.value.shape:
        raise Error(
            f"'{entry.name}' has the shape {tuple(entry.value.shape)} in this model, but "
            f"{tuple(getattr(value, 'shape', ()))} in the job or the file; build the same model",
            "GW_ERR_MISMATCH",
        )
    _copy_into(entry.value, value)


def _assign_buffer(entry: Entry, value: torch.Tensor | None) -> None:
    """Sets a buffer, in place if possible, since the script may hold the tensor."""
    old = entry.value
    if value is not None and is_plain(old) and is_plain(value):
        expanded = any(n > 1 and not step for n, step in zip(old.shape, old.stride(), strict=True))
        if (old.shape, old.dtype) == (value.shape, value.dtype) and not expanded:
            _copy_into(old.data, value)  # a graph that saved it stays valid, as under DDP
            return
    if value is not None:
        near = chain(
            [] if old is None else [old], entry.module.parameters(), entry.module.buffers()
        )
        value = value.to(next(near, value).device, copy=True)
    entry.module._buffers[entry.key] = value


def assign(changes: Iterable[tuple[Entry, Any]]) -> None:
    """Gives entries new values, one at a time, so that the model is never copied whole."""
    extras: list[tuple[Entry, Any]] = []
    for entry, value in changes:
        if entry.kind is Kind.PARAMETER:
            _assign_parameter(entry, value)
        elif entry.kind is Kind.EXTRA:
            extras.append((entry, value))
        else:
            _assign_buffer(entry, value)
    if extras:  # only the modules know where these go
        model = extras[0][0].module
        state = state_dict_of(model)
        state.update((entry.key, value) for entry, value in extras)
        nn.Module.load_state_dict(model, state, strict=False)


def restore(entries: Iterable[Entry], source: Source) -> set[str]:
    """Gives each entry what the source has under its name, and returns the names that it had."""
    found: set[str] = set()

    def changes() -> Iterator[tuple[Entry, Any]]:
        for entry in entries:
            if entry.tied_to is None and (value := read(source, entry.name)) is not MISSING:
                found.add(entry.name)
                yield entry, converted(entry.name, value, entry.value)

    assign(changes())
    return found


def register_missing(model: nn.Module, prefix: str, buffers: dict[str, Kind]) -> None:
    """Adds these buffers as None, where the model has not come to register them yet."""
    modules = dict(_modules(model, prefix, []))  # a wrapped module follows its wrapper, and wins
    for name, kind in buffers.items():
        path, dot, key = name.removeprefix(prefix).rpartition(".")
        module = modules.get(prefix + path + dot)
        if module is not None and not hasattr(module, key):
            module.register_buffer(key, None, persistent=kind is Kind.BUFFER)
