"""What gradwire prints and names: whoever reads it may pause, and users' text stays text."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from urllib.parse import quote

import pytest
from harness import assert_mentions, free_port
from harness.hosts import Host
from harness.process import eventually

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

# ---- A reader that pauses ----


@pytest.fixture
def full_pipe(job):
    """The reading end of the named pipe `log`, which has no room left."""
    os.mkfifo(job.directory / "log")
    reader = os.open(job.directory / "log", os.O_RDONLY | os.O_NONBLOCK)
    writer = os.open(job.directory / "log", os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.close(writer)
    os.set_blocking(reader, True)
    with open(reader) as pipe:
        yield pipe


TO_THE_PIPE = ["sh", "-c", 'exec "$@" 2>log', "sh"]


@pytest.mark.also_tsan
def test_a_job_trains_and_saves_while_its_log_is_not_read(job, full_pipe):
    script = "connect; declare w; init w; repeat 20; exchange w; end; release trained; close"
    run = job.run(
        script,
        checkpoint_dir="saves",
        checkpoint_every=10,
        log_level="debug",
        timeline="timeline",
        wrap=TO_THE_PIPE,
    )
    run.until((job.directory / "trained").exists, "twenty steps")
    run.until(lambda: list(job.directory.glob("saves/*20*/manifest.json")), "the checkpoint")
    log = full_pipe.read()
    run.wait()
    assert_mentions(log, "started rank 2", "gradwire server 1: ", "finished")
    assert not re.search("error|warning", log)


def test_the_command_keeps_its_last_lines_for_the_reader(job, full_pipe):
    run = job.run("connect; abort 'out of data'", servers=1, trainers=1, wrap=TO_THE_PIPE)
    eventually(lambda: len(job.living()) > 1, "the children to start", job.timeout)
    run.until(lambda: job.living() == [run.pid], "the children's end")
    assert "out of data" in full_pipe.read()
    run.wait(1)


def test_a_signal_ends_the_wait_for_the_reader(job, full_pipe):
    address = f"127.0.0.1:{free_port()}"
    coordinator = job.coordinator(1, 1, listen=address, wrap=TO_THE_PIPE)
    job.server(address)
    job.trainer(address, 0, "connect; close").wait()

    def ended():
        coordinator.signal(signal.SIGTERM)
        return not coordinator.running

    eventually(ended, "the coordinator's exit", job.timeout)
    assert coordinator.popen.returncode >= 0


# ---- Names and paths ----

HARMFUL = "\x1b\x07\r\x9b\u202e"
HOST = b"../a b\n\x1b[2J'$(x)\xff"
NAME = "it's\n\x1b[2J\x07\r\x9b\u202e$(x)"


def on_host(name):
    rename = (
        f"import os, socket, sys; socket.sethostname({name!r}); os.execv(sys.argv[1], sys.argv[1:])"
    )
    return ["unshare", "--map-root-user", "--uts", sys.executable, "-c", rename]


def assert_is_text(process):
    for path in (process.log_path, process.stdout_path):
        text = re.sub(rb"(?m)^report: .*\n", b"", path.read_bytes()).decode()
        assert not set(text) & set(HARMFUL), text
        assert "\n\\x1b" not in text


@pytest.mark.parametrize(
    ("host", "file"),
    [
        (b"node-1.example", "node-1.example.json"),
        (b"../x", "%2E.%2Fx.json"),
        (b"-a b%\n\x1b\xff", "%2Da%20b%25%0A%1B%FF.json"),
        (b"", "unknown.json"),
    ],
)
def test_the_timeline_stays_in_its_directory_whatever_the_host_is_called(job, host, file):
    job.train("connect; close", servers=1, trainers=1, timeline="timeline", wrap=on_host(host))
    assert [path.name for path in job.directory.glob("*.json")] == []
    assert os.listdir(job.directory / "timeline") == [file]


def test_tasks_find_each_other_whatever_their_hosts_are_called(job):
    here = Host(job, "here")
    there = Host(job, "there", beside=here)
    here.link(there, "eth0", "10.9.0.1/24", "10.9.0.2/24")
    slurm = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
    tasks = [
        job.gradwire(
            "run",
            command=job.command("connect; barrier; close"),
            env=slurm | {"SLURM_PROCID": task, "SLURMD_NODENAME": f'node "{task}" \'s '},
            wrap=[*host.wrap, *on_host(HOST + bytes([48 + task]))],
        )
        for task, host in enumerate((here, there))
    ]
    for task in tasks:
        assert_is_text(task.wait())


def test_no_command_lets_a_name_or_a_path_steer_the_terminal(job):
    directory = NAME + os.fsdecode(b"\xff")
    run = job.run(
        f"""
        connect; declare w name={quote(NAME, safe="")}; init w; exchange w
        say trained; await seen; close
        """,
        servers=1,
        trainers=1,
        wrap=on_host(HOST),
    )
    run.said("trained")
    at = f"--coordinator={run.address}"
    for status, *words in [
        (0, "checkpoint", "save", at, directory),
        (0, "checkpoint", "inspect", directory),
        (0, "checkpoint", "inspect", "--json", directory),
        (0, "checkpoint", "verify", directory),
        (0, "checkpoint", "export", directory, f"{directory}.safetensors"),
        (1, "checkpoint", "verify", f"{directory}/none"),
        (0, "status", at),
        (0, "status", "--json", at),
        (None, "scale", at, "--drain", directory),
        (2, directory),
        (2, "run", f"--{directory}"),
        (2, "perf", "step", directory),
    ]:
        assert_is_text(job.gradwire(*words).wait(status))
    assert_is_text(job.gradwire("doctor", at, restore=directory, wrap=on_host(HOST)).wait(None))
    assert [tensor["name"] for tensor in job.status(run.address)["tensors"]] == [NAME]

    watch = job.gradwire("status", "--watch", "--json", at)
    watch.until(lambda: "\n" in watch.stdout, "a frame")
    assert json.loads(watch.stdout.splitlines()[0])["tensors"][0]["name"] == NAME
    job.release("seen")
    assert_is_text(run.wait())
    assert_is_text(watch.wait(None))


@pytest.mark.parametrize("name", ["plain", "ada's $(x) `y` ~ *", NAME + os.fsdecode(b"\xff\\")])
def test_a_command_that_is_printed_can_be_pasted(job, name):
    (job.directory / name).write_text(job.token)
    run = job.run(
        "connect; say joined; await seen; close",
        servers=1,
        trainers=1,
        max_trainers=2,
        token_file=name,
        env={"GW_TOKEN": None},
    )
    run.said("joined")
    pasted = run.wait_for(r"to see this job: (.*)\n")[1]
    path = f"{job.setup.build / 'bin'}:{os.environ['PATH']}"
    shown = subprocess.run(["bash", "-c", pasted], env={"PATH": path}, capture_output=True)
    assert b"running" in shown.stdout, shown.stderr
    job.release("seen")
    assert_is_text(run.wait())


def test_the_advice_to_restore_quotes_its_path(job):
    script = "connect; declare w; init w; checkpoint; say saved; await never"
    cluster = job.start(script, 1, 1, checkpoint_dir="my saves", dead_after=job.dead_after)
    cluster.trainers[0].said("saved")
    cluster.servers[0].signal(signal.SIGKILL)
    advice = cluster.coordinator.wait_for(r"with (--restore .*)\n")[1]
    assert shlex.split(advice) == ["--restore", *map(str, job.directory.glob("my saves/step-*"))]
