"""Choosing a transport on a host that has no RDMA device."""

import pytest
from harness import assert_mentions
from harness.hosts import Host
from harness.reference import assert_same

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]


@pytest.fixture
def without_rdma(job):
    host = Host(job, "plain")
    host.shell("mount -t tmpfs tmpfs /sys/class")
    return host.wrap


def test_auto_says_once_why_it_uses_tcp_and_does_not_warn(job, without_rdma):
    script = "connect; declare w; init w; exchange w; dump w; close"
    run = job.train(script, transport="auto", engines=2, wrap=without_rdma)
    assert_same(run.values("w"), -3)
    for rank in range(3):
        (line,) = [line for line in run.log.splitlines() if f"rank {rank}: using tcp" in line]
        assert_mentions(line, "no RDMA device")
    assert "warning" not in run.log


def test_a_server_that_must_use_rdma_fails_without_a_device(job, without_rdma):
    server = job.coordinator(1, 1, role="server", transport="rdma", wrap=without_rdma)
    assert_mentions(server.wait(1).log, "error", "no RDMA device")


def test_a_trainer_that_must_use_rdma_fails_without_a_device(job, without_rdma):
    address = job.coordinator(1, 1, role="server", wrap=without_rdma).address
    script = "connect expect=TRANSPORT"
    trainer = job.trainer(address, 0, script, transport="rdma", wrap=without_rdma).wait()
    assert_mentions(trainer.error().text, "no RDMA device")
