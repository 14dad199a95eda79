"""Sites behind NAT, names that change, and a trainer's interface, on network namespaces."""

import os
import re

import pytest
from harness import assert_mentions
from harness.hosts import Host
from harness.reference import CHUNK, assert_same, descend

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

SIZE = 4 * CHUNK
TRAIN = f"""
    connect; declare w shape={SIZE}; init w; exchange w grad=vary; say training
    await the_test; exchange w grad=vary; dump w; close
"""
HEAD, GATEWAY = "198.18.1.1", "198.18.1.2"


def finish(job, trainers):
    job.release("the_test")
    for trainer in trainers:
        assert_same(trainer.wait().values("w"), descend(SIZE, 2, range(len(trainers))))


@pytest.fixture
def pair(job):
    head = Host(job, "head")
    worker = Host(job, "worker", beside=head)
    head.link(worker, "cable", f"{HEAD}/24", f"{GATEWAY}/24")
    return head, worker


@pytest.fixture
def site(job, pair):
    """The head has no route to the inner host, whose gateway forwards only its own port 7000."""
    head, gateway = pair
    inner = Host(job, "inner", beside=head)
    gateway.link(inner, "lan", "198.18.9.1/24", "198.18.9.2/24")
    inner.shell("ip route add default via 198.18.9.1")
    gateway.shell("""
        echo 1 >/proc/sys/net/ipv4/ip_forward
        nft 'table ip nat {
            chain outward { type nat hook postrouting priority 100; oifname cable masquerade; }
            chain inward { type nat hook prerouting priority -100
                           tcp dport 7000 dnat to 198.18.9.2:18601; }
        }'
    """)
    job.settings |= {"tls": True}
    return head, inner


def test_a_trainer_behind_nat_only_dials_out(job, site):
    head, _ = site
    job.coordinator(1, 2, listen=None, role="server", streams=2, wrap=head.wrap)
    finish(job, [job.trainer(HEAD, rank, TRAIN, wrap=site[rank].wrap) for rank in range(2)])


def test_a_server_behind_nat_is_reached_only_at_the_address_that_is_forwarded(job, site):
    head, inner = site

    def start(script, port, dead_after=job.timeout, **server):
        times = {"dead_after": dead_after, "lane_timeout": dead_after}
        job.coordinator(1, 1, listen=f":{port}", wrap=head.wrap, **times)
        job.server(f"{HEAD}:{port}", wrap=inner.wrap, **server)
        return job.trainer(f"{HEAD}:{port}", 0, script, wrap=head.wrap)

    lost = start("connect expect=TRANSPORT", 1000, job.dead_after, listen=":18602")
    finish(job, [start(TRAIN, 1001, listen=":18601", advertise=f"{GATEWAY}:7000")])
    assert_mentions(lost.wait().error().text, "cannot reach server 0 at 198.18.9.2:18602")


def start_by_name(job, pair):
    """The trainer knows the coordinator as `head`, and its server as `store`."""
    head, worker = pair
    worker.set_names(f"{HEAD} head store\n")
    settings = {"advertise": "store", "dead_after": 3 * job.dead_after}
    job.coordinator(1, 1, listen=None, role="server", wrap=head.wrap, **settings)
    guest = job.trainer("head", 0, TRAIN, wrap=worker.wrap, log_level="debug")
    guest.said("training")
    return guest


def test_names_are_resolved_again_when_their_host_has_moved(job, pair):
    head, worker = pair
    head.add_address("cable", "198.18.2.1/24")
    worker.add_address("cable", "198.18.2.2/24")
    trainer = start_by_name(job, pair)
    worker.set_names("198.18.2.1 head store\n")
    head.shell(f"ip address del {HEAD}/24 dev cable")
    trainer.wait_for("redialling the coordinator")
    finish(job, [trainer])
    assert "redialling server 0" in trainer.log


def test_a_name_service_that_hangs_stops_neither_heartbeats_nor_redials(job, pair):
    """Lookups wait for ever to open a pipe, and the trainer's two connections are reset."""
    _, worker = pair
    trainer = start_by_name(job, pair)
    os.mkfifo(job.directory / "pipe")
    ports = re.findall(rf"{GATEWAY}:(\d+)", worker.shell("ss -Htn state established"))
    worker.shell(f"""
        mount --bind pipe /etc/hosts
        nft 'table ip cut {{ chain out {{ type filter hook output priority 0
             tcp sport {{ {", ".join(ports)} }} reject with tcp reset; }}; }}'
    """)
    trainer.wait_for("redialling the coordinator")
    finish(job, [trainer])
    assert "redialling server 0" in trainer.log


def test_a_name_that_was_never_resolved_is_the_cause_of_a_failed_join(job):
    host = Host(job, "alone")
    unknown = job.trainer("nowhere", 0, "connect expect=TIMEOUT", join_timeout=1, wrap=host.wrap)
    assert_mentions(unknown.wait().error().text, "cannot resolve 'nowhere'")


@pytest.mark.parametrize("subnets", ["10.0.0.0/33", "10.0.0.0/", "eth0", "::/0,,", "fd00::/64x"])
def test_rdma_subnets_must_be_networks(job, subnets):
    assert_mentions(job.coordinator(role="server", rdma_subnets=subnets).wait(2).log, "10.1.0.0/16")


def test_a_trainer_dials_its_lanes_from_its_interface(job, pair):
    head, worker = pair
    head.link(worker, "fast", "198.18.2.1/24", "198.18.2.2/24")
    head.shell("for filter in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$filter; done")
    worker.shell("for filter in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$filter; done")
    job.coordinator(1, 2, listen=None, role="server", wrap=head.wrap)
    trainers = [
        job.trainer(HEAD, rank, TRAIN, interface=interface, wrap=worker.wrap)
        for rank, interface in enumerate(["fast", "nonesuch0"])
    ]
    for trainer in trainers:
        trainer.said("training")
    sockets = worker.shell("ss -Htn state established")
    assert (sockets.count("198.18.2.2:"), sockets.count(f"{GATEWAY}:")) == (1, 3)
    assert_mentions(trainers[1].log, "ignoring interface=nonesuch0")
    finish(job, trainers)
