"""Servers that join a running job, and `gradwire scale --drain`."""

import mixed
import pytest
from aftermath import CHUNK, CHUNK_SIZE
from harness import assert_mentions
from harness.reference import assert_same, descend


def drain(job, address, server):
    return job.gradwire("scale", "--drain", server, coordinator=address)


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.parametrize("replicas", [pytest.param(1, marks=pytest.mark.tcp_only), 2])
def test_growing_to_four_servers_and_shrinking_to_one_leaves_the_bits(job, replicas):
    cluster = job.start(mixed.script(job), replicas=replicas, **mixed.SETTINGS)
    mixed.in_phase(cluster, 0)
    cluster.servers += [job.server(cluster.address) for _ in range(2)]
    job.release("go0")
    status = mixed.settled(job, cluster.address, servers=4)
    assert all(abs(server["backups"] - 1024 * (replicas - 1)) < 8 for server in status["servers"])
    job.release("go1")
    leaving = [cluster.servers[0].address, cluster.servers[1].address, cluster.servers[3].address]
    for process in [drain(job, cluster.address, address) for address in leaving]:
        assert_mentions(process.wait().stdout, "is drained")
    for index in (0, 1, 3):
        cluster.servers[index].wait()
    mixed.finish(job, cluster.trainers)
    cluster.wait()


def idle_job(job, size, **settings):
    script = f"""
        connect; declare w shape={size}; init w; exchange w grad=vary; say idle; await resized
        exchange w grad=vary; dump w; close
    """
    cluster = job.start(script, chunk_size=CHUNK_SIZE, **settings)
    for trainer in cluster.trainers:
        trainer.said("idle")
    return cluster


def assert_trains_on(job, cluster, size):
    job.release("resized")
    for trainer in cluster.trainers:
        assert_same(trainer.wait().values("w"), descend(size, 2))


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_only_the_new_servers_share_moves(job):
    size = 1024 * CHUNK
    cluster = idle_job(job, size, servers=3)
    job.server(cluster.address)
    mixed.settled(job, cluster.address, servers=4)

    def copied(status):
        return sum(server["bytes_copied"] for server in status["servers"])

    def is_reported(status):
        return copied(status) >= status["servers"][3]["model_bytes"] >= 0.9 * size

    assert copied(job.status_when(cluster.address, is_reported, "reports")) < 1.1 * size
    assert_trains_on(job, cluster, size)


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_drain_that_does_not_fit_is_called_off_and_loses_nothing(job):
    size = 1024 * CHUNK
    script = f"""
        connect; declare w shape={size}; init w; exchange w grad=vary; say idle; await resized
        exchange w grad=vary; dump w; close
    """
    coordinator = job.coordinator(chunk_size=CHUNK_SIZE)
    servers = [job.server(coordinator.address, max_memory="12MiB") for _ in range(2)]
    trainers = [job.trainer(coordinator.address, rank, script) for rank in range(3)]
    trainers[0].said("idle")
    refusal = drain(job, coordinator.address, servers[0].address).wait(1)
    assert_mentions(refusal.log, "called off", f"pid {servers[1].pid}", "max_memory=12 MiB")
    job.release("resized")
    for trainer in trainers:
        assert_same(trainer.wait().values("w"), descend(size, 2))


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_drained_server_that_hosts_the_coordinator_stays_for_that(job):
    cluster = idle_job(job, 9 * CHUNK, embedded=True)
    for name, why in [("7", "no server '7'"), ("nowhere:1", "as `gradwire status` shows")]:
        assert_mentions(drain(job, cluster.address, name).wait(1).log, why)
    assert_mentions(job.gradwire("scale", coordinator=cluster.address).wait(2).log, "--drain")
    drained = job.gradwire("scale", "--drain=0", coordinator=cluster.address).wait()
    assert_mentions(drained.stdout, "still hosts the coordinator", "leave it running")
    cluster.coordinator.wait_for("stays as the coordinator")
    assert_mentions(drain(job, cluster.address, "0").wait().stdout, "already")
    assert_mentions(drain(job, cluster.address, "1").wait(1).log, "is the last")
    assert_trains_on(job, cluster, 9 * CHUNK)
    cluster.wait()


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_with_etcd_the_coordinators_server_can_be_drained_and_leave(job, etcd):
    cluster = idle_job(job, 9 * CHUNK, embedded=True, etcd=etcd.url, dead_after=3 * job.dead_after)
    assert_mentions(drain(job, cluster.address, "0").wait().stdout, "has left the job")
    cluster.servers[0].wait()
    assert_trains_on(job, cluster, 9 * CHUNK)
    cluster.servers[1].wait()


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_new_server_outwaits_a_slow_checkpoint_whatever_its_join_timeout(job, tmp_path):
    script = """
        connect; declare w shape=100; init w; exchange w
        checkpoint_start; say saving; checkpoint_wait; say saved; await joined; close
    """
    first = job.coordinator(1, 1, checkpoint_dir=tmp_path / "saves", dead_after=job.dead_after)
    job.server(first.address, faults="checkpoint_delay=4s")
    trainer = job.trainer(first.address, 0, script)
    trainer.said("saving")

    newcomer = job.server(first.address, join_timeout=2)
    newcomer.wait_for("once it has written a checkpoint")
    trainer.said("saved")
    first.wait_for("will take its share")
    assert first.log.index("saved step 1") < first.log.index("will take its share")
