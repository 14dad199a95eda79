"""What ranks tell each other in a step, besides gradients.

Its tensors close a step in every round, like the parameters, so a checkpoint finds them all level.
"""

import zlib
from array import array

from .._error import Error
from .._job import Job
from .._native import Request

_PRESENT = 1  # a rank's mark in the roll; a higher one stands for the parameters that it changed


def _digest(words: list[str]) -> int:
    """0 for none, and small enough to come back whole from a float32 mean."""
    return 1 + zlib.crc32("\0".join(words).encode()) % 65521 if words else 0


class Ledger:
    def __init__(self, job: Job, stem: str) -> None:
        self._job, self._stem = job, stem
        self._count, self._minus_one = array("f", [0]), array("f", [-1])
        self._counter = job.declare(f"{stem}.steps", self._count, rule="sgd", lr=1)
        if self._counter.get("mode") == "rounds":
            self._counter.drop()
            raise Error(
                "DistributedOptimizer cannot go with mode=rounds, where a site trains alone; keep "
                "the plain optimizer, and exchange the model with gradwire.torch.Site"
            )
        self.quorum = self._counter.get("quorum") != "0"
        self.asynchronous = self._counter.get("mode") == "async"
        # The setting under which a step does not wait for every rank, if any.
        self.loose = "mode=async" if self.asynchronous else "quorum" if self.quorum else None
        # The learning rate, then for each rank a mark and a digest of its strays, which only that
        # rank's push has.
        self._said = array("f", [0] * (1 + 2 * job.trainers))
        self._heard = array("f", self._said)
        self._signed = False
        self._rounds = self._counter.step

    def open_roll(self) -> None:
        """Returns only once the lowest rank has come this far, since it supplies first values."""
        # A checkpoint may be restored with another number of trainers.
        name = f"{self._stem}.ranks{self._job.trainers}"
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

    def sign(self, rate: float, changed: list[str], strays: dict[str, int]) -> list[Request]:
        """Once it has ended, every active rank is in step() and has finished its last pull."""
        if self.asynchronous:  # no rank hears the others
            self._signed = True
            return []
        place = 1 + 2 * self._job.rank
        self._said[0], self._said[place] = rate, _PRESENT + _digest(changed)
        self._said[place + 1] = _digest([str(stray) for stray in sorted(strays.items())])
        self._signed = True
        return [self._roll.exchange(self._said, self._heard, wait=False)]

    def read_roll(self) -> tuple[int, int | None]:
        """The lowest rank that signed, and the lowest that has changed parameters, if any has."""
        shares = {rank: share for rank, share in enumerate(self._heard[1::2]) if share}
        marks = {rank: round(share * len(shares)) for rank, share in shares.items()}
        writers = [rank for rank, mark in marks.items() if mark > _PRESENT]
        for rank in writers:
            if marks[rank] != marks[writers[0]]:
                raise Error(
                    f"ranks {writers[0]} and {rank} have changed different parameters since the "
                    "last step; make the same change on every rank, or on only one",
                    "GW_ERR_MISMATCH",
                )
        return min(marks, default=self._job.rank if self.asynchronous else 0), min(
            writers, default=None
        )

    def strays_differ(self) -> bool:
        digests = self._heard[2::2]
        if not any(digests):
            return False
        signed = [digest for mark, digest in zip(self._heard[1::2], digests, strict=True) if mark]
        return len({round(digest * len(signed)) for digest in signed}) > 1

    def end_round(self, counts: bool, weight: int = 1) -> list[Request]:
        requests = [] if self._signed else [self._roll.push(None, weight=0, wait=False)]
        self._signed = False
        self._rounds += 1
        if counts:
            grad = self._minus_one if weight else None
            return [*requests, self._counter.exchange(grad, self._count, weight=weight, wait=False)]
        return [*requests, self._counter.push(None, weight=0, wait=False)]

    def catch_up(self) -> bool:
        """Returns whether rounds went by without this rank."""
        self._counter.pull(self._count)
        if self._counter.step == self._rounds:
            return False
        self._rounds = self._counter.step
        self._roll.pull(self._heard)
        return True
