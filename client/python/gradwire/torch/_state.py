"""What `optimizer.state` is while the servers have the state."""

from collections import defaultdict
from typing import Any, NoReturn

import torch

from .._error import Error


def refuse_state(*_: object, **__: object) -> NoReturn:
    raise Error(
        "optimizer.state is on the servers; read it with the DistributedOptimizer's state_dict(), "
        "and change it with its load_state_dict(), where an empty 'state' starts afresh"
    )


class AbsentState(defaultdict[torch.Tensor, Any]):
    """Empty to whatever goes through it, as to move it to a device."""

    __missing__ = __setitem__ = __delitem__ = refuse_state
    clear = pop = popitem = setdefault = update = refuse_state
