"""Starting from saved state, and reading it with no job."""

import json
import signal

import numpy as np
import pytest
from aftermath import CHUNK, CHUNK_SIZE, named
from harness import assert_mentions
from harness.reference import assert_same, descend, pattern, rounded
from harness.tables import write_batch
from safetensors.numpy import load_file, save_file

COUNT = 7 * CHUNK + 3
ADAM = "rule=adam lr=0.1 amsgrad=true schedule=cosine warmup=2 steps=12"


@pytest.mark.also_shm
def test_adam_resumed_on_fewer_servers_gives_the_bits_of_a_run_that_never_stopped(job):
    script = f"""
        connect
        declare w shape={COUNT} settings='{ADAM}'; init w values=noise
        declare h shape={COUNT} type=bf16 seed=1 settings='{ADAM}'; init h values=noise
        declare empty shape=0; init empty
        until w step=10
            set h settings='lr=0.03' round=4 once=set0 rank=0
            set h settings='lr=0.03' round=4 once=set1 rank=1
            checkpoint saves round=6 rank=0
            exchange w grad=noise; exchange h grad=noise; say stepped
        end
        dump w; dump h
        read_state w state=exp_avg; read_state w state=max_exp_avg_sq; read_state h state=master
        close
    """
    settings = {"trainers": 2, "deterministic": True, "chunk_size": CHUNK_SIZE}
    whole = job.train(script, servers=3, **settings)
    resumed = job.train(script, servers=2, restore="saves", **settings)
    assert len(resumed.reports("said", rank=0)) == 4
    for label in "w", "h", "exp_avg", "max_exp_avg_sq", "master":
        assert resumed.values(label).tobytes() == whole.values(label).tobytes(), label


@pytest.mark.tcp_only
def test_a_declaration_that_differs_from_the_checkpoint_is_an_error(job):
    job.train("connect; declare w shape=10; init w; checkpoint saves; close", trainers=1)
    run = job.train(
        """
        connect; declare w shape=11 expect=MISMATCH
        declare new; init new values=5; dump new
        declare own name=.gradwire.own; close
        """,
        trainers=1,
        restore="saves",
        restore_partial=True,
    )
    assert_mentions(run.error().text, "'w'", "[10]", "[11]")
    assert_same(run.values("new"), 5)
    assert_mentions(run.log, "Declared, but not stored: 'new'.")


@pytest.mark.tcp_only
def test_the_offline_commands_read_what_a_job_saved(job):
    job.train(
        f"""
        connect
        declare w name=layer.weight shape=3x{COUNT}; init w
        declare h name=layer.bias shape=5 type=fp16; init h
        repeat 4; exchange w grad=vary; exchange h grad=vary; end
        checkpoint saves rank=0; close
        """,
        chunk_size=CHUNK_SIZE,
    )
    listing = json.loads(job.gradwire("checkpoint", "inspect", "--json", "saves").wait().stdout)
    assert (listing["step"], listing["trainers"]) == (4, 3)
    assert listing["path"].endswith(*named(4))
    shapes = {tensor["name"]: tensor["shape"] for tensor in listing["tensors"]}
    assert shapes == {"layer.weight": [3, COUNT], "layer.bias": [5]}
    job.gradwire("checkpoint", "verify", "saves").wait()

    job.gradwire("checkpoint", "export", "saves", "model.safetensors").wait()
    model = load_file(job.directory / "model.safetensors")
    assert model.keys() == shapes.keys()
    assert_same(model["layer.weight"], descend(3 * COUNT, 4).reshape(3, COUNT))
    assert model["layer.bias"].dtype == np.float16
    assert_same(model["layer.bias"], rounded(descend(5, 4), "fp16"))


def test_a_plain_safetensors_model_gives_the_initial_values(job):
    first = pattern("vary", COUNT, seed=5)
    model = {"w": first, "h": first.astype(np.float16), "batches": np.array([7])}
    save_file(model, job.directory / "model.safetensors")
    run = job.train(
        f"""
        connect
        declare w shape={COUNT}; declare h shape={COUNT} type=fp16; declare new
        init w values=1; init h values=1; init new values=1
        repeat 2; exchange w grad=vary; exchange h grad=vary; end
        dump w; dump h; dump new; close
        """,
        restore="model.safetensors",
        restore_partial=True,
        chunk_size=CHUNK_SIZE,
    )
    assert run.step("w") == 2
    assert_same(run.values("w"), descend(COUNT, 2, start=first))
    assert_same(run.values("h"), rounded(descend(COUNT, 2, start=first), "fp16"))
    assert_same(run.values("new"), 1)


@pytest.mark.parametrize(
    ("saved", "declared"), [("fp32", "bf16"), ("bf16", "fp32"), ("bf16", "fp16")]
)
def test_a_checkpoint_is_converted_to_the_declared_type_with_its_state(job, saved, declared):
    script = f"""
        connect; declare w shape={COUNT} type={{}} settings='{ADAM}'; init w values=noise; {{}}
        dump w; read_state w state=master; read_state w state=exp_avg; get w setting=lr
        barrier; exchange w grad=noise; dump w as=later; checkpoint again rank=0; close
    """
    train = "set w settings=lr=0.03; repeat 3; exchange w grad=noise; end; checkpoint saves rank=0"
    settings = {"trainers": 2, "chunk_size": CHUNK_SIZE, "replicas": 2}
    before = job.train(script.format(saved, train), **settings)
    after = job.train(script.format(declared, ""), restore="saves", **settings)
    assert (after.step("w"), after.step("later")) == (3, 4)
    assert_same(after.values("w"), rounded(before.values("master"), declared))
    for state in "master", "exp_avg":
        assert_same(after.values(state), before.values(state))
    assert [report.text for report in after.reports("setting")] == ["0.03"] * 2
    listing = json.loads(job.gradwire("checkpoint", "inspect", "--json", "again").wait().stdout)
    assert [tensor["dtype"] for tensor in listing["tensors"]] == [
        declared.upper().replace("FP", "F")
    ]


@pytest.mark.tcp_only
def test_a_checkpoint_that_overflows_the_declared_type_fails_the_job(job):
    job.train("connect; declare w; init w values=70000; checkpoint saves; close", trainers=1)
    run = job.run("connect; declare w type=fp16 expect=any", trainers=1, restore="saves").wait(1)
    assert_mentions(run.log, "cannot restore 'w'", "70000", "too large for fp16")


def settings_seen(run, **fields):
    return [report.text for report in run.reports("setting", **fields)]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_get_gives_the_restored_settings_before_and_after_the_first_push(job, mode):
    declare = "connect; declare w shape=1 settings='lr=1 {}'; init w; declare t table=1 shape=1"
    write_batch(job, "batch", [1], [[1]])
    get = "get w setting=lr; get w setting=weight_decay; get t setting=lr"
    step = "exchange w; push_rows t"
    tune = "set w settings='lr=0.25 weight_decay=0.5'; set t settings=lr=0.5"
    job.train(
        f"{declare.format('')}; {tune}; {step}; checkpoint saves; close", trainers=1, mode=mode
    )
    run = job.train(
        f"""
        {declare.format("weight_decay=2")}; {get}; {step}; dump w; {get}
        set w settings=lr=1; {get}; close
        """,
        trainers=1,
        mode=mode,
        restore="saves",
    )
    assert settings_seen(run) == ["0.25", "2", "0.5"] * 2 + ["1", "2", "0.5"]
    assert_same(run.values("w"), -0.25 - 0.25 * (1 + 2 * -0.25))


def test_a_replacement_keeps_what_was_set_after_a_restore_with_other_settings(job):
    job.train("connect; declare w; init w; exchange w; checkpoint saves; close", trainers=1)
    declare = "connect; declare w settings=lr=2; init w"
    first = (
        "set w settings=lr=0.25 once=set; repeat 2; exchange w; end; barrier; raise KILL once=die"
    )
    run = job.train(f"{declare}; {first}; dump w; close", trainers=1, restore="saves", restarts=1)
    assert_same(run.values("w"), -1 - 4 * 0.25)


def test_get_gives_a_replacement_the_settings_that_it_will_push_with(job):
    write_batch(job, "batch", [1], [[1]])
    declare = "connect; declare w; init w; declare t table=1 shape=1"
    tune = "set w settings=lr=0.25; set t settings=lr=0.5; exchange w; push_rows t; barrier"
    cluster = job.start(
        f"{declare}; {tune}; raise KILL rank=1; await end; close",
        trainers=2,
        min_trainers=1,
        dead_after=job.dead_after,
    )
    cluster.trainers[1].wait(-signal.SIGKILL)
    script = f"{declare}; get w setting=lr; get t setting=lr; close"
    assert settings_seen(job.trainer(cluster.address, 1, script).wait()) == ["0.25", "0.5"]
    job.release("end")
    cluster.trainers[0].wait()
