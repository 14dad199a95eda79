"""What a trainer may do while a step is staged: read the mean, replace it, and write the tensor."""

import signal

import numpy as np
import pytest
from aftermath import CHUNK, CHUNK_SIZE, injected
from harness import assert_mentions
from harness.reference import assert_same, mean, pattern, rounded

SIZE = 6 * CHUNK + 5
every_type = pytest.mark.parametrize(
    ("dtype", "wire"), [("fp32", ""), ("fp16", ""), ("bf16", ""), ("fp32", "wire=bf16")]
)


def script(body, settings="", dtype="fp32", size=SIZE):
    return f"""
        connect; declare w shape={size} type={dtype} settings='lr=1 {settings}'; init w
        {body}
        close
    """


def train(job, body, settings="", dtype="fp32", size=SIZE, **more):
    return job.train(script(body, settings, dtype, size), chunk_size=CHUNK_SIZE, **more)


def in_turn(ranks, statement, name="turn"):
    """Each rank runs the statement once the one before it has."""
    return "\n".join(
        f"{statement} rank={rank}; release {name}{rank} rank={rank}; await {name}{rank}"
        for rank in ranks
    )


# ---- Reading the mean ----


@pytest.mark.also_tsan
@pytest.mark.also_shm
@every_type
@pytest.mark.smoke
def test_every_rank_reads_the_same_mean(job, dtype, wire):
    body = "stage w grad=vary weight=1,2,4 async=1; pull_mean w async=1; wait; dump w; discard w"
    run = train(job, body, wire, dtype)
    assert_same(run.values("w"), rounded(mean(SIZE, 0, weights=[1, 2, 4]), dtype))


def test_one_rank_reads_the_mean_after_the_others_have_decided(job):
    body = """
        stage w; apply w rank=0|2 async=1; sleep 0.1 rank=1; pull_mean w rank=1
        dump w rank=1 as=mean; apply w rank=1; wait; dump w
    """
    run = train(job, body)
    assert_same(run.values("mean"), 3)
    assert_same(run.values("w"), -3)


@pytest.mark.tcp_only
def test_a_mean_has_its_nans(job):
    body = f"stage w poke=,{CHUNK}, with=-nan; pull_mean w; dump w; apply w; dump w as=after"
    run = train(job, body, "nonfinite=skip")
    assert np.flatnonzero(np.isnan(run.values("w"))).tolist() == [CHUNK]
    assert_same(np.delete(run.values("w"), CHUNK), 3)
    assert_same(run.values("after"), 0)


@pytest.mark.tcp_only
@pytest.mark.parametrize("size", [0, 3, SIZE])
def test_has_mean_says_whether_anyone_gave_a_gradient(job, size):
    pushes = ["grad=0", "grad=null", "grad=null,null,0", "grad=null,1,1 weight=1,0,0"]
    step = "has_mean w; fill w values=9; pull_mean w; dump w; discard w"
    run = train(job, "\n".join(f"stage w {push}; {step}" for push in pushes), size=size)
    for rank in range(3):
        assert [r.text for r in run.reports("has_mean", rank=rank)] == ["yes", "no", "yes", "no"]
    assert_same(run.values("w"), np.zeros(size))


# ---- Replacing it ----


@every_type
@pytest.mark.parametrize("staged", ["grad=vary", "grad=null", f"poke=,{CHUNK},"])
def test_the_rule_runs_on_the_replacement(job, dtype, wire, staged):
    body = f"stage w {staged}; replace_mean w grad=5 async=1; apply w scale=0.5; wait; dump w"
    assert_same(train(job, body, f"nonfinite=skip {wire}", dtype).values("w"), -2.5)


@pytest.mark.also_shm
@pytest.mark.smoke
def test_one_rank_mends_the_mean_after_the_others_have_decided(job):
    body = """
        stage w poke=0,, ; apply w rank=0|1 async=1; sleep 0.1 rank=2
        replace_mean w grad=7 rank=2; replace_mean w grad=vary rank=2; norm w rank=2
        pull_mean w rank=2; dump w as=mean rank=2; apply w rank=2; wait; dump w
    """
    run = train(job, body, "nonfinite=skip")
    replacement = pattern("vary", SIZE, rank=2, step=0)
    assert_same(run.values("mean"), replacement)
    assert_same(run.values("w"), -replacement)
    assert float(run.report("norm").text) == pytest.approx(np.linalg.norm(replacement))


@pytest.mark.tcp_only
@pytest.mark.parametrize("nonfinite", ["error", "skip"])
def test_a_replacement_with_one_infinity_is_applied_on_no_engine(job, nonfinite):
    status = "NONFINITE" if nonfinite == "error" else "OK"
    spoil = f"replace_mean w grad=1 poke={CHUNK} with=inf rank=1 expect={status}"
    body = f"""
        stage w; {spoil}; apply w; dump w
        stage w; {spoil}; replace_mean w grad=2 rank=1; apply w; dump w as=mended
    """
    run = train(job, body, f"nonfinite={nonfinite}", servers=3)
    assert_same(run.values("w"), 0)
    assert_same(run.values("mended"), -2)
    if nonfinite == "error":
        assert_mentions(run.error().text, "the replacement for the mean", "'w'", "step 0")


def bytes_in(job, body):
    """What the servers have received when every rank has run `body` on a step with no gradient."""
    text = script(f"stage w grad=null\n{body}\napply w; say done; await counted")
    cluster = job.start(text, chunk_size=CHUNK_SIZE, dead_after=job.dead_after)
    for trainer in cluster.trainers:
        trainer.said("done")
    status = job.status_when(
        cluster.address,
        lambda status: sum(server["bytes_out"] for server in status["servers"]) == 6 * 4 * SIZE,
        "the counters of the last pull",
    )
    job.release("counted")
    cluster.wait()
    return sum(server["bytes_in"] for server in status["servers"]) / (4 * SIZE) - 1


@pytest.mark.tcp_only
def test_a_replacement_travels_once(job):
    assert bytes_in(job, "replace_mean w grad=5") == 1


# ---- Writing ----


@pytest.mark.also_shm
@pytest.mark.smoke
def test_a_step_starts_from_what_was_written_and_a_discard_keeps_it(job):
    body = """
        stage w; write w values=10 rank=1; write_state w state=momentum_buffer values=4 rank=2
        apply w; dump w as=applied
        stage w; write w values=20 async=1; write_state w state=step values=7; discard w; wait
        pull w; dump w as=discarded; read_state w state=step
        barrier; write w values=30 rank=2; barrier; pull w; dump w
    """
    run = train(job, body, "momentum=0.5")
    assert_same(run.values("applied"), 10 - (0.5 * 4 + 3))
    assert_same(run.values("discarded"), 20)
    assert_same(run.values("step"), 7)
    assert_same(run.values("w"), 30)


@pytest.mark.tcp_only
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (2, 0, 1), None])
def test_the_lowest_rank_s_write_stands(job, order):
    writes = [
        "write w values=10,20,30",
        "write_state w state=momentum_buffer values=1,2,3",
        "write_state w state=step values=4,5,6",
    ]
    turns = [in_turn(order, write, f"turn{i}") for i, write in enumerate(writes) if order]
    body = f"""
        stage w; {"; ".join(turns or writes)}; discard w
        pull w; dump w; read_state w state=momentum_buffer; read_state w state=step
        stage w; write w values=40 rank=2; discard w; pull w; dump w as=next
    """
    run = train(job, body, "momentum=0.5")
    assert_same(run.values("w"), 10)
    assert_same(run.values("momentum_buffer"), 1)
    assert_same(run.values("step"), 4)
    assert_same(run.values("next"), 40)


@pytest.mark.tcp_only
def test_what_a_lower_rank_has_written_is_not_sent_again(job):
    assert bytes_in(job, in_turn((1, 2, 0), "write w values=10,20,30")) == 2


@pytest.mark.tcp_only
@pytest.mark.parametrize(("dtype", "wire"), [("fp16", ""), ("bf16", ""), ("fp32", "wire=bf16")])
@pytest.mark.parametrize("staged", [False, True])
def test_only_the_elements_that_change_lose_their_master(job, dtype, wire, staged):
    """A higher rank's write, which changes every element and comes first, leaves no trace."""
    write = f"write w poke={CHUNK + 1} with=2"
    writes = f"{write} rank=0; barrier"
    if staged:
        writes = f"""
            stage w; write w values=9 rank=1; release written rank=1; await written
            {write} rank=0; discard w
        """
    body = f"""
        write_state w state=master values=noise rank=0; barrier; pull w; barrier
        {writes}
        read_state w state=master
    """
    expected = pattern("noise", SIZE)
    expected[CHUNK + 1] = 2
    assert_same(train(job, body, wire, dtype).values("master"), expected)


@pytest.mark.tcp_only
def test_a_write_mends_an_overflow(job):
    body = """
        exchange w grad=60000; exchange w grad=60000 expect=OVERFLOW
        write w rank=0; barrier; pull w expect=OVERFLOW; barrier
        write w values=1 rank=0; barrier; exchange w; dump w
    """
    assert_same(train(job, body, dtype="fp16").values("w"), -2)


@pytest.mark.tcp_only
def test_a_rank_that_closes_writes_under_the_others_step(job):
    body = """
        stage w rank=0|1 async=1; release staged rank=1; await staged
        write w values=10 rank=2; close rank=2; exit 0 rank=2
        wait; apply w; dump w
    """
    assert_same(train(job, body).values("w"), 10 - 1.5)


# ---- Replacements, faults and checkpoints ----


@pytest.mark.parametrize("streams", [1, pytest.param(3, marks=pytest.mark.tcp_only)])
def test_a_replacement_that_the_step_has_passed_reads_and_changes_nothing(job, streams):
    founders = script("""
        barrier; raise KILL rank=1; await joined
        stage w grad=1; await staged; apply w; release applied
    """)
    late = script("""
        stage w grad=3; release staged; await applied
        pull_mean w expect=LATE; replace_mean w grad=9 expect=LATE; write w values=9 expect=LATE
        write_state w state=step values=9 expect=LATE; apply w; dump w; read_state w state=step
    """)
    settings = {"rejoin_wait": "60s", "chunk_size": CHUNK_SIZE, "streams": streams}
    cluster = job.start(founders, trainers=2, dead_after=job.dead_after, **settings)
    cluster.trainers[1].wait(-signal.SIGKILL)
    job.status_when(cluster.address, lambda s: s["trainers"][1]["state"] == "dead", "the death")
    cluster.trainers[1] = replacement = job.trainer(cluster.address, 1, late)
    job.status_when(cluster.address, lambda s: "step 0 of 'w'" in str(s["waiting"]), "its push")
    job.release("joined")
    cluster.wait()
    pulled, *changes = replacement.reports("error", status="LATE")
    assert_mentions(pulled.text, "step 0 of 'w'", "mean is gone")
    assert [change.text.count("changed nothing") for change in changes] == [1, 1, 1]
    assert_same(replacement.values("w"), -2)
    assert_same(replacement.values("step"), 1)


@pytest.mark.also_shm
@pytest.mark.every_queue
def test_edits_count_once_when_lanes_are_reset(job):
    steps = job.size(40, 6)
    body = f"""
        repeat {steps}
            stage w grad=vary async=1; pull_mean w async=1; wait; dump w as=mean rank=1; barrier
            write w values=10,20,30 async=1; replace_mean w grad=4 async=1; wait
            apply w; dump w
        end
    """
    run = train(job, body, faults="lane_reset=0.02", replicas=2)
    assert injected("lane_reset", run) >= 2
    assert_same(np.array(run.history("mean")), np.array([mean(SIZE, s) for s in range(steps)]))
    assert_same(run.values("w"), 6)


@pytest.mark.parametrize("event", ["death", "drain"])
def test_what_was_acknowledged_outlives_its_server(job, event):
    body = """
        write_state w state=master values=noise rank=0; barrier
        pull w; stage w poke=0,,
        replace_mean w grad=4 rank=2; write w values=20 rank=1
        write_state w state=momentum_buffer values=2 rank=1
        say staged; await gone
        write w poke=1 with=8 rank=0; write_state w state=momentum_buffer values=90 rank=2
        apply w; read_state w state=master
    """
    text = script(body, "momentum=0.5 nonfinite=skip", "bf16")
    settings = {"replicas": 2 if event == "death" else 1, "dead_after": job.dead_after}
    cluster = job.start(text, servers=3, chunk_size=CHUNK_SIZE, **settings)
    for trainer in cluster.trainers:
        trainer.said("staged")
    if event == "death":
        cluster.servers[1].signal(signal.SIGKILL)
    else:
        job.gradwire("scale", "--drain", cluster.servers[1].address, coordinator=cluster.address)
        cluster.servers[1].wait()
    job.release("gone")
    expected = pattern("noise", SIZE)
    expected[1] = 8
    for trainer in cluster.trainers:
        assert_same(trainer.wait().values("master"), expected - 5)


def restored(job, directory):
    return train(job, "dump w; read_state w state=step", restore=directory, trainers=1)


@pytest.mark.tcp_only
def test_a_checkpoint_under_a_staged_step_has_none_of_its_writes(job):
    body = """
        exchange w; stage w; write w values=9; write_state w state=step values=9
        checkpoint during rank=0; discard w; checkpoint after rank=0
    """
    train(job, body)
    during, after = restored(job, "during"), restored(job, "after")
    assert_same(during.values("w"), -3)
    assert_same(during.values("step"), 1)
    assert_same(after.values("w"), 9)
    assert_same(after.values("step"), 9)


@pytest.mark.tcp_only
def test_a_checkpoint_waits_for_a_write_that_is_under_way(job):
    text = script(
        "exchange w; await stopped rank=0; checkpoint saved rank=0; write w values=9 rank=1"
    )
    cluster = job.start(text, trainers=2, ranks=[0], chunk_size=CHUNK_SIZE)
    writer = job.trainer(cluster.address, 1, text, faults="stop_after_chunks=11")
    writer.wait_for("stop_after_chunks")
    job.release("stopped")
    job.status_when(cluster.address, lambda s: "checkpoint" in str(s["waiting"]), "the checkpoint")
    writer.signal(signal.SIGCONT)
    writer.wait()
    cluster.wait()
    assert_same(restored(job, "saved").values("w"), 9)


@pytest.mark.tcp_only
def test_a_periodic_checkpoint_has_the_writes_that_its_iteration_left_unfinished(job):
    body = """
        end_iteration; exchange w; write w values=8 async=1; write w values=9 async=1
        end_iteration; wait; exchange w
    """
    saving = {"checkpoint_dir": "saves", "checkpoint_every": 1, "faults": "engine_delay=20ms"}
    train(job, body, trainers=1, **saving)
    assert_same(restored(job, "saves/step-0000000001").values("w"), 9)
