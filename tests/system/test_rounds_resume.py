"""Uploads that are interrupted, by the link or by the end of the site's process."""

import re
import signal
import sys
from pathlib import Path

import pytest
from harness.hosts import Host
from harness.job import free_port
from harness.reference import CHUNK, assert_same, mean, pattern

CHUNK_BYTES = 4 * CHUNK
RELAY = Path(__file__).parent / "harness" / "relay.py"


def bytes_sent(relay):
    before = relay.log.count("sent")
    relay.signal(signal.SIGUSR1)
    relay.until(lambda: relay.log.count("sent") > before, "a count")
    return int(re.findall(r"sent (\d+)", relay.log)[-1])


@pytest.mark.tcp_only
@pytest.mark.no_shm
@pytest.mark.parametrize("rough", [False, True], ids=["clean", "delay_and_loss"])
def test_after_a_cut_link_a_site_sends_only_what_is_missing(job, rough):
    chunks, window, port = 30, 4, free_port()
    size, host = chunks * CHUNK, Host(job, "site") if rough else None
    wrap = host.wrap if host else ()
    if host:
        host.shell("""
            ip link set lo mtu 1500 gso_max_size 16384
            nft 'table ip link { chain loss { type filter hook input priority 0
                 ip daddr 127.0.0.2 numgen random mod 100 < 1 counter drop; }; }'
        """)
    script = f"""
        connect; declare w shape={size} settings=rule=average; init w
        repeat 4
            say ready round=2; await armed round=2; exchange w grad=noise weight=3,5; dump w round=2
            say done round=2; await measured round=2
        end
        dump w as=last; close
    """
    settings = {"mode": "rounds", "streams": 8, "window": window * CHUNK_BYTES, "budget": "8MiB"}
    place = {"listen": f"127.0.0.1:{port}", "advertise": f":{port}", "staging_dir": job.directory}
    server = job.coordinator(1, 2, role="server", wrap=wrap, **place, **settings)
    relay = job.spawn("relay", [sys.executable, RELAY, port, 0.01 * rough], wrap=wrap)
    relay.wait_for("relaying")
    near = job.trainer(server.address, 0, script, wrap=wrap)
    far = job.trainer(f"127.0.0.2:{port}", 1, script, wrap=wrap)

    far.said("ready")
    (job.directory / "cut").write_text(str(chunks * CHUNK_BYTES * 6 // 10))
    before = bytes_sent(relay)
    job.release("armed")
    far.said("done")
    resent = bytes_sent(relay) - before - chunks * CHUNK_BYTES
    assert "cut 9 connections" in relay.log
    assert 0 < resent < (window + 0.5) * CHUNK_BYTES
    job.release("measured")
    for site in near, far:
        assert_same(site.wait().values("w"), mean(size, 2, [0, 1], [3, 5], name="noise"))
        assert_same(site.values("last"), mean(size, 3, [0, 1], [3, 5], name="noise"))
    assert not host or re.search(r"packets [1-9]", host.shell("nft list ruleset"))


@pytest.mark.parametrize(
    "changed", [False, pytest.param(True, marks=pytest.mark.tcp_only)], ids=["same", "changed"]
)
def test_a_restarted_site_sends_only_what_is_missing_or_has_changed(job, changed):
    chunks = 8
    size = chunks * CHUNK
    model = f"""
        connect; declare a shape={size} settings=rule=average
        declare b shape={size} settings=rule=average seed=1
    """
    rest = "push b grad=vary weight=1,3; pull a; pull b; dump a; dump b; await measured; close"
    script = f"{model}; push a grad=vary weight=1,3; {rest}"
    coordinator = job.coordinator(1, 2, mode="rounds", dead_after="1h")
    job.server(coordinator.address, budget="4MiB", window=CHUNK_BYTES, staging_dir=job.directory)
    steady = job.trainer(coordinator.address, 0, script)
    dying = job.trainer(coordinator.address, 1, script, faults=f"die_after_chunks={chunks + 5}")
    dying.wait(-signal.SIGKILL)

    poke = f"poke={3 * CHUNK} with=9" if changed else ""
    job.trainer(coordinator.address, 1, f"{model}; push a grad=vary weight=3 {poke}; {rest}")
    own = pattern("vary", size, 1, 0)
    own[3 * CHUNK] = 9 if changed else own[3 * CHUNK]
    assert_same(steady.values("a"), (pattern("vary", size, 0, 0) + 3 * own) / 4)
    assert_same(steady.values("b"), mean(size, 0, [0, 1], [1, 3], seed=1))
    status = job.status_when(coordinator.address, lambda status: status["step"] == 1, "a report")
    assert status["servers"][0]["bytes_in"] == (4 * chunks + changed) * CHUNK_BYTES
    job.release("measured")
    coordinator.wait()
