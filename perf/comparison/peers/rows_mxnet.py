"""A process of an MXNet job, with a row_sparse array in its kvstore."""

import importlib
from typing import Any

import rows_work as work

mx = importlib.import_module("mxnet")  # it has no types; a server or scheduler runs inside this


class Table:
    """What gluon's SparseEmbedding and Trainer do."""

    def __init__(self) -> None:
        self.store = mx.kv.create(work.SETTINGS["store"])
        self.store.set_optimizer(mx.optimizer.AdaGrad(learning_rate=work.LR, eps=1.0))
        # The server refuses to start with no row at all.
        rows = mx.nd.zeros((work.ROWS, work.WIDTH)), mx.nd.arange(work.ROWS, dtype="int64")
        self.weight = mx.nd.sparse.row_sparse_array(rows, shape=rows[0].shape)
        self.store.init(0, self.weight)
        self.weight.attach_grad(stype="row_sparse")
        self.gradient = mx.nd.array(work.GRADIENT)

    def step(self, ids: Any) -> None:
        ids = mx.nd.array(ids, dtype="int64")
        self.store.row_sparse_pull(0, out=self.weight, row_ids=ids)
        with mx.autograd.record():
            self.rows = mx.nd.Embedding(ids, self.weight, work.ROWS, work.WIDTH, sparse_grad=True)
        self.rows.backward(self.gradient)
        self.store.push(0, self.weight.grad)
        self.rows.wait_to_read()

    def finish(self) -> None:
        mx.nd.waitall()

    def pulled(self) -> Any:
        return self.rows.asnumpy()


def expected(gradient: Any, steps: int) -> Any:
    """MXNet adds eps under the root."""
    return -work.LR * sum(gradient / (gradient**2 * n + 1) ** 0.5 for n in range(1, steps + 1))


table = Table()
work.measure(table, table.store.rank, expected)
