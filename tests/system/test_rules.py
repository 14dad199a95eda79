"""Optimizers, schedules, hyperparameters and optimizer state, from end to end."""

import signal

import numpy as np
import pytest
from harness import assert_mentions
from harness.optimizers import Optimizer
from harness.reference import CHUNK, assert_same, mean, pattern, rounded
from numpy.testing import assert_allclose

RULES = [
    {"rule": "sgd", "lr": 0.1, "weight_decay": 0.01, "schedule": "step", "step_size": 7},
    {"rule": "sgd", "lr": 0.02, "momentum": 0.9, "dampening": 0.1, "maximize": True},
    {"rule": "sgd", "lr": 0.02, "momentum": 0.9, "nesterov": True, "warmup": 5},
    {"rule": "adam", "lr": 0.01, "schedule": "cosine", "steps": 90, "warmup": 3, "lr_end": 0.001},
    {"rule": "adam", "lr": 0.01, "amsgrad": True, "betas": (0.8, 0.9), "weight_decay": 0.1},
    {"rule": "adamw", "lr": 0.01, "eps": 1e-3, "schedule": "linear", "steps": 120},
    {"rule": "adagrad", "lr": 0.1, "lr_decay": 0.05, "initial_accumulator_value": 0.5},
    {"rule": "rmsprop", "lr": 0.01, "weight_decay": 0.1},
    {"rule": "rmsprop", "lr": 0.01, "alpha": 0.9, "eps": 0.01, "centered": True, "maximize": True},
    {"rule": "rmsprop", "lr": 0.002, "eps": 0.01, "momentum": 0.8, "centered": True},
    {"rule": "lion", "lr": 0.01},
    {"rule": "lion", "lr": 0.01, "betas": (0.95, 0.98), "weight_decay": 0.5, "maximize": True},
    {"rule": "average"},
]


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_every_rule_follows_a_double_precision_reference(job, dtype):
    size, steps = 2500, job.size(100, rdma=10)
    models = [Optimizer(pattern("vary", size, seed=i), **rule) for i, rule in enumerate(RULES)]
    for step in range(steps):
        for i, model in enumerate(models):
            model.step(mean(size, step, weights=[1, 2, 4], seed=i))

    script = ["connect"]
    for i, model in enumerate(models):
        script += [f"declare t{i} shape={size} type={dtype} seed={i} settings='{model}'"]
        script += [f"init t{i} values=vary"]
    script += [f"repeat {steps}"]
    script += [f"exchange t{i} grad=vary weight=1,2,4 async=1" for i in range(len(models))]
    script += ["wait; end"]
    for i, model in enumerate(models):
        script += [f"dump t{i}"]
        states = [*model.state, "master", "step"] if model.steps else []
        script += [f"read_state t{i} state={name} as=t{i}.{name} rank=1" for name in states]
    run = job.train("\n".join([*script, "close"]), chunk_size="4KiB")

    for i, model in enumerate(models):
        master = run.values(f"t{i}.master") if model.steps else model.values
        assert_allclose(master, model.values, rtol=2e-5, atol=2e-5, err_msg=str(model))
        assert_same(run.values(f"t{i}"), rounded(master, dtype))
        for name, state in model.state.items():
            assert_allclose(run.values(f"t{i}.{name}"), state, rtol=1e-4, atol=2e-5, err_msg=name)
        assert not model.steps or list(run.values(f"t{i}.step")) == [steps]


def for_each_rule(line):
    """Repeats a line of a script, with {t} as a tensor and {settings} as its settings."""
    return "\n".join(
        line.format(t=f"t{i}", settings=Optimizer(0, **rule)) for i, rule in enumerate(RULES)
    )


def results(run):
    return [run.values(f"t{i}").tobytes() for i in range(len(RULES))]


@pytest.mark.tcp_only
def test_every_rule_keeps_its_bits_through_a_failover_and_a_restore(job):
    script = f"""
        connect
        {for_each_rule("declare {t} shape=5000 settings='{settings}'; init {t} values=noise")}
        until t0 step=8
            checkpoint saves round=3 rank=0; say halfway round=4; await killed round=4
            {for_each_rule("exchange {t} grad=noise")}
        end
        {for_each_rule("dump {t}")}
        close
    """
    settings = {"trainers": 2, "deterministic": True, "chunk_size": "4KiB"}
    cluster = job.start(script, servers=3, replicas=2, dead_after=job.dead_after, **settings)
    cluster.trainers[0].said("halfway")
    cluster.servers[1].signal(signal.SIGKILL)
    job.release("killed")
    survived = results(cluster.trainers[0].wait())
    unsaved = script.replace("checkpoint saves round=3 rank=0;", "")
    assert results(job.train(unsaved, servers=1, **settings)) == survived
    assert results(job.train(unsaved, servers=2, restore="saves", **settings)) == survived


@pytest.mark.tcp_only
def test_every_rule_gives_one_asynchronous_trainer_the_bits_of_sync(job):
    script = f"""
        connect
        {for_each_rule("declare {t} shape=5000 settings='{settings}'; init {t} values=noise")}
        repeat 5; {for_each_rule("exchange {t} grad=noise")}; end
        {for_each_rule("dump {t}")}
        close
    """
    sync, free = (job.train(script, trainers=1, mode=mode) for mode in ("sync", "async"))
    assert results(free) == results(sync)


@pytest.mark.tcp_only
def test_every_optimizer_runs_on_the_change_of_a_round(job):
    run = job.train(
        f"""
        connect
        {for_each_rule("declare {t} shape=500 settings='{settings}'; init {t} values=noise")}
        repeat 4; {for_each_rule("exchange {t} grad=vary weight=1,2,4 async=1")}; wait; end
        {for_each_rule("dump {t}")}
        close
        """,
        mode="rounds",
    )
    for i, rule in enumerate(RULES):
        model = Optimizer(pattern("noise", 500), **rule)
        for step in range(4):
            uploaded = mean(500, step, weights=[1, 2, 4])
            model.step(uploaded if rule["rule"] == "average" else model.values - uploaded)
        assert_allclose(run.values(f"t{i}"), model.values, atol=2e-5, err_msg=str(model))


@pytest.mark.tcp_only
def test_a_momentum_buffer_cannot_be_added_by_a_change_or_a_restore(job):
    declare = "connect; declare w settings='rule=rmsprop centered=true"
    run = job.train(
        f"{declare}'; init w; set w settings=momentum=0.5 expect=INVALID; checkpoint saves; close",
        trainers=1,
    )
    assert_mentions(run.error().text, "no momentum_buffer", "momentum above 0")
    run = job.train(
        f"{declare} momentum=0.5' expect=MISMATCH; close",
        trainers=1,
        restore="saves",
        restore_partial=True,
    )
    assert_mentions(run.error().text, "momentum=0.5", "declare it as it was saved")


def test_a_polynomial_schedule_counts_from_zero_and_ends_at_zero(job):
    run = job.train("""
        connect; declare w settings='schedule=poly lr=0.1 lr_end=0 steps=10 power=2'; init w
        repeat 13; dump w rank=0; exchange w; end
        close
    """)
    rates = -np.diff([values[0] for values in run.history("w")]) / 3
    assert_allclose(rates[:10], [0.1 * (1 - t / 10) ** 2 for t in range(10)], atol=1e-7)
    assert list(rates[10:]) == [0, 0]


@pytest.mark.tcp_only
def test_a_changed_hyperparameter_holds_from_the_next_push(job):
    run = job.train(f"""
        connect; declare w shape={CHUNK + 1}; init w
        push w async=1; set w settings='lr=0.5'; push w async=1; push w async=1
        set w settings='lr=8 maximize=true'; push w async=1
        wait; pull w; dump w; close
    """)
    assert_same(run.values("w"), -3 - 1.5 - 1.5 + 24)


@pytest.mark.tcp_only
def test_ranks_that_disagree_on_a_hyperparameter_all_get_an_error(job):
    run = job.train(f"""
        connect; declare dense shape={2 * CHUNK + 1}; init dense; exchange dense
        set dense settings='lr=0.25' rank=1
        fill dense values=99; exchange dense expect=MISMATCH; dump dense as=disputed
        set dense settings='lr=0.25'; exchange dense; dump dense as=agreed; close
    """)
    for rank in range(3):
        assert_mentions(run.error(rank=rank).text, "dense", "lr=1", "lr=0.25")
    assert_same(run.values("disputed"), -3)
    assert_same(run.values("agreed"), -3.75)


@pytest.mark.tcp_only
def test_a_refused_change_of_settings_changes_nothing(job):
    run = job.train("""
        connect; declare w; init w
        set w settings='rule=adam' expect=INVALID
        set w settings='lr=5 momentun=1' expect=INVALID
        set w settings='lr=5 betas=0.5,0.5' expect=INVALID
        exchange w; dump w; close
    """)
    for error, word in zip(
        run.reports("error", rank=0), ["rule", "momentun", "betas"], strict=True
    ):
        assert word in error.text
    assert_same(run.values("w"), -3)


@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_written_state_is_read_back_and_drives_the_next_step(job):
    size = CHUNK + 100
    model = Optimizer(pattern("noise", size), rule="adam", lr=0.5)
    run = job.train(f"""
        connect; declare w shape={size} type=bf16 settings='{model}'; init w; barrier
        write_state w state=master values=noise rank=0
        write_state w state=exp_avg values=vary rank=0
        write_state w state=exp_avg_sq values=2 rank=0
        write_state w state=step values=40 rank=0
        barrier; read_state w state=exp_avg; pull w; dump w as=written; barrier
        push w grad=vary; read_state w state=master; read_state w state=step; close
    """)
    assert_same(run.values("exp_avg"), pattern("vary", size))
    assert_same(run.values("written"), rounded(model.values, "bf16"))
    model.state, model.steps = {"exp_avg": pattern("vary", size), "exp_avg_sq": 2}, 40
    model.step(mean(size, 0))
    assert_allclose(run.values("master"), model.values, atol=1e-5)
    assert list(run.values("step")) == [41]


@pytest.mark.tcp_only
def test_state_that_the_rule_lacks_is_named_with_what_it_has(job):
    run = job.train("""
        connect; declare w settings='rule=adam'; init w
        read_state w state=momentum_buffer expect=INVALID
        write_state w state=max_exp_avg_sq expect=INVALID
        close
    """)
    assert_mentions(run.error(verb="read_state").text, "momentum_buffer", "exp_avg_sq")
