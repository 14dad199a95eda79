"""A model's buffers, packed into one tensor.

Its rule is the average, and one rank has all the weight, so the others get that rank's values. The
tensor is float32. Types that it cannot hold exactly take an element for each of their bytes.
"""

from collections.abc import Mapping

import torch
from torch import nn

from .._error import Error
from .._job import Job
from .._native import Request
from ._embedding import table_modules
from ._model import DTYPES, parameter_names, plain_names

NAME = "gradwire.buffers"


def _is_packed(buffer: torch.Tensor) -> bool:
    return buffer.layout == torch.strided and buffer.numel() > 0


class _Run:
    """The buffers of one type."""

    def __init__(self, places: list[tuple[nn.Module, str]]) -> None:
        self._places = places
        buffers = [module.get_buffer(key) for module, key in places]
        self._shapes = [buffer.shape for buffer in buffers]
        sizes = [buffer.numel() for buffer in buffers]
        flat = buffers[0].new_empty(sum(sizes))
        pieces = zip(flat.split_with_sizes(sizes), self._shapes, strict=True)
        self._views = [piece.view(shape) for piece, shape in pieces]
        self.flat = flat if flat.dtype in DTYPES else flat.view(torch.uint8)

    def _buffers(self) -> list[torch.Tensor]:
        """They are looked up each time, since a module may assign to one."""
        buffers = []
        for (module, key), shape in zip(self._places, self._shapes, strict=True):
            buffer = module._buffers.get(key)
            if buffer is None or buffer.shape != shape:
                raise Error(
                    f"the buffer '{key}' of {type(module).__name__} no longer has the shape "
                    f"{tuple(shape)}; pass broadcast_buffers=False to leave buffers to each rank"
                )
            buffers.append(buffer.data)  # a graph that saved it stays valid, as under DDP
        return buffers

    def gather(self) -> None:
        torch._foreach_copy_(self._views, self._buffers())

    def scatter(self) -> None:
        torch._foreach_copy_(self._buffers(), self._views)


class _Pack:
    def __init__(self, model: nn.Module) -> None:
        kinds: dict[torch.dtype, list[tuple[nn.Module, str]]] = {}
        for name, buffer in model.named_buffers():
            path, _, key = name.rpartition(".")
            if _is_packed(buffer):
                kinds.setdefault(buffer.dtype, []).append((model.get_submodule(path), key))
        self._runs = [_Run(places) for places in kinds.values()]
        sizes = [run.flat.numel() for run in self._runs]
        self.values = torch.empty(sum(sizes), dtype=torch.float32, device="cpu")
        self._pieces = self.values.split_with_sizes(sizes)

    def gather(self) -> torch.Tensor:
        for run, piece in zip(self._runs, self._pieces, strict=True):
            run.gather()
            piece.copy_(run.flat)
        return self.values

    def scatter(self) -> None:
        for run, piece in zip(self._runs, self._pieces, strict=True):
            run.flat.copy_(piece)
            run.scatter()


def has_buffers(model: nn.Module) -> bool:
    return any(map(_is_packed, model.buffers()))


class Buffers:
    def __init__(self, job: Job, prefix: str, model: nn.Module) -> None:
        self._pack = _Pack(model)
        self.remote = job.declare(
            prefix + NAME, self._pack.gather(), rule="average", nonfinite="pass"
        )
        self._pack.scatter()

    def supply(self) -> Request:
        return self.remote.push(self._pack.gather(), wait=False)

    def ask(self) -> Request:
        """land() follows."""
        return self.remote.exchange(None, self._pack.values, weight=0, wait=False)

    def idle(self) -> Request:
        return self.remote.push(None, weight=0, wait=False)

    def land(self) -> None:
        self._pack.scatter()

    def pull(self) -> None:
        self.remote.pull(self._pack.values)
        self.land()


def load_export(model: nn.Module, tensors: Mapping[str, torch.Tensor], prefix: str = "") -> None:
    """Loads what `gradwire checkpoint export` wrote into a model, with its buffers.

    Frozen parameters that were not in the optimizer keep their values.
    """
    if not isinstance(tensors, Mapping):
        raise Error(
            "tensors must be what safetensors.torch.load_file() returns, not "
            f"{type(tensors).__name__}"
        )
    pack, plain = _Pack(model), plain_names(model)
    names, tables = parameter_names(model), table_modules(model)
    if tables:
        raise Error(
            f"'{names[next(iter(tables))]}' stands for a table, whose rows are not in the model; "
            "load into a model without it, and give the rows to table.write()"
        )
    targets = {prefix + name: value for value, name in names.items()}
    # A Site's buffers have their own names, and a DistributedOptimizer's are packed.
    targets |= {prefix + plain(name): value.detach() for name, value in model.named_buffers()}
    if pack.values.numel():
        targets[prefix + NAME] = pack.values
    needed = {name: t for name, t in targets.items() if name in tensors or t.requires_grad}
    for name, target in needed.items():
        if name not in tensors or tensors[name].shape != target.shape:
            raise Error(
                f"the export has no '{name}' of shape {tuple(target.shape)}; check the prefix, and "
                "that the model is built and frozen as it was for training"
            )
    with torch.no_grad():
        for name, target in needed.items():
            target.copy_(tensors[name])
    if prefix + NAME in needed:
        pack.scatter()
