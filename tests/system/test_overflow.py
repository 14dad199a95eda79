"""Finite numbers that outgrow their type are an error, and never reach a checkpoint."""

import signal

import mixed
import numpy as np
import pytest
from aftermath import CHUNK, CHUNK_SIZE, committed, named
from harness import assert_mentions
from harness.reference import assert_same
from harness.tables import counts, write_batch

pytestmark = pytest.mark.tcp_only
SIZE = 5 * CHUNK + 3

# The declaration, one element of each of two gradients, and the plane that overflows.
OVERFLOWS = {
    "sum": ("settings='lr=1'", 3e38, "values"),
    "state": ("settings='rule=adam'", 1e30, "exp_avg_sq"),
    "skip": ("settings='rule=adagrad nonfinite=skip'", 1e30, "sum"),
    "rmsprop": ("settings='rule=rmsprop'", 1e30, "square_avg"),
    "lion": ("settings='rule=lion'", 3e38, "exp_avg"),
    "master": ("type=bf16 settings='lr=100'", 1e38, "master"),
    "narrowing": ("type=fp16 settings='lr=20'", 1e4, "values"),
    "async": ("settings='rule=adam mode=async'", 1e30, "exp_avg_sq"),
    "quorum": ("settings='rule=adam quorum=2'", 1e30, "exp_avg_sq"),
}


def train(job, script, trainers=2, **settings):
    script = f"connect; {script}; close"
    return job.train(script, trainers=trainers, chunk_size=CHUNK_SIZE, **settings)


@pytest.mark.parametrize(("how", "large", "plane"), OVERFLOWS.values(), ids=list(OVERFLOWS))
def test_an_overflow_fails_steps_and_saves_until_it_is_mended(job, how, large, plane):
    state = plane.replace("values", "master")
    run = train(
        job,
        f"""
        declare w shape={SIZE} {how}; init w; exchange w; barrier; checkpoint saves rank=0; barrier
        exchange w poke={2 * CHUNK + 1} with={large} expect=OVERFLOW
        push w expect=OVERFLOW; pull w expect=OVERFLOW; barrier
        checkpoint saves rank=0 expect=OVERFLOW; barrier
        read_state w state={state} as=broken; barrier
        write_state w state={state} values=1 rank=0; barrier
        set w settings=lr=0; exchange w; barrier; checkpoint mended rank=0
        """,
    )
    assert_mentions(run.error(verb="exchange", rank=1).text, "overflow", "'w'", plane)
    assert_mentions(run.error(verb="checkpoint").text, "overflow", "'w'")
    assert np.flatnonzero(~(abs(run.values("broken")) < 1e5)).tolist() == [2 * CHUNK + 1]
    assert committed(job.directory / "saves") == named(2 if "async" in how else 1)
    assert len(committed(job.directory / "mended")) == 1


def test_writing_an_infinity_back_mends_nothing(job):
    script = """
        declare w settings=rule=adam; init w; exchange w grad=1e30 expect=OVERFLOW
        write_state w state=exp_avg_sq values=inf; checkpoint saves expect=OVERFLOW
    """
    run = train(job, script, trainers=1)
    assert_mentions(run.error(verb="checkpoint").text, "overflow", "'w'")


def test_a_job_that_ends_overflowed_keeps_its_last_good_checkpoint(job):
    script = """
        connect; declare w settings=rule=adam; init w; exchange w; checkpoint
        exchange w grad=1e30 expect=OVERFLOW; close
    """
    run = job.run(script, trainers=1, checkpoint_dir="saves", checkpoint_keep=1).wait(1)
    assert_mentions(run.log, "overflow", "state of 'w'")
    assert committed(job.directory / "saves") == named(1)


def test_a_mean_is_sound_again_after_its_next_step_and_may_let_infinities_pass(job):
    run = train(
        job,
        """
        declare mean settings=rule=average; declare any settings='rule=average nonfinite=pass'
        exchange mean grad=3e38 expect=OVERFLOW; exchange mean
        exchange any grad=3e38; dump any; checkpoint saves rank=0
        """,
    )
    assert np.isposinf(run.values("any")).all()


def test_a_mask_of_infinities_trains_saves_and_is_restored(job):
    kinds = ["settings=rule=adamw", "type=fp16", "settings='momentum=0.9 wire=bf16'"]
    script = "".join(f"declare m{i} {how}; init m{i} values=-inf;" for i, how in enumerate(kinds))
    script += 2 * "".join(f"exchange m{i};" for i in range(3)) + "dump m0; dump m1; dump m2;"
    train(job, script + "checkpoint saves rank=0")
    run = train(job, script + "checkpoint again rank=0", restore="saves")
    for i in range(len(kinds)):
        assert np.isneginf(run.values(f"m{i}")).all()


def test_values_that_do_not_fit_the_wire_or_their_type_are_an_error(job):
    run = train(
        job,
        """
        declare w settings='lr=1 wire=fp16'; init w values=1e5; declare h type=fp16; init h
        exchange w expect=OVERFLOW; pull w expect=OVERFLOW; read_state w state=master
        checkpoint saves
        write_state h state=master values=1e5 expect=OVERFLOW; checkpoint saves expect=OVERFLOW
        """,
        trainers=1,
    )
    assert_mentions(run.error(verb="pull").text, "'w'", "too large for wire=fp16")
    assert_mentions(run.error(verb="checkpoint").text, "'h'")
    assert_same(run.values("master"), 1e5 - 1)


def test_an_overflow_in_a_round_fails_its_pulls_and_saves(job):
    run = train(
        job,
        """
        declare w settings='rule=adam lr=1'; init w
        push w grad=1e30; pull w expect=OVERFLOW; checkpoint rank=0 expect=OVERFLOW; barrier
        write_state w state=exp_avg_sq values=1 rank=0; barrier; pull w
        """,
        mode="rounds",
        checkpoint_dir="saves",
    )
    assert_mentions(run.error(verb="pull", rank=1).text, "'w'", "exp_avg_sq")


@pytest.mark.parametrize(
    "rule", ["lr=1e20", "rule=adam mode=async", "rule=adagrad", "rule=adagrad rowwise=true"]
)
def test_an_overflow_in_a_table_lasts_until_its_row_is_written_or_expires(job, rule):
    write_batch(job, "small", [5, 77], np.ones((2, 9)))
    write_batch(job, "large", [5, 77], [[1] * 9, [1] * 8 + [1e30]])
    write_batch(job, "other", [5], np.ones((1, 9)))
    run = train(
        job,
        f"""
        declare t table=1 shape=9 settings='{rule} expire_after=2'
        push_rows t batch=large expect=OVERFLOW; peek_rows t batch=small
        checkpoint saves expect=OVERFLOW; write_rows t batch=small; checkpoint saves
        push_rows t batch=large expect=OVERFLOW; push_rows t batch=other expect=OVERFLOW
        push_rows t batch=other; checkpoint saves
        """,
        trainers=1,
    )
    assert_mentions(run.reports("error")[0].text, "'t'", "id 77", "gw_write_rows")
    assert_mentions(run.error(verb="checkpoint").text, "'t'")


@pytest.mark.parametrize("survivor", range(3))
def test_backups_know_of_overflows_and_of_the_ages_of_rows(job, survivor):
    """The survivor has had some of it as changes, and the rest as copies."""
    ids = np.arange(300)
    write_batch(job, "small", ids, np.ones((300, 1)))
    write_batch(job, "large", [7], [[1e30]])
    script = """
        connect; declare w settings=rule=adam; init w; push w grad=1e30 expect=OVERFLOW
        declare t table=1 shape=1 settings='rule=adam expire_after=3'; push_rows t batch=small
        repeat 5; push_rows t null=1; end; push_rows t batch=large expect=OVERFLOW
        say ready; await go
        pull w expect=OVERFLOW; write_state w state=exp_avg_sq values=1; count_rows t
        checkpoint saves expect=OVERFLOW
        repeat 2; push_rows t batch=large expect=OVERFLOW; count_rows t; end
        write_rows t batch=small; checkpoint saves; close
    """
    cluster = job.start(script, servers=3, trainers=1, replicas=2, dead_after=job.dead_after)
    cluster.trainers[0].said("ready")
    first, second = (server for i, server in enumerate(cluster.servers) if i != survivor)
    mixed.settled(job, cluster.address, servers=3)
    first.signal(signal.SIGKILL)
    mixed.settled(job, cluster.address, servers=2)
    second.signal(signal.SIGKILL)
    cluster.coordinator.wait_for("partitions have no backup")
    job.release("go")
    trainer = cluster.trainers[0].wait()
    assert_mentions(trainer.error(verb="checkpoint").text, "overflow", "'t'")
    assert counts(trainer) == [300, 300, 1]
