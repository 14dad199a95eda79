"""The trainer. Each argument is a seed, or a file with a script that a failure printed."""

import argparse
import gc
import hashlib
import os
import traceback
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from prelude import RANK, gradwire, say

from .compare import TOLERANCES, differences
from .draw import draw
from .runs import OnGradwire, UnderDDP

MOST_JITTERED_RUNS = 12


def gathered(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def digest(run):
    values = torch.cat([p.flatten().float() for step in run.stepped for p in step])
    return hashlib.sha256(values.numpy()).digest()


def judge(script, subject):
    """Returns the first difference from DDP or None, and whether the plain tolerance sufficed.

    Some values are ill-conditioned, such as the sign of a sum that nearly cancels. While there is a
    difference, the reference runs again with other rounding errors, to see how far those move it.
    """
    tolerance = TOLERANCES[torch.bfloat16 if "bfloat16()" in script else torch.float32]
    actual = subject(script).run()
    expected, jittered = UnderDDP(script, actual).run().readings, []
    while True:
        mine = next(differences(actual.readings, expected, tolerance, jittered), None)
        found, digests = zip(*gathered((mine, digest(actual))), strict=True)
        if len(set(digests)) > 1:
            return "a step left the ranks with different parameters", True
        fault = next((f"rank {rank}: {text}" for rank, text in enumerate(found) if text), None)
        if not fault or len(jittered) == MOST_JITTERED_RUNS:
            return fault, not jittered
        jittered.append(UnderDDP(script, actual, len(jittered) + 1).run().readings)


def check(case, subject):
    """Leaves the script in `CASE.py` and what went wrong in `CASE.RANK.fault`, if anything did."""
    script = draw(int(case)) if case.isdigit() else Path(case).read_text()
    name = Path(case).stem
    if RANK == 0:
        Path(f"{name}.py").write_text(script)
    try:
        fault, plain = judge(script, subject)
    except Exception:
        Path(f"{name}.{RANK}.fault").write_text(f"rank {RANK}: {traceback.format_exc()}")
        raise
    if RANK != 0:
        return
    if fault:
        Path(f"{name}.0.fault").write_text(fault)
    else:
        Path(f"{name}.py").unlink()
    say("differs" if fault else "agrees" if plain else "agrees within its conditioning")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--ddp", action="store_true", help="compare DDP with itself")
    parser.add_argument("cases", nargs="+")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_printoptions(precision=8, sci_mode=True)
    dist.init_process_group("gloo")
    gc.freeze()  # wrapping an optimizer may collect garbage, which need not visit the imports
    with gradwire.connect():
        for case in options.cases:
            check(case, UnderDDP if options.ddp else OnGradwire)
    dist.destroy_process_group()


try:
    main()
except BaseException:
    traceback.print_exc()
    os._exit(1)  # Gloo's threads may be waiting for another rank
