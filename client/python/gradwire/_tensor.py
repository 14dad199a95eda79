"""The calls on a tensor."""

import operator
from array import array
from collections.abc import Mapping
from typing import Any, Literal, NoReturn, overload

from ._arrays import Array, borrow, maker_like
from ._declared import Declared
from ._error import Error
from ._native import Client, Request
from ._settings import c_string, settings_text

# As in handle.c.
_PUSH, _PULL, _EXCHANGE, _STAGE, _APPLY, _DISCARD, _PULL_MEAN, _REPLACE_MEAN, _WRITE = range(9)


class Tensor(Declared):
    """A tensor on the servers. Job.declare() makes one.

    Arrays must be contiguous, and have the tensor's type and number of elements. A gradient of
    None counts as zeros. With wait=False a call returns a Request at once.
    """

    __module__ = "gradwire"

    def __init__(
        self,
        client: Client,
        name: str,
        values: Array,
        settings: Mapping[str, object],
        pull: bool = True,
    ) -> None:
        encoded = c_string(name, "a tensor's name")
        view = borrow(values, None, "values", name)
        self._name, self._shape, self._dtype = name, view.shape, view.dtype
        self._empty = maker_like(values)
        self._stream: int | None = None
        self._handle = client.declare(encoded, view, settings_text(settings), pull)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        """One of "float32", "float16", "bfloat16" and, in rounds, "int64"."""
        return self._dtype

    @property
    def grad_norm(self) -> float:
        """The norm of the mean gradient: as last staged or replaced, or its group's as pushed."""
        return self._handle.grad_norm()

    @property
    def has_mean(self) -> bool:
        """Whether any rank gave a gradient, with weight, in the last stage()."""
        return self._handle.has_mean()

    def _move(self, kind: int, grad: Array, number: float, out: Array, wait: bool) -> Any:
        role = "values" if kind == _WRITE else "grad"
        source = None if grad is None else borrow(grad, self._stream, role, self._name)
        if out is None or out is grad:
            target = None if out is None else source
        else:
            target = borrow(out, self._stream, "out", self._name)
        try:
            request = self._handle.start(kind, source, number, target, out)
        except (TypeError, ValueError, OverflowError) as error:
            what = "scale" if kind == _APPLY else "weight"
            raise Error(f"the {what} for '{self._name}' must be a number: {error}") from None
        return request.wait() if wait else request

    def _or_new(self, out: Array) -> Array:
        return self._empty(self._shape, self._dtype) if out is None else out

    @overload
    def push(self, grad: Array, weight: float = 1.0, *, wait: Literal[False]) -> Request: ...
    @overload
    def push(self, grad: Array, weight: float = 1.0, wait: bool = True) -> Any: ...
    def push(self, grad: Array, weight: float = 1.0, wait: bool = True) -> Any:
        """Adds weight * grad to the next step, and ends when that step is applied."""
        return self._move(_PUSH, grad, weight, None, wait)

    @overload
    def pull(self, out: Array = None, *, wait: Literal[False]) -> Request: ...
    @overload
    def pull(self, out: Array = None, wait: bool = True) -> Array: ...
    def pull(self, out: Array = None, wait: bool = True) -> Array:
        """Reads the values into `out`, by default a new array, and returns it."""
        return self._move(_PULL, None, 0.0, self._or_new(out), wait)

    @overload
    def exchange(
        self, grad: Array, out: Array = None, weight: float = 1.0, *, wait: Literal[False]
    ) -> Request: ...
    @overload
    def exchange(
        self, grad: Array, out: Array = None, weight: float = 1.0, wait: bool = True
    ) -> Array: ...
    def exchange(
        self, grad: Array, out: Array = None, weight: float = 1.0, wait: bool = True
    ) -> Array:
        """A pipelined push and pull. `out` may be `grad`, and by default is a new array."""
        return self._move(_EXCHANGE, grad, weight, self._or_new(out), wait)

    @overload
    def write(self, values: Array, wait: Literal[False]) -> Request: ...
    @overload
    def write(self, values: Array, wait: bool = True) -> Any: ...
    def write(self, values: Array, wait: bool = True) -> Any:
        """Sets the values, between steps or in a staged one, where the lowest rank's stand.

        An element whose bits do not change keeps its float32 master.
        """
        return self._move(_WRITE, values, 0.0, None, wait)

    @overload
    def stage(self, grad: Array, weight: float = 1.0, *, wait: Literal[False]) -> Request: ...
    @overload
    def stage(self, grad: Array, weight: float = 1.0, wait: bool = True) -> Any: ...
    def stage(self, grad: Array, weight: float = 1.0, wait: bool = True) -> Any:
        """As push(), but ends once the servers hold the mean. apply() or discard() follows."""
        return self._move(_STAGE, grad, weight, None, wait)

    @overload
    def pull_mean(self, out: Array = None, *, wait: Literal[False]) -> Request: ...
    @overload
    def pull_mean(self, out: Array = None, wait: bool = True) -> Array: ...
    def pull_mean(self, out: Array = None, wait: bool = True) -> Array:
        """Reads the staged mean into `out`, by default a new array. A rank may do so alone."""
        return self._move(_PULL_MEAN, None, 0.0, self._or_new(out), wait)

    @overload
    def replace_mean(self, grad: Array, wait: Literal[False]) -> Request: ...
    @overload
    def replace_mean(self, grad: Array, wait: bool = True) -> Any: ...
    def replace_mean(self, grad: Array, wait: bool = True) -> Any:
        """Replaces the staged mean for all ranks. Those that call this must give the same bits."""
        return self._move(_REPLACE_MEAN, grad, 0.0, None, wait)

    @overload
    def apply(self, scale: float = 1.0, out: Array = None, *, wait: Literal[False]) -> Request: ...
    @overload
    def apply(self, scale: float = 1.0, out: Array = None, wait: bool = True) -> Array: ...
    def apply(self, scale: float = 1.0, out: Array = None, wait: bool = True) -> Array:
        """Runs the rule on scale * the staged mean, then pulls into `out` if there is one."""
        return self._move(_APPLY, None, scale, out, wait)

    @overload
    def discard(self, wait: Literal[False]) -> Request: ...
    @overload
    def discard(self, wait: bool = True) -> Any: ...
    def discard(self, wait: bool = True) -> Any:
        """Closes the staged step, and changes nothing."""
        return self._move(_DISCARD, None, 0.0, None, wait)

    def set_stream(self, handle: int | None) -> None:
        """Orders device arrays with this stream. None goes back to each array's current one."""
        if handle is not None and not (isinstance(handle, int) and 0 <= handle < 2**64):
            raise Error(f"a stream is its handle, such as stream.cuda_stream, not {handle!r}")
        self._stream = None if handle is None else operator.index(handle)

    def read_state(self, name: str, out: Array = None) -> Array:
        """Reads optimizer state, by its name in PyTorch, as float32. "step" is a single number."""
        if out is None and name == "step":
            return self.read_state(name, array("f", [0]))[0]
        if out is None:
            out = self._empty(self._shape, "float32")
        view = borrow(out, self._stream, "out", self._name)
        self._handle.move_state(c_string(name, "the state's name"), view, True)
        return out

    def write_state(self, name: str, values: Array) -> None:
        """Sets optimizer state, between steps or in a staged one, as write() sets values."""
        if name == "step" and hasattr(values, "item"):
            values = values.item()
        if name == "step" and isinstance(values, int | float):
            values = array("f", [values])
        view = borrow(values, self._stream, "values", self._name)
        self._handle.move_state(c_string(name, "the state's name"), view, False)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a gradwire.Tensor cannot be pickled or copied; save what pull() returns")

    def __repr__(self) -> str:
        return f"<gradwire.Tensor {self._name!r} {self._dtype} {self._shape}>"
