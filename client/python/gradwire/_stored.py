"""Arrays that the servers only keep, with no rule and no steps."""

from ._arrays import Array, borrow
from ._native import Client
from ._settings import c_string


def _name(name: str) -> bytes:
    return c_string(name, "an array's name")


class Stored:
    """A job's stored arrays. Any one rank may call any method, and none waits for another rank.

    `data` and `out` are contiguous uint8 arrays of the raw bytes, in host or device memory. Types
    have their names in safetensors, such as "F32". For judging a restore, every method but
    describe() counts as declaring the name.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def put(self, name: str, data: Array, dtype: str, shape: tuple[int, ...]) -> None:
        """Stores the array, whole or not at all. The name must not be that of a declared tensor."""
        view = borrow(data, None, "data", name)
        self._client.put_array(_name(name), view, c_string(dtype, "the type"), tuple(shape))

    def describe(self, name: str) -> tuple[str, tuple[int, ...]] | None:
        """The type and shape of what get() would read, or None if the job has no such name."""
        return self._client.describe_array(_name(name))

    def get(self, name: str, out: Array) -> None:
        """Reads a stored array, or the values of a declared or restored tensor."""
        self._client.get_array(_name(name), borrow(out, None, "out", name))

    def alias(self, name: str, target: str) -> None:
        """Makes `name` a second name of `target`, before that is declared or read.

        If the job was restored from a file that has `name` and not `target`, the target gets it.
        """
        self._client.alias_array(_name(name), _name(target))

    def remove(self, name: str) -> None:
        """Removes a stored array, an alias or an undeclared restored tensor, if there is one."""
        self._client.remove_array(_name(name))
