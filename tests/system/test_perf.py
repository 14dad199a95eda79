"""The benchmarks work, at sizes too small to mean anything."""

import json

import pytest
from harness import assert_mentions


def perf(job, *words, **settings):
    return json.loads(job.gradwire("perf", *words, "--json", **settings).wait().stdout)


@pytest.mark.parametrize(
    ("rule", "dtype"), [("adam", "fp32"), pytest.param("sgd", "bf16", marks=pytest.mark.tcp_only)]
)
def test_step_names_its_transport_and_counts_pushes_and_pulls(job, rule, dtype):
    result = perf(job, "step", size="600KiB", tensors=7, iters=4, servers=2, rule=rule, dtype=dtype)
    assert result["transport"] == job.transport
    assert result["step_seconds"]["count"] == 4
    bits = 2 * result["trainers"] * 600 * 1024 * 8
    rate = bits / result["step_seconds"]["median"] / 1e9
    assert result["payload_gbps"] == pytest.approx(rate, rel=1e-4)


@pytest.mark.tcp_only
def test_step_goes_on_until_its_checkpoint_is_committed(job):
    result = perf(job, "step", size="1MiB", iters=2, checkpoint="saves")
    assert result["checkpoint"]["seconds"] >= result["checkpoint"]["step_seconds"]["max"] > 0
    job.gradwire("checkpoint", "verify", "saves").wait()


@pytest.mark.tcp_only
def test_recovery_times_both_kinds_of_death(job):
    result = perf(job, "recovery", rounds=1, dead_after=job.dead_after)
    assert result["silent_seconds"]["min"] > job.dead_after / 2
    assert result["exit_seconds"]["count"] == 1
    assert not job.living()


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("step --rule adom", "adagrad"),
        ("step --sise 1MiB", "--sise"),
        ("step --size 8 --tensors 3", "--size"),
        ("step --iters", "--iters"),
        ("recovery --min-trainers 3", "--min-trainers"),
        ("kernels --size 1KiB", "256"),
    ],
)
def test_a_wrong_option_is_wrong_usage(job, words, named):
    assert_mentions(job.gradwire("perf", *words.split()).wait(2).log, named)
