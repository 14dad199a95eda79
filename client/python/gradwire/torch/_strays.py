"""A model's parameters that no DistributedOptimizer has.

Nothing averages their gradients, so whatever steps them takes the ranks apart. Once one has had a
gradient, ranks compare a checksum of it after each change.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from .._error import Error
from ._autograd import uncompiled
from ._changes import is_audited
from ._model import DTYPES, parameter_names
from ._rules import USE_DDP_HOOK


def _can_stray(value: torch.Tensor) -> bool:
    if nn.parameter.is_lazy(value) or value.is_meta or value.is_inference():
        return False
    plain = type(value.data) is torch.Tensor and value.layout == torch.strided
    return plain and (value.dtype in (*DTYPES, torch.float64) or value.is_complex())


class _Stray:
    def __init__(self, name: str, value: torch.Tensor) -> None:
        self.name, self._value = name, value
        self._version, self.sum = value._version, self._add_up()
        self._rounds, self._wary = 0, False

    def _add_up(self) -> int:
        return int(self._value.data.contiguous().view(-1).view(torch.int16).sum())

    def has_changed(self) -> bool:
        evident = self._value._version != self._version
        audited = self._wary or is_audited(self._rounds)
        self._rounds += 1
        if not evident and not audited:
            return False
        before, self._version, self.sum = self.sum, self._value._version, self._add_up()
        self._wary |= self.sum != before and not evident
        return self.sum != before


class Strays:
    def __init__(self) -> None:
        self._names: dict[torch.Tensor, str] = {}
        self._hooks: dict[torch.Tensor, torch.utils.hooks.RemovableHandle] = {}
        self._used: dict[torch.Tensor, _Stray] = {}

    def watch(self, model: nn.Module, owned: Collection[torch.Tensor]) -> None:
        for value, name in parameter_names(model).items():
            if value not in owned and _can_stray(value):
                trained = value.requires_grad
                value.requires_grad_(True)  # it may be unfrozen later
                self._names[value] = name
                register: Any = value.register_post_accumulate_grad_hook
                self._hooks[value] = register(self._note)
                value.requires_grad_(trained)

    @uncompiled
    def _note(self, value: torch.Tensor) -> None:
        if value not in self._used:
            self._used[value] = _Stray(self._names[value], value)

    def forget(self, values: Collection[torch.Tensor]) -> None:
        for value in [value for value in self._names if value in values]:
            self._hooks.pop(value).remove()
            self._used.pop(value, None)
            del self._names[value]

    def close(self) -> None:
        self.forget(set(self._names))

    def changed(self) -> dict[str, int]:
        """The checksums of those that have changed since the last call."""
        return {stray.name: stray.sum for stray in self._used.values() if stray.has_changed()}

    def refusal(self, changed: Collection[str]) -> Error:
        """A rank that changed none cannot tell which the others did."""
        names = sorted(changed or self._names.values())
        more = f" {'and' if changed else 'or one of'} {len(names) - 1} more" if names[1:] else ""
        subject = f"'{names[0]}'{more}" if names else "a parameter"
        return Error(
            f"the script has changed {subject} outside every DistributedOptimizer, where gradients "
            "are not averaged, so the ranks diverge; wrap every optimizer of the model, or "
            f"{USE_DDP_HOOK}",
            "GW_ERR_MISMATCH",
        )
