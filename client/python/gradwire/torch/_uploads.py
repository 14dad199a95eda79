"""Giving the servers what only the trainers have, so that a checkpoint is whole or is marked.

That is a local optimizer's state, and whatever the script has written to its models since its last
step(), as by clamping or a moving average. Nobody can ask a dead trainer whether it had written. So
once a script has been seen to write between steps, the servers count as lacking its writes after
every step, until a rank has uploaded them.

A checkpoint is taken just before the next step is applied. The leader prepares it in two parts:
buffers and frozen parameters before the forward pass, which may change them, and the optimizers'
parameters when the backward pass begins, since a later write would belong to the next step.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

from .._error import Error
from .._job import Job
from . import _stored
from ._forward_watch import ForwardWatch
from ._replica import Replica

_WRITES = "the script's writes to the model after its last step()"
_UNSEEN_FORWARD = (
    "buffers change where gradwire sees no call of the model, as inside a compiled function or in "
    "forward(), so checkpoints would lack what the script itself writes to them between steps; "
    "if it writes any, call job.end_iteration() before the loop and after each iteration"
)
_WRITES_MARKER = ".gradwire.writes"  # a stored array, which tells restored jobs of such a script


class Uploads:
    """Times the uploads of all of a process's optimizers."""

    def __init__(self, job: Job, replicas: Mapping[int, Replica]) -> None:
        self._job, self._by_number = job, replicas
        self.uploaded = False  # everything, for a checkpoint, since the ranks' last vote
        self._script_writes = job._stored.describe(_WRITES_MARKER) is not None
        self._watch = ForwardWatch(self._before_forward)
        self._too_late = False  # the forward pass began before a checkpoint was wanted
        self._lacking: str | None = None
        self._sees_forward = False  # it saw the start of the last forward pass that it watched for
        self._checks_unseen = True  # until it has warned, or the script says where iterations end

    @property
    def _replicas(self) -> list[Replica]:
        return list(self._by_number.values())

    @property
    def _leads(self) -> bool:
        return any(replica.leads for replica in self._replicas)

    def mark(self) -> None:
        """Tells the library what a checkpoint would lack."""
        replicas = self._replicas
        lacking = [r.local.what for r in replicas if r.local and r.state_unsaved]
        if self._script_writes and any(r.writes_unsaved for r in replicas):
            lacking.append(_WRITES)
        self._lacking = next(iter(lacking), None)
        self._job._set_unsaved(self._lacking)

    def _upload(self, buffers: bool) -> None:
        for replica in self._replicas:
            replica.upload(buffers)
        self.mark()

    # ---- In the order of an iteration ----

    def _before_forward(self) -> None:
        wanted = self._job._save_wanted()
        self._too_late, self._sees_forward = not wanted, True
        self._look_at_buffers(upload=wanted)

    def _look_at_buffers(self, upload: bool) -> None:
        for replica in self._replicas:
            replica.before_forward(upload)
        if any(replica.saw_write for replica in self._replicas) and self._learn_of_writes():
            self.mark()

    def _learn_of_writes(self) -> bool:
        """Returns whether it is news that the script writes between steps."""
        is_news, self._script_writes = not self._script_writes, True
        if is_news and self._leads:
            _stored.put_bytes(self._job, _WRITES_MARKER, b"\1")
        return is_news

    def _buffers_changed(self) -> bool:
        return any(w.state.buffers_changed() for w in {r.wrapped for r in self._replicas})

    def before_backward(self) -> None:
        """Uploads if a checkpoint is wanted. step() calls it too, in case of no backward pass."""
        if self._watch.disarm() and self._checks_unseen and self._buffers_changed():
            self._sees_forward = self._checks_unseen = False
            self._job._log("warning", _UNSEEN_FORWARD)
        if self.uploaded or (self._too_late and self._script_writes):
            return
        if self._job._save_wanted() and self._leads:
            self._upload(buffers=False)
            self.uploaded = not any(r.writes_unsaved for r in self._replicas)

    def after_vote(self, uploaded: bool, wrote: bool) -> None:
        """The arguments say whether any rank has uploaded, or has seen a write between steps."""
        self.uploaded, is_first_write = False, wrote and self._learn_of_writes()
        for replica in self._replicas if uploaded else ():
            replica.state_unsaved = replica.writes_unsaved = False
        if uploaded or is_first_write:
            self.mark()

    def before_update(self) -> None:
        """Marks writes as unsaved again, since the last upload was for the step before."""
        for replica in self._replicas:
            replica.writes_unsaved = True
        self.mark()

    def after_step(self) -> None:
        models = {replica.wrapped for replica in self._replicas}
        self._too_late = False
        for wrapped in models:
            wrapped.passes.follows_step = True
        if self._leads:
            for wrapped in models:
                if self._script_writes or wrapped.state.buffer_owners:
                    self._watch.arm(wrapped.entry_points())

    # ---- Between iterations ----

    def after_iteration(self) -> None:
        """No forward pass has begun, so any change to a buffer is the script's."""
        self._checks_unseen = False
        if self._watch.is_armed:
            self._look_at_buffers(upload=False)

    def before_crash(self) -> None:
        """The last chance to find a first write, which no step has shown yet."""
        with suppress(Exception):  # what ends the script may have broken its device, or the job
            if not self._script_writes and self._has_first_write():
                self._script_writes = True
                self._job._log("warning", f"a checkpoint of this step lacks {_WRITES}")
                self._job._set_unsaved(_WRITES)

    def _has_first_write(self) -> bool:
        if any(replica.saw_write or replica.has_written() for replica in self._replicas):
            return True
        return self._watch.is_armed and self._sees_forward and self._buffers_changed()

    def before_save(self) -> None:
        for replica in self._replicas:
            replica.make_way_for_writes()
        self._upload(buffers=True)

    def before_close(self) -> None:
        self._watch.disarm()
        for replica in self._replicas:
            self.leave(replica)
        if not self._by_number and not self._lacking:
            self._ignoring_errors(self.mark)  # dropping the models has discarded staged steps

    def leave(self, replica: Replica) -> None:
        """Uploads for a replica that may never step again."""

        def upload() -> None:
            replica.make_way_for_writes()
            replica.upload(buffers=True)
            self.mark()

        if replica.leads and not replica.retired and not self._job.closed:
            self._ignoring_errors(upload)

    def _ignoring_errors(self, upload: Callable[[], None]) -> None:
        """Only logs a failure. A save that needs the upload will fail, and say what it lacks."""
        try:
            upload()
        except Error as error:
            if error.status != "GW_ERR_JOB":
                self._job._log("warning", str(error))
