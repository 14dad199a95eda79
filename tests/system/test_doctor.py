"""`gradwire doctor`: each finding about a host is caused, and peers are tried for real."""

import contextlib
import json
import signal
import socket
import sys
import threading

import pytest
from harness import assert_mentions, free_port
from harness.doctor import examine, listen, only, outcomes
from harness.hosts import Host
from harness.reference import CHUNK, assert_same, descend

pytestmark = pytest.mark.no_shm

HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"
PR_SET_THP_DISABLE = 41


@pytest.mark.tcp_only
def test_paths_that_a_job_could_not_use(job):
    for name in ("timeline", "checkpoint_dir", "restore"):
        findings = examine(job, status=1, **{name: "/proc/x"})["settings"]
        assert_mentions(only(findings, "failed"), name, "/proc/x")
    assert len(examine(job, timeline="trace", checkpoint_dir="saves/first")["settings"]) == 2
    assert not {"trace", "saves"} & {path.name for path in job.directory.iterdir()}


@pytest.mark.tcp_only
def test_too_few_open_files_for_the_job(job):
    limits = {"wrap": ["prlimit", "--nofile=256:2048"], "engines": 4}
    server, trainer = examine(job, servers=2, trainers=100, **limits)["open-files"]
    assert (server["result"], trainer["result"]) == ("ok", "ok")
    server, trainer = examine(job, status=1, servers=64, trainers=512, **limits)["open-files"]
    assert_mentions(str(server), "failed", "2048", "512 trainers", "LimitNOFILE")
    assert_mentions(str(trainer), "failed", "256", "64 servers", "ulimit -n")
    elastic = examine(job, status=1, servers=2, trainers=100, max_trainers=512, **limits)
    assert "512 trainers" in only(elastic["open-files"], "failed")
    assert "only 256" in only(examine(job, **limits)["open-files"], "warning")


@pytest.mark.tcp_only
def test_open_files_that_no_number_of_engines_fits_in_are_a_failure(job):
    limits = {"wrap": ["prlimit", "--nofile=100"], "env": {"GW_ENGINES": None}}
    server, _ = examine(job, servers=1, trainers=12, **limits)["open-files"]
    assert_mentions(str(server), "warning", "engines=8")
    for finding in examine(job, status=1, servers=40, trainers=40, **limits)["open-files"]:
        assert_mentions(str(finding), "failed", "engines=1", "raise the hard limit")


@pytest.mark.tcp_only
def test_huge_pages_that_are_off_for_the_host_or_the_process(job):
    host = Host(job, "node")
    host.shell(f"mount -t tmpfs none /sys/kernel; mkdir -p {HUGE_PAGES}")

    def findings(modes, shared="[advise] never", wrap=()):
        host.shell(f"cd {HUGE_PAGES}; echo '{modes}' >enabled; echo '{shared}' >shmem_enabled")
        return examine(job, wrap=[*host.wrap, *wrap])["huge-pages"]

    def with_flag(value):
        code = f"ctypes.CDLL(None).prctl({PR_SET_THP_DISABLE}, {value}, 0, 0, 0)"
        code += "; os.execv(sys.argv[1], sys.argv[1:])"
        return [sys.executable, "-c", f"import ctypes, os, sys; {code}"]

    assert "echo madvise" in only(findings("always madvise [never]"), "warning")
    assert "PR_SET_THP_DISABLE" in only(findings("[always] never", wrap=with_flag(1)), "warning")
    fine = findings("always [madvise] never", "advise [never]", wrap=with_flag(0))
    assert "(madvise)" in only(fine, "ok")
    assert "shmem_enabled" in only(fine, "note")


@pytest.mark.tcp_only
def test_names_that_do_not_resolve_or_mean_loopback(job):
    host = Host(job, "node7")
    host.set_names("127.0.0.1 localhost\n")
    names = examine(job, "node8", status=1, wrap=host.wrap)["names"]
    assert_mentions(only(names, "warning"), "node7", "/etc/hosts")
    assert_mentions(only(names, "failed"), "peer", "node8", "/etc/hosts")
    assert "no address but loopback" in only(names, "note")

    host.link(Host(job, "other", beside=host), "eth0", "198.18.1.7/24", "198.18.1.8/24")
    host.set_names("127.0.1.1 node7\n")
    names = examine(job, status=1, interface="ib0", wrap=host.wrap)["names"]
    assert_mentions(only(names, "note"), "node7", "127.0.1.1")
    assert "interface=ib0" in only(names, "failed")

    host.set_names("198.18.1.7 node7\n")
    assert {row["result"] for row in examine(job, wrap=host.wrap)["names"]} == {"ok"}


# ---- Peers ----


@pytest.mark.smoke
def test_each_transport_moves_data_to_a_listening_doctor(job):
    listener = listen(job, engines=2)
    peer = examine(job, listener.address)["peer"]
    found = outcomes(peer)
    assert (found["tcp"], found["shm"]) == ("ok", "ok")
    assert found["rdma"] == "ok" or job.transport != "rdma"
    assert "2 MiB went to 2 engines and came back intact" in peer[0]["finding"]
    listener.signal(signal.SIGINT)
    assert "error" not in listener.wait().log


@pytest.mark.tcp_only
def test_a_peer_that_is_absent_or_has_another_token(job):
    (absent,) = examine(job, f"127.0.0.1:{free_port()}", status=1)["peer"]
    assert_mentions(only([absent], "failed"), "refused", "doctor --listen")
    address = listen(job, env={"GW_TOKEN": "another"}).address
    assert "token" in only(examine(job, address, status=1)["peer"], "failed")
    assert "not an address" in job.gradwire("doctor", "a b").wait(2).log


@pytest.mark.tcp_only
def test_a_transport_that_is_not_offered_fails_only_if_it_was_named(job):
    address = listen(job, transport="tcp").address
    assert outcomes(examine(job, address)["peer"]) == {"tcp": "ok", "shm": "note", "rdma": "note"}
    assert outcomes(examine(job, address, status=1, transport="shm")["peer"])["shm"] == "failed"


@pytest.mark.tcp_only
def test_a_link_that_drops_large_packets(job):
    near = Host(job, "near")
    far = Host(job, "far", beside=near)
    near.link(far, "eth0", "198.18.1.1/24", "198.18.1.2/24")
    address = listen(job, "198.18.1.2:0", wrap=far.wrap).address
    found = outcomes(examine(job, address, wrap=near.wrap)["peer"])
    assert (found["tcp"], found["shm"]) == ("ok", "note")

    chain = "nft add chain ip t c '{ type filter hook input priority 0; }'"
    far.shell(f"nft add table ip t; {chain}; nft add rule ip t c ip length gt 1000 drop")
    peer = examine(job, address, status=1, wrap=near.wrap)["peer"]
    assert_mentions(only(peer[:1], "failed"), "large messages do not arrive", "MTU")


def relay(source, target, flip_at):
    with contextlib.suppress(OSError):
        while data := bytearray(source.recv(65536)):
            if 0 <= flip_at < len(data):
                data[flip_at] ^= 1
            flip_at -= len(data)
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


@pytest.mark.tcp_only
def test_a_link_that_changes_one_bit(job):
    host, port = listen(job).address.split(":")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(job.timeout)
        doctor = job.gradwire("doctor", "--json", f"127.0.0.1:{proxy.getsockname()[1]}")
        caller, _ = proxy.accept()
    with caller, socket.create_connection((host, int(port))) as callee:
        back = threading.Thread(target=relay, args=(callee, caller, -1))
        back.start()
        relay(caller, callee, flip_at=900_000)
        back.join()
    peer = [row for row in json.loads(doctor.wait(1).stdout)["checks"] if row["check"] == "peer"]
    assert "came back changed" in only(peer[:1], "failed")


@pytest.mark.tcp_only
def test_free_ranks_of_a_running_job_are_no_findings(job):
    run = job.run("connect; say started; await tried; close", 1, 1, max_trainers=4)
    run.said("started")
    findings = examine(job, coordinator=run.address)["job"]
    assert [row["finding"].split()[:2] for row in findings] == [["rank", "0"]]


@pytest.mark.also_rdma
def test_a_running_jobs_servers_are_tried_and_the_job_does_not_notice(job):
    steps, size = job.size(40, 3), 3 * CHUNK
    job.settings["transport"] = "auto"
    run = job.run(
        f"""
        connect; declare w shape={size}; init w; say started
        repeat {steps}; await tried rank=1 round={steps - 1}; exchange w grad=vary; end
        dump w; close
        """,
        trainers=2,
        streams=2,
        shm=False,
    )
    run.said("started", count=2)
    tried = examine(job, coordinator=run.address)["server"]
    job.release("tried")
    worked = [row["finding"].split(" at ")[0] for row in tried if row["result"] == "ok"]
    assert {f"{name} to server {n}" for name in ("tcp", job.transport) for n in (0, 1)} <= set(
        worked
    )
    assert_same(run.wait().values("w"), descend(size, steps, ranks=[0, 1]))
    assert "warning" not in run.log
