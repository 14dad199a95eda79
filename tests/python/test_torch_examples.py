"""The dense examples follow DistributedDataParallel through a resume, and the sparse one learns."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import free_port

pytestmark = pytest.mark.unsanitized

ROOT = Path(__file__).parents[2]
ONE_THREAD = {"OMP_NUM_THREADS": 1}


def example(name, *words):
    return [sys.executable, str(ROOT / "examples" / "torch" / name), *map(str, words)]


def under_ddp(job, command):
    env = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), **ONE_THREAD}
    command = [*command, "--ddp", "--state=ddp.pt"]
    ranks = [job.spawn(f"ddp{rank}", command, env={"RANK": rank, **env}) for rank in range(2)]
    return "".join(rank.wait().log for rank in ranks)


def on_gradwire(job, command, pause):
    command = [*command, "--state=gradwire.pt"]
    halves = [*command, f"--until={pause}"], command
    return "".join(job.train(half, trainers=2, env=ONE_THREAD).log for half in halves)


def compare(job, command, steps, tolerance):
    """Returns the steps' losses, and the log."""
    job.timeout *= 10
    command = [*command, f"--steps={steps}"]
    logs = under_ddp(job, command), on_gradwire(job, command, steps // 2)
    expected, actual = (
        np.array(re.findall(r"step (\d+): loss (\S+), gradient norm (\S+)", log), float)
        for log in logs
    )
    assert list(actual[:, 0]) == list(range(steps))
    assert actual[:, 2].max() > 1, "nothing was clipped"
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
    files = [job.directory / name for name in ("gradwire.pt", "ddp.pt")]
    ours, theirs = (torch.load(file, mmap=True) for file in files)
    torch.testing.assert_close(ours["model"], theirs["model"], rtol=1e-4, atol=tolerance)
    states = ours["optimizer"]["state"], theirs["optimizer"]["state"]
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)
    for file in files:
        file.unlink()
    return actual[:, 1], logs[1]


@pytest.mark.time_limit(400)
def test_the_cnn_follows_ddp(job):
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    _, log = compare(job, example("cnn.py"), steps=60, tolerance=1e-4)
    assert float(re.findall(r"test accuracy (\S+)", log)[-1]) > 0.7


@pytest.fixture
def distilgpt2():
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
    try:
        return snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    except OSError as error:
        pytest.skip(f"cannot download distilgpt2: {error}")


@pytest.mark.time_limit(800)
def test_distilgpt2_follows_ddp(job, distilgpt2):
    command = example("finetune.py", ROOT / "LICENSE", f"--model={distilgpt2}")
    losses, _ = compare(job, [*command, "--batch=1", "--context=24"], steps=4, tolerance=2e-5)
    assert losses.mean() < 7, "an untrained model has about 11"


@pytest.mark.time_limit(300)
def test_the_recommender_beats_the_mean_on_held_out_ratings(job):
    job.timeout *= 4
    log = job.train(example("recommend.py", "--epochs=1"), trainers=2, env=ONE_THREAD).log
    baseline, trained = map(float, re.findall(r"held-out RMSE ([\d.]+)", log))
    assert trained < 0.9 * baseline
    assert 8000 < int(re.findall(r"(\d+) films", log)[0]) < 9066, "evaluation made rows"
