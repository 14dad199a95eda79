"""Stored arrays and aliases in checkpoints, model files and exports."""

import json
from pathlib import Path

import numpy as np
import pytest
from by_name import (
    BITS,
    LARGE,
    assert_has,
    both_sizes,
    every_type,
    exported,
    floats,
    get,
    noise,
    put,
    start,  # noqa: F401
    write_model,
)
from harness import assert_mentions
from harness.reference import assert_same
from prelude import fails, full, together

# ruff: noqa: F811

MOMENTUM = {"lr": 1, "momentum": 0.5}


def command(job, *words):
    return job.gradwire("checkpoint", *map(str, words)).wait().stdout


def finish(cluster, *members):
    for member in members:
        member.close()
    cluster.wait()


def pass_judgement(member):
    """A restore is judged when an iteration ends, which a second push shows."""
    tensor = member.declare(".gradwire.clock", full(0, 1))
    for _ in range(2):
        tensor.push(full(1, 1))
    member.barrier()


def test_every_type_goes_through_a_checkpoint_an_export_and_a_model_file(job, start):
    arrays = every_type() | {"w": floats(full(-1))}
    hidden = {".gradwire.state": noise("U8", [LARGE])}
    cluster, member = start(1, checkpoint_dir="saved")
    for name, array in (every_type() | hidden).items():
        put(member, name, array)
    member.declare("w", full(0), lr=1).push(full(1))
    finish(cluster, member)

    assert_mentions(command(job, "verify", "saved"), "is intact: step 1")
    assert_mentions(command(job, "inspect", "saved"), "BOOL.small: bool [4] stored\n")
    listed = json.loads(command(job, "inspect", "--json", "saved"))["tensors"]
    assert {"name": "F4.small", "stored": True, "dtype": "F4", "shape": [4]} in listed
    assert exported(job, "saved") == arrays
    (job.directory / "export.safetensors").rename(job.directory / "model.safetensors")
    assert exported(job, "model.safetensors") == arrays

    for source, expected in [("saved", arrays | hidden), ("model.safetensors", arrays)]:
        cluster, member = start(1, servers=3, restore=source, checkpoint_dir=f"from-{source}")
        assert_has(member, expected)
        pass_judgement(member)
        finish(cluster, member)
        assert exported(job, f"from-{source}") == arrays


def test_the_sample_of_the_format_opens(job):
    arrays = {dtype: noise(dtype, [2, 4]) for dtype in BITS}
    sample = Path(__file__).parents[1] / "fixtures" / "checkpoint-v3-arrays"
    assert exported(job, sample) == arrays | {"tied": arrays["BF16"]}


def test_puts_alone_are_not_saved_and_leave_the_steps_of_checkpoints_as_they_are(job, start):
    cluster, member = start(1, checkpoint_dir="idle")
    put(member, "a", floats([1]))
    finish(cluster, member)
    assert not list(job.directory.glob("idle/step-*"))

    cluster, member = start(1, checkpoint_dir="saved", checkpoint_every=2, checkpoint_keep=9)
    tensor = member.declare("w", full(0), lr=1)
    for step in range(1, 6):
        put(member, "a", floats(full(step, LARGE)))
        tensor.push(full(1))
    tensor.drop()
    finish(cluster, member)
    saved = sorted(job.directory.glob("saved/step-*"))
    assert [int(path.name[5:]) for path in saved] == [2, 4, 5]
    assert exported(job, "saved") == {"w": floats(full(-5)), "a": floats(full(5, LARGE))}


@both_sizes
def test_a_put_after_an_iterations_end_stays_out_of_its_checkpoint(job, start, size):
    cluster, member = start(1, checkpoint_dir="saved", checkpoint_every=1, checkpoint_keep=99)
    tensor = member.declare("w", full(0), lr=1)
    for step in range(1, 13):
        put(member, "a", floats(full(step, size)))
        tensor.push(full(1))
        member.end_iteration()
    finish(cluster, member)
    for step in range(1, 13):
        assert exported(job, f"saved/step-{step:010}")["a"] == floats(full(step, size))


def test_a_save_during_puts_has_each_array_whole(job, start):
    _, saver, writer = start()
    put(writer, "a", floats(full(0, LARGE)))

    def work(member):
        for turn in range(60 if member is writer else 6):
            if member is writer:
                put(writer, "a", floats(full(turn, LARGE + turn % 3)))
            else:
                saver.checkpoint(job.directory / f"saved{turn}")

    together(work, [saver, writer])
    for turn in range(6):
        values = np.frombuffer(exported(job, f"saved{turn}")["a"][2], np.float32)
        assert_same(values, full(values[0], LARGE + int(values[0]) % 3))


@pytest.fixture
def saved(job, start):
    """A checkpoint with "w" after one step with momentum, its alias "tied", and "frozen"."""
    cluster, member = start(1, checkpoint_dir="saved")
    member._stored.alias("tied", "w")
    put(member, "frozen", floats(full(3, LARGE), "F16"))
    member.declare("w", full(0, LARGE), **MOMENTUM).push(full(2, LARGE))
    finish(cluster, member)
    return "saved"


def test_a_restored_tensor_that_was_read_can_be_declared_later_with_its_state(job, start, saved):
    assert exported(job, saved)["tied"] == floats(full(-2, LARGE))
    assert_mentions(command(job, "inspect", saved), "tied: an alias of w")
    _, member = start(1, restore=saved)
    assert_has(member, {"tied": floats(full(-2, LARGE)), "frozen": floats(full(3, LARGE), "F16")})
    put(member, "new", floats([1]))
    pass_judgement(member)
    tensor = member.declare("w", full(9, LARGE), **MOMENTUM)
    assert_same(tensor.exchange(full(2, LARGE)), -5)
    assert_same(member.declare("frozen", full(9, LARGE)).pull(), 3)


def test_a_put_or_a_removal_claims_a_restored_entry_and_replaces_it(job, start, saved):
    cluster, member = start(1, restore=saved, checkpoint_dir="next")
    put(member, "w", floats([4], "F64"))
    member._stored.remove("frozen")
    pass_judgement(member)
    finish(cluster, member)
    assert exported(job, "next") == {"w": floats([4], "F64"), "tied": floats([4], "F64")}


def test_a_put_of_a_restored_tensors_shape_keeps_its_state_through_a_save(job, start, saved):
    cluster, member = start(1, restore=saved, checkpoint_dir="next")
    get(member, "frozen")
    put(member, "w", floats(full(10, LARGE)))
    pass_judgement(member)
    finish(cluster, member)
    _, member = start(1, restore="next")
    tensor = member.declare("w", full(0, LARGE), **MOMENTUM)
    assert_same(tensor.exchange(full(2, LARGE)), 7)


def test_a_restored_array_that_was_only_described_is_not_claimed(start, saved):
    _, member = start(1, restore=saved)
    member.declare("w", full(0, LARGE), **MOMENTUM)
    assert member._stored.describe("frozen") == ("F16", (LARGE,))
    with fails("MISMATCH", "Stored, but not declared: 'frozen'."):
        pass_judgement(member)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_checkpoints_tied_weight_keeps_its_state_under_the_other_name(job, start, saved, dtype):
    cluster, *members = start(restore=saved, checkpoint_dir="next")

    def train(member):
        member._stored.alias("w", "tied")
        get(member, "frozen")
        tensor = member.declare("tied", full(9, LARGE, dtype), **MOMENTUM)
        assert_same(tensor.exchange(full(2, LARGE, dtype)), -5)

    together(train, members)
    finish(cluster, *members)
    values = floats(full(-5, LARGE), "F32" if dtype is np.float32 else "F16")
    assert exported(job, "next").items() >= {"w": values, "tied": values}.items()


@pytest.mark.parametrize("frozen", [False, True], ids=["declared", "frozen"])
@pytest.mark.parametrize("names", [["a"], ["b"], ["c"], ["a", "b", "c"]], ids="".join)
def test_a_model_may_have_a_tied_weight_under_any_of_its_names(job, start, names, frozen):
    array = floats(np.arange(LARGE))
    write_model(job.directory / "model.safetensors", dict.fromkeys(names, array))
    cluster, *members = start(restore="model.safetensors", checkpoint_dir="saved")

    def train(member):
        member._stored.alias("b", "a")
        member._stored.alias("c", "a")
        values = get(member, "a") if frozen else floats(member.declare("a", full(0, LARGE)).pull())
        assert values == array
        pass_judgement(member)

    together(train, members)
    finish(cluster, *members)
    assert exported(job, "saved") == dict.fromkeys("abc", array)
    assert len(json.loads(command(job, "inspect", "--json", "saved"))["aliases"]) == 2


def test_a_models_entry_that_was_read_is_declared_with_its_full_precision(job, start):
    values = np.linspace(1, 2, LARGE)
    write_model(job.directory / "model.safetensors", {"w": floats(values, "F64")})
    _, member = start(1, restore="model.safetensors")
    assert get(member, "w") == floats(values, "F64")
    tensor = member.declare("w", full(0, LARGE, np.float16))
    assert_same(tensor.read_state("master"), values.astype(np.float32))
    pass_judgement(member)


def test_an_array_that_the_restore_lacked_is_an_error_only_once_it_is_declared(job, start):
    write_model(job.directory / "model.safetensors", {"ids": noise("I64", [3])})
    _, member = start(1, restore="model.safetensors")
    put(member, "w", floats([1]))
    member.declare("w", full(0, 1))
    with fails("MISMATCH", "not declared: none.", "Declared, but not stored: 'w'."):
        pass_judgement(member)
