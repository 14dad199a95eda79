"""gradwire.torch in jobs that fork, fail, restore, end unevenly or have a quorum."""

import re
import sys
import textwrap
from pathlib import Path

import pytest
import safetensors.torch
import torch
from harness import assert_mentions
from prelude import fails

import gradwire

pytestmark = pytest.mark.unsanitized

ONE_THREAD = {"OMP_NUM_THREADS": 1}

# Both the trainers and the test run this.
RECIPE = """
import torch
from torch import nn

def build(seed):
    torch.manual_seed(seed)
    models = nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3)), nn.Sequential(nn.Linear(3, 1))
    return models, [
        torch.optim.Adam(models[0].parameters(), lr=0.01, eps=1e-3),
        torch.optim.SGD(models[1].parameters(), lr=0.1, momentum=0.5),
    ]

def sample(step, rank):
    return torch.randn(5, 6, generator=torch.Generator().manual_seed(2 * step + rank))

def take_step(models, optimizers, step, samples):
    for x in samples:
        ((models[1](models[0](x)) - x[:, :1]).square().mean() / len(samples)).backward()
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
        optimizer.step()
        optimizer.zero_grad()
"""

FORKS_AND_DIES = """
    from torch.utils.data import DataLoader

    models, optimizers = build(RANK)
    optimizers = [gradwire.torch.DistributedOptimizer(*pair) for pair in zip(optimizers, models)]

    def in_worker(step):
        with fails("FORKED"):
            optimizers[0].job.barrier()
        return sample(step, RANK)

    def load(steps):
        return DataLoader(
            steps, None, collate_fn=in_worker, num_workers=2, multiprocessing_context="fork"
        )

    for step in range(20):
        (x,) = load([step])
        assert os.system("true") == 0
        take_step(models, optimizers, step, [x])
    optimizers[0].job.barrier()
    if RANK == 0:
        await_file("saved")
        with fails("JOB", "rank 1"):
            take_step(models, optimizers, 20, [x])
        say("told")
    else:
        workers = iter(load(range(9)))
        next(workers)
        for worker in workers._workers:
            os.kill(worker.pid, signal.SIGSTOP)  # so that they outlive it, with what they inherited
        await_file("saved")
        os.kill(os.getpid(), signal.SIGKILL)
"""

RESUMES = """
    models, optimizers = build(5 + RANK)
    optimizers = [gradwire.torch.DistributedOptimizer(*pair) for pair in zip(optimizers, models)]
    assert [optimizer.steps for optimizer in optimizers] == [20, 20]
    for step in range(20, 25 - 3 * RANK):
        take_step(models, optimizers, step, [sample(step, RANK)])
    if RANK == 0:
        optimizers[0].job.checkpoint("last")
        torch.save([model.state_dict() for model in models], "models.pt")
"""


def expected_models(recipe):
    models, optimizers = recipe["build"](0)
    for step in range(25):
        samples = [recipe["sample"](step, rank) for rank in range(2 if step < 22 else 1)]
        recipe["take_step"](models, optimizers, step, samples)
    return models


@pytest.mark.time_limit(300)
def test_a_job_with_data_loaders_dies_is_restored_ends_unevenly_and_is_exported(job, script):
    job.timeout *= 4
    saving = {"checkpoint_dir": "saves", "checkpoint_every": 10}
    first = job.coordinator(trainers=2, dead_after=f"{5 * job.dead_after}s", **saving)
    for _ in range(2):
        job.server(first.address)
    command = script(RECIPE + textwrap.dedent(FORKS_AND_DIES))
    ranks = [job.trainer(first.address, rank, command, env=ONE_THREAD) for rank in range(2)]
    ranks[0].until((job.directory / "saves" / "step-0000000020").exists, "the checkpoint")
    job.release("saved")
    ranks[0].said("told")
    assert_mentions(first.wait(1).log, "rank 1")

    command = script(RECIPE + textwrap.dedent(RESUMES))
    job.train(command, trainers=2, servers=3, restore="saves", env=ONE_THREAD)
    exec(RECIPE, recipe := {})
    trained = torch.load(job.directory / "models.pt")
    assert trained[0]["1.num_batches_tracked"] == 25
    for model, state in zip(expected_models(recipe), trained, strict=True):
        for name, value in model.named_parameters():
            torch.testing.assert_close(state[name], value, rtol=1e-4, atol=1e-4)

    job.gradwire("checkpoint", "export", "last", "model.safetensors").wait()
    tensors = safetensors.torch.load_file(job.directory / "model.safetensors")
    names = {"0.weight", "0.bias", "1.weight", "1.bias"}
    names |= {"1.running_mean", "1.running_var", "1.num_batches_tracked"}
    assert set(tensors) == names | {"2/0.weight", "2/0.bias"}
    models, _ = recipe["build"](9)
    for model, prefix, state in zip(models, ["", "2/"], trained, strict=True):
        gradwire.torch.load_export(model, tensors, prefix)
        torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    with fails("INVALID", "'0.weight'", "prefix"):
        gradwire.torch.load_export(models[1], tensors)


@pytest.mark.time_limit(200)
def test_under_quorum_steps_go_on_without_a_straggler_and_gradients_are_each_ranks_own(job, script):
    job.timeout *= 4
    command = script("""
        import warnings
        from pathlib import Path

        import torch

        model = torch.nn.ParameterList([torch.zeros(4)])
        model.register_buffer("seen", torch.tensor(0))
        opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model)

        def backward(scale=lambda loss: loss):
            opt.zero_grad()
            scale(model[0].sum() * GRAD).backward()

        if RANK == 1:
            backward()
            await_file("ahead")
        for _ in range(3 if RANK == 0 else 0):
            backward()
            model.seen += 1
            opt.step()
        Path("ahead").touch()
        opt.job.barrier()
        assert (model[0].tolist(), model.seen, opt.steps) == ([-3] * 4, 3, 3)

        backward()
        assert opt.clip_grad_norm_(1) == 2 * GRAD
        assert abs(torch.nn.utils.clip_grad_norm_(model.parameters(), 1) - 1) < 1e-5
        scaler = torch.amp.GradScaler("cpu")
        backward(lambda loss: scaler.scale(loss * torch.inf))
        scaler.step(opt)
        with fails("INVALID", "Adamax", "quorum", "no mean"):
            gradwire.torch.DistributedOptimizer(torch.optim.Adamax(model.parameters()), model)
        backward(lambda loss: loss * torch.nan)
        with fails("NONFINITE", "'0'"):
            opt.step()
        opt.job.barrier()

        for turn, rank in enumerate([1, 0, 1]):
            if RANK == rank:
                backward()
                with warnings.catch_warnings(record=True) as told:
                    warnings.simplefilter("always")
                    opt.step()
                assert ["dropped" in str(each.message) for each in told] == [True] * (turn == 2)
                Path(f"turn{turn}").touch()
            await_file(f"turn{turn}")
        assert model[0].tolist() == [-6] * 4  # the last gradient was late
        assert opt.dropped_steps == RANK
        opt.job.barrier()

        model.load_state_dict({"0": torch.ones(4), "seen": torch.tensor(0)})
        with fails("INVALID", "quorum", "load_state_dict"):
            opt.step()
        opt.load_state_dict(opt.state_dict())
        assert opt._replica.parameters[0].remote.pull().tolist() == [1] * 4
    """)
    job.train(command, trainers=2, quorum=1, env=ONE_THREAD)


def test_under_a_quorum_a_rank_with_a_nan_sits_the_step_out(job, script):
    command = script("""
        import torch

        model = torch.nn.ParameterList([torch.zeros(4)])
        opt = gradwire.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1), model)
        for step, bad in enumerate([0, 1], start=1):
            opt.zero_grad()
            (model[0].sum() * (torch.nan if RANK == bad else 1)).backward()
            if RANK == bad:
                with fails("NONFINITE", "'0'"):
                    opt.step()
            else:
                opt.step()
            assert (model[0].tolist(), opt.steps) == ([-step] * 4, step)
    """)
    job.train(command, trainers=2, quorum=2, env=ONE_THREAD)


@pytest.mark.time_limit(300)
def test_the_benchmark_of_the_python_layer_runs(job):
    program = Path(__file__).parents[2] / "perf" / "python_overhead.py"
    options = [f"--build={job.setup.build}", "--trainers=1", "--turns=1", "--steps=1"]
    log = job.spawn("benchmark", [sys.executable, program, *options]).wait(timeout=240).log
    assert "161 tensors" in log
    assert len([time for time in re.findall(r"([\d.]+) ms", log) if float(time) > 1]) == 3
