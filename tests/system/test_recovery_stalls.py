"""Members that are alive but slow."""

import re

import pytest
from aftermath import CHUNK, CHUNK_SIZE, chunks, peak_memory
from harness import Cluster, assert_mentions
from harness.reference import assert_same, descend, mean

MIB = 1 << 20
LANE_COST = {"tcp": 128 << 10, "rdma": 128 << 10, "shm": MIB + (128 << 10)}
SLACK = 4 * MIB  # memory arrives in huge pages
COUNT = 3 * CHUNK + 1


def test_a_trainer_that_never_pushes_is_warned_of_and_then_ends_the_job(job):
    cluster = job.start(
        """
        connect; declare w name=encoder.weight; init w; exchange w
        await failed rank=1
        exchange w expect=TIMEOUT
        abort done
        """,
        dead_after=job.dead_after,
        step_timeout=3 * job.dead_after,
    )
    cluster.trainers[0].error()
    job.release("failed")
    for trainer in cluster.trainers:
        assert_mentions(trainer.wait().error().text, "rank 1", "encoder.weight", "step_timeout")
    warning = re.search(r"warning: (.*encoder\.weight.*)", cluster.coordinator.wait(1).log)[1]
    assert re.findall(r"rank \d+", warning) == ["rank 1"]


def test_a_barrier_that_a_trainer_never_reaches_ends_the_job(job):
    cluster = job.start(
        "connect; await failed rank=2; barrier expect=TIMEOUT; abort done",
        step_timeout=job.dead_after,
    )
    assert_mentions(cluster.trainers[0].wait().error().text, "rank 2", "barrier", "step_timeout")


@pytest.mark.also_tsan
def test_status_says_whom_a_stuck_step_waits_for(job):
    cluster = job.start(
        """
        connect; declare w name=encoder.weight; init w
        await seen rank=0|2
        exchange w; dump w; await stepped; close
        """,
        dead_after=3 * job.dead_after,
    )
    status = job.status_when(
        cluster.address,
        lambda status: any("step 0" in waiting["text"] for waiting in status["waiting"]),
        "the step to be stuck",
    )
    (waiting,) = status["waiting"]
    assert waiting["ranks"] == [0, 2]
    assert "encoder.weight" in waiting["text"]
    text = job.gradwire("status", coordinator=cluster.address).wait().stdout
    assert re.search(r"encoder\.weight.*rank 0.*rank 2", text)

    job.release("seen")
    assert_same(cluster.trainers[1].values("w"), -3)
    job.status_when(cluster.address, lambda status: not status["waiting"], "the wait to end")
    job.release("stepped")
    cluster.wait()


@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_a_push_that_misses_its_quorum_is_dropped_counted_and_reported(job):
    cluster = job.start(
        f"""
        connect; declare w shape={COUNT}; init w
        exchange w grad=vary rank=0|2; release first rank=0; await first; pull w rank=1
        repeat 3 rank=0|1; exchange w grad=vary; end
        release ahead rank=0; await ahead
        exchange w grad=1000 rank=2 expect=LATE; dump w as=caught_up
        exchange w grad=vary rank=1|2; release done rank=1; await done
        pull w; dump w; await counted; close
        """,
        quorum=2,
        chunk_size=CHUNK_SIZE,
    )
    assert_mentions(cluster.trainers[2].error().text, "'w'", "quorum")
    job.status_when(
        cluster.address,
        lambda status: sum(server["late_pushes"] for server in status["servers"]) > 0,
        "the late push to be counted",
    )
    job.release("counted")
    cluster.wait()
    without_rank_2 = descend(COUNT, range(1, 4), ranks=(0, 1), start=-mean(COUNT, 0, ranks=(0, 2)))
    assert_same(cluster.trainers[2].values("caught_up"), without_rank_2)
    for trainer in cluster.trainers[1:]:
        assert_same(trainer.values("w"), without_rank_2 - mean(COUNT, 4, ranks=(1, 2)))


def memory_growth(job, cluster):
    """How far the one server's peak rises between the scripts' `say ready` and `say done`."""
    (server,) = cluster.servers
    for trainer in cluster.trainers:
        trainer.said("ready")
    before = peak_memory(server)
    job.release("start")
    for trainer in cluster.trainers:
        trainer.said("done")
    growth = peak_memory(server) - before
    job.release("measured")
    cluster.wait()
    return growth


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.unsanitized
def test_fast_trainers_wait_for_a_slow_server_instead_of_filling_its_memory(job):
    trainers, size, budget = job.size(64, 8), job.size(4, 2) * MIB, 2 * MIB
    script = f"""
        connect; declare w shape={size // 4} memory=plain; init w; barrier
        say ready; await start
        repeat 2; push w grad=1,2,6,3 async=1; end
        wait; pull w; dump w file=0; say done; await measured; close
    """
    coordinator = job.coordinator(servers=1, trainers=trainers)
    server = job.server(coordinator.address, budget=budget, faults="engine_delay=500us")
    ranks = [job.trainer(coordinator.address, rank, script) for rank in range(trainers)]
    growth = memory_growth(job, Cluster(coordinator, [server], ranks))
    accumulators, lanes = size, trainers * LANE_COST[job.transport]
    assert growth <= accumulators + budget + lanes + SLACK
    for trainer in ranks:
        dump = trainer.report("dump")
        assert float(dump.min) == float(dump.max) == -6


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.unsanitized
def test_slow_readers_get_whole_chunks_and_hold_no_more_than_the_budget(job):
    """Under quorum=1 rank 0 steps alone, and outdates each version that the others are reading."""
    readers, size, budget = job.size(16, 4), 2 * MIB, 1 * MIB
    script = f"""
        connect; declare w shape={size // 4}; init w; barrier
        say ready; await start
        repeat {job.size(100, 10)} rank=0; push w grad=1; end
        repeat 2; pull w; dump w; end
        say done; await measured; close
    """
    coordinator = job.coordinator(servers=1, trainers=1 + readers, quorum=1, chunk_size=CHUNK_SIZE)
    server = job.server(coordinator.address, budget=budget)
    ranks = [
        job.trainer(coordinator.address, rank, script, faults=f"read_delay={rank and 3}ms")
        for rank in range(1 + readers)
    ]
    growth = memory_growth(job, Cluster(coordinator, [server], ranks))
    assert growth <= budget + len(ranks) * LANE_COST[job.transport] + SLACK
    assert_same(ranks[0].values("w"), -job.size(100, 10))
    pulled = [chunk for rank in ranks[1:] for pull in rank.history("w") for chunk in chunks(pull)]
    assert all(chunk.min() == chunk.max() for chunk in pulled)
    assert len({chunk[0] for chunk in pulled}) > 1
