"""Tiny models. `model(n)` is the loss on this rank's batch number n."""

import torch
from prelude import RANK
from torch import nn
from torch.utils.checkpoint import checkpoint

BATCH, WIDTH, WORDS = 4, 6, 7


class Model(nn.Module):
    """Every pass uses `head`. The ranks start with different values."""

    inputs = (BATCH, WIDTH)
    rarely_used = ()  # how the names begin of parameters that a pass may leave out

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(WIDTH, 3)
        self.probes = nn.ModuleList()

    def forward(self, number):
        self.number, self.data = number, torch.Generator().manual_seed(100 * number + RANK)
        x = torch.randn(self.inputs, generator=self.data).to(self.head.weight.dtype)
        targets = torch.randn(BATCH, 3, generator=self.data)
        loss = (self.head(self.features(x).tanh()).float() - targets).square().mean()
        return loss + sum(probe() for probe in self.probes)

    def words(self):
        return torch.randint(WORDS, (BATCH, 2), generator=self.data)


class MLP(Model):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(WIDTH, 9), nn.Tanh(), nn.Linear(9, WIDTH))

    def features(self, x):
        return self.body(x)


class Checkpointed(MLP):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant

    def features(self, x):
        return checkpoint(self.body, x.requires_grad_(), use_reentrant=self.reentrant)


class OddShapes(MLP):
    def __init__(self):
        super().__init__()
        self.empty = nn.Parameter(torch.zeros(0))
        self.scalar = nn.Parameter(torch.rand(()) + 0.5)
        self.transposed = nn.Parameter(torch.randn(WIDTH, WIDTH).t() / 3)

    def features(self, x):
        return self.body(x) @ self.transposed * self.scalar + self.empty.sum()


class Convolutional(Model):
    inputs = (BATCH, 2, 4, 4)

    def __init__(self, channels_last):
        super().__init__()
        layers = nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.SiLU()
        self.body = nn.Sequential(*layers, nn.Conv2d(3, WIDTH, 2), nn.Flatten())
        if channels_last:
            self.to(memory_format=torch.channels_last)

    def features(self, x):
        return self.body(x)


class Embedded(Model):
    def __init__(self, **options):
        super().__init__()
        self.table = nn.Embedding(WORDS, WIDTH, **options)

    def features(self, x):
        return self.table(self.words()).mean(1) + x


class Tied(Embedded):
    """With `distinct`, the tied weights are two parameters that share their memory."""

    def __init__(self, distinct):
        super().__init__()
        self.scores = nn.Linear(WIDTH, WORDS, bias=False)
        self.scores.weight = nn.Parameter(self.table.weight.data) if distinct else self.table.weight

    def features(self, x):
        return self.scores(super().features(x))[:, :WIDTH] / 4


class Attention(Model):
    inputs = (BATCH, 3, WIDTH)

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 2, bias=False, batch_first=True)

    def features(self, x):
        x = self.norm(x)
        return self.attention(x, x, x)[0].mean(1) + x[:, 0]


class Branches(Model):
    """In some passes the ranks take the same branch. Nobody takes the last."""

    rarely_used = ("branches",)

    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def features(self, x):
        return self.branches[self.number * (RANK + 1) % 3](x)
