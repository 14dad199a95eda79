"""What `gradwire doctor` finds on Soft-RoCE, with a second device that each test breaks."""

import subprocess

import pytest
from harness import assert_mentions
from harness.doctor import examine, listen, only, outcomes

pytestmark = pytest.mark.rdma_only


def shell(commands):
    subprocess.run(["sh", "-ec", commands], check=True, timeout=120)


@pytest.fixture
def spare():
    shell("ip link add name spare type dummy; rdma link add rxe_spare type rxe netdev spare")
    yield
    shell("rdma link del rxe_spare; ip link del spare")


def test_a_port_is_mended_one_fix_at_a_time(job, spare):
    def checks(status):
        return examine(job, status=status, transport="rdma", rdma_devices="rxe_spare")

    assert_mentions(only(checks(1)["port"], "warning"), "port 1 of rxe_spare", "bring its link up")

    shell("ip link set spare up")
    found = checks(1)
    assert "is active" in only(found["port"], "ok")
    assert "ip address add ADDRESS/PREFIX dev spare" in only(found["gid"], "warning")
    assert "1024 bytes" in only(found["mtu"], "warning")

    shell(f"ip address add 198.18.7.1/24 dev spare; {found['mtu'][0]['fix'].split(': ')[1]}")
    found = checks(0)
    assert "198.18.7.1 on spare, RoCE v2" in only(found["gid"], "ok")
    assert "4096 bytes" in only(found["mtu"], "ok")


def test_a_peer_whose_rdma_is_short_of_locked_memory(job):
    little = ["prlimit", "--memlock=1048576"]
    little += ["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"]
    listener = listen(job, wrap=little)
    peer = examine(job, listener.address)["peer"]
    assert outcomes(peer) == {"tcp": "ok", "shm": "ok", "rdma": "warning"}
    assert "ulimit -l" in only(peer, "warning")
    assert_mentions(listener.stdout, "locked-memory", "1 MiB", "ulimit -l")
