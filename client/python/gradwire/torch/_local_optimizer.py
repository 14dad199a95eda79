"""A torch optimizer that has no rule on the servers, so that every rank runs it on the mean.

The servers get its state when a save, a barrier or a replacement needs it: as one stored array in
torch.save's format, which is read back without running any code.
"""

import io
from collections.abc import Callable
from typing import Any

import torch
from torch import optim

from .._error import Error
from .._job import Job
from ._rules import Group
from ._stored import get, put

_SCHEDULED = ("lr", "initial_lr")


def plain_settings(group: Group) -> dict[str, object]:
    """A group's hyperparameters that are numbers, words or sequences of them."""

    def plain(item: object) -> object:
        if isinstance(item, torch.Tensor) and item.numel() == 1:
            return item.item()
        if isinstance(item, list | tuple):
            return tuple(map(plain, item))
        return item if type(item) in (bool, int, str) else _float_or_none(item)

    return {key: plain(item) for key, item in group.items() if key not in ("params", "param_names")}


def _float_or_none(item: object) -> float | None:
    return float(item) if isinstance(item, float) else None


class LocalOptimizer:
    def __init__(self, wrapped: optim.Optimizer, job: Job, stem: str) -> None:
        self.wrapped, self._job = wrapped, job
        self.stored_name = f"{stem}.state"
        self.what = f"the state of {type(wrapped).__name__}"
        self._names: list[list[str]] = []
        self._declared: list[dict[str, object]] = []

    def add(self, names: list[str]) -> None:
        self._declared.append(plain_settings(self.wrapped.param_groups[len(self._names)]))
        self._names.append(names)

    def step(self, closure: Callable[[], float] | None) -> float | None:
        vars(self.wrapped)["_gradwire_is_stepping"] = True
        try:
            return self.wrapped.step(closure) if closure else self.wrapped.step()
        finally:
            del vars(self.wrapped)["_gradwire_is_stepping"]

    def upload(self, steps: int) -> None:
        saved = {"steps": steps, "what": self.what, "names": self._names}
        saved |= {"declared": self._declared, "state_dict": self.wrapped.state_dict()}
        file = io.BytesIO()
        try:
            torch.save(saved, file)
        except Exception as error:
            raise Error(f"{self.what} cannot be saved: {error}") from error
        file.seek(0)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file):
            raise Error(
                f"{self.what} cannot be saved, since it holds {', '.join(unsafe)}; allow that with "
                "torch.serialization.add_safe_globals()"
            )
        put(self._job, self.stored_name, torch.frombuffer(file.getbuffer(), dtype=torch.uint8))

    def download(self) -> int:
        """Loads the servers' copy of the state, and returns its step, or 0 if there is none."""
        stored = get(self._job, self.stored_name)
        if stored is None:
            return 0
        data = bytearray(len(stored))
        torch.frombuffer(data, dtype=torch.uint8).copy_(stored)
        saved = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        count = len(self._names)  # the script may add the other groups later
        if (
            saved["what"] != self.what
            or saved["names"][:count] != self._names[: len(saved["names"])]
        ):
            raise Error(
                f"the job has {saved['what']}, for other parameters or another optimizer than this "
                "one; build it as it was, or start from an export of the checkpoint"
            )
        self.wrapped.load_state_dict(self._fitted(saved["state_dict"], saved["declared"]))
        return int(saved["steps"])

    def _fitted(self, saved: dict[str, Any], declared: list[dict[str, object]]) -> dict[str, Any]:
        """Fits a saved state_dict to the groups that this script declares.

        As on the servers, a setting that is declared otherwise than before takes the new value. A
        scheduler works its rate out again from the start.
        """
        groups = self.wrapped.state_dict()["param_groups"]
        for group, old, then, now in zip(
            groups, saved["param_groups"], declared, self._declared, strict=False
        ):
            for key, item in old.items():
                scheduled = key in _SCHEDULED and "initial_lr" in old
                if not scheduled and then.get(key) == now.get(key):
                    group[key] = item
        later = {key for group in saved["param_groups"][len(groups) :] for key in group["params"]}
        state = {key: item for key, item in saved["state"].items() if key not in later}
        return {**saved, "state": state, "param_groups": groups}
