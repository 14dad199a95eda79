"""Signals and other threads, while a call waits."""

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness.reference import assert_same
from prelude import fails, full, when_blocked

import gradwire

# Made early, because NumPy releases the GIL too.
ONES, OUT = full(1), full(0)


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@contextlib.contextmanager
def interrupted(send=press_ctrl_c):
    with pytest.raises(KeyboardInterrupt):
        when_blocked(send)
        yield


def test_ctrl_c_interrupts_connect(job):
    address = job.coordinator(1, 2, role="server").address
    with interrupted():
        gradwire.connect(coordinator=address, rank=0, token=job.token, transport=job.transport)


REQUESTS = {
    "push": lambda w: w.push(ONES),
    "exchange": lambda w: w.exchange(ONES, OUT),
    "wait": lambda w: w.push(ONES, wait=False).wait(),
    "pull": lambda w: (w.push(ONES, wait=False), w.pull(OUT)),
}


@pytest.mark.parametrize("call", REQUESTS.values(), ids=list(REQUESTS))
def test_the_job_goes_on_after_ctrl_c_in_a_request(pair, call):
    first, _, mine, theirs = pair
    with interrupted():
        call(mine)
    assert not first.closed
    theirs.push(full(3))
    assert_same(mine.pull(), -2)


def test_ctrl_c_interrupts_even_if_another_thread_takes_the_signal(pair):
    with interrupted(lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)):
        pair[2].stage(ONES)


OTHERS = {
    "declare": lambda job, w: job.declare("v", OUT),
    "barrier": lambda job, w: job.barrier(),
    "all_reduce": lambda job, w: job.all_reduce(1),
    "read_state": lambda job, w: (w.push(ONES, wait=False), w.read_state("master", OUT)),
    "write_state": lambda job, w: (w.push(ONES, wait=False), w.write_state("step", 1)),
    "close": lambda job, w: (w.push(ONES, wait=False), job.close()),
}


@pytest.mark.parametrize("name", OTHERS)
def test_ctrl_c_in_any_other_wait_fails_the_job_but_leaves_it_readable(pair, name):
    first, second, mine, w = pair
    with interrupted():
        OTHERS[name](second, w)
    assert second.closed == (name == "close")
    if not second.closed:
        assert_same(w.read_state("master", full(7)), 0)
        with fails("JOB", "rank 1", "interrupted"):
            w.push(ONES)
    with fails("JOB", "rank 1", "interrupted"):
        first.barrier()
    assert_same(mine.pull(full(7)), 0)


@pytest.mark.parametrize("size", [4, 1 << 22])
def test_reads_of_stored_arrays_go_on_through_a_peers_failure(connect, size):
    first, second = connect(2)
    data, out = np.arange(size).astype(np.uint8), np.zeros(size, np.uint8)
    second._stored.put("a", data, "U8", (size,))
    aborted = when_blocked(lambda: second.abort("gone"))
    while not aborted.done():
        first._stored.get("a", out)
    with fails("JOB", "gone"):
        first.barrier()
    out[:] = 0
    first._stored.get("a", out)
    assert (out == data).all()
    assert first._stored.describe("a") == ("U8", (size,))
    for change in lambda: first._stored.remove("a"), first.close:
        with fails("JOB", "gone"):
            change()


def test_a_job_that_can_spare_an_interrupted_trainer_goes_on(connect):
    first, second = connect(2, min_trainers=1)
    mine, theirs = (member.declare("w", full(0), lr=1) for member in (first, second))
    with interrupted():
        second.barrier()
    assert_same(mine.exchange(ONES), -1)
    with fails("INTERRUPTED"):
        theirs.pull()


def test_ctrl_c_interrupts_a_checkpoint(job, pair):
    server = job.processes[0]
    server.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    with interrupted():
        pair[0].checkpoint(job.directory)
    server.signal(signal.SIGCONT)


def test_a_handler_that_returns_leaves_the_wait_alone(pair):
    first, second, _, _ = pair
    handled = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: (first.alloc(1), handled.set()))
    other = when_blocked(lambda: (press_ctrl_c(), handled.wait(), second.all_reduce(2)))
    assert first.all_reduce(1) == 3
    other.result()


def test_a_handler_can_abort_the_wait_that_it_interrupts(pair):
    first, second, _, _ = pair
    signal.signal(signal.SIGINT, lambda *_: first.abort("preempted"))
    when_blocked(press_ctrl_c)
    with fails("INTERRUPTED", "preempted"):
        first.barrier()
    assert first.closed
    with fails("JOB", "rank 0"):
        second.barrier()


def test_a_handler_cannot_close_under_a_barrier(pair):
    signal.signal(signal.SIGINT, lambda *_: pair[0].close())
    when_blocked(press_ctrl_c)
    with fails("BUSY", "signal handler"):
        pair[0].barrier()


def test_a_handler_can_close_under_a_request(pair):
    first, second, mine, _ = pair
    signal.signal(signal.SIGINT, lambda *_: (second.close(), first.close()))
    when_blocked(press_ctrl_c)
    assert_same(mine.exchange(ONES, OUT), -1)
    assert first.closed


# ---- Threads


def test_close_lets_the_request_of_another_thread_finish(pair):
    first, _, mine, theirs = pair
    request = mine.exchange(ONES, wait=False)
    with ThreadPoolExecutor(3) as pool:
        waiters = [pool.submit(request.wait) for _ in range(3)]
        when_blocked(lambda: theirs.push(full(3)))
        first.close()
    for waiter in waiters:
        assert_same(waiter.result(), -2)


@pytest.mark.parametrize("call", [lambda job, w: w.push(ONES), OTHERS["barrier"]])
def test_abort_ends_the_wait_of_another_thread(pair, call):
    first, second, mine, _ = pair
    other = when_blocked(lambda: first.abort("enough"))
    with fails("INTERRUPTED", "enough"):
        call(first, mine)
    other.result()
    with fails("JOB", "rank 0"):
        second.barrier()


def test_every_call_after_close_raises(solo):
    values = full(0)
    w = solo.declare("w", values)
    solo.close()
    solo.close()
    solo.abort("too late")
    assert solo.closed and (solo.rank, w.shape) == (0, (1000,))
    for call in (
        *(w.pull, w.apply, w.discard, w.drop, w.set, solo.barrier, solo.checkpoint),
        *(lambda: w.push(values), lambda: w.step, lambda: w.grad_norm, lambda: w.get("lr")),
        *(lambda: w.read_state("step"), lambda: solo.declare("v", values), lambda: solo.attached),
        *(lambda: solo.alloc(1), lambda: solo.register(values), lambda: solo.unregister(values)),
        *(lambda: solo.all_reduce(1), lambda: solo.attach(b"")),
    ):
        with fails("INVALID", "closed"):
            call()


@pytest.mark.parametrize("ending", ["close", "abort"])
def test_ending_races_with_every_kind_of_call(job, script, ending):
    trainer = script(f"""
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-6)

        def work(job, name, running):
            w = job.declare(name, full(0))
            running.wait()
            try:
                while True:
                    w.exchange(job.alloc(1000), wait=False)
                    w.push(full(1))
                    w.read_state("step"), w.step, w.set(lr=1), job.attach(b"state")
                    job.declare(name + "'", full(0)).drop()
            except gradwire.Error as error:
                return error.status

        for address in sys.argv[1:]:
            job, running = gradwire.connect(coordinator=address, rank=0), threading.Barrier(5)
            with ThreadPoolExecutor(6) as pool:
                workers = [pool.submit(work, job, str(i), running) for i in range(4)]
                running.wait()
                for _ in range(sys.argv.index(address)):
                    job.declare("main", full(0)).drop()
                enders = [pool.submit(job.{ending}) for _ in range(2)]
            assert [ender.result() for ender in enders] == [None, None]
            statuses = {{worker.result() for worker in workers}}
            assert statuses <= {{"GW_ERR_INVALID", "GW_ERR_INTERRUPTED"}}, statuses
    """)
    servers = [job.coordinator(1, 1, role="server") for _ in range(10)]
    job.spawn("trainer", [*trainer, *(server.address for server in servers)]).wait()
    for server in servers:
        server.wait(0 if ending == "close" else 1)
