"""Federated rounds: a model's state_dict, exchanged in place."""

import dataclasses
from collections import deque
from collections.abc import Callable, Collection
from typing import TypeAlias

import torch
from torch import nn

from .._error import Error
from .._job import Job, connect
from .._native import Request
from .._rounds import Round
from .._tensor import Tensor
from ._checksum import checksums
from ._election import Elections
from ._embedding import table_modules
from ._entries import Entry, Kind, state_dict_of
from ._model import DTYPES, check_model_and_job, plain_names
from ._stored_entries import Record, StoredEntries

_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_COPIES_IN_FLIGHT = 32 << 20  # bytes
_PULLS_TO_CATCH_UP = 2
_SCRATCH = ".gradwire.scratch.site"
_LEAVE_OUT = "leave it out with include="

# After these the site does not count, but still gets the round's model.
_NOT_COUNTED = ("GW_ERR_LATE", "GW_ERR_NONFINITE", "GW_ERR_STORAGE", "GW_ERR_QUORUM")

_Pairs: TypeAlias = list[tuple[Tensor, torch.Tensor]]


def _check_arguments(model: object, job: object, include: object) -> None:
    check_model_and_job(model, job)
    if include is not None and not callable(include):
        raise Error(
            f"include must be a function from a name to a bool, not {type(include).__name__}"
        )


def _check(name: str, value: object, own: set[int]) -> None:
    if not isinstance(value, torch.Tensor) or id(value) not in own:
        raise Error(f"'{name}' is neither a parameter nor a buffer; {_LEAVE_OUT}")
    if nn.parameter.is_lazy(value) or value.is_meta:
        raise Error(f"'{name}' has no values yet; materialize the model first")
    if type(value.data) is not torch.Tensor or value.layout != torch.strided:
        raise Error(f"'{name}' is sparse, sharded or quantized; {_LEAVE_OUT}")


def _check_exchanged(entry: Entry) -> None:
    if entry.value.dtype not in DTYPES + _INTEGERS:
        raise Error(
            f"'{entry.name}' is {entry.value.dtype}, and rounds take float32, float16, bfloat16, "
            f"bool and integers up to int64; convert it, or {_LEAVE_OUT}"
        )


def _entries(model: nn.Module, include: Callable[[str], bool] | None) -> list[Entry]:
    """The state_dict's own tensors, by their names without wrappers. All are written in place."""
    plain, tables = plain_names(model), table_modules(model)
    own = {id(value) for value in (*model.parameters(), *model.buffers())}
    entries, first_names = [], dict[int, str]()
    for key, value in state_dict_of(model).items():
        name = plain(key)
        if include is None or include(name):
            _check(name, value, own)
            if value in tables:
                raise Error(f"'{name}' stands for a table, which rounds do not take; {_LEAVE_OUT}")
            tied_to = first_names.get(id(value))
            first_names.setdefault(id(value), name)
            entries.append(Entry(name, Kind.PARAMETER, value, model, key, tied_to))
    return entries


def _is_frozen(value: torch.Tensor) -> bool:
    return isinstance(value, nn.Parameter) and not value.requires_grad


def _travels_as(value: torch.Tensor) -> torch.dtype:
    return value.dtype if value.dtype in DTYPES else torch.int64


def _in_place(value: torch.Tensor) -> bool:
    return value.dtype == _travels_as(value) and value.is_contiguous()


def _room_for(value: torch.Tensor) -> torch.Tensor:
    return torch.empty(value.shape, dtype=_travels_as(value), device=value.device)


def _settings(value: torch.Tensor, outer: dict[str, object]) -> dict[str, object]:
    if not value.is_floating_point():
        return {"rule": "average"}
    if isinstance(value, nn.Parameter):
        return outer
    mask = bool(value.isinf().any())  # such as a causal mask, whose infinities are no accident
    return {"rule": "average", "nonfinite": "pass" if mask else None}


class _Transfers:
    """The requests of one exchange. Its failure is kept until none of them uses the model."""

    def __init__(self) -> None:
        self.failure: Error | None = None
        self._copies: deque[tuple[Request, torch.Tensor, torch.Tensor | None]] = deque()
        self._held = 0

    @property
    def model_will_come(self) -> bool:
        return self.failure is None or self.failure.status in _NOT_COUNTED

    def wait(self, request: Request) -> bool:
        """Returns whether a pull's values have arrived, as they do from an abandoned round."""
        try:
            request.wait()
        except Error as error:
            if self.failure is None or (self.model_will_come and error.status not in _NOT_COUNTED):
                self.failure = error
            return error.status == "GW_ERR_QUORUM"
        return True

    def push_copy(self, remote: Tensor, data: torch.Tensor, weight: float) -> None:
        copy = self._room_for(data).copy_(data)
        self._copies.append((remote.push(copy, weight, wait=False), copy, None))

    def pull_copy(self, remote: Tensor, data: torch.Tensor, overwrite: bool) -> None:
        copy = self._room_for(data)
        self._copies.append((remote.pull(copy, wait=False), copy, data if overwrite else None))

    def _room_for(self, data: torch.Tensor) -> torch.Tensor:
        size = data.numel() * _travels_as(data).itemsize
        self.land_copies(_COPIES_IN_FLIGHT - size)
        self._held += size
        return _room_for(data)

    def land_copies(self, leaving: int = 0) -> None:
        while self._copies and self._held > leaving:
            request, copy, destination = self._copies.popleft()
            self._held -= copy.nbytes
            if self.wait(request) and destination is not None:
                destination.copy_(copy)


class _Constants:
    """Entries that take no part in rounds. The servers store them once, from the lowest site."""

    def __init__(self, job: Job, entries: list[Entry]) -> None:
        self._by_name = StoredEntries(job, f"{_SCRATCH}.index")
        self.names = {entry.name for entry in entries}
        self._records: dict[str, Record] = {}
        if entries:
            Elections(job, _SCRATCH).on_lowest_rank(lambda: self._by_name.start(lambda: entries))
            self.take(entries)

    def take(self, entries: list[Entry]) -> None:
        """Downloads only those that differ from the job's."""
        if entries and self._by_name.records(entries) != self._records:
            self._by_name.read_index()
            if missing := self._by_name.lacks(entries):
                raise Error(
                    f"'{missing[0]}' is frozen at this site, but not in the job's model; freeze "
                    "and include the same entries at every site before making the Site",
                    "GW_ERR_MISMATCH",
                )
            self._by_name.fetch(entries)
            self._records = self._by_name.records(entries)

    def check(self, entries: list[Entry]) -> None:
        if changed := sorted(self._by_name.records(entries).items() ^ self._records.items()):
            raise Error(
                f"'{changed[0][0]}' has changed, but it was frozen or empty when the Site was "
                "made, so rounds do not exchange it; make the Site while it requires a gradient "
                f"and freeze it afterwards, or {_LEAVE_OUT}"
            )


class Site:
    """A model's part in the rounds of a job with mode=rounds.

    The settings are those of the trainable parameters: by default rule="average", and otherwise the
    outer optimizer's. Buffers are always averaged, and frozen parameters stay as they are. The
    model takes the job's values at once, unless `resume` is the open round. `include` chooses
    entries of the state_dict by name.
    """

    __module__ = "gradwire.torch"

    def __init__(
        self,
        model: nn.Module,
        job: Job | None = None,
        *,
        include: Callable[[str], bool] | None = None,
        resume: int | None = None,
        **settings: object,
    ) -> None:
        _check_arguments(model, job, include)
        self._model, self._include = model, include
        entries = _entries(model, include)
        firsts = [entry for entry in entries if not entry.tied_to]
        constants = [e for e in firsts if _is_frozen(e.value) or not e.value.numel()]
        if len(constants) == len(firsts):
            raise Error(
                "the model's state_dict has nothing to exchange; check include=, and what is frozen"
            )
        exchanged = [e for e in firsts if not _is_frozen(e.value) and e.value.numel()]
        for entry in exchanged:
            _check_exchanged(entry)
        self._job = connect() if job is None else job
        if not self._job._has_rounds():
            raise Error("a Site needs a job that was started with --mode rounds")
        for entry in entries:
            if entry.tied_to:
                self._job._stored.alias(entry.name, entry.tied_to)
        self._constants = _Constants(self._job, constants)
        self._resumed = resume == self._job.round
        outer = {"rule": "average", **settings}
        self._remotes = {
            e.name: self._declare(e.name, e.value, _settings(e.value, outer)) for e in exchanged
        }
        self._received: dict[str, int] = {}  # checksums, as the last download left the model
        if not self._resumed:
            self._remember({entry.name: entry.value for entry in exchanged})
        if self._resumed and resume != self._job.round:
            self._resumed = False
            self.pull()
        elif not self._resumed:
            self._catch_up()

    def _declare(self, name: str, value: torch.Tensor, settings: dict[str, object]) -> Tensor:
        data = value.detach()
        if self._resumed:
            # A delta is taken from the job's values, so those must pass through the library.
            pull = settings.get("compress") not in (None, "none")
            return self._job.declare(name, _room_for(data).copy_(data), pull=pull, **settings)
        dense = data if _in_place(data) else _room_for(data).copy_(data)
        remote = self._job.declare(name, dense, **settings)
        if dense is not data:
            data.copy_(dense)
        torch.autograd.graph.increment_version(data)
        return remote

    @property
    def job(self) -> Job:
        return self._job

    @property
    def round(self) -> int:
        """The open round, from 0, as far as this site has heard."""
        return self._job.round

    @property
    def resumed(self) -> bool:
        """Whether the model was left as it was, to be exchanged with no further training."""
        return self._resumed

    def _look(self) -> tuple[dict[str, torch.Tensor], list[Entry]]:
        """What is exchanged, and the constants. A module may have assigned to a buffer."""
        firsts = [entry for entry in _entries(self._model, self._include) if not entry.tied_to]
        constant = self._constants.names
        values = {e.name: e.value for e in firsts if e.name not in constant and e.value.numel()}
        now = {name: (tuple(v.shape), str(_travels_as(v))) for name, v in values.items()}
        then = {name: (t.shape, f"torch.{t.dtype}") for name, t in self._remotes.items()}
        if changed := sorted(now.items() ^ then.items()):
            raise Error(
                f"'{changed[0][0]}' has come, gone or changed its shape or type since the Site was "
                f"made; keep it as it was, or {_LEAVE_OUT}"
            )
        return values, [entry for entry in firsts if entry.name in constant]

    def _remember(self, values: dict[str, torch.Tensor]) -> None:
        self._received = dict(zip(values, checksums(list(values.values())), strict=True))

    def _frozen_since(self, values: dict[str, torch.Tensor]) -> set[str]:
        """The entries that were frozen after the Site was made, and are untouched in this round.

        A round needs them, but its mean is rounded and an outer optimizer has momentum, so the site
        keeps its own values.
        """
        frozen = {name: value for name, value in values.items() if _is_frozen(value)}
        sums = zip(frozen, checksums(list(frozen.values())), strict=True)
        return {name for name, checksum in sums if checksum == self._received.get(name)}

    def _pairs(
        self, values: dict[str, torch.Tensor], kept: Collection[str]
    ) -> tuple[_Pairs, _Pairs]:
        """Each entry with its tensor on the servers: those that move in place, and the rest."""
        direct: _Pairs = []
        copied: _Pairs = []
        for name, value in values.items():
            pairs = direct if _in_place(value) and name not in kept else copied
            pairs.append((self._remotes[name], value.detach()))
        return direct, copied

    def exchange(self, examples: float = 1) -> Round:
        """Uploads the model with this weight, and overwrites it with the round's.

        A site that was too late gets the current model, and a report whose `counted` is False.
        """
        values, constants = self._look()
        self._constants.check(constants)
        kept = self._frozen_since(values)
        direct, copied = self._pairs(values, kept)
        transfers = _Transfers()
        requests = [remote.exchange(data, data, examples, wait=False) for remote, data in direct]
        for remote, data in copied:
            transfers.push_copy(remote, data, examples)
        transfers.land_copies()
        self._finish(transfers, requests, values, kept)
        report = self._job.last_round()
        if report is None:
            raise Error("the model arrived, but no round has closed", "GW_ERR_NO_VALUES")
        self._catch_up(kept)
        return dataclasses.replace(report, counted=transfers.failure is None)

    def pull(self) -> None:
        """Overwrites the model with the job's, and uploads nothing."""
        self._constants.take(self._look()[1])
        self._pull(())
        self._catch_up()

    def _catch_up(self, kept: Collection[str] = ()) -> None:
        """Pulls again if a round closed during the download, or this site would be too late."""
        for _ in range(_PULLS_TO_CATCH_UP):
            if min(remote.step for remote in self._remotes.values()) < self._job.round:
                self._pull(kept)

    def _pull(self, kept: Collection[str]) -> None:
        values = self._look()[0]
        direct = self._pairs(values, kept)[0]
        requests = [remote.pull(data, wait=False) for remote, data in direct]
        self._finish(_Transfers(), requests, values, kept)

    def _finish(
        self,
        transfers: _Transfers,
        requests: list[Request],
        values: dict[str, torch.Tensor],
        kept: Collection[str],
    ) -> None:
        direct, copied = self._pairs(values, kept)
        for remote, data in copied:
            if transfers.model_will_come:
                transfers.pull_copy(remote, data, overwrite=remote.name not in kept)
        transfers.land_copies()
        for request in requests:
            transfers.wait(request)
        torch.autograd.graph.increment_version([data for _, data in direct])
        if transfers.model_will_come:
            self._remember(values)
        if transfers.failure and transfers.failure.status != "GW_ERR_LATE":
            raise transfers.failure
