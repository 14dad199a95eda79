"""A job with no token is for its own user."""

import os
import signal
import socket
import struct

import pytest
from harness import assert_mentions
from harness import frames as f
from harness.hosts import Host
from harness.reference import assert_same, descend

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

TRAIN = "connect; declare w shape=1000; init w; exchange w grad=vary; dump w; close"
REFUSED = "connect expect=REFUSED"
OTHER_UID = 54321


@pytest.fixture(autouse=True)
def no_token(job):
    job.settings["token"] = None


@pytest.fixture
def other_user():
    """A wrapper for commands. It keeps root's access to files, and so to the build."""
    if os.geteuid():
        pytest.skip("needs root, to be a second user")
    ids = [f"--reuid={OTHER_UID}", f"--regid={OTHER_UID}", "--clear-groups"]
    return ["setpriv", *ids, "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]


def assert_trains(job, address, **settings):
    trainer = job.trainer(address, 0, TRAIN, **settings).wait()
    assert_same(trainer.values("w"), descend(1000, 1, [0]))


@pytest.mark.parametrize(
    ("listen", "dial"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("[::1]", "[::1]"),
        ("127.0.0.1", "[::ffff:127.0.0.1]"),
        ("[::ffff:127.0.0.1]", "127.0.0.1"),
    ],
)
def test_another_user_is_no_trainer_server_or_operator(job, other_user, listen, dial):
    here, address = Host(job, "shared", privileged=True).wrap, f"{dial}:18600"
    hub = job.coordinator(1, 1, listen=listen, role="server", wrap=here)
    hub.wait_for("listening on")
    other = {"wrap": here + other_user}
    said = [
        job.trainer(address, 0, REFUSED, **other).wait().error().text,
        job.server(address, listen=None, **other).wait(1).log,
        job.gradwire("status", coordinator=address, **other).wait(1).log,
        job.gradwire("checkpoint", "save", "out", coordinator=address, **other).wait(1).log,
    ]
    for text in said:
        assert_mentions(text, f"caller belongs to another user (uid {OTHER_UID}", "GW_TOKEN")
    hub.wait_for("refused a caller .* another user")
    assert_trains(job, address, wrap=here)


@pytest.mark.parametrize("purpose", [f.LANE, f.STREAM], ids=["lane", "stream"])
def test_another_user_gets_no_lane_and_root_is_no_exception(job, other_user, purpose):
    hub = job.coordinator(1, 1, role="server", wrap=other_user)
    with f.dial(hub.address, job.timeout) as lane:
        lane.sendall(f.hello(purpose, lane=bytes(16 * (purpose == f.STREAM))))
        kind, body = f.receive(lane)
    assert kind == f.END
    assert b"another user (uid 0" in body


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_a_trainer_tells_another_users_listener_nothing(job, other_user, host):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(job.timeout)
        trainer = job.trainer(f"{host}:{listener.getsockname()[1]}", 0, REFUSED, wrap=other_user)
        with listener.accept()[0] as connection:
            connection.settimeout(job.timeout)
            assert f.receive(connection)[0] == f.HELLO
            connection.sendall(f.frame(f.CHALLENGE, bytes(32)))
            assert connection.recv(1) == b""
    assert_mentions(trainer.wait().error().text, "listener belongs to another user", "GW_INSECURE")


def test_a_listener_that_hangs_up_before_it_is_judged_is_dialled_again(job):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(job.timeout)
        trainer = job.trainer(f"127.0.0.1:{listener.getsockname()[1]}", 0, "connect")
        for reset in 0, 1, 0:
            with listener.accept()[0] as connection:
                connection.settimeout(job.timeout)
                assert f.receive(connection)[0] == f.HELLO
                trainer.signal(signal.SIGSTOP)
                connection.sendall(f.frame(f.CHALLENGE, bytes(32)))
                connection.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0)
                )
            trainer.signal(signal.SIGCONT)


def test_users_share_a_job_by_a_token(job, other_user):
    job.settings["token"] = job.token
    assert_trains(job, job.coordinator(1, 1, role="server").address, wrap=other_user)


def test_insecure_must_be_set_at_both_ends_to_let_users_mix(job, other_user):
    address = job.coordinator(1, 1, role="server", insecure=True).address
    wary = job.trainer(address, 0, REFUSED, wrap=other_user).wait()
    assert_mentions(wary.error().text, "listener belongs to another user")
    assert_trains(job, address, wrap=other_user, insecure=True)


def test_a_user_is_the_same_inside_a_user_namespace_and_outside(job):
    inside = ["unshare", "--map-user=777"]
    assert_trains(job, job.coordinator(1, 1, role="server", wrap=inside).address)
    assert_trains(job, job.coordinator(1, 1, role="server").address, wrap=inside)


def test_users_that_a_namespace_does_not_map_are_not_taken_for_its_nobody(job, other_user):
    nobody = ["unshare", "--map-user=65534"]
    address = job.coordinator(1, 1, wrap=nobody).address
    stranger = job.trainer(address, 0, REFUSED, wrap=other_user, insecure=True).wait()
    assert_mentions(stranger.error().text, "may be any user", "GW_TOKEN")
