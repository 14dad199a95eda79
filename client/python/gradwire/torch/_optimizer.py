"""The torch.optim.Optimizer that scripts see."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, overload

import torch
from torch import nn, optim

from .._error import Error
from .._job import Job
from .._signals import SignalsDeferred
from ._autograd import uncompiled
from ._groups import check_arguments, members_of, place_optimizer, without_wrappers
from ._mean_proxy import mean_behind, scale_by
from ._model import check_belonging
from ._quorum_replica import AsyncReplica, QuorumReplica
from ._registry import Registry, default_job, registry_of
from ._replica import Replica, Scaling
from ._rules import Group
from ._sync_replica import SyncReplica

_HOOKS = ("state_dict_pre", "state_dict_post", "load_state_dict_pre", "load_state_dict_post")


def _refuse_direct_step(optimizer: optim.Optimizer, *_: object) -> None:
    if not getattr(optimizer, "_gradwire_is_stepping", False):
        raise Error("this optimizer has been wrapped; call step() on the DistributedOptimizer")


def _kind_of_replica(registry: Registry) -> type[Replica]:
    if registry.mode == "async":
        return AsyncReplica
    return QuorumReplica if registry.has_quorum else SyncReplica


class DistributedOptimizer(optim.Optimizer):
    """Trains a model on every rank with any optimizer, in place of DistributedDataParallel.

    One that the servers have a rule for runs there, and any other on the ranks. Every rank wraps
    the same model, and gets rank 0's values or a restored checkpoint's. Without `job` it uses the
    process's open job, or connects. `prefix` goes before the model's names on the servers; by
    default the first model has none, the second "2/", and so on.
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
        if isinstance(optimizer, DistributedOptimizer):
            raise Error("this optimizer is a DistributedOptimizer already; wrap it only once")
        check_arguments(optimizer, model, job, prefix)
        self._wrapped, self._model = optimizer, without_wrappers(model)
        self.__setstate__({})  # torch's constructor would make groups and state of its own
        rule, placement = place_optimizer(optimizer, self._model)
        groups = [
            members_of(optimizer, rule, i, self._model) for i in range(len(self.param_groups))
        ]
        values = {member.value for members in groups for member in members}
        check_belonging(values, self._model)
        job = job or default_job()
        if job._has_rounds():
            raise Error(
                "DistributedOptimizer cannot go with mode=rounds, which takes models and not "
                "gradients; keep the optimizer local, and use gradwire.torch.Site"
            )
        self._registry = registry = registry_of(job)
        kind = _kind_of_replica(registry)
        if rule is None and issubclass(kind, QuorumReplica):
            raise Error(
                f"{placement}, and under {kind.setting} they have no mean gradient to run it on; "
                f"run without {kind.setting}, or choose an optimizer that runs on the servers"
            )
        self._take_over(values)
        number = registry.next_number()
        wrapped = registry.wrap(self._model, prefix, number, values, broadcast_buffers)
        replica = kind(job, wrapped, number, [optimizer, self], rule, registry.uploads)
        for index, members in enumerate(groups):
            replica.add(index, members)
        replica.start(first=True)
        registry.add(replica, self._model)
        self._replica, self._rule, self._group_count = replica, rule, len(groups)
        self._share_hooks()
        if replica.leads:
            job._log("info", placement)

    def _take_over(self, values: set[torch.Tensor]) -> None:
        self._registry.free_dropped()
        earlier_ones = self._registry.sharing(values)
        for table in (table for earlier in earlier_ones for table in earlier.tables):
            raise Error(
                f"'{table.parameter.name}' is a table on the servers, and a second optimizer would "
                "lose its rows; keep the first"
            )
        for earlier in earlier_ones:
            self._registry.retire(earlier, passed_on=values)

    def _share_hooks(self) -> None:
        wrapped = self._wrapped
        for name in (f"_optimizer_{kind}_hooks" for kind in _HOOKS):
            setattr(self, name, getattr(wrapped, name))
        if self._rule:  # its own step() never runs
            for hook in wrapped._optimizer_step_pre_hooks.values():
                if hook is not _refuse_direct_step:
                    self.register_step_pre_hook(hook)
            for after in wrapped._optimizer_step_post_hooks.values():
                self.register_step_post_hook(after)
        wrapped.register_step_pre_hook(_refuse_direct_step)

    # ---- The wrapped optimizer's, so that a scheduler may be attached to either ----

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("found_inf", "grad_scale"):
            raise AttributeError(f"'DistributedOptimizer' object has no attribute {name!r}")
        return getattr(self._wrapped, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("defaults", "param_groups", "state"):
            setattr(self._wrapped, name, value)
        else:
            super().__setattr__(name, value)

    # ---- The job ----

    @property
    def job(self) -> Job:
        return self._replica.job

    @property
    def steps(self) -> int:
        """The job's calls of step(), with those before a restore or while this rank waited."""
        return self._replica.steps

    @property
    def dropped_steps(self) -> int:
        """Under a quorum, how often this rank's gradient came too late."""
        return self._replica.dropped_steps

    def _live(self) -> Replica:
        if self._replica.retired:
            raise Error(
                "this optimizer has been closed, or a newer DistributedOptimizer has taken over "
                "parameters of it"
            )
        if self._group_count != len(self.param_groups):
            raise Error("call add_param_group() on the DistributedOptimizer, not the wrapped one")
        return self._replica

    def close(self) -> None:
        """Frees its parameters and state on the servers. Every rank calls it; it is a barrier."""
        if not self._replica.retired:
            self.job.barrier()
            self._registry.save_what_was_trained()
            self._registry.retire(self._replica, passed_on=set())

    def __del__(self) -> None:
        # If this fails, the job's last save says what it lacks.
        with suppress(Error):
            if "_replica" in vars(self) and not sys.is_finalizing():
                self._replica.wrapped.state.revive(self._model)
                self._registry.uploads.leave(self._replica)

    # ---- Gradients ----

    @property
    def require_backward_grad_sync(self) -> bool:
        """As DistributedDataParallel's: while it is False, backward passes only accumulate."""
        return self._replica.reduction.syncing

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, required: bool) -> None:
        self._replica.reduction.syncing = bool(required)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes in here only add to this rank's gradients, which are sent later."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def local_grad(self, parameter: torch.Tensor) -> torch.Tensor | None:
        """A copy of this rank's own gradient as backward() left it, or None if it has none."""
        gradient = self._live().gradients.get(parameter)
        if gradient is None:
            raise Error("local_grad() takes one of this optimizer's parameters")
        return gradient.local()

    @uncompiled
    def clip_grad_norm_(self, max_norm: float) -> torch.Tensor:
        """As torch's function over this optimizer's parameters, with less overhead."""
        replica = self._live()
        if replica.has_means:
            replica.wrapped.passes.complete(replica.reduction)
        grads = [grad for value in replica.gradients if (grad := value.grad) is not None]
        means = [mean for grad in grads if (mean := mean_behind(grad)) and mean.is_intact()]
        if not grads or len(means) < len(grads):
            return nn.utils.clip_grad_norm_(list(replica.gradients), max_norm)
        norm = math.sqrt(sum(mean.norm() ** 2 for mean in means))
        if not (factor := float(max_norm) / (norm + 1e-6)) >= 1:
            for grad in grads:
                scale_by(grad, factor)
        return torch.tensor(norm, device=means[0].layout.device)

    @uncompiled
    def zero_grad(self, *args: bool, **options: bool) -> None:
        """Also discards what the servers hold of a backward pass that no step() followed."""
        self._wrapped.zero_grad(*args, **options)
        self._replica.reduction.reopen()

    # ---- Steps ----

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    @uncompiled
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Applies the mean gradient, and returns once this rank has the new parameters."""
        vars(self._wrapped)["_opt_called"] = True  # for a scheduler that is attached to it
        try:
            replica = self._live()
            if closure is None and self._only_makes_state():
                replica.make_state()
                return None
            with SignalsDeferred():
                return replica.step(closure, self._scaling())
        except BaseException:
            # GradScaler would leave these, and multiply the next scale by this one.
            vars(self).pop("grad_scale", None)
            vars(self).pop("found_inf", None)
            raise

    def _scaling(self) -> Scaling | None:
        if "found_inf" not in vars(self):
            return None
        scale = vars(self).get("grad_scale")  # None after unscale_()
        return Scaling(1.0 if scale is None else float(scale), bool(self.found_inf))

    def _only_makes_state(self) -> bool:
        """Whether this is the step of zeros at lr=0 that only serves to fill an empty `state`.

        torch.distributed.checkpoint takes one.
        """
        replica = self._replica
        if replica.reduction.begun or any(group.get("lr") for group in self.param_groups):
            return False
        grads = [value.grad for value in replica.gradients if value.requires_grad]
        zeros = all(type(grad) is torch.Tensor and not grad.any() for grad in grads)
        return zeros and replica.has_shown_no_state

    def add_param_group(self, param_group: Group) -> None:
        """Every rank calls it. The new parameters get rank 0's values."""
        replica, index = self._live(), self._group_count
        self._wrapped.add_param_group(param_group)
        try:
            if self._rule and not place_optimizer(self._wrapped, self._model)[0]:
                raise Error(
                    f"with this group {place_optimizer(self._wrapped, self._model)[1]}, but it "
                    "began on the servers; make a new optimizer with all its groups, and wrap that"
                )
            members = members_of(self._wrapped, self._rule, index, self._model)
            values = {member.value for member in members}
            if self._registry.sharing(values):
                raise Error("another DistributedOptimizer already has some of these parameters")
            taken = {parameter.name for parameter in replica.parameters}
            for name, _, _ in members:
                if replica.wrapped.prefix + name in taken:
                    raise Error(
                        f"'{name}' has replaced a parameter that this optimizer still has; make a "
                        "new optimizer for the model as it is now, and wrap that"
                    )
        except Error:
            self.param_groups.pop()
            raise
        replica.wrapped.state.disown(values)
        replica.add(index, members)
        self._group_count += 1
        replica.start(first=False)
        self._registry.watch_unowned()

    # ---- State ----

    def state_dict(self) -> dict[str, Any]:
        """Any one rank may call it between its steps. The servers' state comes as a host copy."""
        server = self._live().server
        return server.state_dict() if server else self._wrapped.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Every rank calls it. If the optimizer runs on the servers, it is a barrier."""
        replica = self._live()
        if replica.server:
            replica.load(replica.server, replica.server.take_state_dict(state_dict))
        else:
            self._wrapped.load_state_dict(state_dict)

    def __getstate__(self) -> NoReturn:
        raise TypeError("a DistributedOptimizer cannot be pickled or copied; save its state_dict()")
