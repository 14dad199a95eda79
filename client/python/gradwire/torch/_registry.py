"""What the optimizers of one process share: a job, and its names."""

import weakref
from itertools import count
from typing import TYPE_CHECKING

import torch
from torch import nn

from .._error import Error
from .._job import Job, _jobs, connect

if TYPE_CHECKING:
    from ._replica import Replica

_default: list[Job] = []  # it must outlive one optimizer, for the next


def default_job() -> Job:
    """A rank can join only once, so a job that the script has open is the one."""
    jobs = [job for job in _jobs if not job.closed]
    if len(jobs) > 1:
        raise Error(f"this process is in {len(jobs)} jobs; pass one as job=")
    _default[:] = jobs or [connect()]
    return _default[0]


class Registry:
    """Its choices follow from the order of the script's calls, never from garbage collection."""

    def __init__(self) -> None:
        self._replicas: weakref.WeakValueDictionary[int, Replica] = weakref.WeakValueDictionary()
        self._prefixes: dict[int, str] = {}
        self._numbers = count(1)

    @property
    def replicas(self) -> "list[Replica]":
        return list(self._replicas.values())

    def sharing(self, values: set[torch.Tensor]) -> "list[Replica]":
        return [r for r in self.replicas if any(p.value in values for p in r.parameters)]

    def choose_prefix(self, model: nn.Module, prefix: str | None) -> str:
        """Optimizers of one model share a prefix. Another model's names must not meet theirs."""
        for replica in self.replicas:
            if replica.model is model and prefix in (None, replica.prefix):
                return replica.prefix
        taken = set(self._prefixes.values())
        if prefix in taken:
            raise Error(f"another model has the prefix {prefix!r}; give each its own")
        choices = (f"{number}/" if number > 1 else "" for number in count(1))
        return next(free for free in choices if free not in taken) if prefix is None else prefix

    def next_number(self) -> int:
        return next(self._numbers)

    def add(self, replica: "Replica") -> None:
        self._replicas[replica.number], self._prefixes[replica.number] = replica, replica.prefix

    def remove(self, replica: "Replica") -> None:
        del self._replicas[replica.number], self._prefixes[replica.number]

    def catch_up(self) -> None:
        for replica in self.replicas:
            replica.catch_up()


_registries: weakref.WeakKeyDictionary[Job, Registry] = weakref.WeakKeyDictionary()


def registry_of(job: Job) -> Registry:
    if job not in _registries:
        _registries[job] = Registry()
        job._after_barrier.append(_registries[job].catch_up)
    return _registries[job]
