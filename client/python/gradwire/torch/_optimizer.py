"""The torch.optim.Optimizer that scripts see."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, overload

import torch
from torch import nn, optim

from .._error import Error
from .._job import Job
from .._settings import settings_text
from ._anchor import check_settings, table_name
from ._autograd import uncompiled
from ._embedding import table_modules
from ._model import check_belonging, check_model, check_parameter, parameter_names, without_compile
from ._parameter import Parameter
from ._registry import default_job, registry_of
from ._replica import Replica
from ._rules import Group, Settings, fixed_settings, hyperparameters, rule_of
from ._state import AbsentState, refuse_state

_NOT_IN_STATE = (
    "a state_dict cannot hold its rows; use job.checkpoint() and `gradwire run --restore`"
)


class _Members:
    """A parameter group's tensors, and what they have been told."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self.parameters = parameters
        self.settings: Settings = {}

    def tune(self, settings: Settings) -> None:
        if settings != self.settings:
            news = {name: new for name, new in settings.items() if self.settings.get(name) != new}
            text, self.settings = settings_text(news), {}  # spelled once, for hundreds of tensors
            for parameter in self.parameters:
                parameter.tune(news, text)
            self.settings = settings


def _refuse_local_step(*_: object) -> NoReturn:
    raise Error("this optimizer has been wrapped; call step() on the DistributedOptimizer")


def _refuse_tables(replica: Replica, why: str) -> None:
    if replica.tables:
        raise Error(f"'{replica.tables[0].parameter.name}' is a table on the servers, and {why}")


def _check_arguments(optimizer: object, job: object, prefix: object) -> None:
    if isinstance(optimizer, DistributedOptimizer):
        raise Error("this optimizer is a DistributedOptimizer already; wrap it only once")
    if isinstance(optimizer, nn.Module):
        raise Error("the optimizer comes first: DistributedOptimizer(optimizer, model)")
    if isinstance(optimizer, type):
        name = optimizer.__name__
        raise Error(f"{name} is a class; pass an optimizer, such as {name}(model.parameters())")
    if not isinstance(optimizer, optim.Optimizer):
        raise Error(
            f"the optimizer must be a torch.optim.Optimizer, not {type(optimizer).__name__}"
        )
    if not isinstance(job, Job | None):
        raise Error(f"job must be what gradwire.connect() returns, not {type(job).__name__}")
    if not isinstance(prefix, str | None):
        raise Error(f"prefix must be a str, not {type(prefix).__name__}")


class DistributedOptimizer(optim.Optimizer):
    """Runs an SGD, Adam, AdamW or Adagrad on the servers, in place of DistributedDataParallel.

    Every rank wraps the same model, and gets rank 0's values or a restored checkpoint's. Without
    `job` it uses the process's open job, or connects. `prefix` goes before the model's names on
    the servers; by default the first model has none, the second "2/", and so on.
    """

    __module__ = "gradwire.torch"

    _step_supports_amp_scaling = True  # GradScaler then calls step() for a step that it skips too

    def __init__(
        self,
        optimizer: optim.Optimizer,
        model: nn.Module,
        *,
        job: Job | None = None,
        prefix: str | None = None,
        broadcast_buffers: bool = True,
    ) -> None:
        _check_arguments(optimizer, job, prefix)
        self._rule, self._wrapped = rule_of(optimizer), optimizer
        check_model(model)
        self._model = without_compile(model)
        super().__init__([{"params": []}], {})
        self._mirror(optimizer)
        described = [self._describe(index) for index in range(len(self.param_groups))]
        values = {value for members in described for _, value, _ in members}
        check_belonging(values, model)
        job = job or default_job()
        if job._has_rounds():
            raise Error(
                "DistributedOptimizer cannot go with mode=rounds, which takes models and not "
                "gradients; keep the optimizer local, and use gradwire.torch.Site"
            )
        earlier_ones = registry_of(job).sharing(values)
        for earlier in earlier_ones:
            _refuse_tables(earlier, "a second optimizer would lose its rows; keep the first")
        for earlier in earlier_ones:
            earlier.retire()
        self._replica = Replica(job, self._model, prefix)
        self._members = [_Members(self._replica.add(members)) for members in described]
        self._tune()
        self._move_state()
        self._replica.start(broadcast_buffers)
        optimizer.register_step_pre_hook(_refuse_local_step)
        optimizer.register_state_dict_pre_hook(refuse_state)
        optimizer.register_load_state_dict_pre_hook(refuse_state)

    def _mirror(self, optimizer: optim.Optimizer) -> None:
        """The groups are shared, so a scheduler may be attached to either optimizer."""
        self.defaults, self.param_groups = optimizer.defaults, optimizer.param_groups
        for hook in optimizer._optimizer_step_pre_hooks.values():
            if hook is not _refuse_local_step:
                self.register_step_pre_hook(hook)
        for after in optimizer._optimizer_step_post_hooks.values():
            self.register_step_post_hook(after)

    def _describe(self, index: int) -> list[tuple[str, torch.Tensor, Settings]]:
        group, names = self.param_groups[index], parameter_names(self._model)
        fixed = fixed_settings(self._rule, group, self.defaults)
        members, tables = [], table_modules(self._model)
        for place, value in enumerate(dict.fromkeys(group["params"])):
            name = names.get(value, f"param_groups.{index}.{place}")
            check_parameter(name, value)
            if value in tables:
                check_settings(table_name(name), fixed | hyperparameters(self._rule, group))
            elif isinstance(self._wrapped, optim.SparseAdam):
                raise Error(
                    f"SparseAdam takes only gradwire's Embedding and EmbeddingBag, not '{name}'; "
                    "use Adam, which takes both kinds"
                )
            members.append((name, value, fixed))
        return members

    def _move_state(self) -> None:
        """In a job that has already taken steps, the servers' state is the newer one."""
        for parameter in self._replica.parameters:
            state = self._wrapped.state.get(parameter.value, {})
            parameter.check_state(state)
            if state.get("step", len(state)) and self.job.rank == 0 and not parameter.remote.step:
                parameter.write_state(state)
        self._wrapped.state = AbsentState()

    @property
    def state(self) -> defaultdict[torch.Tensor, Any]:
        return self._state

    @state.setter
    def state(self, _: defaultdict[torch.Tensor, Any]) -> None:
        if hasattr(self, "_state"):  # torch's constructor sets it once
            refuse_state()
        self._state: defaultdict[torch.Tensor, Any] = AbsentState()

    @property
    def job(self) -> Job:
        return self._replica.job

    @property
    def steps(self) -> int:
        """The job's calls of step(), with those before a restore or while this rank waited."""
        return self._replica.ledger.steps

    def _live(self) -> Replica:
        if self._replica.retired:
            raise Error("a newer DistributedOptimizer has taken over parameters of this one")
        if len(self._members) != len(self.param_groups):
            raise Error("call add_param_group() on the DistributedOptimizer, not the wrapped one")
        return self._replica

    def _tune(self) -> None:
        for members, group in zip(self._members, self.param_groups, strict=True):
            members.tune(hyperparameters(self._rule, group))

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes in here only add to this rank's gradients, which are sent later."""
        round = self._replica.round
        before, round.eager = round.eager, False
        try:
            yield
        finally:
            round.eager = before

    @uncompiled
    def clip_grad_norm_(self, max_norm: float) -> torch.Tensor:
        """Scales the mean gradient down to `max_norm`, and returns the 2-norm that it had."""
        round = self._live().round
        for table in self._replica.tables:
            table.check_norm()
        if round.alone:
            return nn.utils.clip_grad_norm_([g.value for g in round.gradients], max_norm)
        round.settle("clipping")
        norm = math.hypot(*(gradient.norm for gradient in round.gradients if not gradient.dropped))
        if (factor := float(max_norm) / (norm + 1e-6)) < 1:
            round.rescale(factor)
        return torch.tensor(norm, device=round.gradients[0].value.device)

    @uncompiled
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Also discards what the servers hold of a backward pass that no step() followed."""
        if not set_to_none:  # it would write to what is being sent
            self._replica.round.discard()
        super().zero_grad(set_to_none)
        self._replica.round.discard()

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    @uncompiled
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Has the servers apply the mean gradient, and returns once the parameters are here."""
        with torch.enable_grad():
            loss = closure() if closure else None
        vars(self._wrapped)["_opt_called"] = True  # for a scheduler that is attached to it
        try:
            replica = self._live()
            self._tune()
            replica.step(float(self.param_groups[0]["lr"]), self._loss_scale())
        except BaseException:
            # GradScaler would leave these, and multiply the next scale by this one.
            vars(self).pop("grad_scale", None)
            vars(self).pop("found_inf", None)
            raise
        return loss

    def _loss_scale(self) -> float | None:
        if not hasattr(self, "found_inf"):
            return None
        scale = getattr(self, "grad_scale", None)  # None after unscale_()
        return 1.0 if scale is None else float(scale)

    def add_param_group(self, param_group: Group) -> None:
        """Every rank calls it. The new parameters get rank 0's values."""
        if not hasattr(self, "_replica"):
            return super().add_param_group(param_group)
        replica = self._live()
        super().add_param_group(param_group)
        try:
            members = self._describe(len(self._members))
            if registry_of(self.job).sharing({value for _, value, _ in members}):
                raise Error("another DistributedOptimizer already has some of these parameters")
            taken = {parameter.name for parameter in replica.parameters}
            for name, _, _ in members:
                if replica.prefix + name in taken:
                    raise Error(
                        f"'{name}' has replaced a parameter that this optimizer still has; make a "
                        "new optimizer for the model as it is now, and wrap that"
                    )
            self._members.append(_Members(replica.add(members)))
        except Error:
            self.param_groups.pop()
            raise

    def state_dict(self) -> dict[str, Any]:
        """Reads the servers' state into host memory. Any one rank may call it between its steps."""
        _refuse_tables(self._live(), _NOT_IN_STATE)
        self._state = defaultdict(dict)
        try:
            for members, group in zip(self._members, self.param_groups, strict=True):
                for parameter in members.parameters:
                    if state := parameter.read_state(bool(group.get("momentum"))):
                        self.state[parameter.value] = state
            return super().state_dict()
        finally:
            self._state = AbsentState()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Replaces the servers' state. Every rank calls it, and it is a barrier."""
        replica, saved = self._live(), {}
        _refuse_tables(replica, _NOT_IN_STATE)

        # torch would copy the state to the device, and round it to the parameters' type.
        def take_state(_: optim.Optimizer, whole: dict[str, Any]) -> dict[str, Any]:
            saved.update(self._states_in(whole))
            return {**whole, "state": {}}

        with self.register_load_state_dict_pre_hook(take_state):
            super().load_state_dict(state_dict)
        self._wrapped.__setstate__({"param_groups": self.param_groups})
        replica.load([saved.get(parameter.value, {}) for parameter in replica.parameters])

    def _states_in(self, whole: dict[str, Any]) -> dict[torch.Tensor, Any]:
        """Groups that differ in number or size are left for torch to report."""
        states = {}
        for members, group, new in zip(
            self._members, self.param_groups, whole["param_groups"], strict=False
        ):
            for value, key in zip(group["params"], new["params"], strict=False):
                states[value] = whole["state"].get(key, {})
            for parameter in members.parameters:
                parameter.check_state(states.get(parameter.value, {}))
                parameter.check_fixed(fixed_settings(self._rule, new, self.defaults))
        return states

    def __getstate__(self) -> NoReturn:
        raise TypeError("a DistributedOptimizer cannot be pickled or copied; save its state_dict()")
