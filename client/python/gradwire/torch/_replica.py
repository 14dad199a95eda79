"""Keeping this rank's copy of a model equal to the servers'."""

import math
import warnings
from collections.abc import Iterable

import torch
from torch import nn

from .._error import Error
from .._job import Job
from .._native import Request
from ._anchor import Anchor
from ._buffers import Buffers, has_buffers
from ._changes import Changes
from ._embedding import table_modules
from ._gradient import Gradient
from ._ledger import Ledger
from ._model import DTYPES, parameter_names
from ._parameter import Parameter, State, listed, pull, receive
from ._registry import registry_of
from ._requests import wait_all
from ._round import Round
from ._rows import RowGradient
from ._rules import Settings
from ._strays import Strays


class Replica:
    """The parameters' hooks keep it alive, so it lasts as long as the model."""

    def __init__(self, job: Job, model: nn.Module, prefix: str | None) -> None:
        self.job, self.model, self._registry = job, model, registry_of(job)
        self.prefix = self._registry.choose_prefix(model, prefix)
        self.number = self._registry.next_number()
        self._stem = f".gradwire.{self.number}"  # an export leaves such names out
        self.ledger = Ledger(job, self._stem)
        self.round = Round(not self.ledger.loose, self._idle, self.ledger.asynchronous)
        self.parameters: list[Parameter] = []
        self.tables: list[RowGradient] = []
        self.retired = False
        self._others: list[Parameter] = []
        self._strays = Strays()
        self._buffers: Buffers | None = None
        self._changes = Changes([])
        self._rate: float | None = None
        self._missed = 0

    def add(self, members: Iterable[tuple[str, torch.Tensor, Settings]]) -> list[Parameter]:
        self.round.abandon()
        nonfinite = "skip" if self.round.two_phase else "error"
        tables = table_modules(self.model)
        added = [
            Anchor(self.job, self.prefix, name, tables[value], fixed, self._stem, nonfinite)
            if value in tables
            else Parameter(self.job, self.prefix + name, value, fixed, nonfinite)
            for name, value, fixed in members
        ]
        for parameter in added:
            if isinstance(parameter, Anchor):
                self.tables.append(RowGradient(parameter, self.round))
                self.round.add(self.tables[-1])
            else:
                self.round.add(Gradient(parameter, self.round))
        self.parameters += added
        for replica in self._registry.replicas:
            replica._strays.forget({parameter.value for parameter in added})
        self._changes = Changes(self.parameters, self._changes.find())
        return added

    def start(self, broadcast_buffers: bool) -> None:
        """Gives every rank the same values in the rest of the model, as DDP does."""
        peers = self._registry.replicas
        owned = {p.value for replica in (self, *peers) for p in replica.parameters}
        if not any(peer.model is self.model for peer in peers):
            self._others = [
                Parameter(self.job, f"{self._stem}.other.{name}", value, {"rule": "average"})
                for value, name in parameter_names(self.model).items()
                if value not in owned and value.dtype in DTYPES and not value.is_meta
            ]
        self._strays.watch(self.model, owned)
        kept = any(peer.model is self.model and peer._buffers for peer in peers)
        if broadcast_buffers and not kept and has_buffers(self.model):
            self._buffers = Buffers(self.job, self.prefix, self.model)
        self.ledger.open_roll()
        self._registry.add(self)

    def retire(self) -> None:
        """Frees its names for a new optimizer of the same parameters."""
        self.round.abandon()
        self.round.unhook()
        self._strays.close()
        self.job.barrier()
        self._registry.remove(self)
        self.retired = True
        for parameter in (*self.parameters, *self._others):
            parameter.remote.drop()
        if self._buffers:
            self._buffers.remote.drop()
        self.ledger.drop()
        self.job.barrier()

    def step(self, rate: float, loss_scale: float | None) -> None:
        """`loss_scale` is None without a GradScaler."""
        self._check_schedule(rate)
        self.round.send_rest()
        try:
            self._check_connected()
            changed, strays = self._changes.find(), self._strays.changed()
            signing = self.ledger.sign(rate, [parameter.name for parameter in changed], strays)
            skips = self.round.judge(signing, loss_scale)
            if self.ledger.strays_differ() or (strays and self.ledger.loose):
                raise self._strays.refusal(strays)
            leader, writer = self._read_roll(changed)
        except Error as error:
            if self.ledger.quorum and error.status == "GW_ERR_NONFINITE":
                self._sit_out()
            self.round.abandon()
            raise
        if skips:
            self._finish(leader, [], self.round.close())
            return
        if writer is not None:
            self._upload_in_step(changed if writer == self.job.rank else [])
        self._apply(leader, pull_all=writer is not None)

    def _sit_out(self) -> None:
        """Under a quorum the others know nothing of this rank's NaN, and may wait for its push."""
        self.round.weight = 0
        try:
            self._apply(self.ledger.read_roll()[0], pull_all=False)
        finally:
            self.round.weight = 1

    def _apply(self, leader: int, pull_all: bool) -> None:
        try:
            self._finish(leader, *self.round.apply(pull_all))
        finally:
            self._changes.remember()
            wait_all([push for table in self.tables for push in table.take_pushes()])

    def _check_connected(self) -> None:
        if any(gradient.local is not None for gradient in self.round.gradients):
            return
        owned = {p.value for replica in self._registry.replicas for p in replica.parameters}
        for value, name in parameter_names(self.model).items():
            if value not in owned and any(p.name == self.prefix + name for p in self.parameters):
                raise Error(
                    f"the model's '{name}' is no longer the tensor that the optimizer has; load "
                    "without assign=True, or make and wrap the optimizer afterwards"
                )

    def _read_roll(self, changed: list[Parameter]) -> tuple[int, int | None]:
        if changed and self.ledger.loose:
            raise Error(
                f"the script has changed {listed(changed)}, and under {self.ledger.loose} no step "
                "waits for an upload; load the model before wrapping it, or call "
                "optimizer.load_state_dict() after loading it"
            )
        leader, writer = self.ledger.read_roll()
        return leader, None if self.ledger.loose else writer

    def _upload_in_step(self, parameters: list[Parameter]) -> None:
        """Servers take no values while a step is staged, so the gradients go once more."""
        self.round.abandon()
        for parameter in parameters:
            parameter.upload()
        self.round.settle("a step")

    def _finish(self, leader: int, pulled: list[Parameter], requests: list[Request]) -> None:
        buffers, leads = self._buffers, leader == self.job.rank
        requests += self.ledger.end_round(counts=True, weight=self.round.weight)
        if buffers:
            requests.append(buffers.supply() if leads else buffers.ask())
        receive(pulled, requests)
        if buffers and not leads:
            buffers.land()

    def _idle(self) -> list[Request]:
        requests = self.ledger.end_round(counts=False)
        return [*requests, self._buffers.idle()] if self._buffers else requests

    def load(self, states: list[State]) -> None:
        """Takes changed parameters along, since a model is usually loaded just before."""
        self.round.abandon()
        changed = self._changes.find()
        rank, nobody = self.job.rank, self.job.trainers
        first, writer = self.job.all_reduce([rank, rank if changed else nobody], "min")
        if rank == (first if writer == nobody else writer):
            for parameter in changed:
                parameter.upload()
            for parameter, state in zip(self.parameters, states, strict=True):
                parameter.write_state(state)
        self.job.barrier()
        pull(self.parameters)
        self._changes.remember()

    def catch_up(self) -> None:
        """After a barrier, in which steps may have gone on without this rank."""
        for table in self.tables:
            table.prefetches.renew()
        before = self.ledger.steps
        if self.ledger.catch_up():
            self.round.forget()
        missed = self.ledger.steps - before
        if self.ledger.asynchronous:  # its last pulls may each have come before another's push
            if not missed and self._changes.find():
                return
        elif missed:
            self._missed += missed
        else:
            return
        if changed := self._changes.find():
            raise Error(
                f"this rank changed {listed(changed)} while the others took {missed} more steps; "
                "call job.barrier() before you change parameters"
            )
        pull(self.parameters)
        self._changes.remember()
        if self._buffers:
            self._buffers.pull()

    def _check_schedule(self, rate: float) -> None:
        """The servers refuse ranks that disagree, but this one may be training alone by now."""
        last, theirs = self._rate, self.ledger.rate
        # A scheduler that only counts this rank's steps is still nearer to its own last rate.
        if (
            self._missed
            and last is not None
            and not math.isclose(last, theirs, rel_tol=1e-5)
            and (rate - theirs) * (last - theirs) > 0
            and not math.isclose(rate, theirs, rel_tol=1e-5)
        ):
            warnings.warn(
                f"the others took {self._missed} steps while this rank waited, and ended at "
                f"lr={theirs:g}, but it goes on at lr={rate:g}; after a barrier, step the "
                "scheduler until its last_epoch is optimizer.steps",
                stacklevel=2,
            )
        self._rate, self._missed = rate, 0
