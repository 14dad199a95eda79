"""A parameter, and its tensor on the servers."""

from collections.abc import Collection

import torch

from .._job import Job
from .._native import Request
from ._requests import wait_all
from ._rules import Settings


class Parameter:
    def __init__(
        self, job: Job, name: str, value: torch.Tensor, fixed: Settings, nonfinite: str
    ) -> None:
        self.name, self.value, self.fixed = name, value, fixed
        self._dtype = value.dtype
        self._landing: torch.Tensor | None = None
        initial = value.data.contiguous()
        self.remote = job.declare(name, initial, nonfinite=nonfinite, **fixed)
        if not value.is_contiguous():
            value.data.copy_(initial)

    def tune(self, changed: Settings, spelled: bytes) -> None:
        """Sets the `changed` hyperparameters on the servers. `spelled` has them as text."""
        self.remote._handle.set(spelled)

    def destination(self) -> torch.Tensor:
        """Where to pull to. The servers keep row-major order, whatever the layout here."""
        value = self.value
        if value.is_contiguous():
            self._landing = None
            return value
        self._landing = torch.empty_like(value, memory_format=torch.contiguous_format)
        return self._landing

    def land(self) -> None:
        """Copies what was pulled into a parameter that is not contiguous."""
        if self._landing is not None:
            self.value.data.copy_(self._landing)
            self._landing = None

    @property
    def is_as_declared(self) -> bool:
        """False once the script has cast the parameter, as for an export after training."""
        value = self.value
        return (value.dtype, value.shape) == (self._dtype, self.remote.shape) and not value.is_meta

    def upload(self) -> Request:
        return self.remote.write(self.value.data.to(self._dtype).contiguous(), wait=False)


def listed(parameters: Collection[Parameter]) -> str:
    more = f" and {len(parameters) - 1} more" if len(parameters) > 1 else ""
    return f"'{next(iter(parameters)).name}'{more}"


def receive(parameters: list[Parameter], requests: list[Request]) -> bool:
    """Ends pulls to destination(), and tells autograd of the change as a local optimizer does.

    Returns whether any of the requests was late.
    """
    try:
        return wait_all(requests)
    finally:  # values also arrive with some errors, such as an overflow in another tensor
        for parameter in parameters:
            parameter.land()
        torch.autograd.graph.increment_version([parameter.value for parameter in parameters])


def pull(parameters: list[Parameter]) -> None:
    receive(parameters, [p.remote.pull(p.destination(), wait=False) for p in parameters])
