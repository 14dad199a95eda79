"""What follows from the ballots of a step. Every rank that has them works out the same."""

import struct

from .._error import Error
from ._vote import Ballot, Flag


def _rate(ballot: Ballot) -> str:
    return f"lr={struct.unpack('>f', ballot.rate.to_bytes(4))[0]:g}"


class VoteResult:
    def __init__(self, ballots: dict[int, Ballot], on_servers: bool) -> None:
        """`on_servers` says that the optimizer runs there."""
        in_sync = Flag.INITIAL | Flag.IN_SYNC
        self.leader = min(ballots, key=lambda rank: (-(ballots[rank].flags & in_sync), rank))
        self._first = first = ballots[self.leader]
        self.any_in_sync = bool(first.flags & in_sync)
        # The ranks that take this step. The others are out of sync.
        self.peers = {
            rank: ballot
            for rank, ballot in ballots.items()
            if ballot.flags & Flag.INITIAL or ballot.start == first.start
        }
        self.uploaded = any(ballot.flags & Flag.UPLOADED for ballot in self.peers.values())
        self.wrote = any(ballot.flags & Flag.WROTE for ballot in self.peers.values())
        self.skips = bool(first.flags & Flag.SKIPS)
        self.position = max(ballot.position for ballot in self.peers.values())
        self.writes_differ = any(ballot.writes != first.writes for ballot in self.peers.values())
        # The servers go by the initial members' hyperparameters for as long as one is left.
        self._initial_decide = on_servers and bool(first.flags & Flag.INITIAL)

    def _catches_up(self, ballot: Ballot) -> bool:
        return bool(ballot.flags & Flag.MISSED) and ballot.position < self.position

    def is_overruled(self, rank: int) -> bool:
        ballot = self.peers[rank]
        differs = ballot.settings != self._first.settings and not self._catches_up(ballot)
        return differs and self._initial_decide and not ballot.flags & Flag.INITIAL

    def failure(self, edited: str | None) -> Error | None:
        """`edited` names the gradients that this rank has changed other than by scaling."""
        for rank, ballot in self.peers.items():
            if ballot.flags & Flag.FAILED:
                return _mismatch(f"rank {rank} could not take this step, and says why")
        for rank, ballot in self.peers.items():
            skips = bool(ballot.flags & Flag.SKIPS)
            if skips != self.skips or (not skips and ballot.decisions != self._first.decisions):
                own = f"edited that of {edited}" if edited else "has at most scaled or dropped them"
                return _mismatch(
                    f"ranks {self.leader} and {rank} have done different things to the mean "
                    f"gradients (this rank {own})",
                    "edit, clip and scale p.grad alike on every rank, with the same loss scale, or "
                    "edit each rank's own gradient after a backward pass under no_sync()",
                )
        tuned = [
            (rank, ballot)
            for rank, ballot in self.peers.items()
            if not self._catches_up(ballot)
            and (ballot.flags & Flag.INITIAL or not self._initial_decide)
        ]
        for rank, ballot in tuned[1:]:
            if ballot.settings != tuned[0][1].settings:
                return _mismatch(
                    f"ranks {tuned[0][0]} and {rank} have different hyperparameters, with "
                    f"{_rate(tuned[0][1])} and {_rate(ballot)} in their first groups",
                    "give every rank the same; a schedule must follow optimizer.steps, which goes "
                    "on while a rank waits in a barrier",
                )
        return None


def _mismatch(cause: str, fix: str | None = None) -> Error:
    text = f"{cause}, so nothing was applied" + (f"; {fix}" if fix else "")
    return Error(text, "GW_ERR_MISMATCH")
