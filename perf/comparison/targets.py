"""What gradwire aims for. Each is a ratio within one run."""

import operator
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .turns import Record

RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Target:
    name: str
    text: str
    metric: str
    contenders: Sequence[str]  # the first's figure is divided by the second's, if there is one
    relation: str
    bound: float

    @property
    def group(self) -> str:
        return self.name.partition("-")[0]

    @property
    def number(self) -> int:
        return GROUPS.index(self.group) + 1


def faster(name: str, text: str, ours: str, peer: str, times: float) -> Target:
    return Target(name, text, "seconds", [peer, ours], ">=", times)


def within(name: str, text: str, ours: str, other: str, times: float) -> Target:
    return Target(name, text, "seconds", [ours, other], "<=", times)


def scales(transport: str, what: str) -> Target:
    text = f"{transport}: time per byte with 10 times the {what}"
    pair = [transport, f"{transport}-{what}"]
    return Target(f"scaling-{what}-{transport}", text, "gbps", pair, "<", 1.25)


def many_tensors(transport: str) -> Target:
    text = f"{transport}: ResNet-50's time over one tensor's"
    return within(f"tensors-{transport}", text, f"{transport}-resnet", f"{transport}-flat", 1.15)


def more_rows(transport: str, peer: str, title: str) -> Target:
    text = f"{transport}: rows a second over {title}"
    pair = [f"rows-{transport}", f"rows-{peer}"]
    return Target(f"rows-{transport}-{peer}", text, "rows", pair, ">=", 3)


ROW_PEERS = {"paddle": "Paddle's", "mxnet": "MXNet's", "rpc": "PyTorch RPC's"}
GROUPS = [
    "tcp",
    "shm",
    "rdma",
    "small",
    "tensors",
    "scaling",
    "server",
    "federated",
    "rows",
    "table",
]
# Counts come from two runs, whose starts and heartbeats differ by a few calls.
NONE_PER_STEP = 0.1
TARGETS = [
    Target("tcp-iperf3", "payload over iperf3's rate", "gbps", ["tcp", "iperf3"], ">=", 0.8),
    faster("tcp-gloo", "speed over Gloo's", "tcp", "gloo", 1.1),
    faster("tcp-mpi", "speed over Open MPI's on TCP", "tcp", "mpi-tcp", 1.3),
    faster("tcp-mxnet", "speed over MXNet's", "tcp", "mxnet", 2),
    within("shm-loop", "time over the bare loop's", "shm", "loop", 1.25),
    faster("shm-gloo", "speed over Gloo's", "shm", "gloo", 4),
    faster("shm-mpi", "speed over Open MPI's on shared memory", "shm", "mpi-shm", 3),
    faster("shm-ordinary", "speed from ordinary memory over Gloo's", "shm-ordinary", "gloo", 3),
    Target("rdma-push", "push over ib_write_bw", "gbps", ["push_bw", "ib_write_bw"], ">=", 0.9),
    Target("rdma-pull", "pull over ib_read_bw", "gbps", ["pull_bw", "ib_read_bw"], ">=", 0.9),
    Target("rdma-allocations", "allocations a step", "allocations", ["calls"], "<", NONE_PER_STEP),
    Target("rdma-registrations", "registrations a step", "registrations", ["calls"], "<=", 0),
    faster("small-gloo", "4 KiB: speed over Gloo's", "tcp-4k", "gloo-4k", 5),
    within("small-mpi", "4 KiB: time over Open MPI's on TCP", "tcp-4k", "mpi-4k", 2),
    *(many_tensors(transport) for transport in ("tcp", "shm")),
    *(scales(transport, what) for transport in ("tcp", "shm") for what in ("bytes", "trainers")),
    Target(
        "server-memory",
        "peak over 16 bytes a parameter and the budget",
        "of_allowed",
        ["server"],
        "<=",
        1,
    ),
    Target("server-idle", "share of a core when idle", "idle_share", ["server"], "<", 0.01),
    faster("federated-speed", "a round's speed over Flower's", "rounds", "flower", 10),
    Target(
        "federated-memory",
        "the server's peak over Flower's",
        "bytes",
        ["rounds", "flower"],
        "<=",
        0.5,
    ),
    *(more_rows(transport, *peer) for transport in ("tcp", "shm") for peer in ROW_PEERS.items()),
    Target("table-memory", "peak over the rows' raw size", "of_raw", ["table"], "<=", 1.4),
    Target("table-restored", "the same, restored on 3 servers", "restored", ["table"], "<=", 1.4),
]


def select(word: str) -> list[Target]:
    """Takes a number, a name, or a name's first words."""
    return [t for t in TARGETS if word == str(t.number) or f"{t.name}-".startswith(f"{word}-")]


@dataclass(frozen=True)
class Verdict:
    target: Target
    outcome: str  # "met", "missed" or "not run"
    ratio: float | None = None  # of the medians
    rounds: Sequence[float] = ()  # each round's own ratio


def judge(target: Target, records: Mapping[str, Record]) -> Verdict:
    if any(records[name].failure for name in target.contenders):
        return Verdict(target, "not run")
    above, *rest = (records[name].figures(target.metric) for name in target.contenders)
    below = rest[0] if rest else [1.0] * len(above)
    ratio = statistics.median(above) / statistics.median(below)
    outcome = "met" if RELATIONS[target.relation](ratio, target.bound) else "missed"
    return Verdict(target, outcome, ratio, [a / b for a, b in zip(above, below, strict=False)])
