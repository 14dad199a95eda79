"""Embeddings in jobs that are restored or asynchronous."""

import pytest
import safetensors.numpy

pytestmark = pytest.mark.unsanitized

ONE_THREAD = {"OMP_NUM_THREADS": 1}

# Each step takes the mean of what the ranks push from row 0, and rank r's own from row 1 + r.
RECIPE = """
    import torch

    model = torch.nn.ModuleDict({"rows": gradwire.torch.Embedding(2, init="zeros")})
    model.bias = torch.nn.Parameter(torch.zeros(1))
    opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model)
    ids = torch.tensor([0, 1 + RANK])

    def backward():
        opt.zero_grad()
        ((model.rows(ids).sum() + model.bias) * GRAD).backward()

    def train(steps):
        for _ in range(steps):
            backward()
            model.rows.prefetch(ids)
            opt.step()

    def values():
        return [*model.rows.table.peek(torch.arange(3))[:, 0].tolist(), model.bias.item()]
"""

SAVES = """
    backward()  # a discarded round, which the table must count too
    train(2)
    if RANK == 0:
        opt.job.checkpoint("saves")
    train(1)
"""

RESUMES = """
    assert (opt.steps, values()) == (2, [-3, -1, -2, -3])
    train(1)
    assert values() == [-4, -2, -2, -4]
"""

RUNS_AHEAD = """
    if RANK == 1:
        await_file("ahead")
    train(3)
    open("ahead", "w").close()
    opt.job.barrier()
    assert values() == [-9, -3, -6, -9], values()
    opt.job.barrier()

    backward()
    with fails("INVALID", "'rows.weight' is a table"):
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    scaler = torch.amp.GradScaler("cpu")
    for factor, unscale in [(torch.inf, False), (1, False), (torch.inf, True), (1, True)]:
        opt.zero_grad()
        scaler.scale(model.rows(ids).sum() * factor + model.bias).backward()
        if unscale:
            scaler.unscale_(opt)
            for p in model.parameters():
                p.grad *= 2
        scaler.step(opt)
        scaler.update()
    opt.job.barrier()
    assert (values(), scaler.get_scale()) == ([-15, -6, -9, -15], 2**14), values()
"""


@pytest.mark.time_limit(300)
def test_a_model_with_a_table_is_restored_and_exported(job, script):
    job.timeout *= 4
    job.train(script(RECIPE + SAVES), trainers=2, env=ONE_THREAD)
    job.train(script(RECIPE + RESUMES), trainers=1, servers=3, restore="saves", env=ONE_THREAD)
    job.gradwire("checkpoint", "export", "saves", "model.safetensors").wait()
    names = set(safetensors.numpy.load_file(job.directory / "model.safetensors"))
    assert names == {"bias", "rows.weight.ids", "rows.weight.rows"}
    exported = script(RECIPE + RESUMES.replace("(2, [", "(0, ["))
    job.train(exported, trainers=1, restore="model.safetensors", env=ONE_THREAD)


@pytest.mark.time_limit(200)
def test_in_async_mode_a_rank_trains_without_the_other(job, script):
    job.timeout *= 4
    job.train(script(RECIPE + RUNS_AHEAD), trainers=2, mode="async", env=ONE_THREAD)
