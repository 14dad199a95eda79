"""A job with a checkpoint_dir saves what it has trained, however it ends."""

import signal
import time

import numpy as np
import pytest
from aftermath import CHUNK, CHUNK_SIZE, committed, manifest_of, named, steps_in
from harness import assert_mentions
from harness.reference import assert_same
from harness.tables import spread_ids, write_batch

START = "connect; declare a; init a; declare b; init b"
STEP = "exchange a grad=3; exchange b grad=3"
FIVE = f"{START}; repeat 5; {STEP}; end"
HALFWAY = f"{FIVE}; exchange a grad=3; say halfway"


@pytest.fixture
def saves(job):
    return job.directory / "saves"


def resumed_step(job, saves):
    """Checks that both tensors have the values of the step that --resume starts from."""
    run = job.train(f"{START}; dump a; dump b; close", checkpoint_dir=saves, resume=True)
    for name in "ab":
        assert_same(run.values(name), -3 * run.step("a"))
    return run.step("a")


@pytest.mark.smoke
@pytest.mark.parametrize("end", ["close", "drop a; drop b; close"])
def test_a_job_that_finishes_saves_its_last_step(job, saves, end):
    job.train(f"{FIVE}; {end}", checkpoint_dir=saves)
    assert committed(saves) == named(5)
    assert resumed_step(job, saves) == 5


@pytest.mark.tcp_only
@pytest.mark.parametrize("end", ["close", "drop a; drop b; close"])
def test_a_job_that_lingers_saves_when_its_trainers_have_closed(job, saves, end):
    cluster = job.start(f"{FIVE}; {end}", checkpoint_dir=saves, linger=True)
    cluster.coordinator.wait_for("saved step 5")
    cluster.coordinator.signal(signal.SIGTERM)
    assert cluster.wait().coordinator.log.count("saved step") == 1
    assert resumed_step(job, saves) == 5


@pytest.mark.tcp_only
def test_the_next_trainers_wait_for_that_save_and_keep_the_period(job, saves):
    script = f"{FIVE}; close"
    coordinator = job.coordinator(
        1, 1, checkpoint_dir=saves, checkpoint_every=7, checkpoint_keep=0, linger=True
    )
    job.server(coordinator.address, faults="checkpoint_delay=200ms")
    for _ in range(2):
        job.trainer(coordinator.address, 0, script).wait()
    coordinator.wait_for("saved step 10")
    assert committed(saves) == named(5, 7, 10)


@pytest.mark.tcp_only
def test_a_job_writes_nothing_unless_it_has_stepped_since_its_start_or_last_save(job, saves):
    job.train(f"{START}; close", checkpoint_dir=saves)
    assert not committed(saves)
    job.train(f"{FIVE}; close", checkpoint_dir=saves, checkpoint_every=5)
    stopped = job.run(f"{START}; say idle; await the_end", checkpoint_dir=saves, resume=True)
    stopped.said("idle", count=3)
    stopped.signal(signal.SIGTERM)
    stopped.wait(1)
    assert committed(saves) == named(5)


@pytest.mark.parametrize("death", ["raise KILL", "abort oops"])
def test_a_trainer_s_death_between_iterations_loses_nothing(job, saves, death):
    run = job.run(f"{FIVE}; {death} rank=1; exchange a rank=0|2", checkpoint_dir=saves).wait(1)
    assert_mentions(run.error(rank=0).text, "rank 1", *named(5))
    assert resumed_step(job, saves) == 5


def killed_before(statement):
    return f"{START}; repeat 6; {STEP}; raise KILL round=5; {statement}; end"


@pytest.mark.parametrize(
    "script",
    [f"{HALFWAY}; raise KILL", killed_before("attach x"), killed_before("end_iteration")],
    ids=["between_two_pushes", "before_attaching", "before_ending_the_iteration"],
)
def test_a_half_applied_iteration_is_saved_but_not_resumed(job, saves, script):
    settings = {"checkpoint_dir": saves, "checkpoint_every": 4, "checkpoint_keep": 1}
    run = job.run(script, trainers=1, **settings).wait(1)
    assert_mentions(run.log, "half applied")
    assert [manifest_of(saves / name)["mid_iteration"] for name in committed(saves)] == [
        False,
        True,
    ]
    assert resumed_step(job, saves) == 4


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_step_that_a_death_has_torn_is_half_an_iteration(job, saves):
    script = f"connect; declare w shape={20 * CHUNK}; init w; repeat 9; exchange w; end"
    settings = {"chunk_size": CHUNK_SIZE, "checkpoint_dir": saves, "dead_after": job.dead_after}
    cluster = job.start(script, servers=1, ranks=[0, 1], **settings)
    job.trainer(cluster.address, 2, script, faults="die_after_chunks=55")
    assert_mentions(cluster.coordinator.wait(1).log, "saved step 3", "half applied")


@pytest.mark.tcp_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["ctrl_c", "hangup"])
def test_a_signal_waits_for_the_end_of_the_iteration(job, saves, number):
    rest = f"await go; exchange b grad=3; repeat 1000000; {STEP}; end"
    run = job.run(f"{HALFWAY}; {rest}", checkpoint_dir=saves)
    run.said("halfway", count=3)
    run.signal(number)
    run.wait_for("saving a checkpoint first")
    job.release("go")
    run.wait(1)
    assert resumed_step(job, saves) >= 6


@pytest.mark.tcp_only
@pytest.mark.parametrize("second", [True, False], ids=["second_ctrl_c", "bounded"])
def test_that_wait_can_be_skipped_and_is_bounded(job, saves, second):
    settings = {} if second else {"dead_after": job.dead_after}
    run = job.run(f"{HALFWAY}; await the_end", checkpoint_dir=saves, **settings)
    run.said("halfway", count=3)
    run.signal(signal.SIGINT)
    run.wait_for("saving a checkpoint first")
    if second:
        time.sleep(1.1)  # signals within a second of each other are one request
        run.signal(signal.SIGINT)
    assert_mentions(run.wait(1).log, "half applied")
    assert steps_in(saves / named(6)[0]) == {"a": 6, "b": 5}


@pytest.mark.tcp_only
def test_an_iteration_whose_state_never_came_is_half_applied(job, saves):
    script = f"{START}; repeat 5; {STEP}; attach x; end; {STEP}; say pushed; await the_end"
    run = job.run(script, checkpoint_dir=saves, dead_after=job.dead_after)
    run.said("pushed", count=3)
    run.signal(signal.SIGINT)
    assert_mentions(run.wait(1).log, "saved step 6", "half applied")


@pytest.mark.tcp_only
def test_a_job_that_a_stuck_trainer_fails_is_saved(job, saves):
    script = f"{FIVE}; await the_end rank=1; exchange a"
    run = job.run(script, checkpoint_dir=saves, step_timeout=job.dead_after)
    assert run.error(rank=0).status == "TIMEOUT"
    job.kill_all()
    assert resumed_step(job, saves) == 5


@pytest.mark.tcp_only
def test_a_last_save_that_fails_fails_the_job(job, saves):
    run = job.run(f"{FIVE}; say trained; await go; close", checkpoint_dir=saves)
    run.said("trained", count=3)
    saves.rename(job.directory / "gone")
    saves.touch()
    job.release("go")
    assert_mentions(run.wait(1).log, "its trainers finished", "Not a directory")


@pytest.mark.tcp_only
def test_a_server_that_does_not_see_the_directory_fails_the_start(job, saves):
    coordinator = job.coordinator(trainers=1, checkpoint_dir=saves)
    job.server(coordinator.address)
    hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', saves]
    blind = job.server(coordinator.address, wrap=hide)
    error = job.trainer(coordinator.address, 0, "connect").error()
    assert (error.verb, error.status) == ("connect", "STORAGE")
    assert_mentions(error.text, f"pid {blind.pid}", "all servers share")


@pytest.mark.tcp_only
def test_a_job_with_a_table_and_no_directory_says_that_its_rows_will_be_lost(job, saves):
    script = "connect; declare t table=1 shape=2; declare u table=1 shape=2; close"
    assert job.train(script).log.count("nothing will keep the rows") == 1
    assert "nothing will keep" not in job.train(script, checkpoint_dir=saves).log


HALF_WRITTEN = f"""
    connect; declare w shape={20 * CHUNK} settings='rule=adagrad lr=1'; init w
    repeat 3; exchange w; end
"""


@pytest.mark.tcp_only
@pytest.mark.no_shm
@pytest.mark.parametrize("state", ["master", "sum"])
def test_a_tensor_that_a_dead_trainer_had_half_written_is_not_resumed(job, saves, state):
    script = f"{HALF_WRITTEN}; write_state w state={state} values=1 rank=1; exchange w expect=JOB"
    settings = {"checkpoint_dir": saves, "checkpoint_every": 2, "chunk_size": CHUNK_SIZE}
    cluster = job.start(script, trainers=2, ranks=[0], dead_after=job.dead_after, **settings)
    job.trainer(cluster.address, 1, script, faults="die_after_chunks=75")
    log = cluster.coordinator.wait(1).log
    marks = {name: manifest_of(saves / name)["mid_iteration"] for name in committed(saves)}
    assert marks == dict(zip(named(2, 3), [False, True], strict=True))
    assert_mentions(log, "'w' half written")


@pytest.mark.tcp_only
@pytest.mark.no_shm
@pytest.mark.parametrize("rows", [100, 4200], ids=["one_part", "second_part"])
def test_a_table_that_a_dead_trainer_had_half_written_is_not_resumed(job, saves, rows):
    write_batch(job, "few", spread_ids(1), np.ones((1, 1024)))
    write_batch(job, "many", spread_ids(rows), np.ones((rows, 1024)))
    script = """
        connect; declare t table=1 shape=1024; push_rows t batch=few
        write_rows t batch=many rank=1; barrier expect=JOB
    """
    settings = {"checkpoint_dir": saves, "chunk_size": "64KiB", "dead_after": job.dead_after}
    cluster = job.start(script, trainers=2, ranks=[0], **settings)
    job.trainer(cluster.address, 1, script, faults=f"die_after_chunks={rows // 16}")
    assert_mentions(cluster.coordinator.wait(1).log, "'t' half written")
    assert [manifest_of(saves / name)["mid_iteration"] for name in committed(saves)] == [True]


def train_on_half_written(job, then, **settings):
    """Rank 1 dies in a write. Every partition then gets a new owner, and rank 0 goes on."""
    script = f"""
        {HALF_WRITTEN}; write_state w state=sum values=1 rank=1; await moved
        {then}; repeat 20; exchange w expect=OK|JOB; end; close expect=OK|JOB
    """
    settings |= {"min_trainers": 1, "chunk_size": CHUNK_SIZE, "dead_after": job.dead_after}
    cluster = job.start(script, servers=1, trainers=2, ranks=[0], **settings)
    job.trainer(cluster.address, 1, script, faults="die_after_chunks=75")
    cluster.coordinator.wait_for("evicted")
    job.server(cluster.address)
    job.status_when(cluster.address, lambda status: len(status["servers"]) == 2, "a new server")
    job.gradwire("scale", "--drain", cluster.servers[0].address, coordinator=cluster.address).wait()
    job.release("moved")
    return cluster.coordinator


@pytest.mark.tcp_only
@pytest.mark.no_shm
@pytest.mark.parametrize("every", [None, 5])
def test_a_tensor_stays_half_written_through_moves_and_steps(job, saves, every):
    log = train_on_half_written(job, "", checkpoint_dir=saves, checkpoint_every=every).wait(1).log
    assert_mentions(log, "rank 1 did not finish its write to 'w'", "'w' half written")
    assert ("a checkpoint is due, and 'w'" in log) == bool(every)
    assert [manifest_of(saves / name)["mid_iteration"] for name in committed(saves)] == [True]


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_half_written_tensor_is_whole_once_it_is_written_again(job, saves):
    train_on_half_written(job, "write_state w state=sum values=1", checkpoint_dir=saves).wait()
    assert [manifest_of(saves / name)["mid_iteration"] for name in committed(saves)] == [False]
