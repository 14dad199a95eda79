"""Electing one rank to do something while the others wait, without a barrier.

A barrier would let steps go on without the ranks in it, and a replacement would never meet the
others there. So an election declares a tensor instead, for which each rank offers a random token as
the initial values. The job takes the lowest rank's, the others wait for that, and whoever comes
later finds them at once.
"""

import os
from array import array
from collections.abc import Callable

from .._job import Job
from .._tensor import Tensor


class Elections:
    """A series of elections. Every rank makes the same calls, in the same order."""

    def __init__(self, job: Job, stem: str) -> None:
        self._job, self._stem = job, stem
        # Not the rank, since a replacement must not take itself for the process that it replaces.
        self._token = array("f", list(os.urandom(8)))
        self._tensors: list[Tensor] = []

    def _elect(self) -> "array[float]":
        winner = array("f", self._token)
        name = f"{self._stem}.election{len(self._tensors)}"
        self._tensors.append(self._job.declare(name, winner, rule="average"))
        return winner

    def on_lowest_rank(self, action: Callable[[], object]) -> None:
        """Returns once the action is done. If its rank dies in it, the next one starts it over.

        The winner of an election acts, and shows that it has finished by winning the next.
        """
        previous = None
        while (winner := self._elect()) != previous:
            if winner == self._token:
                action()
            previous = winner

    def drop(self) -> None:
        while self._tensors:
            self._tensors.pop().drop()
