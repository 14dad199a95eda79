"""Saving and restoring when the servers are as full as they may be."""

import json

import numpy as np
import pytest
from harness.reference import assert_same
from harness.tables import counts, spread_ids, write_batch

pytestmark = pytest.mark.tcp_only

MIB = 2**20


def write_batches(job, count, rows, width):
    """Distinct ids in each, so that a loop over them fills a table. Returns their names."""
    for number, ids in enumerate(spread_ids(count * rows).reshape(count, rows)):
        write_batch(job, f"batch{number}", ids, np.ones((rows, width)))
    return [f"batch{number}" for number in range(count)]


def for_each(batches, verb):
    return "\n".join(f"{verb} t batch={batch} expect=OK|LIMIT" for batch in batches)


@pytest.mark.parametrize(
    "settings",
    [
        {"servers": 1},
        {"servers": 1, "checkpoint_dir": "saves"},
        {"servers": 3, "replicas": 2},
        {"servers": 2, "replicas": 2, "engines": 2, "checkpoint_dir": "saves"},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [1000, 10_000])
def test_what_filled_the_servers_is_restored_by_the_same_command(job, settings, rows):
    batches = write_batches(job, 60_000 // rows, rows, 64)
    start = f"""
        connect; declare t table=1 shape=64 settings=rule=adam
        declare w shape={MIB // 4}; init w; declare unsaved shape={MIB // 8}
    """
    settings = {"trainers": 1, "max_memory": "24MiB", **settings}
    fill = f"{for_each(batches, 'push_rows')}; exchange w; count_rows t; checkpoint saves"
    full = job.train(f"{start}; {fill}; close", **settings)
    assert 0 < counts(full)[0] < 60_000
    again = job.train(f"{start}; count_rows t; dump w; close", restore="saves", **settings)
    assert counts(again) == counts(full)
    assert_same(again.values("w"), -1)


@pytest.mark.parametrize("settings", [{}, {"checkpoint_dir": "saves"}, {"replicas": 2}], ids=str)
def test_tensors_that_filled_the_servers_are_restored_by_the_same_command(job, settings):
    def declare(sizes, expect):
        return "\n".join(f"declare w{size} shape={size} expect={expect}" for size in sizes)

    settings = {"trainers": 1, "max_memory": "16MiB", **settings}
    sizes = [2**power for power in range(23, 9, -1)]
    probe = job.train(f"connect; {declare(sizes, 'OK|LIMIT')}; close", **settings)
    fitting = [size for size in sizes if f"'w{size}'" not in probe.log]
    assert 0 < len(fitting) < len(sizes)
    start = f"connect; {declare(fitting, 'OK')}"
    fill = "; ".join(f"init w{size} values=3" for size in fitting)
    job.train(f"{start}; {fill}; checkpoint saves; close", **settings)
    last = f"w{fitting[-1]}"
    again = job.train(f"{start}; pull {last}; dump {last}; close", restore="saves", **settings)
    assert_same(again.values(last), 3)


def peak_memory(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("change", "mode"),
    [
        ("exchange", "sync"),
        ("exchange", "async"),
        # Over shm, the pages that it reads from the trainer count as the server's.
        pytest.param("write_state", "sync", marks=pytest.mark.no_shm),
        ("push_rows", "sync"),
        ("write_rows", "sync"),
    ],
)
def test_a_save_keeps_within_max_memory_while_everything_changes(job, change, mode):
    if change.endswith("rows"):
        batches = write_batches(job, 32, 1000, 1024)
        write_batch(job, "some", spread_ids(32_000)[:1000], np.full((1000, 1024), 7))
        fill = "declare t table=1 shape=1024 settings='lr=1 init=zeros'\n"
        fill += for_each(batches, "push_rows")
        alter = f"{change} t batch=some; pull_rows t batch=some as=t"
    else:
        fill = f"declare t shape={90 * MIB // 4}; init t; exchange t"
        alter = "exchange t" if change == "exchange" else "write_state t state=master values=7"
        alter += "; pull t; dump t file=0"
    cluster = job.start(
        f"""
        connect; {fill}; say full; await measured
        checkpoint_start saves; {alter}; checkpoint_wait; say saved; await end; close
        """,
        servers=1,
        trainers=1,
        embedded=True,
        mode=mode,
        max_memory="96MiB",
        faults="checkpoint_delay=5ms",
    )
    cluster.trainers[0].said("full")
    before = peak_memory(cluster.coordinator)
    job.release("measured")
    cluster.trainers[0].said("saved")
    assert peak_memory(cluster.coordinator) - before < 24 * MIB
    job.release("end")
    cluster.wait()
    job.gradwire("checkpoint", "verify", "saves").wait()
    dump = cluster.trainers[0].report("dump")
    expected = {"exchange": "-2", "push_rows": "-8"}.get(change, "7")
    assert (dump.min, dump.max) == (expected, expected)


@pytest.mark.unsanitized
def test_a_table_that_fills_the_address_space_is_saved_while_it_trains_and_restored(job):
    batches = write_batches(job, 20, 1000, 1024)
    start = "connect; declare t table=1 shape=1024 settings=rule=adam"
    steps = for_each(batches, "push_rows")

    def run(script, **settings):
        limit = ["prlimit", f"--as={400 * MIB}"]
        server = job.coordinator(
            1, 1, role="server", wrap=limit, faults="checkpoint_delay=2ms", **settings
        )
        trainer = job.trainer(server.address, 0, f"{start}; {script}; close").wait()
        server.wait()
        return trainer

    full = run(f"{steps}; count_rows t; checkpoint_start saves; {steps}; checkpoint_wait")
    assert "ulimit -v" in full.log
    listing = json.loads(job.gradwire("checkpoint", "inspect", "--json", "saves").wait().stdout)
    assert [listing["tensors"][0]["rows"]] == counts(full)
    assert counts(run("count_rows t", restore="saves")) == counts(full)
