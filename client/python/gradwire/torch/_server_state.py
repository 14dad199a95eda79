"""`optimizer.state` while the servers have the state.

A parameter's state is fetched when the script looks at it. The script may then change it in any
way, and the next step() writes back what differs.
"""

import weakref
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeAlias

import torch

from ._checksum import checksums

State: TypeAlias = dict[str, Any]


def _fingerprint(state: State) -> dict[str, object]:
    return {
        key: checksums([item])[0] if isinstance(item, torch.Tensor) else item
        for key, item in state.items()
    }


class ServerState(MutableMapping[torch.Tensor, State]):
    def __init__(self, values: list[torch.Tensor], read: Callable[[torch.Tensor], State]) -> None:
        self._values, self._read = values, read
        self.fetched: dict[torch.Tensor, State] = {}
        self._fingerprints: dict[torch.Tensor, dict[str, object]] = {}

    def __getitem__(self, value: torch.Tensor) -> State:
        if value not in self.fetched:
            self._remember(value, self._read(value))
        return self.fetched[value]

    def _remember(self, value: torch.Tensor, state: State) -> None:
        self.fetched[value], self._fingerprints[value] = state, _fingerprint(state)

    def __setitem__(self, value: torch.Tensor, state: State) -> None:
        self[value]  # so that state which is only put back is not written
        self.fetched[value] = state

    def __delitem__(self, value: torch.Tensor) -> None:
        self[value] = {}

    def __contains__(self, value: object) -> bool:
        return isinstance(value, torch.Tensor) and bool(self[value])

    def get(self, value: torch.Tensor, default: Any = None) -> Any:
        return self[value] or default

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (value for value in self._values if self[value])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return any(self[value] for value in self._values)

    def clear(self) -> None:
        for value in list(self):
            del self[value]

    def changed(self) -> dict[torch.Tensor, State]:
        return {v: s for v, s in self.fetched.items() if _fingerprint(s) != self._fingerprints[v]}

    def note_upload(self) -> None:
        for value, state in self.fetched.items():
            self._remember(value, state)

    def renew(self) -> None:
        """Forgets what was fetched before a step, and updates the tensors that the script holds."""
        references = {
            value: {k: weakref.ref(t) for k, t in state.items() if isinstance(t, torch.Tensor)}
            for value, state in self.fetched.items()
        }
        self.fetched, self._fingerprints = {}, {}
        for value, tensors in references.items():
            if held := {key: t for key, ref in tensors.items() if (t := ref()) is not None}:
                state = self._read(value)
                state |= {key: t.copy_(state[key]) for key, t in held.items() if key in state}
                self._remember(value, state)
