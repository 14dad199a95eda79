"""What the optimizers of one process share: a job, its names, and its checkpoints.

A wrapped model owns everything that gradwire keeps for it, so all of that is freed with the model.
The registry remembers only the names on the servers, which follow from the order of the script's
calls and never from garbage collection.
"""

import gc
import weakref
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

import torch
from torch import nn

from .._declared import Declared
from .._error import Error
from .._job import Job, _jobs, connect
from .._native import Request
from .._tensor import Tensor
from ._replica import Replica
from ._requests import drain
from ._uploads import Uploads
from ._wrapped_model import WrappedModel

_ATTRIBUTE = "_gradwire"

_default: list[Job] = []  # keeps the job open from one optimizer to the next


def default_job() -> Job:
    """The job that the script has open, since a rank can join only once, or a new one."""
    jobs = [job for job in _jobs if not job.closed]
    if len(jobs) > 1:
        raise Error(f"this process is in {len(jobs)} jobs; pass one as job=")
    _default[:] = jobs or [connect()]
    return _default[0]


class _Owned(list[Replica]):
    """The attribute by which a model owns its replicas. Copies and pickles get None instead."""

    def __reduce_ex__(self, protocol: object) -> tuple[type[None], tuple[()]]:
        return type(None), ()


@dataclass(eq=False)
class _ServerNames:
    """Names on the servers, which are kept for as long as `holder` lives."""

    holder: "weakref.ref[object]"
    tensors: list[list[Declared] | list[Tensor]]
    also: list[Callable[[], None]] = field(default_factory=list)
    requests: list[list[Request]] = field(default_factory=list)  # that may still use the tensors

    def release(self) -> None:
        for requests in self.requests:
            drain(requests)
        for tensors in self.tensors:
            while tensors:
                tensors.pop().drop()
        for free in self.also:
            free()


class Registry:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._replicas: weakref.WeakValueDictionary[int, Replica] = weakref.WeakValueDictionary()
        self._held: list[_ServerNames] = []
        self._prefixes: set[str] = set()
        self._numbers = count(1)
        self._saved_steps: dict[int, int] = {}
        self.uploads = Uploads(job, self._replicas)
        probe = job.declare(".gradwire.scratch.settings", array("f", [0]), pull=False)
        self.mode, self.has_quorum = probe.get("mode"), probe.get("quorum") != "0"
        probe.drop()

    @property
    def replicas(self) -> list[Replica]:
        return list(self._replicas.values())

    def next_number(self) -> int:
        return next(self._numbers)

    def owned(self) -> set[torch.Tensor]:
        return {parameter.value for replica in self.replicas for parameter in replica.parameters}

    def averaged(self) -> set[torch.Tensor]:
        models = [replica.wrapped.model() for replica in self.replicas]
        return self.owned() | {
            p for model in models if model is not None for p in model.parameters()
        }

    def sharing(self, values: set[torch.Tensor]) -> list[Replica]:
        return [r for r in self.replicas if any(p.value in values for p in r.parameters)]

    # ---- Models come and go ----

    def free_dropped(self) -> None:
        """Frees the tensors of models that the script has dropped. Their prefixes stay taken."""
        if self._held:
            gc.collect()
        for names in [names for names in self._held if names.holder() is None]:
            self._release(names)

    def _release(self, names: _ServerNames) -> None:
        self._held.remove(names)
        names.release()

    def wrap(
        self,
        model: nn.Module,
        prefix: str | None,
        number: int,
        values: set[torch.Tensor],
        broadcast_buffers: bool,
    ) -> WrappedModel:
        """The WrappedModel that a model's optimizers share, with a prefix that no other has."""
        for replica in self.replicas:
            if replica.wrapped.model() is model and prefix in (None, replica.wrapped.prefix):
                replica.wrapped.state.disown(values)
                return replica.wrapped
        if prefix in self._prefixes:
            raise Error(f"another model has the prefix {prefix!r}; give each its own")
        if prefix is None:
            choices = (f"{place}/" if place > 1 else "" for place in count(1))
            prefix = next(free for free in choices if free not in self._prefixes)
        owned = values | self.owned()
        wrapped = WrappedModel(self._job, model, prefix, number, owned, broadcast_buffers, self)
        self._prefixes.add(prefix)
        self._held.append(
            _ServerNames(weakref.ref(wrapped), [wrapped.remotes], [wrapped.state.names_to_free()])
        )
        return wrapped

    def add(self, replica: Replica, model: nn.Module) -> None:
        self._replicas[replica.number] = replica
        if not isinstance(vars(model).get(_ATTRIBUTE), _Owned):
            vars(model)[_ATTRIBUTE] = _Owned()
        vars(model)[_ATTRIBUTE].append(replica)
        names = _ServerNames(weakref.ref(replica), [replica.declared, replica.scratch])
        names.requests += [replica.reduction.discards, replica.finishing]
        if replica.local:
            stored, name = self._job._stored, replica.local.stored_name
            names.also.append(lambda: stored.remove(name))
        self._held.append(names)
        self.watch_unowned()
        self.uploads.mark()

    def watch_unowned(self) -> None:
        """Finds the parameters that no optimizer has. Call it whenever that may have changed."""
        owned = self.owned()
        for wrapped, has_means in {r.wrapped: r.has_means for r in self.replicas}.items():
            wrapped.watch_unowned(owned, has_means)

    def save_what_was_trained(self) -> None:
        """Takes a checkpoint before tensors are freed, since the job's last would lack them."""
        steps = {replica.number: replica.steps for replica in self.replicas if replica.steps}
        unsaved = not steps.items() <= self._saved_steps.items()
        self._saved_steps = steps
        if unsaved and any(replica.leads for replica in self.replicas):
            self.before_close()
            try:
                self._job._client.checkpoint().wait()
            except Error as error:
                if error.status != "GW_ERR_INVALID":  # which says that it has no checkpoint_dir
                    raise

    def retire(self, replica: Replica, passed_on: set[torch.Tensor]) -> None:
        """Frees a replica's names, on every rank. `passed_on` go to the next optimizer."""
        wrapped = replica.wrapped
        replica.retire()
        self._job.barrier()
        del self._replicas[replica.number]
        if (model := wrapped.model()) is not None:
            vars(model)[_ATTRIBUTE].remove(replica)
        last = not any(other.wrapped is wrapped for other in self.replicas)
        for names in list(self._held):
            if names.holder() is replica or (last and names.holder() is wrapped):
                self._release(names)
        self.uploads.mark()
        self._job.barrier()
        if last:
            wrapped.unowned.unhook()
            self._prefixes.remove(wrapped.prefix)
        else:
            wrapped.state.adopt({p.value for p in replica.parameters} - passed_on)
        self.watch_unowned()

    # ---- Events of the job and of autograd ----

    def before_backward(self) -> None:
        self.uploads.before_backward()

    def before_save(self) -> None:
        self.uploads.before_save()

    def after_iteration(self) -> None:
        self.uploads.after_iteration()

    def before_crash(self) -> None:
        self.uploads.before_crash()

    def before_close(self) -> None:
        self.uploads.before_close()

    def before_barrier(self) -> None:
        for replica in self.replicas:
            replica.before_barrier()

    def after_barrier(self) -> None:
        for replica in self.replicas:
            replica.after_barrier()


def registry_of(job: Job) -> Registry:
    for observer in job._observers:
        if isinstance(observer, Registry):
            return observer
    job._observers.append(registry := Registry(job))
    return registry
