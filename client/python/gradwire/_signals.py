"""Putting off Python's signal handlers while a step is applied."""

import _thread
import signal
import threading
import time
from types import FrameType
from typing import Any

from . import _native

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
LONGEST_DELAY = 5.0  # seconds


class SignalsDeferred:
    """Runs the handlers of Ctrl-C and SIGTERM after the block, or LONGEST_DELAY after the signal.

    A handler that raised or saved between one tensor's update and the next would find the
    iteration half applied. A second signal does not wait.
    """

    def __enter__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._pending: dict[int, FrameType | None] = {}
        self._open = False
        if threading.current_thread() is not threading.main_thread():
            return
        try:
            for number in _STOP_SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    _native.replace_handler(number, self._on_signal)
        except BaseException:
            self._restore()
            raise
        self._open = True

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._open and number not in self._pending:
            self._pending[number] = frame
            _thread.start_new_thread(self._remind, (number,))
        else:
            self._pending.pop(number, None)
            self._handlers[number](number, frame)

    def _remind(self, number: int) -> None:
        time.sleep(LONGEST_DELAY)
        if self._open and number in self._pending:
            _thread.interrupt_main(signal.Signals(number))

    def _restore(self) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._on_signal:  # a handler may have set another
                _native.replace_handler(number, handler)

    def __exit__(self, *_: object) -> None:
        try:
            self._restore()
        finally:
            self._open = False
        for number, frame in list(self._pending.items()):
            self._handlers[number](number, frame)
