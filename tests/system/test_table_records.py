"""Tables in checkpoints, exports and the status."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from harness import assert_mentions
from harness.reference import assert_same
from harness.tables import LARGEST, Workload, counts, spread_ids, write_batch
from safetensors.numpy import load_file

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint-v2"
ADAM = "rule=adam lr=0.1 admit_after=2 expire_after=3 schedule=cosine steps=12"


def test_a_table_resumed_on_other_servers_gives_the_bits_of_a_run_that_never_stopped(job):
    Workload(job, ids=3000, size=400, trainers=2, steps=10)
    script = f"""
        connect; declare t table=1 shape=5 settings='{ADAM}'; declare w; init w
        peek_rows t batch=all
        until t step=10
            checkpoint saves round=6 rank=0
            pull_rows t; push_rows t; exchange w; say stepped
        end
        peek_rows t batch=all as=t; count_rows t; dump w; close
    """
    whole = job.train(script, servers=3, trainers=2)
    resumed = job.train(script, servers=2, trainers=2, restore="saves")
    assert len(resumed.reports("said", rank=0)) == 4
    for label in "t", "w":
        assert resumed.values(label).tobytes() == whole.values(label).tobytes(), label
    assert counts(resumed) == counts(whole)
    assert 100 < counts(whole)[0] < 1000


@pytest.mark.also_tsan
@pytest.mark.tcp_only
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_steps_during_the_write_do_not_change_what_is_saved(job, mode):
    work = Workload(job, ids=60_000, size=20_000, trainers=1, steps=6)
    run = job.train(
        """
        connect; declare t table=1 shape=5 settings='lr=1 init=zeros'
        write_rows t batch=all; repeat 2; push_rows t; end
        checkpoint_start saves; repeat 4; push_rows t; end; checkpoint_wait
        peek_rows t batch=all as=t; close
        """,
        trainers=1,
        mode=mode,
        faults="checkpoint_delay=2ms",
    )
    assert_same(run.values("t"), (work.first + work.descent([1])).ravel())
    said = job.gradwire("checkpoint", "export", "saves", "out").wait().stdout
    saved = load_file(job.directory / "out")
    assert f"wrote {len(saved)} tensors" in said
    expected = (work.first + work.descent([1], steps=2))[np.argsort(work.ids)]
    assert_same(saved["t.rows"][np.argsort(saved["t.ids"])], expected)


@pytest.mark.tcp_only
def test_the_offline_commands_read_tables(job):
    ids = spread_ids(1000)
    write_batch(job, "old", ids, np.ones((1000, 3)))
    write_batch(job, "still", ids[-1:], np.zeros((1, 3)))
    write_batch(job, "new", ids[-7:], np.arange(21).reshape(7, 3))
    job.train(
        """
        connect; declare h shape=5 type=fp16; init h values=2
        declare t table=1 shape=3 settings='lr=1 init=zeros expire_after=40'
        declare unused table=1 shape=2; declare w shape=3; init w values=4
        push_rows t batch=old; repeat 39; push_rows t batch=still; end; push_rows t batch=new
        checkpoint saves; declare t.ids; init t.ids; checkpoint clash; close
        """,
        trainers=1,
    )
    listing = json.loads(job.gradwire("checkpoint", "inspect", "--json", "saves").wait().stdout)
    table = listing["tensors"][1]
    assert (table["name"], table["table"], table["shape"], table["step"]) == ("t", True, [3], 41)
    text = job.gradwire("checkpoint", "inspect", "saves").wait().stdout
    assert_mentions(text, "t: a table of fp32 [3]", f"{table['rows']} rows")
    assert table["rows"] > 7, "the export should have expired rows to leave out"

    job.gradwire("checkpoint", "export", "saves", "out").wait()
    model = load_file(job.directory / "out")
    assert model.keys() == {"h", "w", "t.ids", "t.rows", "unused.ids", "unused.rows"}
    rows = dict(zip(model["t.ids"].tolist(), model["t.rows"].tolist(), strict=True))
    assert rows == {int(id): [-1 - 3 * i - k for k in range(3)] for i, id in enumerate(ids[-7:])}
    assert model["unused.rows"].shape == (0, 2)
    assert_same(model["h"], 2)
    assert_same(model["w"], 4)
    assert_mentions(job.gradwire("checkpoint", "export", "clash", "out").wait(1).log, "'t.ids'")


@pytest.mark.tcp_only
def test_the_sample_of_version_2_stays_readable_and_its_damage_shows(job):
    """It has seen ids 0, 5 and the largest twice, and 9 once, each time with gradients of 1."""
    settings = "rule=adagrad rowwise=true lr=1 init=zeros admit_after=2 expire_after=9"
    write_batch(job, "batch", [0, 5, LARGEST, 9, 10], np.ones((5, 2)))
    script = f"""
        connect; declare t table=1 shape=2 settings='{settings}'
        push_rows t; pull_rows t as=t; close
    """
    run = job.train(script, trainers=1, servers=3, restore=FIXTURE, restore_partial=True)
    np.testing.assert_allclose(-run.values("t")[::2], [1 + 0.5**0.5] * 3 + [1, 0], rtol=1e-6)

    part = shutil.copytree(FIXTURE, job.directory / "copy") / "engine-00000.safetensors"
    job.gradwire("checkpoint", "verify", "copy").wait()
    data = bytearray(part.read_bytes())
    data[-1] ^= 1
    part.write_bytes(data)
    for process in job.gradwire("checkpoint", "verify", "copy"), job.run(script, restore="copy"):
        assert_mentions(process.wait(1).log, part.name, "checksum", "bucket", "'t'")


@pytest.mark.tcp_only
def test_a_new_table_is_seeded_by_its_name_and_a_stored_one_keeps_its_seed(job):
    write_batch(job, "batch", spread_ids(50), np.ones((50, 4)))

    def first_rows(settings, ending="", **options):
        script = "".join(
            f"declare {name} table=1 shape=4 settings='lr=1 {more}'; peek_rows {name} as={name};"
            f"get {name} setting=seed;"
            for name, more in settings.items()
        )
        run = job.train(f"connect; {script} {ending} close", trainers=2, **options)
        seeds = [int(report.text) for report in run.reports("setting", rank=1)]
        return seeds, [run.values(name).tobytes() for name in settings]

    seeds, rows = first_rows({"users": "", "items": ""})
    assert seeds == [zlib.crc32(b"users"), zlib.crc32(b"items")]
    assert rows[0] != rows[1]
    assert first_rows({"other": f"seed={seeds[1]}"})[1] == rows[1:]
    stored = first_rows({"users": "seed=0", "items": "seed=5"}, "checkpoint saves rank=0;")
    assert first_rows({"users": "", "items": ""}, restore="saves") == stored
    script = "connect; declare users table=1 shape=4 settings=seed=1 expect=MISMATCH; abort no"
    assert_mentions(job.run(script, trainers=1, restore="saves").wait(1).error().text, "seed=1")


@pytest.mark.tcp_only
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_steps_that_train_no_row_age_none_before_or_after_a_restore(job, mode):
    write_batch(job, "all", spread_ids(100), np.ones((100, 1)))
    write_batch(job, "one", [0], [[1]])
    write_batch(job, "none", [], np.ones((0, 1)))
    write_batch(job, "bad", [0], [[np.nan]])
    start = "connect; declare t table=1 shape=1 settings='lr=1 expire_after=3'"
    idle = """
        repeat 3
            push_rows t null=1; push_rows t batch=none; push_rows t batch=one weight=0
            push_rows t batch=bad expect=NONFINITE
        end
    """
    step = f"push_rows t batch=one; {idle}; count_rows t"
    script = f"{start}; push_rows t batch=all; {step}; checkpoint saves; {step}; {step}; close"
    assert counts(job.train(script, trainers=1, mode=mode)) == [100, 100, 1]
    resumed = job.train(f"{start}; {step}; {step}; close", trainers=1, mode=mode, restore="saves")
    assert counts(resumed) == [100, 1]
    job.gradwire("checkpoint", "export", "saves", "out").wait()
    assert len(load_file(job.directory / "out")["t.ids"]) == 100


@pytest.mark.tcp_only
def test_a_restore_that_does_not_fit_names_the_limit(job):
    write_batch(job, "batch", spread_ids(3000), np.ones((3000, 1000)))
    script = "connect; declare t table=1 shape=1000 settings='max_memory={}'; {}; close"
    job.train(script.format("1GiB", "write_rows t; checkpoint saves"), trainers=1)
    run = job.train(script.format("1MiB", "count_rows t"), trainers=1, restore="saves")
    assert counts(run) == [3000]
    run = job.run("connect; close", trainers=1, servers=1, restore="saves", max_memory="8MiB")
    assert_mentions(run.wait(1).log, "cannot restore 't'", "max_memory=8 MiB")


@pytest.mark.tcp_only
def test_the_status_has_the_size_of_a_table(job):
    ids = spread_ids(3000)
    write_batch(job, "few", ids[:100], np.ones((100, 2)))
    write_batch(job, "many", ids, np.ones((3000, 2)))
    cluster = job.start(
        """
        connect; declare t table=1 shape=2 settings='admit_after=2 max_memory=20KiB'
        repeat 2; push_rows t batch=few; end; push_rows t batch=many expect=LIMIT; await end; close
        """,
        trainers=1,
    )

    def complete(status):
        sizes = [t["rows"] + t["refused_rows"] + t["candidates"] for t in status["tensors"]]
        return sizes and sizes[0] >= 3000

    (table,) = job.status_when(cluster.address, complete, "both engines' reports")["tensors"]
    assert (table["rows"], table["bytes"]) == (100, 800)
    assert table["counted_bytes"] == 100 * 28 + table["candidates"] * 24 <= 20 * 1024
    text = job.gradwire("status", coordinator=cluster.address).wait().stdout
    assert_mentions(text, "100 rows", f"{table['refused_rows']} refused")
    job.release("end")
    cluster.wait()
