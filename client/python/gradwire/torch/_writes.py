"""Finding the parameters that the script has written to, which the next pull would undo.

Many routes leave no mark on a tensor, such as `.data` and NumPy, so only the values can tell.
"""

from collections.abc import Iterable

from ._checksum import checksums
from ._parameter import Parameter


class Writes:
    def __init__(self) -> None:
        self._checksums: dict[Parameter, int] = {}
        self._uploaded: set[Parameter] = set()

    def forget(self, parameters: list[Parameter]) -> None:
        """Takes their values as they are now to be those of every rank."""
        now = checksums([parameter.value for parameter in parameters])
        self._checksums.update(zip(parameters, now, strict=True))
        self._uploaded.difference_update(parameters)

    def note_upload(self, parameters: Iterable[Parameter]) -> None:
        """If the script now undoes its writes, the servers must hear of that too."""
        self._uploaded.update(parameters)

    def find(self) -> dict[Parameter, int]:
        """With their new checksums."""
        now = checksums([parameter.value for parameter in self._checksums])
        return {
            parameter: new
            for (parameter, old), new in zip(self._checksums.items(), now, strict=True)
            if new != old or parameter in self._uploaded
        }

    @property
    def baseline(self) -> Iterable[int]:
        """The checksums from before any write."""
        return self._checksums.values()
