"""The vote of a step: every rank's ballot reaches all the others before anything is applied.

This is an all-gather, made of one tensor whose rule is the average. Each rank fills only its own
elements, so the mean holds every ballot, divided by the number of ranks that voted.
"""

import hashlib
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._job import Job
from .._tensor import Tensor
from ._requests import wait_all

_PIECE = 1 << 20  # a number below this comes back whole from a float32 mean
_FLOATS = 16  # of a ballot. A power of two, so that no ballot straddles two chunks.


def digest(data: "bytes | array[float] | array[int]") -> int:
    """A hash of 40 bits, which is what a field of a ballot holds."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=5).digest())


class Flag:
    """Bits of a ballot. They are plain integers, since an enum's are slow to combine."""

    INITIAL = 1  # the rank is an initial member of the job, and so is always in sync
    IN_SYNC = 2  # its ballot counted in its last step
    UPLOADED = 4  # it has just given the servers what they lacked
    FAILED = 8  # it cannot take this step
    SKIPS = 16  # a GradScaler found an overflow
    MISSED = 32  # steps went by without it, so its scheduler may be behind
    WROTE = 64  # it has seen the script write to a model between two steps


class Ballot(NamedTuple):
    flags: int = 0
    start: int = 0  # a digest of the step and the parameters that it starts from
    decisions: int = 0  # a digest of what it found in p.grad
    settings: int = 0  # a digest of its hyperparameters
    writes: int = 0  # a digest of the parameters that it has written to
    position: int = 0  # of its scheduler
    rate: int = 0  # the bits of its first learning rate, for messages


class Vote:
    def __init__(self, job: Job, stem: str, remotes: list[Tensor]) -> None:
        """`remotes` gets the tensors that it declares."""
        self._job, self._stem, self._remotes = job, stem, remotes
        self._remote: Tensor | None = None
        self._received = array("f")

    def resize(self, parameters: int) -> None:
        """Declares the vote's tensor: the ballots, and a mark for each parameter if written to.

        The smaller tensor stays, since a slower rank may have yet to declare it.
        """
        if self._remote and len(self._received) == _FLOATS * self._job.trainers + parameters:
            return
        self._received = array("f", bytes(4 * (_FLOATS * self._job.trainers + parameters)))
        name = f"{self._stem}.vote.{parameters}"
        self._remote = self._job.declare(name, self._received, rule="average")
        self._remotes.append(self._remote)

    def cast(self, ballot: Ballot, written: Iterable[int] = ()) -> dict[int, Ballot]:
        """Returns the ballots by rank, once every active rank has given its own."""
        assert self._remote
        sent, start = array("f", bytes(4 * len(self._received))), _FLOATS * self._job.rank
        pieces = [1, *(piece for field in ballot for piece in divmod(field, _PIECE))]
        sent[start : start + len(pieces)] = array("f", pieces)
        for index in written:
            sent[_FLOATS * self._job.trainers + index] = 1
        wait_all([self._remote.exchange(sent, self._received, wait=False)])
        return {
            rank: _read(self._received[_FLOATS * rank : _FLOATS * (rank + 1)])
            for rank in range(self._job.trainers)
            if self._received[_FLOATS * rank]
        }

    @property
    def written(self) -> Sequence[float]:
        """For each parameter, above zero if any rank marked it in the last vote."""
        return self._received[_FLOATS * self._job.trainers :]


def _read(floats: Sequence[float]) -> Ballot:
    share, pairs = floats[0], zip(floats[1::2], floats[2::2], strict=False)
    return Ballot(*(round(high / share) * _PIECE + round(low / share) for high, low in pairs))
