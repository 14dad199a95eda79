"""Trainers that join and leave a running job, under max_trainers."""

import json
import shlex
import signal
from pathlib import Path

import pytest
from harness import assert_mentions
from harness.reference import assert_same, descend

COUNT = 200_000
OPENING = f"connect; declare w shape={COUNT}; init w"


def states(status):
    return [trainer["state"] for trainer in status["trainers"]]


@pytest.mark.also_shm
@pytest.mark.smoke
def test_steps_count_exactly_the_trainers_that_are_there(job):
    """Rank 2 is there for steps 2 to 4, and then, as another process, for 7 and 8."""

    def steps(count):
        return f"repeat {count}; exchange w grad=vary; end"

    cluster = job.start(
        f"""
        {OPENING}; {steps(2)}; say alone; await first
        {steps(5)}; say again; await second; {steps(3)}; dump w; close
        """,
        trainers=2,
        max_trainers=4,
        dead_after=5 * job.dead_after,
    )
    for word, name, rank, count in (("alone", "first", None, 3), ("again", "second", 2, 2)):
        for founder in cluster.trainers:
            founder.said(word)
        script = f"{OPENING}; attached; attach {name}; {steps(count)}; close"
        joiner = job.trainer(cluster.address, rank, script)
        assert joiner.report("connected", rank=2).trainers == 4
        job.status_when(
            cluster.address,
            lambda s: any("of 'w' waits for rank 0, rank 1" in w["text"] for w in s["waiting"]),
            "the newcomer's first push",
        )
        job.release(name)
        assert joiner.wait().report("attached").text == {"first": "", "second": "first"}[name]
    cluster.wait()
    expected = 0
    for first, last, ranks in ((0, 2, 2), (2, 5, 3), (5, 7, 2), (7, 9, 3), (9, 10, 2)):
        expected = descend(COUNT, range(first, last), range(ranks), start=expected)
    for founder in cluster.trainers:
        assert_same(founder.values("w"), expected)


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_ranks_are_given_out_lowest_first_until_the_job_is_full(job):
    script = "connect; say in; await go0,go1,go2; close"
    cluster = job.start(script, 1, 2, ranks=[None, None], max_trainers=3, dead_after=job.dead_after)
    founders = {trainer.report("connected").rank: trainer for trainer in cluster.trainers}
    assert set(founders) == {0, 1}
    assert states(job.status(cluster.address)) == ["live", "live", "absent"]
    text = job.gradwire("status", coordinator=cluster.address).wait().stdout
    assert "1 of max_trainers=3 ranks are free" in text
    assert "absent" not in text
    third = job.trainer(cluster.address, None, script)
    third.said("in", rank=2)
    for rank, cause in ((None, "job is full"), (3, "max_trainers=3"), (1, "rank is taken")):
        error = job.trainer(cluster.address, rank, script).wait(1).error()
        assert error.status == "REFUSED"
        assert cause in error.text
    job.release("go0")
    founders[0].wait()
    assert job.trainer(cluster.address, None, script).wait().said("in")[0].rank == 0
    assert "rank 2: " in third.log
    job.release("go1")
    founders[1].wait()
    assert job.status(cluster.address)["state"] == "running"
    job.release("go2")
    third.wait()
    cluster.wait()


@pytest.mark.tcp_only
def test_barriers_and_checkpoints_include_a_newcomer(job):
    script = f"""
        {OPENING}; attach kept; release in rank=3; await in
        all_reduce 1,10,100,1000; exchange w grad=1,2,0,6 weight=1; barrier
        checkpoint saved rank=3; dump w; close
    """
    cluster = job.start(script, trainers=2, max_trainers=5)
    cluster.trainers[0].report("connected")
    joiner = job.trainer(cluster.address, 3, script).wait()
    cluster.wait()
    assert [t.report("reduced").text for t in (*cluster.trainers, joiner)] == ["1011"] * 3
    manifest = json.loads(job.gradwire("checkpoint", "inspect", "--json", "saved").wait().stdout)
    assert [state["rank"] for state in manifest["attached"]] == [0, 1, 3]

    script = f"{OPENING}; attached; dump w; release back rank=3; await back; close"
    again = job.start(script, trainers=1, max_trainers=4, restore="saved")
    returned = job.trainer(again.address, 3, script).wait()
    again.wait()
    assert returned.report("attached").text == "kept"
    assert_same(returned.values("w"), joiner.values("w"))


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_min_trainers_counts_those_who_are_there_and_not_those_who_passed_through(job):
    def script(name):
        return f"connect; say in; await {name}; abort '{name} failed'"

    cluster = job.start("", 1, 2, ranks=[], max_trainers=4)
    founders = [job.trainer(cluster.address, rank, script(f"r{rank}")) for rank in (0, 1)]
    founders[0].said("in")
    job.trainer(cluster.address, 3, "connect; close").wait()
    job.trainer(cluster.address, 2, "connect; abort early").wait()
    job.trainer(cluster.address, 2, script("r2")).said("in")
    job.release("r0")
    founders[0].wait()
    status = job.status(cluster.address)
    assert (status["state"], states(status)) == ("running", ["dead", "live", "live", "closed"])
    job.release("r2")
    assert_mentions(
        cluster.coordinator.wait(1).log, "r2 failed, which left fewer than min_trainers=2"
    )


@pytest.mark.tcp_only
def test_gradwire_run_says_how_to_add_a_trainer_and_leaves_it_alone(job):
    """The newcomer takes the rank of a child that has closed, and outlives that child."""
    directory = job.directory / "a place"
    directory.mkdir()
    run = job.run(
        f"{OPENING}; await taken rank=1; exchange w grad=1; close; say closed; await exit",
        trainers=2,
        max_trainers=3,
        mode="async",
        rendezvous=directory,
        env={"GW_TOKEN": None},
    )
    words = shlex.split(run.wait_for(r"to add a trainer: (.*) COMMAND")[1])
    variables = dict(word.split("=", 1) for word in words) | {"GW_TOKEN": None}
    token = Path(variables["GW_TOKEN_FILE"])
    assert token.stat().st_mode & 0o777 == 0o600
    assert token.read_text().strip() not in run.log
    child = run.said("closed", rank=0)[0].pid
    script = f"{OPENING}; release taken; await gone; exchange w grad=4; dump w; close"
    joiner = job.spawn("joiner", job.command(script), env=variables)
    joiner.report("connected", rank=0)
    run.said("closed", rank=1)
    job.kill(child, signal.SIGKILL)
    run.wait_for("an earlier holder of rank 0 was killed")
    job.release("gone")
    job.release("exit")
    assert_same(joiner.wait().values("w"), -6)
    run.wait()
    assert not list(directory.iterdir())


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_without_max_trainers_nobody_is_added(job):
    cluster = job.start("connect; await go rank=1; close", 1, 2)
    cluster.trainers[0].wait()
    for rank, status, cause in (
        (None, "INVALID", "this trainer has no rank: set GW_RANK"),
        (0, "REFUSED", "has already finished"),
        (2, "REFUSED", "there is no rank 2: the job has trainers=2"),
    ):
        error = job.trainer(cluster.address, rank, "connect").wait(1).error()
        assert (error.status, cause in error.text) == (status, True)
    assert "max_trainers" not in job.status(cluster.address)
    job.release("go")
    cluster.wait()
    error = job.trainer(cluster.address, None, "connect").wait(1).error()
    assert_mentions(error.text, "set GW_RANK", "none answers")
    assert "cannot be less than" in job.run("connect", max_trainers=2).wait(2).log
    assert "mode=rounds" in job.run("connect", max_trainers=4, mode="rounds").wait(2).log
