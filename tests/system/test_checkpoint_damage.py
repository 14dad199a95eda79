"""Saves that fail, and checkpoints that were damaged afterwards."""

import os
import signal
from pathlib import Path

import pytest
from aftermath import CHUNK, CHUNK_SIZE, committed, named
from harness import assert_mentions, eventually
from harness.hosts import Host
from harness.reference import assert_same, descend

pytestmark = pytest.mark.no_shm

COUNT = 16 * CHUNK
START = f"connect; declare w shape={COUNT}; init w"
ALONE = {"trainers": 1, "chunk_size": CHUNK_SIZE}


def save_step_2(job, **settings):
    script = f"{START}; repeat 2; exchange w grad=vary; end; checkpoint saves; close"
    job.train(script, **ALONE, **settings)


def assert_restores_step_2(job, **settings):
    run = job.train(f"{START}; dump w; close", restore="saves", **ALONE, **settings)
    assert run.step("w") == 2
    assert_same(run.values("w"), descend(COUNT, 2, ranks=[0]))


def test_a_server_killed_during_a_save_leaves_the_previous_checkpoint(job):
    """The steps that follow the start of the save do not wait for it, or it would commit."""
    saves = job.directory / "saves"
    save_step_2(job)
    run = job.run(
        f"""
        {START}; exchange w grad=vary
        checkpoint_start saves; repeat 3; exchange w grad=vary; end; dump w
        checkpoint_wait expect=JOB; abort done
        """,
        restore="saves",
        faults=f"checkpoint_delay={job.dead_after}s",
        **ALONE,
    )
    assert_same(run.values("w"), descend(COUNT, 6, ranks=[0]))
    eventually(lambda: any(saves.glob(".gradwire-staging-*/*")), "the write", job.timeout)
    victim = job.status(run.address)["servers"][1]["pid"]
    os.kill(victim, signal.SIGKILL)
    assert_mentions(run.wait(1).error().text, "server 1", f"pid {victim}")
    assert committed(saves) == named(2)
    assert_restores_step_2(job)


def test_a_full_disk_fails_the_save_but_neither_the_job_nor_the_previous_checkpoint(job):
    """The disk has room for one checkpoint and a half. The network stays the test's, for rdma."""
    host = Host(job, "small-disk")
    saves = job.directory / "saves"
    host.shell(f"mkdir {saves}; mount -t tmpfs -o size={COUNT * 6} tmpfs {saves}")
    wrap = [word for word in host.wrap if word != "--net"]
    save_step_2(job, wrap=wrap)
    run = job.train(
        f"""
        {START}; exchange w grad=vary
        checkpoint saves expect=STORAGE
        repeat 3; exchange w grad=vary; end; dump w; close
        """,
        restore="saves",
        wrap=wrap,
        **ALONE,
    )
    assert_mentions(run.error().text, "saves", "No space left on device")
    assert_same(run.values("w"), descend(COUNT, 6, ranks=[0]))
    assert host.shell(f"ls -A {saves}").split() == named(2)
    assert_restores_step_2(job, wrap=wrap)


def truncate(path):
    os.truncate(path, path.stat().st_size - 10)


def alter(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [truncate, alter, os.remove])
@pytest.mark.parametrize(
    "name", ["engine-00001.safetensors", pytest.param("manifest.json", marks=pytest.mark.tcp_only)]
)
def test_a_damaged_checkpoint_is_refused_by_the_name_of_the_file(job, name, damage):
    save_step_2(job)
    file = Path(*named(2), name)
    damage(job.directory / "saves" / file)
    run = job.run(f"{START}; dump w; close", restore="saves", **ALONE).wait(1)
    assert_mentions(run.log, file)
    assert not run.reports("dump")
    assert_mentions(job.gradwire("checkpoint", "verify", "saves").wait(1).log, file)


@pytest.mark.tcp_only
def test_restoring_from_an_empty_directory_is_an_error_and_not_a_fresh_start(job):
    (job.directory / "saves").mkdir()
    run = job.run(f"{START}; close", restore="saves", **ALONE).wait(1)
    assert_mentions(run.log, "saves")
    assert not run.reports("connected")
