"""Which address a server advertises, on hosts made of network namespaces."""

import pytest
from harness import assert_mentions
from harness.hosts import Host
from harness.reference import CHUNK, assert_same, descend

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

TRAIN = f"""
    connect; declare w shape={4 * CHUNK}; init w
    repeat 2; exchange w grad=vary; end
    dump w; await checked; close
"""


@pytest.fixture
def hosts(job):
    """Each maps its own name to 127.0.1.1, as Debian does."""
    head = Host(job, "head")
    worker = Host(job, "worker", beside=head)
    head.set_names("127.0.0.1 localhost\n127.0.1.1 head\n")
    worker.set_names("127.0.0.1 localhost\n127.0.1.1 worker\n198.18.2.1 head\n")
    return head, worker


@pytest.fixture
def two_cables(hosts):
    head, worker = hosts
    head.link(worker, "first", "198.18.1.1/24", "198.18.1.2/24")
    head.link(worker, "second", "198.18.2.1/24", "198.18.2.2/24")
    return hosts


def train_across(job, hosts, coordinator, listen=None, **second_server):
    """A server and a trainer on each host. Returns the host that the second server advertises."""
    head, worker = hosts
    processes = [job.coordinator(2, 2, listen=listen, role="server", wrap=head.wrap)]
    processes[0].wait_for("listening on")
    processes.append(job.server(coordinator, listen=None, wrap=worker.wrap, **second_server))
    trainers = [job.trainer(coordinator, rank, TRAIN, wrap=hosts[rank].wrap) for rank in range(2)]
    for trainer in trainers:
        assert_same(trainer.values("w"), descend(4 * CHUNK, 2, ranks=range(2)))
    servers = job.status(coordinator, wrap=worker.wrap)["servers"]
    job.release("checked")
    for process in trainers + processes:
        process.wait()
    assert [server["host"] for server in servers] == ["head", "worker"]
    return servers[1]["address"].rpartition(":")[0]


def test_a_host_name_that_resolves_to_loopback_is_not_advertised(job, two_cables):
    assert train_across(job, two_cables, "head", listen="head") == "198.18.2.2"


@pytest.mark.parametrize("network", ["198.18.1", "198.18.2"])
def test_a_server_advertises_the_interface_that_reaches_the_coordinator(job, two_cables, network):
    assert train_across(job, two_cables, f"{network}.1") == f"{network}.2"


def test_a_named_interface_is_advertised_instead(job, two_cables):
    assert train_across(job, two_cables, "198.18.1.1", interface="second") == "198.18.2.2"


def test_an_interface_that_does_not_exist_is_an_error(job):
    server = job.coordinator(role="server", interface="nonesuch0").wait(2)
    assert_mentions(server.log, "interface=nonesuch0", "does not exist")


def test_hosts_with_only_ipv6_train(job, hosts):
    head, worker = hosts
    head.link(worker, "cable", "2001:2::1/64", "2001:2::2/64")
    for host in hosts:
        host.shell("ip address del 127.0.0.1/8 dev lo")
    assert train_across(job, hosts, "[2001:2::1]:18600") == "[2001:2::2]"


def test_the_launcher_works_on_a_host_with_only_ipv6(job):
    host = Host(job, "alone")
    host.shell("ip address del 127.0.0.1/8 dev lo")
    job.release("checked")
    assert_same(job.train(TRAIN, wrap=host.wrap).values("w"), descend(4 * CHUNK, 2))


def test_listening_beyond_loopback_needs_a_token_or_insecure(job):
    exposed = {"listen": "0.0.0.0:0", "env": {"GW_TOKEN": None}, "wrap": Host(job, "alone").wrap}
    refusal = job.coordinator(**exposed).wait(2)
    assert_mentions(refusal.log, "GW_TOKEN", "--insecure")
    assert job.coordinator(insecure=True, **exposed).address.startswith("0.0.0.0:")


def test_with_no_token_a_coordinator_listens_on_loopback_only(job):
    wrap = Host(job, "alone").wrap
    address = job.coordinator(listen=None, env={"GW_TOKEN": None}, wrap=wrap).address
    assert address == "127.0.0.1:18600"
