"""With state_dir, `gradwire coordinator` can be restarted."""

import signal

import pytest
from harness import assert_mentions, eventually, free_port
from harness.reference import CHUNK, assert_same, descend

SIZE = 2 * CHUNK + 5
SHORT = "connect; declare w shape=3; init w; say ready; await go; exchange w; dump w; close"


def settings_of(job, **more):
    address = f"127.0.0.1:{free_port()}"
    return {"listen": address, "state_dir": "state", "dead_after": 2 * job.dead_after, **more}


def start(job, script, settings):
    cluster = job.start(script, **settings)
    for trainer in cluster.trainers:
        trainer.said("ready")
    return cluster


def kill(*processes):
    for process in processes:
        process.signal(signal.SIGKILL)
        process.wait(-signal.SIGKILL)


@pytest.mark.also_tsan
@pytest.mark.also_shm
def test_a_restarted_coordinator_recovers_and_the_run_keeps_its_bits(job):
    settings = settings_of(job, deterministic=True, min_trainers=2, rejoin_wait="1min")
    settings |= {"dead_after": job.timeout}
    script = f"""
        connect; declare w shape={SIZE}; init w; attach 'kept'; barrier; say ready; await go
        repeat 3; exchange w grad=noise; end; say stepped
        repeat 4; all_reduce 1,2,6; exchange w grad=noise; say round; end
        dump w; close
    """
    cluster = start(job, script, settings)
    busy = job.coordinator(**settings | {"listen": "127.0.0.1:0"}).wait(1)
    assert_mentions(busy.log, "another coordinator is using")
    kill(cluster.coordinator)
    assert not any(job.token.encode() in f.read_bytes() for f in job.directory.glob("state/*"))
    job.release("go")
    for trainer in cluster.trainers:
        trainer.said("stepped")
    cluster.coordinator = job.coordinator(**settings)
    for trainer in cluster.wait().trainers:
        assert_same(trainer.values("w"), descend(SIZE, 7, name="noise"))
        assert [report.text for report in trainer.reports("reduced")] == ["9"] * 4
    assert not list(job.directory.glob("state/*"))


@pytest.mark.tcp_only
@pytest.mark.no_shm
@pytest.mark.parametrize("run_ids", [(None, None), ("first", "second")], ids=["same", "other"])
def test_the_state_of_a_dead_job_gives_way_to_a_new_one(job, run_ids):
    settings = settings_of(job, servers=1, trainers=1)
    old = start(job, SHORT.replace("shape=3", "shape=4"), settings | {"run_id": run_ids[0]})
    kill(old.coordinator, *old.servers, *old.trainers)
    job.release("go")
    new = job.start(SHORT, **settings, run_id=run_ids[1]).wait()
    assert_mentions(new.coordinator.log, "a new job takes its place")
    assert new.trainers[0].values("w").tolist() == [-1] * 3


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_state_that_is_damaged_or_another_jobs_is_refused_and_left_alone(job):
    settings = settings_of(job, servers=1, trainers=1, dead_after=job.timeout)
    cluster = start(job, SHORT, settings)
    kill(cluster.coordinator)
    other = job.coordinator(**settings | {"trainers": 2}).wait(1)
    assert_mentions(other.log, "it has trainers=1, not trainers=2", "empty that directory")

    first, second, *_ = sorted(job.directory.glob("state/state-0*"))
    good = second.read_bytes()
    for bad, words in (
        (good[:-3], f"{second.name} is damaged"),
        (b"", f"{second.name} is damaged"),
        (good[:40] + bytes([good[40] ^ 1]) + good[41:], f"{second.name} is damaged"),
        (good[:4] + b"\77" + good[5:], "has format 63"),
    ):
        second.write_bytes(bad)
        assert_mentions(job.coordinator(**settings).wait(1).log, "cannot recover", words)
    second.write_bytes(good)
    first.rename(job.directory / "aside")
    assert_mentions(job.coordinator(**settings).wait(1).log, "is missing")
    (job.directory / "aside").rename(first)

    cluster.coordinator = job.coordinator(**settings)
    job.release("go")
    cluster.wait()


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_restore_goes_on_after_a_restart_before_everyone_has_joined(job):
    declare = "connect; declare w shape=3 settings='rule=sgd lr=1 momentum=0.5'; init w"
    job.train(f"{declare}; exchange w; checkpoint saved; close", servers=1, trainers=1)
    settings = settings_of(job, servers=1, trainers=1, restore="saved", dead_after=job.timeout)
    cluster = job.start("", ranks=[], **settings)
    cluster.servers[0].wait_for("server 0: ")
    kill(cluster.coordinator)
    cluster.coordinator = job.coordinator(**settings)
    trainer = job.trainer(cluster.address, 0, f"{declare}; exchange w; dump w; close").wait()
    assert_same(trainer.values("w"), -2.5)
    assert "restoring step" not in cluster.wait().coordinator.log


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_second_signal_does_not_wait_for_a_coordinator(job):
    cluster = start(job, SHORT, settings_of(job, servers=1, trainers=1, coordinator_wait="1h"))
    kill(cluster.coordinator)
    (server,) = cluster.servers
    eventually(lambda: server.signal(signal.SIGTERM) or not server.running, "its end", job.timeout)
    assert_mentions(server.wait(None).log, "stopped by another signal")
