"""large_table.py fill|check ROWS DIRECTORY SERVER_PID...: the trainer of a large table.

`fill` gives each row one gradient and saves a checkpoint. `check` runs in a job restored from that.
"""

import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gradwire

WIDTH, LR, BATCH, PERIOD = 16, 0.05, 1 << 16, 1021
GRADIENTS = np.random.default_rng(0).uniform(0.5, 2, (PERIOD, WIDTH)).astype(np.float32)
SQUARES = (GRADIENTS**2).mean(1, keepdims=True)
FIRST = -LR * GRADIENTS / np.sqrt(SQUARES)
SECOND = FIRST - LR * GRADIENTS / np.sqrt(2 * SQUARES)

phase, rows, directory, pids = sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4:]


def batches() -> Iterator[tuple[Any, Any]]:
    """Distinct ids from all 64 bits, and which gradient each one has."""
    for start in range(0, rows, BATCH):
        numbers = np.arange(start, min(start + BATCH, rows))
        yield numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15), numbers % PERIOD


def peak() -> int:
    texts = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(1024 * int(re.findall(r"VmHWM:\s*(\d+)", text)[0]) for text in texts)


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise SystemExit(f"wrong result: {otherwise}")


def fill(job: gradwire.Job, table: gradwire.Table) -> dict[str, float]:
    began = time.monotonic()
    for ids, kinds in batches():
        table.push(ids, GRADIENTS[kinds])
    filled = time.monotonic()
    job.checkpoint(directory)
    return {"fill_seconds": filled - began, "save_seconds": time.monotonic() - filled}


def check(table: gradwire.Table) -> None:
    """A second push shows the row-wise sums."""
    for ids, kinds in batches():
        expect(abs(table.peek(ids) - FIRST[kinds]).max() < 1e-6, "a row was not restored")
        table.push(ids, GRADIENTS[kinds])
        expect(abs(table.peek(ids) - SECOND[kinds]).max() < 1e-6, "a row's sum was not restored")


started = time.monotonic()
with gradwire.connect() as job:
    table = job.declare_table("rows", WIDTH, rule="adagrad", rowwise=True, lr=LR, init="zeros")
    figures = fill(job, table) if phase == "fill" else {}
    expect(table.count() == rows, f"the table has {table.count()} rows")
    if phase == "check":
        figures["restore_seconds"] = time.monotonic() - started
        check(table)
    print(json.dumps({"bytes": peak(), **figures}))
