"""What every site of a federated benchmark does, whichever system carries its model.

usage: PROGRAM DIRECTORY PARAMETERS ROUNDS RANK [NAME=VALUE...]

The values are whole numbers below 256 and the weights 3 and 1, so the mean is exact in any order,
and in bfloat16. They repeat with a prime period, so a piece in the wrong place does not match.
"""

import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

DIRECTORY = Path(sys.argv[1])
PARAMETERS, ROUNDS, RANK = map(int, sys.argv[2:5])
OPTIONS = dict(word.split("=", 1) for word in sys.argv[5:])

WEIGHTS = (3000, 1000)
STRIDES, MEAN_STRIDE = (1, 5), 2
PERIOD, REPEATS = 4093, 32


def sizes() -> list[int]:
    """Twelve parts like a transformer's layers, each of four matrices and their biases."""
    layer = PARAMETERS // 12
    bias = layer // 4000 + 1
    matrices = [layer * twelfths // 12 - bias for twelfths in (3, 1, 4, 4)]
    every = [size for matrix in matrices for size in (matrix, bias)] * 12
    every[0] += PARAMETERS - sum(every)
    return every


def pieces(model: Sequence[Any], round_: int, stride: int) -> Iterator[tuple[Any, Any]]:
    """Each piece of the model, and what it holds in that round after a step of that length."""
    for number, array in enumerate(model):
        place = np.arange(PERIOD) + 17 * number + 101 * round_
        values = (place * 31 % 199 - 99 + stride * (place % 13 - 6)).astype(np.float32)
        if array.dtype == np.uint16:
            values = (values.view(np.uint32) >> 16).astype(np.uint16).view(array.dtype)
        block = np.tile(values, REPEATS)
        for start in range(0, array.size, block.size):
            piece = array[start : start + block.size]
            yield piece, block[: piece.size]


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def meet(place: str, pause: float) -> None:
    (DIRECTORY / f"{place}.{RANK}").touch()
    while not (DIRECTORY / f"{place}.{1 - RANK}").exists():
        time.sleep(pause)


class Site:
    """A round lasts from when both sites have trained until both have the mean."""

    def __init__(self) -> None:
        self.began: list[float] = []
        self.ended: list[float] = []
        self.fault = ""

    def train(self, model: Sequence[Any]) -> None:
        round_ = len(self.began)
        for piece, values in pieces(model, round_, STRIDES[RANK]):
            piece[:] = values
        meet(f"trained.{round_}", 0.0005)
        self.began.append(time.monotonic())

    def receive(self, model: Sequence[Any]) -> None:
        """Checks every value, once the other site is no longer being timed."""
        round_ = len(self.ended)
        self.ended.append(time.monotonic())
        meet(f"received.{round_}", 0.005)
        if [array.size for array in model] != sizes():
            self.fault = f"round {round_} gave tensors of other sizes"
        wrong = sum(int(np.count_nonzero(a != b)) for a, b in pieces(model, round_, MEAN_STRIDE))
        if wrong:
            self.fault = self.fault or f"{wrong} values are not the mean of round {round_}"

    def report(self) -> None:
        report = {**vars(self), "bytes": peak_bytes()}
        (DIRECTORY / f"report.{RANK}").write_text(json.dumps(report))
