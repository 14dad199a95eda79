"""A model's buffers: sharing them in each step, and keeping them where a checkpoint finds them.

Every persistent buffer is stored by name, and large ones are put again when they change. The small
ones change in every step, so their latest values are in a pack (_pack.py), which overrides those by
name. The pack travels in one declared tensor, whose rule is the average. The leader has all the
weight, so the others get the leader's values, and a checkpoint gets those of its own step.

That tensor keeps its first size, so that no rank can wait on a tensor that the others have left. A
pack that has outgrown it, or that is saved between steps, goes to a stored array, the spill.
"""

import os
import weakref

import torch
from torch import nn

from .._error import Error
from .._job import Job
from .._native import Request
from .._tensor import Tensor
from . import _stored
from ._entries import Entry, Kind, assign, buffers_of, register_missing, restore
from ._model import alive
from ._pack import Header, Pack, Slot, header_of, layout_of, set_header, shapes_of, unpack
from ._stored_entries import Record, StoredEntries


def _random_stamp() -> int:
    return int.from_bytes(os.urandom(7))


def _digest(records: dict[str, Record]) -> int:
    """A digest of the checksums. Python's hash of integers is the same in every process."""
    return hash(tuple(r.checksum for r in records.values() if r.checksum is not None)) % 2**64


def _described(slot: Slot | None) -> str:
    return f"{slot.dtype} of shape {tuple(slot.shape)}" if slot and slot.dtype else "absent"


class BufferNames:
    """The buffers' names on the servers. It holds nothing of the model, so as to outlive it."""

    def __init__(self, job: Job, prefix: str, stem: str) -> None:
        self._job = job
        self.by_name = StoredEntries(job, f"{stem}.buffers")
        self.pack_tensor: Tensor | None = None
        self.pack_name, self.spill_name = f".gradwire.pack.{prefix}", f".gradwire.spill.{prefix}"

    def latest_pack(self) -> torch.Tensor | None:
        """The pack in the declared tensor, or the spill if that has its stamp or it is empty."""
        pushed = _stored.get(self._job, self.pack_name)
        spilled = _stored.get(self._job, self.spill_name)
        if pushed is None or not header_of(pushed).layout_bytes:
            return spilled
        if spilled is not None and header_of(spilled).stamp == header_of(pushed).stamp:
            return spilled
        return pushed

    def drop(self) -> None:
        if self.pack_tensor:
            self.pack_tensor.drop()
            self.pack_tensor = None
            self.by_name.drop()
            self._job._stored.remove(self.spill_name)


class Buffers:
    def __init__(self, job: Job, model: nn.Module, prefix: str, stem: str, broadcast: bool) -> None:
        self._job, self._prefix, self._broadcast = job, prefix, broadcast
        self.model_reference = weakref.ref(model)
        self.names = BufferNames(job, prefix, stem)
        self._by_name = self.names.by_name
        self._pack = Pack([])
        self._packed_records: dict[str, Record] = {}
        self._stamp = _random_stamp()  # of the last pack that this rank sent or took
        self._awaited = False
        self._sent_checksum: int | None = None  # of the pack, if the servers' is from this rank
        self.owners: list[weakref.ref[nn.Module]] = []

    @property
    def _model(self) -> nn.Module:
        return alive(self.model_reference)

    def _look(self) -> list[Entry]:
        """The buffers as they are now. A module may have assigned to one, or resized it."""
        buffers = buffers_of(self._model, self._prefix, non_persistent=self._broadcast)
        if shapes_of(buffers) != self._pack.shapes:
            self._pack = Pack(buffers)
            names = self._pack.names
            packed = [e for e in buffers if e.name in names and e.kind is Kind.BUFFER]
            self._packed_records = self._by_name.records(packed, unchecked=names)
            owners = {entry.module for entry in buffers if entry.kind is Kind.BUFFER}
            self.owners = [weakref.ref(module) for module in owners]
        return buffers

    def _records(self, buffers: list[Entry]) -> dict[str, Record]:
        others = [entry for entry in buffers if entry.name not in self._pack.names]
        return (
            self._packed_records | self._by_name.records(others) if others else self._packed_records
        )

    def _gathered(self, buffers: list[Entry]) -> torch.Tensor:
        values = torch.empty(self._pack.size, dtype=torch.float32, device="cpu")
        self._pack.gather(buffers, values)
        return values

    def _register(self, layout: list[Slot]) -> None:
        register_missing(self._model, self._prefix, {slot.name: slot.kind for slot in layout})

    # ---- The start ----

    def publish(self) -> None:
        """On one rank: takes the buffers that the job restored, and supplies the rest."""
        pack = self.names.latest_pack()
        if pack is not None:
            self._register([slot for slot in layout_of(pack) if slot.persistent])
        latest = {} if pack is None else unpack(pack)

        def newest(name: str) -> torch.Tensor | None:
            stored, packed = _stored.get(self._job, name), latest.get(name)
            if stored is None or not isinstance(packed, torch.Tensor):
                return stored
            return (
                packed if (packed.dtype, packed.shape) == (stored.dtype, stored.shape) else stored
            )

        buffers = buffers_of(self._model, self._prefix)
        self._by_name.tie(buffers)
        found = restore(buffers, newest)
        assign(
            (entry, None)
            for entry in buffers
            if entry.name in latest and latest[entry.name] is None
        )
        buffers = self._look()
        records = self._records(buffers)
        self._by_name.restored = bool(found)
        self._by_name.fill(buffers, records, found - self._pack.names)

        values = self._gathered(buffers)
        set_header(values, Header(self._stamp, _digest(records), self._pack.layout_bytes))
        self._job._stored.remove(self.names.spill_name)
        _stored.put(self._job, self.names.pack_name, values)

    def open(self) -> None:
        """Declares the pack's tensor. Every rank calls it, after publish()."""
        found = self._job._stored.describe(self.names.pack_name)
        if found is None:
            raise Error("the other ranks have dropped this model", "GW_ERR_MISMATCH")
        self._values = torch.zeros(found[1], dtype=torch.float32, device="cpu")
        self._pack_tensor = self.names.pack_tensor = self._job.declare(
            self.names.pack_name, self._values, rule="average", nonfinite="pass"
        )
        # Otherwise the ranks may be at different steps, and so may their buffers' shapes.
        waits_for_all = (
            self._pack_tensor.get("mode") == "sync" and self._pack_tensor.get("quorum") == "0"
        )
        self._in_step = waits_for_all and self._job._is_initial
        self._by_name.read_index()
        if self._broadcast or self._by_name.restored or not self._job._is_initial:
            self._take_latest()

    # ---- Steps ----

    def share(self, leads: bool) -> Request:
        self._awaited = self._broadcast and not leads
        if leads:
            self._fill_pack_tensor()
            return self._pack_tensor.push(self._values, wait=False)
        self._sent_checksum = None
        if self._broadcast:
            return self._pack_tensor.exchange(None, self._values, weight=0, wait=False)
        return self._pack_tensor.push(None, weight=0, wait=False)

    def _fill_pack_tensor(self) -> None:
        buffers = self._look()
        records = self._records(buffers)
        if not self._by_name.has(records):
            self._by_name.save(buffers, records)
        self._stamp = _random_stamp()
        header = Header(self._stamp, _digest(records), self._pack.layout_bytes)
        if self._pack.size <= len(values := self._values):
            self._pack.gather(buffers, values)
            set_header(values, header)
        else:
            self._spill(values := self._gathered(buffers), header)
            set_header(self._values, header._replace(layout_bytes=0))
        self._sent_checksum = self._pack.checksum(values)

    def _spill(self, values: torch.Tensor, header: Header) -> None:
        set_header(values, header)
        _stored.put(self._job, self.names.spill_name, values)

    def land(self) -> None:
        if not self._awaited:
            return
        self._awaited = False
        header = header_of(self._values)
        if header.stamp == self._stamp:  # a quorum closed the step without the leader
            return
        self._stamp = header.stamp
        values: torch.Tensor | None = self._values
        if not header.layout_bytes:
            values = _stored.get(self._job, self.names.spill_name)
        if values is not None:
            self._take(values, must_match=self._in_step)

    def _take(self, values: torch.Tensor, must_match: bool) -> None:
        buffers = self._look()
        if self._pack.matches(values):
            self._pack.scatter(values, buffers)
            given = self._pack.names
        else:
            if must_match:
                self._check_layout(layout_of(values))
            self._register(layout_of(values))
            packed = unpack(values)
            given = set(packed)
            assign((entry, packed[entry.name]) for entry in self._look() if entry.name in packed)
            buffers = self._look()
        records = self._records(buffers)
        if _digest(records) != header_of(values).digest or not self._by_name.has(records):
            self._by_name.read_index()
            self._by_name.fetch([entry for entry in buffers if entry.name not in given])

    def _check_layout(self, leaders: list[Slot]) -> None:
        ours, theirs = ({slot.name: slot for slot in each} for each in (self._pack.layout, leaders))
        for name in ours | theirs:
            here, there = _described(ours.get(name)), _described(theirs.get(name))
            if here != there:
                raise Error(
                    f"the buffer '{name}' is {here} on rank {self._job.rank}, but {there} on the "
                    "lowest rank; change it alike on every rank, or pass broadcast_buffers=False "
                    "to leave buffers to each",
                    "GW_ERR_MISMATCH",
                )

    # ---- Between steps ----

    def changed(self) -> bool:
        if self._sent_checksum is None:
            return False
        buffers = self._look()
        if self._pack.checksum(self._gathered(buffers)) != self._sent_checksum:
            return True
        persistent = [entry for entry in buffers if entry.kind is Kind.BUFFER]
        return not self._by_name.includes(self._records(persistent))

    def save(self) -> None:
        buffers = self._look()
        records = self._records(buffers)
        self._by_name.save(buffers, records)
        values, latest = self._gathered(buffers), self.names.latest_pack()
        pack, sum_of = self._pack, self._pack.checksum
        self._sent_checksum = sum_of(values)
        if latest is not None and pack.matches(latest) and sum_of(latest) == self._sent_checksum:
            return
        pushed = _stored.get(self._job, self.names.pack_name)
        stamp = 0 if pushed is None else header_of(pushed).stamp
        self._spill(values, Header(stamp, _digest(records), self._pack.layout_bytes))

    def load(self) -> None:
        self._sent_checksum = None
        if self._broadcast:
            self._by_name.read_index()
            self._take_latest()

    def _take_latest(self) -> None:
        if (values := self.names.latest_pack()) is not None:
            self._stamp = header_of(values).stamp
            self._take(values, must_match=False)
