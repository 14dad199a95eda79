"""perf/compare, with the contenders that need nothing but a compiler."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import assert_mentions
from harness.process import eventually

PERF = Path(__file__).parents[2] / "perf"
sys.path.insert(0, str(PERF))

from comparison import processes, reference, targets, trainers, turns  # noqa: E402
from comparison.contender import Bench, Contender, Failure, Work  # noqa: E402

pytestmark = [pytest.mark.tcp_only, pytest.mark.unsanitized, pytest.mark.no_shm]
WORK = Work(size=2**20 + 4096, trainers=3, steps=3, warmup=1)


@pytest.fixture
def bench(job):
    return Bench(Path(job.program("gradwire")), [], job.directory, 4096, 2, 60, 2**32, None, 5)


def test_it_writes_its_results_and_reports_a_peer_that_is_missing(job):
    words = "scaling-bytes-tcp tcp-mpi --size 64KiB --trainers 2 --rounds 2 --out ."
    command = [sys.executable, PERF / "compare", "--gradwire", job.program("gradwire")]
    compare = job.spawn("compare", [*command, *words.split()], env={"PATH": "."}).wait(1)
    assert_mentions(compare.log, "not installed", "tools/install-deps peers")
    results = json.loads((job.directory / "results.json").read_text())
    assert results["targets"]["tcp-mpi"]["outcome"] == "not run"
    small, large = (results["contenders"][name]["samples"] for name in ("tcp", "tcp-bytes"))
    per_byte = [b["seconds"] / 10 / a["seconds"] for a, b in zip(small, large, strict=True)]
    assert results["targets"]["scaling-bytes-tcp"]["rounds"] == pytest.approx(per_byte, rel=1e-3)
    assert len(per_byte) == 2
    assert (job.directory / "results.md").read_text() in compare.log
    assert ElementTree.parse(job.directory / "results.svg").findall("{*}path")


@pytest.mark.parametrize("stores", trainers.LOOP_CHOICES["stores"])
def test_the_bare_loop_computes_adam_and_its_check_can_fail(bench, monkeypatch, stores):
    settings = {"stores": stores, "block": "2048", "pages": "small", "threads": "2"}
    assert trainers.bare_loop(bench, WORK, settings)["seconds"] > 0
    monkeypatch.setattr(reference, "LR", 0.001001)
    with pytest.raises(Failure, match="wrong result: element 0"):
        trainers.bare_loop(bench, WORK, settings)


def test_a_run_that_overstays_is_ended_with_all_that_it_started(job, bench):
    script = "setsid sleep 600 & wait"
    with pytest.raises(Failure, match="--timeout"):
        processes.run(
            replace(bench, timeout=1), ["sh", "-c", script], {"SYSTEM_TEST_JOB": job.mark}
        )
    eventually(lambda: not job.living(), "the processes to go", job.timeout)


def test_a_run_that_takes_too_much_memory_is_ended(bench):
    script = "import time; kept = b'x' * 2**26; time.sleep(600)"
    with pytest.raises(Failure, match="--memory"):
        processes.run(replace(bench, memory=2**25), [sys.executable, "-c", script])


def test_contenders_take_turns_with_their_best_settings_which_are_kept(bench):
    calls = []

    def peer(_bench, _work, settings):
        calls.append(settings["a"] + settings["b"])
        if settings["a"] == "0":
            raise Failure("it crashed")
        return {"seconds": int(settings["a"]) + int(settings["b"])}

    contenders = {
        "gloo": Contender("peer", peer, WORK, choices={"a": ["5", "0", "2"], "b": ["3", "1"]}),
        "tcp": Contender("ours", lambda *_: calls.append("ours") or {"seconds": 2.5}, WORK),
    }
    turns.take_turns(bench, contenders, rounds=1, retune=False)
    assert calls == ["53", "03", "23", "21", "21", "ours"]
    records = turns.take_turns(bench, contenders, rounds=2, retune=False)
    assert calls[6:] == ["21", "ours"] * 2
    [target] = targets.select("tcp-gloo")
    verdict = targets.judge(target, records)
    assert (verdict.ratio, verdict.outcome) == (1.2, "met")
    assert targets.judge(replace(target, bound=1.3), records).outcome == "missed"
