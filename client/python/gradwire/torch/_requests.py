"""Waiting for many requests."""

from collections.abc import Iterable

from .._error import Error
from .._native import Request


def wait_all(requests: Iterable[Request]) -> None:
    """Raises the first failure only once no request uses its buffers. Missing a quorum is none."""
    failure = None
    for request in requests:
        try:
            request.wait()
        except Error as error:
            if error.status != "GW_ERR_LATE":
                failure = failure or error
    if failure and failure.status == "GW_ERR_MISMATCH" and "the job failed" not in str(failure):
        raise Error(
            f"{failure}\nIn each step, all ranks need the same hyperparameters, clipping and loss "
            "scale, and as many backward passes outside no_sync(). A rank that waited in a barrier "
            "must bring its scheduler up to optimizer.steps. A clipping factor differs if it "
            "comes from a rank's own norm, as of torch.cat(grads) or grad.pow(2).sum(); use "
            "p.grad.norm() or clip_grad_norm_.",
            failure.status,
        ) from None
    if failure:
        raise failure
