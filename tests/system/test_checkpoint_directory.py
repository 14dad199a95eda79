"""Which jobs may use a checkpoint_dir, what they start from, and what they delete."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from aftermath import committed, named
from harness import assert_mentions, free_port

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

FIXTURES = Path(__file__).parents[1] / "fixtures"
START = "connect; declare w shape=3; init w"
HOLD = f"{START}; exchange w; checkpoint; say ready; await go; exchange w; checkpoint; say saved"
SMALL = {"servers": 1, "trainers": 1}
IN_USE = "another job is using"


@pytest.fixture
def saves(job):
    return job.directory / "saves"


def run(job, until, **settings):
    """Saves every step up to `until`."""
    script = f"{START}; dump w; until w step={until}; exchange w; checkpoint; end; close"
    return job.run(script, **SMALL | {"checkpoint_dir": "saves", "checkpoint_keep": 2} | settings)


def first_step(job, until=0, **settings):
    return run(job, until, **settings).wait().step("w")


def steps(directory):
    return [int(name.removeprefix("step-").split(".")[0]) for name in committed(directory)]


def test_a_start_that_would_hide_checkpoints_is_refused(job, saves):
    first_step(job, 3)
    first_step(job, 1, checkpoint_dir="unrelated")
    job.gradwire("checkpoint", "export", "saves", "saves/model.safetensors").wait()
    before = sorted(os.listdir(saves))
    for restore in None, "unrelated", "saves/model.safetensors":
        log = run(job, 1, restore=restore).wait(1).log
        assert_mentions(log, *named(3), "--resume", "--restore", "another --checkpoint-dir")
        assert first_step(job, restore=restore, resume=True) == 3
    assert_mentions(job.coordinator(checkpoint_dir="saves").wait(1).log, "--resume")
    assert_mentions(job.gradwire("doctor", checkpoint_dir="saves").wait(1).stdout, "--resume")
    assert sorted(os.listdir(saves)) == before


def test_going_back_prunes_only_ancestors_and_resume_takes_the_last_committed(job, saves):
    first_step(job, 6, checkpoint_keep=0)
    assert first_step(job, 4, restore=saves / named(2)[0]) == 2
    assert steps(saves) == [3, 3, 4, 4, 5, 6]
    assert first_step(job, 6, resume=True) == 4
    assert committed(saves) == sorted(named(3, 4, 5, 6) + [f"{n}.1" for n in named(5, 6)])


def test_a_copy_or_a_renamed_checkpoint_continues_its_line(job, saves):
    first_step(job, 2)
    shutil.copytree(saves / named(2)[0], job.directory / "copy")
    assert first_step(job, 4, restore="copy") == 2
    assert steps(saves) == [3, 4]
    (saves / named(4)[0]).rename(saves / "best")
    assert first_step(job, 5, restore="saves/best") == 4
    listings = [
        json.loads(job.gradwire("checkpoint", "inspect", "--json", path).wait().stdout)
        for path in ("saves", "saves/best")
    ]
    assert listings[0]["parent"] == listings[1]["id"]
    assert_mentions(job.gradwire("checkpoint", "inspect", "saves").wait().stdout, listings[1]["id"])


def test_a_checkpoint_of_unknown_descent_is_never_pruned(job, saves):
    shutil.copytree(FIXTURES / "checkpoint-v1", saves / named(7)[0])
    script = f"{START}; repeat 3; exchange w; checkpoint; end; close"
    settings = {"checkpoint_dir": saves, "checkpoint_keep": 1, "restore_partial": True}
    job.train(script, **SMALL, **settings, restore=saves)
    assert len(committed(saves)) == 2
    job.gradwire("checkpoint", "verify", saves / named(7)[0]).wait()


def test_a_save_in_mid_iteration_is_passed_over_and_kept(job, saves):
    half = shutil.copytree(FIXTURES / "checkpoint-v3", saves / named(3)[0])
    assert_mentions(run(job, 1).wait(1).log, half.name, "--resume to start over")
    assert_mentions(run(job, 1, restore="saves").wait(1).log, "only", f"name {half}")
    assert_mentions(run(job, 1, resume=True).wait().log, f"passing over {half}", "from step 0")

    half = half.rename(saves / f"{half.name}.1")
    resumed = run(job, 0, resume=True).wait()
    assert resumed.step("w") == 1
    for process in resumed, job.gradwire("checkpoint", "verify", "saves").wait():
        assert_mentions(process.log, "passing over", half.name)
    first_step(job, 5, resume=True, checkpoint_keep=1)
    assert steps(saves) == [3, 5]
    text = job.gradwire("checkpoint", "inspect", half).wait().stdout
    assert_mentions(text, "middle of an iteration")


@pytest.mark.parametrize("saved", [False, True], ids=["unsaved", "saved"])
def test_a_restart_after_going_back_does_not_jump_ahead(job, saves, saved):
    first_step(job, 5, checkpoint_keep=0)
    work = "exchange w; checkpoint;" if saved else ""
    script = f"{START}; dump w; {work} say ready; await killed; close"
    again = job.run(script, **SMALL, checkpoint_dir=saves, restore=saves / named(1)[0], restarts=1)
    again.said("ready")
    job.kill(job.status(again.address)["servers"][0]["pid"])
    again.wait_for("restarting the job")
    job.release("killed")
    assert [dump.step for dump in again.wait().reports("dump")] == [1, 1 + saved]


def slurm(job_id, restarts=None):
    return {"SLURM_JOB_ID": job_id, "SLURM_RESTART_COUNT": restarts}


def test_a_requeued_job_resumes_from_its_own_checkpoints_only(job, saves):
    assert first_step(job, env=slurm(1)) == 0
    shutil.copytree(FIXTURES / "checkpoint-v3", saves / named(0)[0])
    assert first_step(job, 2, env=slurm(1, restarts=1)) == 0
    assert first_step(job, 6, env=slurm(1, restarts=2)) == 2
    for settings in {"env": slurm(2, restarts=1)}, {"env": slurm(1, restarts=3), "resume": False}:
        assert_mentions(run(job, 1, **settings).wait(1).log, "already has checkpoints")

    back = saves / named(5)[0]
    assert first_step(job, env=slurm(2), restore=back) == 5
    assert first_step(job, 8, env=slurm(2, restarts=1), restore=back) == 5
    assert first_step(job, env=slurm(2, restarts=2), restore=back) == 8
    (saves / ".gradwire-slurm-job").write_text("3 0 none\n")  # as release 0.3 wrote it
    assert first_step(job, env=slurm(3, restarts=1)) == 8


# ---- One job at a time ----


def assert_in_use(job, holder):
    assert_mentions(run(job, 0, resume=True).wait(1).log, IN_USE, f"pid {holder.pid}")


def test_a_second_job_is_refused_until_the_first_is_killed(job, saves):
    first = job.run(HOLD, **SMALL, checkpoint_dir=saves)
    first.said("ready")
    assert_in_use(job, first)
    first.signal(signal.SIGKILL)
    first.wait(-signal.SIGKILL)
    assert first_step(job, resume=True) == 1
    assert os.listdir(saves) == named(1)


def test_a_save_cannot_be_aimed_at_a_directory_that_another_job_uses(job, saves):
    first = job.run(HOLD, **SMALL, checkpoint_dir=saves)
    first.said("ready")
    staging = saves / ".gradwire-staging-running"
    staging.mkdir()
    other = job.train(f"{START}; checkpoint saves expect=STORAGE; close", **SMALL)
    assert_mentions(other.error().text, IN_USE, f"pid {first.pid}")
    assert staging.exists()
    assert steps(saves) == [1]


def test_a_named_directory_is_free_between_saves(job, saves):
    script = f"{START}; exchange w; checkpoint saves; say ready; await go; close"
    job.run(script, **SMALL).said("ready")
    assert first_step(job, resume=True) == 1


def test_a_restarted_coordinator_has_the_directory_again(job, saves):
    settings = {"listen": f"127.0.0.1:{free_port()}", "state_dir": "state", "checkpoint_keep": 1}
    settings |= SMALL | {"checkpoint_dir": saves}
    cluster = job.start(f"{HOLD}; close", **settings)
    cluster.trainers[0].said("ready")
    cluster.coordinator.signal(signal.SIGKILL)
    cluster.coordinator.wait(-signal.SIGKILL)
    cluster.coordinator = job.coordinator(**settings)
    cluster.coordinator.wait_for("recovered a job")
    assert_in_use(job, cluster.coordinator)
    job.release("go")
    cluster.wait()
    assert os.listdir(saves) == named(2)


def test_a_server_takes_the_directory_over_from_a_paused_coordinator(job, saves, etcd):
    settings = {"etcd": etcd.url, "dead_after": 4 * job.dead_after, "checkpoint_keep": 1}
    cluster = job.start(f"{HOLD}; await end; close", **SMALL, checkpoint_dir=saves, **settings)
    (trainer,), (server,) = cluster.trainers, cluster.servers
    trainer.said("ready")
    cluster.coordinator.signal(signal.SIGSTOP)
    job.release("go")
    trainer.said("saved")
    assert steps(saves) == [2]
    cluster.coordinator.signal(signal.SIGCONT)
    cluster.coordinator.wait_for("standing by")
    assert_in_use(job, server)
    job.release("end")
    server.wait()
    assert first_step(job, resume=True) == 2
