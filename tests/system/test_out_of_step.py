"""A trainer that has jumped over steps has no say in hyperparameters until it is in step again."""

import signal

import pytest
from aftermath import CHUNK, CHUNK_SIZE
from harness import assert_mentions
from harness.reference import assert_same
from harness.tables import spread_ids, write_batch

SIZE = 6 * CHUNK
START = "connect; " + "".join(
    f"declare {name} shape={SIZE} settings='lr=1 quorum=2'; init {name};" for name in "ab"
)


def overtaken(job, body, trainers=3):
    """The last two ranks take three steps of `a`. Ranks 0 and 1 then run `body` by themselves."""
    script = f"""
        {START}
        repeat 3; exchange a grad=1 rank={trainers - 2}|{trainers - 1}; end
        release led rank={trainers - 1}; await led
        await done rank=2|3; close rank=2|3; exit 0 rank=2|3
        {body}
        release done; close
    """
    return job.train(script, trainers=trainers, chunk_size=CHUNK_SIZE)


@pytest.mark.also_shm
@pytest.mark.parametrize("slower", [0, 1])
def test_a_trainer_that_finds_a_quorum_ahead_is_overruled_for_two_more_pushes(job, slower):
    body = f"""
        set a settings=lr=100,lr=2
        repeat 3; sleep 0.05 rank={slower}; exchange a grad=1; end; dump a
        exchange a grad=1 expect=MISMATCH
    """
    run = overtaken(job, body)
    assert_same(run.values("a"), -(3 + 3 * 2))
    assert_mentions(run.error().text, "lr=100", "lr=2")


def test_a_trainer_that_stays_further_on_in_one_tensor_is_overruled_in_all(job):
    body = """
        set a settings=lr=100,lr=2; set b settings=lr=100,lr=2
        repeat 5; exchange a grad=1; exchange b grad=1; end; dump a; dump b
    """
    run = overtaken(job, body)
    assert_same(run.values("a"), -(3 + 5 * 2))
    assert_same(run.values("b"), -5 * 2)


@pytest.mark.parametrize("slower", [0, 1])
def test_with_nobody_in_step_the_lowest_rank_decides(job, slower):
    body = f"set a settings=lr=2,lr=100; sleep 0.05 rank={slower}; exchange a grad=1; dump a"
    assert_same(overtaken(job, body, trainers=4).values("a"), -(3 + 2))


def wait_until_open(job, cluster, step):
    job.status_when(cluster.address, lambda status: step in str(status["waiting"]), step)


@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_pushes_that_were_queued_before_the_jump_are_overruled(job):
    """Rank 0 is stopped with six pushes queued. Its first counts, and its second is late."""
    script = """
        connect; declare w settings='lr=1 quorum=2'; init w
        push w grad=1 async=1 rank=0; set w settings=lr=100 rank=0
        repeat 5; push w grad=1 async=1 rank=0; end; attach queued; say queued
        await stopped rank=1; exchange w grad=1 rank=1; release begun rank=1; await begun rank=2
        repeat 3; exchange w grad=1 rank=1|2; end; say led; set w settings=lr=2 rank=1
        repeat 4; exchange w grad=1 rank=1; end; dump w rank=1
        wait expect=OK|LATE; release done rank=1; await done; close
    """
    cluster = job.start(script)
    sleeper, steady, _ = cluster.trainers
    sleeper.said("queued")
    wait_until_open(job, cluster, "step 0 of 'w'")
    sleeper.signal(signal.SIGSTOP)
    job.release("stopped")
    steady.said("led")
    sleeper.signal(signal.SIGCONT)
    cluster.wait()
    assert_same(steady.values("w"), -(4 + 4 * 2))


def test_a_decision_is_overruled_after_another_tensor_has_shown_the_overtaking(job):
    script = """
        connect; declare a settings='lr=1 quorum=2'; init a; declare w; init w
        repeat 3; exchange a rank=1|2; end; release led rank=1; await led; pull a
        stage w; set w settings=lr=100,lr=2,lr=2; sleep 0.05 rank=1|2; apply w; dump w; close
    """
    assert_same(job.train(script).values("w"), -6)


@pytest.mark.parametrize("kind", ["dense", "table"])
def test_a_joining_replacement_is_overruled(job, kind):
    """It is rank 0, and pushes first."""
    write_batch(job, "batch", spread_ids(50), [[1]] * 50)
    start, push, read = {
        "dense": (f"declare w shape={SIZE}; init w", "exchange w grad=1", "dump w"),
        "table": (
            "declare w table=1 shape=1 settings='lr=1 init=zeros'",
            "push_rows w",
            "peek_rows w as=w",
        ),
    }[kind]
    founders = f"""
        connect; {start}; {push}; barrier; raise KILL rank=0; await joined
        set w settings=lr=2; {push}; {read}; close
    """
    settings = {"rejoin_wait": "60s", "dead_after": job.dead_after, "chunk_size": CHUNK_SIZE}
    cluster = job.start(founders, trainers=2, **settings)
    cluster.trainers[0].wait(-signal.SIGKILL)
    job.status_when(cluster.address, lambda s: s["trainers"][0]["state"] == "dead", "the death")
    replacement = f"connect; {start}; set w settings=lr=100; {push}; close"
    cluster.trainers[0] = job.trainer(cluster.address, 0, replacement)
    wait_until_open(job, cluster, "step 1 of 'w'")
    job.release("joined")
    assert_same(cluster.wait().trainers[1].values("w"), -(1 + 2))
