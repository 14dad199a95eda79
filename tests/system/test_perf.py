"""The benchmarks work, at sizes too small to mean anything."""

import json

import pytest
from harness import assert_mentions


def perf(job, *words, **settings):
    settings.setdefault("breakdown", False if words[0] == "step" else None)
    return json.loads(job.gradwire("perf", *words, "--json", **settings).wait().stdout)


@pytest.mark.also_rdma
@pytest.mark.also_shm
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
def test_step_splits_its_time_and_watches_the_servers(job):
    result = perf(job, "step", size="4MiB", iters=5, breakdown=True, dead_after=3 * job.dead_after)
    breakdown, server = result["breakdown"], result["server"]
    assert list(breakdown["seconds"]) == ["wire", "accumulate", "update", "waiting"]
    assert breakdown["bottleneck"] in breakdown["seconds"]
    assert min(breakdown["seconds"].values()) >= 0
    assert min(breakdown["cpu_seconds"][part] for part in ("wire", "update", "trainers")) > 0
    assert server["bytes_per_parameter"] == pytest.approx(server["peak_bytes"] / 2**20, rel=1e-4)
    assert server["bytes_per_parameter"] > 12
    assert server["idle_cpu_share"] > 0


@pytest.mark.tcp_only
def test_step_takes_two_phases_ordinary_memory_and_tensor_settings(job):
    more = "momentum=0.9 wire=bf16"
    options = {"two_phase": True, "memory": "ordinary", "tensor_settings": more}
    result = perf(job, "step", size="300KiB", tensors=3, iters=3, rule="sgd", **options)
    assert result["checked"] and result["two_phase"]
    assert (result["settings"], result["memory"]) == (f"rule=sgd {more}", "ordinary")


@pytest.mark.tcp_only
def test_step_names_a_setting_that_its_check_does_not_cover(job):
    step = job.gradwire("perf", "step", size="4KiB", rule="sgd", tensor_settings="clip_norm=1")
    assert_mentions(step.wait(1).log, "does not cover clip_norm", "-c 0")


@pytest.mark.tcp_only
def test_step_fails_on_wrong_values(job):
    """A restored tensor does not start from the zeros that the check assumes."""
    perf(job, "step", size="4KiB", iters=2, checkpoint="saves")
    restore = {"restore": "saves", "restore_partial": True}
    wrong = job.gradwire("perf", "step", size="4KiB", breakdown=False, **restore).wait(1)
    assert_mentions(wrong.log, "1024 of 1024 values are wrong")
    assert not perf(job, "step", "-c", "0", size="4KiB", **restore)["checked"]
    sweep = job.gradwire("perf", "step", "-b4K", "-e4K", **restore).wait(1)
    assert_mentions(sweep.stdout, "Out of bounds values : 2048 FAILED")


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("model", "tensors", "parameters"),
    [("resnet50", 161, 25_557_032), ("bert-base", 199, 109_482_240), ("gpt2", 148, 124_439_808)],
)
def test_a_model_has_its_published_totals(job, model, tensors, parameters):
    lengths = perf(job, "step", "--list", model=model)
    assert (len(lengths), sum(lengths)) == (tensors, parameters)
    assert perf(job, "step", "--list", "--flat", model=model) == [parameters]


@pytest.mark.tcp_only
def test_a_sweep_prints_the_columns_of_nccl_tests(job):
    words = "-b 8 -e 512K -f 256 -n 3 -w 1 -g 1 -d bfloat16 -J sweep.json --trainers 3"
    lines = job.gradwire("perf", "step", *words.split()).wait().stdout.splitlines()
    heading = "size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
    assert heading.split() in [line.split()[1:] for line in lines]
    rows = [line.split() for line in lines if not line.startswith("#")]
    assert [row[:3] for row in rows] == [
        [str(n), str(n // 2), "bfloat16"] for n in (8, 2048, 2**19)
    ]
    assert {(row[8], row[12]) for row in rows} == {("0", "0")}
    last = json.loads((job.directory / "sweep.json").read_text())["sweep"][-1]["in_place"]
    assert last["alg_bw"] == pytest.approx(2**19 / last["time"] / 1e3, rel=1e-4)
    assert last["bus_bw"] == pytest.approx(last["alg_bw"] * 4 / 3, rel=1e-4)


@pytest.mark.tcp_only
@pytest.mark.parametrize("victim", ["trainer", "server"])
def test_recovery_times_both_kinds_of_death(job, victim):
    result = perf(job, "recovery", rounds=1, victim=victim, dead_after=job.dead_after)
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
        ("step --model gpt2 --size 1M", "only one"),
        ("step -b 64M", "-e"),
        ("step -g 8", "--trainers"),
        ("step --tensor-settings momentum=0.9", "momentum"),
        ("recovery --min-trainers 3", "--min-trainers"),
        ("kernels --size 1KiB", "256"),
    ],
)
def test_a_wrong_option_is_wrong_usage(job, words, named):
    assert_mentions(job.gradwire("perf", *words.split()).wait(2).log, named)
