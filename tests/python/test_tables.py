"""Sparse tables, from Python. tests/system has what the servers do with the rows."""

import array
import gc
import pickle
import weakref

import numpy as np
import pytest
from harness.reference import assert_same
from prelude import fails, full, when_blocked

IDS = np.array([[7, -1, 7], [2**62, 0, -(2**63)]])


@pytest.fixture
def table(solo):
    return solo.declare_table("t", 4, lr=1, init="zeros")


@pytest.mark.smoke
def test_rows_follow_the_shape_of_the_ids_and_duplicates_add_up(table):
    assert (table.name, table.width, table.get("init")) == ("t", 4, "zeros")
    assert table.push(IDS, full(1, (2, 3, 4))) is None
    rows = table.pull(IDS)
    assert (rows.shape, rows.dtype, table.count(), table.step) == ((2, 3, 4), np.float32, 5, 1)
    assert rows[..., 3].tolist() == [[-2, -1, -2], [-1, -1, -1]]
    assert table.pull(np.array(2**64 - 1, np.uint64)).tolist() == [-1] * 4
    out = full(9, 4)
    assert table.peek(array.array("q", [7]), out) is out
    assert_same(out, -2)
    assert table.pull(np.zeros((0, 2), np.int64)).shape == (0, 2, 4)


def test_peeking_creates_nothing_and_writing_sets_rows(solo):
    table = solo.declare_table("t", 4, seed=3)
    first = table.peek(IDS)
    assert first.all() and table.count() == 0
    assert_same(table.pull(IDS), first)
    assert table.count() == 5
    table.write(np.array([7, 8]), full(3, (2, 4)))
    assert_same(table.peek(np.array([8, 7])), 3)
    assert table.count() == 6


def test_a_request_keeps_its_arrays_and_a_wait_releases_the_gil(connect):
    ours, theirs = (job.declare_table("t", 4, lr=1, init="zeros") for job in connect(2))
    ids, grads = np.array([5]), full(6, 4)
    push, pull = ours.push(ids, grads, weight=2, wait=False), ours.pull(ids, wait=False)
    alive = weakref.ref(ids), weakref.ref(grads)
    del ids, grads
    gc.collect()
    assert not push.done() and all(each() is not None for each in alive)
    other = when_blocked(lambda: theirs.push(None, None))
    assert_same(pull.wait(), -4)
    push.wait()
    other.result()
    assert all(each() is None for each in alive)


def test_wrong_arrays_are_refused_and_change_nothing(solo, table):
    ids, rows = np.arange(6), full(1, (6, 4))
    frozen = rows.copy()
    frozen.flags.writeable = False
    askew = np.frombuffer(bytes(49), np.int64, offset=1)
    for call, *words in [
        (lambda: table.pull(ids.astype(np.int32)), "ids for 't' holds int32", "int64 or uint64"),
        (lambda: table.pull([1, 2]), "ids for 't'", "list"),
        (lambda: table.pull(ids[::2]), "ids for 't' is not contiguous"),
        (lambda: table.pull(askew), "ids for 't' is not aligned"),
        (lambda: table.peek(ids, rows[:5]), "out for 't' has 20 elements, and must have 24"),
        (lambda: table.peek(ids, frozen), "out for 't' is read-only"),
        (lambda: table.push(ids, rows.astype(np.float64)), "grads for 't' holds float64"),
        (lambda: table.push(ids, rows.T), "grads for 't' is not contiguous"),
        (lambda: table.push(ids, None), "both, or neither"),
        (lambda: table.push(ids, rows, "heavy"), "weight for 't'"),
        (lambda: table.write(ids[:2], rows), "rows for 't' has 24 elements"),
        (lambda: table.set(momentum=0.5), "momentum"),
        (lambda: solo.declare_table("u", -1), "width"),
        (lambda: solo.declare_table("u", (9, 4)), "width"),
        (lambda: solo.declare_table("u", 10**6), "16384"),
    ]:
        with fails("INVALID", *words):
            call()
    assert table.count() == 0
    with pytest.raises(TypeError, match="checkpoint"):
        pickle.dumps(table)


def test_failures_have_their_status_and_a_dropped_table_says_so(solo, table):
    with fails("NONFINITE", "'t'"):
        table.push(np.array([1]), full(np.nan, 4))
    table.set(lr=2)
    table.push(np.array([1]), full(1, 4))
    assert_same(table.pull(np.array([1])), -2)
    with fails("LIMIT", "max_memory"):
        solo.declare_table("small", 64, max_memory="1MiB").pull(np.arange(20000))
    table.drop()
    with fails("INVALID", "dropped"):
        table.count()


def test_get_gives_the_restored_settings_of_tensors_and_tables(connect, tmp_path):
    (first,) = connect(1)
    w, table = first.declare("w", np.zeros(1, np.float32)), first.declare_table("t", 1)
    w.set(lr=0.25)
    table.set(lr=0.5)
    w.push(np.ones(1, np.float32))
    table.push(np.arange(1), np.ones((1, 1), np.float32))
    saves = tmp_path / "saves"
    first.checkpoint(saves)
    (second,) = connect(1, restore=saves)
    assert second.declare("w", np.zeros(1, np.float32)).get("lr") == "0.25"
    assert second.declare_table("t", 1).get("lr") == "0.5"
