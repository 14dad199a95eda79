"""Whether two runs read the same values, to rounding."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

REFUSED = object()
# Of the largest magnitude in a tensor, by the least precise type that its values went through.
TOLERANCES = {torch.bfloat16: 2**-6, torch.float32: 1e-5}
# A value may be off by this many times as much as rounding errors were seen to move it.
MARGIN = 4


class Reading(NamedTuple):
    line: int
    leaves: dict | bool  # or True if gradwire refused it, and was allowed to


class Numbers(NamedTuple):
    kind: str  # their type and shape
    values: np.ndarray

    def __str__(self):
        return f"{self.kind} {np.array2string(self.values, threshold=20)}"


def leaf(value):
    if isinstance(value, torch.Tensor):
        dense = value.detach() if value.layout == torch.strided else value.detach().to_dense()
        wide = dense.to(torch.complex128 if value.is_complex() else torch.float64, copy=True)
        return Numbers(f"{value.dtype}{[*value.shape]}", wide.resolve_conj().numpy())
    if isinstance(value, float | complex | np.ndarray | np.number):
        array = np.array(value)
        return Numbers(f"{array.dtype}{[*array.shape]}", array + 0.0)
    return value


def is_floats(value):
    """Lists of floats, as tolist() gives, are compared as one tensor."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    return isinstance(value, list) and isinstance(first, float)


def is_idle_state(value):
    """The servers count no steps for a parameter without elements, so it gets no state."""
    is_state = isinstance(value, dict) and {"step", "momentum_buffer", "exp_avg"} & value.keys()
    return bool(is_state) and any(torch.is_tensor(v) and not v.numel() for v in value.values())


def leaves(value):
    """Leaves out the float32 master, which only gradwire's state has."""
    found = tree_flatten_with_path(value, lambda v: is_floats(v) or is_idle_state(v))[0]
    named = {keystr(path): v for path, v in found if not is_idle_state(v)}
    return {
        path: leaf(np.array(v) if is_floats(v) else v)
        for path, v in named.items()
        if not path.endswith("['master']")
    }


def distance(a, b):
    """An overflow may show as a NaN or as an infinity."""
    if not (isinstance(a, Numbers) and isinstance(b, Numbers)):
        return 0 if type(a) is type(b) and a == b else np.inf
    if a.kind != b.kind or (np.isfinite(a.values) != (finite := np.isfinite(b.values))).any():
        return np.inf
    return np.abs(a.values[finite] - b.values[finite]).max(initial=0)


def size(value):
    if not isinstance(value, Numbers):
        return 0
    return np.abs(value.values[np.isfinite(value.values)]).max(initial=0)


def differences(actual, expected, tolerance, jittered=()):
    """Yields a text for each reading that is further off than `tolerance`, and than the `jittered`
    runs of the reference explain."""
    for index, (ours, theirs) in enumerate(zip_longest(actual, expected)):
        if not ours or not theirs or ours.line != theirs.line:
            lines = [f"line {reading.line}" if reading else "the end" for reading in (ours, theirs)]
            yield f"gradwire's next reading is at {lines[0]}, and DDP's at {lines[1]}"
            return
        if ours.leaves is True:
            continue
        others = [run[index].leaves for run in jittered if index < len(run)]
        for path in theirs.leaves | ours.leaves:
            got, wanted = (reading.leaves.get(path, "absent") for reading in (ours, theirs))
            error = distance(got, wanted)
            spread = max((distance(o.get(path, "absent"), wanted) for o in others), default=0)
            if error > tolerance * size(wanted) + MARGIN * spread:
                values = f"gradwire: {got}\nDDP: {wanted}"
                yield f"line {ours.line}{path} is off by {error:.3g}\n{values}"
