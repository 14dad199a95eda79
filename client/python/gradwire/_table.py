"""The calls on a sparse table."""

import operator
import sys
from collections.abc import Mapping
from typing import Any, Literal, NoReturn, overload

from ._arrays import Array, borrow, maker_like
from ._declared import Declared
from ._error import Error
from ._native import Client, Request, View
from ._settings import c_string, settings_text

_PULL, _PEEK, _PUSH = range(3)  # as in table.c


def checked_width(width: Any) -> int:
    if not hasattr(width, "__index__") or not 0 < operator.index(width) <= sys.maxsize:
        raise Error(f"a table's width is the number of floats in a row, not {width!r}")
    return operator.index(width)


class Table(Declared):
    """A row of float32 for any 64-bit id, on the servers. Job.declare_table() makes one.

    `ids` is a contiguous int64 or uint64 array of any shape, and may repeat. The other array has
    `width` floats for each id. Both are in host memory. With wait=False a call returns a Request.
    """

    __module__ = "gradwire"

    def __init__(
        self, client: Client, name: str, width: int, settings: Mapping[str, object]
    ) -> None:
        encoded = c_string(name, "a table's name")
        self._name, self._width = name, checked_width(width)
        self._handle = client.declare_table(encoded, self._width, settings_text(settings))

    @property
    def width(self) -> int:
        return self._width

    def _borrow(self, array: Array, role: str) -> View:
        return borrow(array, None, role, self._name)

    def _read(self, kind: int, ids: Array, out: Array, wait: bool) -> Any:
        keys = self._borrow(ids, "ids")
        if out is None:
            out = maker_like(ids)((*keys.shape, self._width), "float32")
        request = self._handle.start_rows(kind, keys, self._borrow(out, "out"), 0.0, out)
        return request.wait() if wait else request

    @overload
    def pull(self, ids: Array, out: Array = None, *, wait: Literal[False]) -> Request: ...
    @overload
    def pull(self, ids: Array, out: Array = None, wait: bool = True) -> Array: ...
    def pull(self, ids: Array, out: Array = None, wait: bool = True) -> Array:
        """Reads rows into `out`, by default a new array, and returns it. Creates missing rows."""
        return self._read(_PULL, ids, out, wait)

    @overload
    def peek(self, ids: Array, out: Array = None, *, wait: Literal[False]) -> Request: ...
    @overload
    def peek(self, ids: Array, out: Array = None, wait: bool = True) -> Array: ...
    def peek(self, ids: Array, out: Array = None, wait: bool = True) -> Array:
        """As pull(), for evaluation: it creates and changes nothing."""
        return self._read(_PEEK, ids, out, wait)

    @overload
    def push(
        self, ids: Array, grads: Array, weight: float = 1.0, *, wait: Literal[False]
    ) -> Request: ...
    @overload
    def push(self, ids: Array, grads: Array, weight: float = 1.0, wait: bool = True) -> Any: ...
    def push(self, ids: Array, grads: Array, weight: float = 1.0, wait: bool = True) -> Any:
        """Adds weight * grads to the next step, and ends when that step is applied.

        push(None, None) takes part in the step with no gradient.
        """
        keys = None if ids is None else self._borrow(ids, "ids")
        rows = None if grads is None else self._borrow(grads, "grads")
        try:
            request = self._handle.start_rows(_PUSH, keys, rows, weight, None)
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(f"the weight for '{self._name}' must be a number: {error}") from None
        return request.wait() if wait else request

    def write(self, ids: Array, rows: Array) -> None:
        """Sets rows, and resets their optimizer state.

        One trainer calls this between steps; a barrier then lets the others see it whole.
        """
        self._handle.write_rows(self._borrow(ids, "ids"), self._borrow(rows, "rows"))

    def count(self) -> int:
        """The number of rows that the servers store."""
        return self._handle.count_rows()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a gradwire.Table cannot be pickled or copied; save a checkpoint")

    def __repr__(self) -> str:
        return f"<gradwire.Table {self._name!r} of width {self._width}>"
