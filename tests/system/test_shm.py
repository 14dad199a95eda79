"""Choosing shm, and gradients that an engine reads in place. Most other files also run over shm."""

import re
import resource
from pathlib import Path

import pytest
from harness import assert_mentions
from harness.hosts import Host
from harness.reference import CHUNK, assert_same, descend

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

SIZE = 5 * CHUNK + 3
ONE_STEP = "connect; declare w; init w; exchange w; dump w; close"


@pytest.fixture(autouse=True)
def automatic(job):
    job.settings.update(transport="auto", shm=True)


def steps(count, memory="alloc", settings="", grad="vary"):
    return f"""
        connect; declare w shape={SIZE} memory={memory} settings='lr=1 {settings}'; init w
        repeat {count}; exchange w grad={grad}; end
        dump w; close
    """


def test_auto_takes_shm_on_one_host_and_tcp_to_another(job):
    here = Host(job, "here")
    there = Host(job, "there", beside=here)
    here.link(there, "eth0", "10.9.0.1/24", "10.9.0.2/24")
    address = job.coordinator(2, 2, listen="10.9.0.1:0", role="server", wrap=here.wrap).address
    job.server(address, listen="10.9.0.1:0", wrap=here.wrap)
    near = job.trainer(address, 0, steps(3), wrap=here.wrap)
    far = job.trainer(address, 1, steps(3), wrap=there.wrap)
    for trainer, words in ((near, "using shm\n"), (far, "using tcp: ")):
        assert_same(trainer.wait().values("w"), descend(SIZE, 3, range(2)))
        assert words in trainer.log
        assert "warning" not in trainer.log


def test_naming_shm_makes_another_host_an_error(job):
    here = Host(job, "here")
    there = Host(job, "there", beside=here)
    here.link(there, "eth0", "10.9.0.1/24", "10.9.0.2/24")
    address = job.coordinator(1, 1, listen="10.9.0.1:0", role="server", wrap=here.wrap).address
    far = job.trainer(address, 0, "connect expect=TRANSPORT", transport="shm", wrap=there.wrap)
    assert_mentions(far.wait().error().text, "transport=shm", "another host")


@pytest.mark.parametrize(
    ("server", "trainer", "words"),
    [("shm", "tcp", "the server has transport=shm"), ("tcp", "shm", "offers no shm")],
)
def test_ends_that_name_different_transports_say_so(job, server, trainer, words):
    address = job.coordinator(1, 1, role="server", transport=server).address
    refused = job.trainer(address, 0, "connect expect=TRANSPORT", transport=trainer)
    assert_mentions(refused.wait().error().text, words)


def test_auto_says_why_shm_did_not_work(job):
    address = job.coordinator(1, 1, role="server").address
    trainer = job.trainer(address, 0, ONE_STEP, wrap=["prlimit", "--fsize=1000000"]).wait()
    assert_same(trainer.values("w"), -1)
    assert_mentions(trainer.log, "warning", "cannot use shm", "File too large", "using tcp")


def leave_address_space(process, mib):
    """Sets the `ulimit -v` of a running process to what it uses, and this much more."""
    used = re.search(r"VmSize:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    limit = (int(used) << 10) + (mib << 20)
    resource.prlimit(process.pid, resource.RLIMIT_AS, (limit, limit))


def run_out_of_address_space(job, side, transport, ending):
    """The gradient and the values of w both lie beyond 64 MiB of their side's shared memory."""
    server = job.coordinator(1, 1, role="server")
    script = f"""
        connect; declare pad shape={16 << 20} memory=alloc
        declare w shape={SIZE} memory=alloc settings=rule=average
        say declared; await limited; {ending}
    """
    trainer = job.trainer(server.address, 0, script, transport=transport)
    trainer.said("declared")
    assert "using shm\n" in trainer.log
    leave_address_space(server if side == "server" else trainer, 24)
    job.release("limited")
    return trainer.wait()


WHO = {"trainer": "this process cannot map", "server": "the other side cannot map"}


@pytest.mark.unsanitized
@pytest.mark.parametrize("side", WHO)
def test_auto_goes_on_over_tcp_when_a_mapping_fails_in_a_step(job, side):
    trainer = run_out_of_address_space(job, side, "auto", "exchange w; exchange w; dump w; close")
    assert_same(trainer.values("w"), 1)
    assert trainer.step("w") == 2
    assert_mentions(trainer.log, "warning: cannot use shm", WHO[side], "ulimit -v", "using tcp")


@pytest.mark.unsanitized
@pytest.mark.parametrize("side", WHO)
def test_naming_shm_makes_a_mapping_that_fails_in_a_step_an_error(job, side):
    trainer = run_out_of_address_space(job, side, "shm", "exchange w expect=TRANSPORT")
    assert_mentions(trainer.error().text, "transport=shm", WHO[side], "ulimit -v")


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("transport", "script"), [("auto", "connect; close"), ("shm", "connect expect=TRANSPORT")]
)
def test_a_server_that_cannot_map_a_new_lane_says_why(job, transport, script):
    server = job.coordinator(1, 1, role="server", linger=True)
    job.trainer(server.address, 0, "connect; close", transport="tcp").wait()
    leave_address_space(server, 2)
    trainer = job.trainer(server.address, 0, script, transport=transport).wait()
    said = trainer.log if transport == "auto" else trainer.error().text
    assert_mentions(said, WHO["server"], "ulimit -v")


@pytest.mark.unsanitized
def test_a_backup_that_cannot_map_its_owners_memory_follows_over_tcp(job):
    """The values of w lie beyond 64 MiB of each server's shared memory."""
    address = job.coordinator(2, 1, replicas=2).address
    servers = [job.server(address) for _ in range(2)]
    script = f"""
        connect; declare pad shape={32 << 20}; declare w shape={SIZE}
        say declared; await limited; init w; exchange w; dump w; close
    """
    trainer = job.trainer(address, 0, script, transport="tcp")
    trainer.said("declared")
    leave_address_space(servers[1], 24)
    job.release("limited")
    assert_same(trainer.wait().values("w"), -1)
    assert_mentions(servers[1].log, "without shm", "ulimit -v")


def test_a_push_from_gw_alloc_memory_sends_no_chunk(job):
    """The fault kills a trainer at its first chunk, and a mean needs no initial values."""
    script = f"""
        connect; declare w shape={SIZE} memory=%s settings=rule=average
        exchange w; dump w; close
    """
    assert_same(job.train(script % "alloc", faults="die_after_chunks=1").values("w"), 3)
    assert "SIGKILL" in job.run(script % "plain", faults="die_after_chunks=1").wait(1).log


@pytest.mark.parametrize("memory", ["alloc", "alloc,plain,alloc", "plain,alloc,plain"])
def test_lent_gradients_are_summed_in_rank_order(job, memory):
    run = job.train(steps(4, memory, "deterministic=true", "noise"))
    assert_same(run.values("w"), descend(SIZE, 4, name="noise"))


@pytest.mark.also_tsan
def test_more_lenders_than_one_sum_takes_count_once_on_lanes_that_break(job):
    run = job.train(steps(8), trainers=20, faults="lane_reset=0.01", log_level="debug")
    assert "redialling" in run.log
    assert_same(run.values("w"), descend(SIZE, 8, range(20)))


@pytest.mark.also_tsan
@pytest.mark.parametrize("ending", ["raise KILL", "abort failed"])
def test_a_lender_that_dies_before_the_step_closes_is_left_out(job, ending):
    run = job.train(
        f"""
        connect; declare w shape={SIZE} memory=alloc; declare v; init w; init v
        exchange w; push w rank=2 async=1; pull v rank=2; {ending} rank=2; exit 1 rank=2
        exchange v; exchange w; dump w; close
        """,
        min_trainers=2,
    )
    assert_same(run.values("w"), -4.5)
