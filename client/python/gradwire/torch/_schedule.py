"""Keeping a learning-rate scheduler in line with the job, on a rank that has missed steps.

That happens after a restore or a restart, in a barrier, and under a quorum. The scheduler is then
stepped for the script where its right position is certain, and otherwise step() raises.
"""

import math
import warnings
import weakref
from collections.abc import Iterator

from torch import optim
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from .._error import Error
from ._counter import StepRecord
from ._rules import Group
from ._search import ObjectSearch

_FIX = (
    "load the scheduler's state, which job.attach() can keep, or step it that far; to begin a new "
    "schedule, start from an export of the checkpoint"
)


def _parts(scheduler: LRScheduler) -> Iterator[LRScheduler]:
    for part in getattr(scheduler, "_schedulers", ()):
        yield part
        yield from _parts(part)


def _position(scheduler: LRScheduler) -> int:
    """How often it has been stepped. For a ChainedScheduler, that is its first part's count."""
    counted = next(each for each in (scheduler, *_parts(scheduler)) if hasattr(each, "last_epoch"))
    return max(int(counted.last_epoch), 0)


def _schedulers_of(optimizers: list[optim.Optimizer], search: ObjectSearch) -> list[LRScheduler]:
    """Searches for them, since a scheduler knows its optimizer but not the reverse."""
    groups = optimizers[0].param_groups
    found = [
        each
        for each in (search.find(LRScheduler) if "initial_lr" in groups[0] else ())
        if not isinstance(each, ReduceLROnPlateau)
        and any(getattr(each, "optimizer", None) is optimizer for optimizer in optimizers)
    ]
    parts = [part for scheduler in found for part in _parts(scheduler)]
    return [scheduler for scheduler in found if scheduler not in parts]


def _lags(rate: float, own: float | None, last: StepRecord) -> bool:
    """Whether a rate that the script computes has not followed the steps that this rank missed.

    `own` is the rate of this process's last step, or None if it has taken none.
    """
    if not last.rate or math.isclose(rate, last.rate, rel_tol=0.05):
        return False
    if own is None:  # it has started its schedule over
        return math.isclose(rate, last.first_rate, rel_tol=1e-4)
    apart = not math.isclose(own, last.rate, rel_tol=0.05)
    return apart and (rate - last.rate) * (own - last.rate) > 0


class Schedule:
    def __init__(self, optimizers: list[optim.Optimizer], search: ObjectSearch, steps: int) -> None:
        """A scheduler may be attached to any of `optimizers`, which share their groups."""
        self._optimizers = [weakref.ref(optimizer) for optimizer in optimizers]
        self._found: list[weakref.ref[LRScheduler]] = []
        self._search, self._searched = search, False
        self._fresh = True  # until this process takes its first step
        self._last_rate: float | None = None
        self.missed = steps  # since this rank's last step
        self._owed = steps  # of those, the ones that the scheduler has yet to be stepped for

    def _alive(self) -> list[optim.Optimizer]:
        return [optimizer for each in self._optimizers if (optimizer := each()) is not None]

    @property
    def groups(self) -> list[Group]:
        return self._alive()[0].param_groups

    @property
    def rate(self) -> float:
        return float(self.groups[0].get("lr") or 0)

    def _schedulers(self) -> list[LRScheduler]:
        schedulers = [scheduler for each in self._found if (scheduler := each()) is not None]
        if not self._searched or len(schedulers) < len(self._found):
            schedulers = _schedulers_of(self._alive(), self._search)
            self._found = [weakref.ref(scheduler) for scheduler in schedulers]
            self._searched = "initial_lr" in self.groups[0]
        return schedulers

    @property
    def position(self) -> int:
        positions = [_position(scheduler) for scheduler in self._schedulers()]
        return sum(positions) // max(len(positions), 1)

    @property
    def log_rates(self) -> float:
        return sum(math.log(rate) for group in self.groups if (rate := group.get("lr") or 0) > 0)

    def counts(self, steps: int) -> bool:
        """Whether every scheduler has been stepped once for each step."""
        return steps > 0 and {_position(scheduler) for scheduler in self._schedulers()} == {steps}

    def miss(self, steps: int) -> None:
        self.missed += steps
        self._owed += steps

    def advance_to(self, position: int, together: bool = False) -> None:
        """Steps the schedulers up to `position`.

        With several, that is an error unless they are known to be stepped `together`.
        """
        schedulers, behind = self._schedulers(), position - self.position
        if behind <= 0 or not schedulers:
            return
        if len(schedulers) > 1 and not together:
            raise self._left_behind(position)
        for optimizer in self._alive():
            vars(optimizer)["_opt_called"] = True  # or the scheduler warns of the order
        for _ in range(behind):
            for scheduler in schedulers:
                scheduler.step()

    def _left_behind(self, position: int) -> Error:
        return Error(
            f"the job's learning-rate scheduler has been stepped {position} times, and this "
            f"rank's {self.position} times; {_FIX}",
            "GW_ERR_MISMATCH",
        )

    def catch_up(self, steps: int, last: StepRecord) -> None:
        """Before a step, makes up for missed ones, if the job steps its scheduler in each."""
        if not self._owed or not last.counting or not self._schedulers():
            return
        target, self._owed = min(steps, self.position + self._owed), 0
        if self._fresh and self.position < last.position:
            self.advance_to(last.position, together=True)
            level = math.isclose(self.rate, last.rate, rel_tol=1e-2, abs_tol=1e-12)
            if not level or abs(self.log_rates - last.log_rates) > 1e-2 * len(self.groups):
                rates = ", ".join(f"{float(group['lr']):g}" for group in self.groups)
                raise Error(
                    f"after {last.position} steps this script's scheduler gives the learning rates "
                    f"{rates}, which are not those that the job had there, whose first was "
                    f"{last.rate:g}; {_FIX}",
                    "GW_ERR_MISMATCH",
                )
        self.advance_to(target, together=True)

    def check(self, last: StepRecord, independent: bool) -> None:
        """Raises or warns if the schedule is still behind after catch_up().

        The positions of `independent` ranks may differ.
        """
        missed, self.missed, fresh, self._fresh = self.missed, 0, self._fresh, False
        own, self._last_rate = self._last_rate, self.rate
        if not missed:
            return
        if self._schedulers():
            if not independent and self.position < last.position:
                self.missed, self._fresh = missed, fresh
                raise self._left_behind(last.position)
            # Which step is right is not certain in these two cases, so they get the warning.
            if not fresh or self.position or not (missed == 1 or last.position):
                return
            self.advance_to(last.position)
        elif independent and not fresh:
            return
        rate = self.rate
        if self._found or _lags(rate, own, last):
            warnings.warn(
                f"the job took {missed} steps without this process, the last at lr={last.rate:g}, "
                f"and it goes on at lr={rate:g}; check that this is where its schedule should be",
                stacklevel=2,
            )
