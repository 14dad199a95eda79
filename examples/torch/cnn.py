"""Trains a small convolutional network on Fashion-MNIST.

gradwire run --servers 2 --trainers 2 -- python cnn.py
torchrun --nproc-per-node 2 cnn.py --ddp
"""

import gzip
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import TensorDataset
from training import RANK, common_options, train


def read(directory: Path, part: str) -> TensorDataset:
    def numbers(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((directory / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    images = numbers("images-idx3", 16).view(-1, 1, 28, 28)
    return TensorDataset(images, numbers("labels-idx1", 8).long())


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU(), nn.AvgPool2d(2))


def loss_of(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    images, labels = batch
    return nn.functional.cross_entropy(model(images / 255), labels)


@torch.no_grad()
def accuracy(model: nn.Module, data: TensorDataset) -> float:
    images, labels = data.tensors
    model.eval()
    guesses = torch.cat([model(some / 255).argmax(1) for some in images.chunk(50)])
    return (guesses == labels).float().mean().item()


def main() -> None:
    parser = common_options(__doc__, steps=500, batch=32)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
    train(model, optimizer, loss_of, read(args.data, "train"), args)
    if RANK == 0:
        print(f"test accuracy {accuracy(model, read(args.data, 't10k')):.4f}")


if __name__ == "__main__":
    main()
