"""The token, and frames that are wrong."""

import itertools
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from harness import assert_mentions
from harness import frames as f
from harness.reference import CHUNK, assert_same, descend

pytestmark = pytest.mark.no_shm

SIZE = 2 * CHUNK
TRAIN = f"""
    connect; declare w shape={SIZE}; init w; exchange w grad=vary; say training
    await the_test; exchange w grad=vary; dump w; close
"""
MALFORMED = {
    "no such type": f.frame(0),
    "a type beyond the last": f.frame(0xFFFF),
    "an endless body": f.frame(f.HEARTBEAT, length=0xFFFFFFFF),
    "a short body": f.frame(f.HEARTBEAT, bytes(15)),
    "a long body": f.frame(f.PING, b"x"),
    "a payload on a type that has none": f.frame(f.PING, payload=4) + bytes(4),
    "a payload that nobody granted": f.frame(f.DATA, bytes(4), payload=64) + bytes(64),
    "a one-sided payload": f.frame(f.DATA, bytes(4), payload=64, carriage=1),
    "text longer than its frame": f.frame(f.END, bytes(12) + struct.pack("<I", 2**31) + b"x"),
    "text with no end": f.frame(f.END, bytes(12) + struct.pack("<I", 2) + b"xy"),
    "no such status": f.frame(f.END, struct.pack("<QI", 0, 999) + f.text(b"")),
}


def start_training(job, **options):
    cluster = job.start(TRAIN, embedded=True, **options)
    for trainer in cluster.trainers:
        trainer.said("training")
    return cluster


def assert_unharmed(job, cluster):
    job.release("the_test")
    for trainer in cluster.wait().trainers:
        assert_same(trainer.values("w"), descend(SIZE, 2))


def assert_dropped_for(connection, data, name):
    with connection:
        connection.sendall(data)
        assert f.is_dropped(connection), f"the connection outlived {name}"


@pytest.mark.tcp_only
@pytest.mark.parametrize("token", ["not the token", None], ids=["wrong", "missing"])
def test_nobody_gets_in_without_the_token(job, token):
    cluster = job.start(TRAIN, ranks=[], embedded=True)
    env = {"GW_TOKEN": token}
    stranger = job.trainer(cluster.address, 0, "connect expect=REFUSED", env=env).wait()
    assert_mentions(stranger.error().text, "token", cluster.address)
    assert_mentions(job.server(cluster.address, env=env).wait(1).log, "token")
    status = job.gradwire("status", coordinator=cluster.address, env=env).wait(1)
    assert_mentions(status.log, "token")
    assert status.stdout == ""

    cluster.trainers = [job.trainer(cluster.address, rank, TRAIN) for rank in range(3)]
    assert_unharmed(job, cluster)
    assert not [process.name for process in job.processes if job.token in process.log]


def rdma_use():
    """The connected queue pairs that exist, and the packets that the device has ever sent."""
    listed = subprocess.check_output(["rdma", "resource", "show", "qp"], text=True)
    sent = Path("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts").read_text()
    return listed.count("type RC"), int(sent)


@pytest.mark.rdma_only
def test_without_the_token_there_is_no_offer_and_no_queue_pair(job):
    server = job.coordinator(1, 1, role="server")
    server.wait_for("using rdma")
    before = rdma_use()
    for token in ("not the token", ""):
        job.trainer(server.address, 0, "connect expect=REFUSED", token=token).wait()
        with f.dial(server.address, job.timeout) as lane:
            f.prove(lane, token, f.hello(f.LANE, rdma=True))
            assert f.receive(lane)[0] == f.END
            assert f.is_dropped(lane)
    assert rdma_use() == before
    job.trainer(server.address, 0, "connect; say in; await the_test").said("in")
    assert all(now > then for now, then in zip(rdma_use(), before, strict=True))


@pytest.mark.tcp_only
def test_a_token_file_serves_as_the_variable_does(job):
    (job.directory / "token").write_text(job.token + "\n")
    address = job.coordinator(
        1, 1, role="server", token_file="token", env={"GW_TOKEN": None}
    ).address
    job.trainer(address, 0, "connect; close").wait().report("connected")


@pytest.mark.tcp_only
def test_the_launcher_makes_a_token_and_keeps_it_off_command_lines(job):
    run = job.run("getenv GW_TOKEN; connect; say in; await the_test; close", env={"GW_TOKEN": None})
    run.said("in", count=3)
    token = run.report("variable").text.partition("=")[2]
    job.gradwire("status", coordinator=run.address, env={"GW_TOKEN": None}).wait(1)
    assert job.status(run.address, env={"GW_TOKEN": token})["state"] == "running"
    pids = ",".join(map(str, job.living()))
    assert token not in job.spawn("ps", ["ps", "-ww", "-o", "args", "-p", pids]).wait().log


@pytest.mark.tcp_only
def test_a_lane_needs_the_token_and_an_old_proof_is_worthless(job):
    cluster = start_training(job)
    address, greeting = cluster.servers[1].address, f.hello(f.LANE)
    with f.dial(address, job.timeout) as wrong:
        f.prove(wrong, "not the token", greeting)
        assert f.receive(wrong)[0] == f.END
        assert f.is_dropped(wrong)
    with f.dial(address, job.timeout) as first, f.dial(address, job.timeout) as replay:
        proof = f.prove(first, job.token, greeting)
        assert f.receive(first)[0] == f.WELCOME
        replay.sendall(greeting + proof)
        assert [f.receive(replay)[0] for _ in range(2)] == [f.CHALLENGE, f.END]
    assert_unharmed(job, cluster)


@pytest.mark.tcp_only
def test_a_trainer_does_not_trust_a_listener_that_lacks_the_token(job):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(job.timeout)
        trainer = job.trainer(f"127.0.0.1:{listener.getsockname()[1]}", 0, "connect expect=REFUSED")
        with listener.accept()[0] as connection:
            connection.settimeout(job.timeout)
            assert f.receive(connection)[0] == f.HELLO
            connection.sendall(f.frame(f.CHALLENGE, bytes(32)))
            connection.sendall(f.welcome(f.receive_until(connection, f.PROOF)))
            assert_mentions(trainer.wait().error().text, "token")


@pytest.mark.tcp_only
def test_another_protocol_version_is_told_so(job):
    with f.dial(job.coordinator().address, job.timeout) as connection:
        connection.sendall(f.hello(protocol=f.PROTOCOL + 1))
        assert_mentions(f.receive_until(connection, f.END).decode(), f"protocol {f.PROTOCOL + 1}")


@pytest.mark.tcp_only
def test_a_wrong_frame_before_the_handshake_closes_only_its_connection(job):
    cluster = start_training(job)
    cases = MALFORMED | {
        "another magic number": f.hello(magic=0),
        "two greetings": f.hello() + f.hello(),
        "a proof with no challenge": f.frame(f.PROOF, bytes(32)),
        "a join with no proof": f.hello() + f.join(0),
        "a question with no proof": f.frame(f.STATUS, bytes(12) + f.text(b"")),
    }
    for server, (name, data) in itertools.product(cluster.servers, cases.items()):
        # Shorter than the wait after which any silent caller is dropped.
        assert_dropped_for(f.dial(server.address, 8), data, name)
    assert_unharmed(job, cluster)


@pytest.mark.tcp_only
@pytest.mark.parametrize("purpose", [f.CONTROL, f.LANE], ids=["control", "lane"])
def test_a_wrong_frame_after_the_handshake_closes_only_its_connection(job, purpose):
    cluster = start_training(job)
    cases = MALFORMED | {
        "a second greeting": f.hello(),
        "a pull on an unopened lane": f.frame(f.PULL, bytes(24)),
        "a lane of another job": f.frame(f.OPEN, struct.pack("<4Q2I", 1, 0, 99, 0, 0, 1)),
        "a lane of no rank": f.frame(f.OPEN, struct.pack("<4Q2I", 1, 0, 99, 0, 2**32 - 1, 1)),
        "leaving without having joined": f.frame(f.LEAVE, bytes(12) + f.text(b"")),
    }
    for name, data in cases.items():
        assert_dropped_for(f.greet(cluster.address, job.token, purpose, 8), data, name)
    assert_unharmed(job, cluster)


@pytest.mark.tcp_only
def test_a_greeting_for_something_that_is_not_there_is_refused(job):
    cluster = start_training(job)
    for greeting in (f.hello(f.LANE, engine=2**32 - 1), f.hello(f.CONTROL), f.hello(purpose=7)):
        with f.dial(cluster.servers[1].address, job.timeout) as connection:
            f.prove(connection, job.token, greeting)
            assert f.receive(connection)[0] == f.END
    assert_unharmed(job, cluster)


@pytest.mark.tcp_only
def test_a_wrong_frame_on_a_members_lane_closes_only_that_lane(job):
    """The test itself is rank 3, which pushes nothing and then closes."""
    script = TRAIN.replace(
        "exchange w grad=vary; say training", "say training; exchange w grad=vary"
    )
    cluster = job.start(script, trainers=4, ranks=range(3), embedded=True)
    control = f.greet(cluster.address, job.token, f.CONTROL, job.timeout)
    control.sendall(f.join(3))
    job_id, *_, incarnation = struct.unpack_from("<4Q3I", f.receive_until(control, f.ADMIT))
    (view,) = struct.unpack_from("<Q", f.receive_until(control, f.VIEW), 12)
    cluster.trainers[0].said("training")

    cases = MALFORMED | {
        "a tensor that does not exist": f.frame(f.PULL, struct.pack("<IQQI10x", 2**31, 1, 0, 0)),
        "state that the tensor lacks": f.frame(f.PULL, struct.pack("<IQQI10x", 0, 1, 0, 3)),
        "a buffer that does not exist": f.frame(f.DATA, struct.pack("<I", 2**31), 4) + bytes(4),
        "a message for the coordinator": f.join(3),
        "a message for a trainer": f.frame(f.OPENED),
    }
    for serial, (name, data) in enumerate(cases.items(), start=1):
        lane = f.greet(cluster.address, job.token, f.LANE, job.timeout)
        lane.sendall(f.frame(f.OPEN, struct.pack("<4Q2I", job_id, view, serial, 0, 3, incarnation)))
        assert f.receive(lane)[0] == f.OPENED
        assert_dropped_for(lane, data, name)

    with control:
        control.sendall(f.frame(f.LEAVE, bytes(12) + f.text(b"")))
        f.receive_until(control, f.END)
        control.sendall(f.frame(f.BYE))
    assert_unharmed(job, cluster)


@pytest.mark.rdma_only
@pytest.mark.smoke
def test_a_wrong_rdma_message_closes_only_its_lane_and_a_wrong_ticket_gets_none(job):
    cluster = start_training(job, log_level="debug")
    envelope = bytes(8)
    cases = [
        bytes(3),
        struct.pack("<II", 1000, 0),
        struct.pack("<II", 0, 1),
        envelope + f.frame(f.PING)[:5],
        envelope + f.frame(0),
        envelope + f.frame(f.HEARTBEAT, length=4000),
        envelope + f.frame(f.DATA, bytes(4), payload=2**20),
        envelope + f.frame(f.DATA, bytes(4), payload=64, carriage=1),
        envelope + f.frame(f.DATA, bytes(4), payload=64, carriage=2) + bytes(12),
    ]
    command = [job.program("raw_sender"), *(case.hex() for case in cases)]
    sender = job.trainer(cluster.address, 0, command).wait()
    assert sender.log.count("closed: the peer closed the connection") == len(cases)
    assert_mentions(sender.log, "closed: the server rejected")
    assert_unharmed(job, cluster)
    assert cluster.servers[0].log.count("lane closed: malformed frame") == len(cases)
