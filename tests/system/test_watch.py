"""`gradwire status` says why a job is slow, and with --watch follows it to its end."""

import contextlib
import fcntl
import json
import os
import re
import signal
import struct
import termios

import pytest
from harness import assert_mentions

CHUNK = 65536
TENSORS = "abcd"


def each(statement):
    return ";".join(statement.replace("T", name) for name in TENSORS)


def frames(watch):
    return [json.loads(line) for line in watch.stdout.split("\n")[:-1]]


@pytest.mark.also_shm
def test_a_straggler_is_measured_once_however_many_tensors_wait(job):
    pause = job.size(0.1, 0.5)
    run = job.run(
        f"""
        connect; {each(f"declare T shape={CHUNK + 1}; init T")}
        repeat 100000; sleep {pause} rank=1; {each("exchange T async=1")}; wait; end
        """,
        dead_after=job.size(4, 10),
    )
    watch = job.gradwire("status", "--watch", "--json", coordinator=run.address)

    def after_a_while():
        return [frame for frame in frames(watch) if frame["step"] >= 2 / pause]

    frame = watch.until(after_a_while, "two seconds of steps")[0]
    fast, slow, other = frame["trainers"]
    assert slow["awaited_seconds"] > 0.5 * pause * frame["step"]
    assert (
        slow["awaited_seconds"] < min(server["idle_seconds"] for server in frame["servers"]) * 1.5
    )
    assert slow["awaited_share"] > max(0.2, 2 * fast["awaited_share"], 2 * other["awaited_share"])
    assert 0.1 / pause < frame["steps_per_second"] < 1.5 / pause
    expected = frame["steps_per_second"] * 3 * len(TENSORS) * 4 * CHUNK
    for key in ("bytes_in_per_second", "bytes_out_per_second"):
        assert expected / 2 < sum(server[key] for server in frame["servers"]) < expected * 2

    text = job.gradwire("status", coordinator=run.address).wait().stdout
    assert re.findall(r"straggler: steps wait for rank (\d)", text)[0] == "1"
    assert_mentions(text, "steps/s", "server memory", job.transport)

    job.kill(slow["pid"])
    watch.wait(1)
    assert_mentions(frames(watch)[-1]["failure"], "rank 1", "SIGKILL")


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_in_a_pipe_it_names_who_is_awaited_and_ends_with_the_job(job):
    cluster = job.start(
        "connect; declare w; init w; await seen rank=2; exchange w; close",
        embedded=True,
        dead_after=4,
    )
    watch = job.gradwire("status", "--watch", coordinator=cluster.address)
    stuck = r"step 0 of 'w' waits for rank 2 (.|\n)*rank   2 .*awaited"
    watch.until(lambda: re.search(stuck, watch.stdout), "the rank that is awaited")
    job.release("seen")
    cluster.wait()
    assert (
        re.findall(r"^[\d:]{8} (\w+), at step", watch.wait().stdout, re.MULTILINE)[-1] == "finished"
    )
    assert "\x1b" not in watch.stdout


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_saturated_server_is_named(job):
    script = f"connect; declare w shape={32 * CHUNK}; init w; repeat 100000; exchange w; end"
    run = job.run(script, servers=1, trainers=1, dead_after=4, faults="engine_delay=0.02")
    watch = job.gradwire("status", "--watch", coordinator=run.address)
    watch.until(lambda: "saturated: an engine of server 0" in watch.stdout, "the verdict")


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_on_a_terminal_each_frame_replaces_the_last_and_fits(job):
    coordinator = job.coordinator(servers=1, trainers=40)
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 12, 200, 0, 0))
    wrap = ["sh", "-c", f'exec "$@" >{os.ttyname(terminal)}', "sh"]
    watch = job.gradwire(
        "status", "--watch", coordinator=coordinator.address, wrap=wrap, env={"TERM": "xterm"}
    )
    drawn = b""
    with contextlib.closing(os.fdopen(screen, "rb", buffering=0)) as output, os.fdopen(terminal):
        while drawn.count(b"\x1b[J") < 2:
            drawn += output.read(4096)
        for frame in drawn.split(b"\x1b[J")[:2]:
            assert frame.startswith(b"\x1b[H")
            assert b"to join" in frame
            assert frame.count(b"\n") == 11
        coordinator.signal(signal.SIGKILL)
        assert_mentions(watch.wait(1).log, "cannot ask the coordinator", coordinator.address)
