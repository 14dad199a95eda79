"""The roll call of a step: each rank's entry, heard by all, before anything is applied.

It is one tensor whose rule is the average. Each rank fills only its own places, so the mean holds
every entry, divided by the number of ranks that answered.
"""

import hashlib
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._job import Job
from .._tensor import Tensor
from ._requests import wait_all

_PIECE = 1 << 20  # a number below this comes back whole from a float32 mean
_FLOATS = 16  # of an entry. A power of two, so that no entry straddles two chunks.


def digest(data: "bytes | array[float] | array[int]") -> int:
    """40 bits, which is what a field holds."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=5).digest())


class Flag:
    """Bits of an entry. They are plain integers, since an enum's are slow to combine."""

    INITIAL = 1  # it has been there from the start, and so is always in step
    MEMBER = 2  # it was in step in its last one
    UPLOADED = 4  # it has just given the servers what they lacked
    FAILED = 8  # it cannot take this step
    SKIPS = 16  # a GradScaler found an overflow
    MISSED = 32  # steps went by without it, so its scheduler may be behind
    WROTE = 64  # it has seen the script write to a model between two steps


class Entry(NamedTuple):
    flags: int = 0
    place: int = 0  # a digest of the step and the parameters that it starts from
    decisions: int = 0  # a digest of what it found in p.grad
    settings: int = 0  # a digest of its hyperparameters
    writes: int = 0  # a digest of the parameters that it has written to
    position: int = 0  # of its scheduler
    rate: int = 0  # the bits of its first learning rate, for messages


class Roll:
    def __init__(self, job: Job, stem: str, remotes: list[Tensor]) -> None:
        """`remotes` gets the tensors that it declares."""
        self._job, self._stem, self._remotes = job, stem, remotes
        self._remote: Tensor | None = None
        self._heard = array("f")

    def resize(self, parameters: int) -> None:
        """After the entries it has a place for each parameter, to mark that it was written to.

        The smaller tensor stays, since a slower rank may have yet to declare it.
        """
        if self._remote and len(self._heard) == _FLOATS * self._job.trainers + parameters:
            return
        self._heard = array("f", bytes(4 * (_FLOATS * self._job.trainers + parameters)))
        name = f"{self._stem}.roll.{parameters}"
        self._remote = self._job.declare(name, self._heard, rule="average")
        self._remotes.append(self._remote)

    def call(self, entry: Entry, written: Iterable[int] = ()) -> dict[int, Entry]:
        """Returns the entries by rank, once every active rank has given its own."""
        assert self._remote
        said, start = array("f", bytes(4 * len(self._heard))), _FLOATS * self._job.rank
        pieces = [1, *(piece for field in entry for piece in divmod(field, _PIECE))]
        said[start : start + len(pieces)] = array("f", pieces)
        for index in written:
            said[_FLOATS * self._job.trainers + index] = 1
        wait_all([self._remote.exchange(said, self._heard, wait=False)])
        return {
            rank: _read(self._heard[_FLOATS * rank : _FLOATS * (rank + 1)])
            for rank in range(self._job.trainers)
            if self._heard[_FLOATS * rank]
        }

    @property
    def written(self) -> Sequence[float]:
        """For each parameter, above zero if any rank marked it in the last call."""
        return self._heard[_FLOATS * self._job.trainers :]


def _read(floats: Sequence[float]) -> Entry:
    share, pairs = floats[0], zip(floats[1::2], floats[2::2], strict=False)
    return Entry(*(round(high / share) * _PIECE + round(low / share) for high, low in pairs))
