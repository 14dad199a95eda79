"""The barrier that carries numbers."""

import pytest
from harness import assert_mentions
from harness.reference import assert_same

pytestmark = pytest.mark.tcp_only


def test_every_rank_gets_the_reduction(job):
    run = job.train("""
        connect; all_reduce 1,2,6; all_reduce 1,2,6 how=mean count=4096
        all_reduce 2,1,6 how=min; all_reduce 1,6,2 how=max; all_reduce 1,nan,2 how=max; close
    """)
    for rank in range(3):
        assert [r.text for r in run.reports("reduced", rank=rank)] == ["9", "3", "1", "6", "nan"]


def test_steps_go_on_without_a_trainer_that_waits_or_has_closed(job):
    run = job.train("""
        connect; declare w; init w; exchange w
        close rank=0; exit 0 rank=0
        exchange w rank=2; all_reduce 1,2,6 how=mean; pull w; dump w; close
    """)
    assert [report.text for report in run.reports("reduced")] == ["4", "4"]
    assert_same(run.values("w"), -9)


def test_calls_that_differ_fail_everywhere_and_the_job_goes_on(job):
    run = job.train("""
        connect; all_reduce 1 count=4097 expect=LIMIT
        all_reduce 1 rank=0|1 count=2 expect=MISMATCH; barrier rank=2 expect=MISMATCH
        all_reduce 1; close
    """)
    text = run.error(status="MISMATCH").text
    assert_mentions(text, "rank 0 asked for the sum of 2 numbers", "rank 2 entered a plain barrier")
    assert [report.text for report in run.reports("reduced")] == ["3"] * 3
