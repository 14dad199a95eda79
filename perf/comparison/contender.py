"""What is compared, and on what."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS = Path(__file__).resolve().parent / "peers"
CPUS = len(os.sched_getaffinity(0))

Sample = dict[str, float]
Settings = Mapping[str, str]


class Failure(Exception):
    """A contender is not installed, did not finish or computed the wrong result."""


@dataclass(frozen=True)
class Bench:
    gradwire: Path
    flags: Sequence[str]  # more for every gradwire command
    out: Path
    size: int
    trainers: int
    timeout: float
    memory: int
    rdma_address: str | None
    messages: int  # in a run over rdma
    parameters: int = 100_000_000  # in a federated round
    rows: int = 50_000_000  # of the large table


@dataclass(frozen=True)
class Work:
    size: int
    trainers: int
    steps: int
    warmup: int

    def brief(self) -> "Work":
        return Work(self.size, self.trainers, max(3, self.steps // 3), self.warmup)


@dataclass(frozen=True)
class Contender:
    """`run` gives figures by name; `metric` is the one that is tuned and shown."""

    title: str
    run: Callable[[Bench, Work, Settings], Sample]
    work: Work
    metric: str = "seconds"
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the first is tried first
    most_rounds: int = 1000
    rdma: bool = False
