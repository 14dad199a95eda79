"""The gradwire command: usage, the settings reference and status."""

import socket
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import assert_mentions, free_port
from harness.reference import CHUNK

pytestmark = pytest.mark.no_shm

JOB = "--servers 1 --trainers 1"
AWKWARD_NAMES = [
    'quote " and \\ backslash',
    "line\nbreak\tand tab",
    "\x1b[31mred\x07",
    "%s%n%x",
    "poids/é 重み 🙂",
    "n" * 1024,
]


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", ["usage"]),
        ("serve", ["serve"]),
        ("run --trainers 1 -- true", ["--servers"]),
        ("run --servers 1 -- true", ["--trainers"]),
        (f"run {JOB}", ["command"]),
        ("run --servers 0 --trainers 1 -- true", ["servers=0", "from 1"]),
        (f"run {JOB} --dead-afer 1s -- true", ["afer", "after"]),
        (f"run {JOB} --dead-after soon -- true", ["soon", "duration"]),
        (f"run {JOB} --transport pigeon -- true", ["pigeon", "auto", "rdma", "tcp"]),
        (f"run {JOB} --min-trainers 2 -- true", ["min_trainers"]),
        (f"run {JOB} --token hunter2 -- true", ["gw_token"]),
        ("server", ["--coordinator"]),
        (f"server {JOB} --listen 127.0.0.1:99999", ["99999"]),
        (f"server {JOB} --listen", ["--listen"]),
        ("coordinator --servers 1", ["--trainers"]),
        (f"coordinator {JOB} stray", ["stray"]),
    ],
)
def test_wrong_usage_exits_with_2_and_says_what_is_wrong(job, line, words):
    process = job.gradwire(*line.split()).wait(2)
    assert_mentions(process.log.lower(), *words)
    assert "hunter2" not in process.log
    assert process.stdout == ""


@pytest.mark.tcp_only
@pytest.mark.parametrize("command", ["", "run", "server", "coordinator", "status"])
def test_help_goes_to_standard_output(job, command):
    process = job.gradwire(*command.split(), "--help").wait()
    assert_mentions(process.stdout, "usage", f"gradwire {command}")
    assert process.log == ""


@pytest.mark.tcp_only
def test_a_wrong_variable_is_an_error_and_an_unknown_one_a_warning(job):
    wrong = job.run("connect; close", env={"GW_BUDGET": "plenty"}).wait(2)
    assert_mentions(wrong.log, "GW_BUDGET", "plenty")
    job.train("connect; close", env={"GW_SERVICE_PORT": 80}).wait_for("warning: .*GW_SERVICE_PORT")


@pytest.mark.tcp_only
def test_the_settings_reference_is_what_the_command_prints(job):
    reference = Path(__file__).parents[2] / "docs" / "settings.md"
    assert job.gradwire("settings", "--markdown").wait().stdout == reference.read_text()


@pytest.mark.tcp_only
def test_status_names_a_coordinator_that_is_not_there(job):
    address = f"127.0.0.1:{free_port()}"
    assert_mentions(job.gradwire("status", coordinator=address).wait(1).log, address, "refused")


@pytest.mark.tcp_only
def test_status_shows_who_has_not_joined(job):
    cluster = job.start("connect", ranks=[0, 2])

    def only_rank_1_is_missing(status):
        return [trainer["rank"] for trainer in status["trainers"] if trainer["pid"]] == [0, 2]

    status = job.status_when(cluster.address, only_rank_1_is_missing, "two trainers to join")
    assert any("rank 1" in wait["text"] for wait in status["waiting"])


def test_status_describes_a_running_job(job):
    size = 8 * CHUNK
    cluster = job.start(
        f"""
        connect; declare w shape=8x{CHUNK} type=bf16 settings='rule=adam lr=0.5'; init w
        repeat 3; exchange w; end
        await seen rank=0|1; barrier; close
        """,
        dead_after=4 * job.dead_after,
    )

    def settled(status):
        in_barrier = [trainer["in_barrier"] for trainer in status["trainers"]]
        sent = sum(server["bytes_out"] for server in status["servers"])
        return in_barrier == [False, False, True] and status["step"] == 3 and sent >= 11 * 2 * size

    status = job.status_when(cluster.address, settled, "three steps and a barrier")
    assert status["state"] == "running"
    assert not status["failure"]
    assert [tensor["name"] for tensor in status["tensors"]] == ["w"]
    assert_mentions(status["tensors"][0]["declaration"], "bf16", f"[8, {CHUNK}]", "adam", "lr=0.5")
    assert [(t["rank"], t["pid"], t["host"], t["transport"]) for t in status["trainers"]] == [
        (rank, trainer.pid, socket.gethostname(), job.transport)
        for rank, trainer in enumerate(cluster.trainers)
    ]
    assert {server["pid"] for server in status["servers"]} == {s.pid for s in cluster.servers}
    assert sum(server["bytes_in"] for server in status["servers"]) >= 9 * 2 * size
    assert all(server["updates"] and server["model_bytes"] for server in status["servers"])

    text = job.gradwire("status", coordinator=cluster.address).wait().stdout
    assert_mentions(text, "running", *(member.pid for member in cluster.servers + cluster.trainers))
    job.release("seen")
    cluster.wait()


@pytest.mark.tcp_only
def test_status_survives_awkward_tensor_names(job):
    declarations = [f"declare t name={quote(name, safe='')}" for name in AWKWARD_NAMES]
    run = job.run(";".join(["connect", *declarations, "say declared; await seen; close"]))
    run.said("declared", count=3)
    tensors = job.status(run.address)["tensors"]
    assert sorted(tensor["name"] for tensor in tensors) == sorted(AWKWARD_NAMES)

    text = job.gradwire("status", coordinator=run.address).wait().stdout
    assert_mentions(text, "%s%n%x", "poids/é 重み 🙂")
    assert not set(text + run.log) & set("\x1b\x07")
    assert "line\nbreak" not in text
    job.release("seen")
    run.wait()
