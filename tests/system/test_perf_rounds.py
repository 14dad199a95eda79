"""perf/large-rounds, at a small size."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import assert_mentions

PERF = Path(__file__).parents[2] / "perf"
sys.path.insert(0, str(PERF))

from comparison import rounds  # noqa: E402
from comparison.contender import PEERS, Bench, Failure, Work  # noqa: E402

pytestmark = [pytest.mark.tcp_only, pytest.mark.unsanitized, pytest.mark.no_shm]


def large_rounds(job, *flags):
    command = [sys.executable, PERF / "large-rounds", "--gradwire", job.program("gradwire")]
    return job.spawn("large-rounds", [*command, *flags])


def test_rounds_over_cut_links_give_the_right_values_and_the_limit_is_checked(job):
    flags = ["--parameters=4e6", "--rounds=2", "--budget=8MiB", "--limit=1MiB"]
    log = large_rounds(job, *flags).wait(1).log
    assert_mentions(log, "values: all right", "cut 4 times", "the memory is over the limit")
    assert float(re.findall(r"(\S+) times the least upload", log)[0]) >= 1


def test_a_model_that_does_not_fit_is_refused(job):
    assert_mentions(large_rounds(job, "--parameters=1e12").wait(1).log, "lower --parameters")


def test_a_wrong_mean_is_found(job, monkeypatch):
    for name in "rounds_gradwire.py", "rounds_work.py":
        shutil.copy(PEERS / name, job.directory)
    site = job.directory / "rounds_gradwire.py"
    site.write_text(site.read_text().replace("a, a, WEIGHTS[RANK]", "a, a, 1"))
    monkeypatch.setattr(rounds, "PEERS", job.directory)
    bench = Bench(Path(job.program("gradwire")), [], job.directory, 0, 2, 60, 2**32, None, 0)
    with pytest.raises(Failure, match="values are not the mean of round 0"):
        rounds.gradwire(bench, Work(10_000, 2, 1, 0), {})
