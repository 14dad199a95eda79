"""Gradients with a NaN or infinity: a refused push changes nothing, and nobody waits for it."""

import numpy as np
import pytest
from aftermath import CHUNK, CHUNK_SIZE
from harness import assert_mentions
from harness.reference import assert_same
from harness.tables import write_batch

SIZE = 5 * CHUNK + 3


def train(job, script, **settings):
    return job.train(f"connect; {script}; close", chunk_size=CHUNK_SIZE, **settings)


@pytest.mark.also_shm
@pytest.mark.smoke
def test_a_refused_push_counts_in_no_chunk(job):
    cases = {
        "single": ("", "nan", CHUNK + 77),
        "half": ("type=fp16", "inf", 0),
        "brain": ("type=bf16", "-inf", SIZE - 1),
        "lent": ("memory=alloc", "nan", 3 * CHUNK),
        "clipped": ("settings='lr=1 clip_norm=1e9'", "nan", 5),
        "ordered": ("settings='lr=1 deterministic=true'", "nan", 6),
        "wire_fp16": ("settings='lr=1 wire=fp16'", "65520", 2 * CHUNK),
        "wire_bf16": ("settings='lr=1 wire=bf16'", "-3.4e38", 2 * CHUNK),
    }
    script = [
        f"""
        declare {name} shape={SIZE} {how}; init {name}
        exchange {name} poke=,,{index} with={bad} expect=OK,OK,NONFINITE
        dump {name} as={name}.first; exchange {name}; dump {name} as={name}.next
        """
        for name, (how, bad, index) in cases.items()
    ]
    run = train(job, "".join(script))
    for error, (name, (_, _, index)) in zip(run.reports("error"), cases.items(), strict=True):
        assert_mentions(error.text, f"'{name}'", f"index {index} ", "whole push")
        assert ("too large for wire" in error.text) == name.startswith("wire")
        assert_same(run.values(f"{name}.first"), -1.5)
        assert_same(run.values(f"{name}.next"), -4.5)


@pytest.mark.also_shm
@pytest.mark.parametrize("way", ["mode=sync", "mode=async", "quorum=1"])
def test_a_lone_refused_push_moves_neither_values_nor_state(job, way):
    """The second push waits its turn behind the first, and is scanned then."""
    run = train(
        job,
        f"""
        declare w shape={SIZE} settings='rule=adam {way}'; init w values=1
        push w poke=0 async=1; push w poke={SIZE - 1} async=1; wait expect=NONFINITE
        pull w; dump w; read_state w state=exp_avg
        """,
        trainers=1,
    )
    assert_same(run.values("w"), 1)
    assert_same(run.values("exp_avg"), 0)
    assert run.step("w") == 2


@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_a_push_that_is_late_and_refused_says_both(job):
    write_batch(job, "good", [7], [[1]])
    write_batch(job, "bad", [7], [[np.nan]])
    run = train(
        job,
        f"""
        declare w shape={SIZE} settings='lr=1 quorum=2'; declare t table=1 shape=1 settings=quorum=2
        init w; push w rank=0|1; push_rows t batch=good rank=0|1
        release first rank=1; await first rank=0|2
        push w rank=0|2; push_rows t batch=good rank=0|2
        release second rank=0; await second rank=1
        push w poke=9 rank=1 expect=NONFINITE; push_rows t batch=bad rank=1 expect=NONFINITE
        """,
    )
    dense, rows = [error.text for error in run.reports("error", rank=1)]
    assert_mentions(dense, "index 9", "was late", "6 of 6 chunks")
    assert_mentions(rows, "id 7", "was late")


@pytest.mark.tcp_only
def test_a_staged_sum_that_overflows_changes_nothing_and_fails_unless_it_is_to_skip(job):
    run = train(
        job,
        f"""
        declare w shape={SIZE} settings='lr=1 clip_norm=1'; declare s settings='lr=1 nonfinite=skip'
        init w; init s
        exchange w poke=3 with=3e38 expect=NONFINITE; exchange s grad=3e38
        stage w poke=3 with=3e38 expect=NONFINITE; apply w; dump w; dump s; checkpoint saves rank=0
        """,
    )
    assert_mentions(run.reports("error")[0].text, "mean gradient of 'w'", "changes nothing")
    assert_same(run.values("w"), 0)
    assert_same(run.values("s"), 0)
