"""Waiting for many requests."""

from collections.abc import Iterable

from .._error import Error
from .._native import Request


def wait_all(requests: Iterable[Request]) -> bool:
    """Returns whether any came too late for its step, which is no failure.

    The first failure is raised only once no request uses its buffers.
    """
    failure, late = None, False
    for request in requests:
        try:
            request.wait()
        except Error as error:
            if error.status == "GW_ERR_LATE":
                late = True
            else:
                failure = failure or error
    if failure:
        raise failure
    return late


def drain(requests: list[Request]) -> None:
    """Waits for them, and leaves the list empty for reuse."""
    waiting = requests.copy()
    requests.clear()
    wait_all(waiting)
