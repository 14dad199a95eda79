"""Averaging DistributedDataParallel's gradients on the servers."""

import weakref
from itertools import count

import torch
from torch._C._distributed_c10d import GradBucket
from torch.utils.weak import WeakIdKeyDictionary

from .._error import Error
from .._job import Job
from .._native import Request
from .._tensor import Tensor
from ._autograd import after_backward, backward_id
from ._requests import wait_all


class _Averager:
    """Declares a tensor for each parameter, and not for each bucket, which DDP regroups."""

    def __init__(self) -> None:
        self._remotes = WeakIdKeyDictionary()
        self._numbers = count()  # every rank meets the parameters in the same order
        self._pending: list[tuple[list[Request], torch.futures.Future[torch.Tensor], torch.Tensor]]
        self._pending = []

    def _remote(self, job: Job, parameter: torch.Tensor, piece: torch.Tensor) -> Tensor:
        if parameter not in self._remotes:
            self._remotes[parameter] = job.declare(
                f".gradwire.scratch.ddp.{next(self._numbers)}",
                torch.zeros_like(piece, device="cpu"),
                rule="average",
                nonfinite="pass",  # for GradScaler to find
                mode="sync",
                quorum=0,  # local optimizers stay equal only if all get every mean
            )
        remote: Tensor = self._remotes[parameter]
        return remote

    def start(self, job: Job, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
        buffer, requests = bucket.buffer(), []
        if buffer.is_sparse:
            raise Error("ddp_hook got a sparse gradient, and takes dense ones; use sparse=False")
        for parameter, grad in zip(bucket.parameters(), bucket.gradients(), strict=True):
            piece = grad.as_strided((grad.numel(),), (1,))
            requests.append(self._remote(job, parameter, piece).exchange(piece, piece, wait=False))
        future: torch.futures.Future[torch.Tensor]
        future = torch.futures.Future(devices=None if buffer.is_cpu else [buffer.device])
        self._pending.append((requests, future, buffer))
        return future

    def finish(self) -> None:
        pending, self._pending = self._pending, []
        wait_all(request for requests, _, _ in pending for request in requests)
        for _, future, buffer in pending:
            future.set_result(buffer)


_averagers: weakref.WeakKeyDictionary[Job, _Averager] = weakref.WeakKeyDictionary()


def ddp_hook(job: Job, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """For `ddp_model.register_comm_hook(gradwire.connect(), ddp_hook)`, with any optimizer."""
    if not isinstance(job, Job):
        raise Error("ddp_hook needs a job: register_comm_hook(gradwire.connect(), ddp_hook)")
    averager = _averagers.get(job) or _averagers.setdefault(job, _Averager())
    future = averager.start(job, bucket)
    # DDP needs no result before its last bucket. Waiting in its own thread lets a failure or a
    # Ctrl-C reach the script as it is.
    if bucket.is_last():
        averager.finish()
    elif backward_id() != -1:
        after_backward(averager.finish)  # DDP may pass over a last bucket that is unused
    return future
