"""Tests whose body runs in every trainer of a job.

Importing torch takes seconds, so all of them share one job. After a failure there is a new one.
"""

import functools
import importlib
import inspect
import json
import os
import sys
import traceback
from pathlib import Path

import pytest
from prelude import await_file, say

TRAINERS = 2
CHUNK_SIZE = 128  # so that even small tensors lie on both servers


class Crew:
    def __init__(self, setup, directories):
        self.setup, self.directories = setup, directories
        self.job = None

    def start(self):
        from harness import Job

        self.job = Job(self.setup, self.directories.mktemp("ranks"), {})
        self.job.timeout *= 4
        self.orders = 0
        self.run = self.job.run(
            [sys.executable, __file__],
            trainers=TRAINERS,
            step_timeout="30s",
            env={"OMP_NUM_THREADS": 1, "PYTHONPATH": os.pathsep.join(sys.path)},
            chunk_size=CHUNK_SIZE,
        )

    def order(self, *order):
        path = self.job.directory / "order"
        path.write_text(json.dumps(order))
        path.rename(f"{path}-{self.orders}")
        self.orders += 1

    def perform(self, body, arguments):
        if not self.job:
            self.start()
        self.order(body.__module__, body.__name__, arguments)
        try:
            self.run.said(f"done {self.orders}", count=TRAINERS)
        except BaseException:
            self.end()
            raise

    def end(self):
        job, self.job = self.job, None
        job.end()

    def close(self):
        if self.job:
            try:
                self.order(None, None, {})
                self.run.wait()
            finally:
                self.end()


def on_ranks(body):
    """The test's own arguments must be parameters that JSON can carry."""

    @functools.wraps(body)
    def test(crew, **arguments):
        crew.perform(body, arguments)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = ["crew", *inspect.signature(body).parameters]
    test.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return pytest.mark.time_limit(300)(test)


def serve():
    import faulthandler
    import warnings

    import torch.distributed

    import gradwire

    faulthandler.enable()
    torch.distributed.init_process_group("gloo")
    with gradwire.connect() as job:
        for number in range(sys.maxsize):
            await_file(f"order-{number}")
            module, name, arguments = json.loads(Path(f"order-{number}").read_text())
            if name is None:
                break
            body = getattr(importlib.import_module(module), name).__wrapped__
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.filterwarnings("ignore", category=DeprecationWarning)
                body(**arguments)
            job.barrier()
            say(f"done {number + 1}")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    try:
        serve()
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # Gloo's threads may be waiting for the other rank
