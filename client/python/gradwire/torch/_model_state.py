"""All of a model's state_dict() that no optimizer has, kept on the servers by name."""

import weakref
from collections.abc import Callable, Collection

import torch
from torch import nn

from .._job import Job
from .._native import Request
from . import _legacy
from ._buffers import Buffers
from ._election import Elections
from ._entries import Entry, Kind, all_but_buffers
from ._model import alive, parameter_names
from ._stored_entries import StoredEntries


class ModelState:
    """A model's buffers, frozen parameters and extra state.

    Every rank makes it before the optimizer declares `owned`, and then has the restored values, or
    else the lowest rank's. As under DDP, a job that restores nothing leaves each rank its own extra
    state, and without `broadcast_buffers` its own buffers. A rank that comes after the others reads
    what they left, and waits for nobody.
    """

    def __init__(
        self,
        job: Job,
        model: nn.Module,
        prefix: str,
        stem: str,
        owned: Collection[torch.Tensor],
        broadcast_buffers: bool,
    ) -> None:
        self._job, self._prefix, self._stem = job, prefix, stem
        self._model_reference = weakref.ref(model)
        scratch = ".gradwire.scratch" + stem.removeprefix(".gradwire")
        self._owned = self._names_of(owned)
        self._elections = Elections(job, scratch)
        self._by_name = StoredEntries(job, f"{scratch}.state")
        self._buffers = Buffers(job, model, prefix, scratch, broadcast_buffers)
        self._elections.on_lowest_rank(self._publish)
        self._buffers.open()
        self._by_name.read_index()
        takes_extras = self._by_name.restored or not job._is_initial
        self._by_name.fetch([e for e in self._entries() if takes_extras or e.kind != Kind.EXTRA])

    @property
    def _model(self) -> nn.Module:
        return alive(self._model_reference)

    def revive(self, model: nn.Module) -> None:
        """Refers to the model again in a finalizer, where weak references have been cleared."""
        self._model_reference = self._buffers.model_reference = weakref.ref(model)

    def _names_of(self, values: Collection[torch.Tensor]) -> dict[torch.Tensor, str]:
        wanted, names = set(values), parameter_names(self._model)
        return {value: self._prefix + name for value, name in names.items() if value in wanted}

    def _entries(self) -> list[Entry]:
        """All but buffers. The further names of an optimizer's tied parameter are among them."""
        return all_but_buffers(self._model, self._prefix, set(self._owned.values()))

    def _publish(self) -> None:
        """On one rank: takes what the job restored, and supplies the rest."""
        self._by_name.tie(self._entries())
        _legacy.rename_entries(self._job, self._model, self._prefix, self._stem)
        self._by_name.start(self._entries)
        self._buffers.publish()

    def disown(self, values: Collection[torch.Tensor]) -> None:
        """Hands parameters to an optimizer. Every rank calls it just before they are declared.

        The declaration takes over what is stored, so that must be the lowest rank's present values.
        """
        taken = self._names_of(values)
        names = set(taken.values())
        if not names:
            return

        def hand_over() -> None:
            self.save_entries()
            self._by_name.forget(names)

        self._elections.on_lowest_rank(hand_over)
        self._by_name.read_index()
        self._owned |= taken

    def adopt(self, values: Collection[torch.Tensor]) -> None:
        """Takes parameters back. Every rank calls it once all optimizers have dropped them."""
        for value in values:
            self._owned.pop(value, None)
        self._elections.on_lowest_rank(self.save_entries)
        self._by_name.read_index()

    def share(self, leads: bool) -> list[Request]:
        """Starts to send the buffers of the one rank that `leads`. All call it in each step."""
        return [self._buffers.share(leads)]

    def land(self) -> None:
        """Copies the leader's buffers into the model, once the requests of share() have ended."""
        self._buffers.land()

    @property
    def buffer_owners(self) -> "list[weakref.ref[nn.Module]]":
        """The modules that had a persistent buffer when this rank last listed them."""
        return self._buffers.owners

    def buffers_changed(self) -> bool:
        """Whether they differ from those that this rank sent. False if another has sent since."""
        return self._buffers.changed()

    def entries_changed(self) -> bool:
        """Of all but buffers, as far as this rank knows the servers'."""
        return not self._by_name.has(self._by_name.records(self._entries()))

    def save_entries(self) -> bool:
        """As save(), without the buffers."""
        entries = self._entries()
        records = self._by_name.records(entries)
        return self._by_name.save(entries, records, set(self._owned.values()))

    def save_changed_entries(self) -> bool:
        """As save_entries(), for each step: it asks the servers nothing if nothing has changed."""
        return self.entries_changed() and self.save_entries()

    def save(self) -> bool:
        """On one rank, at any time: puts what differs from the servers'.

        Returns whether the script had changed anything.
        """
        changed = self.save_entries() | self._buffers.changed()
        self._buffers.save()
        return changed

    def load(self) -> None:
        """Takes what the servers have. Without `broadcast_buffers`, buffers stay this rank's."""
        self._buffers.load()
        self._by_name.read_index()
        self._by_name.fetch(self._entries())

    def names_to_free(self) -> Callable[[], None]:
        """A function that frees the model's names on the servers, and keeps no tensor alive.

        Every rank calls it once none uses the model.
        """
        parts = (self._buffers.names, self._by_name, self._elections)

        def drop() -> None:
            for part in parts:
                part.drop()

        return drop
