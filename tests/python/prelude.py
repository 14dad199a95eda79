"""What these tests share, and what their trainers start with."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import gradwire

__all__ = ["GRAD", "RANK", "await_file", "fails", "full", "gradwire", "np", "os", "say", "signal"]
__all__ += ["sys", "threading", "when_blocked"]

RANK = int(os.environ.get("GW_RANK", "0"))
GRAD = (1, 2, 6)[RANK % 3]


def full(value, shape=1000, dtype=np.float32):
    return np.full(shape, value, dtype)


def say(text):
    report = {"rank": RANK, "event": "said", "text": text, "pid": os.getpid()}
    os.write(2, f"report: {json.dumps(report)}\n".encode())


def await_file(name):
    while not Path(name).exists():
        time.sleep(0.005)


@contextlib.contextmanager
def fails(status, *words):
    try:
        yield
    except gradwire.Error as error:
        assert error.status == f"GW_ERR_{status}", (error.status, error)
        assert all(word in str(error) for word in words), (words, error)
    else:
        raise AssertionError(f"no {status} that mentions {words}")


def together(action, *columns):
    """As map(), with a thread for each call, as ranks that wait for each other need."""
    with ThreadPoolExecutor(len(columns[0])) as pool:
        return list(pool.map(action, *columns))


def when_blocked(action):
    """Runs `action` in a thread once the caller releases the GIL, and returns its Future."""
    interval, gate, future = sys.getswitchinterval(), threading.Lock(), Future()

    def run():
        with gate:
            sys.setswitchinterval(interval)
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    sys.setswitchinterval(1000)  # so that the thread cannot ask for the GIL
    with gate:
        threading.Thread(target=run, daemon=True).start()
    return future
