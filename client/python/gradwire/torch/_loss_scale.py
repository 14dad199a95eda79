"""The state of the GradScaler that steps an optimizer, which a replacement takes from the others.

With another scale, or another count of steps until the scale grows, it could never agree with them.
"""

import gc
import struct
import weakref
from typing import Any

import torch


class LossScale:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._key = id(optimizer)  # under which a scaler knows it during a step
        self._scaler: weakref.ref[Any] | None = None

    def find(self) -> None:
        """Inside a step that a scaler has called. The optimizer is not told which one."""
        if self._found() is None:
            for each in gc.get_objects():
                is_scaler = torch.amp.GradScaler in type(each).__mro__
                if is_scaler and self._key in getattr(each, "_per_optimizer_states", ()):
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
