"""Buffers on GPUs and NPUs, staged through the host. The cases are in tests/device/trainer."""

import signal
import sys
from pathlib import Path

import pytest
from devices import SETTINGS, command, doctor, passes, paths, with_driver
from harness import assert_mentions

pytestmark = pytest.mark.tcp_only
either_driver = pytest.mark.parametrize("fake", ["cuda", "ascend"])
TEST_GPU = Path(__file__).parents[2] / "tools" / "test-gpu"


@pytest.mark.also_tsan
@pytest.mark.parametrize("fake", ["cuda", "ascend", "old_ascend"])
def test_any_buffer_may_be_device_memory(job, fake):
    run = passes(job, fake, "buffers state two_phases reallocated")
    (path,) = paths(run)
    assert_mentions(path, f"{fake.removeprefix('old_')}:0 staged: ")


@pytest.mark.also_tsan
@either_driver
def test_requests_wait_for_the_work_on_their_stream(job, fake):
    passes(job, fake, "producer consumer order")


@pytest.mark.also_shm
@either_driver
def test_a_nan_on_a_device_changes_nothing_whatever_memory_the_other_ranks_use(job, fake):
    passes(job, fake, "nonfinite mixed_memory")


@pytest.mark.also_tsan
@either_driver
def test_one_process_uses_two_devices(job, fake):
    run = passes(job, fake, "two_devices")
    assert [path.split()[0] for path in paths(run)] == [f"{fake}:0", f"{fake}:1"]


def test_cuda_has_more_kinds_of_memory_and_of_stream(job):
    passes(job, "cuda", "managed remapped per_thread_stream foreign_stream capture")


@either_driver
def test_a_short_buffer_or_a_wrong_stream_is_refused(job, fake):
    passes(job, fake, "misuse")


@pytest.mark.also_tsan
@either_driver
def test_closing_gives_the_driver_everything_back(job, fake):
    passes(job, fake, "tidy")


def test_device_memory_is_staged_over_shared_memory(job):
    run = passes(job, "cuda", "buffers state steps", transport="shm")
    assert paths(run) == ["cuda:0 staged: the transport is shm"]


def test_two_chunks_of_staging_are_enough(job):
    passes(job, "cuda", "steps buffers", device_staging=128, engines=2)


@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.parametrize("streams", [1, 3])
def test_staged_steps_survive_broken_lanes(job, streams):
    options = {"device_staging": "128KiB", "streams": streams, "faults": "lane_reset=0.01 seed=3"}
    run = passes(job, "cuda", "steps", **options)
    assert run.log.count("injecting lane_reset") >= 10


@pytest.mark.parametrize("case", ["long_kernel", "locked_driver", "slow_uploads"])
def test_a_slow_device_is_neither_a_death_nor_a_broken_lane(job, case):
    patience = {"DEVICE_TEST_PATIENCE": 3 * job.dead_after}
    options = {"dead_after": job.dead_after, "log_level": "debug"}
    run = passes(job, "cuda", case, trainers=1, env=patience, **options)
    assert run.log.count("redialling server") <= 2  # one for each, as it ends


@pytest.mark.parametrize("lane", [{"streams": 3}, {"tls": True}, {"transport": "shm"}], ids=str)
def test_a_slow_device_holds_back_every_kind_of_lane(job, lane):
    passes(job, "cuda", "slow_uploads", trainers=1, **lane)


def fail_in_a_job(job, fake, case, trainers=2, **settings):
    """With no launcher, which would end the survivors at the first failure."""
    cluster = job.start(None, trainers=trainers, ranks=[], **SETTINGS, **settings)
    line, env = command(job, fake, case), with_driver(job, fake)
    ranks = [job.trainer(cluster.address, rank, line, env=env) for rank in range(trainers)]
    assert all(f"passed {case}" in rank.wait().log for rank in ranks)
    return [rank.wait_for("was told: (.*)")[1] for rank in ranks]


@pytest.mark.also_tsan
@pytest.mark.parametrize(
    ("fake", "case", "parts"),
    [
        ("cuda", "failed_copy", ["cuda:0", "illegal memory access", "nvidia-smi"]),
        ("cuda", "failed_kernel", ["stream on cuda:0", "illegal memory access"]),
        ("ascend", "failed_copy", ["ascend:0", "AscendCL error 507015", "npu-smi"]),
    ],
)
def test_a_failed_device_is_everyones_first_cause(job, fake, case, parts):
    victim, other = fail_in_a_job(job, fake, case)
    assert_mentions(victim, *parts)
    assert_mentions(other, "rank 0", victim)


@pytest.mark.also_tsan
@pytest.mark.also_shm
def test_a_failed_request_keeps_its_buffer_until_the_copies_have_ended(job):
    assert_mentions(fail_in_a_job(job, "cuda", "failed_job")[0], "rank 1")


def test_a_stream_that_never_ends_fails_at_step_timeout(job):
    (told,) = fail_in_a_job(job, "cuda", "stuck", trainers=1, step_timeout=job.dead_after)
    assert_mentions(told, "the stream of 'w1' on cuda:0", "step_timeout")


def test_naming_the_direct_path_makes_staging_an_error(job):
    run = passes(job, "cuda", "refused", device_path="direct")
    assert_mentions(
        run.log, f"device_path=direct does not work on cuda:0: the transport is {job.transport}"
    )


def test_status_and_doctor_show_each_trainers_path(job):
    cluster = job.start(None, trainers=2, ranks=[], **SETTINGS)
    line, env = command(job, "cuda", "two_devices linger"), with_driver(job, "cuda")
    for rank, path in enumerate(["auto", "staged"]):
        cluster.trainers.append(job.trainer(cluster.address, rank, line, env=env, device_path=path))
    status = job.status_when(
        cluster.address, lambda s: all(len(t["devices"]) == 2 for t in s["trainers"]), "the paths"
    )
    staged = {"path": "staged", "paths": ["staged"]}
    assert [trainer["devices"][1] for trainer in status["trainers"]] == [
        {"device": "cuda:1", **staged, "reason": f"the transport is {job.transport}"},
        {"device": "cuda:1", **staged, "reason": "device_path=staged"},
    ]
    text = job.gradwire("status", coordinator=cluster.address).wait().stdout
    assert_mentions(text, f"cuda:0, staged (the transport is {job.transport})")
    findings = [row["finding"] for row in doctor(job, coordinator=cluster.address)["job"]]
    assert "rank 1 has cuda:0 staged: device_path=staged" in findings
    job.release("go")
    cluster.wait()
    (unreachable,) = doctor(job, status=1, coordinator=cluster.address)["job"]
    assert unreachable["result"] == "failed"


@either_driver
def test_doctor_tries_each_device(job, fake):
    checks = doctor(job, fake)
    assert_mentions(checks[fake][0]["finding"], "2 devices")
    assert {"rdma", "locked-memory"} < checks.keys()
    ours = [row for row in checks["device-path"] if row["finding"].startswith(fake)]
    assert [row["finding"].split(": ")[0] for row in ours] == [f"{fake}:{n} staged" for n in (0, 1)]
    direct = doctor(job, fake, status=1, device_path="direct")["device-path"]
    assert {row["result"] for row in direct} == {"failed"}


def test_doctor_says_what_is_absent_and_what_to_do(job):
    env = with_driver(job, "cuda", FAKE_DEVICE_ABSENT=1)
    text = job.gradwire("doctor", env=env).wait().stdout
    assert_mentions(text, "CUDA 13.0 finds no device", "fix: if there is one, make it visible")


@pytest.mark.unsanitized
def test_the_command_for_real_gpus_runs_from_a_pack(job):
    pack = job.directory / "pack"
    job.spawn("pack", [TEST_GPU, "--build", job.setup.build, "--pack", pack]).wait()
    (pack / "bin" / "cuda_regression").unlink(missing_ok=True)  # no fake can run a kernel
    moved = pack.rename(job.directory / "moved")
    env = with_driver(job, "cuda", DEVICE_TEST_PATIENCE=0.1)
    run = job.spawn("test-gpu", [moved / "test-gpu"], env=env)
    assert_mentions(run.wait(timeout=100).log, "passed   remapped", "passed   abort", " 0 failed")
    env = with_driver(job, "cuda", FAKE_DEVICE_ABSENT=1)
    assert_mentions(job.spawn("test-gpu", [moved / "test-gpu"], env=env).wait(1).log, "no device")


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("misdeed", "fate"),
    [
        ("c.string_at(memory, 1)", signal.SIGSEGV),
        (
            "fake.fake_device_peer_window(memory, True); c.memset(memory, 1, 4);"
            "fake.fake_device_download(c.create_string_buffer(4), memory, c.c_size_t(4))",
            signal.SIGABRT,
        ),
    ],
    ids=["touched by the CPU", "not flushed"],
)
def test_the_fake_driver_is_strict(job, misdeed, fate):
    code = f"""import ctypes as c
fake = c.CDLL("libcuda.so.1"); fake.fake_device_alloc.restype = c.c_void_p
memory = c.c_void_p(fake.fake_device_alloc(0, c.c_size_t(64)))
assert fake.cuStreamSynchronize(None) == 201
{misdeed}"""
    shell = ["sh", "-c", 'ulimit -c 0; "$@"; exit $?', "sh"]
    job.spawn("fake", [sys.executable, "-c", code], env=with_driver(job, "cuda"), wrap=shell).wait(
        128 + fate
    )


def test_a_host_only_job_has_no_device_path(job):
    script = "connect; declare w shape=1000; init w; exchange w; say done; await go; close"
    run = job.start(script, trainers=1)
    run.trainers[0].said("done")
    assert job.status(run.address)["trainers"][0]["devices"] == []
    job.release("go")
    assert not paths(run.wait().trainers[0])
