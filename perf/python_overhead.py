"""What the Python layer adds to a step with ResNet-50's 161 tensors.

One job takes turns at the same Adam step: from C, from Python and through DistributedOptimizer.
Each sets a new learning rate, stages, waits, applies and pulls, with ordinary memory. Nothing is
computed, but the last includes writing 161 fresh gradients, as a backward pass does.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Step = Callable[[float], None]

END, C_TURN, PYTHON_TURN = range(3)  # as in python/trainer.c


def from_python(job: Any, sizes: list[int]) -> Step:
    import torch

    values, grads = [torch.zeros(size) for size in sizes], [torch.ones(size) for size in sizes]
    tensors = [
        job.declare(f"plain.{index}", array, rule="adam", nonfinite="skip")
        for index, array in enumerate(values)
    ]
    stages, applies = (
        [*zip(tensors, grads, strict=True)][::-1],
        [*zip(tensors, values, strict=True)],
    )

    def step(rate: float) -> None:
        requests = [tensor.stage(grad, wait=False) for tensor, grad in stages]
        for tensor in tensors:
            tensor.set(lr=rate)
        for request in requests:
            request.wait()
        for request in [tensor.apply(1.0, out, wait=False) for tensor, out in applies]:
            request.wait()

    return step


def through_optimizer(job: Any, sizes: list[int]) -> Step:
    import torch

    from gradwire.torch import DistributedOptimizer

    model = torch.nn.ParameterList(torch.zeros(size) for size in sizes)
    values, grads = list(model), [torch.ones(size) for size in sizes]
    optimizer = DistributedOptimizer(torch.optim.Adam(values), model, job=job)

    class Handing(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *_: torch.Tensor) -> torch.Tensor:
            return torch.zeros(())

        @staticmethod
        def backward(context: Any, *_: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return tuple(grad.clone() for grad in reversed(grads))  # a held one would get its mean

    loss_of: Any = Handing.apply

    def step(rate: float) -> None:
        optimizer.zero_grad()
        loss_of(*reversed(values)).backward()
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()

    return step


def take_turn(step: Step, steps: int) -> float:
    step(1e-3)  # the first step after a barrier asks the servers where it is
    start = time.perf_counter()
    for index in range(steps):
        step(1e-3 / (index + 2))
    return (time.perf_counter() - start) / steps


def measure(args: argparse.Namespace) -> None:
    import gradwire

    listing = [args.build / "bin" / "gradwire", "perf", "step", "--model=resnet50", "--list"]
    plain = {name: text for name, text in os.environ.items() if not name.startswith("GW_")}
    sizes = [int(word) for word in subprocess.check_output(listing, env=plain).split()]
    with gradwire.connect() as job:
        ways: dict[str, Step | None] = {"C": None, "Python": from_python(job, sizes)}
        ways["DistributedOptimizer"] = through_optimizer(job, sizes)
        job.barrier()
        times: dict[str, list[float]] = {name: [] for name in ways}
        names = list(ways)
        for turn in range(args.turns + 1):
            for name in names[turn % 3 :] + names[: turn % 3]:
                step = ways[name]
                job.all_reduce(PYTHON_TURN if step else C_TURN, "max")
                seconds = take_turn(step, args.steps) if step else 0.0
                times[name].append(job.all_reduce(seconds, "max"))
        job.all_reduce(END, "max")
        if job.rank == 0:
            report({name: turns[1:] for name, turns in times.items()}, len(sizes))


def report(times: dict[str, list[float]], tensors: int) -> None:
    print(f"{tensors} tensors; medians of {len(times['C'])} turns, and the range of what is added")
    for name, turns in times.items():
        added = [ours / theirs - 1 for ours, theirs in zip(turns, times["C"], strict=True)]
        spread = f"{statistics.median(added):+8.1%}  ({min(added):+.1%} to {max(added):+.1%})"
        print(f"{name:22}{statistics.median(turns) * 1e3:8.1f} ms{spread if name != 'C' else ''}")


def launch(args: argparse.Namespace) -> int:
    """The job has C ranks too. Whoever's turn it is not waits in a barrier."""
    line = [args.build / "bin" / "gradwire", "run", "--log-level=warning"]
    line += [f"--servers={args.servers}", f"--trainers={2 * args.trainers}"]
    line += ["--", sys.executable, __file__, *sys.argv[1:]]
    more = {"PYTHONPATH": str(args.build.resolve() / "python"), "OMP_NUM_THREADS": "1"}
    return subprocess.call(line, env=os.environ | more)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parents[1] / "build" / "test"
    parser.add_argument("--build", type=Path, default=default, help="a CMake build with Python")
    parser.add_argument("--servers", type=int, default=1)
    parser.add_argument("--trainers", type=int, default=2)
    parser.add_argument("--turns", type=int, default=15, help="timed turns of each kind")
    parser.add_argument("--steps", type=int, default=5, help="timed steps in a turn")
    args = parser.parse_args()
    if "GW_RANK" not in os.environ:
        sys.exit(launch(args))
    if int(os.environ["GW_RANK"]) >= args.trainers:
        program = args.build / "bin" / "python_overhead_trainer"
        os.execv(program, [program, str(args.steps)])
    measure(args)


if __name__ == "__main__":
    main()
