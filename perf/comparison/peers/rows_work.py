"""What every trainer does in the comparison of sparse tables, and how its results are checked.

A step pulls one row for each id of a batch, and pushes one gradient for each. Merging the
duplicates is the contender's job. Rows start as zeros.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np

WIDTH, LR = 16, 0.05
VOCABULARY, SKEW = 1 << 22, 1.05
CHECKED_STEPS, COPIES = 3, 4

# DIRECTORY BATCH TRAINERS STEPS WARMUP [NAME=VALUE...]
DIRECTORY = Path(sys.argv[1])
BATCH, TRAINERS, STEPS, WARMUP = map(int, sys.argv[2:6])
SETTINGS = dict(word.split("=") for word in sys.argv[6:])
ROWS = VOCABULARY + TRAINERS * BATCH  # for tables of a fixed size; the last ones serve the check
GRADIENT = np.resize(np.arange(1, 252, dtype=np.float32) / 256, (BATCH, WIDTH))


class Table(Protocol):
    def step(self, ids: Any) -> None:
        """Pulls the rows, and pushes GRADIENT. The push may still be under way afterwards."""

    def finish(self) -> None:
        """Waits until this trainer's pushes have been applied."""

    def pulled(self) -> Any:
        """What the last step pulled."""


def batches(rank: int, count: int) -> Any:
    """Zipf's law as a rounded power law, with the frequent ids scattered over the vocabulary."""
    random = np.random.RandomState(rank)  # the same in every version of NumPy
    ends = (VOCABULARY + 0.5) ** (1 - SKEW), 0.5 ** (1 - SKEW)
    places = (np.rint(random.uniform(*ends, BATCH) ** (1 / (1 - SKEW))) for _ in range(count))
    return [each.astype(np.int64) * 2654435761 % VOCABULARY for each in places]


def adagrad(gradient: Any, steps: int) -> Any:
    """Where rows end after equal gradients. One as small as eps shows its size too."""
    return -LR * sum(gradient / (gradient * step**0.5 + 1) for step in range(1, steps + 1))


def vocabulary(rank: int) -> Any:
    """This rank's share, in batches. Tables that grow get every row first, as arrays have."""
    return np.arange(VOCABULARY).reshape(-1, BATCH)[rank::TRAINERS]


def meet(rank: int, place: str) -> None:
    (DIRECTORY / f"{place}.{rank}").touch()
    while not all((DIRECTORY / f"{place}.{other}").exists() for other in range(TRAINERS)):
        time.sleep(0.001)


def fault(table: Table, rank: int, trained: Any, expected: Callable[[Any, int], Any]) -> str | None:
    """The timed steps of ranks interleave, so exact values come from rows of this rank's own."""
    table.step(trained)
    if not (table.pulled()[:, 0] < 0).all():
        return "a row of the last timed step has not moved"
    table.finish()
    places = np.arange(BATCH) % (BATCH // COPIES)
    for _ in range(CHECKED_STEPS + 1):
        table.step(VOCABULARY + rank * BATCH + places)
        table.finish()
    due = expected(GRADIENT.reshape(COPIES, -1, WIDTH).sum(0, np.float64), CHECKED_STEPS)[places]
    if not np.allclose(table.pulled(), due, rtol=1e-4, atol=0):
        return f"rows begin with {table.pulled()[0, :3]} instead of {due[0, :3]}"
    return None


def measure(table: Table, rank: int, expected: Callable[[Any, int], Any] = adagrad) -> None:
    ids = batches(rank, WARMUP + STEPS)
    for batch in ids[:WARMUP]:
        table.step(batch)
    table.finish()
    meet(rank, "start")
    began = time.monotonic()
    for batch in ids[WARMUP:]:
        table.step(batch)
    table.finish()
    ended = time.monotonic()
    meet(rank, "end")
    report = {"began": began, "ended": ended, "fault": fault(table, rank, ids[-1], expected)}
    (DIRECTORY / f"report.{rank}").write_text(json.dumps(report))
    meet(rank, "checked")
