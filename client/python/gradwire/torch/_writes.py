"""Finding the parameters that the script has written to, which the next pull would undo.

Many routes leave no mark on a tensor, such as `.data` and NumPy, so only the values can tell.
"""

from collections.abc import Iterable, Mapping

from ._checksum import checksums
from ._parameter import Parameter


class Writes:
    def __init__(self) -> None:
        self._checksums: dict[Parameter, int] = {}
        # Each uploaded write's checksum, or None if a checkpoint would lack that write.
        self._uploaded: dict[Parameter, int | None] = {}

    def forget(self, parameters: list[Parameter]) -> None:
        """Takes the parameters' present values as unwritten, and the same on every rank."""
        now = checksums([parameter.value for parameter in parameters])
        self._checksums.update(zip(parameters, now, strict=True))
        for parameter in parameters if self._uploaded else ():
            self._uploaded.pop(parameter, None)

    def note_upload(self, written: Mapping[Parameter, int], staged: bool) -> None:
        """Keeps these in find(), so that the servers also hear if the script undoes a write.

        What is written while a gradient is `staged` is in no checkpoint of the step before.
        """
        for parameter, checksum in written.items():
            saved = not staged or self._uploaded.get(parameter) == checksum
            self._uploaded[parameter] = checksum if saved else None

    def are_saved(self, written: Mapping[Parameter, int]) -> bool:
        """Whether a checkpoint would have all of these values."""
        return written.items() <= self._uploaded.items()

    def find(self) -> dict[Parameter, int]:
        """The parameters written to since forget(), with their new checksums."""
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
