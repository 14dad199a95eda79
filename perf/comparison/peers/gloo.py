"""gloo.py BYTES STEPS WARMUP TRAINERS BUCKETS CHECKED_STEPS: all-reduce, then fused Adam."""

import json
import sys
import tempfile
import time
from itertools import pairwise

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

PERIOD = 251
size, steps, warmup, trainers, buckets, checked_steps = map(int, sys.argv[1:])


def tiled(period: torch.Tensor) -> torch.Tensor:
    return period.repeat(size // 4 // PERIOD + 1)[: size // 4]


def train(rank: int, meeting: str) -> None:
    dist.init_process_group("gloo", f"file://{meeting}/store", rank=rank, world_size=trainers)
    values, gradient = torch.zeros(size // 4), torch.zeros(size // 4)
    parts, shares = values.chunk(buckets), gradient.chunk(buckets)
    for part, share in zip(parts, shares, strict=True):
        part.grad = share
    optimizers = [torch.optim.Adam([part], eps=1.0, fused=True) for part in parts]

    def step() -> None:
        """Each bucket's update overlaps the later buckets' transfers."""
        pending = [dist.all_reduce(share, async_op=True) for share in shares]
        for request, optimizer in zip(pending, optimizers, strict=True):
            assert request
            request.wait()
            optimizer.step()

    # Zeros stay finite in place, so the timed steps need no refilling.
    marks = [time.perf_counter()]
    for _ in range(warmup + steps):
        step()
        marks.append(time.perf_counter())
    dist.barrier()

    # A trainer gets the mean for free, by scaling its loss.
    own = tiled(((torch.arange(PERIOD) + 37 * rank) % PERIOD + 1) / 256 / trainers)
    for _ in range(checked_steps):
        gradient.copy_(own)
        step()
    period = values[:PERIOD].clone()
    dist.broadcast(period, 0)
    uniform = torch.tensor(int(torch.allclose(values, tiled(period), rtol=1e-5, atol=0)))
    dist.all_reduce(uniform, dist.ReduceOp.MIN)
    if rank == 0:
        seconds = [end - start for start, end in pairwise(marks[warmup:])]
        print(json.dumps({"seconds": seconds, "values": period.tolist(), "uniform": bool(uniform)}))
    dist.destroy_process_group()


torch.optim.Adam([torch.zeros(1)])  # its first use imports much, which the ranks can then share
with tempfile.TemporaryDirectory() as directory:
    start_processes(train, (directory,), trainers, start_method="fork")  # type: ignore[no-untyped-call]
