"""The HTTP routes: what they say, who can read it, and that they never hold up a job."""

import contextlib
import ctypes
import http.client
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import assert_mentions, eventually, free_port
from harness.hosts import Host

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
ANY_PORT = "127.0.0.1:0"
NAMES = [
    'quo"te',
    "back\\slash\\",
    "line\nbreak\r",
    'x"} 1\ngradwire_ready 0',
    "%s 重み 🙂\x1b",
    "n" * 1024,
]
MANUAL = Path(__file__).parents[2] / "docs" / "observing.md"


def routes_of(process):
    return process.wait_for(r"metrics are at http://(\S+)/metrics")[1]


def get(address, path, method="GET"):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(address):
    status, page = get(address, "/metrics")
    assert status == 200
    lines = [line for line in page.split("\n") if line and not line.startswith("#")]
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


def scrape_when(job, address, name, value):
    def check():
        samples = scrape(address)
        return samples.get(name) == value and samples

    return eventually(check, f"{name} to be {value}", job.timeout)


def start_prometheus(job, target):
    address = f"127.0.0.1:{free_port()}"
    scraping = {"job_name": "gradwire", "static_configs": [{"targets": [target]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [scraping]}
    (job.directory / "prometheus.yml").write_text(json.dumps(config))
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    prometheus = job.spawn("prometheus", [*command, f"--web.listen-address={address}"])
    prometheus.wait_for("Server is ready")

    def query(expression):
        _, body = get(address, f"/api/v1/query?query={quote(expression)}")
        return [
            (row["metric"], float(row["value"][1])) for row in json.loads(body)["data"]["result"]
        ]

    return query


@pytest.mark.unsanitized
def test_prometheus_scrapes_a_job_with_awkward_tensor_names(job):
    others = ";".join(f"declare t name={quote(name, safe='')}" for name in NAMES)
    run = job.run(
        f"""
        connect; declare w shape=1000; {others}; init w
        repeat 5; sleep 0.2 rank=2; exchange w; end
        say trained; await seen; close
        """,
        metrics=ANY_PORT,
        dead_after=5,
    )
    query = start_prometheus(job, routes_of(run))
    run.said("trained", count=3)
    eventually(lambda: query('gradwire_tensor_step{tensor="w"} == 5'), "a scrape", job.timeout)
    sizes = {labels["tensor"]: value for labels, value in query("gradwire_tensor_bytes")}
    shown = [re.sub("[\0-\x1f]", lambda found: f"\\x{ord(found[0]):02x}", name) for name in NAMES]
    assert sorted(sizes) == sorted(["w", *shown])
    assert sizes["w"] == 4000
    assert query("sum(gradwire_server_received_bytes_total)") == [({}, (5 * 3 + 1) * 4000)]
    assert query("min(up or gradwire_ready)") == [({}, 1)]
    ((slowest, _),) = query("topk(1, gradwire_trainer_awaited_seconds_total)")
    assert slowest["rank"] == "2"

    _, page = get(routes_of(run), "/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=page.encode(), check=True)
    served = set(re.findall(r"^# TYPE gradwire_(\w+)", page, re.MULTILINE))
    assert served == set(re.findall(r"^\| `gradwire_(\w+)`", MANUAL.read_text(), re.MULTILINE))
    job.release("seen")
    assert run.wait().log.count("metrics are at") == 1


@pytest.mark.also_tsan
def test_only_the_first_tensors_have_series(job):
    declarations = ";".join(f"declare t name=t{number}" for number in range(300))
    script = f"connect; {declarations}; await seen; close"
    run = job.run(script, servers=1, trainers=1, metrics=ANY_PORT)
    samples = scrape_when(job, routes_of(run), "gradwire_job_tensors", 300)
    named = {match[1] for name in samples if (match := re.search(r'tensor="(.*)"', name))}
    assert named == {f"t{number}" for number in range(256)}


def test_a_server_is_ready_once_admitted_and_a_coordinator_at_once(job):
    address = f"127.0.0.1:{free_port()}"
    process = job.server(address, metrics=ANY_PORT)
    server = routes_of(process)
    assert get(server, "/healthz") == (200, "ok\n")
    assert get(server, "/readyz") == (503, "this server is not part of a job\n")
    assert scrape(server)["gradwire_ready"] == 0

    first = job.coordinator(1, 1, listen=address, metrics=ANY_PORT, dead_after=5)
    assert get(routes_of(first), "/readyz")[0] == 200
    eventually(lambda: get(server, "/readyz")[0] == 200, "readiness", job.timeout)
    assert scrape(routes_of(first))['gradwire_job_state{state="joining"}'] == 1

    job.trainer(address, 0, "connect; declare w shape=100; init w; exchange w; await end; abort no")
    own = scrape_when(job, server, 'gradwire_server_received_bytes_total{server="0"}', 800)
    assert own['gradwire_server_resident_bytes{server="0"}'] > 2**20
    assert "gradwire_job_step" not in own
    assert get(server, "/")[0] == 404
    assert get(server, "/metrics", "POST")[0] == 405

    process.signal(signal.SIGSTOP)  # so that the coordinator stays, to tell it of the end
    job.release("end")
    first.wait_for("the job failed")
    eventually(lambda: get(routes_of(first), "/readyz")[0] == 503, "the end", job.timeout)


@pytest.mark.also_tsan
def test_a_process_whose_main_thread_is_stuck_is_not_healthy(job):
    address = f"127.0.0.1:{free_port()}"
    coordinator = job.coordinator(metrics=address, dead_after=0.5)
    coordinator.wait_for("metrics are at")
    eventually(lambda: get(address, "/healthz")[0] == 200, "health", job.timeout)
    ptrace = ctypes.CDLL(None).ptrace  # unlike a signal, it can stop one thread alone
    for request in PTRACE_SEIZE, PTRACE_INTERRUPT:
        assert ptrace(request, coordinator.pid, None, None) == 0
    os.waitpid(coordinator.pid, 0)
    eventually(lambda: get(address, "/healthz")[0] == 503, "ill health", job.timeout)
    assert get(address, "/metrics")[0] == 503
    assert ptrace(PTRACE_DETACH, coordinator.pid, None, None) == 0
    eventually(lambda: get(address, "/healthz")[0] == 200, "health again", job.timeout)


@pytest.mark.also_tsan
def test_stuck_scrapers_hold_up_neither_the_job_nor_its_end(job):
    names = ";".join(f"declare t name={number}{'n' * 1000}" for number in range(40))
    script = f"connect; {names}; declare w; init w; await stuck; repeat 50; exchange w; end; close"
    run = job.run(script, servers=1, trainers=1, metrics=ANY_PORT)
    scrape_when(job, routes_of(run), "gradwire_job_tensors", 41)
    host, port = routes_of(run).split(":")
    with contextlib.ExitStack() as stack:
        for request in [b"", b"GET /met", b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 200] * 4:
            scraper = stack.enter_context(socket.socket())
            scraper.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            scraper.connect((host, int(port)))
            scraper.sendall(request)
        assert get(routes_of(run), "/healthz")[0] == 200
        job.release("stuck")
        run.wait(timeout=8)  # before they would be dropped as idle


@pytest.mark.parametrize(("address", "listen"), [("9400", None), (":9400", "127.0.0.1:0")])
def test_metrics_reach_other_hosts_with_the_job_or_if_every_address_is_named(job, address, listen):
    pod = Host(job, "pod")
    node = Host(job, "node", beside=pod)
    pod.link(node, "eth0", "198.18.1.1/24", "198.18.1.2/24")
    server = job.coordinator(role="server", listen=listen, metrics=address, wrap=pod.wrap)
    server.wait_for("for anyone who can reach this host")
    probe = r"exec 3<>/dev/tcp/198.18.1.1/9400; printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3; cat <&3"
    assert "200 OK" in job.spawn("probe", ["bash", "-ec", probe], wrap=node.wrap).wait().log


def test_nothing_more_listens_unless_asked(job):
    host = Host(job, "node")
    address = job.coordinator(role="server", wrap=host.wrap).address
    assert [line.split()[3] for line in host.shell("ss -Hltn").splitlines()] == [address]


def test_what_keeps_metrics_from_being_served_is_named(job):
    assert_mentions(job.coordinator(metrics="localhost").wait(2).log, "metrics=localhost", "port")
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = f"127.0.0.1:{holder.getsockname()[1]}"
        assert_mentions(job.run("connect", metrics=taken).wait(1).log, taken, "in use", "--metrics")


def test_a_build_without_the_library_trains_and_says_what_it_lacks(job):
    run = [job.program("gradwire_without_http"), "run", "--servers=1", "--trainers=1"]
    trainer = job.command("connect; declare w; init w; exchange w; close")
    job.spawn("plain", [*run, *trainer]).wait()
    asked = job.spawn("asked", [*run, f"--metrics={ANY_PORT}", *trainer]).wait(2)
    assert_mentions(asked.log, "built without libmicrohttpd", "libmicrohttpd-dev")
