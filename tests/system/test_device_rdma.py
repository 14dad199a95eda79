"""The direct path, through real verbs. Soft-RoCE has no dma-buf, so it is always peer memory."""

import re
import subprocess
from pathlib import Path

import pytest
from devices import doctor, passes, paths, start
from harness import assert_mentions

pytestmark = pytest.mark.rdma_only
SMALL = {"servers": 1, "trainers": 1, "device_staging": "256KiB"}


@pytest.mark.smoke
def test_the_nic_reaches_gpu_memory_itself(job):
    cases = "uncopied buffers state producer consumer remapped two_devices"
    run = passes(job, "cuda", cases, device_path="direct", **SMALL)
    assert [path.split(": ")[0] for path in paths(run)] == [
        "cuda:0 peer-memory",
        "cuda:1 peer-memory",
    ]
    assert_mentions(paths(run)[0], "no dma-buf: rxe0 refused it")


def test_freed_gpu_memory_loses_its_registration(job):
    run = start(job, "cuda", "reallocated managed linger", **SMALL)
    run.wait_for("lingering")
    regions = subprocess.check_output(["rdma", "resource", "show", "mr"], text=True)
    assert len(re.findall(rf"mrlen {7 * 16384}\b", regions)) == 1
    links = [fd for pid in job.living() for fd in Path(f"/proc/{pid}/fd").iterdir()]
    assert not [fd for fd in links if "fake-dma-buf" in str(fd.resolve())]
    job.release("go")
    assert paths(run.wait())[1] == "cuda:0 peer-memory and staged: managed memory can migrate"


def test_direct_steps_survive_broken_lanes(job):
    options = SMALL | {"transport": "auto", "faults": "lane_reset=0.005 seed=1"}
    run = passes(job, "cuda", "steps", **options)
    assert "injecting lane_reset" in run.log
    assert paths(run)[0].startswith("cuda:0 peer-memory")


def test_memory_that_the_nic_refuses_is_staged_in_bounded_memory(job):
    options = SMALL | {"env": {"FAKE_DEVICE_NO_PEER_MEMORY": 1}, "device_staging": "4MiB"}
    (path,) = paths(passes(job, "cuda", "two_phases slow_uploads", **options))
    assert_mentions(path, "cuda:0 staged: no dma-buf", "no peer memory", "load nvidia-peermem")


def test_a_gpu_that_cannot_flush_is_not_written_directly(job):
    run = passes(
        job, "cuda", "refused", env={"FAKE_DEVICE_NO_FLUSH": 1}, device_path="direct", **SMALL
    )
    assert_mentions(run.log, "needs a flush")


def test_an_npu_goes_direct_only_for_registered_buffers(job):
    run = passes(job, "ascend", "uncopied", device_path="direct", **SMALL)
    assert paths(run)[0].startswith("ascend:0 peer-memory")


def test_doctor_tries_the_direct_path(job):
    checks = doctor(job, "cuda", device_staging="1MiB")
    assert_mentions(checks["port"][0]["finding"], "port 1 of rxe0 is active")
    assert checks["device-path"][0]["finding"].startswith("cuda:0 peer-memory")
    little = [
        "prlimit",
        "--memlock=8388608",
        "setpriv",
        "--bounding-set=-ipc_lock",
        "--inh-caps=-ipc_lock",
    ]
    checks = doctor(job, "cuda", env={"FAKE_DEVICE_NO_PEER_MEMORY": 1}, wrap=little)
    assert_mentions(checks["device-path"][0]["fix"], "nvidia-peermem")
    assert_mentions(checks["locked-memory"][0]["fix"], "ulimit -l")
