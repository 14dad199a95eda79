"""With etcd, a server takes the coordinator's place."""

import json
import signal
import socket
from pathlib import Path

import pytest
from harness import assert_mentions, eventually, free_port
from harness.etcd import encode
from harness.reference import CHUNK, assert_same, descend

SIZE = 2 * CHUNK + 5
STEPS = 9
# Between `ready` and `stepped` it needs no coordinator, and after that it needs one for everything.
TRAIN = f"""
    connect; declare w shape={SIZE}; init w
    repeat 3; exchange w grad=noise; end; barrier
    say ready; await go
    repeat 3; exchange w grad=noise; end; say stepped
    declare late shape=7; init late; exchange late; all_reduce 1,2,6
    checkpoint saved rank=0; barrier
    repeat 3; exchange w grad=noise; end
    say done; await finish; dump w; dump late; close
"""
TOOK_OVER = "has taken over as the coordinator"


def start(job, script=TRAIN, **settings):
    settings.setdefault("dead_after", 4 * job.dead_after)
    cluster = job.start(script, deterministic=True, **settings)
    for trainer in cluster.trainers:
        trainer.said("ready")
    return cluster


def everyone_said(cluster, text):
    for trainer in cluster.trainers:
        trainer.said(text)


def assert_undisturbed(job, cluster):
    job.release("finish")
    for trainer in cluster.trainers:
        assert_same(trainer.wait().values("w"), descend(SIZE, STEPS, name="noise"))
        assert_same(trainer.values("late"), -3)
        assert [report.text for report in trainer.reports("reduced")] == ["9"]
    for server in cluster.servers:
        server.wait()
    assert [path.name for path in (job.directory / "saved").iterdir()] == ["step-0000000006"]


@pytest.mark.also_tsan
def test_a_run_keeps_its_bits_when_the_coordinator_is_killed(job, etcd):
    cluster = start(job, etcd=f"http://127.0.0.1:{free_port()},{etcd.url}/")
    assert etcd.coordinator() == cluster.address
    assert not any(job.token.encode() in value for value in etcd.contents().values())
    cluster.coordinator.signal(signal.SIGKILL)
    job.release("go")
    everyone_said(cluster, "done")
    assert etcd.coordinator() in [server.address for server in cluster.servers]
    for server in cluster.servers:
        assert job.status(server.address)["tensor_count"] == 2
    assert_undisturbed(job, cluster)
    assert not etcd.contents()
    eventually(lambda: "leases" not in etcd.call("lease/leases"), "no lease", job.timeout)


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_tls_to_an_etcd_that_has_none_gets_advice(job, etcd):
    refused = job.coordinator(etcd=etcd.url.replace("http", "https"), join_timeout=0.1)
    assert_mentions(refused.wait(1).log, "if it has no TLS, use http://")


@pytest.mark.also_tsan
def test_a_paused_coordinator_that_wakes_changes_nothing(job, etcd):
    cluster = start(job, etcd=etcd.url)
    cluster.coordinator.signal(signal.SIGSTOP)
    job.release("go")  # so that its sockets are full of requests
    everyone_said(cluster, "done")
    view = job.status(etcd.coordinator())["view"]
    cluster.coordinator.signal(signal.SIGCONT)
    cluster.coordinator.wait_for("no longer the coordinator(.|\n)*standing by")
    assert job.status(cluster.address)["view"] == view
    assert_undisturbed(job, cluster)
    assert_mentions(cluster.coordinator.wait(1).log, "did not see the job through")


def test_with_replicas_a_run_keeps_its_bits_when_the_hosting_server_is_killed(job, etcd):
    cluster = start(job, servers=3, embedded=True, etcd=etcd.url, replicas=2)
    cluster.servers.pop(0).signal(signal.SIGKILL)
    job.release("go")
    assert_undisturbed(job, cluster)
    assert not etcd.contents()


@pytest.mark.tcp_only
def test_the_death_of_the_hosting_server_is_the_first_cause(job, etcd):
    cluster = start(job, servers=3, embedded=True, etcd=etcd.url)
    host, *others = cluster.servers
    host.signal(signal.SIGKILL)
    job.release("go")
    causes = {trainer.error().text for trainer in cluster.trainers}
    assert len(causes) == 1
    assert_mentions(*causes, "server 0 (", f"pid {host.pid})", "it hosted the coordinator")
    for server in others:
        assert_mentions(server.wait(1).log, "the job failed: server 0 (")
    assert not etcd.contents()


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_steps_go_on_through_an_outage_of_etcd_and_the_rest_waits(job, etcd):
    cluster = start(job, embedded=True, etcd=etcd.url)
    etcd.stop()
    cluster.coordinator.wait_for("no longer the coordinator: cannot reach etcd")
    job.release("go")
    everyone_said(cluster, "stepped")
    assert not any(trainer.reports("reduced") for trainer in cluster.trainers)
    etcd.start()
    assert_undisturbed(job, cluster)


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_trainers_return_to_a_lone_server_that_they_were_never_given(job, etcd):
    script = "connect; say ready; await go; barrier; say moved; await finish; barrier; close"
    cluster = start(job, script, servers=1, etcd=etcd.url)
    cluster.coordinator.signal(signal.SIGKILL)
    job.release("go")
    everyone_said(cluster, "moved")
    etcd.stop()
    cluster.servers[0].wait_for("no longer the coordinator")
    etcd.start()
    job.release("finish")
    for process in (*cluster.trainers, *cluster.servers):
        process.wait()


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_members_give_up_in_the_end_and_say_why(job, etcd):
    wait = 4 * job.dead_after
    cluster = start(job, etcd=etcd.url, dead_after=wait / 2, coordinator_wait=wait)
    etcd.stop()
    job.release("go")
    for trainer in cluster.trainers:
        assert_mentions(trainer.error().text, f"coordinator_wait={wait}s", "cannot reach etcd")
    for process in (*cluster.servers, cluster.coordinator):
        assert_mentions(process.wait(1).log, "coordinator_wait", "cannot reach etcd")


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_save_that_is_under_way_is_made_once(job, etcd):
    coordinator = job.coordinator(1, 1, etcd=etcd.url, dead_after=4 * job.dead_after)
    server = job.server(coordinator.address, faults="checkpoint_delay=300ms")
    script = f"connect; declare w shape={SIZE}; init w; exchange w; say ready; await go; close"
    trainer = job.trainer(
        server.until(lambda: "using" in server.log and server.address, "it"), 0, script
    )
    trainer.said("ready")
    saved = job.directory / "saved"
    saver = job.gradwire("checkpoint", "save", saved, coordinator=coordinator.address)
    eventually(lambda: list(saved.glob(".*/*")), "an engine to start writing", job.timeout)
    coordinator.signal(signal.SIGKILL)
    assert [Path(saver.wait().stdout.strip())] == list(saved.iterdir())
    assert json.loads(next(saved.glob("*/*.json")).read_text())["step"] == 1
    job.release("go")
    trainer.wait()
    server.wait()


@pytest.mark.tcp_only
@pytest.mark.no_shm
@pytest.mark.unsanitized
def test_a_state_larger_than_a_request_moves_while_another_job_shares_etcd(job, etcd):
    settings = {"servers": 1, "trainers": 1, "etcd": etcd.url, "dead_after": 4 * job.dead_after}
    other = start(job, "connect; say ready; await finish; barrier; close", **settings)
    its_keys = {key.rsplit("/")[2] for key in etcd.contents()}
    big = job.start([job.program("many_tensors")], **settings)
    big.trainers[0].wait_for("declared")
    big.coordinator.signal(signal.SIGKILL)
    big.servers[0].wait_for(TOOK_OVER)
    assert job.status(big.servers[0].address)["tensor_count"] == 2000
    job.release("go")
    big.trainers[0].wait()
    big.servers[0].wait()
    assert {key.rsplit("/")[2] for key in etcd.contents()} == its_keys
    job.release("finish")
    for process in (*other.trainers, *other.servers):
        process.wait()


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_damaged_state_ends_the_job_with_its_name(job, etcd):
    wait = 6 * job.dead_after
    cluster = start(job, etcd=etcd.url, dead_after=2 * job.dead_after, coordinator_wait=wait)
    cluster.coordinator.signal(signal.SIGKILL)
    key, value = max((key, value) for key, value in etcd.contents().items() if "/state/" in key)
    etcd.call("kv/put", key=encode(key), value=encode(value[:-1]))
    job.release("go")
    assert_mentions(cluster.trainers[0].error().text, "cannot recover the job", f"{key} is damaged")


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_tls_and_a_password_are_needed_and_never_stored(job, secure_etcd):
    etcd, credentials = secure_etcd, secure_etcd.credentials
    (job.directory / "password").write_text(etcd.PASSWORD + "\n")
    job.settings |= credentials
    for wrong, words in (
        ({"etcd_password": "guess"}, ["authentication failed", "check etcd_user"]),
        ({"etcd_password": None, "etcd_user": None}, ["set etcd_user"]),
        ({"etcd_ca": None}, ["check etcd_ca"]),
        ({"etcd_cert": None, "etcd_key": None}, ["cannot ", " etcd at 127.0.0.1"]),
        ({"etcd_prefix": "/theirs"}, ["permission denied", "etcd_prefix"]),
    ):
        env = {f"GW_{name.upper()}": value for name, value in wrong.items()}
        refused = job.coordinator(etcd=etcd.url, env=env, join_timeout=job.dead_after).wait(1)
        assert_mentions(refused.log, *words)
    plain = {f"GW_{name.upper()}": None for name in credentials}
    refused = job.coordinator(etcd=etcd.url.replace("https", "http"), env=plain, join_timeout=0.1)
    assert_mentions(refused.wait(1).log, "https://")
    joiner = job.server(
        f"127.0.0.1:{free_port()}", etcd=etcd.url, env={"GW_ETCD_PASSWORD": "guess"}
    )
    assert_mentions(joiner.wait(1).log, "authentication failed")

    job.settings |= {"etcd_password": None, "etcd_password_file": "password"}
    cluster = start(job, etcd=etcd.url)
    assert not any(etcd.PASSWORD.encode() in value for value in etcd.contents().values())
    cluster.coordinator.signal(signal.SIGKILL)
    etcd.stop()  # which also forgets its tokens
    etcd.start()
    job.release("go")
    assert_undisturbed(job, cluster)
    assert not etcd.contents()


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_silent_first_member_of_etcd_costs_no_term(job, secure_etcd):
    job.settings |= secure_etcd.credentials
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = f"https://127.0.0.1:{silent.getsockname()[1]},{secure_etcd.url}"
        cluster = start(job, servers=1, etcd=urls, dead_after=8 * job.dead_after)
        job.release("go")
        assert_undisturbed(job, cluster)
    assert_mentions(cluster.coordinator.wait().log, f"with a lease of {4 * job.dead_after}s")
    assert TOOK_OVER not in cluster.coordinator.log


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_what_cannot_work_is_refused_by_name(job):
    url = f"http://127.0.0.1:{free_port()}"
    for settings, words in (
        ({"etcd": url, "mode": "rounds"}, "mode=rounds cannot go with etcd"),
        ({"state_dir": "s", "mode": "rounds"}, "mode=rounds cannot go with state_dir"),
        ({"etcd": url, "state_dir": "s"}, "etcd cannot go with state_dir"),
        ({"state_dir": "s", "role": "server"}, "state_dir is for `gradwire coordinator`"),
        ({"coordinator_wait": "1min"}, "needs etcd or state_dir"),
        ({"etcd": url, "coordinator_wait": "1s"}, "at least twice dead_after"),
        ({"etcd": "ftp://127.0.0.1"}, "is not a URL"),
        ({"etcd": "http://me:secret@127.0.0.1"}, "cannot hold a user or a password"),
        ({"etcd": url, "etcd_password": "secret"}, "set GW_ETCD_PASSWORD"),
        ({"etcd": url, "etcd_user": "me"}, "needs both etcd_user and a password"),
        ({"etcd": url, "etcd_ca": "ca.pem"}, "does not start with https://"),
    ):
        log = job.coordinator(**settings).wait(2).log
        assert_mentions(log, words)
        assert "secret" not in log
    assert_mentions(job.run("connect", etcd=url).wait(2).log, "etcd cannot go with run")
    absent = job.coordinator(etcd=url, join_timeout="0.1s").wait(1)
    assert_mentions(absent.log, "cannot reach etcd at", url.removeprefix("http://"))
    line = [job.program("gradwire_without_http"), "server", "--servers=1", "--trainers=1"]
    bare = job.spawn("bare", [*line, "--listen=127.0.0.1:0", f"--etcd={url}"]).wait(2)
    assert_mentions(bare.log, "built without libcurl")


@pytest.mark.tcp_only
@pytest.mark.no_shm
def test_a_server_and_a_trainer_that_join_in_an_outage_of_etcd_get_in_after_it(job, etcd):
    script = "connect; say ready; await finish; close"
    cluster = start(job, script, embedded=True, etcd=etcd.url, max_trainers=4)
    etcd.stop()
    cluster.servers.append(job.server(cluster.address))
    cluster.coordinator.wait_for("server 2 .* has joined")
    cluster.trainers.append(newcomer := job.trainer(cluster.address, 3, script, log_level="debug"))
    # Each in turn is asked for the coordinator, and the new server has not been let in.
    eventually(lambda: newcomer.log.count("redialling") > 6, "a round of dials", job.timeout)
    etcd.start()
    newcomer.said("ready")
    job.release("finish")
    cluster.wait()
