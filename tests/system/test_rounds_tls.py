"""Rounds use TLS beyond loopback, and whoever sets nothing follows the hub."""

import socket

import pytest
from harness import assert_mentions
from harness import frames as f
from harness.hosts import Host
from harness.reference import CHUNK, assert_same, mean

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

SIZE = 4 * CHUNK
ROUND = f"""
    connect; declare w shape={SIZE} settings=rule=average; init w
    exchange w grad=noise; dump w; say trained; await asked; close
"""
HUB = "198.18.1.1"
# A hub on loopback, where a test can reach it, that says it has a forwarded port. None dials that.
FORWARDED = {"role": "server", "mode": "rounds", "advertise": f"{HUB}:7000"}


@pytest.fixture
def hosts(job):
    near = Host(job, "hub")
    far = Host(job, "site", beside=near)
    near.link(far, "cable", f"{HUB}/24", "198.18.1.2/24")
    return near.wrap, far.wrap


@pytest.mark.also_tsan
def test_servers_sites_and_operators_that_set_nothing_follow_the_hub(job, hosts):
    near, far = hosts
    own = job.gradwire("token", "issue", "1", site_list="sites").wait().stdout.strip()
    settings = {"mode": "rounds", "site_list": "sites", "checkpoint_dir": "saved"}
    hub = job.coordinator(2, 2, listen=None, role="server", wrap=near, **settings)
    second = job.server(HUB, listen=None, wrap=far)
    sites = [job.trainer(HUB, 0, ROUND, wrap=far), job.trainer(HUB, 1, ROUND, token=own, wrap=far)]
    for site in sites:
        assert_same(site.values("w"), mean(SIZE, 0, [0, 1], name="noise"))
    assert job.status(HUB, wrap=far)["state"] == "running"
    job.gradwire("checkpoint", "save", coordinator=HUB, wrap=far).wait()
    for server in hub, second:
        server.wait_for(r"listening on \S+ with TLS")
        assert "refused a caller" not in server.log
    for address in HUB, f"198.18.1.2:{second.address.rpartition(':')[2]}":
        refusal = job.trainer(address, 0, "connect expect=REFUSED", tls=False, wrap=far).wait()
        assert_mentions(refusal.error().text, "the job uses TLS", "tls=false")
    job.release("asked")
    for process in *sites, second, hub:
        process.wait()


def test_a_run_of_rounds_beyond_loopback_uses_tls_everywhere(job, hosts):
    job.release("asked")
    run = job.train(ROUND, mode="rounds", listen=":0", wrap=hosts[0])
    assert run.log.count(" with TLS") == run.log.count("listening on") == 3


def test_a_launchers_tasks_follow_the_first_into_tls(job, hosts):
    job.release("asked")
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2, "GW_TOKEN": None}
    tasks = []
    for number, wrap in enumerate(hosts):
        env = step | {"SLURM_PROCID": number, "SLURMD_NODENAME": f"node{number}"}
        tasks += [
            job.gradwire("run", command=job.command(ROUND), mode="rounds", env=env, wrap=wrap)
        ]
    for task in tasks:
        assert_same(task.wait().values("w"), mean(SIZE, 0, [0, 1], name="noise"))
        assert task.log.count(" with TLS") == task.log.count("listening on") > 0


def test_a_site_that_asks_for_tls_does_not_follow_a_hub_that_has_turned_it_off(job, hosts):
    job.coordinator(1, 1, listen=None, role="server", mode="rounds", tls=False, wrap=hosts[0])
    site = job.trainer(HUB, 0, "connect expect=REFUSED", tls=True, wrap=hosts[1]).wait()
    assert_mentions(site.error().text, "the listener does not")


def test_a_server_beyond_loopback_takes_no_rounds_in_clear_text_unless_told_to(job, hosts):
    near = hosts[0]
    address = job.coordinator(1, 1, mode="rounds", wrap=near).address
    assert_mentions(job.server(address, listen=":0", wrap=near).wait(1).log, "rounds need TLS")
    address = job.coordinator(1, 1, mode="rounds", wrap=near).address
    job.server(address, listen=":0", tls=False, wrap=near)
    job.trainer(address, 0, ROUND, wrap=near).said("trained")


def test_the_hub_proves_nothing_in_clear_text_whatever_a_relay_makes_of_the_greeting(job):
    """A site goes on only after that proof, so a relay has nothing to talk it down with."""
    hub = job.coordinator(1, 1, **FORWARDED)
    with socket.create_server(("127.0.0.1", 0)) as relay:
        relay.settimeout(job.timeout)
        site = job.trainer(f"127.0.0.1:{relay.getsockname()[1]}", 0, "connect expect=REFUSED")
        front = relay.accept()[0]
    with front:
        front.settimeout(job.timeout)
        greeting = f.frame(*f.receive(front))
        for passed_on, answer in (greeting, f.USE_TLS), (f.hello(), f.END):
            with f.dial(hub.address, job.timeout) as back:
                back.sendall(passed_on)
                assert f.receive(back)[0] == answer
                assert back.recv(1) == b""
        front.sendall(f.frame(f.CHALLENGE, bytes(32)))
        front.sendall(f.welcome(f.receive_until(front, f.PROOF)))
        assert_mentions(site.wait().error().text, "does not know the token")


def test_a_server_that_has_yet_to_reach_the_hub_proves_nothing_in_clear_text(job):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        server = job.server(f"127.0.0.1:{silent_hub.getsockname()[1]}")
        for purpose in f.CONTROL, f.LANE:
            with f.dial(server.address, job.timeout) as connection:
                f.prove(connection, job.token, f.hello(purpose))
                assert f.receive(connection)[0] == f.END


def test_a_site_that_has_met_tls_starts_its_lanes_with_it(job):
    with socket.create_server(("127.0.0.1", 0)) as lanes:
        lanes.settimeout(job.timeout)
        advertise = f"127.0.0.1:{lanes.getsockname()[1]}"
        hub = job.coordinator(1, 1, role="server", tls=True, advertise=advertise)
        job.trainer(hub.address, 0, "connect")
        with lanes.accept()[0] as lane:
            lane.settimeout(job.timeout)
            assert f.read_exactly(lane, 2) == b"\x16\x03"
