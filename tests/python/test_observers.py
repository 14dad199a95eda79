"""What a Job offers to gradwire.torch: observers, its log, and whether its rank is initial."""

import json
import signal

import pytest
from harness import assert_mentions
from prelude import fails, full

pytestmark = pytest.mark.unsanitized


class Recorder(list):
    def __getattr__(self, event):
        return lambda: self.append(event)


def test_observers_hear_of_barriers_saves_and_the_close(job, connect):
    [solo] = connect(1, checkpoint_dir="saves", checkpoint_every=2)
    w, events = solo.declare("w", full(0)), Recorder()
    solo._observers.append(events)

    def heard(call, *arguments):
        events.clear()
        call(*arguments)
        return events

    assert heard(solo.barrier) == ["before_barrier", "after_barrier"]
    assert heard(solo.all_reduce, 1) == ["before_barrier", "after_barrier"]
    assert heard(solo.checkpoint) == ["before_save"]
    for step in range(1, 6):
        w.push(None)
        assert heard(solo.end_iteration) == [
            "after_iteration",
            *([] if step % 2 else ["before_save"]),
        ]
    assert heard(solo.close) == ["before_close"]
    assert heard(solo.close) == []


OBSERVED = """
signal.signal(signal.SIGINT, signal.default_int_handler)
job = gradwire.connect()
w = job.declare("w", full(0))

class Observer:
    def before_crash(self): ...

    def before_close(self):
        w.pull()
        say("closing")
        if "FAIL" in os.environ:
            raise OSError("no room")

job._observers.append(Observer())
"""


@pytest.mark.parametrize(
    ("ending", "status", "closes"),
    [
        ("pass", 0, 1),
        ("sys.exit(0)", 0, 1),
        ("job.close()", 0, 1),
        ("with job: sys.exit(0)", 0, 1),
        ("os.wait() if os.fork() else sys.exit(0)", 0, 1),
        ("with job: sys.exit(3)", 3, 0),
        ("job.abort()", 0, 0),
        ("1 / 0", 1, 0),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, 0),
    ],
)
def test_an_observer_runs_once_before_a_close_and_never_before_an_abort(
    job, script, ending, status, closes
):
    [trainer] = job.start(script(OBSERVED + ending), 1, 1, embedded=True).trainers
    assert len(trainer.wait(status).reports("said")) == closes


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("job.close()", 1)])
def test_an_observer_s_failure_aborts_the_job_and_is_shown(job, script, ending, status):
    server = job.coordinator(1, 1, role="server")
    trainer = job.trainer(server.address, 0, script(OBSERVED + ending), env={"FAIL": 1})
    assert_mentions(trainer.wait(status).log, "OSError: no room")
    assert_mentions(server.wait(1).log, "aborted: OSError: no room")


def test_a_line_goes_to_the_library_s_log_in_its_format_and_at_its_level(job, script):
    trainer = script(r"""
        job = gradwire.connect(log_format="json", log_level="warning")
        job._log("info", "hidden")
        job._log("warning", '100%s\n"sure"\0!')
        job.close()
        job._log("error", "closed")
    """)
    [trainer] = job.start(trainer, 1, 1, embedded=True).trainers
    [line] = (json.loads(line) for line in trainer.wait().log.splitlines())
    assert (line["level"], line["message"]) == ("warning", '100%s\n"sure" !')


def test_a_replacement_is_no_initial_member(job, script):
    trainer = script("""
        job = gradwire.connect()
        say(str(job._is_initial))
        if job._is_initial:
            job.abort()
    """)
    cluster = job.start(trainer, 1, 1, embedded=True, rejoin_wait=job.timeout)
    cluster.trainers[0].wait().said("True")
    job.trainer(cluster.address, 0, trainer).wait().said("False")


def test_unsaved_state_needs_a_name(solo):
    with fails("INVALID", "needs a name"):
        solo._set_unsaved("")
