"""A coordinator's state and a site list that gradwire 0.3.0 wrote."""

import shutil
from pathlib import Path

import pytest
from harness import assert_mentions

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

SAMPLES = Path(__file__).parents[1] / "fixtures" / "release-0.3.0"
TOKEN = "sample-only-0123456789abcdef0123456789abcdef"  # of the jobs that wrote them


def contents(directory):
    return {file.name: file.read_bytes() for file in directory.glob("state-0*")}


def test_a_released_state_opens_and_then_gives_way_to_a_new_job(job):
    state = shutil.copytree(SAMPLES / "state", job.directory / "state")
    del job.settings["transport"], job.settings["shm"]  # the stored job has the defaults
    coordinator = job.coordinator(1, 1, dead_after="2s", state_dir=state)
    coordinator.wait_for("recovered a job")
    assert_mentions(coordinator.log, "members speak protocol 3", "coordinator of their release")
    tensors = job.status(coordinator.address)["tensors"]
    assert [tensor["name"] for tensor in tensors] == ["w", "items"]
    assert contents(state) == contents(SAMPLES / "state")

    server = job.server(coordinator.address)
    script = "connect; declare w shape=5; init w; exchange w; attach 'new'; barrier; dump w; close"
    assert job.trainer(coordinator.address, 0, script).wait().values("w").tolist() == [-1] * 5
    server.wait()
    assert_mentions(coordinator.wait().log, "a new job takes its place")
    assert not contents(state)


def test_a_released_site_list_admits_its_issued_token_and_not_its_withdrawn_one(job):
    sites = shutil.copytree(SAMPLES / "sites", job.directory / "sites")
    settings = {"mode": "rounds", "quorum": 1, "linger": True, "site_list": sites / "list"}
    hub = job.coordinator(1, 2, role="server", env={"GW_TOKEN": TOKEN}, **settings)

    def site(rank, script):
        return job.trainer(hub.address, None, script, token=None, token_file=sites / f"{rank}.txt")

    site(0, "connect; close").wait()
    assert "has been withdrawn" in site(1, "connect expect=REFUSED").error(status="REFUSED").text
