"""The Fashion-MNIST example, on the real data."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.tcp_only


def train_example(job, trainers, steps):
    path = job.directory / f"{trainers}-{steps}.f32"
    # 250 examples do not divide among four, so the weights of the pushes matter.
    command = [job.program("fashion_mnist"), f"--steps={steps}", "--batch=250", "--hidden=32"]
    command += ["--settings=rule=sgd lr=0.05 momentum=0.9", f"--save={path}"]
    run = job.train(command, trainers=trainers)
    return np.fromfile(path, np.float32), float(run.wait_for(r"test accuracy: ([\d.]+)%")[1])


def test_four_trainers_match_one_on_the_same_batches(job):
    one, accuracy = train_example(job, 1, 30)
    four, _ = train_example(job, 4, 30)
    assert accuracy > 55
    assert_allclose(four, one, rtol=0, atol=1e-5, equal_nan=False)


@pytest.mark.no_shm
@pytest.mark.unsanitized
def test_the_benchmark_with_a_straggler_trains_in_every_mode(job):
    command = [sys.executable, Path(__file__).parents[2] / "perf" / "stragglers"]
    command += [f"--build={job.setup.build}", "--accuracy=55", "--pace=1"]
    benchmark = job.spawn("benchmark", [*command, "--", "--steps=60", "--hidden=32"]).wait(None)
    log = benchmark.log
    # Sixty steps are too few to time, so either verdict may come, as the last word.
    benchmark.wait({"met": 0, "MISSED": 1}[log.split()[-1]])
    assert re.findall(r"^(\w+) +ends at .* there in epoch 1,", log, re.M) == [
        "sync",
        "quorum",
        "async",
    ]
