"""Connections that break or fall silent while every process lives."""

import pytest
from aftermath import CHUNK, CHUNK_SIZE, injected
from harness import assert_mentions
from harness.reference import assert_same, descend

COUNT = 2 * CHUNK + 100


def start_faulty(job, script, faults, **settings):
    """Each process draws its faults from a seed of its own."""
    seeds = (f"{faults} seed={seed}" for seed in range(6))
    coordinator = job.coordinator(chunk_size=CHUNK_SIZE, faults=next(seeds), **settings)
    for _ in range(2):
        job.server(coordinator.address, faults=next(seeds))
    return [job.trainer(coordinator.address, rank, script, faults=next(seeds)) for rank in range(3)]


def wait_for_all(job):
    for process in job.processes:
        process.wait(timeout=3 * job.timeout)


def exact_steps(job, steps, faults, **settings):
    trainers = start_faulty(
        job,
        f"""
        connect
        declare constant shape=100; declare varied shape={COUNT} memory=plain,alloc,register
        init constant; init varied
        repeat {steps}
            exchange constant async=1; exchange varied grad=vary in_place=0,1,1 async=1; wait
        end
        dump constant; dump varied; close
        """,
        faults,
        **settings,
    )
    wait_for_all(job)
    for trainer in trainers:
        assert_same(trainer.values("constant"), -3 * steps)
        assert_same(trainer.values("varied"), descend(COUNT, steps))
    return trainers


@pytest.mark.also_rdma
@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.every_queue
def test_every_push_counts_once_when_lanes_are_reset(job):
    trainers = exact_steps(job, job.size(1000, 40), f"lane_reset={job.size(0.002, 0.01)}")
    assert injected("lane_reset", *trainers) >= job.size(20, 2)
    assert injected("lane_reset", *job.processes[1:3]) >= job.size(20, 2)


@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_every_push_counts_once_when_lanes_fall_silent(job):
    chance = job.size(0.00018, 0.002)
    faults = f"lane_blackhole={chance} lane_reset={chance}"
    exact_steps(job, job.size(1000, 40), faults, dead_after=job.dead_after)
    assert injected("lane_blackhole", *job.processes) >= job.size(3, 1)


def test_declarations_barriers_and_state_survive_resets_of_every_connection(job):
    rounds = job.size(20, 4)
    trainers = start_faulty(
        job,
        f"""
        connect
        repeat {rounds}
            declare w shape={COUNT} settings='rule=sgd lr=1 momentum=0.5'; init w values=vary
            barrier
            write_state w state=master values=0 rank=1; barrier
            exchange w grad=vary; dump w; read_state w state=momentum_buffer
            drop w; barrier
        end
        close
        """,
        f"control_reset=0.02 lane_reset={job.size(0.01, 0.003)}",
        dead_after=job.size(15, 60),  # the coordinator waits this long for a goodbye that was reset
    )
    wait_for_all(job)
    for trainer in trainers:
        assert len(trainer.history("w")) == rounds
        assert_same(trainer.values("w"), descend(COUNT, 1))
        assert_same(-trainer.values("momentum_buffer"), descend(COUNT, 1))
    assert injected("control_reset", *job.processes) >= job.size(10, 2)


@pytest.mark.parametrize("fault", ["lane_reset", "lane_blackhole"])
@pytest.mark.tcp_only
def test_a_trainer_that_can_never_reach_a_server_gives_up_and_names_it(job, fault):
    script = "connect; declare w; init w; exchange w; close"
    cluster = job.start(script, servers=1, ranks=(0, 1), dead_after=job.dead_after, lane_timeout=1)
    cut_off = job.trainer(cluster.address, 2, script, faults=f"{fault}=1")
    assert_mentions(cut_off.wait(1).error().text, "server 0")
    for trainer in cluster.wait(1).trainers:
        assert trainer.error().status == "JOB"
        assert_mentions(trainer.error().text, "rank 2", "server 0")
