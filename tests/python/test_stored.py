"""Stored arrays in a running job."""

import signal
import threading

import numpy as np
import pytest
from by_name import (
    LARGE,
    SMALL,
    assert_has,
    both_sizes,
    every_type,
    floats,
    get,
    noise,
    put,
    start,  # noqa: F401
)
from harness import assert_mentions
from harness.reference import assert_same
from prelude import fails, full, gradwire, together, when_blocked

# ruff: noqa: F811


@pytest.mark.smoke
def test_every_type_and_shape_comes_back_to_another_rank_after_its_writer_has_closed(start):
    _, writer, reader = start()
    for name, array in every_type().items():
        put(writer, name, array)
    writer.close()
    assert_has(reader, every_type())
    assert get(reader, "other") is None
    with fails("NO_VALUES", "nothing called 'other'"):
        reader._stored.get("other", np.empty(4, np.uint8))


def test_any_rank_may_replace_or_remove_what_another_has_put_and_puts_again(start):
    _, *members = start(3)
    layouts = [("U8", [SMALL]), ("I8", [SMALL]), ("U8", [3, 4]), ("F32", [LARGE]), None]
    draw, expected = np.random.default_rng(1), {}
    for turn in range(400):
        writer, reader = (members[i] for i in draw.integers(3, size=2))
        name = "ab"[draw.integers(2)]
        layout = layouts[draw.choice(5, p=[0.6, 0.1, 0.1, 0.1, 0.1])]
        expected[name] = layout and noise(*layout, turn)
        if layout:
            put(writer, name, expected[name])
        else:
            writer._stored.remove(name)
        assert_has(reader, expected)


@both_sizes
def test_a_reader_never_sees_a_mixture_of_puts_that_race(start, size):
    _, *members = start(3)

    def work(member):
        for turn in range(60):
            put(member, "a", ("U8", (size,), bytes([member.rank * 60 + turn]) * size))
            assert len(set(get(member, "a")[2])) == 1

    together(work, members)


def test_a_put_of_one_chunk_again_does_not_need_the_coordinator(start):
    cluster, writer, reader = start()
    put(writer, "a", noise("I64", [SMALL]))
    cluster.coordinator.signal(signal.SIGSTOP)
    put(writer, "a", noise("I64", [SMALL], 1))
    cluster.coordinator.signal(signal.SIGCONT)
    assert get(reader, "a") == noise("I64", [SMALL], 1)


def test_no_call_waits_for_a_barrier_or_a_step(start):
    _, ours, theirs = start()
    tensors = [member.declare("w", full(0), lr=1) for member in (ours, theirs)]

    def every_call():
        put(ours, "a", noise("U8", [LARGE]))
        ours._stored.alias("b", "a")
        assert get(ours, "b") == noise("U8", [LARGE])
        ours._stored.remove("a")

    staging = tensors[0].stage(full(2), wait=False)
    every_call()
    tensors[1].stage(full(4))
    staging.wait()
    every_call()
    assert get(ours, "w") == floats(full(0))
    together(lambda tensor: tensor.apply(), tensors)
    barrier = when_blocked(ours.barrier)
    every_call()
    assert not barrier.done()
    theirs.barrier()
    barrier.result()


def test_a_declared_tensor_is_read_by_any_rank_and_replaced_only_once_all_have_dropped_it(start):
    _, ours, theirs = start()
    tensor = ours.declare("w", full(5, LARGE, np.float16), lr=1)
    assert get(theirs, "w") == get(ours, "w") == floats(full(5, LARGE), "F16")
    other = theirs.declare("w", full(0, LARGE, np.float16), lr=1)
    tensor.drop()
    for change in (
        lambda: put(ours, "w", floats([1])),
        lambda: ours._stored.remove("w"),
        lambda: ours._stored.alias("w", "v"),
    ):
        with fails("INVALID", "'w' is a declared tensor", "drop it"):
            change()
    other.drop()
    theirs._stored.describe("w")  # a drop has no answer, and this follows it
    put(ours, "w", floats([1]))
    assert get(theirs, "w") == floats([1])


@both_sizes
@pytest.mark.parametrize("stored", ["F64", "F32", "F16"])
@pytest.mark.parametrize("declared", [np.float32, np.float16])
def test_a_declaration_takes_over_an_array_with_its_values(start, size, stored, declared):
    _, first, second = start()
    array = floats(np.linspace(1, 2, size), stored)
    values = np.frombuffer(array[2], f"f{len(array[2]) // size}").astype(np.float32)
    put(first, "w", array)
    outs = [full(9, size, declared) for _ in range(2)]
    late = second.declare("w", outs[1], lr=1)  # rank 0 has not, and is not waited for
    assert get(first, "w")[2] == values.astype(declared).tobytes()
    with fails("INVALID", "'w' is a declared tensor"):
        put(first, "w", array)
    tensor = first.declare("w", outs[0], lr=1)
    for out in outs:
        assert_same(out, values.astype(declared))
    together(lambda each: each.push(full(1, size, declared)), [tensor, late])
    assert_same(tensor.read_state("master"), values - 1)


def test_ranks_take_arrays_over_in_any_order_while_another_reads_them(start):
    _, *members, reader = start(4)
    arrays = {f"w{i}": floats(full(i, size)) for i, size in enumerate([SMALL, LARGE] * 6)}
    for name, array in arrays.items():
        put(reader, name, array)
    done = threading.Event()

    def read():
        while not done.is_set():
            assert_has(reader, arrays)

    def declare(member):
        for name in np.random.default_rng(member.rank).permutation(list(arrays)).tolist():
            values = full(-1, arrays[name][1])
            member.declare(name, values, lr=1)
            assert floats(values) == arrays[name]

    reading = when_blocked(read)
    try:
        together(declare, members)
    finally:
        done.set()
    reading.result()


def test_a_declaration_that_cannot_take_an_array_over_leaves_it(start):
    _, member = start(1)
    arrays = {"a": floats([1, 1e9]), "b": noise("I32", [2])}
    for name, array in arrays.items():
        put(member, name, array)
    with fails("MISMATCH", "'a' as fp32 [3]", "fp32 [2] stored"):
        member.declare("a", full(0, 3))
    with fails("MISMATCH", "int32 [2] stored"):
        member.declare("b", full(0, 2))
    with fails("STORAGE", "'a'", "too large for fp16"):
        member.declare("a", full(0, 2, np.float16))
    assert_has(member, arrays)
    put(member, "a", floats([1, 2]))
    assert member.declare("a", full(0, 2, np.float16)).pull().tolist() == [1, 2]


def test_an_alias_follows_its_target_until_its_name_is_used_otherwise(start):
    _, member = start(1)
    stored = member._stored
    stored.alias("b", "a")
    stored.alias("c", "b")
    assert get(member, "c") is None
    put(member, "a", floats([1, 2]))
    assert get(member, "c") == floats([1, 2])
    member.declare("a", full(0, 2), lr=1).push(full(1, 2))
    assert get(member, "c") == floats([0, 1])
    for name, target in ("dd", "bc"):
        with fails("INVALID", f"'{name}' cannot be an alias"):
            stored.alias(name, target)
    assert member.declare("c", full(9, 2)).pull().tolist() == [0, 1]
    stored.remove("b")
    assert get(member, "b") is None and get(member, "a") == floats([0, 1])


def test_bad_input_is_refused_by_name_and_changes_nothing(start):
    _, member = start(1)
    stored, four = member._stored, np.zeros(4, np.uint8)
    put(member, "a", floats([7]))
    member.declare_table("t", 4)
    for status, words, call in [
        ("INVALID", "'F31'", lambda: stored.put("a", four, "F31", (1,))),
        ("INVALID", "has 4 bytes", lambda: stored.put("a", four, "F32", (2,))),
        ("INVALID", "whole numbers", lambda: stored.put("a", four, "U8", (-4,))),
        ("INVALID", "whole numbers", lambda: stored.put("a", four, "U8", (4.0,))),
        ("INVALID", "whole number of bytes", lambda: stored.put("a", four, "F4", (7,))),
        ("INVALID", "uint8", lambda: stored.put("a", full(0, 1), "F32", (1,))),
        ("INVALID", "contiguous", lambda: stored.put("a", four[::2], "U8", (2,))),
        ("LIMIT", "16 dimensions", lambda: stored.put("a", four, "F32", (1,) * 17)),
        ("LIMIT", "2^40", lambda: stored.put("a", four, "U8", (2**62, 2**62))),
        ("LIMIT", "1024 bytes", lambda: stored.put("a" * 1025, four, "F32", ())),
        ("INVALID", "needs a name", lambda: stored.describe("")),
        ("INVALID", "needs a name", lambda: stored.alias("a", "")),
        ("INVALID", "read-only", lambda: stored.get("a", bytes(4))),
        ("MISMATCH", "fp32 [1], which has 4 bytes", lambda: stored.get("a", four[:3])),
        ("INVALID", "'t' is a table", lambda: stored.get("t", four)),
        ("INVALID", "'t' is a table", lambda: stored.alias("a", "t")),
    ]:
        with fails(status, words):
            call()
    assert get(member, "a") == floats([7])
    member.close()
    with fails("INVALID", "the job is closed"):
        stored.describe("a")


@pytest.mark.tcp_only
@pytest.mark.no_shm
@pytest.mark.parametrize("site", [False, True], ids=["trainer", "site"])
def test_arrays_count_against_max_memory_and_old_versions_do_not(job, site):
    token = job.gradwire("token", "issue", "0", site_list="sites").wait().stdout.strip()
    limits = {"max_memory": "64MiB", "budget": "8MiB", "site_list": "sites"}
    server = job.coordinator(1, 1, role="server", **limits)
    with gradwire.connect(
        coordinator=server.address, rank=0, token=token if site else job.token, transport="tcp"
    ) as member:
        array = noise("U8", [20 << 20])
        for _ in range(8):
            put(member, "a", array)
        put(member, "b", array)
        for name in "ac":
            with fails("LIMIT", f"cannot hold '{name}'", "max_memory"):
                put(member, name, noise("U8", [30 << 20]))
        assert_has(member, {"a": array, "c": None})
        member._stored.remove("b")
        put(member, "c", noise("U8", [30 << 20]))


def test_arrays_are_no_part_of_a_round(start):
    _, *sites = start(mode="rounds")
    put(sites[0], "w", floats(full(1, LARGE)))
    put(sites[0], "frozen", noise("BF16", [LARGE]))

    def train(site):
        tensor = site.declare("w", full(0, LARGE))
        for turn in range(20):
            request = tensor.exchange(tensor.pull() + site.rank * 2, wait=False)
            put(site, f"own{site.rank}", noise("U8", [LARGE], turn))
            values = request.wait()
        return values

    for values in together(train, sites):
        assert_same(values, 21)
    assert_has(sites[0], {"frozen": noise("BF16", [LARGE]), "own1": noise("U8", [LARGE], 19)})
    with fails("MISMATCH", "not in the model"):
        sites[0].declare("frozen", full(0, LARGE))


def test_the_status_sums_arrays_up_and_still_follows_the_tensors(job, start):
    cluster, member = start(1, servers=1)
    for i in range(300):
        put(member, f"a{i}", noise("U8", [1024]))
    member._stored.alias("b", "a0")
    member.declare("w", full(0), lr=1).push(full(1))
    status = job.status_when(cluster.address, lambda s: s["tensors"][0].get("step"), "a step")
    assert (status["tensor_count"], status["stored_count"]) == (1, 300)
    assert status["stored_bytes"] == 300 * 1024
    text = job.gradwire("status", coordinator=cluster.address).wait().stdout
    assert_mentions(text, "300 stored arrays", "300 KiB")
    assert "a0" not in text
