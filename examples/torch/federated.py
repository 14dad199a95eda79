"""Trains cnn.py's network on Fashion-MNIST in federated rounds. Each site has its own images.

gradwire run --servers 1 --trainers 2 --mode rounds -- python federated.py --outer diloco
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from cnn import accuracy, block, loss_of, read
from torch import nn

import gradwire.torch

OUTER: dict[str, dict[str, Any]] = {
    "fedavg": {},
    "fedadam": {"rule": "adam", "lr": 0.01, "betas": (0.9, 0.99), "eps": 1e-3},
    "diloco": {"rule": "sgd", "lr": 0.7, "momentum": 0.9, "nesterov": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outer", choices=OUTER, default="fedavg", help="the servers' optimizer")
    parser.add_argument("--compress", choices=["int8"], help="upload 8-bit deltas")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--steps", type=int, default=50, help="of a site in each round")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    args = parser.parse_args()

    model = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    with gradwire.connect() as job:
        images, labels = (
            part[job.rank :: job.trainers] for part in read(args.data, "train").tensors
        )
        site = gradwire.torch.Site(model, job, compress=args.compress, **OUTER[args.outer])
        while site.round < args.rounds:
            for batch in torch.randint(len(labels), (args.steps, 32)):
                optimizer.zero_grad()
                torch.autograd.backward(loss_of(model, [images[batch], labels[batch]]))
                optimizer.step()
            report = site.exchange(examples=len(labels))
            if job.rank == 0:
                print(f"round {report.number}: sites {list(report.sites)} counted", flush=True)
        if job.rank == 0:
            print(f"test accuracy {accuracy(model, read(args.data, 't10k')):.4f}")


if __name__ == "__main__":
    main()
