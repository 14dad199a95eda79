"""Entries of a model that the servers keep by name, and that travel only when they differ.

An index on the servers has the checksum of each, so any rank can tell what to put or to fetch.
"""

import json
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import torch

from .._job import Job
from . import _stored
from ._checksum import checksums
from ._entries import MISSING, PICKLED, Entry, Kind, assign, is_plain, pickled, read, restore


class Record(NamedTuple):
    stored_as: str
    dtype: str = ""
    shape: str = ""
    checksum: int | None = None
    alias_of: str | None = None


class StoredEntries:
    """The index is stored as `stem`, which also starts the names that no checkpoint needs."""

    def __init__(self, job: Job, stem: str) -> None:
        self._job, self._stem = job, stem
        self._index: dict[str, Record] = {}  # as this rank last read or wrote it
        self.restored = False  # whether the entries began as those of a file

    def _name_of(self, entry: Entry) -> str:
        return f"{self._stem}.{entry.name}" if entry.kind is Kind.NON_PERSISTENT else entry.name

    def records(self, entries: list[Entry], unchecked: Collection[str] = ()) -> dict[str, Record]:
        """What the index would say of these. Entries in `unchecked` get no checksum."""
        records: dict[str, Record] = {}
        checked: dict[str, torch.Tensor] = {}
        for entry in entries:
            name, value = entry.name, entry.value
            if entry.tied_to:
                suffix = "" if is_plain(value) else PICKLED
                records[name] = Record(name + suffix, alias_of=entry.tied_to + suffix)
            elif is_plain(value):
                shape = str(tuple(value.shape))
                records[name] = Record(self._name_of(entry), _stored.CODES[value.dtype], shape)
                if name not in unchecked:
                    checked[name] = value
            elif value is not None or entry.kind is Kind.EXTRA:
                records[name] = Record(self._name_of(entry) + PICKLED)
                sparse = type(value) is torch.Tensor and value.layout is not torch.strided
                checked[name] = value if sparse else pickled(entry)
        for name, checksum in zip(checked, checksums(list(checked.values())), strict=True):
            records[name] = Record(*records[name][:3], checksum)
        return records

    def has(self, records: dict[str, Record]) -> bool:
        """Whether the servers have just these, as far as this rank knows."""
        return records == self._index

    def includes(self, records: dict[str, Record]) -> bool:
        """As has(), but the servers may have more."""
        return records.items() <= self._index.items()

    def read_index(self) -> bool:
        """Fetches the index, and returns whether the servers have one."""
        text = _stored.get_bytes(self._job, self._stem)
        self.restored, index = json.loads(text) if text else (self.restored, {})
        self._index = {name: Record(*fields) for name, fields in index.items()}
        return text is not None

    def _write_index(self, index: dict[str, Record]) -> None:
        _stored.put_bytes(self._job, self._stem, json.dumps([self.restored, index]).encode())
        self._index = index

    def tie(self, entries: list[Entry]) -> None:
        """Makes aliases of tied entries. It precedes a restore, as a file may use any name."""
        for record in self.records([entry for entry in entries if entry.tied_to]).values():
            if record.alias_of:
                self._job._stored.alias(record.stored_as, record.alias_of)

    def _put(self, entry: Entry, record: Record) -> None:
        if record.alias_of:
            self._job._stored.alias(record.stored_as, record.alias_of)
        else:
            value = entry.value if record.dtype else pickled(entry)
            _stored.put(self._job, record.stored_as, value)

    def start(self, list_entries: Callable[[], list[Entry]]) -> None:
        """On one rank: gives the entries what the job has restored, and puts the rest."""
        found = restore(list_entries(), lambda name: _stored.get(self._job, name))
        entries = list_entries()  # extra state is new objects by now
        self.restored = bool(found)
        self.fill(entries, self.records(entries), found)

    def fill(self, entries: list[Entry], records: dict[str, Record], present: set[str]) -> None:
        """Puts all but those `present` already, which may have an optimizer's state to keep."""
        for entry in entries:
            if entry.name in records and entry.name not in present and not entry.tied_to:
                self._put(entry, records[entry.name])
        self._write_index(records)

    def save(
        self, entries: list[Entry], records: dict[str, Record], released: Collection[str] = ()
    ) -> bool:
        """Makes the servers' entries these, and returns whether any differed.

        Names in `released` have gone to an optimizer, and are not removed.
        """
        self.read_index()
        index = self._index
        for entry in entries:
            if entry.name in records and records[entry.name] != index.get(entry.name):
                self._put(entry, records[entry.name])
        kept = {record.stored_as for record in records.values()}
        for name, record in index.items():
            if record.stored_as not in kept and name not in released:
                self._job._stored.remove(record.stored_as)
        if records != index:
            self._write_index(records)
        return records != index

    def forget(self, names: Collection[str]) -> None:
        """Takes names out of the index, and leaves their values for a declaration to take over."""
        self._write_index({name: r for name, r in self._index.items() if name not in names})

    def lacks(self, entries: list[Entry]) -> list[str]:
        return [entry.name for entry in entries if entry.name not in self._index]

    def fetch(self, entries: list[Entry]) -> None:
        """Gives these entries the servers' values, where those differ. read_index() comes first."""
        assign(self._differing([entry for entry in entries if not entry.tied_to]))

    def _differing(self, entries: list[Entry]) -> Iterator[tuple[Entry, Any]]:
        records = self.records(entries)
        for entry in entries:
            record = self._index.get(entry.name)
            if record is not None and record == records.get(entry.name):
                continue
            value = read(lambda name: _stored.get(self._job, name), self._name_of(entry))
            if value is MISSING:
                continue
            if record and record.dtype and is_plain(value):  # a file may have had another type
                value = value.to(_stored.TYPES[record.dtype])
            yield entry, value

    def drop(self) -> None:
        self.read_index()
        for record in self._index.values():
            self._job._stored.remove(record.stored_as)
        self._job._stored.remove(self._stem)
        self._index = {}
