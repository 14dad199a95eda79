"""The library as a guest in a trainer's process: its buffers after a failure, and its forks."""

import signal

import pytest
from aftermath import CHUNK, CHUNK_SIZE
from harness import assert_mentions
from harness.reference import assert_same, descend

COUNT = 64 * CHUNK
CANARY = 77


def reuse_after_failure(memory):
    """`wait` unmaps the gradients as it returns, and the values' buffer is put to other use."""
    return f"""
        connect; declare w shape={COUNT} memory={memory}; init w; say ready; await start
        exchange w async=1; exchange w async=1
        wait expect=OK|JOB; fill w values={CANARY}; say reused
        await quiet; dump w; abort done
    """


def assert_untouched(job, trainer):
    job.release("quiet")
    assert trainer.wait().error().status == "JOB"
    assert_same(trainer.values("w"), CANARY)


@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.smoke
@pytest.mark.parametrize("memory", ["plain", "register"])
def test_a_buffer_is_left_alone_once_a_failed_job_has_ended_its_pull(job, memory):
    others = f"connect; declare w shape={COUNT}; init w; push w; abort 'out of data'"
    cluster = job.start(others, trainers=2, ranks=[0], chunk_size=CHUNK_SIZE)
    script = reuse_after_failure(memory)
    reader = job.trainer(cluster.address, 1, script, faults="read_delay=5ms")
    job.release("start")
    reader.said("reused")
    for server in cluster.servers:
        server.wait(1)
    assert_untouched(job, reader)


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.parametrize("memory", ["plain", "register"])
def test_a_server_that_wakes_after_the_failure_cannot_reach_the_buffer(job, memory):
    coordinator = job.coordinator(1, 1, chunk_size=CHUNK_SIZE, dead_after=job.dead_after)
    server = job.server(coordinator.address)
    trainer = job.trainer(coordinator.address, 0, reuse_after_failure(memory))
    trainer.said("ready")
    server.signal(signal.SIGSTOP)
    job.release("start")
    trainer.said("reused")
    server.signal(signal.SIGCONT)
    server.wait(1)
    assert_untouched(job, trainer)


@pytest.mark.also_tsan
@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_forks_and_system_calls_between_and_during_steps_disturb_nothing(job):
    count, rounds = 3 * CHUNK + 7, job.size(20, 6)
    run = job.train(
        f"""
        connect; declare w shape={count} memory=plain,alloc,register; init w
        fork until=finished
        repeat {rounds}
            fork; system true
            exchange w grad=vary async=1; fork; wait
        end
        dump w; close; release finished
        """,
        chunk_size=CHUNK_SIZE,
    )
    assert len(run.history("w")) == 3
    assert_same(run.values("w"), descend(count, rounds))


@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_a_forked_child_does_not_hide_its_parents_death(job):
    cluster = job.start(
        """
        connect; declare w; init w; exchange w; barrier
        fork until=never rank=1; raise KILL rank=1
        exchange w expect=JOB; abort done
        """,
        dead_after=job.dead_after,
    )
    parent = cluster.trainers.pop(1).wait(-signal.SIGKILL)
    for process in (cluster.coordinator, *cluster.servers):
        process.wait(1)
    for trainer in cluster.trainers:
        assert_mentions(trainer.wait().error().text, "rank 1", f"pid {parent.pid}")
    assert len(job.living()) == 1
