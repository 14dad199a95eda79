"""What the tests of recovery and checkpoints share: small chunks, and who counted in them."""

import json
import re
from itertools import pairwise
from pathlib import Path

import numpy as np

# Too large to travel inside a message, so that chunks take the path that big tensors take.
CHUNK_SIZE = "16KiB"
CHUNK = 4096


def chunks(values):
    return np.split(values, range(CHUNK, len(values), CHUNK))


def explain(history, means):
    """
    Takes the values before each step of `rule=sgd lr=1` and after the last, and means(step), a
    dict of the means that the step may have applied. Returns, for each step, the key of the one
    that each chunk got. Fails if a chunk got none of them.
    """
    steps = []
    for step, (before, after) in enumerate(pairwise(history)):
        outcomes = {key: chunks(before - mean) for key, mean in means(step).items()}
        steps.append([])
        for index, chunk in enumerate(chunks(after)):
            keys = [key for key, parts in outcomes.items() if np.array_equal(chunk, parts[index])]
            assert keys, f"chunk {index} got none of {list(outcomes)} in step {step}"
            steps[-1].append(keys[0])
    return steps


def injected(fault, *processes):
    return sum(len(re.findall(rf"injecting {fault}\b", process.log)) for process in processes)


def peak_memory(process):
    status = Path("/proc", str(process.pid), "status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


def committed(directory):
    """The names of the checkpoints in a directory."""
    return sorted(path.name for path in directory.glob("step-*"))


def named(*steps):
    return [f"step-{step:010}" for step in steps]


def manifest_of(checkpoint):
    return json.loads((checkpoint / "manifest.json").read_text())


def steps_in(checkpoint):
    return {tensor["name"]: tensor["step"] for tensor in manifest_of(checkpoint)["tensors"]}
