"""A torch optimizer whose rule the servers run: its hyperparameters and its state."""

from collections import defaultdict
from typing import Any

import torch
from torch import optim

from .._error import Error
from .._settings import settings_text
from ._anchor import Anchor
from ._autograd import weakly
from ._parameter import Parameter
from ._rules import Rule, Settings
from ._server_state import ServerState, State

_NOT_IN_STATE = (
    "a state_dict cannot hold its rows; use job.checkpoint() and `gradwire run --restore`"
)


class ServerOptimizer:
    def __init__(self, wrapped: optim.Optimizer, rule: Rule) -> None:
        self.wrapped, self._rule = wrapped, rule
        self.blank = False  # whether state that no step has made yet reads as zeros
        self._groups: list[list[Parameter]] = []
        self._told: list[Settings] = []
        self._members: dict[torch.Tensor, tuple[Parameter, int]] = {}  # with its group's index
        self._values: list[torch.Tensor] = []
        self._state = ServerState(self._values, weakly(self._fetch))

    def fixed(self, index: int) -> Settings:
        return self._rule.fixed(self.wrapped.param_groups[index], self.wrapped.defaults)

    def tunable(self, index: int) -> Settings:
        return self._rule.tunable(self.wrapped.param_groups[index])

    def add(self, parameters: list[Parameter]) -> None:
        for parameter in parameters:
            if not isinstance(parameter, Anchor):
                self._members[parameter.value] = parameter, len(self._groups)
                self._values.append(parameter.value)
        self._groups.append(parameters)
        self._told.append({})

    def start(self, supplies: bool) -> None:
        """Moves the state that the optimizer has brought along, unless the servers' is newer."""
        for value, (parameter, _) in self._members.items():
            state = self.wrapped.state.get(value, {})
            self._check(parameter, state)
            if supplies and not parameter.remote.step and not self._is_fresh(parameter, state):
                self._write(parameter, state)
        vars(self.wrapped)["state"] = self._state

    def _is_fresh(self, parameter: Parameter, state: State) -> bool:
        """Whether it is what the servers start with. Adagrad has state before its first step."""
        return not state.get("step", len(state)) and all(
            bool((state[name] == self._rule.initial(name, parameter.fixed)).all())
            for name in self._rule.arrays(parameter.fixed)
            if state.get(name) is not None
        )

    def tune(self) -> None:
        for index, parameters in enumerate(self._groups):
            settings, told = self.tunable(index), self._told[index]
            if settings != told:
                changed = {name: new for name, new in settings.items() if told.get(name) != new}
                text, self._told[index] = settings_text(changed), {}  # spelled once for all tensors
                for parameter in parameters:
                    parameter.tune(changed, text)
                self._told[index] = settings

    # ---- optimizer.state ----

    def _fetch(self, value: torch.Tensor) -> State:
        return self._read(value, value.device) if value in self._members else {}

    def changed_state(self) -> dict[Parameter, State]:
        assigned: Any = self.wrapped.state
        if assigned is not self._state:
            for value in self._values:
                self._state[value] = assigned.get(value, {})
            vars(self.wrapped)["state"] = self._state
        changed = self._state.changed() if self._state.fetched else {}
        states = {self._members[v][0]: s for v, s in changed.items() if v in self._members}
        for parameter, state in states.items():
            self._check(parameter, state)
        return states

    def upload_state(self) -> bool:
        """Writes back the state that the script has changed, and returns whether there was any."""
        if states := self.changed_state():
            self.write(states)
            self._state.note_upload()
        return bool(states)

    def renew_state(self) -> None:
        self.blank = False
        if self._state.fetched:
            self._state.renew()

    @property
    def was_asked(self) -> bool:
        """Whether the script has looked at optimizer.state since the last step."""
        return bool(self._state.fetched)

    def read_as_blank(self) -> None:
        self.renew_state()
        self.blank = True

    # ---- state_dict ----

    def _refuse_tables(self) -> None:
        for parameter in (parameter for group in self._groups for parameter in group):
            if isinstance(parameter, Anchor):
                raise Error(f"'{parameter.name}' is a table on the servers, and {_NOT_IN_STATE}")

    def state_dict(self) -> dict[str, Any]:
        self._refuse_tables()
        changed, host = self.changed_state(), torch.device("cpu")
        states = {
            value: changed[parameter] if parameter in changed else self._read(value, host)
            for value, (parameter, _) in self._members.items()
        }
        self.wrapped.state = defaultdict(dict, {v: state for v, state in states.items() if state})
        try:
            return self.wrapped.state_dict()
        finally:
            vars(self.wrapped)["state"] = self._state

    def take_state_dict(self, state_dict: dict[str, Any]) -> dict[Parameter, State]:
        """Loads the groups, and returns the state for write()."""
        self._refuse_tables()
        states: dict[Parameter, State] = {}

        # torch would copy the state to the device, and round it to the parameters' type.
        def take_state(_: optim.Optimizer, whole: dict[str, Any]) -> dict[str, Any]:
            states.update(self._states_in(whole))
            return {**whole, "state": {}}

        with self.wrapped.register_load_state_dict_pre_hook(take_state):
            self.wrapped.load_state_dict(state_dict)
        self._state = ServerState(self._values, weakly(self._fetch))
        vars(self.wrapped)["state"] = self._state
        self.blank = False
        return states

    def _states_in(self, whole: dict[str, Any]) -> dict[Parameter, State]:
        """Each parameter's state in a state_dict. torch reports groups that do not match."""
        states = {}
        for group, new in zip(self.wrapped.param_groups, whole["param_groups"], strict=False):
            fixed = self._rule.fixed(new, self.wrapped.defaults)
            for value, key in zip(group["params"], new["params"], strict=False):
                parameter = self._members[value][0]
                states[parameter] = whole["state"].get(key, {})
                self._check(parameter, states[parameter])
                _check_fixed(parameter, fixed)
        return states

    def write(self, states: dict[Parameter, State]) -> None:
        for parameter, state in states.items():
            self._write(parameter, state)

    # ---- One parameter's ----

    def _keys(self, parameter: Parameter, updates: int) -> tuple[str, ...]:
        group = self.wrapped.param_groups[self._members[parameter.value][1]]
        return self._rule.torch_state(group, parameter.fixed, updates)

    def _read(self, value: torch.Tensor, device: torch.device) -> State:
        """What the torch optimizer would hold, in float32."""
        parameter = self._members[value][0]
        updates = parameter.remote.read_state("step")
        keys = self._keys(parameter, max(int(updates), self.blank))
        state: State = {}
        for key in (*keys, *(["master"] if updates and value.dtype != torch.float32 else [])):
            if key == "step":
                state[key] = torch.tensor(updates, dtype=torch.float32, device="cpu")
            else:
                array = torch.empty(value.shape, dtype=torch.float32, device=device)
                state[key] = parameter.remote.read_state(key, array)
        return state

    def _check(self, parameter: Parameter, state: State) -> None:
        arrays, needed = self._rule.arrays(parameter.fixed), {*self._keys(parameter, 1)}
        if state and not needed - {"momentum_buffer"} <= set(state):
            foreign = True
        else:
            foreign = "step" not in needed and not set(state) <= {*arrays, "master"}
        if foreign:
            raise Error(
                f"the state of '{parameter.name}' has {', '.join(sorted(state))}, so it is not "
                f"from an optimizer like this one ({parameter.fixed['rule']})"
            )
        for name in arrays:
            if state.get(name) is not None and state[name].shape != parameter.value.shape:
                raise Error(
                    f"'{parameter.name}' has the shape {tuple(parameter.value.shape)}, but its "
                    f"{name} has {tuple(state[name].shape)}; load the state of the same model"
                )

    def _write(self, parameter: Parameter, state: State) -> None:
        """Writes a parameter's state to the servers. An empty one starts the optimizer afresh."""
        remote, value = parameter.remote, parameter.value
        arrays = self._rule.arrays(parameter.fixed)
        for name in arrays:
            array = state.get(name)
            if array is None:
                fresh = self._rule.initial(name, parameter.fixed)
                array = torch.full(value.shape, fresh, device="cpu")
            remote.write_state(name, array.detach().to_dense().float().contiguous())
        started = any(state.get(name) is not None for name in arrays)
        remote.write_state("step", float(state.get("step", started)))
        # A local optimizer carries the master copy along without updating it.
        master = state.get("master")
        if master is not None and torch.equal(master.to(value), value):
            remote.write_state("master", master.detach().float().contiguous())


def _check_fixed(parameter: Parameter, fixed: Settings) -> None:
    for name, wanted in fixed.items():
        if wanted != parameter.fixed.get(name):
            raise Error(
                f"the state of '{parameter.name}' is for {name}={wanted}, but the servers run "
                f"{name}={parameter.fixed.get(name)}; build the optimizer as it was when it was "
                "saved"
            )
