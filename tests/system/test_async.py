"""mode=async, with and without a bound on staleness."""

import json
import signal

import numpy as np
import pytest
from aftermath import CHUNK, CHUNK_SIZE, injected
from harness import assert_mentions, eventually
from harness.reference import assert_same, descend, pattern
from test_metrics import ANY_PORT, routes_of, scrape_when
from test_recovery_links import start_faulty, wait_for_all

CHUNKS = 6
COUNT = CHUNKS * CHUNK - 5
# One digit for each rank, so that a value says how many pushes of each it has.
DIGITS = "grad=-1,-100,-10000"


def pushes_in(values):
    """For each chunk, which must be whole, the pushes of ranks 0, 1 and 2."""
    counts = []
    for chunk in np.split(values, range(CHUNK, len(values), CHUNK)):
        assert_same(chunk, chunk[0])
        counts.append([int(chunk[0]) // 100**rank % 100 for rank in range(3)])
    return np.array(counts)


def start(job, script, **settings):
    settings.setdefault("dead_after", 5 * job.dead_after)  # engines report ten times as often
    return job.start(script, mode="async", chunk_size=CHUNK_SIZE, **settings)


def await_held_pull(job, cluster, bound, behind):
    text = f"staleness={bound} pushes ahead, and its pull of 'w' waits for rank {behind} (host"

    def named(status):
        return any(text in wait["text"] and wait["ranks"] == [behind] for wait in status["waiting"])

    job.status_when(cluster.address, named, "a pull that is held back")


@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.smoke
def test_each_push_counts_once_through_broken_lanes(job):
    steps = job.size(tcp=90, rdma=20)
    trainers = start_faulty(
        job,
        f"""
        connect; declare small shape=100; declare w shape={COUNT} memory=alloc,plain,register
        declare v shape={COUNT} memory=alloc; init small; init w; init v
        repeat {steps}
            exchange small {DIGITS} async=1; exchange w {DIGITS} async=1
            exchange v grad=vary in_place=1 step=0 async=1; wait; dump w as=seen
        end
        barrier; pull small; pull w; pull v; dump small; dump w; dump v; close
        """,
        "lane_reset=0.004",
        mode="async",
    )
    wait_for_all(job)
    assert injected("lane_reset", *job.processes)
    for rank, trainer in enumerate(trainers):
        for own, values in enumerate(trainer.history("seen"), start=1):
            assert_same(pushes_in(values)[:, rank], own)
        assert_same(trainer.values("small"), 10101 * steps)
        assert_same(trainer.values("w"), 10101 * steps)
        total = sum(pattern("vary", COUNT, each, 0) for each in range(3))
        assert_same(trainer.values("v"), -steps * total)
        assert trainer.step("w") == 3 * steps


@pytest.mark.parametrize("bound", [pytest.param(0, marks=pytest.mark.tcp_only), 2])
def test_no_pull_is_further_ahead_of_the_slowest_than_the_bound(job, bound):
    steps = 12
    cluster = start(
        job,
        f"""
        connect; declare w shape={COUNT}; init w; await go rank=2
        repeat {steps}; sleep 0.01 rank=2; exchange w {DIGITS}; dump w; end
        close
        """,
        staleness=bound,
    )
    await_held_pull(job, cluster, bound, behind=2)
    for fast in cluster.trainers[:2]:
        eventually(lambda t=fast: len(t.history("w")) == bound, "the free pulls", job.timeout)
    job.status_when(cluster.address, lambda s: s["step"] == 2 * (bound + 1), "the free pushes")
    assert [len(fast.history("w")) for fast in cluster.trainers[:2]] == [bound, bound]
    job.release("go")
    cluster.wait()
    for trainer in cluster.trainers:
        assert len(trainer.history("w")) == steps
        for own, values in enumerate(trainer.history("w"), start=1):
            assert pushes_in(values).min() >= own - bound


@pytest.mark.tcp_only
def test_a_wait_for_the_slowest_ends_at_step_timeout(job):
    script = "connect; declare w; init w; await never rank=1; repeat 3; exchange w; end; close"
    cluster = start(job, script, trainers=2, staleness=1, step_timeout=2)
    error = cluster.trainers[0].wait(1).error()
    assert_mentions(error.text, "rank 0 is more than staleness=1", "waits for rank 1", "timeout=2s")
    assert "so far" in cluster.coordinator.log


@pytest.mark.tcp_only
def test_closed_and_waiting_trainers_hold_nobody_and_a_barrier_levels_the_clocks(job):
    both = f"exchange a {DIGITS}; exchange b {DIGITS}"
    run = job.train(
        f"""
        connect; declare a; declare b; init a; init b
        repeat 1,9,4; {both}; end
        barrier
        repeat 3,3,3; {both}; dump b; end
        repeat 5,0,1; {both}; end
        dump a rank=0; close
        """,
        mode="async",
        staleness=0,
    )
    for rank in range(3):
        for own, values in enumerate(run.history("b", rank=rank), start=1):
            assert (pushes_in(values) >= np.array([1, 9, 4]) + own).all()
    assert pushes_in(run.values("a")).tolist() == [[9, 12, 8]]


@pytest.mark.also_shm
def test_the_dead_hold_nobody_and_a_replacement_starts_level(job):
    opening = f"connect; declare a shape={COUNT}; declare b; init a; init b"
    both = f"exchange a {DIGITS}; exchange b {DIGITS}"
    cluster = start(
        job,
        f"""
        {opening}; repeat 10; {both}; end; say alone; await entered
        repeat 6; {both}; dump a; end
        barrier; pull a; dump a as=last; close
        """,
        ranks=(0, 1),
        staleness=0,
        min_trainers=2,
        dead_after=job.dead_after,
    )
    script = f"{opening}; repeat 10; {both}; end"
    faults = f"die_after_chunks={2 * CHUNKS + 4}"
    job.trainer(cluster.address, 2, script, faults=faults).wait(-signal.SIGKILL)
    for trainer in cluster.trainers:
        trainer.said("alone")
    script = f"""
        {opening}; dump a; push a {DIGITS}; push b {DIGITS}; release entered
        repeat 5; sleep 0.01; {both}; end; barrier; close
    """
    replacement = job.trainer(cluster.address, 2, script).wait()
    cluster.wait()
    left = pushes_in(replacement.values("a"))[:, 2]
    assert set(left) <= {2, 3}
    assert 2 in left
    assert_same(pushes_in(cluster.trainers[0].values("last"))[:, 2], left + 6)
    assert (pushes_in(cluster.trainers[0].history("a")[-1])[:, 2] > left + 1).all()


@pytest.mark.tcp_only
def test_a_push_is_a_step_with_its_own_hyperparameters(job):
    """Rank 1 goes second. It has the declared rate, and the schedule counts rank 0's pushes."""
    run = job.train(
        """
        connect; declare lockstep; init lockstep; exchange lockstep; dump lockstep
        declare w settings='mode=async lr=1 schedule=step step_size=4 gamma=0.5'; init w; barrier
        set w settings='lr=4' rank=0
        exchange w grad=1 weight=8 rank=0; push w weight=0 rank=0; push w grad=null rank=0
        release first rank=0; await first rank=1|2
        repeat 0,2,0; exchange w grad=1; end
        exchange w poke=7 expect=NONFINITE rank=1
        barrier; pull w; dump w; close
        """
    )
    assert_same(run.values("lockstep"), -3)
    assert_same(run.values("w"), -4 - 1 - 0.5)
    assert run.step("w") == 6


@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_one_trainer_gets_the_bits_of_sync(job):
    adam = "rule=adam lr=0.1 schedule=cosine steps=8"
    run = job.train(
        f"""
        connect; declare s type=bf16 shape={COUNT} settings='{adam}'; init s values=noise
        declare a type=bf16 shape={COUNT} settings='{adam} mode=async'; init a values=noise
        declare n shape={COUNT} settings='lr=1 wire=bf16 mode=async'; init n
        repeat 5; exchange s grad=noise weight=3; exchange a grad=noise weight=3; end
        exchange n grad=vary; dump s; dump a; dump n; close
        """,
        trainers=1,
        chunk_size=CHUNK_SIZE,
    )
    assert_same(run.values("a"), run.values("s"))
    assert_same(run.values("n"), descend(COUNT, 1, ranks=[0]))


@pytest.mark.tcp_only
def test_status_and_metrics_have_a_histogram_of_staleness(job):
    cluster = start(
        job,
        f"""
        connect; declare w shape={COUNT}; init w; barrier
        repeat 5,0; exchange w; end
        barrier; repeat 0,2; push w; end
        await seen; close
        """,
        trainers=2,
        metrics=ANY_PORT,
    )
    status = job.status_when(cluster.address, lambda s: s["staleness"]["count"] == 7, "7 pushes")
    buckets = {b["up_to"]: b["count"] for b in status["staleness"].pop("buckets") if b["count"]}
    assert (status["staleness"], buckets) == ({"count": 7, "sum": 11, "max": 6}, {0: 5, 8: 2})
    text = job.gradwire("status", coordinator=cluster.address).wait().stdout
    assert_mentions(text, "staleness of 7 pushes: mean 1.6, at most 6", "0  71.4%", "5-8  28.6%")
    name = "gradwire_staleness_updates"
    samples = scrape_when(job, routes_of(cluster.coordinator), f"{name}_count", 7)
    edges = ("0", "4", "8", "+Inf")
    assert [samples[f'{name}_bucket{{le="{edge}"}}'] for edge in edges] == [5, 5, 7, 7]
    assert samples[f"{name}_sum"] == 11
    job.release("seen")
    cluster.wait()


@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_checkpoints_are_taken_as_things_stand_and_restore_in_either_mode(job):
    declare = f"connect; declare w shape={COUNT} settings='lr=1 momentum=0.5'; init w"
    settings = {"mode": "async", "chunk_size": CHUNK_SIZE}
    first = job.train(
        f"""
        {declare}; repeat 7,3,2; exchange w; end; attach done
        barrier; pull w; dump w; read_state w state=momentum_buffer; checkpoint asked rank=0; close
        """,
        checkpoint_dir="periodic",
        checkpoint_every=12,
        staleness=3,
        **settings,
    )
    for directory in ("asked", "periodic"):
        listing = job.gradwire("checkpoint", "inspect", "--json", directory).wait().stdout
        assert json.loads(listing)["step"] == 12
    script = f"""
        {declare}; dump w; read_state w state=momentum_buffer; attached; barrier
        exchange w grad=1; barrier; pull w; dump w as=after; close
    """
    for mode, steps in (("async", 2), ("sync", 1)):
        again = job.train(script, servers=3, trainers=2, restore="asked", mode=mode)
        assert again.step("w") == 12
        assert again.step("after") == 12 + steps
        assert again.reports("attached", text="done", rank=1)
        for label in ("w", "momentum_buffer"):
            assert_same(again.values(label), first.values(label))


@pytest.mark.tcp_only
def test_an_operators_checkpoint_does_not_wait_for_a_trainer_that_is_behind(job):
    cluster = start(
        job,
        f"""
        connect; declare w shape={COUNT}; init w; await saved rank=1
        repeat 4; exchange w {DIGITS}; end; close
        """,
        trainers=2,
        staleness=2,
    )
    await_held_pull(job, cluster, 2, behind=1)
    job.gradwire("checkpoint", "save", "saved.d", coordinator=cluster.address).wait()
    job.release("saved")
    cluster.wait()
    script = f"connect; declare w shape={COUNT}; init w; dump w; close"
    again = job.train(script, trainers=1, restore="saved.d", mode="async")
    assert_same(again.values("w"), 3)


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_what_cannot_go_with_async_is_refused_by_name(job):
    wrong = ["quorum=1", "deterministic=true", "clip_norm=1", "group=g", "nonfinite=skip"]
    declarations = ";".join(f"declare t settings={text} expect=INVALID" for text in wrong)
    run = job.train(
        f"""
        connect; {declarations}
        declare t settings='mode=sync staleness=1' expect=INVALID
        declare t settings=staleness=-1 expect=INVALID
        declare t settings=staleness=1.5 expect=INVALID
        declare w; init w; stage w expect=INVALID
        set w settings=clip_norm=1 expect=INVALID; set w settings=staleness=9 expect=INVALID
        declare s settings=mode=sync; declare n settings=staleness=none
        get w setting=staleness; get s setting=staleness; get n setting=staleness; close
        """,
        trainers=1,
        mode="async",
        staleness=0,
    )
    errors = [error.text for error in run.reports("error")]
    for text, error in zip(wrong, errors, strict=False):
        assert_mentions(error, text.split("=")[0], "mode=async")
    assert_mentions(errors[5], "staleness is for mode=async")
    assert_mentions(errors[6], "none, or a whole number from 0")
    assert_mentions(errors[8], "gw_stage", "mode=async")
    assert [report.text for report in run.reports("setting")] == ["0", "none", "none"]
    for settings, text in (
        ({"mode": "async", "quorum": 2}, "mode=async cannot go with quorum"),
        ({"mode": "async", "deterministic": True}, "mode=async cannot go with deterministic"),
        ({"staleness": 2}, "staleness is for mode=async"),
    ):
        assert text in job.run("connect; close", **settings).wait(2).log
