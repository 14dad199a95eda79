"""gradwire's side of the table benchmarks in perf/compare, at a small size."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "perf"))

from comparison import tables
from comparison.contender import Bench, Failure, Work

pytestmark = [pytest.mark.tcp_only, pytest.mark.unsanitized, pytest.mark.no_shm]
WORK = Work(size=4096, trainers=2, steps=3, warmup=1)


@pytest.fixture
def bench(job):
    command = Path(job.program("gradwire"))
    return Bench(command, [], job.directory, 4096, 2, 60, 2**32, None, 5, rows=70001)


def test_rows_are_timed_and_their_check_can_fail(bench):
    assert tables.ours("tcp", bench, WORK, {})["rows"] > 0
    with pytest.raises(Failure, match="wrong result: rows begin with"):
        tables.ours("tcp", bench, WORK, {"lr": "0.0501"})


def test_a_table_is_measured_and_restored_and_a_missing_row_shows(bench):
    figures = tables.large(bench, WORK, {})
    assert figures["of_raw"] > 1 and figures["restored"] > 1
    with pytest.raises(Failure, match="wrong result: the table has 0 rows"):
        tables.large_phase(replace(bench, rows=1), "check", 1, "unused")
