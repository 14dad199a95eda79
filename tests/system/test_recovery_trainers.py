"""Trainers that die, stop and come back."""

import signal

import pytest
from aftermath import CHUNK, CHUNK_SIZE, explain
from harness import assert_mentions
from harness.reference import assert_same, descend, mean, pattern

CHUNKS = 8
COUNT = CHUNKS * CHUNK - 5
EVERYONE, SURVIVORS = (0, 1, 2), (0, 1)


def with_or_without_rank_2(step):
    return {ranks: mean(COUNT, step, ranks) for ranks in (EVERYONE, SURVIVORS)}


def assert_rank_2_was_lost_in(step, cluster):
    """Every chunk is whole in every step, and both survivors saw the same."""
    first, second = (trainer.history("w") for trainer in cluster.trainers[:2])
    for mine, theirs in zip(first, second, strict=True):
        assert_same(mine, theirs)
    steps = explain(first, with_or_without_rank_2)
    assert steps[:step] == [[EVERYONE] * CHUNKS] * step
    assert SURVIVORS in steps[step]
    assert {ranks for later in steps[step + 1 :] for ranks in later} == {SURVIVORS}


def start_without(job, script, rank, **settings):
    others = [other for other in EVERYONE if other != rank]
    return job.start(
        script, ranks=others, chunk_size=CHUNK_SIZE, dead_after=job.dead_after, **settings
    )


@pytest.mark.also_tsan
@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_training_goes_on_after_a_trainer_is_killed_in_a_push(job):
    script = f"""
        connect; declare w shape={COUNT}; init w; dump w
        repeat 6; exchange w grad=vary; dump w; end
        close
    """
    cluster = start_without(job, script, 2, min_trainers=2)
    victim = job.trainer(cluster.address, 2, script, faults=f"die_after_chunks={2 * CHUNKS + 4}")
    victim.wait(-signal.SIGKILL)
    cluster.wait()
    assert_rank_2_was_lost_in(2, cluster)
    assert f"pid {victim.pid}" in cluster.coordinator.log


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.parametrize("memory", ["plain", pytest.param("alloc", marks=pytest.mark.no_shm)])
def test_a_stopped_trainer_is_evicted_and_its_late_writes_change_nothing(job, memory):
    script = f"""
        connect; declare w shape={COUNT} memory={memory}; init w; dump w
        repeat 4; exchange w grad=vary; dump w; end
        say alone; await waking
        repeat 8; exchange w grad=vary; dump w; end
        await gone
        exchange w grad=vary; dump w; close
    """
    cluster = start_without(job, script, 2, min_trainers=2)
    victim = job.trainer(cluster.address, 2, script, faults=f"stop_after_chunks={2 * CHUNKS + 4}")
    cluster.trainers[0].said("alone")
    assert job.status(cluster.address)["trainers"][2]["state"] == "dead"
    job.release("waking")
    victim.signal(signal.SIGCONT)
    error = victim.wait(1).error()
    job.release("gone")
    cluster.wait()
    assert error.status == "EVICTED"
    assert_mentions(error.text, "rank 2", "dead_after")
    assert_rank_2_was_lost_in(2, cluster)


def test_a_death_below_min_trainers_fails_the_job(job):
    run = job.run(
        """
        connect; declare w; init w
        repeat 9
            raise KILL rank=2 round=2; barrier round=5; raise KILL rank=1 round=5
            exchange w; dump w
        end
        """,
        min_trainers=2,
    ).wait(1)
    error = run.error(rank=0)
    assert error.status == "JOB"
    assert_mentions(error.text, "rank 1", "min_trainers")
    assert_same(run.history("w", rank=0)[-1], -(2 * 3 + 3 * 1.5))


def wait_until_open(job, address, text):
    """Until a replacement's first push opens a step, the others would go on without it."""
    job.status_when(
        address, lambda status: any(text in note["text"] for note in status["waiting"]), text
    )


@pytest.mark.parametrize("apart", [False, True], ids=["in_step", "an_iteration_apart"])
def test_a_trainer_that_dies_between_two_tensors_rejoins_at_the_current_step(job, apart):
    """
    Rank 2 pushes a constant, since a replacement cannot know the step of its first push. If it
    joins `b` one step later than `a`, it must skip a step of `a` or wait for ever. The others
    let its first push of `b` end before they go on, since until then it skips at any reminder.
    """

    def script(first, between, last=""):
        return f"""
            connect; {first}
            declare a shape={COUNT}; declare b shape={COUNT}; init a; init b; dump a; dump b
            until b step=10
                await joined rank=0|1 round={5 + apart}
                await in_a rank=0|1 round=4; exchange a grad=vary,vary,6; dump a
                {between}
                await in_b rank=0|1 round=4; exchange b grad=vary,vary,6; dump b
                release b3 rank=0 round=3; release b4 rank=0 round=4
                {last}
            end
            close
        """

    settings = {"chunk_size": CHUNK_SIZE, "dead_after": job.dead_after, "rejoin_wait": "30s"}
    cluster = job.start(script("", "raise KILL rank=2 round=3"), **settings)
    cluster.trainers.pop().wait(-signal.SIGKILL)
    returning = script("await b3", "await b4" if apart else "", "release joined round=0")
    replacement = job.trainer(cluster.address, 2, returning)
    wait_until_open(job, cluster.address, "step 4 of 'a'")
    job.release("in_a")
    if not apart:
        wait_until_open(job, cluster.address, "step 4 of 'b'")
    job.release("in_b")
    replacement.wait()
    cluster.wait()

    def means(step):
        both = pattern("vary", COUNT, 0, step) + pattern("vary", COUNT, 1, step)
        return {EVERYONE: (both + 6) / 3, SURVIVORS: both / 2}

    missed = {"a": [5], "b": [3, 4]} if apart else {"a": [], "b": [3]}
    for name, steps in missed.items():
        history = cluster.trainers[0].history(name)
        expected = [SURVIVORS if step in steps else EVERYONE for step in range(10)]
        assert explain(history, means) == [[ranks] * CHUNKS for ranks in expected]
        assert_same(replacement.history(name)[0], history[4])
        assert_same(replacement.history(name)[-1], history[-1])


@pytest.mark.tcp_only
def test_a_replacement_stops_skipping_among_trainers_that_overlap_their_tensors(job):
    start = "connect; declare a; declare b; init a; init b"
    overlapped = "repeat 100; exchange a async=1; exchange b async=1; wait; end"
    cluster = job.start(
        f"{start}; barrier; raise KILL rank=2; await rejoined; {overlapped}; close",
        dead_after=job.dead_after,
        min_trainers=2,
    )
    cluster.trainers.pop().wait(-signal.SIGKILL)
    turn = "exchange a; sleep 0.002; exchange b; say turn"
    replacement = job.trainer(cluster.address, 2, f"{start}; until b step=90; {turn}; end; close")
    wait_until_open(job, cluster.address, "step 0 of 'a'")
    job.release("rejoined")
    cluster.wait()
    assert len(replacement.wait().reports("said")) >= 75


@pytest.mark.tcp_only
def test_a_replacement_skips_no_step_that_also_waits_for_a_founder(job):
    start = "connect; declare a; declare b; init a; init b"
    cluster = job.start(
        f"""
        {start}; barrier; raise KILL rank=2; await in_a; exchange a; await in_b
        exchange a async=1 rank=0; say ahead rank=0; await late rank=1
        exchange b; await past_b rank=1; exchange a rank=1; wait; close
        """,
        dead_after=job.dead_after,
        min_trainers=2,
    )
    cluster.trainers.pop().wait(-signal.SIGKILL)
    script = f"{start}; exchange a; exchange b; release past_b; exchange a; dump a; close"
    replacement = job.trainer(cluster.address, 2, script)
    for name in "ab":
        wait_until_open(job, cluster.address, f"step 0 of '{name}'")
        job.release(f"in_{name}")
    cluster.trainers[0].said("ahead")
    job.status_when(
        cluster.address, lambda s: any(n["seconds"] > 0.5 for n in s["waiting"]), "a long wait"
    )
    job.release("late")
    cluster.wait()
    assert [dump.step for dump in replacement.wait().reports("dump")] == [2]


def test_no_step_closes_below_min_trainers_and_the_job_fails_after_rejoin_wait(job):
    run = job.run(
        "connect; declare w; init w; repeat 9; raise KILL rank=1 round=3; exchange w; dump w; end",
        rejoin_wait="1s",
    ).wait(1)
    for rank in 0, 2:
        assert run.error(rank=rank).status == "JOB"
        assert_mentions(run.error(rank=rank).text, "rank 1", "rejoin_wait")
        assert [dump.step for dump in run.reports("dump", rank=rank)] == [1, 2, 3]


def test_a_second_claim_on_a_live_rank_is_refused_and_harms_nothing(job):
    cluster = job.start(
        f"""
        connect; declare w shape={COUNT}; init w
        repeat 6; say halfway round=3; await refused round=3; exchange w grad=vary; end
        dump w; close
        """,
        rejoin_wait="30s",
    )
    holder = cluster.trainers[1]
    holder.said("halfway")
    error = job.trainer(cluster.address, 1, "connect expect=REFUSED").wait().error()
    assert_mentions(error.text, "rank 1", f"pid {holder.pid}")
    job.release("refused")
    for trainer in cluster.wait().trainers:
        assert_same(trainer.values("w"), descend(COUNT, 6))


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.parametrize("fault", ["die_after_chunks", "stop_after_chunks"])
def test_the_next_rank_starts_over_when_the_supplier_of_initial_values_is_lost(job, fault):
    script = f"""
        connect; declare w shape={COUNT}; init w values=vary; dump w as=first
        await gone
        exchange w grad=vary; dump w; close
    """
    cluster = start_without(job, script, 0, min_trainers=2)
    victim = job.trainer(cluster.address, 0, script, faults=f"{fault}={CHUNKS // 2}")
    cluster.trainers[0].report("dump", text="first")
    victim.signal(signal.SIGCONT)
    victim.wait(-signal.SIGKILL if fault == "die_after_chunks" else 1)
    job.release("gone")
    first = pattern("vary", COUNT, rank=1)
    for trainer in cluster.wait().trainers:
        assert_same(trainer.values("first"), first)
        assert_same(trainer.values("w"), descend(COUNT, 1, ranks=(1, 2), start=first))


def test_the_launcher_reports_an_exit_without_waiting_for_dead_after(job):
    run = job.train(
        """
        connect; declare w; init w
        repeat 6; exit 7 rank=2 round=2; exchange w; end
        dump w; close
        """,
        min_trainers=2,
        dead_after="1h",
    )
    assert_same(run.values("w"), -(2 * 3 + 4 * 1.5))


@pytest.mark.also_tsan
def test_the_launcher_restarts_a_trainer_with_its_attached_state(job):
    """The answer to a declaration shows that the coordinator has the state sent before it."""
    run = job.run(
        """
        connect; attached; declare w; init w
        until w step=6
            await rejoined rank=0|2 round=3
            declare flush rank=1 round=3; raise KILL rank=1 round=3
            exchange w; attach position step_of=w
        end
        dump w; close
        """,
        restarts=1,
        dead_after=3 * job.dead_after,
    )
    wait_until_open(job, run.address, "step 3 of 'w'")
    job.release("rejoined")
    first, second = run.wait().reports("attached", rank=1)
    assert (first.text, second.text) == ("", "position 3")
    assert len(run.reports("connected")) == 4
    assert_same(run.values("w"), -18)


def test_the_job_fails_once_its_restarts_are_spent(job):
    run = job.run(
        "connect; declare w; init w; repeat 99999; raise KILL rank=1 round=2; exchange w; end",
        restarts=2,
    ).wait(1)
    assert len(run.reports("connected", rank=1)) == 3
    assert run.error(rank=0).status == "JOB"
    assert_mentions(run.error(rank=0).text, "rank 1", "SIGKILL")
