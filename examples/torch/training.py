"""The training loop of the dense examples. With --ddp it runs under DistributedDataParallel."""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import gradwire.torch

RANK, RANKS = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))


def common_options(about: str | None, steps: int, batch: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--ddp", action="store_true", help="use DDP over Gloo, under torchrun")
    parser.add_argument("--steps", type=int, default=steps, help="the length of the schedule")
    parser.add_argument("--until", type=int, help="stop early, at this step")
    parser.add_argument("--batch", type=int, default=batch, help="samples in a backward pass")
    parser.add_argument("--accumulate", type=int, default=2, help="backward passes in a step")
    parser.add_argument("--clip", type=float, default=1.0, help="the largest gradient norm")
    parser.add_argument("--state", type=Path, help="resume from this file, and save to it")
    return parser


def batches(data: Dataset[Any], size: int, args: argparse.Namespace, start: int) -> Iterator[Any]:
    """This rank's share of the samples, from step `start` on."""
    shape = (args.steps * args.accumulate, RANKS, args.batch)
    samples = torch.randint(size, shape, generator=torch.Generator().manual_seed(0))
    mine = samples[start * args.accumulate :, RANK].tolist()
    return iter(DataLoader(data, batch_sampler=mine, num_workers=1))


def train(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_of: Callable[[nn.Module, Any], torch.Tensor],
    data: Any,
    args: argparse.Namespace,
) -> None:
    net: nn.Module = model
    if args.ddp:
        torch.distributed.init_process_group("gloo")
        net = ddp = nn.parallel.DistributedDataParallel(model)
        no_sync: Callable[[], Any] = ddp.no_sync
    else:
        optimizer = gradwire.torch.DistributedOptimizer(optimizer, model)
        no_sync = optimizer.no_sync
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)

    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    if args.state and args.state.exists():
        for name, state in torch.load(args.state, mmap=True).items():
            parts[name].load_state_dict(state)

    loader = batches(data, len(data), args, scheduler.last_epoch)
    for step in range(scheduler.last_epoch, args.until or args.steps):
        torch.manual_seed(step * RANKS + RANK)  # so that dropout is the same after a resume
        optimizer.zero_grad()
        for left in reversed(range(args.accumulate)):
            with no_sync() if left else nullcontext():
                loss = loss_of(net, next(loader))
                torch.autograd.backward(loss / args.accumulate)
        norm = nn.utils.clip_grad_norm_(model.parameters(), args.clip)
        optimizer.step()
        scheduler.step()
        if RANK == 0:
            print(f"step {step}: loss {loss.item():.6f}, gradient norm {norm:.6f}", flush=True)

    if args.state and RANK == 0:
        unfinished = args.state.with_suffix(".tmp")
        torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
        unfinished.replace(args.state)
    if args.ddp:
        torch.distributed.destroy_process_group()
