"""Steps on the mean of all ranks' gradients.

The backward pass has staged the gradients. A step then has three parts:

1. Each rank uploads what the script has written to parameters, and looks at each p.grad.
2. A vote (_vote.py) shows that all have found the same, and otherwise nothing is applied.
3. The servers apply the means and the parameters arrive, or every rank runs the optimizer itself.

A replacement or a newcomer starts out of sync: its ballot does not count, and it takes the others'
values after each step, until a vote shows that it starts from the same step and values as they do.
The leader is the lowest rank that is in sync. Its buffers count, and it uploads for checkpoints.
"""

import struct
import warnings
from array import array
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from .._error import Error
from .._native import Request
from ._gradient import PASS_OVER, Decision
from ._local_optimizer import LocalOptimizer, plain_settings
from ._parameter import Parameter, listed, pull, receive
from ._replica import Replica, Scaling
from ._requests import drain, wait_all
from ._vote import Ballot, Flag, digest
from ._vote_result import VoteResult
from ._wrapped_model import scratch_stem_of


@dataclass
class _Findings:
    """What this rank has found in its gradients and parameters, before the vote."""

    decisions: list[Decision] = field(default_factory=list)
    written: dict[Parameter, int] = field(default_factory=dict)
    flags: int = 0
    problem: Error | None = None
    writes_differ: bool = False  # from another rank's, as the vote has shown


class _NoStep(Exception):
    """Leaves a local optimizer's step() from inside its closure."""


class SyncReplica(Replica):
    has_means = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state_unsaved = self.local is not None  # before its first step can be cut short
        self.writes_unsaved = True
        self._in_sync = self.job._is_initial
        self._state_step = self.steps if self._in_sync else -1  # of a local optimizer's state
        self._was_alone = False  # some rank has missed a step since the last upload
        self._any_out_of_sync = False  # among the ranks of the last vote
        self._voted = False  # the step under way has had a vote
        self._interrupted = False  # by Ctrl-C, so nothing is known of what the servers applied
        self._has_stepped = False
        self._counting: list[Request] | None = None  # once the step under way has been counted
        # Every rank pushes `_done` when it has finished a step, and nobody waits for that at once.
        name = f"{scratch_stem_of(self.number)}.done"
        self._done = self.job.declare(name, array("f", [0]), rule="average")
        self.scratch.append(self._done)
        self._weigh()

    def start(self, first: bool) -> None:
        super().start(first)
        if first and self.job._is_initial:  # so that nothing is freed before every rank has it
            self.finishing.append(self._done.push(None, weight=0, wait=False))

    def _weigh(self) -> None:
        """Sets this rank's weight in the mean.

        That is 0 out of sync, if its loss scale or its local optimizer's parameters can be far off.
        """
        self.reduction.weight = float(
            self._in_sync or not (self.local or self._last_step.scale_bits)
        )

    # ---- A step ----

    def step(self, closure: Callable[[], float] | None, scaling: Scaling | None) -> float | None:
        if self._interrupted:
            raise Error("an earlier step() was interrupted; save what you need, and start again")
        try:
            drain(self.finishing)
            self._search.expire()
            if scaling:
                self._loss_scale.find()
            self._uploads.before_backward()
            if self.leads:
                self._note_write(self.wrapped.state.save_changed_entries())
            if self.local:
                return self._step_here(self.local, closure, scaling)
            with torch.enable_grad():
                loss = closure() if closure else None
            if findings := self._agree(scaling):
                self._step_on_servers(findings)
            return loss
        except (KeyboardInterrupt, SystemExit):
            self._interrupted = True
            raise
        finally:
            if not self._interrupted:
                self._end_step()

    def _agree(self, scaling: Scaling | None) -> _Findings | None:
        """Waits for the means, and holds the vote.

        Returns None if this rank applies nothing: a GradScaler skips, or it is out of sync.
        """
        self.wrapped.passes.complete(self.reduction)
        self.reduction.settle()
        findings = _Findings()
        try:
            self._find(findings, scaling)
        except Error as error:
            findings.flags, findings.problem = findings.flags | Flag.FAILED, error
        result = self._take_vote(findings)
        try:
            if self.job.rank not in result.peers:
                self._step_out_of_sync(result, findings)
                return None
            self._check(result, findings)
        except Error:
            self.reduction.abandon()
            raise
        if self._counting is None:
            self._counting = [self._count(any(self._vote.written), weight=1)]
            self._counting += [] if self.local else self._share()
            self.state_unsaved = self.local is not None
            self._uploads.before_update()
        if result.skips:
            self.reduction.abandon(keep=False)
            return None
        return findings

    def _find(self, findings: _Findings, scaling: Scaling | None) -> None:
        self.wrapped.check_connected(self.parameters)
        self._schedule.catch_up(self.steps, self._last_step)
        self._unscale(scaling)
        gradients = self.reduction.gradients
        findings.decisions = [gradient.decide() for gradient in gradients]
        pairs = zip(gradients, findings.decisions, strict=True)
        nonfinite = [gradient for gradient, decision in pairs if not gradient.is_finite(decision)]
        if scaling and (scaling.overflowed or nonfinite):
            findings.flags |= Flag.SKIPS
        elif nonfinite:
            # Clipping turns one bad mean into a bad scale for all, so the mean is named first.
            means = [g for g in nonfinite if g.mean and not g.mean.unscaled_norm < float("inf")]
            raise Error(
                f"the gradient of {listed([g.parameter for g in means or nonfinite])} has a NaN or "
                "infinity, so nothing was applied; catch gradwire.Error to go on, or use a "
                "GradScaler",
                "GW_ERR_NONFINITE",
            )
        elif self.local:
            for gradient in gradients:
                gradient.hand_over()
        findings.written = self._writes.find()
        self._note_write(bool(findings.written) and self._counting is None)
        if self._in_sync and self.server:
            self._upload_writes(findings.written)

    def _note_write(self, found: bool) -> None:
        """Remembers that the script writes between steps.

        A write before the first step, such as loading a model, says nothing of later ones.
        """
        self.saw_write |= found and self._has_stepped

    def _upload_writes(self, written: Mapping[Parameter, int]) -> bool:
        """Uploads written parameters and optimizer state.

        Returns whether a checkpoint of the last step would now have all writes. Of the ranks that
        write to a tensor in one step, the servers keep the lowest's values.
        """
        assert self.server
        self._writes.note_upload(written, staged=self.reduction.begun)
        wait_all([parameter.upload() for parameter in written])
        wrote_state = self.server.upload_state()
        self._note_write(wrote_state)
        return self._writes.are_saved(written) and not (wrote_state and self.reduction.begun)

    def _take_vote(self, findings: _Findings) -> VoteResult:
        groups = self._schedule.groups
        lost = any(gradient.mean and gradient.mean.lost for gradient in self.reduction.gradients)
        stamp = self._state_step if self.local else 0
        scale = self._loss_scale.read()
        start = array("Q", [self.steps, stamp + 1, lost, *scale, *self._writes.baseline])
        flags = findings.flags | (Flag.INITIAL if self.job._is_initial else 0)
        flags |= Flag.IN_SYNC if self._in_sync else 0
        flags |= Flag.UPLOADED if self._uploads.uploaded else 0
        flags |= Flag.WROTE if self.saw_write else 0
        ballot = Ballot(
            flags | (Flag.MISSED if self._schedule.missed else 0),
            digest(start),
            digest(array("d", [decision.fingerprint for decision in findings.decisions])),
            digest(repr([plain_settings(group) for group in groups]).encode()),
            digest(repr([(p.name, checksum) for p, checksum in findings.written.items()]).encode()),
            self._schedule.position,
            int.from_bytes(struct.pack(">f", self._schedule.rate)),
        )
        marks = findings.written if self._in_sync or self.server else {}
        written = [i for i, p in enumerate(self.parameters) if p in marks] if marks else []
        ballots = self._vote.cast(ballot, written)
        result = VoteResult(ballots or {self.job.rank: ballot}, bool(self.server))
        self.leads, self._voted = result.leader == self.job.rank, True
        findings.writes_differ = result.writes_differ
        self._any_out_of_sync = len(result.peers) < len(ballots)
        self._was_alone |= len(ballots) < self.job.trainers
        self._uploads.after_vote(result.uploaded, result.wrote)
        return result

    def _check(self, result: VoteResult, findings: _Findings) -> None:
        if findings.problem:
            raise findings.problem
        edited = [
            parameter
            for parameter, decision in zip(self.parameters, findings.decisions, strict=True)
            if decision.edited is not None
        ]
        if failure := result.failure(listed(edited) if edited else None):
            raise failure
        if not self._in_sync:
            self._join(result, findings)
        if self._schedule.missed:
            self._schedule.advance_to(result.position)
        self._schedule.check(self._last_step, independent=False)
        if result.is_overruled(self.job.rank):
            warnings.warn(
                "this replacement has other hyperparameters than the ranks that were there from "
                "the start, and theirs count for now; a schedule must follow optimizer.steps",
                stacklevel=1,
            )
        if self.server:
            self.server.tune()

    def _join(self, result: VoteResult, findings: _Findings) -> None:
        """Brings this rank into sync, once a vote has shown that it agrees with the others."""
        if self.local and not result.any_in_sync:
            self._counter.pull()
            self._read_counter(taken=0)
            self.download()
            self._download_state(self.local)
        elif self.server:
            self._upload_writes(findings.written)
        self._in_sync = True
        self._weigh()

    def _step_on_servers(self, findings: _Findings) -> None:
        rows = [table.push(self.reduction.weight) for table in self.tables]
        pulled, requests = [], []
        for gradient, decision, written in zip(
            self.reduction.gradients, findings.decisions, self._vote.written, strict=True
        ):
            used = decision.scale is not None and gradient.value.grad is not None
            if used or written:
                pulled.append(gradient.parameter)
            out = gradient.parameter.destination() if used or written else None
            requests += gradient.apply(decision, out)
        self.reduction.close()
        try:
            receive(pulled, requests)
        except Error as error:
            if error.status == "GW_ERR_JOB":  # a survivor's model must match what it can still read
                with suppress(Error):
                    pull(pulled)
            raise
        finally:
            self._writes.forget(pulled)
        wait_all(rows)  # last, since a full table must not keep the parameters from landing

    def _step_here(
        self, local: LocalOptimizer, closure: Callable[[], float] | None, scaling: Scaling | None
    ) -> float | None:
        """Steps a local optimizer, with a reduction and a vote for each call of its closure."""
        losses = []

        def agree() -> None:
            if not (findings := self._agree(scaling)):
                raise _NoStep
            self._close_reduction(findings)

        def evaluate() -> float:
            assert closure
            with torch.enable_grad():
                losses.append(closure())
            agree()
            return losses[-1]

        try:
            if closure is None:
                agree()
            loss: float | None = local.step(evaluate if closure else None)
        except _NoStep:
            return losses[0] if losses else None
        self._writes.forget(self.parameters)
        return loss

    def _close_reduction(self, findings: _Findings) -> None:
        """Discards the means, which a local optimizer has fetched.

        Parameters pass through the servers only if the ranks' writes to them differ.
        """
        differ = findings.writes_differ
        pulled, requests = [], [p.upload() for p in findings.written] if differ else []
        for gradient, written in zip(self.reduction.gradients, self._vote.written, strict=True):
            if differ and written:
                pulled.append(gradient.parameter)
            out = gradient.parameter.destination() if differ and written else None
            requests += gradient.apply(PASS_OVER, out)
        self.reduction.close()
        receive(pulled, requests)
        self._writes.forget(pulled)

    def _step_out_of_sync(self, result: VoteResult, findings: _Findings) -> None:
        """Takes a step out of sync: this rank applies nothing, and downloads the result.

        It discards its gradients last, in case all the others are out of sync too.
        """
        self._in_sync, self.state_unsaved = False, self.local is not None
        self._weigh()
        requests = []
        if steps := result.failure(None) is None:
            requests += [self._count(wrote=False, weight=0), *self._share()]
        if steps and not result.skips:
            requests += [table.push(self.reduction.weight) for table in self.tables]
        wait_all([*requests, self._done.push(None, weight=0, wait=False)])
        self._voted = False
        self.reduction.abandon()
        self.download()
        if self.local:
            self._state_step = self.local.download()
        self._counter.pull()
        self._read_counter(taken=steps)
        self._loss_scale.write(self._last_step.scale_bits, self._last_step.scale_age)
        self._weigh()
        if findings.problem:
            raise findings.problem

    def _end_step(self) -> None:
        counting, self._counting = self._counting, None
        if counting is not None:
            # A local optimizer's closure may have run the model again since the count.
            wait_all(counting + (self._share() if self.local else []))
            self._counted()
            self._state_step, self._has_stepped = self.steps, True
            self._uploads.after_step()
        if self._voted:
            self._voted = False
            if self._any_out_of_sync and self.leads:
                self.upload(buffers=True)
                self.writes_unsaved = True  # the script has yet to make those that follow the step
            self.finishing.append(self._done.push(None, weight=0, wait=False))

    # ---- Between steps ----

    @property
    def _may_upload(self) -> bool:
        return self._in_sync and not self._interrupted

    def _declared_writes(self) -> dict[Parameter, int]:
        return {p: checksum for p, checksum in self._writes.find().items() if p.is_as_declared}

    def before_forward(self, upload: bool) -> None:
        state = self.wrapped.state
        # Until the other ranks have heard of a first write, no save would be marked as lacking it.
        if self._may_upload and (upload or (not self.saw_write and state.buffers_changed())):
            drain(self.finishing)  # until then, the others may be fetching the buffers
            self._note_write(state.save())

    def has_written(self) -> bool:
        if not (self._may_upload and self._has_stepped and self.wrapped.passes.follows_step):
            return False
        if self.server and self.server.changed_state():
            return True
        entries = self.leads and self.wrapped.state.entries_changed()
        return entries or not self._writes.are_saved(self._declared_writes())

    def make_way_for_writes(self) -> None:
        """Discards gradients that another optimizer's backward pass has staged, as in a GAN."""
        is_left_over = self.reduction.begun and self.wrapped.passes.follows_step
        if not is_left_over or not self._may_upload or not self.server:
            return
        if not self._writes.are_saved(self._declared_writes()) or self.server.changed_state():
            self.reduction.abandon()

    def upload(self, buffers: bool) -> None:
        if not self._may_upload:
            return
        drain(self.finishing)  # until then, the others may be pulling the values
        if self.local:
            self._writes.note_upload(self._writes.find(), staged=False)  # a mean has no old values
            wait_all([parameter.upload() for parameter in self.parameters])
            self.local.upload(self.steps)
        whole = self.local is not None or self._upload_writes(self._declared_writes())
        state = self.wrapped.state
        self._note_write(state.save() if buffers else state.save_entries())
        self.state_unsaved = self._was_alone = False
        self.writes_unsaved = not whole

    def before_barrier(self) -> None:
        if self.leads and self._was_alone:
            self.upload(buffers=True)
            self.writes_unsaved = True  # the script may write again before its next step

    def after_barrier(self) -> None:
        if self._in_sync:
            super().after_barrier()
            self._state_step = self.steps
        else:
            self._counter.pull()
            self._read_counter(taken=0)
            self.download()
            self._state_step = self.local.download() if self.local else 0
