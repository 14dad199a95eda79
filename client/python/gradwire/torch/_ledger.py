"""What ranks tell each other in a step, besides gradients.

Its tensors close a step in every round, like the parameters, so a checkpoint finds them all level.
"""

import zlib
from array import array

from .._error import Error
from .._job import Job
from .._native import Request

_PRESENT = 1  # a rank's mark in the roll; a higher one stands for the parameters that it changed


class Ledger:
    def __init__(self, job: Job, stem: str) -> None:
        self._job, self._stem = job, stem
        self._count, self._minus_one = array("f", [0]), array("f", [-1])
        self._counter = job.declare(f"{stem}.steps", self._count, rule="sgd", lr=1)
        self.quorum = self._counter.get("quorum") != "0"
        # The learning rate, and then a mark for each rank. Only that rank's push has it.
        self._said = array("f", [0] * (1 + job.trainers))
        self._heard = array("f", self._said)
        self._signed = False
        self._rounds = self._counter.step

    def open_roll(self) -> None:
        """Returns only once the lowest rank has come this far, since it supplies first values."""
        # A checkpoint may be restored with another number of trainers.
        name = f"{self._stem}.roll{self._job.trainers}"
        self._roll = self._job.declare(name, self._heard, rule="average")

    def drop(self) -> None:
        self._counter.drop()
        self._roll.drop()

    @property
    def steps(self) -> int:
        return int(self._count[0])

    @property
    def rate(self) -> float:
        """The first group's learning rate in the last step."""
        return self._heard[0]

    def sign(self, rate: float, changed: list[str]) -> Request:
        """Once it has ended, every active rank is in step() and has finished its last pull."""
        mark = _PRESENT + (1 + zlib.crc32("\0".join(changed).encode()) % 65521 if changed else 0)
        self._said[0], self._said[1 + self._job.rank] = rate, mark
        self._signed = True
        return self._roll.exchange(self._said, self._heard, wait=False)

    def read_roll(self) -> tuple[int, int | None]:
        """The lowest rank that signed, and the lowest that has changed parameters, if any has."""
        shares = {rank: share for rank, share in enumerate(self._heard[1:]) if share}
        marks = {rank: round(share * len(shares)) for rank, share in shares.items()}
        writers = [rank for rank, mark in marks.items() if mark > _PRESENT]
        for rank in writers:
            if marks[rank] != marks[writers[0]]:
                raise Error(
                    f"ranks {writers[0]} and {rank} have changed different parameters since the "
                    "last step; make the same change on every rank, or on only one",
                    "GW_ERR_MISMATCH",
                )
        return min(marks, default=0), min(writers, default=None)

    def end_round(self, counts: bool) -> list[Request]:
        requests = [] if self._signed else [self._roll.push(None, weight=0, wait=False)]
        self._signed = False
        self._rounds += 1
        if counts:
            return [*requests, self._counter.exchange(self._minus_one, self._count, wait=False)]
        return [*requests, self._counter.push(None, weight=0, wait=False)]

    def catch_up(self) -> bool:
        """Returns whether rounds went by without this rank."""
        self._counter.pull(self._count)
        if self._counter.step == self._rounds:
            return False
        self._rounds = self._counter.step
        self._roll.pull(self._heard)
        return True
