"""Lanes made of several tcp connections."""

import re
import subprocess

import pytest
from aftermath import CHUNK, CHUNK_SIZE, injected
from harness import frames as f
from harness.hosts import Host
from harness.reference import assert_same, descend

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

COUNT = 24 * CHUNK + 100


def train(steps):
    return f"""
        connect; declare w shape={COUNT}; init w; say ready; await start
        repeat {steps}; exchange w grad=vary; end
        dump w; await seen; close
    """


def connections(port, wrap=()):
    """The local port, and the bytes sent and received, of each connection to a port."""
    command = [*wrap, "ss", "-HtinO", "state", "established", f"dport = :{port}"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    fields = r":(\d+) .*bytes_sent:(\d+).*bytes_received:(\d+)"
    return [tuple(map(int, re.search(fields, line).groups())) for line in lines]


def port_of(process):
    return process.address.rpartition(":")[2]


def test_every_stream_carries_a_share_in_both_directions(job):
    steps = 10
    cluster = job.start(train(steps), servers=1, trainers=2, streams=3, chunk_size=CHUNK_SIZE)
    job.release("start")
    for trainer in cluster.trainers:
        assert_same(trainer.values("w"), descend(COUNT, steps, range(2)))
    streams = connections(port_of(cluster.servers[0]))
    assert len(streams) == 2 * 3
    assert all(min(sent, received) > 4 * COUNT * steps / 10 for _, sent, received in streams)
    job.release("seen")
    cluster.wait()


@pytest.mark.also_tsan
def test_every_push_counts_once_when_streams_are_reset(job):
    job.release("start")
    job.release("seen")
    run = job.train(train(60), streams=4, chunk_size=CHUNK_SIZE, faults="lane_reset=0.003")
    assert_same(run.values("w"), descend(COUNT, 60))
    assert injected("lane_reset", run) >= 20


def test_one_silent_stream_has_its_lane_redialled(job):
    host = Host(job, "host")
    settings = {"streams": 3, "chunk_size": CHUNK_SIZE, "dead_after": 2 * job.dead_after}
    address = job.coordinator(1, 1, wrap=host.wrap, **settings).address
    server = job.server(address, wrap=host.wrap)
    trainer = job.trainer(address, 0, train(3), wrap=host.wrap, log_level="debug")
    trainer.said("ready")
    # Apart from whole chunks, the first stream has received the most: it has had the grants.
    port, *_ = min(connections(port_of(server), host.wrap), key=lambda s: s[2] % (4 * CHUNK))
    host.shell(f"""
        nft add table cut; nft add chain cut in '{{ type filter hook input priority 0; }}'
        nft add rule cut in tcp sport {port} drop
    """)
    job.release("start")
    job.release("seen")
    assert_same(trainer.wait().values("w"), descend(COUNT, 3, [0]))
    assert "redialling server 0: no answer" in trainer.log


def test_a_stream_needs_the_token_and_a_lane_with_room(job):
    cluster = job.start(train(1), servers=1, trainers=1, streams=2)
    cluster.trainers[0].said("ready")

    def answer(greeting, token=job.token):
        connection = f.dial(cluster.servers[0].address, job.timeout)
        f.prove(connection, token, greeting)
        return f.receive(connection)[0], connection

    greeting = f.hello(f.LANE)
    further = f.hello(f.STREAM, lane=greeting[-16:])
    assert answer(further)[0] == f.END
    _, first = answer(greeting)
    assert answer(further, "not the token")[0] == f.END
    kind, second = answer(further)
    assert kind == f.WELCOME
    assert answer(further)[0] == f.END
    second.sendall(f.frame(f.PING))
    assert f.receive(second)[0] == f.PONG
    second.close()
    first.settimeout(5)  # sooner than an unopened lane would be closed anyway
    assert f.is_dropped(first)

    job.release("start")
    job.release("seen")
    assert_same(cluster.wait().trainers[0].values("w"), descend(COUNT, 1, [0]))


def test_the_need_for_open_files_counts_streams(job):
    run = job.run("connect; close", 1, 8, streams=16, wrap=["prlimit", "--nofile=128:128"]).wait(1)
    assert int(run.wait_for(r"needs (\d+) open files")[1]) > 8 * 16
