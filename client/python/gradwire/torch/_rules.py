"""torch's optimizers and parameter groups, as the servers' rules and settings.

No other Python file names an optimizer's rule. docs/rules.md says how to add one.
"""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeAlias

from torch import optim

from .. import _native
from .._error import Error
from .._settings import settings_text
from ._lion import Lion

Group: TypeAlias = dict[str, Any]
Settings: TypeAlias = dict[str, object]

# Options that choose among torch's implementations, and not what is computed.
_IMPLEMENTATION = ("foreach", "fused", "capturable")


@dataclass(frozen=True, eq=False)
class Rule:
    """How one of torch's optimizers runs on the servers."""

    name: str
    # The options that may change in any step, and those that a tensor keeps for good. Each has
    # the same name in a parameter group and on the servers.
    changing: tuple[str, ...]
    switches: tuple[str, ...] = ()
    # Each state array, and the option that torch needs to be set before it makes that array.
    state: Mapping[str, str | None] = field(default_factory=dict)
    counts_steps: bool = True  # torch's state has "step"

    def fixed(self, group: Group, defaults: Group) -> Settings:
        """What a tensor is declared with."""
        settings: Settings = {"rule": self.name}
        settings |= {name: bool(group.get(name)) for name in self.switches}
        # A scheduler may turn such an option on later, so its array is made in any case.
        return settings | {name: 0.9 for name in self.changing if name in self.state.values()}

    def tunable(self, group: Group) -> Settings:
        """What may change in any step."""
        return {name: _plain(group[name]) for name in self.changing if name in group}

    def arrays(self, fixed: Settings) -> tuple[str, ...]:
        """The state arrays that the servers keep for a tensor that was declared so."""
        return tuple(name for name, option in self.state.items() if not option or fixed.get(option))

    def torch_state(self, group: Group, fixed: Settings, updates: int) -> tuple[str, ...]:
        """The keys of the torch optimizer's own state for a parameter, after so many updates."""
        if not updates:
            return ()
        return ("step",) * self.counts_steps + self.arrays(fixed | self.tunable(group))

    def initial(self, name: str, fixed: Settings) -> float:
        """What a fresh state array is filled with."""
        return 0.0

    def _options(self) -> tuple[str, ...]:
        """Every option of the torch optimizer that this rule follows."""
        return self.changing + self.switches

    def _obstacle(self, group: Group) -> str | None:
        """Why the servers would depart from torch, although they accept the group's settings."""
        return None


def _plain(value: Any) -> object:
    """A copy of an option, which may be a tensor that a scheduler changes in place."""
    if isinstance(value, tuple | list) or math.prod(getattr(value, "shape", ())) > 1:
        return tuple(map(float, value))
    number = float(value)
    return int(number) if number in (0, 1) else number  # which also spells false and true


class _SGD(Rule):
    def tunable(self, group: Group) -> Settings:
        return super().tunable(group) | {"nesterov": bool(group["nesterov"] and group["momentum"])}

    def _obstacle(self, group: Group) -> str | None:
        # torch leaves the first gradient that has momentum undamped, and the servers the first one.
        late = group["dampening"] and not group["momentum"]
        return "dampening is set, but momentum is not yet" if late else None


class _Adam(Rule):
    def fixed(self, group: Group, defaults: Group) -> Settings:
        decoupled = group.get("decoupled_weight_decay", self.name == "adamw")
        return super().fixed(group, defaults) | {"rule": "adamw" if decoupled else "adam"}

    def _options(self) -> tuple[str, ...]:
        return (*super()._options(), "decoupled_weight_decay")


class _Adagrad(Rule):
    _START = "initial_accumulator_value"  # torch reads it from the defaults, never from a group

    def fixed(self, group: Group, defaults: Group) -> Settings:
        return super().fixed(group, defaults) | {self._START: defaults[self._START]}

    def torch_state(self, group: Group, fixed: Settings, updates: int) -> tuple[str, ...]:
        return super().torch_state(group, fixed, 1)  # its constructor makes the state

    def initial(self, name: str, fixed: Mapping[str, Any]) -> float:
        return float(fixed[self._START])

    def _options(self) -> tuple[str, ...]:
        return (*super()._options(), self._START)


_COMMON = ("lr", "weight_decay", "maximize")
_MOMENTS = {"exp_avg": None, "exp_avg_sq": None, "max_exp_avg_sq": "amsgrad"}
_ADAM = (*_COMMON, "eps", "betas"), ("amsgrad",), _MOMENTS

_RULES: dict[type[optim.Optimizer], Rule] = {
    optim.SGD: _SGD(
        "sgd",
        (*_COMMON, "momentum", "dampening", "nesterov"),
        state={"momentum_buffer": "momentum"},
        counts_steps=False,
    ),
    optim.Adam: _Adam("adam", *_ADAM),
    optim.AdamW: _Adam("adamw", *_ADAM),
    optim.SparseAdam: _Adam("adam", *_ADAM),
    optim.Adagrad: _Adagrad("adagrad", (*_COMMON, "eps", "lr_decay"), state={"sum": None}),
    optim.RMSprop: Rule(
        "rmsprop",
        (*_COMMON, "eps", "alpha", "momentum"),
        ("centered",),
        {"square_avg": None, "momentum_buffer": "momentum", "grad_avg": "centered"},
    ),
    Lion: Rule("lion", (*_COMMON, "betas"), state={"exp_avg": None}, counts_steps=False),
}


def rule_of(optimizer: optim.Optimizer) -> Rule | str:
    """The rule that does exactly what the optimizer does, or a clause that says why none does."""
    base = next((kind for kind in type(optimizer).__mro__ if kind in _RULES), None)
    if base is None:
        return f"the servers have no rule for {type(optimizer).__name__}"
    if clause := _changed_method(optimizer, base):
        return clause
    for group in optimizer.param_groups:
        if clause := _unfollowed_option(base, group, optimizer.defaults):
            return clause
    return _RULES[base]


def _changed_method(optimizer: optim.Optimizer, base: type[optim.Optimizer]) -> str | None:
    """Finds a method of the optimizer that is not torch's own, which the servers would skip."""
    kind, schedulers = type(optimizer), optim.lr_scheduler
    # torch wraps step() for the hooks in each class that it makes an instance of.
    hooks = inspect.getmodule(optim.Optimizer.profile_hook_step)
    for name, method in inspect.getmembers(base, inspect.isfunction):
        if name.startswith("__"):
            continue
        original = _unwrapped(method, hooks)
        home = getattr(original, "__globals__", {}).get("__name__", "")
        if name in ("step", "_init_group") and home.partition(".")[0] not in ("torch", "gradwire"):
            return f"{base.__name__}.{name}() has been replaced"
        if _unwrapped(getattr(kind, name), hooks) is not original:
            return f"{kind.__name__} overrides {base.__name__}.{name}()"
        if _unwrapped(vars(optimizer).get(name, original), schedulers, hooks) is not original:
            return f"{name}() has been replaced on this {kind.__name__}"
    return None


def _unwrapped(function: Any, *modules: ModuleType | None) -> Any:
    """Strips the wrappers that were written in `modules`. functools.wraps cannot fake that."""
    while hasattr(function, "__wrapped__") and any(
        getattr(function, "__globals__", None) is vars(module) for module in modules
    ):
        function = function.__wrapped__
    return function


def _unfollowed_option(base: type[optim.Optimizer], group: Group, defaults: Group) -> str | None:
    rule = _RULES[base]
    if group.get("differentiable"):
        return "differentiable=True needs autograd"
    known = ("params", "differentiable", *_IMPLEMENTATION, *rule._options())
    try:
        for name, option in inspect.signature(base).parameters.items():  # a later torch has more
            if name not in known and group.get(name, option.default) != option.default:
                return f"the servers do not follow {name}={group[name]}"
        _native.check_settings(settings_text(rule.fixed(group, defaults) | rule.tunable(group)))
        return rule._obstacle(group)
    except Error as error:
        return f"on the servers, {error}"
    except (KeyError, TypeError, ValueError, RuntimeError, OverflowError) as error:
        return f"the servers cannot read its options ({error!r})"
