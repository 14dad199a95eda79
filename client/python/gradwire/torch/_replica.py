"""This rank's copy of one optimizer's parameters, and how it keeps up with the servers'.

Its subclasses take the steps: with a mean of all ranks, or each on its own gradient. The
leader (`leads`) is the one rank whose buffers count, and which uploads for checkpoints.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import optim

from .._declared import Declared
from .._error import Error
from .._job import Job
from .._native import Request
from .._tensor import Tensor
from ._anchor import Anchor, for_table, table_name
from ._counter import Counter, StepRecord
from ._embedding import Lookup
from ._gradient import Gradient
from ._local_optimizer import LocalOptimizer
from ._loss_scale import LossScale
from ._parameter import Parameter, listed, pull
from ._reduction import Reduction
from ._requests import wait_all
from ._rows import RowGradient
from ._rules import Rule, Settings
from ._schedule import Schedule
from ._search import ObjectSearch
from ._server_optimizer import ServerOptimizer
from ._server_state import State
from ._vote import Vote
from ._wrapped_model import WrappedModel, scratch_stem_of, stem_of
from ._writes import Writes


class GroupMember(NamedTuple):
    """A parameter of one of an optimizer's groups, before it is declared."""

    name: str
    value: torch.Tensor
    table: Lookup | None  # the module that it is the anchor of


class Scaling(NamedTuple):
    """What a GradScaler has found."""

    scale: float  # 1 after unscale_()
    overflowed: bool


class UploadEvents(Protocol):
    """The part of _uploads.Uploads that a step calls."""

    uploaded: bool

    def before_backward(self) -> None: ...
    def after_vote(self, uploaded: bool, wrote: bool) -> None: ...
    def before_update(self) -> None: ...
    def after_step(self) -> None: ...


class Replica:
    has_means: bool  # whether p.grad is the mean of all ranks' gradients, or this rank's own

    def __init__(
        self,
        job: Job,
        wrapped: WrappedModel,
        number: int,
        optimizers: list[optim.Optimizer],
        rule: Rule | None,
        uploads: UploadEvents,
    ) -> None:
        """`optimizers` are the script's own, which has `rule`, and the one that wraps it."""
        self.job, self.wrapped, self.number, self._uploads = job, wrapped, number, uploads
        self.server = ServerOptimizer(optimizers[0], rule) if rule else None
        self.local = None if rule else LocalOptimizer(optimizers[0], job, stem_of(number))
        self.reduction = Reduction(job)
        self.parameters: list[Parameter] = []
        self.gradients: dict[torch.Tensor, Gradient] = {}
        self.tables: list[RowGradient] = []
        self.declared: list[Declared] = []
        self.scratch: list[Tensor] = []
        self.finishing: list[Request] = []  # which end once every rank has finished the last step
        self.retired = False
        self.leads = job._is_initial and job.rank == 0
        self.state_unsaved = False  # whether a local optimizer has stepped since its last upload
        self.writes_unsaved = False  # whether the script may have written since the last upload
        self.saw_write = False  # by the script, between two steps
        self.dropped_steps = 0
        self._writes, self._search = Writes(), ObjectSearch()
        self._vote = Vote(job, scratch_stem_of(number), self.scratch)
        self._counter = Counter(job, stem_of(number))
        self.declared.append(self._counter.remote)
        self.steps, self._last_step = self._counter.read()
        self._schedule = Schedule(optimizers, self._search, self.steps)
        self._loss_scale = LossScale(optimizers[1], self._search)
        self._first_steps = self.steps
        self._shares = False  # whether the step under way moves the buffers

    # ---- Declaring ----

    def add(self, index: int, members: list[GroupMember]) -> None:
        """Declares the parameter group with this index."""
        self.reduction.abandon()
        added = [self._declare(index, member) for member in members]
        gradients = [
            RowGradient(parameter, self.has_means)
            if isinstance(parameter, Anchor)
            else Gradient(parameter, always_read=self.local is not None)
            for parameter in added
        ]
        self.parameters += added
        self.reduction.gradients += gradients
        self.gradients |= {gradient.value: gradient for gradient in gradients}
        self.tables += [gradient for gradient in gradients if isinstance(gradient, RowGradient)]
        self._writes.forget(added)
        if self.has_means:
            self.wrapped.passes.add(self.reduction, gradients)
        if self.server:
            self.server.add(added)
        if self.local:
            self.local.add([member.name for member in members])

    def _declare(self, index: int, member: GroupMember) -> Parameter:
        fixed: Settings = self.server.fixed(index) if self.server else {"rule": "average"}
        name, nonfinite = self.wrapped.prefix + member.name, "skip" if self.has_means else "error"
        parameter: Parameter
        if member.table is None:
            parameter = Parameter(self.job, name, member.value, fixed, nonfinite)
        else:
            settings = for_table(fixed) | member.table.settings
            table = self.job.declare_table(table_name(name), member.table.embedding_dim, **settings)
            self.declared.append(table)
            name = f"{stem_of(self.number)}.anchor.{member.name}"
            parameter = Anchor(self.job, name, member.value, table, nonfinite)
        self.declared.append(parameter.remote)
        return parameter

    def start(self, first: bool) -> None:
        """Ends declaring: `first` after the optimizer's own groups, and again after a later one."""
        if self.server:
            self.server.tune()
            if first:
                self.server.start(supplies=self.leads)
        if self.local and self.job._is_initial and self.steps == self._first_steps:
            self._download_state(self.local)
        self._vote.resize(len(self.parameters))  # returns once the lowest rank has come this far

    def retire(self) -> None:
        """Stops for good. Each p.grad still stands for its mean, for a new optimizer to take."""
        self.reduction.abandon()
        self.wrapped.passes.remove(self.reduction)
        self.retired = True

    # ---- Steps ----

    def step(self, closure: Callable[[], float] | None, scaling: Scaling | None) -> float | None:
        raise NotImplementedError

    @property
    def has_shown_no_state(self) -> bool:
        """Whether the script may just have found optimizer.state empty."""
        if self.server:
            return self.server.was_asked and not self.server.wrapped.state
        return self.local is not None and not self.local.wrapped.state

    def make_state(self) -> None:
        """Gives optimizer.state the entries that it has after a step, without taking a step."""
        if self.server:
            self.server.read_as_blank()
        if self.local:
            self.local.step(None)

    def _unscale(self, scaling: Scaling | None) -> None:
        if scaling and scaling.scale != 1:
            for gradient in self.reduction.gradients:
                gradient.rescale(1 / scaling.scale)

    def _count(self, wrote: bool, weight: float) -> Request:
        """Pushes this step's record to the counter. _share() and _counted() must follow."""
        schedule = self._schedule
        record = StepRecord(
            schedule.rate,
            self._last_step.first_rate if self.steps else schedule.rate,
            schedule.log_rates,
            schedule.counts(self.steps),
            schedule.position,
            self.steps + 1 if wrote else self._last_step.last_write,
            *self._loss_scale.read(),
        )
        return self._counter.count(record, weight)

    def _share(self) -> list[Request]:
        """Starts to send the leader's buffers to all ranks, if this optimizer steps first."""
        self._shares = self.wrapped.begins_iteration(self.number)
        return self.wrapped.state.share(self.leads) if self._shares else []

    def _counted(self) -> None:
        """Takes the results, once the requests of _count() and _share() have ended."""
        self._read_counter(taken=1)
        if self._shares:
            self.wrapped.state.land()
        if self.server:
            self.server.renew_state()

    def _read_counter(self, taken: int) -> int:
        """Updates `steps`, and returns how many went by besides the `taken` ones of this rank."""
        before, (self.steps, self._last_step) = self.steps, self._counter.read()
        missed = max(self.steps - before - taken, 0)
        self._schedule.miss(missed)
        return missed

    # ---- Between steps ----

    def before_forward(self, upload: bool) -> None:
        """Called on the leader, before the first forward pass of training after a step."""

    def has_written(self) -> bool:
        """Whether the script has changed anything but buffers since the last step."""
        return False

    def make_way_for_writes(self) -> None:
        """Called before an upload() between two iterations, to clear what would obstruct it."""

    def upload(self, buffers: bool) -> None:
        """Gives the servers what this rank has and they lack.

        Once a forward pass has begun, the buffers belong to the next iteration and are left out.
        """
        (self.wrapped.state.save if buffers else self.wrapped.state.save_entries)()

    def download(self) -> None:
        pull(self.parameters)
        self._writes.forget(self.parameters)
        self.wrapped.state.load()

    def _download_state(self, local: LocalOptimizer) -> None:
        if (stamp := local.download()) != self.steps:
            have = f"only that of step {stamp}" if stamp else "none"
            raise Error(
                f"the job is at step {self.steps}, but of {local.what}, which the trainers kept, "
                f"the servers have {have}; resume from a checkpoint that is whole",
                "GW_ERR_NO_VALUES",
            )

    def before_barrier(self) -> None:
        pass

    def after_barrier(self) -> None:
        """Catches up with any steps that the others took while this rank was in the barrier."""
        for table in self.tables:
            table.prefetches.renew()
        before = self.steps
        self._counter.pull()
        if missed := self._read_counter(taken=0):
            self.reduction.abandon(keep=False)
            # If the others wrote too, this rank's writes are the ones that each step has.
            if self._last_step.last_write <= before and (written := self._writes.find()):
                raise Error(
                    f"this rank changed {listed(written)} while the others took {missed} more "
                    "steps; call job.barrier() before you change parameters"
                )
            self.download()
            if self.local:
                self._download_state(self.local)

    def load(self, server: ServerOptimizer, states: dict[Parameter, State]) -> None:
        """Writes a loaded state_dict's `states` to the servers, from one rank.

        Parameters that the script has changed go too, since a model is usually loaded just before.
        """
        self.reduction.abandon()
        rank, nobody = self.job.rank, self.job.trainers
        wrote = bool(self._writes.find())
        first, writer = self.job.all_reduce([rank, rank if wrote else nobody], "min")
        if rank == (first if writer == nobody else writer):
            wait_all([parameter.upload() for parameter in self._writes.find()])
            server.write(states)
        self._writes.forget(self.parameters)
        self.job.barrier()
        pull(self.parameters)
        self._writes.forget(self.parameters)
        self.job.barrier()  # so that no rank writes again while another still pulls
