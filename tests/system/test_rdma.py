"""What only an RDMA device shows. These change the Soft-RoCE machine's network, and restore it."""

import contextlib
import re
import socket
import subprocess
import time
from collections import Counter

import pytest
from harness import assert_mentions
from harness.reference import CHUNK, assert_same, descend

pytestmark = pytest.mark.rdma_only

LITTLE_LOCKED_MEMORY = ["prlimit", "--memlock=8388608"]
LITTLE_LOCKED_MEMORY += ["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"]
SO_RCVBUFFORCE, ETH_P_ALL, ROCE_PORT = 33, 3, 4791
# InfiniBand's opcodes for reliable connections, of the packets that carry data.
OPERATIONS = {"send": range(6), "write": range(6, 12), "read": range(13, 17)}


def train(size=2 * CHUNK, steps=2, memory="plain"):
    return f"""
        connect; declare w shape={size} memory={memory}; init w
        repeat {steps}; exchange w grad=vary; end
        dump w; close
    """


def shell(commands):
    subprocess.run(["sh", "-ec", commands], check=True, timeout=120)


@contextlib.contextmanager
def changed(change, restore):
    try:
        shell(change)
        yield
    finally:
        shell(restore)


def warnings(process):
    return re.findall("warning: (.*)", process.log)


def test_a_job_on_loopback_listens_for_rdma_only_once_a_trainer_needs_it(job):
    def listeners():
        return subprocess.check_output(["rdma", "resource", "show", "cm_id"]).count(b"LISTEN")

    job.settings |= {"transport": "auto", "shm": True}
    before, host = listeners(), job.coordinator(1, 1, role="server", linger=True)
    assert_mentions(job.trainer(host.address, 0, train()).wait().log, "using shm")
    assert listeners() == before
    assert_mentions(job.trainer(host.address, 0, train(), shm=False).wait().log, "using rdma")
    assert listeners() > before


def test_a_server_that_follows_a_job_with_tls_gives_rdma_up(job):
    job.settings["transport"] = "auto"
    hub = job.coordinator(1, 1, tls=True)
    server = job.server(hub.address)
    assert_mentions(job.trainer(hub.address, 0, train()).wait().log, "using tcp")
    assert_mentions(server.wait().log, "using tcp", "rdma is not encrypted")


def train_pair(job, script, server=None, trainer=None):
    """One server and one trainer, each with its own options."""
    host = job.coordinator(1, 1, role="server", **{"transport": "auto", **(server or {})})
    guest = job.trainer(host.address, 0, script, **{"transport": "auto", **(trainer or {})}).wait()
    return host, guest


def assert_fell_back(server, trainer, cause, size=2 * CHUNK):
    assert_same(trainer.values("w"), descend(size, 2, ranks=[0]))
    (warning,) = warnings(trainer)
    assert re.search(f"using tcp: .*({cause})", warning)
    assert len(warnings(server.wait())) <= 1


def test_rdma_gives_the_bits_that_tcp_gives(job):
    script = f"""
        connect; declare w shape={CHUNK + 5000} settings='rule=adamw lr=0.01'; init w values=noise
        repeat 5; exchange w grad=noise weight=0.3,1.7,11; end
        dump w; close
    """
    tcp, rdma = (job.train(script, deterministic=True, transport=name) for name in ("tcp", "rdma"))
    assert "using rdma" in rdma.log
    assert "using rdma" not in tcp.log
    assert rdma.values("w").tobytes() == tcp.values("w").tobytes()


def test_one_job_mixes_the_transports(job):
    cluster = job.coordinator(2, 3, role="server", transport="auto")
    server = job.server(cluster.address, transport="auto")
    names = ["auto", "tcp", "rdma"]
    script = train().replace("close", "await seen; close")
    trainers = [job.trainer(cluster.address, r, script, transport=t) for r, t in enumerate(names)]
    for trainer in trainers:
        assert_same(trainer.values("w"), descend(2 * CHUNK, 2))
    in_use = [trainer["transport"] for trainer in job.status(cluster.address)["trainers"]]
    assert in_use == ["rdma", "tcp", "rdma"]
    job.release("seen")
    for process in (*trainers, server, cluster):
        assert not warnings(process.wait())


@pytest.fixture
def cable():
    """
    Two more devices, near and far, and a socket that sees what passes between them. Rules ahead of
    the local table send each one's packets down the cable, not through the loopback.
    """
    change = """
        ip link add name near mtu 9000 type veth peer name far mtu 9000
        ip rule add pref 100 lookup local; ip rule del pref 0
        plug() {
            ip address add $2/32 dev $1; ip link set $1 up
            echo 1 >/proc/sys/net/ipv4/conf/$1/accept_local
            ip rule add pref $4 iif $1 lookup local
            ip route add $3 dev $1 src $2 table $4; ip rule add pref 1$4 to $3 lookup $4
            rdma link add rxe_$1 type rxe netdev $1
        }
        plug near 198.18.1.1 198.18.1.2 1; plug far 198.18.1.2 198.18.1.1 2
    """
    restore = """
        ip rule add pref 0 lookup local
        for pref in 1 2 11 12 100; do ip rule del pref $pref; done
        ip link del near
    """
    with changed(change, restore), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 128 * 2**20)
        tap.bind(("near", ETH_P_ALL))
        tap.setblocking(False)
        yield tap


def captured_bytes(tap):
    """By operation, or "other", and by whether they went towards the far end."""
    counts = Counter()
    with contextlib.suppress(BlockingIOError):
        while True:
            packet, (_, _, direction, *_) = tap.recvfrom(16384)
            roce = packet[23] == socket.IPPROTO_UDP and packet[36:38] == ROCE_PORT.to_bytes(2)
            kinds = (name for name, codes in OPERATIONS.items() if roce and packet[42] in codes)
            counts[next(kinds, "other"), direction == socket.PACKET_OUTGOING] += len(packet)
    return counts


def test_gradients_cross_the_wire_as_writes_and_values_as_reads(cable, job):
    size, steps = 4 * CHUNK, 3
    rdma = {"transport": "rdma"}
    script = train(size, steps, memory="alloc")
    far, near = {"listen": "198.18.1.2:0", **rdma}, {"rdma_devices": "rxe_near", **rdma}
    _, trainer = train_pair(job, script, server=far, trainer=near)
    assert_same(trainer.values("w"), descend(size, steps, ranks=[0]))

    counts = captured_bytes(cable)
    assert counts.pop(("write", True)) >= 4 * size * steps
    assert counts.pop(("read", False)) >= 4 * size * steps
    assert not counts["write", False] and not counts["read", True]
    assert counts.total() < 4 * size * steps / 20


def test_a_lane_resumes_on_rdma_when_a_cut_cable_is_mended(cable, job):
    """
    The cable loses packets but the ports stay up: Soft-RoCE accepts no connection, for any program,
    once it has tried to set one up through a port that was down.
    """
    size = 4 * CHUNK
    script = train(size, steps=3).replace(
        "repeat 3;", "repeat 3; say at round=1; await cut round=1;"
    )
    server = job.coordinator(1, 1, role="server", listen="198.18.1.2:0", transport="rdma")
    trainer = job.trainer(server.address, 0, script, rdma_devices="rxe_near", log_level="debug")
    trainer.said("at")
    with changed("tc qdisc add dev near root netem loss 100%", "tc qdisc del dev near root"):
        job.release("cut")
        trainer.wait_for("redialling server 0: the queue pair .* failed")
    assert_same(trainer.wait().values("w"), descend(size, 3, ranks=[0]))
    assert "using tcp" not in trainer.log
    server.wait()


def reliable_packets(tap):
    """Those of connected queue pairs that have passed, with whether they left the near end."""
    with contextlib.suppress(BlockingIOError):
        while True:
            packet, (_, _, direction, *_) = tap.recvfrom(16384)
            roce = packet[23] == socket.IPPROTO_UDP and packet[36:38] == ROCE_PORT.to_bytes(2)
            if roce and packet[42] < 32:
                yield packet, direction == socket.PACKET_OUTGOING


def test_the_jobs_traffic_class_and_timeout_show_on_the_wire(cable, job):
    settings = {"listen": "198.18.1.2:0", "rdma_traffic_class": 104, "rdma_timeout": "1s"}
    server = job.coordinator(1, 1, role="server", **settings)
    script = train(size=100).replace("repeat 2;", "repeat 2; say at round=1; await cut round=1;")
    trainer = job.trainer(server.address, 0, script, rdma_devices="rxe_near")
    trainer.said("at")
    classes = {(packet[15] & ~3, outgoing) for packet, outgoing in reliable_packets(cable)}
    assert classes == {(104, True), (104, False)}

    copies = Counter()

    def repeated_thrice():
        sends = (packet for packet, out in reliable_packets(cable) if out and packet[42] < 6)
        copies.update(packet[51:54] for packet in sends)  # the sequence number
        return max(copies.values(), default=0) > 3

    with changed("tc qdisc add dev far root netem loss 100%", "tc qdisc del dev far root"):
        started = time.monotonic()
        job.release("cut")
        trainer.until(repeated_thrice, "three repeats of a packet")
        # The first may come early, from a timer that was already running.
        assert time.monotonic() - started > 1.5, "by default they would have come within 0.9 s"
    assert_same(trainer.wait().values("w"), descend(100, 2, ranks=[0]))


def test_rdma_subnets_choose_the_gid_apart_from_the_control_network(job):
    job.settings |= {"rdma_subnets": "198.19.0.0/16,2001:2::/64"}
    server, trainer = train_pair(job, train(size=100))
    assert_same(trainer.values("w"), descend(100, 2, ranks=[0]))
    assert_mentions(server.log, "listening on 127.0.0.1", "using rdma: rxe0 at 2001:2::1")
    assert_mentions(trainer.log, "using rdma")
    refusal = job.coordinator(1, 1, role="server", rdma_subnets="198.18.0.2").wait(1)
    assert_mentions(refusal.log, "no RDMA device has an IP address in rdma_subnets=198.18.0.2")


def test_a_trainer_keeps_to_the_device_of_its_interface(spare_device, job):
    server = job.coordinator(1, 1, role="server", rdma_devices="rxe0,rxe1")
    trainer = job.trainer(server.address, 0, "connect; say in; await seen", interface="roce1")
    trainer.said("in")
    listed = subprocess.check_output(["rdma", "resource", "show", "qp"], text=True)
    assert {*re.findall(r"link (\w+)/.* type RC", listed)} == {"rxe1"}


def test_a_shard_spans_several_regions(job):
    size = 40 * CHUNK
    script = train(size, steps=1).replace("close", "await seen; close")
    run = job.run(script, servers=1, trainers=1, rdma_max_region="2MiB", dead_after=20)
    assert_same(run.values("w"), descend(size, 1, ranks=[0]))
    job.status_when(run.address, lambda s: s["servers"][0]["regions"] >= 5, "five regions")
    job.release("seen")
    run.wait()


def test_auto_works_with_little_locked_memory_and_says_what_it_chose(job):
    size = 40 * CHUNK
    script = train(size, steps=1, memory="alloc")
    run = job.train(script, servers=1, trainers=2, transport="auto", wrap=LITTLE_LOCKED_MEMORY)
    assert_same(run.values("w"), descend(size, 1, ranks=range(2)))
    assert re.search("warning: .*locked-memory limit is 8 MiB", run.log)
    assert all(re.search(f"rank {rank}: .*using (tcp|rdma)", run.log) for rank in range(2))


@pytest.mark.parametrize("limited", ["server", "trainer"])
def test_rdma_with_little_locked_memory_names_the_limit_the_need_and_the_fix(job, limited):
    wrap = {"server": (), "trainer": (), limited: LITTLE_LOCKED_MEMORY}
    server = job.coordinator(1, 1, role="server", wrap=wrap["server"])
    server.wait_for("listening on|error")
    victim = server
    if "error" not in server.log:
        script = train(40 * CHUNK, memory="register")
        victim = job.trainer(server.address, 0, script, wrap=wrap["trainer"])
    complaint = victim.wait(1).wait_for(r"limit is 8 MiB.* needs at least ([\d.]+) MiB.*ulimit -l")
    assert float(complaint[1]) > 8


def test_a_port_that_is_down_gives_one_warning_and_tcp(job):
    restore = "ip link set roce0 up; ip address replace 2001:2::1/64 dev roce0 nodad"
    with changed("ip link set roce0 down", restore):
        assert_fell_back(*train_pair(job, train()), "port 1 of rxe0 is down")
        refusal = job.coordinator(1, 1, role="server", transport="rdma").wait(1)
        assert_mentions(refusal.log, "port 1 of rxe0 is down")


def test_a_device_without_permission_gives_one_warning_and_tcp(job):
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    with changed("chmod 0 /dev/infiniband/uverbs0", "chmod 666 /dev/infiniband/uverbs0"):
        assert_fell_back(*train_pair(job, train(), trainer={"wrap": unprivileged}), "permission")


def test_a_device_with_no_route_gives_one_warning_and_tcp(job):
    change = """
        ip netns add apart
        ip link add name plain type veth peer name plain netns apart
        ip address add 198.18.3.1/24 dev plain; ip link set plain up
        ip -n apart address add 198.18.3.2/24 dev plain; ip -n apart link set plain up
    """
    with changed(change, "ip link del plain; ip netns del apart"):
        server = {"listen": "198.18.3.1:0"}
        trainer = {"wrap": ["nsenter", "--net=/run/netns/apart"]}
        assert_fell_back(*train_pair(job, train(), server, trainer), "route")


def test_a_trainer_that_must_use_rdma_fails_if_the_server_offers_none(job):
    script = "connect expect=TRANSPORT|LIMIT"
    _, trainer = train_pair(job, script, {"transport": "tcp"}, {"transport": "rdma"})
    assert_mentions(trainer.error().text, "server", "rdma")
