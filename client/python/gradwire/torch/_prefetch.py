"""Rows that are read ahead of their lookup. They are peeked, so a wrong guess creates nothing."""

from collections import deque
from dataclasses import dataclass

import torch

from .._native import Request
from .._table import Table

# With more prefetches than this, or at a greater age, one is forgotten. That only costs time.
_MOST, _MOST_STEPS = 64, 4


@dataclass(eq=False)
class _Prefetch:
    ids: torch.Tensor
    stale: bool
    request: Request | None = None
    steps: int = 0


class Prefetches:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._waiting: deque[_Prefetch] = deque(maxlen=_MOST)

    def add(self, ids: torch.Tensor, stale: bool, in_step: bool) -> None:
        """Starts the read. `in_step` it is left to renew(), or it would miss the step's push."""
        prefetch = _Prefetch(ids, stale)
        if stale or not in_step:
            prefetch.request = self._table.peek(ids, wait=False)
        self._waiting.append(prefetch)

    def take(self, ids: torch.Tensor) -> Request | None:
        for prefetch in self._waiting:
            if torch.equal(prefetch.ids, ids):
                self._waiting.remove(prefetch)
                return prefetch.request
        return None

    def renew(self) -> None:
        """Reads the rows again, after a push or a barrier that may have changed the table."""
        for prefetch in list(self._waiting):
            prefetch.steps += 1
            if prefetch.steps > _MOST_STEPS:
                self._waiting.remove(prefetch)
            elif not prefetch.stale:
                prefetch.request = self._table.peek(prefetch.ids, wait=False)
