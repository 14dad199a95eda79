"""What tensors and tables share."""

from ._native import Handle
from ._settings import c_string, settings_text


class Declared:
    _name: str
    _handle: Handle

    @property
    def name(self) -> str:
        return self._name

    @property
    def step(self) -> int:
        """The number of steps closed, as of the last pull."""
        return self._handle.step()

    def set(self, **settings: object) -> None:
        """Changes hyperparameters from the next push on. Ranks must agree in each step."""
        self._handle.set(settings_text(settings))

    def get(self, name: str) -> str:
        """One of its settings, as text."""
        return self._handle.get(c_string(name, "a setting's name"))

    def drop(self) -> None:
        """Ends this handle. Servers free the values once every trainer has dropped theirs."""
        self._handle.drop()
