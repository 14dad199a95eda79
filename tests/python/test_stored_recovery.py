"""Stored arrays when trainers, servers and coordinators come and go."""

import signal
import threading

import mixed
import pytest
from by_name import (
    CHUNK_SIZE,
    LARGE,
    SMALL,
    assert_has,
    both_sizes,
    every_type,
    exported,
    floats,
    get,
    noise,
    put,
    start,  # noqa: F401
)
from harness import free_port
from prelude import full, together, when_blocked

# ruff: noqa: F811


class Churn:
    """One rank keeps putting, another checks each put, and both take an array over at times."""

    def __init__(self, writer, reader):
        self.writer, self.reader, self.stop = writer, reader, threading.Event()
        self.turned = threading.Semaphore(0)

    def __enter__(self):
        self.work = when_blocked(self.run)
        self.work.add_done_callback(lambda _: self.turned.release(1000))
        self.turned.acquire()
        return self

    def run(self):
        turn = 0
        while not self.stop.is_set():
            turn += 1
            sizes = {"small": SMALL, "large": LARGE, "varies": SMALL + turn % 3}
            for name, size in sizes.items():
                put(self.writer, name, noise("I16", [size], turn))
                assert get(self.reader, name) == noise("I16", [size], turn)
            put(self.reader, "w", floats(full(turn, LARGE)))
            values = full(0, LARGE)
            self.reader.declare("w", values).drop()
            assert floats(values) == floats(full(turn, LARGE))
            self.turned.release()

    def __exit__(self, *_):
        self.stop.set()
        self.work.result()


def fill(member):
    for name, array in every_type().items():
        put(member, name, array)
    member._stored.alias("tied", "U8.large")
    return every_type() | {"tied": every_type()["U8.large"]}


def test_arrays_outlive_servers_that_have_backups(job, start):
    cluster, writer, reader = start(servers=3, replicas=2, dead_after=2 * job.dead_after)
    arrays = fill(writer)
    for lost, left in [(0, 2), (2, 1)]:
        with Churn(writer, reader):
            cluster.servers[lost].signal(signal.SIGKILL)
            mixed.settled(job, cluster.address, servers=left)
        assert_has(reader, arrays)


def test_arrays_move_to_servers_that_join_and_off_those_that_leave(job, start):
    cluster, writer, reader = start()
    arrays = fill(writer)
    with Churn(writer, reader):
        job.server(cluster.address)
        mixed.settled(job, cluster.address, servers=3)
        for server in cluster.servers:
            job.gradwire("scale", "--drain", server.address, coordinator=cluster.address).wait()
    assert_has(reader, arrays)


def test_arrays_and_calls_under_way_outlive_the_coordinator(job, start):
    settings = {"listen": f"127.0.0.1:{free_port()}", "state_dir": "state"}
    cluster, writer, reader = start(**settings)
    arrays, coordinator = fill(writer), cluster.coordinator
    for _ in range(4):
        with Churn(writer, reader):
            coordinator.signal(signal.SIGKILL)
            coordinator.wait(-signal.SIGKILL)
            coordinator = job.coordinator(2, 2, chunk_size=CHUNK_SIZE, **settings)
    assert_has(reader, arrays)


def with_a_doomed_rank(job, start, trainers, rank, command, chunks):
    """As start(), but `rank` is a process of its own, which dies once it has sent `chunks`."""

    def others(cluster):
        faults = f"die_after_chunks={chunks}"
        cluster.trainers.append(job.trainer(cluster.address, rank, command, faults=faults))
        return [other for other in range(trainers) if other != rank]

    return start(trainers, ranks=others, min_trainers=1, dead_after=2 * job.dead_after)


@both_sizes
@pytest.mark.parametrize("first", [False, True], ids=["again", "first"])
def test_a_put_cut_short_by_a_death_is_neither_read_nor_saved(job, start, script, size, first):
    doomed = script(f"""
        from by_name import noise, put
        job = gradwire.connect()
        await_file("go")
        put(job, "a", noise("F32", [{size}], 1))
    """)
    cluster, survivor = with_a_doomed_rank(job, start, 2, 1, doomed, 1 if size == SMALL else 40)
    arrays = {} if first else {"a": noise("F32", [size])}
    for name, array in arrays.items():
        put(survivor, name, array)
    job.release("go")
    cluster.trainers[0].wait(-signal.SIGKILL)
    assert get(survivor, "a") == arrays.get("a")
    survivor.checkpoint(job.directory / "saved")
    assert exported(job, "saved") == arrays
    survivor.barrier()  # which waits for the eviction

    def only_that_is_held(status):
        held = sum(server["model_bytes"] for server in status["servers"])
        return held < (1.5 if arrays else 0.5) * 4 * LARGE

    job.status_when(cluster.address, only_that_is_held, "the unfinished put to be freed")
    put(survivor, "a", noise("F32", [size], 2))
    assert get(survivor, "a") == noise("F32", [size], 2)


def test_a_takeover_is_completed_by_another_rank_if_its_supplier_dies(job, start, script):
    doomed = script(f"""
        job = gradwire.connect()
        await_file("go")
        job.declare("w", full(0, {LARGE}))
    """)
    cluster, *members = with_a_doomed_rank(job, start, 3, 0, doomed, 40)
    put(members[0], "w", floats(full(7, LARGE)))
    job.release("go")
    cluster.trainers[0].wait(-signal.SIGKILL)
    assert get(members[1], "w") == floats(full(7, LARGE))
    for tensor in together(lambda member: member.declare("w", full(0, LARGE)), members):
        assert floats(tensor.pull()) == floats(full(7, LARGE))
