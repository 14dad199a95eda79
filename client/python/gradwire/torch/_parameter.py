"""A parameter, its tensor on the servers, and the optimizer's state there."""

from typing import Any, TypeAlias

import torch

from .._error import Error
from .._job import Job
from .._native import Request
from ._requests import wait_all
from ._rules import Settings, state_names

State: TypeAlias = dict[str, Any]


class Parameter:
    def __init__(
        self, job: Job, name: str, value: torch.Tensor, fixed: Settings, nonfinite: str = "error"
    ) -> None:
        self.name, self.value, self.fixed = name, value, fixed
        self._landing: torch.Tensor | None = None
        first = value.data.contiguous()
        self.remote = job.declare(name, first, nonfinite=nonfinite, **fixed)
        if not value.is_contiguous():
            value.data.copy_(first)

    def tune(self, news: Settings, spelled: bytes) -> None:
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
        if self._landing is not None:
            self.value.data.copy_(self._landing)
            self._landing = None

    def upload(self) -> None:
        self.remote.write_state("master", _as_state(self.value))

    def read_state(self, momentum: bool) -> State:
        """What the torch optimizer would hold, in host memory and in float32."""
        rule, updates = self.fixed["rule"], self.remote.read_state("step")
        if not updates and rule != "adagrad":
            return {}
        names = [*state_names(self.fixed)] if momentum or rule != "sgd" else []
        names += ["master"] if self.value.dtype != torch.float32 else []
        state = {name: self.remote.read_state(name, self._filled(0)) for name in names}
        if rule != "sgd":
            state["step"] = torch.tensor(updates, dtype=torch.float32, device="cpu")
        return state

    def check_fixed(self, fixed: Settings) -> None:
        for name, wanted in fixed.items():
            if wanted != self.fixed[name]:
                raise Error(
                    f"the state of '{self.name}' is for {name}={wanted}, but the servers run "
                    f"{name}={self.fixed[name]}; build the optimizer as it was when it was saved"
                )

    def check_state(self, state: State) -> None:
        names = state_names(self.fixed)
        if self.fixed["rule"] == "sgd":
            fits = set(state) <= {*names, "master"}
        else:
            fits = not state or set(state) >= {*names, "step"}
        if not fits:
            raise Error(
                f"the state of '{self.name}' has {', '.join(sorted(state))}, so it is not from an "
                f"optimizer like this one ({self.fixed['rule']})"
            )
        for name in names:
            if state.get(name) is not None and state[name].shape != self.value.shape:
                raise Error(
                    f"'{self.name}' has the shape {tuple(self.value.shape)}, but its {name} has "
                    f"{tuple(state[name].shape)}; load the state of the same model"
                )

    def write_state(self, state: State) -> None:
        """An empty state starts the optimizer afresh."""
        for name in state_names(self.fixed):
            array = state.get(name)
            if array is None:
                array = self._filled(self.fixed.get("initial_accumulator_value", 0))
            self.remote.write_state(name, _as_state(array))
        started = state.get("momentum_buffer") is not None
        self.remote.write_state("step", float(state.get("step", started)))
        # A local optimizer carries the master copy along without updating it.
        master = state.get("master")
        if master is not None and torch.equal(master.to(self.value), self.value):
            self.remote.write_state("master", _as_state(master))

    def _filled(self, number: Any) -> torch.Tensor:
        return torch.full(self.value.shape, number, dtype=torch.float32, device="cpu")


def _as_state(array: torch.Tensor) -> torch.Tensor:
    return array.detach().float().contiguous()


def listed(parameters: list[Parameter]) -> str:
    more = f" and {len(parameters) - 1} more" if parameters[1:] else ""
    return f"'{parameters[0].name}'{more}"


def receive(parameters: list[Parameter], requests: list[Request]) -> None:
    """Ends pulls to destination(), and tells autograd of the change as a local optimizer does."""
    wait_all(requests)
    for parameter in parameters:
        parameter.land()
    torch.autograd.graph.increment_version([parameter.value for parameter in parameters])


def pull(parameters: list[Parameter]) -> None:
    receive(parameters, [p.remote.pull(p.destination(), wait=False) for p in parameters])
