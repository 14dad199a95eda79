"""The barrier that carries numbers, and barriers that only some ranks make."""

import signal

import pytest
from harness import assert_mentions, free_port
from harness.reference import assert_same

pytestmark = pytest.mark.tcp_only


@pytest.mark.also_shm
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


START = "connect; declare w; init w"


@pytest.mark.parametrize(
    "before",
    [
        "",
        "declare idle; init idle; repeat 9; exchange idle; end",
        "exchange w rank=0; exchange w rank=0; barrier",
    ],
    ids=["alone", "beside_an_idle_tensor", "after_uneven_data"],
)
def test_an_all_reduce_that_a_rank_trained_past_and_never_reached_is_an_error(job, before):
    script = f"""
        {START}; {before}
        repeat 3; exchange w; all_reduce 1 rank=0 round=1 expect=MISMATCH
            exchange w rank=0 round=1 expect=INVALID; close rank=0 round=1; exit 0 rank=0 round=1
        end
        close
    """
    reduction, push = job.train(script, trainers=2).reports("error")
    assert_mentions(reduction.text, "rank 0 waited", "rank 1 trained on", "on every rank")
    assert_mentions(push.text, "rank 0 cannot push again", "an all-reduce while rank 1")


def test_a_rank_may_wait_in_a_barrier_for_the_others_to_close_but_not_train_on(job):
    script = f"""
        {START}; exchange w; exchange w rank=1; close rank=1; exit 0 rank=1
        barrier; pull w; dump w; all_reduce 7; checkpoint saved
        push w expect=INVALID; stage w expect=INVALID; pull w; dump w; close
    """
    run = job.train(script, trainers=2, checkpoint_dir="last")
    assert [path.name for path in job.directory.glob("last/step-*")] == ["step-0000000002"]
    assert [values[0] for values in run.history("w")] == [-3.5, -3.5]
    assert_mentions(run.error().text, "rank 0 cannot push", "a barrier while rank 1", "every rank")


@pytest.mark.parametrize(
    "script",
    [
        "exchange w; close rank=1; exit 0 rank=1; all_reduce 1; exchange w",
        "exchange w rank=1; barrier; close rank=1; exit 0 rank=1; all_reduce 1; exchange w",
        "declare x; init x; exchange x; close rank=1; exit 0 rank=1; drop x; all_reduce 1",
        "exchange w rank=1|2; close rank=1; exit 0 rank=1; exchange w rank=2; all_reduce 1",
    ],
    ids=["closed_level", "led_before_a_barrier", "dropped_tensor", "another_went_further"],
)
def test_ranks_with_less_data_may_close_before_an_all_reduce(job, script):
    run = job.train(f"{START}; {script}; exchange w; close")
    assert [report.text for report in run.reports("reduced")] == ["2", "2"]


@pytest.mark.parametrize("settings", [{"mode": "async"}, {"quorum": 1}], ids=["async", "quorum"])
def test_ranks_that_steps_do_not_wait_for_may_train_past_an_all_reduce(job, settings):
    script = f"""
        {START}; exchange w rank=1; close rank=1; exit 0 rank=1
        all_reduce 1; exchange w expect=OK|LATE; close
    """
    assert job.train(script, trainers=2, **settings).report("reduced").text == "1"


@pytest.mark.parametrize("waiter", [0, 1], ids=["initial_rank_waits", "newcomer_waits"])
def test_a_newcomer_may_train_past_an_all_reduce_or_be_trained_past(job, waiter):
    script = f"""
        {START}; say ready; await go; exchange w rank={1 - waiter}
        all_reduce 1 rank={waiter}; exchange w rank={waiter}; close
    """
    cluster = job.start(script, trainers=1, max_trainers=2)
    cluster.trainers[0].said("ready")
    cluster.trainers.append(job.trainer(cluster.address, 1, script))
    cluster.trainers[1].said("ready")
    job.release("go")
    assert cluster.wait().trainers[waiter].report("reduced").text == "1"


def test_a_coordinator_that_takes_over_knows_who_trained_past_an_all_reduce(job):
    """A newcomer holds the all-reduce open until the coordinator has been restarted."""
    script = f"""
        {START}; say ready; await go; exchange w rank=1; all_reduce 1 rank=0 expect=MISMATCH; close
    """
    settings = {"trainers": 2, "max_trainers": 3, "listen": f"127.0.0.1:{free_port()}"}
    settings |= {"state_dir": "state", "dead_after": job.timeout}
    cluster = job.start(script, **settings)
    cluster.trainers[0].said("ready")
    job.trainer(cluster.address, 2, "connect; say ready; await restarted; close").said("ready")
    job.release("go")
    cluster.trainers[1].wait()
    cluster.coordinator.signal(signal.SIGKILL)
    cluster.coordinator.wait(-signal.SIGKILL)
    cluster.coordinator = job.coordinator(**settings)
    job.release("restarted")
    assert_mentions(cluster.trainers[0].wait().error().text, "rank 1 trained on")


def test_an_all_reduce_on_one_site_that_the_rounds_went_on_without_is_an_error(job):
    script = """
        connect; declare w settings=rule=average; init w
        repeat 3; exchange w; all_reduce 1 rank=0 round=0 expect=MISMATCH
            close rank=0; exit 0 rank=0
        end
        close
    """
    run = job.train(script, trainers=2, mode="rounds")
    assert_mentions(run.error(rank=0).text, "rank 0 waited", "rank 1 trained on", "on every rank")
