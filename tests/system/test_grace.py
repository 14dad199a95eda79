"""The time that trainers have to save: after a signal, and after a peer's death."""

import os
import signal
import time

import pytest
from aftermath import committed, named
from harness import assert_mentions, eventually, free_port
from harness.reference import CHUNK, assert_same
from harness.tables import Workload

tcp_only = pytest.mark.tcp_only

# Far longer than any test waits, so that what ends has not merely run out of time.
LONG = "grace_period=1h"

START = f"""
    connect; declare a shape={3 * CHUNK}; init a
    declare b shape={3 * CHUNK} settings='rule=adagrad lr=1'; init b
"""
STEP = "exchange a grad=3; exchange b grad=3"
FIVE = f"{START}; repeat 5; {STEP}; end"
READ = "fill a values=7; pull a; dump a; read_state b state=sum; read_state b state=step"


def assert_read_step_5(process, **fields):
    assert_same(process.values("a", **fields), -15)
    assert_same(process.values("sum", **fields), 45)
    assert_same(process.values("step", **fields), 5)


def only_cause(*processes):
    (text,) = {error.text for process in processes for error in process.reports("error")}
    return text


def start(job, script, faults=LONG, **settings):
    """A job with no launcher."""
    cluster = job.start("", ranks=[], faults=faults, **settings)
    cluster.trainers = [job.trainer(cluster.address, rank, script) for rank in range(3)]
    return cluster


# ---- After a peer's death

PENDING = {
    "pushed": "exchange a expect=JOB",
    "staged": "stage a async=1; stage b async=1; wait expect=JOB",
}


@pytest.mark.also_shm
@pytest.mark.parametrize("saving", [False, True], ids=["unsaved", "saved"])
@pytest.mark.parametrize("pending", PENDING.values(), ids=list(PENDING))
def test_survivors_read_the_state_of_the_last_iteration(job, pending, saving):
    script = f"""
        {FIVE}; barrier; raise KILL rank=1; {pending}; {READ}
        push a expect=JOB; write_state b state=sum values=1 expect=JOB; barrier expect=JOB
        declare c expect=JOB; checkpoint elsewhere expect=JOB; {READ}; close expect=JOB
    """
    run = job.run(script, faults=LONG, checkpoint_dir="saves" if saving else None).wait(1)
    assert not run.reports("unexpected")
    assert len(run.history("sum")) == 4
    assert_read_step_5(run)
    assert_mentions(only_cause(run), "rank 1", "SIGKILL", *named(5) * saving)


def test_a_decision_that_the_dead_rank_never_shared_changes_nothing(job):
    script = f"""
        {FIVE}; stage a; stage b; await decided rank=1; abort gone rank=1; exit 1 rank=1
        apply a async=1; apply b async=1; release decided; wait expect=JOB; {READ}; close expect=JOB
    """
    run = job.run(script, faults=LONG).wait(1)
    assert not run.reports("unexpected")
    assert_read_step_5(run)


@pytest.mark.parametrize("ending", ["close expect=JOB", "abort oops", "exit 0"])
@pytest.mark.parametrize("embedded", [False, True], ids=["alone", "in_a_server"])
def test_servers_without_a_launcher_stay_just_until_the_survivors_have_gone(job, ending, embedded):
    script = f"""
        {FIVE}; barrier; abort oops rank=1; exit 0 rank=1
        exchange a expect=JOB; say failed; await read; {READ}; {ending}
    """
    cluster = start(job, script, embedded=embedded, dead_after=job.timeout / 2)
    survivors = cluster.trainers[::2]
    for survivor in survivors:
        survivor.said("failed")
    assert job.status(cluster.address)["state"] == "failed"
    job.release("read")
    for survivor in survivors:
        assert_read_step_5(survivor.wait())
    for process in (cluster.coordinator, *cluster.servers):
        assert only_cause(*survivors) in process.wait(1, timeout=job.timeout / 3).log


@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_a_read_that_is_under_way_outlasts_the_failure(job):
    script = f"""
        connect; declare w shape={24 * CHUNK}; init w; exchange w; barrier
        await reading rank=1; abort oops rank=1; exit 0 rank=1
        fill w values=7; pull w async=1; release reading; wait; dump w; close expect=JOB
    """
    cluster = job.start(script, trainers=2, ranks=[1], faults=LONG)
    reader = job.trainer(cluster.address, 0, script, faults="read_delay=20ms").wait()
    assert_same(reader.values("w"), -1.5)


@pytest.mark.also_shm
def test_survivors_read_tables_and_asynchronous_tensors(job):
    Workload(job)
    script = """
        connect; declare t table=1 shape=5; declare x settings='mode=async staleness=1'; init x
        push x grad=1; push_rows t; peek_rows t batch=all as=before; barrier; raise KILL rank=1
        push_rows t expect=JOB; peek_rows t batch=all as=after; pull x; dump x; close expect=JOB
    """
    run = job.run(script, faults=LONG).wait(1)
    assert not run.reports("unexpected")
    assert_same(run.values("after", rank=0), run.values("before", rank=0))
    assert len(run.history("x")) == 2
    assert run.values("x").max() < 0


@pytest.mark.parametrize("saving", [False, True], ids=["unsaved", "saved"])
def test_nothing_is_read_of_a_half_applied_iteration(job, saving):
    script = f"""
        {FIVE}; exchange a; barrier; raise KILL rank=1
        exchange b expect=JOB; pull a expect=JOB; read_state b state=sum expect=JOB
    """
    run = job.run(script, faults=LONG, checkpoint_dir="saves" if saving else None).wait(1)
    assert not run.reports("unexpected")
    assert_mentions(only_cause(run), "rank 1", "SIGKILL")


@tcp_only
@pytest.mark.no_shm
@pytest.mark.parametrize("saving", [False, True], ids=["unsaved", "saved"])
def test_nothing_is_read_of_a_step_that_the_death_has_torn(job, saving):
    script = f"""
        connect; declare w shape={20 * CHUNK}; init w; repeat 2; exchange w; end
        exchange w expect=JOB|OK; push w expect=JOB; pull w expect=JOB
    """
    settings = {"dead_after": job.dead_after, "checkpoint_dir": "saves" if saving else None}
    cluster = job.start(script, servers=1, ranks=[0, 1], faults=LONG, **settings)
    job.trainer(cluster.address, 2, script, faults="die_after_chunks=55")
    assert_mentions(only_cause(*(trainer.wait() for trainer in cluster.trainers)), "rank 2")


@tcp_only
@pytest.mark.no_shm
def test_a_tensor_that_the_dead_rank_had_half_written_cannot_be_read(job):
    script = f"""
        connect; declare w shape={20 * CHUNK}; init w; declare v; init v; barrier
        write_state w state=master values=1 rank=2
        exchange v expect=JOB; pull w expect=JOB; pull v
    """
    cluster = job.start(script, ranks=[0, 1], faults=LONG, dead_after=job.dead_after)
    job.trainer(cluster.address, 2, script, faults="die_after_chunks=15")
    assert_mentions(only_cause(*(trainer.wait() for trainer in cluster.trainers)), "rank 2")


@tcp_only
def test_a_server_that_dies_meanwhile_ends_the_reads_with_the_first_cause(job):
    script = f"""
        {FIVE}; barrier; raise KILL rank=1; exchange a expect=JOB; pull a; say halted
        await killed; pull a expect=JOB
    """
    run = job.run(script, faults=LONG)
    run.said("halted", count=2)
    server = job.status(run.address)["servers"][1]["pid"]
    job.kill(server)
    eventually(lambda: server not in job.living(), "the server to go", job.timeout)
    job.release("killed")
    assert not run.wait(1).reports("unexpected")
    assert_mentions(only_cause(run), "rank 1", "SIGKILL")


NEVER_LEAVES = (
    f"{FIVE}; barrier; abort oops rank=1; exit 0 rank=1; exchange a expect=JOB; say failed"
)


@tcp_only
@pytest.mark.parametrize("signalled", [False, True], ids=["time_is_up", "signalled_twice"])
def test_survivors_that_stay_hold_the_servers_only_so_long(job, signalled):
    script = f"{NEVER_LEAVES}; await over; pull a expect=JOB"
    cluster = start(job, script, LONG if signalled else "grace_period=1s")
    cluster.trainers[0].said("failed")
    if signalled:
        cluster.coordinator.signal(signal.SIGINT)
        time.sleep(1.1)  # signals within a second of each other are one request
        assert cluster.coordinator.running
        cluster.coordinator.signal(signal.SIGINT)
    for process in (cluster.coordinator, *cluster.servers):
        process.wait(1)
    job.release("over")
    assert_mentions(only_cause(*(trainer.wait() for trainer in cluster.trainers)), "oops")


@tcp_only
def test_the_launcher_ends_survivors_once_their_time_is_up(job):
    run = job.run(f"{NEVER_LEAVES}; await the_end", faults="grace_period=1s").wait(1)
    assert_mentions(run.log, "ending rank 0", "ending rank 2")


@tcp_only
def test_a_coordinator_that_takes_over_keeps_the_servers_for_the_survivors(job):
    settings = {"listen": f"127.0.0.1:{free_port()}", "state_dir": "state", "faults": LONG}
    cluster = start(job, f"{NEVER_LEAVES}; await read; {READ}; close expect=JOB", **settings)
    for survivor in cluster.trainers[::2]:
        survivor.said("failed")
    cluster.coordinator.signal(signal.SIGKILL)
    cluster.coordinator.wait(-signal.SIGKILL)
    second = job.coordinator(**settings)
    second.wait_for("has come back")
    job.release("read")
    for survivor in cluster.trainers[::2]:
        assert_read_step_5(survivor.wait())
    second.wait(1)


# ---- After a signal

DEAF = "ignore INT; ignore TERM"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl_c", "sigterm"])
@pytest.mark.parametrize("restarts", [0, 3])
def test_one_rank_saves_after_the_signal_has_killed_the_others(job, number, restarts):
    script = f"""
        ignore INT rank=0; ignore TERM rank=0; {FIVE}; say trained; await the_end rank=1|2
        exchange a expect=JOB; sleep 1.5; {READ}; attach last; checkpoint mine; close expect=JOB
    """
    run = job.run(script, faults=LONG, restarts=restarts)
    run.said("trained", count=3)
    os.killpg(run.pid, number)
    assert not run.wait(1).reports("unexpected")
    assert_read_step_5(run)
    assert_mentions(only_cause(run), f"stopped by {number.name}")
    assert committed(job.directory / "mine") == named(5)
    restored = job.train("connect; attached rank=0; close", restore="mine")
    assert restored.report("attached").text == "last"


@pytest.mark.parametrize("saving", [False, True], ids=["unsaved", "saved"])
def test_steps_go_on_for_trainers_that_handle_the_signal(job, saving):
    script = f"""
        {DEAF}; {START}; repeat 4; {STEP}; end; say trained; await signalled
        {STEP}; {READ}; checkpoint mine rank=0; close
    """
    run = job.run(script, faults=LONG, checkpoint_dir="saves" if saving else None)
    run.said("trained", count=3)
    run.signal(signal.SIGTERM)
    job.status_when(run.address, lambda status: status["state"] == "failed", "the signal")
    job.release("signalled")
    assert "stopped by SIGTERM" in run.wait(1).log.splitlines()[-1]
    assert not run.reports("error")
    assert_read_step_5(run)
    assert committed(job.directory / "saves") == named(4) * saving
    assert committed(job.directory / "mine") == named(5)


def test_in_mid_iteration_only_a_trainer_whose_step_was_cut_off_cannot_read(job):
    script = f"""
        ignore TERM rank=0|1; {FIVE}; exchange a grad=3; say trained; await the_end rank=2
        stage b rank=0 expect=JOB; exchange b rank=1 expect=JOB
        pull a rank=1 expect=JOB; fill a values=7; pull a rank=0; dump a rank=0
    """
    run = job.run(script, faults=LONG)
    run.said("trained", count=3)
    run.signal(signal.SIGTERM)
    assert not run.wait(1).reports("unexpected")
    assert_same(run.values("a"), -18)


@tcp_only
def test_a_read_does_not_wait_for_ever_behind_a_step_that_the_others_gave_up(job):
    script = f"""
        {DEAF}; {FIVE}; stage a async=1 rank=0; say trained; await the_end rank=1|2
        read_state a state=master; say read
    """
    run = job.run(script, faults=LONG, dead_after=job.dead_after)
    run.said("trained", count=3)
    run.signal(signal.SIGTERM)
    run.said("read")
    assert_same(run.values("master"), -15)


@tcp_only
def test_trainers_that_ignore_the_signal_are_killed_when_their_time_is_up(job):
    run = job.run(f"{DEAF}; {FIVE}; say trained; await the_end", faults="grace_period=2s")
    run.said("trained", count=3)
    signalled = time.monotonic()
    run.signal(signal.SIGTERM)
    assert_mentions(run.wait(1).log, "killing rank 2, which has not exited within 2s of SIGTERM")
    assert time.monotonic() - signalled >= 2


@tcp_only
@pytest.mark.parametrize("saving", [False, True], ids=["unsaved", "saved"])
def test_a_second_ctrl_c_cuts_the_wait_short_and_a_second_sigterm_does_not(job, saving):
    script = f"{DEAF}; {FIVE}; say trained; await the_end"
    run = job.run(script, faults=LONG, checkpoint_dir="saves" if saving else None)
    run.said("trained", count=3)
    for number in signal.SIGTERM, signal.SIGTERM, signal.SIGINT:
        assert len(job.living()) == 6
        run.signal(number)
        time.sleep(1.2)  # signals within a second of each other are one request
    run.wait(1)


@tcp_only
def test_trainers_get_a_signal_that_went_to_the_launcher_and_the_servers_alone(job):
    run = job.run(f"{START}; say training; repeat 1000000000; {STEP}; end", faults=LONG)
    trainers = {report.pid for report in run.said("training", count=3)}
    for pid in set(job.living()) - trainers:
        job.kill(pid, signal.SIGTERM)
    run.wait(1)


# ---- Before a trainer connects

TRAIN = "connect; declare w; init w; exchange w; dump w; close"


@tcp_only
@pytest.mark.parametrize("slow", ["1", "0|1|2"], ids=["one", "all"])
def test_a_living_trainer_may_prepare_for_longer_than_join_timeout(job, slow):
    run = job.run(f"await prepared rank={slow}; {TRAIN}", join_timeout=job.dead_after)
    run.wait_for(r"waiting for ranks? [^\n]* to join")
    time.sleep(job.dead_after + 0.5)
    job.release("prepared")
    assert_same(run.wait().values("w"), -3)


@tcp_only
def test_rank_0_may_be_as_slow_with_its_initial_values(job):
    script = f"connect; declare w; sleep {job.dead_after + 0.5} rank=0; init w; exchange w; close"
    job.train(script, join_timeout=job.dead_after)


@tcp_only
def test_so_may_a_trainer_that_is_restarted(job):
    script = f"""
        repeat 1 rank=1; sleep {job.dead_after + 0.5}; end
        connect; declare w; init w; raise KILL rank=1 once=died; exchange w; close
    """
    job.train(script, join_timeout=job.dead_after, restarts=1)


@tcp_only
def test_preparing_ends_at_step_timeout(job):
    timeouts = {"join_timeout": job.dead_after, "step_timeout": 2 * job.dead_after}
    run = job.run("await never rank=1; connect expect=TIMEOUT", **timeouts)
    assert_mentions(run.error().text, "step_timeout", "waiting for rank 1 to join")
