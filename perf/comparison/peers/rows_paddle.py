"""A server or trainer of Paddle's parameter server, with the operators that fleet would insert."""

import importlib
import os
import socket
from typing import Any

import numpy as np
import rows_work as work

paddle = importlib.import_module("paddle")  # it has no types

RULE = f"""name: "StdAdaGradSGDRule"
    adagrad {{ learning_rate: {work.LR} initial_g2sum: 1 initial_range: 0 }}"""
TABLE = f"""downpour_table_param {{
  table_id: 0 table_class: "MemorySparseTable" type: PS_SPARSE_TABLE
  shard_num: {work.SETTINGS["shards"]}
  accessor {{
    accessor_class: "SparseAccessor"
    fea_dim: {work.WIDTH + 2} embedx_dim: {work.WIDTH - 1} embedx_threshold: 0
    embed_sgd_param {{ {RULE} }}
    embedx_sgd_param {{ {RULE} }}
  }}
}}"""
FLAGS = {
    "max_body_size": 1 << 28,
    "socket_max_unwritten_bytes": 1 << 30,
    "bthread_concurrency": 40,
    "pserver_push_sparse_merge_limit": work.SETTINGS["merge"],
    "pserver_async_push_sparse_interval_ms": work.SETTINGS["interval"],
}
DESCRIPTION = f"""init_gflags: "{" ".join(f"-{name}={value}" for name, value in FLAGS.items())}"
worker_param {{ downpour_worker_param {{ {TABLE} }} }}
server_param {{ downpour_server_param {{ {TABLE}
  service_param {{
    server_class: "BrpcPsServer" client_class: "BrpcPsClient" service_class: "BrpcPsService"
    server_thread_num: 12
  }}
}} }}"""


class Table:
    def __init__(self, fleet: Any) -> None:
        paddle.enable_static()
        self.fleet, self.program = fleet, paddle.static.Program()
        self.executor = paddle.static.Executor(paddle.CPUPlace())
        shape = (1, work.BATCH, work.WIDTH)  # one sample, since gradients are scaled by their count
        ids = self.variable("ids", np.zeros((1, work.BATCH), np.int64))
        weight = self.variable("weight", np.zeros((1, work.WIDTH), np.float32))
        rows = self.variable("rows", np.zeros(shape, np.float32))
        gradient = self.variable("gradient", work.GRADIENT.reshape(shape))
        shows = self.variable("shows", np.ones(1, np.float32))
        clicks = self.variable("clicks", np.zeros(1, np.float32))
        append, common = self.program.global_block().append_op, {"table_id": 0, "padding_idx": -1}
        append(
            type="distributed_lookup_table",
            inputs={"Ids": [ids], "W": weight},
            outputs={"Outputs": [rows]},
            attrs={**common, "lookup_table_version": "lookup_table_v2"},
        )
        append(
            type="distributed_push_sparse",
            inputs={"Ids": [ids], "Outputs": [gradient], "Shows": shows, "Clicks": clicks},
            outputs={"Outputs": [gradient]},
            attrs={**common, "size": work.WIDTH, "slots": [0]},
        )

    def tensor(self, name: str) -> Any:
        return paddle.static.global_scope().var(name).get_tensor()

    def variable(self, name: str, values: Any) -> Any:
        self.tensor(name).set(values, paddle.CPUPlace())
        return self.program.global_block().create_var(
            name=name, shape=values.shape, dtype=values.dtype, persistable=True
        )

    def create(self, batches: Any) -> None:
        """Only a push makes a row."""
        gradient, place = work.GRADIENT[None], paddle.CPUPlace()
        self.tensor("gradient").set(0 * gradient, place)
        for ids in batches:
            self.step(ids)
        self.tensor("gradient").set(gradient, place)

    def step(self, ids: Any) -> None:
        self.tensor("ids").set(ids[None], paddle.CPUPlace())
        self.executor.run(self.program, use_program_cache=True)

    def finish(self) -> None:
        self.fleet.client_flush()

    def pulled(self) -> Any:
        return np.array(self.tensor("rows")).reshape(-1, work.WIDTH)


def expected(total: Any, steps: int) -> Any:
    """Paddle averages duplicates, and a row's first push reaches only its first element."""
    gradient = total / work.COPIES
    moves = [-work.LR * gradient / np.sqrt(1 + step * gradient**2) for step in range(steps)]
    rows = np.sum(moves[:-1], axis=0)
    rows[:, 0] += moves[-1][:, 0]
    return rows


def main() -> None:
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        raise SystemExit("Paddle's trainers listen on the host's name; map it to 127.0.0.1")
    core, rank = paddle.base.core, int(os.environ["RANK"])
    ports = [int(port) for port in os.environ["PORTS"].split()]
    hosts = [core.PSHost("127.0.0.1", p, i).serialize_to_string() for i, p in enumerate(ports)]
    fleet = core.DistFleetWrapper()
    if os.environ["ROLE"] == "server":
        fleet.init_server(DESCRIPTION, hosts, rank, work.TRAINERS, [paddle.static.Program().desc])
        fleet.run_server("127.0.0.1", ports[rank])
    else:
        fleet.init_worker(DESCRIPTION, hosts, rank)
        table = Table(fleet)
        table.create(work.vocabulary(rank))
        work.measure(table, rank, expected)
        os._exit(0)  # its threads never end


main()
