"""Noticing that the script has written to parameters, which the next pull would undo.

A version counter shows most writes. One through `.data` shows only in the values. Reading all of
them twice in each step is dear, so that is done in the first steps, now and then, and for good once
a script has shown the habit. Other steps compare a sample.
"""

from collections.abc import Iterable

import torch

from ._parameter import Parameter

_SAMPLES = 16
_FIRST_ROUNDS = 3
_AUDIT_EVERY = 100


def is_audited(round: int) -> bool:
    return round < _FIRST_ROUNDS or round % _AUDIT_EVERY == 0


def _bits(value: torch.Tensor) -> torch.Tensor:
    return value.data.view(torch.int32 if value.element_size() == 4 else torch.int16)


def _sample(value: torch.Tensor) -> torch.Tensor:
    """A view, so it follows the values."""
    last = sum((size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True))
    return _bits(value).as_strided((_SAMPLES,), (last // (_SAMPLES - 1),))


class _Sampler:
    """For parameters of one type and device."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self._parameters = parameters
        self._views = [_sample(parameter.value) for parameter in parameters]
        self.remember()

    def remember(self) -> None:
        self._seen = torch.cat(self._views)

    def changed(self) -> list[Parameter]:
        now = torch.cat(self._views)
        if torch.equal(now, self._seen):
            return []
        differs = (now != self._seen).view(-1, _SAMPLES).any(1).tolist()
        return [p for p, different in zip(self._parameters, differs, strict=True) if different]


class Changes:
    def __init__(self, parameters: list[Parameter], changed: Iterable[Parameter] = ()) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.value.numel()]
        self._values = [parameter.value for parameter in self._parameters]
        self._addresses: list[int] = []
        self._samplers: list[_Sampler] = []
        self._rounds = 0
        self._wary = False
        self.remember()
        self._known = set(changed)

    def remember(self) -> None:
        """Takes the values as they are now to be the servers'."""
        addresses = [value.data_ptr() for value in self._values]
        if addresses != self._addresses:
            self._addresses, self._samplers = addresses, self._make_samplers()
        for sampler in self._samplers:
            sampler.remember()
        self._versions = [value._version for value in self._values]
        thorough = self._wary or is_audited(self._rounds)
        self._sums = self._add_up() if thorough else None
        self._rounds += 1
        self._known = set()

    def find(self) -> list[Parameter]:
        marks = zip(self._parameters, self._values, self._versions, self._addresses, strict=True)
        evident = {
            parameter
            for parameter, value, version, address in marks
            if value._version != version or value.data_ptr() != address
        }
        differing = {parameter for sampler in self._samplers for parameter in sampler.changed()}
        if self._sums is not None:
            sums = zip(self._parameters, self._sums, self._add_up(), strict=True)
            differing.update(parameter for parameter, old, new in sums if old != new)
        self._wary |= not differing <= evident
        changed = evident | differing | self._known
        return [p for p in self._parameters if p in changed] if changed else []

    def _make_samplers(self) -> list[_Sampler]:
        kinds: dict[object, list[Parameter]] = {}
        for parameter in self._parameters:
            kinds.setdefault((parameter.value.dtype, parameter.value.device), []).append(parameter)
        return [_Sampler(parameters) for parameters in kinds.values()]

    def _add_up(self) -> list[int]:
        return [int(_bits(value).sum()) for value in self._values]
