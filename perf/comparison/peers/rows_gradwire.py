"""A trainer of gradwire's, from Python like the peers'."""

from typing import Any

import numpy as np
import rows_work as work

import gradwire


class Table:
    def __init__(self, job: gradwire.Job) -> None:
        settings = {"rule": "adagrad", "lr": work.LR, "eps": 1, "init": "zeros"}
        self.table = job.declare_table("rows", work.WIDTH, **settings | work.SETTINGS)
        self.rows = np.empty_like(work.GRADIENT)
        self.push: gradwire.Request | None = None

    def step(self, ids: Any) -> None:
        self.table.pull(ids, self.rows)
        self.finish()
        self.push = self.table.push(ids, work.GRADIENT, wait=False)

    def finish(self) -> None:
        if self.push:
            self.push.wait()

    def pulled(self) -> Any:
        return self.rows


with gradwire.connect() as job:
    table = Table(job)
    for batch in work.vocabulary(job.rank):
        table.table.pull(batch, table.rows)
    share = 1 / job.trainers if table.table.get("mode") == "sync" else 1
    work.measure(table, job.rank, lambda gradient, steps: work.adagrad(gradient * share, steps))
