"""A server or trainer of a parameter server made of PyTorch's RPC and its sparse Adagrad."""

import os
import threading
from typing import Any

import rows_work as work
import torch
from torch.distributed import rpc

SERVERS = int(work.SETTINGS["servers"])


class Shard:
    def __init__(self) -> None:
        self.weight = torch.zeros(work.ROWS // SERVERS + 1, work.WIDTH)
        self.optimizer = torch.optim.Adagrad([self.weight], lr=work.LR, eps=1.0)
        self.squares, self.lock = self.optimizer.state[self.weight]["sum"], threading.Lock()


shards: list[Shard] = []


def pull(ids: torch.Tensor) -> torch.Tensor:
    return shards[0].weight.index_select(0, ids)


def push(ids: torch.Tensor, gradient: torch.Tensor) -> None:
    shard = shards[0]
    with shard.lock:
        if work.SETTINGS["update"] == "optimizer":
            shard.weight.grad = torch.sparse_coo_tensor(
                ids[None], gradient, shard.weight.shape, is_coalesced=True, check_invariants=False
            )
            shard.optimizer.step()
        else:
            squares = shard.squares.index_select(0, ids).addcmul_(gradient, gradient)
            shard.squares.index_copy_(0, ids, squares)
            rows = pull(ids).addcdiv_(gradient, squares.sqrt_().add_(1), value=-work.LR)
            shard.weight.index_copy_(0, ids, rows)


class Table:
    """Only distinct ids travel, and a push overlaps the next step."""

    def __init__(self) -> None:
        self.gradient = torch.from_numpy(work.GRADIENT)
        self.pushes: list[Any] = []

    def step(self, ids: Any) -> None:
        keys, size = torch.from_numpy(ids), work.ROWS // SERVERS + 1
        distinct, places = torch.unique(keys, return_inverse=True)
        cuts = torch.searchsorted(distinct, torch.arange(1, SERVERS) * size).tolist()
        parts = [part - i * size for i, part in enumerate(distinct.tensor_split(cuts))]
        pulls = [rpc.rpc_async(i, pull, (part,)) for i, part in enumerate(parts)]
        self.rows = torch.cat([each.wait() for each in pulls]).index_select(0, places)
        merged = torch.zeros(len(distinct), work.WIDTH).index_add_(0, places, self.gradient)
        self.finish()
        sums = merged.tensor_split(cuts)
        self.pushes = [rpc.rpc_async(i, push, (part, sums[i])) for i, part in enumerate(parts)]

    def finish(self) -> None:
        for each in self.pushes:
            each.wait()

    def pulled(self) -> Any:
        return self.rows.numpy()


def main() -> None:
    serves, rank = os.environ["ROLE"] == "server", int(os.environ["RANK"])
    if serves:
        shards.append(Shard())
    ways = {"_transports": ["uv"], "_channels": ["basic"]} if work.SETTINGS["way"] == "tcp" else {}
    untyped: Any = rpc
    options = untyped.TensorPipeRpcBackendOptions(
        init_method=f"file://{work.DIRECTORY}/store", **ways
    )
    untyped.init_rpc(
        f"{os.environ['ROLE']}{rank}",
        rank=rank if serves else SERVERS + rank,
        world_size=SERVERS + work.TRAINERS,
        rpc_backend_options=options,
    )
    if not serves:
        work.measure(Table(), rank)
    rpc.shutdown(timeout=3600)


main()
