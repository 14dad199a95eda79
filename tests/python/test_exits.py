"""How a process ends: by itself, with a job still open, or as a forked child."""

import signal

import pytest
from harness import assert_mentions

# Rank 1 ends after one step. Rank 0 takes another, which closes only if that was no failure.
TRAINER = """
def train(job):
    w = job.declare("w", full(0), lr=1)
    if RANK == 1:
        w.push(full(GRAD))
        {ending}
        return
    try:
        w.push(full(GRAD))
        say(f"reached {{w.exchange(full(1))[0]}}")
    except gradwire.Error as error:
        say(f"{{error.status}}: {{error}}")

signal.signal(signal.SIGINT, signal.default_int_handler)
{start}
"""
STARTS = {"with": "with gradwire.connect() as job: train(job)", "bare": "train(gradwire.connect())"}


def what_rank_0_sees(job, script, start, ending, status):
    trainer = script(TRAINER.format(start=STARTS[start], ending=ending))
    first, second = job.start(trainer, 1, 2, embedded=True).trainers
    second.wait(status)
    return first.report("said").text


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("ending", ["pass", "sys.exit()", "sys.exit(0)"])
def test_a_normal_end_is_uneven_data(job, script, start, ending):
    assert what_rank_0_sees(job, script, start, ending, 0) == "reached -2.5"


@pytest.mark.parametrize(
    ("start", "ending", "status", "reason"),
    [
        ("with", "1 / 0", 1, "ZeroDivisionError: division by zero"),
        ("bare", "1 / 0", 1, "ZeroDivisionError: division by zero"),
        ("with", r"raise OSError('a\0b\udcff')", 1, "OSError: a b"),
        ("with", "sys.exit(3)", 3, "SystemExit: 3"),
        ("bare", "sys.exit(3)", 3, "exited with status 3"),
        ("bare", "sys.exit('no data')", 1, "exited with status 1"),
        ("bare", "signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "KeyboardInterrupt"),
        ("bare", "job.abort('bad batch')", 0, "bad batch"),
    ],
)
def test_any_other_end_is_a_failure_with_its_reason(job, script, start, ending, status, reason):
    seen = what_rank_0_sees(job, script, start, ending, status)
    assert_mentions(seen, "GW_ERR_JOB", "rank 1", reason)


def test_requests_that_are_unfinished_at_exit_still_count(job, script):
    trainer = script("""
        job = gradwire.connect()
        w = job.declare("w", full(0, 1 << 20), lr=1)
        if RANK == 1:
            for _ in range(2):
                w.exchange(full(3, 1 << 20), job.alloc(1 << 20), wait=False)

            class Last:
                def __del__(self, write=os.write):
                    write(2, b"finalizing")

            last = Last()
        else:
            await_file("go")
            w.push(full(1, 1 << 20))
            assert (w.exchange(full(1, 1 << 20)) == -4).all()
    """)
    cluster = job.start(trainer, 1, 2, embedded=True)
    cluster.trainers[1].wait_for("finalizing")
    job.release("go")
    cluster.wait()


@pytest.mark.parametrize("call", ["job.barrier()", "w.push(full(1))"])
def test_a_waiting_daemon_thread_does_not_hold_up_a_failing_exit(job, script, call):
    trainer = script(f"""
        job = gradwire.connect()
        w = job.declare("w", full(0))
        if RANK == 0:
            await_file("never")
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: {call}, daemon=True).start()
        sys.exit(3)
    """)
    job.start(trainer, 1, 2, embedded=True).trainers[1].wait(3)


def test_forked_children_disturb_nothing(job, script):
    trainer = script("""
        def child(way):
            assert job.closed and (values == -3 * way).all()
            for call in (w.pull, job.barrier, lambda: w.step, request.wait, request.done):
                with fails("FORKED", "forked child"):
                    call()
            if way == 1:
                os._exit(0)
            if way == 2:
                job.close(), job.abort()
            sys.exit(5 if way == 3 else 0)

        with gradwire.connect() as job:
            values = job.alloc(1000)
            w = job.declare("w", values, lr=1)
            for way in range(4):
                request = w.push(full(GRAD), wait=False)
                if (pid := os.fork()) == 0:
                    child(way)
                assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == (5 if way == 3 else 0)
                assert os.system("true") == 0
                assert (w.pull(values) == -3 * (way + 1)).all()
    """)
    job.train(trainer, servers=1)


def test_a_forked_child_can_be_a_trainer_of_its_own(job, script):
    trainer = script("""
        parent = gradwire.connect(coordinator=sys.argv[1], rank=0)
        if (pid := os.fork()) == 0:
            gradwire.connect(coordinator=sys.argv[2], rank=0).declare("w", full(0)).push(full(1))
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
        parent.declare("w", full(0)).push(full(1))
    """)
    servers = [job.coordinator(1, 1, role="server") for _ in range(2)]
    job.spawn("trainer", [*trainer, *(server.address for server in servers)]).wait()
    for server in servers:
        server.wait()


def test_ctrl_c_to_the_launcher_is_a_keyboard_interrupt_in_every_trainer(job, script):
    trainer = script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        w = gradwire.connect().declare("w", full(0))
        try:
            say("training")
            while True:
                w.exchange(full(1))
        except KeyboardInterrupt:
            say("interrupted")
    """)
    run = job.run(trainer, trainers=2)
    run.said("training", count=2)
    run.signal(signal.SIGINT)
    run.said("interrupted", count=2)
    assert "stopped by SIGINT" in run.wait(1).log.splitlines()[-1]
