"""An optimizer's count of steps, and a record of the last one.

The count is the step number of a tensor that is pushed once in each step(). Its values are the
record, which a rank needs if it has missed steps. Checkpoints keep both.
"""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from .._job import Job
from .._native import Request
from ._stored import get

# Every rank pushes the same numbers, in digits so small that their float32 mean is exact.
_BASE, _DIGITS = 1 << 10, 5


class StepRecord(NamedTuple):
    rate: float = 0.0  # the first group's learning rate
    first_rate: float = 0.0  # that rate in the first step of the job, before any restore
    log_rates: float = 0.0  # the sum of the logarithms of all groups' rates
    counting: bool = False  # whether the scheduler has been stepped once for each step
    position: int = 0  # of the scheduler
    last_write: int = 0  # the last step before which the script wrote to a parameter
    scale_bits: int = 0  # of a GradScaler's scale
    scale_age: int = 0  # that scaler's count of steps at this scale


def _digits(number: int) -> list[int]:
    return [number // _BASE**place % _BASE for place in range(_DIGITS)]


def _number(digits: Sequence[float]) -> int:
    return sum(round(digit) * _BASE**place for place, digit in enumerate(digits))


class Counter:
    def __init__(self, job: Job, stem: str) -> None:
        stored = get(job, f"{stem}.steps")  # checkpoints of gradwire 0.3 have the count there
        self._start = 0 if stored is None else int(stored.item())
        self._values = self._encode(StepRecord())
        self.remote = job.declare(f"{stem}.count", self._values, rule="average")
        self._start = _number(self._values[-_DIGITS:])

    def _encode(self, record: StepRecord) -> "array[float]":
        digits = [digit for number in (*record[4:], self._start) for digit in _digits(number)]
        return array("f", [*record[:4], *digits])

    def read(self) -> tuple[int, StepRecord]:
        """The steps and the record, as of the last request that has ended."""
        rates, counting, digits = self._values[:3], self._values[3], self._values[4:-_DIGITS]
        numbers = [_number(digits[at : at + _DIGITS]) for at in range(0, len(digits), _DIGITS)]
        return self._start + self.remote.step, StepRecord._make([*rates, counting > 0, *numbers])

    def count(self, record: StepRecord, weight: float) -> Request:
        return self.remote.exchange(self._encode(record), self._values, weight, wait=False)

    def pull(self) -> None:
        self.remote.pull(self._values)
