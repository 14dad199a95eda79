"""Sparse tables."""

import numpy as np
import pytest
from aftermath import injected
from harness import assert_mentions
from harness.reference import assert_same
from harness.tables import LARGEST, Workload, counts, spread_ids, write_batch

ZEROS = "declare t table=1 shape=5 settings='lr=1 init=zeros'"


@pytest.mark.also_shm
@pytest.mark.every_queue
@pytest.mark.smoke
@pytest.mark.parametrize("size", [20, 30_000])
def test_each_step_subtracts_the_weighted_mean_from_the_rows_that_were_pushed(job, size):
    work = Workload(job, ids=size, size=size, steps=3)
    run = job.train(
        f"""
        connect; {ZEROS}
        write_rows t batch=all rank=0; barrier
        repeat 3; pull_rows t as=seen; push_rows t weight=1,1,2; end
        peek_rows t batch=all as=t; count_rows t; close
        """,
        chunk_size="64KiB",
    )
    assert_same(run.values("t"), (work.first + work.descent((1, 1, 2))).ravel())
    assert run.step("t") == 3
    assert counts(run) == [size] * 3
    rows = work.steps[2][1][0]
    after_two = work.first + work.descent((1, 1, 2), steps=2)
    assert_same(run.history("seen", rank=1)[2], after_two[rows].ravel())


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_every_push_counts_once_when_lanes_are_reset(job, mode):
    steps = job.size(60, 10)
    work = Workload(job, ids=4000, size=3000, steps=steps)
    script = f"""
        connect; {ZEROS}
        repeat {steps}; pull_rows t own=1; push_rows t; end
        barrier; peek_rows t batch=all as=t; close
    """
    faults = (f"lane_reset=0.01 seed={seed}" for seed in range(5))
    coordinator = job.coordinator(chunk_size="16KiB", mode=mode)
    servers = [job.server(coordinator.address, faults=next(faults)) for _ in range(2)]
    trainers = [job.trainer(coordinator.address, r, script, faults=next(faults)) for r in range(3)]
    for trainer in trainers:
        trainer.wait(timeout=3 * job.timeout)
        assert_same(trainer.values("t"), work.descent().ravel() * (3 if mode == "async" else 1))
    assert injected("lane_reset", *servers, *trainers) >= job.size(10, 2)


@pytest.mark.tcp_only
def test_the_rules_follow_torch(job):
    work = Workload(job, steps=6)
    tables = {
        "adam": ("rule=adam lr=0.1", {"rule": "adam"}),
        "adagrad": (
            "rule=adagrad lr=0.1 lr_decay=0.5 initial_accumulator_value=3",
            {"rule": "adagrad", "lr_decay": 0.5, "first_sum": 3.0},
        ),
        "rowwise": ("rule=adagrad lr=0.1 rowwise=true", {"rule": "adagrad", "rowwise": True}),
    }
    script = "".join(
        f"""
        declare {name} table=1 shape=5 settings='{settings}'
        write_rows {name} batch=all rank=0; barrier
        repeat 6; push_rows {name} weight=1,1,2; end
        peek_rows {name} batch=all as={name}
        """
        for name, (settings, _) in tables.items()
    )
    run = job.train(f"connect; {script}; close")
    for name, (_, rule) in tables.items():
        expected = work.optimized(weights=(1, 1, 2), lr=0.1, **rule)
        np.testing.assert_allclose(run.values(name), expected, atol=1e-5, err_msg=name)


@pytest.mark.tcp_only
def test_results_have_the_same_bits_on_any_placement(job):
    Workload(job)
    script = """
        connect; declare t table=1 shape=5 settings='rule=adam lr=0.1 seed=7'
        declare other table=1 shape=5 settings='seed=8'
        peek_rows t batch=all as=first; peek_rows other batch=all as=other; count_rows t; barrier
        repeat 4; pull_rows t; push_rows t weight=0.3,1.7,0.9; end
        peek_rows t batch=all as=t; close
    """
    one, six = job.train(script, servers=1), job.train(script, servers=3, engines=2)
    for label in "first", "t":
        assert one.values(label).tobytes() == six.values(label).tobytes()
    assert counts(one) == [0] * 3
    assert 0.009 < one.values("first").std() < 0.011
    assert abs(np.corrcoef(one.values("first"), one.values("other"))[0, 1]) < 0.1


@pytest.mark.tcp_only
def test_schedules_changes_and_empty_pushes_act_as_on_tensors(job):
    write_batch(job, "batch", [0, LARGEST], np.full((2, 1), 6))
    run = job.train("""
        connect
        declare t table=1 shape=1 settings='lr=1 init=zeros schedule=step step_size=1 gamma=0.5'
        push_rows t null=0,1,1
        push_rows t null=1
        set t settings='lr=8'; push_rows t
        set t settings='lr=1' rank=0; push_rows t expect=MISMATCH; set t settings='lr=16'
        push_rows t rank=0; barrier
        pull_rows t as=t; drop t; close
    """)
    assert_same(run.values("t"), -(2 + 8 / 4 * 6 + 16 / 16 * 6))
    assert run.step("t") == 5


@pytest.mark.tcp_only
def test_a_prefetch_sees_the_pushes_before_it_and_not_the_one_after(job):
    write_batch(job, "batch", [7], [[1] * 5])
    run = job.train(f"connect; {ZEROS}; push_rows t; pull_rows t ahead=1 as=t; close")
    assert_same(run.values("t"), -1)


@pytest.mark.tcp_only
def test_a_push_with_a_nan_counts_with_weight_zero(job):
    ids = spread_ids(100)
    bad = np.ones((100, 5))
    bad[42, 3] = np.inf
    write_batch(job, "good", ids, np.full((100, 5), 3))
    write_batch(job, "bad", ids, bad)
    run = job.train(f"""
        connect; {ZEROS}
        push_rows t batch=good,bad,good expect=OK,NONFINITE,OK
        write_rows t batch=bad expect=NONFINITE; peek_rows t batch=good as=t; close
    """)
    assert_mentions(run.error(verb="push_rows").text, "'t'", ids[42], "weight zero")
    assert_same(run.values("t"), -3)


@pytest.mark.tcp_only
def test_rows_are_admitted_by_count_and_expire_by_age(job):
    write_batch(job, "hot", [1, 1], [[1], [1]])
    write_batch(job, "both", [1, 2], [[1], [1]])
    look = "pull_rows t batch=both as=t; count_rows t"
    run = job.train(
        f"""
        connect
        declare t table=1 shape=1 settings='lr=1 init=zeros admit_after=2 expire_after=3'
        push_rows t batch=hot; {look}
        repeat 2; push_rows t batch=both; {look}; end
        repeat 3; push_rows t batch=hot; {look}; end
        repeat 2; push_rows t batch=both; {look}; end
        close
        """,
        trainers=1,
    )
    seen = [list(-values) for values in run.history("t")]
    assert seen == [[0, 0], [1, 0], [2, 1], [4, 1], [6, 1], [8, 0], [9, 0], [10, 1]]
    assert counts(run) == [0, 1, 2, 2, 2, 1, 1, 2]


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("table", "server", "fix"),
    [("max_memory=1MiB", None, "expire_after"), ("", "16MiB", "servers")],
)
def test_a_full_table_is_an_error_and_keeps_its_rows(job, table, server, fix):
    ids = spread_ids(20_000)
    write_batch(job, "old", ids[:100], np.ones((100, 500)))
    write_batch(job, "flood", ids, np.ones((len(ids), 500)))
    write_batch(job, "mixed", ids[::10], np.ones((len(ids) // 10, 500)))
    run = job.train(
        f"""
        connect; declare t table=1 shape=500 settings='lr=1 init=zeros {table}'
        push_rows t batch=old
        pull_rows t batch=flood expect=LIMIT; count_rows t
        pull_rows t batch=mixed as=mixed expect=LIMIT; push_rows t batch=mixed expect=LIMIT
        push_rows t batch=old; pull_rows t batch=old as=old; close
        """,
        trainers=1,
        max_memory=server,
    )
    for verb in "pull_rows", "push_rows":
        assert_mentions(run.error(verb=verb).text, "'t'", "full", "max_memory=", "rows", fix)
    assert_same(run.values("mixed").reshape(-1, 500)[:, 0], np.array([-1] * 10 + [0] * 1990))
    assert_same(run.values("old").reshape(-1, 500)[:, 0], np.tile([-3] + [-2] * 9, 10))
    limit = 2**20 if table else 2 * 2**24
    assert limit / 8 < counts(run)[0] * 2008 <= limit


@pytest.mark.tcp_only
def test_what_does_not_apply_is_refused_by_name(job):
    write_batch(job, "batch", [1], [[1] * 5])
    wrong = ["momentum=0.9", "weight_decay=0.1", "rule=adamw", "rule=average", "clip_norm=1"]
    wrong += ["wire=bf16", "nonfinite=skip", "rule=adam amsgrad=true", "rowwise=true"]
    declarations = "".join(f"declare x table=1 settings='{s}' expect=INVALID\n" for s in wrong)
    run = job.train(
        f"""
        connect; {declarations}
        declare x settings='expire_after=5' expect=INVALID
        declare x table=1 shape=16385 expect=INVALID
        {ZEROS}; declare w shape=5; init w
        set t settings='weight_decay=1' expect=INVALID
        init t expect=INVALID; push t expect=INVALID; read_state t state=step expect=INVALID
        pull_rows w expect=INVALID; push_rows t weight=-1 expect=INVALID
        push_rows t count=1000000000000 expect=LIMIT
        close
        """,
        trainers=1,
    )
    named = [setting.split()[-1].split("=")[0] for setting in wrong] + ["expire_after", "16384"]
    named += ["weight_decay", "gw_init", "gw_push", "gw_read_state", "dense", "weight", "1 GiB"]
    for error, name in zip(run.reports("error"), named, strict=True):
        assert_mentions(error.text, name)


@pytest.mark.tcp_only
def test_ranks_must_agree_that_it_is_a_table(job):
    run = job.train(
        """
        connect; declare t shape=5 table=1 rank=0; barrier
        declare t shape=5 rank=1 expect=MISMATCH; close
        """,
        trainers=2,
    )
    assert_mentions(run.error().text, "a table of fp32 [5]")


@pytest.mark.tcp_only
def test_the_bound_on_staleness_holds_back_a_pull(job):
    write_batch(job, "batch", [7], [[1] * 5])
    cluster = job.start(
        f"""
        connect; {ZEROS}
        await go rank=1; repeat 2; push_rows t; end; pull_rows t as=t; await end; close
        """,
        trainers=2,
        mode="async",
        staleness=1,
    )
    status = job.status_when(cluster.address, lambda s: "pull" in str(s["waiting"]), "the wait")
    assert_mentions(str(status["waiting"]), "'t'", "staleness=1", "rank 1")
    job.release("go")
    assert cluster.trainers[0].values("t")[0] in (-3, -4)
    job.status_when(cluster.address, lambda s: s["staleness"]["count"] == 4, "the histogram")
    job.release("end")
    cluster.wait()


@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_nothing_counts_of_a_batch_whose_trainer_died_while_sending_it(job):
    write_batch(job, "batch", spread_ids(5000), np.full((5000, 5), 6))
    script = f"connect; {ZEROS}; push_rows t weight=1,5; pull_rows t as=t; close"
    write_batch(job, "batch.1.0", spread_ids(5000), np.full((5000, 5), 600))
    cluster = job.start(
        script, trainers=2, ranks=[0], min_trainers=1, chunk_size="4KiB", dead_after=job.dead_after
    )
    job.trainer(cluster.address, 1, script, faults="die_after_chunks=12")
    assert_same(cluster.trainers[0].wait().values("t"), -6)
