"""Starting and ending a job."""

import os
import re
import signal
import socket
import struct
import time

import pytest
from harness import assert_mentions, eventually, free_port
from harness.frames import dial, is_dropped
from harness.reference import assert_same, descend, pattern

TRAIN = "connect; declare w; init w; repeat 3; exchange w; end; dump w; close"


def assert_trained(trainers):
    for trainer in trainers:
        assert_same(trainer.wait().values("w"), -9)


@pytest.mark.parametrize("servers", [1, 2, 3, 8])
def test_a_tiny_model_is_the_same_on_any_number_of_servers(job, servers):
    cluster = job.start(
        """
        connect; declare weight shape=13x1; declare bias shape=1 seed=1; init weight; init bias
        repeat 4; exchange weight grad=vary; exchange bias grad=vary; end
        dump weight; dump bias; await checked; close
        """,
        servers=servers,
        embedded=True,
    )
    for trainer in cluster.trainers:
        assert_same(trainer.values("weight"), descend(13, 4))
        assert_same(trainer.values("bias"), descend(1, 4, seed=1))
    assert all(server.running for server in cluster.servers)
    job.release("checked")
    cluster.wait()


def test_early_trainers_and_early_servers_say_what_they_wait_for(job):
    absent = f"127.0.0.1:{free_port()}"
    early_trainers = [job.trainer(absent, rank, TRAIN) for rank in range(3)]
    early = job.start(TRAIN, ranks=[], embedded=True, dead_after=job.dead_after)
    for trainer in early_trainers:
        trainer.wait_for(f"waiting for the coordinator at {absent}")
    early.coordinator.wait_for(r"waiting for .*rank 0")

    # Longer than dead_after and, once, than every handshake's time limit.
    time.sleep(job.dead_after if job.setup.slowness > 1 else 14)

    late_servers = [job.server(absent), job.coordinator(listen=absent, role="server")]
    late_trainers = [job.trainer(early.address, rank, TRAIN) for rank in range(3)]
    assert_trained(early_trainers + late_trainers)
    for server in early.servers + late_servers:
        server.wait()


def test_everyone_names_the_trainer_that_never_starts(job):
    address = f"127.0.0.1:{free_port()}"
    trainers = [job.trainer(address, rank, "connect expect=TIMEOUT|JOB") for rank in (0, 2)]
    server = job.server(address)
    for member in (*trainers, server):
        member.wait_for("waiting for the coordinator")
    first = job.coordinator(listen=address, role="server", join_timeout=3 * job.dead_after)

    for trainer in trainers:
        text = trainer.wait().error().text
        assert_mentions(text, "rank 1", "join_timeout")
        assert not re.search("rank [02]", text)
    for member in (first, server):
        member.wait(1).wait_for("error: .*rank 1")


@pytest.mark.tcp_only
def test_a_trainer_with_no_coordinator_gives_up_and_names_the_address(job):
    address = f"127.0.0.1:{free_port()}"
    trainer = job.trainer(address, 0, "connect expect=TIMEOUT", join_timeout="300ms").wait()
    assert_mentions(trainer.error().text, address, "join_timeout", "refused")


@pytest.mark.time_limit(300)
def test_the_same_job_runs_again_and_again_on_one_port(job):
    address = f"127.0.0.1:{free_port()}"
    segments = set(os.listdir("/dev/shm"))
    for _ in range(job.size(10 if job.setup.sanitize else 50, rdma=3)):
        cluster = job.start(TRAIN, listen=address, embedded=True).wait()
        assert_trained(cluster.trainers)
        assert not job.living()
    assert not [name for name in set(os.listdir("/dev/shm")) - segments if "gradwire" in name]


@pytest.mark.tcp_only
@pytest.mark.parametrize("role", ["server", "coordinator", "run"])
def test_a_taken_port_is_named_with_the_cause(job, role):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        if role == "run":
            process = job.run(TRAIN, listen=address)
        else:
            process = job.coordinator(listen=address, role=role)
        assert_mentions(process.wait(1).log, address, "already in use")
    assert not job.living()


def test_strays_are_dropped_during_start_up(job):
    cluster = job.start(TRAIN, ranks=[], embedded=True)
    silent = []
    for server in cluster.servers:
        silent.append(dial(server.address, job.timeout))
        with dial(server.address, job.timeout) as reset:
            reset.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with dial(server.address, job.timeout) as browser:
            browser.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert is_dropped(browser)

    assert_trained([job.trainer(cluster.address, rank, TRAIN) for rank in range(3)])
    cluster.wait()
    for stray in silent:
        stray.close()


@pytest.mark.tcp_only
@pytest.mark.unsanitized
def test_a_silent_stray_is_dropped_in_the_end(job):
    coordinator = job.coordinator()
    with dial(coordinator.address, job.timeout) as silent:
        assert is_dropped(silent)
    assert coordinator.running


@pytest.mark.tcp_only
def test_a_hundred_trainers_run_under_a_soft_limit_of_256_files(job):
    run = job.train(
        "connect; declare w; init w; repeat 2; exchange w grad=1,5; end; dump w file=0; close",
        trainers=100,
        engines=3,
        wrap=["prlimit", "--nofile=256:"],
    )
    assert sorted((dump.rank, dump.min, dump.max) for dump in run.reports("dump")) == [
        (rank, "-6", "-6") for rank in range(100)
    ]


@pytest.mark.tcp_only
def test_a_hard_limit_on_files_is_reported_at_the_start_with_the_need(job):
    run = job.run(TRAIN, trainers=100, wrap=["prlimit", "--nofile=64:64"]).wait(1)
    assert int(run.wait_for(r"needs (\d+) open files.*64.*ulimit -n")[1]) > 100
    assert not run.reports("connected")


@pytest.mark.parametrize(
    ("number", "to_group"),
    [(signal.SIGINT, True), (signal.SIGTERM, False), (signal.SIGKILL, False)],
    ids=["ctrl_c", "sigterm", "sigkill"],
)
def test_a_signal_to_the_launcher_ends_every_child(job, number, to_group):
    run = job.run("""
        ignore TERM rank=2; ignore INT rank=2
        connect; declare w; init w; exchange w; say training
        repeat 1000000000 rank=0|1; exchange w expect=any; end
        await the_end
    """)
    run.said("training", count=3)
    assert len(job.living()) == 6
    (os.killpg if to_group else os.kill)(run.pid, number)
    eventually(lambda: not job.living(), "every child to go", job.timeout)
    assert run.wait(None).popen.returncode != 0


@pytest.mark.tcp_only
def test_the_launcher_ends_what_its_trainers_started(job):
    script = "connect; system 'sleep 600 &'; say started; await the_end"
    run = job.run(script, servers=1, trainers=1)
    run.said("started")
    run.signal(signal.SIGTERM)
    run.wait(None)
    eventually(lambda: not job.living(), "the trainer's child to go", job.timeout)


@pytest.mark.tcp_only
def test_the_launcher_gives_trainers_its_own_and_torchruns_variables(job):
    names = ["GW_RANK", "GW_TRAINERS", "RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"]
    names += ["MASTER_PORT", "GW_COORDINATOR", "GW_TOKEN"]
    script = "".join(f"getenv {name}; " for name in names) + "connect; close"
    run = job.train(script, env={"GW_TOKEN": None})
    for rank in range(3):
        found = dict(report.text.split("=") for report in run.reports("variable", rank=rank))
        assert found["GW_RANK"] == found["RANK"] == found["LOCAL_RANK"] == str(rank)
        assert found["GW_TRAINERS"] == found["WORLD_SIZE"] == "3"
        assert found["MASTER_ADDR"] and found["MASTER_PORT"].isdigit()
        assert found["GW_COORDINATOR"].endswith(run.address.rpartition(":")[2])
        assert len(found["GW_TOKEN"]) >= 16
        assert run.report("connected", rank=rank).trainers == 3


@pytest.mark.tcp_only
def test_a_command_that_does_not_exist_fails_the_launch(job):
    assert_mentions(job.run(["./no-such-trainer"]).wait(1).log, "no-such-trainer", "No such file")
    assert not job.living()


@pytest.mark.tcp_only
def test_a_settings_string_beats_the_environment_which_beats_a_launchers_rank(job):
    cluster = job.start("", ranks=[])
    trainers = [
        job.trainer(cluster.address, 2, "connect 'rank=0'; close", env={"RANK": 1}),
        job.trainer(cluster.address, 1, "connect; close", env={"RANK": 2}),
        job.trainer(cluster.address, None, "connect; close", env={"SLURM_PROCID": 2}),
    ]
    assert [trainer.wait().report("connected").rank for trainer in trainers] == [0, 1, 2]
    cluster.wait()


@pytest.mark.tcp_only
def test_a_rank_beyond_the_job_is_refused(job):
    cluster = job.start("await refused;" + TRAIN)
    stranger = job.trainer(cluster.address, 3, "connect expect=REFUSED|INVALID").wait()
    assert_mentions(stranger.error().text, "rank 3")
    job.release("refused")
    assert_trained(cluster.wait().trainers)


def test_lingering_servers_keep_the_model_for_the_next_trainers(job):
    script = """
        connect; declare w shape=1000; init w values=vary
        repeat 2; exchange w grad=vary; end
        dump w; close
    """
    cluster = job.start(script, ranks=[], linger=True)
    for steps in (2, 4):
        for trainer in [job.trainer(cluster.address, rank, script) for rank in range(3)]:
            assert trainer.wait().step("w") == steps
            assert_same(trainer.values("w"), descend(1000, steps, start=pattern("vary", 1000)))
    assert all(process.running for process in (cluster.coordinator, *cluster.servers))


@pytest.mark.tcp_only
def test_a_trainer_that_is_relaunched_before_the_start_takes_its_rank(job):
    script = "connect; declare w shape=13; init w; exchange w; dump w; close"
    cluster = job.start(script, ranks=[0], dead_after=2 * job.dead_after)
    job.status_when(cluster.address, lambda s: s["trainers"][0]["state"] == "live", "rank 0")
    first = cluster.trainers[0]
    job.kill(first.pid, signal.SIGSTOP)
    second = job.trainer(cluster.address, 0, script)
    cluster.coordinator.wait_for("a new process takes its rank")
    for trainer in [second, *(job.trainer(cluster.address, rank, script) for rank in (1, 2))]:
        assert_same(trainer.wait().values("w"), -3)
