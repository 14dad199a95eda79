"""replicas=2: training goes on when a server dies."""

import signal

import mixed
import pytest
from aftermath import CHUNK, CHUNK_SIZE, injected
from harness import assert_mentions, eventually
from harness.hosts import Host
from harness.reference import assert_same, descend
from harness.tables import Workload


def start(job, servers=3, **settings):
    settings = {"replicas": 2, "dead_after": job.dead_after, **mixed.SETTINGS, **settings}
    return job.start(mixed.script(job), servers=servers, **settings)


@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.smoke
def test_a_killed_server_and_then_another_leave_the_bits_as_they_were(job):
    cluster = start(job)
    mixed.in_phase(cluster, 0)
    cluster.servers[0].signal(signal.SIGKILL)
    cluster.coordinator.wait_for(rf"pid {cluster.servers[0].pid}\).*its backups take over")
    job.release("go0")
    status = mixed.settled(job, cluster.address, servers=2)
    assert status["partitions_without_backup"] == 0
    job.release("go1")
    mixed.in_phase(cluster, 2)
    cluster.servers[2].signal(signal.SIGKILL)
    cluster.coordinator.wait_for("partitions have no backup")
    mixed.finish(job, cluster.trainers)
    cluster.servers[1].wait()
    cluster.coordinator.wait()


@pytest.mark.also_rdma
def test_a_paused_primary_that_wakes_after_the_failover_changes_nothing(job):
    cluster = start(job, servers=2)
    mixed.in_phase(cluster, 0)
    sleeper = cluster.servers[1]
    sleeper.signal(signal.SIGSTOP)
    job.release("go0")
    mixed.in_phase(cluster, 1)
    cluster.coordinator.wait_for("its backups take over")
    job.release("go1")
    sleeper.signal(signal.SIGCONT)
    assert_mentions(sleeper.wait(1).log, "this server was evicted", "silent for dead_after")
    mixed.finish(job, cluster.trainers)


@pytest.mark.tcp_only
@pytest.mark.no_shm
@pytest.mark.parametrize("replaced", [False, True])
def test_a_server_may_die_while_the_job_waits_for_its_trainers(job, replaced):
    def servers_are(*states):
        def check(status):
            return sorted(server["state"] for server in status["servers"]) == list(states)

        job.status_when(cluster.address, check, f"servers that are {states}")

    cluster = start(job, ranks=[])
    servers_are("live", "live", "live")
    cluster.servers[0].signal(signal.SIGKILL)
    servers_are("dead", "live", "live")
    if replaced:
        job.server(cluster.address)
        servers_are("live", "live", "live")
    script = mixed.script(job)
    trainers = [job.trainer(cluster.address, rank, script) for rank in range(3)]
    status = mixed.settled(job, cluster.address, servers=2 + replaced)
    assert status["partitions_without_backup"] == 0
    mixed.finish(job, trainers)
    cluster.coordinator.wait()


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.every_queue
def test_links_to_backups_can_break_at_any_moment(job):
    coordinator = job.coordinator(replicas=2, **mixed.SETTINGS)
    faults = [f"lane_reset={job.size(0.001, 0.002)} seed={seed}" for seed in range(2)]
    servers = [job.server(coordinator.address, faults=f, log_level="debug") for f in faults]
    script = mixed.script(job)
    trainers = [job.trainer(coordinator.address, rank, script) for rank in range(3)]
    mixed.finish(job, trainers)
    assert injected("lane_reset", *servers) >= 2
    for server in servers:
        assert_mentions(server.log, f"over {job.transport}")


@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_asynchronous_pushes_count_once_across_a_failover(job):
    steps, size = 40, 7 * CHUNK
    work = Workload(job, steps=steps)
    script = f"""
        connect; declare w shape={size}; init w
        declare t table=1 shape=5 settings='lr=1 init=zeros'
        repeat {steps}
            say stepping round=3; await killed round={steps - 5}
            exchange w in_place=1; push_rows t
        end
        barrier; pull w; dump w; peek_rows t batch=all as=t; close
    """
    settings = {"mode": "async", "staleness": 2, "chunk_size": CHUNK_SIZE}
    cluster = job.start(script, servers=3, replicas=2, dead_after=job.dead_after, **settings)
    cluster.trainers[1].said("stepping")
    cluster.servers[1].signal(signal.SIGKILL)
    job.release("killed")
    for trainer in cluster.trainers:
        assert_same(trainer.wait().values("w"), -9 * steps)
        assert_same(trainer.values("t"), 3 * work.descent().ravel())


@pytest.mark.tcp_only
def test_losing_both_copies_names_the_last_checkpoint_which_restores(job):
    size, saves = 9 * CHUNK, job.directory / "saves"
    script = f"""
        connect; declare w shape={size}; init w; await one_less
        repeat 2; exchange w grad=vary; end
        checkpoint rank=0; barrier; say saved; await killed
        exchange w expect=JOB; close expect=JOB
    """
    settings = {"chunk_size": CHUNK_SIZE, "dead_after": job.dead_after}
    cluster = job.start(script, servers=4, replicas=2, checkpoint_dir=saves, **settings)
    cluster.trainers[0].report("connected")
    cluster.servers[0].signal(signal.SIGKILL)
    job.release("one_less")
    cluster.trainers[0].said("saved")
    for server in cluster.servers[1:3]:
        server.signal(signal.SIGKILL)
    job.release("killed")
    last = saves / "step-0000000002"
    for trainer in cluster.trainers:
        assert_mentions(trainer.error().text, "had the only copy of", f"--restore {last}")
    cluster.coordinator.wait(1)

    script = f"connect; declare w shape={size}; init w; exchange w grad=vary; dump w; close"
    assert_same(job.train(script, restore=last, replicas=2).values("w"), descend(size, 3))


@pytest.mark.tcp_only
@pytest.mark.parametrize("restarts", [0, 1])
def test_run_carries_on_without_a_server_or_starts_another(job, restarts):
    run = job.run(mixed.script(job), replicas=2, restarts=restarts, **mixed.SETTINGS)
    run.said("phase 0")
    status = job.status(run.address)
    job.kill(status["servers"][1]["pid"])
    status = mixed.settled(job, run.address, servers=1 + restarts)
    assert [s["state"] for s in status["servers"]] == ["live", "dead", "live"][: 2 + restarts]
    mixed.finish(job, [run])
    assert_mentions(run.log, "was killed by SIGKILL; it is evicted")


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_backups_are_on_another_host_so_a_whole_host_may_die(job):
    near = Host(job, "near")
    far = Host(job, "far", beside=near)
    near.link(far, "cable", "10.9.0.1/24", "10.9.0.2/24")
    settings = {"replicas": 2, "dead_after": 2 * job.dead_after, **mixed.SETTINGS}
    coordinator = job.coordinator(4, listen="10.9.0.1:0", wrap=near.wrap, **settings)
    servers = [
        job.server(coordinator.address, listen=":0", wrap=host.wrap)
        for host in (near, far, near, far)
    ]
    script = mixed.script(job)
    trainers = [job.trainer(coordinator.address, r, script, wrap=near.wrap) for r in range(3)]
    trainers[0].said("phase 0")
    for server in servers[1::2]:
        server.signal(signal.SIGKILL)
    for server in servers[1::2]:
        coordinator.wait_for(rf"pid {server.pid}\).*evicted")
    mixed.finish(job, trainers)


def kill_the_coordinators_server(job, cluster, etcd):
    address = eventually(etcd.coordinator, "a coordinator", job.timeout)
    (host,) = [server for server in cluster.servers if server.address == address]
    host.signal(signal.SIGKILL)
    cluster.servers.remove(host)
    evicted = f"pid {host.pid}) was silent"
    eventually(lambda: any(evicted in s.log for s in cluster.servers), "a failover", job.timeout)


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_backups_that_status_reports_are_known_to_the_next_coordinator(job, etcd):
    """The trainers are idle, so nothing else makes the coordinator store its state."""
    cluster = start(job, servers=3, embedded=True, etcd=etcd.url, dead_after=4 * job.dead_after)
    mixed.in_phase(cluster, 0)
    cluster.servers.pop().signal(signal.SIGKILL)
    assert mixed.settled(job, cluster.address, servers=2)["partitions_without_backup"] == 0
    kill_the_coordinators_server(job, cluster, etcd)
    mixed.finish(job, cluster.trainers)


def test_with_etcd_the_server_that_hosts_the_coordinator_may_die_twice_over(job, etcd):
    cluster = start(job, embedded=True, etcd=etcd.url, dead_after=2 * job.dead_after)
    mixed.in_phase(cluster, 0)
    kill_the_coordinators_server(job, cluster, etcd)
    job.release("go0")
    address = cluster.servers[0].address
    cluster.servers.append(job.server(address))
    assert mixed.settled(job, address, servers=3)["partitions_without_backup"] == 0
    job.release("go1")
    mixed.in_phase(cluster, 2)
    kill_the_coordinators_server(job, cluster, etcd)
    mixed.finish(job, cluster.trainers)
    for server in cluster.servers:
        server.wait()
    assert not etcd.contents()
