"""A site of gradwire. rounds_work.py has the arguments."""

import numpy as np
from rounds_work import OPTIONS, RANK, ROUNDS, WEIGHTS, Site, sizes

import gradwire

site = Site()
with gradwire.connect(rank=RANK) as job:
    if OPTIONS.get("dtype") == "bfloat16":  # which NumPy alone cannot make
        model = [job.alloc(size, "bfloat16") for size in sizes()]
    else:
        model = [np.zeros(size, np.float32) for size in sizes()]
    pairs = [(job.declare(f"t{n}", array, rule="average"), array) for n, array in enumerate(model)]
    for number in range(ROUNDS):
        site.train(model)
        for request in [t.exchange(a, a, WEIGHTS[RANK], wait=False) for t, a in pairs]:
            request.wait()
        site.receive(model)
        if job.last_round() != gradwire.Round(number, dict(enumerate(WEIGHTS)), counted=True):
            site.fault = site.fault or f"round {number} was reported as {job.last_round()}"
site.report()
