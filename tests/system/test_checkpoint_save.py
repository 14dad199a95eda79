"""The ways to save a checkpoint, and what each holds."""

import os
import signal
from pathlib import Path

import pytest
from aftermath import CHUNK, CHUNK_SIZE, committed, named
from harness import assert_mentions
from harness.reference import assert_same, descend

COUNT = 6 * CHUNK + 9
START = f"connect; declare w shape={COUNT}; init w"


@pytest.fixture
def saves(job):
    return job.directory / "saves"


def restore(job, path):
    """Returns the step, having checked that the values are that step's."""
    script = f"{START}; dump w; close"
    run = job.train(script, servers=1, trainers=1, restore=path, chunk_size=CHUNK_SIZE)
    step = run.step("w")
    assert_same(run.values("w"), descend(COUNT, step))
    return step


@pytest.mark.also_tsan
@pytest.mark.also_shm
def test_one_trainer_saves_its_step_while_the_others_run_ahead(job, saves):
    run = job.train(
        f"""
        {START}
        repeat 8; checkpoint {saves} rank=1 round=5; exchange w grad=vary; end
        dump w; close
        """,
        chunk_size=CHUNK_SIZE,
    )
    assert_same(run.values("w"), descend(COUNT, 8))
    assert committed(saves) == named(5)
    assert restore(job, saves) == 5


@pytest.mark.also_tsan
@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_a_background_save_holds_the_step_at_which_it_began(job, saves):
    run = job.train(
        f"""
        {START}
        repeat 12; checkpoint_start rank=0 round=3; exchange w grad=vary; end
        checkpoint_wait rank=0; dump w; close
        """,
        checkpoint_dir=saves,
        chunk_size=CHUNK_SIZE,
        faults=f"checkpoint_delay={job.size(50, 200)}ms",
    )
    assert_same(run.values("w"), descend(COUNT, 12))
    assert committed(saves) == named(3, 12)
    assert restore(job, saves / named(3)[0]) == 3


def start_endless(job, **settings):
    script = f"{START}; repeat 99999; say stepping round=3; exchange w grad=vary; sleep 0.002; end"
    cluster = job.start(script, chunk_size=CHUNK_SIZE, **settings)
    cluster.trainers[0].said("stepping")
    return cluster


def test_an_operator_saves_a_running_job_at_one_step(job, saves):
    cluster = start_endless(job, checkpoint_dir=saves)
    paths = []
    for words in [[], [job.directory / "elsewhere"], []]:
        command = job.gradwire("checkpoint", "save", *words, coordinator=cluster.address).wait()
        paths.append(Path(command.stdout.strip()))
    assert all(trainer.running for trainer in cluster.trainers)
    assert job.status(cluster.address)["checkpoint"] == str(paths[-1])
    job.kill_all()
    assert [path.parent.name for path in paths] == ["saves", "elsewhere", "saves"]
    for path in paths[: job.size(3, 1)]:
        assert path.name.startswith(*named(restore(job, path)))


@pytest.mark.tcp_only
def test_a_save_with_nowhere_to_go_fails_and_the_job_goes_on(job):
    (job.directory / "file").touch()
    run = job.train(f"""
        {START}; exchange w
        checkpoint rank=0 expect=INVALID
        checkpoint {job.directory}/file/saves rank=1 expect=STORAGE
        exchange w; dump w; close
    """)
    assert_mentions(run.error(rank=0).text, "checkpoint_dir")
    assert_mentions(run.error(rank=1).text, "file/saves", "Not a directory")
    assert_same(run.values("w"), -6)


@pytest.mark.also_tsan
def test_periodic_saves_keep_only_the_newest(job, saves):
    cluster = job.start(
        f"""
        {START}
        repeat 4; exchange w grad=vary; end; await 4
        repeat 4; exchange w grad=vary; end; await 8
        repeat 6; exchange w grad=vary; end; close
        """,
        chunk_size=CHUNK_SIZE,
        checkpoint_dir=saves,
        checkpoint_every=4,
        checkpoint_keep=2,
    )
    for step, expected in (4, named(4)), (8, named(4, 8)):
        cluster.coordinator.wait_for(*named(step))
        assert committed(saves) == expected
        job.release(str(step))
    cluster.wait()
    assert sorted(os.listdir(saves)) == named(12, 14)
    assert restore(job, saves / named(12)[0]) == 12


@pytest.mark.also_tsan
@pytest.mark.parametrize("embedded", [False, True], ids=["server", "server_with_coordinator"])
def test_sigterm_to_a_server_saves_before_the_job_ends(job, saves, embedded):
    cluster = start_endless(job, checkpoint_dir=saves, embedded=embedded)
    leaving = cluster.servers[0]
    leaving.signal(signal.SIGTERM)
    leaving.wait(0)
    cluster.servers[1].wait(1)
    (name,) = committed(saves)
    for trainer in cluster.trainers:
        assert trainer.wait(1).error().status == "JOB"
        assert_mentions(trainer.error().text, f"pid {leaving.pid}", name)
    assert named(restore(job, saves)) == [name]


def test_attached_state_is_that_of_the_saved_step(job, saves):
    job.train(
        f"""
        {START}
        repeat 6
            barrier round=3; checkpoint rank=0 round=3
            exchange w; attach first,second step_of=w rank=0|1
        end
        close
        """,
        checkpoint_dir=saves,
    )
    run = job.train(
        "connect; attached capacity=3 rank=0 expect=LIMIT; attached; close",
        restore=saves / named(3)[0],
    )
    states = [run.report("attached", rank=rank).text for rank in range(3)]
    assert states == ["first 3", "second 3", ""]


@pytest.mark.parametrize("every", [4, 100], ids=["from_a_checkpoint", "from_the_start"])
def test_the_launcher_restarts_the_job_after_a_dead_server(job, saves, every):
    run = job.run(
        f"""
        {START}; dump w as=first
        until w step=10
            say halfway rank=0 round=6; await killed rank=0 round=6
            exchange w grad=vary
        end
        dump w; close
        """,
        restarts=1,
        checkpoint_dir=saves,
        checkpoint_every=every,
    )
    run.said("halfway")
    resumed = 4 if every == 4 else 0
    if resumed:
        run.wait_for(*named(resumed))
    os.kill(job.status(run.address)["servers"][1]["pid"], signal.SIGKILL)
    job.release("killed")
    run.wait()
    assert [dump.step for dump in run.reports("dump", text="first")] == [0] * 3 + [resumed] * 3
    assert len(run.history("w")) == 3
    assert_same(run.values("w"), descend(COUNT, 10))


@pytest.mark.tcp_only
def test_a_signal_that_arrives_twice_at_once_still_saves(job, saves):
    cluster = start_endless(job, checkpoint_dir=saves)
    server = cluster.servers[0]
    for number in signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT:
        os.kill(server.pid, number)
    server.wait()
    assert restore(job, saves) >= 3


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("statement", "settings"),
    [
        ("checkpoint rank=0", {}),
        ("checkpoint_start rank=0", {"budget": "1MiB"}),
        ("checkpoint_start rank=0", {"checkpoint_every": 2, "budget": "1GiB"}),
    ],
    ids=["for_a_trainer_s_save", "for_memory", "at_the_next_periodic_save"],
)
def test_steps_wait_beyond_step_timeout_for_a_save_that_makes_progress(
    job, saves, statement, settings
):
    limit, chunks = 2 * job.dead_after, 32
    script = f"""
        connect; declare w shape={chunks << 16}; init w
        exchange w; {statement}; exchange w; exchange w; say done; await the_end
    """
    run = job.run(
        script,
        servers=1,
        checkpoint_dir=saves,
        step_timeout=limit,
        dead_after=job.dead_after,
        faults=f"checkpoint_delay={1600 * limit // chunks}ms",
        **settings,
    )
    run.said("done", count=3)
    run.wait_for("saved step 1 ")
    assert "error" not in run.log


@pytest.mark.also_tsan
@pytest.mark.tcp_only
def test_a_save_that_writes_nothing_for_step_timeout_fails_the_job(job, saves):
    script = f"{START}; exchange w; checkpoint {saves} rank=0; exchange w"
    run = job.run(script, step_timeout=job.dead_after, faults="checkpoint_delay=1min")
    assert_mentions(run.error(rank=1).text, "write their files", "step_timeout")
