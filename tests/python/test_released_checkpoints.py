"""
Checkpoints that gradwire 0.3.0 saved after 5 steps on 2 servers. Each NAME.json has what that job
saw then, and 3 steps later. The programs here are the ones that it ran, so they must not change.
"""

import json
import textwrap
from pathlib import Path

import numpy as np
import pytest

SAMPLES = Path(__file__).parents[1] / "fixtures" / "release-0.3.0"

# Each program defines step(i) and look(). Its initial values are wrong, so it needs the restore.
BEFORE = """
    import json

    def ramp(*shape, by=0):
        return ((np.arange(np.prod(shape)) * 7 + by) % 17 / 8 - 1).astype("f4").reshape(shape)

    job = gradwire.connect()
"""

AFTER = """
    def seen():
        job.barrier()
        now = {key: np.asarray(value).tolist() for key, value in look().items()}
        job.barrier()
        return now

    saved = seen()
    for i in range(5, 8):
        step(i)
    later = seen()
    if RANK == 0:
        with open("seen.json", "w") as out:
            json.dump({"saved": saved, "later": later}, out)
    job.close()
"""

DENSE = r"""
    w, h = full(0, (20, 5)), full(0, 33, np.float16)
    W = job.declare("w", w, rule="adam", lr=0.1, schedule="cosine", warmup=2, steps=10)
    H = job.declare("hälf/h", h, rule="adamw", lr=0.05, amsgrad=True)  # set to 0.02 since
    assert job.attached == b"rank %d batch 5\0\xff" % RANK

    def step(i):
        W.exchange(w + ramp(20, 5, by=i + RANK), out=w, weight=1 + RANK)
        H.exchange(ramp(33, by=i - RANK).astype(np.float16), out=h)

    def look():
        of_w = {"w": w, "m": W.read_state("exp_avg"), "v": W.read_state("exp_avg_sq")}
        of_h = {"h": h, "master": H.read_state("master"), "max": H.read_state("max_exp_avg_sq")}
        return {"step": W.step, **of_w, **of_h}
"""

# In the checkpoint, id 12345 awaits admission and id 0 is about to expire.
TABLE = """
    ids, bias = np.array([0, 1, 7, 2**40, -1, -(2**63), 12345]), full(0, 4)
    T = job.declare_table("items", 4, rule="adagrad", lr=0.5, seed=3, admit_after=2, expire_after=6)
    B = job.declare("bias", bias, rule="sgd", lr=0.1, momentum=0.9)

    def step(i):
        some = ids[[1 + (i + RANK) % 5] + ([6] if i == 6 else [])]
        T.push(some, T.pull(some) + ramp(len(some), 4, by=i))
        B.exchange(bias + np.float32(RANK), out=bias)

    def look():
        return {"rows": T.peek(ids), "count": T.count(), "bias": bias}
"""

ROUNDS = """
    w, n = full(0, 40), full(0, 2, np.int64)
    W, N = job.declare("w", w, rule="adam", lr=0.01, betas=(0.9, 0.99)), job.declare("n", n)

    def step(i):
        w[:] += ramp(40, by=i + RANK)
        n[1] += 1 + 4 * RANK
        weight = 10 + 20 * RANK
        for request in W.exchange(w, w, weight, wait=False), N.exchange(n, n, weight, wait=False):
            request.wait()

    def look():
        return {"w": w, "n": n, "round": job.round}
"""

PYTORCH = """
    import gradwire.torch
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(4, 6, bias=False),
        nn.BatchNorm1d(6),
        nn.Tanh(),
        nn.Linear(6, 6).requires_grad_(False),
        nn.Linear(6, 2),
    )
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = gradwire.torch.DistributedOptimizer(torch.optim.AdamW(trained, lr=0.05), model)

    def step(i):
        optimizer.zero_grad()
        model(torch.from_numpy(ramp(8, 4, by=3 * i + RANK))).sub(1).pow(2).mean().backward()
        optimizer.step()

    def look():
        states = optimizer.state_dict()["state"].items()
        of_optimizer = {f"{i}.{key}": value for i, state in states for key, value in state.items()}
        return {"steps": optimizer.steps, **model.state_dict(), **of_optimizer}
"""


def go_on(job, script, name, program, **settings):
    """Checks the restored values, and returns those after 3 steps: this job's and the saver's."""
    job.gradwire("checkpoint", "verify", SAMPLES / name).wait()
    command = script("".join(map(textwrap.dedent, (BEFORE, program, AFTER))))
    env = {"OMP_NUM_THREADS": 1}
    job.train(command, servers=3, trainers=2, restore=SAMPLES / name, env=env, **settings)
    seen = json.loads((job.directory / "seen.json").read_text())
    expected = json.loads((SAMPLES / f"{name}.json").read_text())
    assert seen["saved"] == expected["saved"]
    assert seen["later"] != seen["saved"]
    return seen["later"], expected["later"]


@pytest.mark.parametrize(
    ("name", "program", "settings"),
    [
        pytest.param("dense", DENSE, {"deterministic": True}, id="dense"),
        pytest.param("table", TABLE, {"deterministic": True}, id="table"),
        pytest.param("rounds", ROUNDS, {"mode": "rounds"}, id="rounds"),
    ],
)
def test_a_released_checkpoint_goes_on_with_the_same_bits(job, script, name, program, settings):
    later, expected = go_on(job, script, name, program, **settings)
    assert later == expected


@pytest.mark.unsanitized
def test_a_released_pytorch_checkpoint_goes_on_with_its_buffers_and_frozen_weights(job, script):
    later, expected = go_on(job, script, "pytorch", PYTORCH, deterministic=True)
    assert later.keys() == expected.keys()
    for key, value in expected.items():  # the bits of torch's gradients depend on the processor
        np.testing.assert_allclose(later[key], value, rtol=1e-4, atol=1e-4, err_msg=key)
