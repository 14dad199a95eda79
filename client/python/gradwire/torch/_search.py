"""Finding objects of the script that refer to a model or an optimizer, but not the reverse."""

import gc
import weakref
from typing import Any

import torch
from torch import nn
from torch._dynamo import OptimizedModule
from torch.optim.lr_scheduler import LRScheduler

WRAPPER_TYPES = (nn.parallel.DistributedDataParallel, nn.DataParallel, OptimizedModule)

_SOUGHT = frozenset((LRScheduler, torch.amp.GradScaler, *WRAPPER_TYPES))


class ObjectSearch:
    """A pass over all of Python's objects is slow, so one serves every find() until expire()."""

    def __init__(self) -> None:
        self._found: list[weakref.ref[object]] | None = None

    def find(self, *kinds: type) -> list[Any]:
        """The live schedulers, scalers or model wrappers of these types."""
        if self._found is None:
            objects = gc.get_objects()
            # isinstance() would run the code of proxies and lazy modules.
            types = {t for t in set(map(type, objects)) if not _SOUGHT.isdisjoint(t.__mro__)}
            self._found = [weakref.ref(each) for each in objects if type(each) in types]
        return [each for reference in self._found if isinstance(each := reference(), kinds)]

    def expire(self) -> None:
        self._found = None
