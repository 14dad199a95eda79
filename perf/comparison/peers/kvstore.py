"""kvstore.py BYTES STEPS WARMUP KEYS CHECKED_STEPS: a process of an MXNet job."""

import importlib
import json
import sys
import time
from itertools import pairwise

import numpy as np

PERIOD = 251
size, steps, warmup, key_count, checked_steps = map(int, sys.argv[1:])
mx = importlib.import_module("mxnet")  # it has no types; a server or scheduler runs inside this

store = mx.kv.create("dist_sync")
own = np.resize(((np.arange(PERIOD) + 37 * store.rank) % PERIOD + 1) / 256, size // 4)
gradients = np.array_split(own.astype(np.float32), key_count)
# A pull lands in the array that was pushed anyway, so asking for it there saves a copy.
buffers = [mx.nd.zeros(part.shape) for part in gradients]
store.set_optimizer(
    mx.optimizer.Adam(learning_rate=0.001, epsilon=1.0, rescale_grad=1 / store.num_workers)
)
store.init(list(range(key_count)), buffers)


def step() -> None:
    for key, buffer in enumerate(buffers):
        store.push(key, buffer, priority=-key)
        store.pull(key, out=buffer, priority=-key)
    mx.nd.waitall()


# Zeros stay zeros, so the timed steps need no refilling.
marks = [time.perf_counter()]
for _ in range(warmup + steps):
    step()
    marks.append(time.perf_counter())
store._barrier()

for _ in range(checked_steps):
    for buffer, gradient in zip(buffers, gradients, strict=True):
        buffer[:] = gradient
    step()
result = np.concatenate([buffer.asnumpy() for buffer in buffers])
uniform = np.allclose(result, np.resize(result[:PERIOD], result.size), rtol=1e-5, atol=0)
seconds = [end - start for start, end in pairwise(marks[warmup:])]
print(json.dumps({"seconds": seconds, "values": result[:PERIOD].tolist(), "uniform": uniform}))
