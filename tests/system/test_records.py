"""JSON logs and the timeline."""

import datetime
import json
import os
import re
import signal
import socket
from collections import Counter
from urllib.parse import quote

import pytest
from harness import assert_mentions

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

AWKWARD = 'a"b\\c\n\t\x1b\x7f\x85\u2028%s 重み 🙂'


def entries(process):
    log = re.sub(rb"(?m)^report: .*\n", b"", process.log_path.read_bytes())
    return [json.loads(line) for line in log.decode().splitlines()]


@pytest.mark.also_tsan
@pytest.mark.parametrize(
    ("reason", "logged"),
    [
        (AWKWARD.encode() + b"\xff\xe2\x82", AWKWARD + r"\xff\xe2\x82"),
        (b"\x01" * 1000, "\x01" * 500),
    ],
    ids=["awkward", "too long"],
)
def test_every_role_logs_one_object_a_line(job, reason, logged):
    script = f"connect; abort {quote(reason, safe='')} rank=1; barrier rank=0 expect=JOB"
    run = job.run(script, trainers=2, log_format="json", env={"GW_UNKNOWN": 1}).wait(1)
    log = entries(run)
    assert {"run", "coordinator", "server 0", "server 1", "rank 0"} <= {e["who"] for e in log}
    assert {e["level"] for e in log} == {"error", "warning", "info"}
    for entry in log:
        assert list(entry) == ["time", "level", "who", "host", "pid", "message"]
        assert entry["host"] == socket.gethostname()
        age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(entry["time"])
        assert abs(age.total_seconds()) < job.timeout
    (cause,) = [e for e in log if e["who"] == "coordinator" and e["level"] == "error"]
    assert cause["pid"] == run.pid
    assert logged in cause["message"]


def test_wrong_usage_is_logged_as_json_too(job):
    (entry,) = entries(job.gradwire("coordinator", log_format="json").wait(2))
    assert_mentions(entry["message"], "--servers")


def test_a_checkpoint_that_cannot_be_pruned_is_logged_as_json_too(job):
    (job.directory / "saves" / ".gradwire-staging-left" / "manifest.json").mkdir(parents=True)
    script = "connect; declare w; init w; checkpoint; close"
    run = job.train(script, servers=1, trainers=1, checkpoint_dir="saves", log_format="json")
    assert [e for e in entries(run) if "cannot remove" in e["message"]]


# ---- The timeline ----


def timeline_path(job):
    return job.directory / "timeline" / f"{socket.gethostname()}.json"


def events_of(job):
    """The format leaves the closing bracket to the reader."""
    data = timeline_path(job).read_bytes()
    pages = [data[at : at + 4096] for at in range(0, len(data), 4096)]
    assert all(len(page) == 4096 and page.rstrip(b" ").endswith(b"\n") for page in pages)
    return json.loads(data.decode().rstrip().rstrip(",") + "]")


def requests_of(events):
    """(pid, name, start, end) for each request. The end is None if it has none."""
    running, ended = {}, []
    for event in (event for event in events if event["ph"] in "be"):
        key = (event["pid"], event["name"], event["cat"], event["id2"]["local"])
        if event["ph"] == "b":
            assert key not in running
            running[key] = event["ts"]
        else:
            ended.append((*key[:2], running.pop(key), event["ts"]))
    return ended + [(*key[:2], start, None) for key, start in running.items()]


@pytest.mark.also_tsan
def test_a_timeline_has_requests_and_engines_work_on_one_clock(job):
    run = job.train(
        f"""
        connect; declare w shape=1000 name={quote(AWKWARD, safe="")}; init w; say before
        repeat 50; exchange w async=1; exchange w async=1; wait; end
        barrier; say after; close
        """,
        timeline="timeline",
    )
    events = events_of(job)
    assert os.listdir(job.directory / "timeline") == [timeline_path(job).name]
    assert {event["ph"] for event in events} == set("MXbe")
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert sorted(names.values()) == ["rank 0", "rank 1", "rank 2", "server 0", "server 1"]

    updates = [event for event in events if event["name"] == "update"]
    assert [event["args"]["elements"] for event in updates] == [1000] * 100
    for before in run.reports("said", text="before"):
        own = [request for request in requests_of(events) if request[0] == before.pid]
        assert names[before.pid] == f"rank {before.rank}"
        assert Counter(name.split()[0] for _, name, _, _ in own) == Counter(
            declare=1, init=1, exchange=100, barrier=1, close=1
        )
        exchanges = [request[2:] for request in own if request[1] == f"exchange {AWKWARD}"]
        assert before.time * 1e6 - 1 <= exchanges[0][0]
        for (start, end), update in zip(exchanges, updates, strict=True):
            assert start < update["ts"] <= update["ts"] + update["dur"] < end


def test_a_timeline_shows_where_a_killed_job_was_stuck(job):
    run = job.run(
        "connect; declare w; init w; repeat 40; exchange w; end; await never rank=2; push w",
        timeline="timeline",
    )
    path = timeline_path(job)
    run.until(lambda: path.exists() and path.read_text().count("push w") == 2, "two pushes")
    for pid in job.living():
        os.kill(pid, signal.SIGSTOP)
    job.kill_all()
    unfinished = [name for _, name, _, end in requests_of(events_of(job)) if end is None]
    assert unfinished.count("push w") == 2


@pytest.mark.also_tsan
def test_a_timeline_stops_at_its_bound_and_the_job_goes_on(job):
    bound = 256 << 20
    timeline_path(job).parent.mkdir()
    with timeline_path(job).open("wb") as file:
        file.truncate(bound - 4096)
    script = "connect; declare w; init w; repeat 200; exchange w; end; close"
    run = job.train(script, servers=1, trainers=1, timeline="timeline")
    assert run.log.count("ends here: it has 256 MiB") == 2
    assert bound <= timeline_path(job).stat().st_size <= bound + 4096


def test_a_timeline_that_cannot_be_written_is_an_error(job):
    (job.directory / "file").touch()
    trainer = job.trainer("127.0.0.1:1", 0, "connect expect=STORAGE", timeline="file/below")
    assert_mentions(trainer.error().text, "timeline", "file/below", "Not a directory")
