"""A model's parameters that no DistributedOptimizer has.

Under DistributedDataParallel their gradients are averaged too, so that a norm over the whole model,
or an optimizer that is not wrapped, gives the same on every rank. Nothing says when the script is
done with these, so their mean arrives in p.grad before backward() returns.
"""

from collections.abc import Callable, Collection

import torch
from torch import nn

from .._error import Error
from .._job import Job
from .._tensor import Tensor
from ._autograd import Accumulation
from ._checksum import checksums
from ._model import parameter_names
from ._vote import digest


def _can_train(value: torch.Tensor) -> bool:
    if nn.parameter.is_lazy(value) or value.is_meta or value.is_inference():
        return False
    plain = type(value.data) is torch.Tensor and value.layout == torch.strided
    return plain and (value.is_floating_point() or value.is_complex())


def _as_real(grad: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(grad) if grad.is_complex() else grad


class UnownedParameters:
    def __init__(self, job: Job, stem: str, remotes: list[Tensor]) -> None:
        """`remotes` gets the tensors that it declares."""
        self._job, self._stem, self._remotes = job, stem, remotes
        self._names: dict[torch.Tensor, str] = {}
        self._hooks: list[Accumulation] = []
        self._checksums: dict[torch.Tensor, int] = {}

    def watch(
        self, model: nn.Module, owned: Collection[torch.Tensor], on_use: Callable[[], None] | None
    ) -> None:
        self.unhook()
        names = parameter_names(model).items()
        self._names = {v: name for v, name in names if v not in owned and _can_train(v)}
        if on_use:
            self._hooks = [Accumulation(value, on_use, lambda: None) for value in self._names]

    def unhook(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _remote_for(self, values: list[torch.Tensor], flat: torch.Tensor) -> Tensor:
        """The one tensor in which all of them travel. It changes when one is frozen or thawed."""
        names = "\0".join(self._names[value] for value in values)
        name = f"{self._stem}.unowned.{digest(names.encode()):x}"
        if not self._remotes or self._remotes[0].name != name:
            while self._remotes:
                self._remotes.pop().drop()
            self._remotes.append(
                self._job.declare(name, flat, pull=False, rule="average", nonfinite="pass")
            )
        return self._remotes[0]

    @torch.no_grad()
    def average(self) -> None:
        values = [value for value in self._names if value.requires_grad]
        if not values:
            return
        sizes = [_as_real(value).numel() for value in values]
        flat = values[0].new_zeros(sum(sizes) + len(values), dtype=torch.float32)
        *pieces, used = flat.split_with_sizes([*sizes, len(values)])
        used.copy_(torch.tensor([value.grad is not None for value in values]))
        for value, piece in zip(values, pieces, strict=True):
            if value.grad is not None:
                piece.copy_(_as_real(value.grad.to_dense()).reshape(-1))
        self._remote_for(values, flat).exchange(flat, flat)
        for value, piece, share in zip(values, pieces, used.tolist(), strict=True):
            if share:
                _store(value, piece)

    def check_unchanged(self, setting: str) -> None:
        """Raises if the script has changed one, since without a mean the ranks would diverge."""
        used = [value for value in self._names if value.grad is not None]
        values = list(dict.fromkeys([*self._checksums, *used]))
        before, self._checksums = self._checksums, dict(zip(values, checksums(values), strict=True))
        for value, checksum in before.items():
            if value in self._names and checksum != self._checksums[value]:
                raise Error(
                    f"the script has changed '{self._names[value]}' outside every "
                    f"DistributedOptimizer, and under {setting} its gradient is each rank's own, "
                    "so the ranks diverge; wrap every optimizer of the model",
                    "GW_ERR_MISMATCH",
                )


def _store(value: torch.Tensor, piece: torch.Tensor) -> None:
    sparse = value.grad is not None and value.grad.is_sparse
    grad = torch.empty_like(value) if value.grad is None or sparse else value.grad
    _as_real(grad).copy_(piece.view(_as_real(grad).shape))
    value.grad = grad.to_sparse(1) if sparse else grad
