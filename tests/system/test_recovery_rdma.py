"""Queue pairs, devices and ports that fail in the middle of a job."""

import re
import subprocess

import pytest
from aftermath import CHUNK, CHUNK_SIZE, injected
from harness import Cluster, assert_mentions
from harness.hosts import SPARE_ADDRESS, UNPLUG_SPARE
from harness.reference import assert_same, descend

pytestmark = pytest.mark.rdma_only

COUNT, STEPS = 4 * CHUNK + 100, 24
RANKS = range(2)
SCRIPT = f"""
    connect; declare w shape={COUNT} memory=plain,alloc; init w
    say ready; await start
    repeat {STEPS}; say stepping round=2; await faulted round={STEPS - 2}; exchange w grad=vary; end
    dump w; await checked; close
"""


def run(command):
    subprocess.run(command.split(), check=True)


def start(job, transport, *, server_faults=None, faults=None, listen="127.0.0.1:0", **settings):
    job.settings["transport"] = transport
    coordinator = job.coordinator(1, len(RANKS), chunk_size=CHUNK_SIZE, **settings)
    server = job.server(coordinator.address, listen, faults=server_faults)
    trainers = [job.trainer(coordinator.address, rank, SCRIPT, faults=faults) for rank in RANKS]
    return Cluster(coordinator, [server], trainers)


def wait_for_transport(job, cluster, name):
    job.status_when(
        cluster.address,
        lambda status: all(trainer["transport"] == name for trainer in status["trainers"]),
        f"every trainer to be on {name}",
    )


def finish_on(job, cluster, transport):
    job.release("start")
    job.release("faulted")
    for trainer in cluster.trainers:
        assert_same(trainer.values("w"), descend(COUNT, STEPS, RANKS))
    wait_for_transport(job, cluster, transport)
    job.release("checked")
    cluster.wait()


def assert_warned_of_tcp(cluster):
    for trainer in cluster.trainers:
        assert re.search(r"warning: .*\btcp\b", trainer.log)


def step_on_the_spare_device(job, transport, **settings):
    cluster = start(job, transport, listen=f"{SPARE_ADDRESS}:0", **settings)
    cluster.servers[0].wait_for("rxe1")
    wait_for_transport(job, cluster, "rdma")
    job.release("start")
    cluster.trainers[0].said("stepping")
    return cluster


@pytest.mark.smoke
@pytest.mark.every_queue
def test_lanes_resume_on_rdma_after_queue_pair_errors(job):
    cluster = start(
        job, "rdma", faults="qp_error=0.03 seed=1", server_faults="qp_error=0.01 seed=1"
    )
    finish_on(job, cluster, "rdma")
    assert injected("qp_error", *cluster.trainers) and injected("qp_error", *cluster.servers)


def test_a_chain_that_is_posted_in_part_counts_once(job):
    cluster = start(job, "rdma", faults="partial_post=0.15 seed=1")
    finish_on(job, cluster, "rdma")
    assert injected("partial_post", *cluster.trainers)


@pytest.mark.smoke
def test_auto_resumes_over_tcp_after_a_queue_pair_error(job):
    cluster = start(job, "auto", faults="qp_error=0.03")
    finish_on(job, cluster, "tcp")
    assert [injected("qp_error", trainer) for trainer in cluster.trainers] == [1, 1]
    assert_warned_of_tcp(cluster)


def test_auto_resumes_over_tcp_after_a_fatal_device_event(job):
    cluster = start(job, "auto", faults="device_fatal_after=10")
    finish_on(job, cluster, "tcp")
    assert injected("device_fatal_after", *cluster.trainers) == len(RANKS)
    assert_warned_of_tcp(cluster)


def test_a_job_that_names_rdma_fails_when_a_servers_device_does(job):
    cluster = start(job, "rdma", server_faults="device_fatal_after=20")
    job.release("start")
    job.release("faulted")
    for trainer in cluster.wait(1).trainers:
        assert_mentions(trainer.error().text, "server 0", "transport=rdma", "catastrophic")


def test_auto_resumes_over_tcp_when_the_port_goes_down(spare_device, job):
    cluster = step_on_the_spare_device(job, "auto")
    run(UNPLUG_SPARE)
    finish_on(job, cluster, "tcp")
    assert_warned_of_tcp(cluster)


def test_auto_resumes_over_tcp_when_the_device_vanishes(spare_device, job):
    """Soft-RoCE finishes removing a device only once every process has closed it."""
    cluster = step_on_the_spare_device(job, "auto")
    removal = job.spawn("rdma", ["rdma", "link", "delete", "rxe1"])
    wait_for_transport(job, cluster, "tcp")
    finish_on(job, cluster, "tcp")
    assert_warned_of_tcp(cluster)
    removal.wait()


def test_a_job_that_names_rdma_fails_when_the_port_stays_down(spare_device, job):
    cluster = step_on_the_spare_device(job, "rdma", dead_after=job.dead_after, lane_timeout=1)
    run(UNPLUG_SPARE)
    job.release("faulted")
    for trainer in cluster.wait(1).trainers:
        assert_mentions(trainer.error().text, "server 0")
        assert not trainer.reports("dump")
