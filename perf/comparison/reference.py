"""
What the peers must compute. Each prints its step times, the first period of its result, and
whether every period on every rank is the same. peers/pattern.h has the same gradients.
"""

import json
import math
import statistics

from .contender import Failure, Sample, Work

PERIOD = 251
CHECKED_STEPS = 2  # of peers that work in place, whose timed steps are on zeros
LR, BETA1, BETA2, EPS = 0.001, 0.9, 0.999, 1.0


def total(trainers: int) -> list[float]:
    ranks = range(trainers)
    return [sum((i + 37 * rank) % PERIOD + 1 for rank in ranks) / 256 for i in range(PERIOD)]


def adam(trainers: int, steps: int, idle: int = 0, mxnet: bool = False) -> list[float]:
    """The values after `idle` steps on zeros and then `steps` on the mean gradient."""
    values = []
    for gradient in (each / trainers for each in total(trainers)):
        value = first = second = 0.0
        for step in range(idle + 1, idle + steps + 1):
            first += (1 - BETA1) * (gradient - first)
            second += (1 - BETA2) * (gradient**2 - second)
            correction = math.sqrt(1 - BETA2**step)
            eps = EPS / correction if mxnet else EPS  # MXNet adds it before the correction
            value -= LR * first / (1 - BETA1**step) / (math.sqrt(second) / correction + eps)
        values.append(value)
    return values


def checked(output: str, work: Work, expected: list[float]) -> Sample:
    try:
        report = json.loads(output.splitlines()[-1])
    except (IndexError, ValueError) as error:
        raise Failure(f"printed no result: {output[-200:]!r}") from error
    if not report["uniform"]:
        raise Failure("wrong result: it differs between ranks, or along the tensor")
    if len(report["values"]) != PERIOD or len(report["seconds"]) != work.steps:
        raise Failure("wrong result: some values or steps are missing")
    for index, (got, due) in enumerate(zip(report["values"], expected, strict=True)):
        if not math.isclose(got, due, rel_tol=2e-4):
            raise Failure(f"wrong result: element {index} is {got:.7g} instead of {due:.7g}")
    return {"seconds": statistics.median(report["seconds"])}
