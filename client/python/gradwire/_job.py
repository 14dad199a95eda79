"""Joining a job, and the calls that concern all of it."""

import atexit
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Literal, NoReturn, Protocol, Self, SupportsIndex, overload

from . import _native
from ._arrays import Array, borrow
from ._error import Error
from ._native import Request
from ._reduce import all_reduce
from ._rounds import Round
from ._settings import c_string, settings_text
from ._stored import Stored
from ._table import Table
from ._tensor import Tensor

_Path = str | os.PathLike[str]
_LOG_LEVELS = {"error": 1, "warning": 2, "info": 3, "debug": 4}  # as in log.h


def _c_text(text: str) -> bytes:
    return text.replace("\0", " ").encode(errors="backslashreplace")


def _describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _is_failure(error: BaseException) -> bool:
    return not (isinstance(error, SystemExit) and error.code in (None, 0))


class Observer(Protocol):
    """Keeps state beside a job's, and is told when the two must agree."""

    def before_save(self) -> None:
        """In checkpoint(), and in end_iteration() if this rank expects a save to be cut there."""

    def after_iteration(self) -> None:
        """In every end_iteration(), before the library hears of it."""

    def before_crash(self) -> None:
        """Before an exception aborts the job."""

    def before_barrier(self) -> None:
        """In barrier() and all_reduce(), before this rank enters."""

    def after_barrier(self) -> None:
        """Once every rank has."""

    def before_close(self) -> None:
        """Once, before the job is closed and not aborted. An exception aborts it."""


class Job:
    """This trainer's part in a job. connect() makes one."""

    __module__ = "gradwire"

    def __init__(self, client: _native.Client) -> None:
        self._client = client
        # An initial member was there at the job's start, unlike a replacement or a newcomer.
        self._rank, self._trainers, self._is_initial = client.place()
        self._stored = Stored(client)
        self._observers: list[Observer] = []
        self._closing = False

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def trainers(self) -> int:
        return self._trainers

    @property
    def closed(self) -> bool:
        """True after close() or abort(), and in a forked child."""
        return self._client.closed()

    def declare(
        self, name: str, values: Array, *, pull: object = True, **settings: object
    ) -> Tensor:
        """Declares a tensor like `values`, offers them, and overwrites them with the job's.

        With pull=False it does neither, as a site needs in order to resume an upload.
        """
        return Tensor(self._client, name, values, settings, bool(pull))

    def declare_table(self, name: str, width: int, **settings: object) -> Table:
        """Declares a sparse table, which has a row of `width` floats for any 64-bit id."""
        return Table(self._client, name, width, settings)

    @property
    def round(self) -> int:
        """Under mode=rounds, the open round, from 0, as far as this site has heard."""
        return self._client.round()

    def last_round(self) -> Round | None:
        """Who counted in the latest round to close. None if none has since the job started."""
        if (found := self._client.round_sites()) is None:
            return None
        sites = dict(found[1])
        return Round(found[0], sites, self._rank in sites)

    def _has_rounds(self) -> bool:
        try:
            self._client.round_sites()
        except Error as error:
            if error.status != "GW_ERR_INVALID" or self.closed:
                raise
            return False
        return True

    def _notify(self, event: str) -> None:
        for observer in tuple(self._observers):
            if not self.closed:
                getattr(observer, event)()

    def _log(self, level: str, text: str) -> None:
        """Writes a line to the library's log, at "error", "warning", "info" or "debug"."""
        self._client.log(_LOG_LEVELS[level], _c_text(text))

    def _set_unsaved(self, what: str | None) -> None:
        """Says that the trainers hold `what`, which the servers lack; with None, that they have it.

        Name it once before the first step that leaves any, or a crash in that step is saved as
        whole. None vouches for the whole job, as of this rank's earlier requests.
        """
        self._client.set_unsaved(*() if what is None else (_c_text(what),))

    def _save_wanted(self) -> bool:
        """Whether a checkpoint would be cut at this iteration's end, were nothing unsaved."""
        return self._client.save_wanted()

    def barrier(self) -> None:
        """Finishes this trainer's requests, then waits until every other is here or has closed."""
        self._notify("before_barrier")
        self._client.barrier()
        self._notify("after_barrier")

    @overload
    def all_reduce(self, value: float, op: str = "sum") -> float: ...
    @overload
    def all_reduce(self, value: Any, op: str = "sum") -> Any: ...
    def all_reduce(self, value: Any, op: str = "sum") -> Any:
        """A barrier that returns the sum, mean, min or max of up to 4096 numbers.

        `value` is a number, a sequence, or a NumPy or torch array, and so is the result.
        """
        self._notify("before_barrier")
        result = all_reduce(self._client, value, op)
        self._notify("after_barrier")
        return result

    def end_iteration(self) -> None:
        """Says that an iteration ends here. Checkpoints lie between two iterations.

        Without this call, one ends just before a tensor is pushed, or an optimizer stepped, for the
        second time. A loop that does so within an iteration calls it on every rank, before the
        first iteration and after each.
        """
        self._notify("after_iteration")
        if self._observers and self._save_wanted():
            self._notify("before_save")
        self._client.end_iteration()

    @overload
    def checkpoint(self, directory: _Path | None = None, *, wait: Literal[False]) -> Request: ...
    @overload
    def checkpoint(self, directory: _Path | None = None, wait: bool = True) -> Any: ...
    def checkpoint(self, directory: _Path | None = None, wait: bool = True) -> Any:
        """Saves the job under a directory of the servers, by default checkpoint_dir.

        Any one trainer calls it between its steps. With wait=False, it returns once the step is
        held, and training goes on during the write.
        """
        named = () if directory is None else (c_string(os.fsdecode(directory), "the directory"),)
        self._notify("before_save")
        request = self._client.checkpoint(*named)
        return request.wait() if wait else request

    def attach(self, state: bytes | bytearray | memoryview) -> None:
        """Has checkpoints keep up to 64 KiB of this rank's own state, such as its data position."""
        if not isinstance(state, bytes | bytearray | memoryview):
            raise Error(f"attach takes bytes, not {type(state).__name__}; encode or pickle it")
        self._client.attach(bytes(state))

    @property
    def attached(self) -> bytes:
        """What this rank had attached when the job or the rank was last restored; else empty."""
        return self._client.attached()

    def alloc(
        self, shape: SupportsIndex | Iterable[SupportsIndex], dtype: object = "float32"
    ) -> Array:
        """A zeroed NumPy array in registered memory, which torch.from_dlpack() can wrap.

        It lives as long as anything refers to it, after close() too. For bfloat16, NumPy sees the
        bits as uint16.
        """
        from ._numpy import new_array

        return new_array(shape, dtype, self._client.alloc)

    def register(self, array: Array) -> None:
        """Lets RDMA move an array with no copy. The job keeps it until unregister() or close()."""
        self._client.register(borrow(array, None, "the array to register"))

    def unregister(self, array: Array) -> None:
        self._client.unregister(borrow(array, None, "the array to unregister"))

    def close(self) -> None:
        """Finishes this trainer's requests and leaves; the others go on. It can be repeated."""
        self._prepare_to_close()
        self._end()

    def _prepare_to_close(self) -> None:
        if self._closing:
            return
        self._closing = True
        try:
            self._notify("before_close")
        except BaseException as error:
            self.abort(error)
            raise

    def abort(self, reason: object = "") -> None:
        """Leaves as a failure, with `reason` shown to the others."""
        text = _describe(reason) if isinstance(reason, BaseException) else str(reason)
        try:
            if isinstance(reason, BaseException):
                self._notify("before_crash")
        finally:
            self._end(_c_text(text))

    def _end(self, *reason: bytes) -> None:
        try:
            self._client.end(*reason)
        finally:
            if self.closed:
                _jobs.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None and _is_failure(error):
            self.abort(error)
        else:
            self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a gradwire.Job cannot be pickled or copied; each process connects itself")

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<gradwire.Job rank {self.rank} of {self.trainers}{state}>"


_jobs: set[Job] = set()  # a job stays open even if the program keeps no reference to it


def connect(text: str | None = None, /, **settings: object) -> Job:
    """Joins a job, and returns once every member has.

    Settings, as keywords or as text such as "coordinator=node1 rank=3", override the GW_ variables.
    A job that is still open at exit is closed if the exit status is 0, and otherwise aborted.
    """
    job = Job(_native.connect(settings_text(settings, text)))
    _jobs.add(job)
    return job


@atexit.register
def _prepare_to_exit() -> None:
    """The native module ends open jobs later, when it knows the exit status."""
    error = getattr(sys, "last_value", None)
    if error is None or hasattr(sys, "ps1"):
        with ExitStack() as each:  # which goes on after a failure; atexit prints that
            for job in list(_jobs):
                each.callback(job._prepare_to_close)
        return
    _native.set_exit_reason(_c_text(_describe(error)))
    for job in list(_jobs):
        if isinstance(error, KeyboardInterrupt):  # Python then ends by the signal, with no status
            job.abort(error)
        else:
            job._notify("before_crash")
