"""Batches for the scripted trainer's tables, and what a table should then hold, in numpy."""

import numpy as np

LARGEST = 2**64 - 1


def spread_ids(count):
    """Distinct ids from the whole range, with both of its ends."""
    ids = np.arange(count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    ids[-1] = LARGEST
    return ids


def write_batch(job, name, ids, rows):
    data = np.asarray(ids, np.uint64).tobytes() + np.asarray(rows, np.float32).tobytes()
    (job.directory / name).write_bytes(data)


def counts(process, **fields):
    return [int(report.text) for report in process.reports("rows", **fields)]


class Workload:
    """
    Writes the batch "all", with every id and its initial values, and a skewed batch for each rank
    and step. Gradients are whole multiples of 12, so that means of up to four are exact.
    """

    def __init__(self, job, ids=500, width=5, size=300, trainers=3, steps=4):
        rng = np.random.default_rng(0)
        self.ids, self.width = spread_ids(ids), width
        self.first = rng.integers(-9, 9, (ids, width)).astype(np.float32)
        write_batch(job, "all", self.ids, self.first)
        self.steps = [[] for _ in range(steps)]
        for step, batches in enumerate(self.steps):
            for rank in range(trainers):
                rows = (rng.random(size) ** 3 * ids).astype(int)
                grads = 12.0 * rng.integers(-3, 4, (size, width))
                batches.append((rows, grads))
                write_batch(job, f"batch.{rank}.{step}", self.ids[rows], grads)

    def mean(self, step, weights):
        """Which rows the step touches, and the mean gradient of all."""
        total, touched = np.zeros(self.first.shape), np.zeros(len(self.ids), bool)
        for (rows, grads), weight in zip(self.steps[step], weights, strict=True):
            np.add.at(total, rows, weight * grads)
            touched[rows] |= weight > 0
        return touched, total / sum(weights)

    def descent(self, weights=(1, 1, 1), steps=None):
        """How far rule=sgd lr=1 has moved every row."""
        return -sum(self.mean(step, weights)[1] for step in range(steps or len(self.steps)))

    def optimized(self, rule, weights, lr, rowwise=False, lr_decay=0.0, first_sum=0.0):
        """As torch.optim's Adagrad and SparseAdam on sparse gradients, and FBGEMM's row-wise."""
        values = self.first.astype(float)
        means, squares = np.zeros(values.shape), np.full(values.shape, first_sum)
        for step in range(len(self.steps)):
            at, grads = self.mean(step, weights)
            grad = grads[at]
            if rule == "adagrad":
                squares[at] += (grad**2).mean(1, keepdims=True) if rowwise else grad**2
                values[at] -= lr / (1 + step * lr_decay) * grad / (np.sqrt(squares[at]) + 1e-10)
            else:
                means[at] += 0.1 * (grad - means[at])
                squares[at] += 0.001 * (grad**2 - squares[at])
                rate = lr * np.sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1))
                values[at] -= rate * means[at] / (np.sqrt(squares[at]) + 1e-8)
        return values.ravel()
