"""Declaring tensors, giving them initial values and dropping them."""

import itertools

import pytest
from harness import assert_mentions
from harness.reference import CHUNK, assert_same, descend, pattern


def test_ranks_may_declare_in_different_orders(job):
    sizes = {"a": 7, "b": CHUNK + 5, "c": 3000}
    orders = list(itertools.permutations(sizes))[::2]
    script = ["connect"]
    for rank, order in enumerate(orders):
        script += [f"declare {t} shape={sizes[t]} seed={sizes[t]} rank={rank}" for t in order]
    script += [f"init {t}" for t in sizes]
    script += ["repeat 3"]
    for rank, order in enumerate(orders):
        script += [f"exchange {t} grad=vary async=1 rank={rank}" for t in order]
    script += ["wait; end; dump a; dump b; dump c; close"]
    run = job.train("\n".join(script))
    for name, size in sizes.items():
        assert_same(run.values(name), descend(size, 3, seed=size))


@pytest.mark.tcp_only
def test_ranks_may_offer_initial_values_in_different_orders(job):
    run = job.train("""
        connect
        declare a,b,c; init a,b,c values=vary
        declare b,c,a; init b,c,a values=vary
        declare c,a,b; init c,a,b values=vary
        dump a; dump b; dump c; close
    """)
    for name in "abc":
        assert_same(run.values(name), pattern("vary", 100))


def test_a_different_declaration_is_refused_with_both_descriptions(job):
    cases = {
        "shape": ("shape=10x11", "[10, 10]", "[10, 11]"),
        "flat": ("shape=100", "[10, 10]", "[100]"),
        "type": ("shape=10x10 type=bf16", "fp32", "bf16"),
        "rule": ("shape=10x10 settings='rule=adam lr=1'", "rule=sgd", "rule=adam"),
        "rate": ("shape=10x10 settings='rule=sgd lr=0.5'", "lr=1", "lr=0.5"),
    }
    script = ["connect"]
    script += [f"declare {name}.w shape=10x10 rank=0|2" for name in cases]
    script += ["barrier"]
    script += [f"declare {name}.w {case[0]} rank=1 expect=MISMATCH" for name, case in cases.items()]
    script += [
        "declare rule.w shape=10x10 rank=1; init rule.w; exchange rule.w; dump rule.w; close"
    ]
    run = job.train("\n".join(script))

    errors = run.reports("error")
    for error, (name, (_, first, second)) in zip(errors, cases.items(), strict=True):
        assert_mentions(error.text, f"{name}.w", first, second)
    assert_same(run.values("rule.w"), -3)


@pytest.mark.tcp_only
def test_a_rank_that_gives_up_over_its_declaration_does_not_hang_the_others(job):
    run = job.run("""
        connect; declare w rank=0|2; barrier expect=OK|JOB
        declare w shape=101 rank=1
        init w expect=OK|JOB; exchange w expect=JOB; close expect=JOB
    """).wait(1)
    assert run.error(rank=1).status == "MISMATCH"
    for rank in (0, 2):
        assert_mentions(run.error(rank=rank).text, "rank 1", "MISMATCH")


@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("schedule=polly", ["schedule=polly", "constant", "step", "linear", "poly ", "cosine"]),
        ("lr=fast", ["lr=fast", "a number"]),
        ("momentun=0.9", ["momentun", "momentum", "weight_decay", "nesterov"]),
        ("rule=adam momentum=0.9", ["momentum", "rule=adam", "rule=sgd"]),
        ("schedule=poly", ["steps="]),
    ],
)
def test_a_wrong_tensor_setting_is_named_with_the_choices(job, settings, words):
    script = f"""
        connect; declare w settings='{settings}' expect=INVALID
        declare w; init w; exchange w; dump w; close
    """
    run = job.train(script, servers=1, trainers=1)
    assert_mentions(run.error().text, *words)
    assert_same(run.values("w"), -1)


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.every_queue
def test_everyone_gets_the_initial_values_of_the_lowest_rank_even_if_it_is_last(job):
    size = 2 * CHUNK + 9
    run = job.run(f"""
        connect; declare w shape={size}
        await the_others rank=0; say offering
        init w values=noise; dump w; close
    """)
    run.said("offering", count=2)
    job.release("the_others")
    assert_same(run.wait().values("w"), pattern("noise", size))
    assert len(run.reports("dump", step=0)) == 3


@pytest.mark.tcp_only
def test_a_later_offer_returns_the_current_values(job):
    run = job.train("connect; declare w; init w; push w; init w values=7; dump w; close")
    assert_same(run.values("w"), -3)
    assert run.step("w") == 1


@pytest.mark.tcp_only
def test_a_tensor_without_initial_values_is_never_served_as_zeros(job):
    run = job.train("""
        connect; declare orphan
        fill orphan values=5; pull orphan expect=NO_VALUES; push orphan expect=NO_VALUES
        dump orphan; close
    """)
    assert_mentions(run.error().text, "orphan")
    assert_same(run.values("orphan"), 5)


@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_a_dropped_name_can_be_declared_anew(job):
    run = job.train(f"""
        connect; declare kept; init kept
        repeat 3
            declare w shape={CHUNK + 1}; init w; exchange w grad=vary; dump w as=long
            drop w; barrier
            declare w shape=5 type=fp16; init w values=10; exchange w; dump w as=short
            drop w; barrier
            exchange kept
        end
        dump kept; close
    """)
    assert_same(run.values("long"), descend(CHUNK + 1, 1))
    assert_same(run.values("short"), 7)
    assert run.step("long") == run.step("short") == 1
    assert_same(run.values("kept"), -9)


@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_a_tensor_is_freed_when_the_last_trainer_drops_it(job):
    size = 4 * CHUNK
    cluster = job.start(
        f"""
        connect; declare w shape={size}; init w values=4
        drop w rank=1; barrier
        pull w rank=0; dump w rank=0; await counted; drop w rank=0
        await freed; close
        """,
        trainers=2,
        dead_after=4 * job.dead_after,
    )

    def model_bytes(status):
        return sum(server["model_bytes"] for server in status["servers"])

    assert_same(cluster.trainers[0].values("w"), 4)
    job.status_when(cluster.address, lambda s: model_bytes(s) >= 4 * size, "the model to count")
    job.release("counted")
    status = job.status_when(cluster.address, lambda s: model_bytes(s) == 0, "the model to go")
    assert status["tensors"] == []
    job.release("freed")
    cluster.wait()


@pytest.mark.tcp_only
def test_a_tensor_with_an_unfinished_request_cannot_be_dropped(job):
    run = job.train("""
        connect; declare w; init w
        await refused rank=1|2
        exchange w async=1
        drop w rank=0 expect=BUSY; release refused rank=0
        wait; dump w; drop w; close
    """)
    assert_same(run.values("w"), -3)
