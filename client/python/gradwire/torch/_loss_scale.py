"""The state of the GradScaler that steps an optimizer, which a replacement takes from the others.

With another scale, or another count of steps until the scale grows, it could never agree with them.
"""

import struct
import weakref
from typing import Any

import torch

from ._search import ObjectSearch


class LossScale:
    def __init__(self, optimizer: torch.optim.Optimizer, search: ObjectSearch) -> None:
        self._search = search
        self._key = id(optimizer)  # under which a scaler knows it during a step
        self._scaler: weakref.ref[Any] | None = None

    def find(self) -> None:
        """Searches for the scaler that has called this step(), which torch does not pass on."""
        if self._found() is None:
            for each in self._search.find(torch.amp.GradScaler):
                if self._key in getattr(each, "_per_optimizer_states", ()):
                    self._scaler = weakref.ref(each)

    def _found(self) -> Any:
        return self._scaler and self._scaler()

    def read(self) -> tuple[int, int]:
        """The bits of the scale and the count, or zeros."""
        if (scaler := self._found()) is None:
            return 0, 0
        return int.from_bytes(struct.pack(">f", scaler._scale)), int(scaler._growth_tracker)

    def write(self, bits: int, count: int) -> None:
        if bits and (scaler := self._found()) is not None:
            scaler._scale.fill_(struct.unpack(">f", bits.to_bytes(4))[0])
            scaler._growth_tracker.fill_(count)
