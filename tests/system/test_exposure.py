"""What listens beyond loopback, and with how good a token."""

import signal

import pytest
from harness import assert_mentions, eventually
from harness.doctor import examine, only
from harness.hosts import Host
from harness.reference import assert_same, descend

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

TRAIN = """
    connect; declare w shape=1000; init w; exchange w grad=vary; say training
    await checked; dump w; close
"""


@pytest.fixture
def head(job):
    return Host(job, "head")


@pytest.fixture
def worker(job, head):
    worker = Host(job, "worker", beside=head)
    head.link(worker, "cable", "198.18.1.1/24", "198.18.1.2/24")
    return worker


def listeners(host):
    """The host of each listening socket; `*` is every address."""
    lines = host.shell("ss -Hltn").splitlines()
    return sorted(line.split()[3].rpartition(":")[0] for line in lines)


def assert_finishes(job, trainer):
    job.release("checked")
    assert_same(trainer.wait().values("w"), descend(1000, 1, [0]))


# ---- The token ----

SHORT = {"GW_TOKEN": "x" * 15}


@pytest.mark.parametrize(
    "where",
    [
        {"listen": None},
        {"listen": "0.0.0.0:0"},
        {"listen": "127.0.0.1:0", "advertise": "198.18.1.9:7000"},
    ],
    ids=["by_default", "as_told", "by_a_forwarded_port"],
)
def test_a_short_token_is_refused_beyond_loopback(job, head, where):
    server = {"role": "server", "wrap": head.wrap, **where}
    refusal = job.coordinator(env=SHORT, **server).wait(2)
    assert_mentions(refusal.log, "under 16 bytes", "openssl rand -hex 32")
    assert job.coordinator(env={"GW_TOKEN": "x" * 16}, **server).address


@pytest.mark.parametrize(
    "words",
    [
        "coordinator --servers=1 --trainers=1",
        "server --coordinator=127.0.0.1 --listen=:0",
        "run --servers=1 --trainers=1 --listen=:0 -- true",
        "doctor --listen=:0",
        "perf push_bw",
    ],
    ids=lambda words: words.split()[0],
)
def test_every_command_that_listens_refuses_a_short_token(job, head, words):
    refusal = job.gradwire(*words.split(), env=SHORT, wrap=head.wrap).wait(2)
    assert_mentions(refusal.log, "under 16 bytes", "openssl rand -hex 32")


def test_a_short_token_does_on_loopback_or_with_insecure(job, head):
    job.train("connect; close", env=SHORT)
    assert job.coordinator(listen=None, insecure=True, env=SHORT, wrap=head.wrap).address
    assert listeners(head) == ["*"]
    assert_mentions(only(examine(job, env=SHORT)["settings"], "warning"), "only on loopback")


# ---- Following the job ----


@pytest.mark.parametrize("interface", [None, "cable"])
def test_a_server_and_its_metrics_stay_on_loopback_with_the_job(job, head, worker, interface):
    hub = job.coordinator(1, 1, metrics=9400, wrap=head.wrap)
    job.server(hub.address, listen=None, metrics=9401, interface=interface, wrap=head.wrap)
    trainer = job.trainer(hub.address, 0, TRAIN, wrap=head.wrap)
    trainer.said("training")
    assert listeners(head) == ["127.0.0.1"] * 4
    assert_finishes(job, trainer)


def test_a_server_that_dials_loopback_opens_up_once_it_knows_that_the_job_has(job, head, worker):
    server = job.server("127.0.0.1", listen=None, metrics=9400, wrap=head.wrap)
    server.wait_for("metrics are at")
    assert listeners(head) == ["127.0.0.1"] * 2
    job.coordinator(1, 1, listen=None, wrap=head.wrap)
    trainer = job.trainer("198.18.1.1", 0, TRAIN, wrap=worker.wrap)
    trainer.said("training")
    server.wait_for("for anyone who can reach this host")
    assert listeners(head) == ["*"] * 3
    probe = r"exec 3<>/dev/tcp/198.18.1.1/9400; printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3; cat <&3"
    assert "200 OK" in job.spawn("probe", ["bash", "-ec", probe], wrap=worker.wrap).wait().log
    assert_finishes(job, trainer)


def test_a_port_alone_is_served_at_the_one_address_that_the_job_has(job, head, worker):
    job.coordinator(listen="198.18.1.1:0", metrics=9400, wrap=head.wrap).wait_for("listening on")
    assert listeners(head) == ["198.18.1.1"] * 2


ALONE = {"servers": 1, "trainers": 1}
ONE_TASK = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}


@pytest.mark.parametrize(
    "how",
    [ALONE, ALONE | {"interface": "cable"}, {"env": ONE_TASK}],
    ids=["alone", "with_an_interface", "as_a_launchers_only_task"],
)
def test_a_run_on_one_host_stays_on_loopback(job, head, worker, how):
    run = job.gradwire("run", command=job.command(TRAIN), metrics=9400, wrap=head.wrap, **how)
    run.said("training")
    assert listeners(head) == ["127.0.0.1"] * 3
    assert_finishes(job, run)


def test_a_coordinator_that_takes_over_a_job_on_loopback_stays_there(job, etcd):
    first = job.coordinator(1, 1, etcd=etcd.url, dead_after=4 * job.dead_after)
    server = job.server(first.address, listen=None)
    trainer = job.trainer(first.address, 0, TRAIN)
    trainer.said("training")
    first.signal(signal.SIGKILL)
    server.wait_for("has taken over as the coordinator")
    assert server.address.startswith("127.0.0.1:")
    eventually(lambda: etcd.coordinator() == server.address, "its address in etcd", job.timeout)
    assert_finishes(job, trainer)
