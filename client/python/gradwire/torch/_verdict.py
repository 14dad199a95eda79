"""What follows from a step's roll call. Every rank that heard it works out the same."""

import struct

from .._error import Error
from ._roll import Entry, Flag


def _rate(entry: Entry) -> str:
    return f"lr={struct.unpack('>f', entry.rate.to_bytes(4))[0]:g}"


class Verdict:
    def __init__(self, entries: dict[int, Entry], on_servers: bool) -> None:
        """`on_servers` says that the optimizer runs there."""
        standing = Flag.INITIAL | Flag.MEMBER
        self.leader = min(entries, key=lambda rank: (-(entries[rank].flags & standing), rank))
        self._first = first = entries[self.leader]
        self.has_members = bool(first.flags & standing)
        # The ranks that take this step. The others are guests.
        self.peers = {
            rank: entry
            for rank, entry in entries.items()
            if entry.flags & Flag.INITIAL or entry.place == first.place
        }
        self.uploaded = any(entry.flags & Flag.UPLOADED for entry in self.peers.values())
        self.wrote = any(entry.flags & Flag.WROTE for entry in self.peers.values())
        self.skips = bool(first.flags & Flag.SKIPS)
        self.position = max(entry.position for entry in self.peers.values())
        self.writes_differ = any(entry.writes != first.writes for entry in self.peers.values())
        # The servers go by the founders' hyperparameters for as long as there is one.
        self._initial_decide = on_servers and bool(first.flags & Flag.INITIAL)

    def _catches_up(self, entry: Entry) -> bool:
        return bool(entry.flags & Flag.MISSED) and entry.position < self.position

    def is_overruled(self, rank: int) -> bool:
        entry = self.peers[rank]
        differs = entry.settings != self._first.settings and not self._catches_up(entry)
        return differs and self._initial_decide and not entry.flags & Flag.INITIAL

    def failure(self, edited: str | None) -> Error | None:
        """`edited` names the gradients that this rank has changed other than by scaling."""
        for rank, entry in self.peers.items():
            if entry.flags & Flag.FAILED:
                return _mismatch(f"rank {rank} could not take this step, and says why")
        for rank, entry in self.peers.items():
            skips = bool(entry.flags & Flag.SKIPS)
            if skips != self.skips or (not skips and entry.decisions != self._first.decisions):
                own = f"edited that of {edited}" if edited else "has at most scaled or dropped them"
                return _mismatch(
                    f"ranks {self.leader} and {rank} have done different things to the mean "
                    f"gradients (this rank {own})",
                    "edit, clip and scale p.grad alike on every rank, with the same loss scale, or "
                    "edit each rank's own gradient after a backward pass under no_sync()",
                )
        tuned = [
            (rank, entry)
            for rank, entry in self.peers.items()
            if not self._catches_up(entry)
            and (entry.flags & Flag.INITIAL or not self._initial_decide)
        ]
        for rank, entry in tuned[1:]:
            if entry.settings != tuned[0][1].settings:
                return _mismatch(
                    f"ranks {tuned[0][0]} and {rank} have different hyperparameters, with "
                    f"{_rate(tuned[0][1])} and {_rate(entry)} in their first groups",
                    "give every rank the same; a schedule must follow optimizer.steps, which goes "
                    "on while a rank waits in a barrier",
                )
        return None


def _mismatch(cause: str, fix: str | None = None) -> Error:
    text = f"{cause}, so nothing was applied" + (f"; {fix}" if fix else "")
    return Error(text, "GW_ERR_MISMATCH")
