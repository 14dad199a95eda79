"""A death fails the job, and everyone reports the same first cause."""

import re
import signal
import socket

import pytest
from harness import assert_mentions
from harness.reference import CHUNK, assert_same

START = f"connect; declare w shape={2 * CHUNK}; init w; exchange w; say training"
UNTIL_IT_FAILS = "exchange w expect=JOB; barrier expect=JOB; close expect=JOB"
# Rank 2 holds the next step open, so that a death finds the others inside a call.
STALLED = f"{START}; await dead rank=2; {UNTIL_IT_FAILS}"


def named(role, process_id):
    return f"{role} (host {socket.gethostname()}, pid {process_id})"


def first_error(process):
    return process.wait_for(r"gradwire [^:\n]*: error: (.*)")[1]


def assert_all_report(cause, trainers):
    """Every call of each trainer failed with the same text."""
    for trainer in trainers:
        (text,) = {error.text for error in trainer.wait().reports("error")}
        assert_mentions(text, cause)


@pytest.mark.also_tsan
@pytest.mark.also_shm
def test_one_crash_among_many_trainers_is_what_everyone_names(job):
    trainers = job.size(30 if job.setup.sanitize else 100, rdma=6)
    script = f"""
        connect; declare w; init w
        repeat 5; exchange w; end
        barrier expect=OK|JOB; raise FPE rank=4; {UNTIL_IT_FAILS}; say survived
    """
    run = job.run(script, trainers=trainers).wait(1)
    cause = named("rank 4", run.report("connected", rank=4).pid) + " was killed by SIGFPE"
    assert cause in first_error(run)
    assert all(cause in error.text for error in run.reports("error"))
    assert {report.rank for report in run.reports("said")} == set(range(trainers)) - {4}
    assert not job.living()


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("abort 'the data ran dry'; exit 0", "aborted: the data ran dry"),
        ("exit 0", "exited with status 0 without calling gw_close"),
    ],
    ids=["abort", "exit"],
)
def test_leaving_without_closing_is_a_failure_and_not_uneven_data(job, ending, reason):
    leave = "; ".join(f"{statement} rank=1" for statement in ending.split(";"))
    run = job.run(f"{START}; await leave rank=1; {leave}; {UNTIL_IT_FAILS}")
    run.said("training", count=3)
    job.release("leave")
    cause = f"{named('rank 1', run.report('connected', rank=1).pid)} {reason}"
    assert cause in first_error(run.wait(1))
    assert [cause in error.text for error in run.reports("error")] == [True] * 6
    assert not run.reports("unexpected")


@pytest.mark.also_shm
@pytest.mark.tcp_only
@pytest.mark.parametrize("ending", ["abort 'the data ran dry'", "exit 0"], ids=["abort", "exit"])
def test_leaving_without_closing_is_noticed_with_no_launcher(job, ending):
    script = f"{START}; await leave rank=1; {ending} rank=1; exit 0 rank=1; {UNTIL_IT_FAILS}"
    cluster = job.start(script, embedded=True, dead_after=job.dead_after)
    for trainer in cluster.trainers:
        trainer.said("training")
    job.release("leave")
    reason = "aborted: the data ran dry" if "abort" in ending else "was silent"
    cause = f"{named('rank 1', cluster.trainers[1].pid)} {reason}"
    assert_all_report(cause, cluster.trainers[::2])
    for server in cluster.servers:
        assert cause in first_error(server.wait(1))


@pytest.mark.tcp_only
def test_a_trainer_that_fails_after_closing_fails_the_launcher(job):
    run = job.run("connect; close; exit 3 rank=1").wait(1)
    assert re.search("rank 1 .*status 3", run.log)


@pytest.mark.tcp_only
def test_a_trainer_that_dies_before_joining_is_named_at_once(job):
    run = job.run("exit 7 rank=1; connect expect=any", join_timeout="1h").wait(1)
    assert re.search("rank 1 .*status 7", first_error(run))
    assert not run.reports("connected")


def stalled_cluster(job, **options):
    cluster = job.start(STALLED, dead_after=job.dead_after, **options)
    for trainer in cluster.trainers:
        trainer.said("training")
    return cluster


@pytest.mark.also_tsan
@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_everyone_names_a_dead_server(job, number):
    cluster = stalled_cluster(job, embedded=True)
    survivor, victim = cluster.servers
    victim.signal(number)
    cause = named("server 1", victim.pid)
    for trainer in cluster.trainers[:2]:
        trainer.report("error", status="JOB")
    job.release("dead")
    assert_all_report(cause, cluster.trainers)
    assert cause in first_error(survivor.wait(1))


@pytest.mark.tcp_only
def test_the_launcher_names_a_killed_server(job):
    run = job.run(STALLED)
    run.said("training", count=3)
    victim = job.status(run.address)["servers"][1]["pid"]
    job.kill(victim)
    cause = named("server 1", victim) + " was killed by SIGKILL"
    assert all(cause in run.error(rank=rank).text for rank in (0, 1))
    job.release("dead")
    assert cause in first_error(run.wait(1))
    assert not job.living()


def test_an_empty_replacement_for_a_server_never_serves_values(job):
    script = f"""
        {START}; await replaced
        fill w values=5; pull w expect=JOB; dump w; close expect=JOB
    """
    cluster = job.start(script, embedded=True, dead_after=2 * job.dead_after)
    for trainer in cluster.trainers:
        trainer.said("training")
    victim = cluster.servers[1]
    victim.signal(signal.SIGKILL)
    victim.wait(-signal.SIGKILL)
    replacement = job.server(cluster.address, victim.address, join_timeout=3 * job.dead_after)
    replacement.wait_for("listening on|error")
    job.release("replaced")

    assert_all_report(named("server 1", victim.pid), cluster.trainers)
    for trainer in cluster.trainers:
        assert set(trainer.values("w")) <= {5, -3}
    replacement.wait(1)


@pytest.mark.also_tsan
@pytest.mark.tcp_only
@pytest.mark.parametrize("embedded", [False, True], ids=["alone", "in_a_server"])
def test_everyone_says_that_the_coordinator_died(job, embedded):
    cluster = stalled_cluster(job, embedded=embedded)
    cluster.coordinator.signal(signal.SIGKILL)
    job_over = first_error(cluster.servers[1].wait(1))
    assert_mentions(job_over, "coordinator", cluster.address, "died")
    for trainer in cluster.trainers[:2]:
        assert_mentions(trainer.wait().error().text, "coordinator", cluster.coordinator.pid, "died")


def test_a_long_computation_is_not_a_death(job):
    script = f"{START}; sleep {3 * job.dead_after} rank=1; exchange w; dump w; close"
    assert_same(job.train(script, dead_after=job.dead_after).values("w"), -6)
