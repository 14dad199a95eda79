"""Steps in two phases: clipping, skipping, and the calls that let the program decide."""

import numpy as np
import pytest
from harness import assert_mentions
from harness.reference import CHUNK, assert_same, descend, mean

SIZES = {"a": 2 * CHUNK + 5, "b": 7}


def norms(run):
    return [float(report.text) for report in run.reports("norm")]


def grouped(settings, body):
    declarations = "\n".join(
        f"declare {name} shape={size} seed={seed} settings='rule=sgd lr=1 {settings}'; init {name}"
        for seed, (name, size) in enumerate(SIZES.items())
    )
    return f"connect\n{declarations}\n{body}\ndump a; dump b; close"


@pytest.mark.also_tsan
@pytest.mark.also_shm
def test_a_group_is_clipped_by_the_norm_of_the_whole_mean(job):
    script = grouped(
        "group=all clip_norm=2",
        "repeat 3; exchange a grad=vary async=1; exchange b grad=vary async=1; wait; norm b; end",
    )
    run = job.train(script)
    values, expected_norms = {name: np.zeros(size) for name, size in SIZES.items()}, []
    for step in range(3):
        means = {
            name: mean(size, step, seed=seed) for seed, (name, size) in enumerate(SIZES.items())
        }
        expected_norms.append(np.linalg.norm(np.concatenate(list(means.values())).astype(float)))
        for name in values:
            values[name] -= means[name] * 2 / expected_norms[-1]
    assert len(set(norms(run))) == 3
    np.testing.assert_allclose(sorted(set(norms(run))), sorted(expected_norms), rtol=1e-6)
    for name in values:
        np.testing.assert_allclose(run.values(name), values[name], atol=1e-7)


@pytest.mark.tcp_only
def test_the_norm_has_the_same_bits_on_any_number_of_servers(job):
    script = f"""
        connect; declare w shape={9 * CHUNK} settings='lr=1 clip_norm=1 deterministic=true'
        init w; exchange w grad=noise; norm w; dump w; close
    """
    one, three = (job.train(script, servers=servers) for servers in (1, 3))
    assert len({*norms(one), *norms(three)}) == 1
    assert_same(one.values("w"), three.values("w"))


@pytest.mark.tcp_only
def test_a_small_norm_is_not_clipped(job):
    run = job.train("""
        connect; declare w shape=4 settings='lr=1 clip_norm=100'; init w
        exchange w; norm w; set w settings=clip_norm=3; exchange w; dump w; close
    """)
    assert norms(run) == [6] * 3
    np.testing.assert_allclose(run.values("w"), -4.5, rtol=1e-6)


@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_one_infinity_skips_the_whole_group(job):
    run = job.train(
        grouped(
            "group=all nonfinite=skip",
            f"""
            exchange a async=1; exchange b async=1; wait
            exchange a async=1 poke=,{CHUNK + 1}, with=inf; exchange b async=1; wait; norm b
            exchange a async=1; exchange b async=1; wait
            """,
        )
    )
    assert norms(run) == [np.inf] * 3
    assert_same(run.values("a"), -6)
    assert_same(run.values("b"), -6)
    assert run.step("a") == 3
    assert "skipping step 1" in run.log


@pytest.mark.tcp_only
def test_a_group_that_is_pushed_in_part_says_what_is_missing(job):
    script = grouped("group=all", "exchange a async=1; barrier; wait expect=INVALID")
    run = job.train(script)
    assert_mentions(run.error().text, "'b'", "group 'all'", "NULL gradient")
    assert_same(run.values("a"), 0)
    stuck = job.run(grouped("group=all", "exchange a"), step_timeout="2s").wait(1)
    assert "group 'all' waits for this trainer to push 'b'" in stuck.log


@pytest.mark.also_tsan
@pytest.mark.also_shm
def test_the_program_decides_between_the_phases(job):
    run = job.train(f"""
        connect; declare w shape={CHUNK + 1}; init w
        stage w; norm w; pull w; dump w as=staged; barrier
        set w settings=lr=2; apply w scale=0.25; dump w as=applied
        stage w; discard w; pull w; dump w as=discarded
        stage w grad=null; apply w; exchange w; dump w; close
    """)
    np.testing.assert_allclose(norms(run), [3 * np.sqrt(CHUNK + 1)] * 3)
    assert_same(run.values("staged"), 0)
    assert_same(run.values("applied"), -1.5)
    assert_same(run.values("discarded"), -1.5)
    assert_same(run.values("w"), -7.5)
    assert run.step("w") == 4


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("stage w; apply w scale=1,1,0.5 expect=MISMATCH", ("a scale of 0.5", "rank 2")),
        (
            "stage w; apply w rank=0|1 expect=MISMATCH; discard w rank=2 expect=MISMATCH",
            ("rank 2 has discarded it",),
        ),
        ("stage w; set w settings=lr=1,lr=1,lr=2; apply w expect=MISMATCH", ("lr=2", "gw_set")),
        (
            "push w rank=0 expect=MISMATCH; stage w rank=1|2; apply w rank=1|2 expect=MISMATCH",
            ("rank 0 has pushed it in one phase",),
        ),
    ],
)
def test_ranks_that_decide_differently_change_nothing(job, body, words):
    run = job.train(f"connect; declare w shape={3 * CHUNK}; init w; {body}; pull w; dump w; close")
    assert len(run.reports("error", status="MISMATCH")) == 3
    assert_mentions(run.error().text, *words)
    assert_same(run.values("w"), 0)


@pytest.mark.tcp_only
def test_calls_out_of_turn_are_refused_and_harm_nothing(job):
    run = job.train("""
        connect; declare w; init w
        declare q settings='quorum=2'; init q; stage q expect=INVALID
        declare x settings='quorum=2 clip_norm=1' expect=INVALID
        declare x settings='group=a/b' expect=INVALID
        pull_mean w expect=INVALID; replace_mean w expect=INVALID
        apply w expect=INVALID; stage w; push w expect=INVALID; stage w expect=INVALID
        drop w expect=BUSY
        apply w scale=nan expect=INVALID; apply w; discard w expect=INVALID
        get w setting=lr; get w setting=speed expect=INVALID
        get w setting=rule capacity=3 expect=LIMIT
        dump w; close
    """)
    assert_same(run.values("w"), -3)
    assert run.report("setting").text == "1"


@pytest.mark.tcp_only
def test_a_decision_goes_on_without_a_trainer_that_waits_in_a_barrier(job):
    run = job.train("""
        connect; declare w; init w; stage w
        barrier rank=0; discard w
        stage w rank=1; apply w rank=1; stage w rank=2; apply w rank=2
        barrier rank=1; barrier rank=2
        stage w; apply w; dump w; close
    """)
    assert_same(run.values("w"), -7)


@pytest.mark.tcp_only
def test_a_trainer_that_never_decides_is_named(job):
    """Until someone decides, nobody waits, and so the time does not count."""
    script = "connect; declare w; init w; stage w; sleep 2; say late; await never rank=1; apply w"
    run = job.run(script, step_timeout="1s").wait(1)
    assert run.log.index("late") < run.log.index("the job failed")
    assert "step 0 of 'w' waits for rank 1" in run.log


@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_phases_survive_broken_lanes_and_uneven_data(job):
    run = job.train(
        f"""
        connect; declare w shape={2 * CHUNK + 1}; init w
        repeat 60; stage w grad=vary; apply w; end
        close rank=2; exit 0 rank=2
        stage w grad=vary; apply w; dump w; close
        """,
        faults="lane_reset=0.02",
        log_level="debug",
    )
    size = 2 * CHUNK + 1
    assert "redialling" in run.log
    assert_same(run.values("w"), descend(size, range(60, 61), range(2), start=descend(size, 60)))
