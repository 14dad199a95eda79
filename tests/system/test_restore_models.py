"""Starting from a model: folders, shards, exported tables and other float types."""

import json

import numpy as np
import pytest
from aftermath import CHUNK, CHUNK_SIZE
from harness import assert_mentions
from harness.reference import assert_same, pattern, rounded
from harness.tables import Workload, counts, spread_ids, write_batch
from safetensors.numpy import load_file, save_file

pytestmark = pytest.mark.tcp_only

COUNT = 3 * CHUNK + 5
MODEL = {"a": pattern("noise", COUNT), "b": pattern("noise", 7, seed=1)}
INDEX = "model.safetensors.index.json"


def write_shards(folder, tensors=MODEL, index=INDEX):
    shards = {name: f"model-{i:05}-of-00002.safetensors" for i, name in enumerate(tensors, 1)}
    for name, file in shards.items():
        save_file({name: tensors[name]}, folder / file)
    (folder / index).write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": shards}))


def write_cache(folder):
    """As in Hugging Face's cache, every file is a link to a blob that has no telling name."""
    write_shards(folder)
    (folder.parent / "blobs").mkdir()
    for number, file in enumerate(sorted(folder.iterdir())):
        file.rename(folder.parent / "blobs" / str(number))
        file.symlink_to(f"../blobs/{number}")


def write_stale_shards(folder):
    write_shards(folder, {name: -values for name, values in MODEL.items()})
    save_file(MODEL, folder / "model.safetensors")


LAYOUTS = {
    "one file": (lambda folder: save_file(MODEL, folder / "model.safetensors"), "."),
    "adapter": (lambda folder: save_file(MODEL, folder / "adapter_model.safetensors"), "."),
    "shards": (write_shards, "."),
    "variant": (lambda folder: write_shards(folder, index="model.safetensors.index.v2.json"), "."),
    "index": (write_shards, INDEX),
    "cache": (write_cache, "."),
    "index in a cache": (write_cache, INDEX),
    "one file beside stale shards": (write_stale_shards, "."),
}


@pytest.fixture
def folder(job):
    (job.directory / "pretrained").mkdir()
    (job.directory / "pretrained" / "config.json").write_text("{}")
    return job.directory / "pretrained"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pretrained_folder_serves_a_restore_and_the_offline_commands(job, folder, layout):
    write, name = LAYOUTS[layout]
    write(folder)
    path = f"pretrained/{name}"
    script = f"connect; declare a shape={COUNT}; declare b shape=7; init a; init b; dump a; dump b"
    run = job.train(f"{script}; close", trainers=1, restore=path, chunk_size=CHUNK_SIZE)
    listing = json.loads(job.gradwire("checkpoint", "inspect", "--json", path).wait().stdout)
    assert [tensor["name"] for tensor in listing["tensors"]] == list(MODEL)
    job.gradwire("checkpoint", "verify", path).wait()
    job.gradwire("checkpoint", "export", path, "whole.safetensors").wait()
    exported = load_file(job.directory / "whole.safetensors")
    for name, values in MODEL.items():
        assert_same(run.values(name), values)
        assert_same(exported[name], values)


def refusal(job, path="pretrained"):
    return job.gradwire("checkpoint", "verify", path).wait(1).log


def test_an_index_names_only_files_beside_it(job, folder):
    outside = job.directory / "outside.safetensors"
    save_file(MODEL, outside)
    for name in "../outside.safetensors", str(outside), "..":
        (folder / INDEX).write_text(json.dumps({"weight_map": {"a": name}}))
        assert_mentions(refusal(job), INDEX, f"'{name}'", "beside it")


def test_a_folder_that_is_not_one_whole_model_is_explained(job, folder):
    assert_mentions(refusal(job), "holds no checkpoint", "model.safetensors")
    assert_mentions(refusal(job, "pretrained/config.json"), "no weight_map")
    write_shards(folder)
    first, second = sorted(folder.glob("*.safetensors"))
    export = job.gradwire("checkpoint", "export", "pretrained", second).wait(1)
    assert_mentions(export.log, "being exported")
    save_file(MODEL, first)
    assert_mentions(refusal(job), "'b' twice")
    save_file({"c": MODEL["b"]}, second)
    assert_mentions(refusal(job), f"puts 'b' in {second.name}")
    second.rename(folder / "model.other.safetensors")
    assert_mentions(refusal(job), f"{second.name} is missing")
    (folder / INDEX).write_text('{"weight_map": {"a": 1}}')
    assert_mentions(refusal(job), f"{INDEX} is damaged")
    (folder / INDEX).unlink()
    assert_mentions(refusal(job), f"both {first.name} and model.other.safetensors")


@pytest.mark.parametrize("shuffled", [False, True])
def test_an_export_restores_its_tables_under_any_rule(job, shuffled):
    work = Workload(job, ids=5000, width=5, trainers=1, steps=1)
    save = "connect; declare t table=1 shape=5; write_rows t batch=all; checkpoint saves; close"
    job.train(save, trainers=1)
    job.gradwire("checkpoint", "export", "saves", "model.safetensors").wait()
    model = load_file(job.directory / "model.safetensors")
    assert model.keys() == {"t.ids", "t.rows"}
    if shuffled:
        order = np.random.default_rng(0).permutation(5000)
        edited = {"t.ids": model["t.ids"][order], "t.rows": model["t.rows"][order].astype("f2")}
        save_file(edited, job.directory / "model.safetensors")
    rule = "rule=adagrad lr=0.5 initial_accumulator_value=9"
    run = job.train(
        f"""
        connect; declare t table=1 shape=4 expect=MISMATCH
        declare t table=1 shape=5 settings='{rule} expire_after=3'
        count_rows t; pull_rows t batch=all as=first
        push_rows t batch=batch.0.0; pull_rows t batch=all as=later; close
        """,
        servers=3,
        trainers=1,
        replicas=2,
        restore="model.safetensors",
    )
    assert counts(run) == [5000]
    assert_same(run.values("first"), work.first.ravel())
    expected = work.optimized("adagrad", [1], lr=0.5, first_sum=9.0)
    np.testing.assert_allclose(run.values("later"), expected, atol=1e-5)
    listing = job.gradwire("checkpoint", "inspect", "--json", "model.safetensors").wait()
    assert [(t["name"], t["rows"]) for t in json.loads(listing.stdout)["tensors"]] == [("t", 5000)]


def test_a_model_whose_table_repeats_an_id_is_refused(job):
    model = {"t.ids": np.array([5, 6, 5], np.uint64), "t.rows": np.ones((3, 2), np.float32)}
    save_file(model, job.directory / "model.safetensors")
    script = "connect; declare t table=1 shape=2 expect=STORAGE; close"
    run = job.train(script, trainers=1, restore="model.safetensors")
    assert_mentions(run.error().text, "'t'", "id 5 twice")


def test_what_cannot_be_declared_does_not_count_against_a_restore(job):
    ids = spread_ids(9)
    write_batch(job, "batch", ids, np.ones((9, 2)))
    model = {"t.ids": ids, "t.rows": np.ones((9, 2), np.float32), "mask": np.ones(3, bool)}
    save_file(model | {"position_ids": np.arange(4)}, job.directory / "model.safetensors")
    script = "connect; declare t table=1 shape=2; repeat 3; push_rows t; end; pull_rows t as=t"
    run = job.train(f"{script}; close", trainers=1, restore="model.safetensors")
    assert_same(run.values("t"), -2)


def test_a_model_is_converted_to_the_declared_types(job):
    fine = pattern("noise", COUNT)
    cases = {
        f"{stored}_{declared}": (fine.astype(stored), declared)
        for stored in ("f8", "f4", "f2")
        for declared in ("fp32", "fp16", "bf16")
    }
    save_file({name: case[0] for name, case in cases.items()}, job.directory / "m.safetensors")
    script = ["connect"]
    for name, (_, declared) in cases.items():
        script += [f"declare {name} shape={COUNT} type={declared}; init {name}; dump {name}"]
        script += [f"read_state {name} state=master as={name}_master"]
    run = job.train(
        "\n".join([*script, "close"]), trainers=1, restore="m.safetensors", chunk_size=CHUNK_SIZE
    )
    for name, (stored, declared) in cases.items():
        assert_same(run.values(name), rounded(stored.astype("f4"), declared))
        assert_same(run.values(f"{name}_master"), stored.astype("f4"))


def test_a_value_that_overflows_the_declared_type_is_an_error(job):
    model = {"w": np.array([1, -np.inf, 70000], np.float32), "huge": np.array([1e300])}
    save_file(model, job.directory / "model.safetensors")
    run = job.train(
        """
        connect; declare w shape=3 type=fp16 expect=STORAGE; declare huge shape=1 expect=STORAGE
        declare w shape=3; init w; dump w; close
        """,
        trainers=1,
        restore="model.safetensors",
    )
    assert_mentions(run.log, "'w' in", "70000 at index 2", "too large for fp16")
    assert_mentions(run.log, "'huge' in", "1e+300 at index 0", "too large for fp32")
    assert_same(run.values("w"), model["w"])
