"""The limits of docs/security.md: memory, connections, and where checkpoints may go."""

import contextlib
import re
import resource
import select
import struct

import pytest
from harness import assert_mentions
from harness import frames as f
from harness.hosts import Host
from harness.reference import assert_same

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

MIB = 2**20
SMALL = "declare small shape=100; init small; exchange small; dump small"


def declare(name, mib, expect="OK"):
    return f"declare {name} shape={mib * MIB // 4} expect={expect}"


def refusal(job, fitting, too_much, servers=1, **options):
    """Declares one tensor of each size, in MiB, and goes on training. Returns the error."""
    script = f"connect; {declare('a', fitting)}; {declare('b', too_much, 'LIMIT')}; {SMALL}; close"
    run = job.train(script, servers=servers, trainers=1, **options)
    assert_same(run.values("small"), -1)
    return run.error().text


def host_with(job, files):
    """A host whose kernel seems to report these."""
    host = Host(job, "small")
    commands = ["mount -t tmpfs tmpfs /sys/fs/cgroup", "mkdir /sys/fs/cgroup/memory"]
    (job.directory / "meminfo").write_text(files.pop("meminfo", "MemAvailable: 99999999 kB\n"))
    commands += ["mount --bind meminfo /proc/meminfo"]
    commands += [f"echo '{text}' >/sys/fs/cgroup/{name}" for name, text in files.items()]
    host.shell("; ".join(commands))
    return host


def test_max_memory_counts_earlier_tensors_and_optimizer_state(job):
    text = refusal(job, 20, 20, max_memory="32MiB", engines=2)
    assert re.search(r"'b': the server would hold 4\d(\.\d+)? MiB, and has max_memory=32 MiB", text)
    adam = f"{declare('c', 12, 'LIMIT')} settings=rule=adam"
    again = f"{declare('a', 20)}; drop a; {declare('b', 20)}"
    job.train(f"connect; {adam}; {again}; close", servers=1, trainers=1, max_memory="32MiB")


def test_only_what_is_available_on_the_host_counts_and_untouched_tensors_take_from_it(job):
    host = host_with(job, {"meminfo": "MemTotal: 67108864 kB\nMemAvailable: 204800 kB\n"})
    text = refusal(job, 120, 120, wrap=host.wrap)
    assert_mentions(text, "would hold 24", "200 MiB is available on its host", "64 GiB")


def test_servers_on_one_host_share_what_is_available(job):
    host = host_with(job, {"meminfo": "MemTotal: 67108864 kB\nMemAvailable: 204800 kB\n"})
    assert_mentions(refusal(job, 60, 200, servers=2, wrap=host.wrap), "available to 2 servers")


CGROUPS = {
    "v1": {
        "memory/memory.limit_in_bytes": 1024 * MIB,
        "memory/memory.usage_in_bytes": 1000 * MIB,
        "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {176 * MIB}",
    },
    "v2": {
        "memory.max": 1024 * MIB,
        "memory.current": 1000 * MIB,
        "memory.stat": f"inactive_file {76 * MIB}\nactive_file {100 * MIB}",
    },
}


@pytest.mark.parametrize("version", CGROUPS)
def test_a_cgroup_leaves_its_limit_less_what_is_used_and_cannot_be_dropped(job, version):
    text = refusal(job, 120, 120, wrap=host_with(job, dict(CGROUPS[version])).wrap)
    assert_mentions(text, "200 MiB is available in the cgroup", "limit is 1 GiB")


@pytest.mark.unsanitized
def test_the_limit_on_address_space_counts(job):
    server = job.coordinator(1, 1, role="server", wrap=["prlimit", f"--as={1024 * MIB}"])
    script = f"connect; {declare('b', 1024, 'LIMIT')}; {declare('a', 64)}; {SMALL}; close"
    trainer = job.trainer(server.address, 0, script).wait()
    assert_mentions(trainer.error().text, "limited to 1 GiB", "ulimit -v")
    assert_same(trainer.values("small"), -1)


def test_names_shapes_and_reductions_may_reach_their_limits_and_no_more(job):
    job.train(
        f"""
        connect
        declare a name={"n" * 1024}; declare b name={"n" * 1025} expect=LIMIT
        declare c shape={"x".join("1" * 16)}; declare d shape={2**40 + 1} expect=LIMIT
        all_reduce 1 count=4096; all_reduce 1 count=4097 expect=LIMIT
        close
        """,
        trainers=1,
    )


@pytest.fixture
def server(job):
    """Of a job of one trainer, which must still train when the test is over."""
    server = job.coordinator(1, 1, role="server")
    trainer = job.trainer(server.address, 0, f"connect; say in; await the_test; {SMALL}; close")
    trainer.said("in")
    yield server
    job.release("the_test")
    assert_same(trainer.wait().values("small"), -1)
    server.wait()


def closed(connections):
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLRDHUP)
    return len(poll.poll(0))


@pytest.fixture
def many_files():
    """For the test, and for the processes that it starts."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], 2048), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_beyond_1024_handshakes_the_oldest_goes(many_files, job, server):
    def start():
        connection = stack.enter_context(f.dial(server.address, 5))
        connection.sendall(f.hello())
        assert f.receive(connection)[0] == f.CHALLENGE
        return connection

    with contextlib.ExitStack() as stack:
        oldest, *rest = [stack.enter_context(f.dial(server.address, 5)) for _ in range(1023)]
        rest.append(start())
        assert not closed([oldest])
        rest.append(start())
        assert f.is_dropped(oldest)
        assert not closed(rest)
        assert job.status(server.address)["state"] == "running"


@pytest.mark.parametrize(
    ("purpose", "limit"), [(f.CONTROL, 2 + 128), (f.LANE, 2 + 2 + 64)], ids=["operators", "lanes"]
)
def test_idle_connections_that_know_the_token_are_bounded_too(job, server, purpose, limit):
    def greet():
        return stack.enter_context(f.greet(server.address, job.token, purpose, 5))

    with contextlib.ExitStack() as stack:
        oldest, *rest = [greet() for _ in range(limit)]
        assert not closed([oldest])
        rest.append(greet())
        assert f.is_dropped(oldest)
        assert not closed(rest)


def question(length=0):
    return f.frame(f.STATUS, bytes(12) + f.text(b"x" * length))


def test_an_operators_message_has_at_most_1_mib(job, server):
    with f.greet(server.address, job.token, f.CONTROL, 5) as connection:
        connection.sendall(question(MIB - 17))
        assert f.receive(connection)[0] == f.STATUS
        connection.sendall(f.frame(f.STATUS, length=MIB + 1))
        assert f.is_dropped(connection)


def ask_until_dropped(connection, message, most):
    with pytest.raises(ConnectionError):
        for _ in range(most):
            connection.sendall(message)


def test_an_operator_that_asks_and_never_reads_is_dropped(job, server):
    with f.greet(server.address, job.token, f.CONTROL, job.timeout) as connection:
        ask_until_dropped(connection, question() * 1000, 1000)


def test_a_trainer_that_pings_and_never_reads_loses_its_lane(job):
    address = job.coordinator(1, 1, role="server").address
    with f.greet(address, job.token, f.CONTROL, job.timeout) as control:
        control.sendall(f.join(0))
        job_id, *_, incarnation = struct.unpack_from("<4Q3I", f.receive_until(control, f.ADMIT))
        (view,) = struct.unpack_from("<Q", f.receive_until(control, f.VIEW), 12)
        with f.greet(address, job.token, f.LANE, job.timeout) as lane:
            lane.sendall(f.frame(f.OPEN, struct.pack("<4Q2I", job_id, view, 1, 0, 0, incarnation)))
            assert f.receive(lane)[0] == f.OPENED
            ask_until_dropped(lane, f.frame(f.PING) * 100_000, 100)
        assert job.status(address)["state"] == "running"


@pytest.mark.unsanitized
def test_a_trainer_that_acknowledges_nothing_is_evicted(job):
    """Each save is refused, for want of a directory."""
    server = job.coordinator(1, 1, role="server")
    saves = f.frame(f.SAVE, bytes(44) + f.text(b"") + bytes(4)) * 5000
    with f.greet(server.address, job.token, f.CONTROL, job.timeout) as control:
        control.sendall(f.join(0))
        f.receive_until(control, f.VIEW)
        with contextlib.suppress(ConnectionError):
            for _ in range(200):
                control.sendall(saves)
                while select.select([control], [], [], 0)[0] and control.recv(MIB):
                    pass
    server.wait_for("rank 0 .* 64 MiB of answers unacknowledged")


def tree(directory):
    return sorted(directory.rglob("*"))


def test_no_request_saves_or_prunes_outside_checkpoint_root(job):
    allowed, outside = job.directory / "allowed", job.directory / "allowed-not"
    (outside / ".gradwire-staging-0123456789abcdef").mkdir(parents=True)
    (allowed / "real").mkdir(parents=True)
    (allowed / "out").symlink_to(outside)
    (allowed / "dangling").symlink_to(outside / "new")
    (allowed / "in").symlink_to("real")
    (allowed / "real" / ".gradwire-staging-fedcba9876543210").symlink_to(outside)
    (job.directory / "root").symlink_to(allowed)
    before = tree(outside)
    escapes = ["allowed-not", "allowed/../allowed-not/a", "allowed/new/../../allowed-not"]
    escapes += ["allowed/out", "allowed/out/a/b", "allowed/dangling", "allowed/out/..", "."]
    script = [f"connect; {SMALL}", *(f"checkpoint {path} expect=INVALID" for path in escapes)]
    script += [f"checkpoint {path}" for path in ("", "root", "allowed/a/./b", "allowed/in")]
    script += ["say saved; await the_test; close"]
    settings = {"checkpoint_root": "root", "checkpoint_dir": "periodic"}
    run = job.run("\n".join(script), trainers=1, **settings)
    run.said("saved")
    asked = job.gradwire("checkpoint", "save", "allowed/out", coordinator=run.address).wait(1)
    assert_mentions(asked.log, "checkpoint_root=")
    with f.greet(run.address, job.token, f.CONTROL, job.timeout) as operator:
        operator.sendall(f.frame(f.SAVE, bytes(44) + f.text(b"allowed-not") + bytes(4)))
        assert b"checkpoint_root=" in f.receive_until(operator, f.SAVED)
    job.release("the_test")
    assert not run.wait().reports("unexpected")
    assert tree(outside) == before
    saved = {path.parent.relative_to(job.directory) for path in job.directory.rglob("step-*")}
    assert set(map(str, saved)) == {"periodic", "allowed", "allowed/a/b", "allowed/real"}
    assert not (allowed / "new").exists()
