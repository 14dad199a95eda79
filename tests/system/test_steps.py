"""What a step does with the gradients that it is given."""

import os

import numpy as np
import pytest
from harness.reference import CHUNK, assert_same, descend, digest, mean, pattern, rounded

SIZE = CHUNK + 3000  # a whole chunk, and one that is just too large to travel inside a message


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.every_queue
def test_tensors_of_awkward_sizes_are_exact(job):
    inline = 8192 // 4
    sizes = [0, 1, inline, inline + 1, 2 * inline + 1, CHUNK - 1, CHUNK, CHUNK + 1]
    tensors = [(size, dtype) for size in sizes for dtype in ("fp32", "bf16")]
    script = ["connect"]
    for size, dtype in tensors:
        name = f"{dtype}.{size}"
        script += [f"declare {name} shape={size} type={dtype} seed={size}; init {name} values=vary"]
        script += [f"push {name} grad=vary; exchange {name} grad=vary; dump {name}"]
    script += ["declare scalar shape=''; init scalar; exchange scalar; dump scalar"]
    script += ["declare hollow shape=3x0x5; init hollow; exchange hollow; dump hollow; close"]
    run = job.train("\n".join(script))

    for size, dtype in tensors:
        expected = descend(size, 2, start=pattern("vary", size, seed=size), seed=size)
        assert_same(run.values(f"{dtype}.{size}"), rounded(expected, dtype))
        assert run.step(f"{dtype}.{size}") == 2
    assert list(run.values("scalar")) == [-3]
    assert run.step("hollow") == 1


@pytest.mark.tcp_only
@pytest.mark.unsanitized
@pytest.mark.time_limit(900)
@pytest.mark.skipif(not os.getenv("SYSTEM_TEST_HUGE"), reason="set SYSTEM_TEST_HUGE=1 to run it")
def test_a_tensor_over_4_gib_is_exact(job):
    size, block = 2**30 + CHUNK + 1, 2**20
    script = f"""
        connect; declare w shape={size}; init w values=vary
        exchange w grad=vary in_place=1; dump w file=0; close
    """
    run = job.run(script, servers=1, trainers=1)
    expected = 0
    for first in range(0, size, block):
        count = min(block, size - first)
        values = pattern("vary", count, first=first) - pattern("vary", count, step=0, first=first)
        expected += digest(values, first)
    assert run.wait(timeout=600).report("dump").digest == expected % 2**64


@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.every_queue
def test_many_chunks_cross_several_engines_on_a_small_budget(job):
    size = job.size(150, rdma=20) * CHUNK + 17
    script = f"""
        connect; declare w shape={size}; init w
        repeat 3; exchange w grad=vary; end
        dump w; close
    """
    assert_same(job.train(script, engines=3, budget="4MiB").values("w"), descend(size, 3))


@pytest.mark.also_rdma
@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.every_queue
def test_many_small_tensors_overlap(job):
    sizes = [1 + 97 * i % 2500 for i in range(job.size(200, rdma=40))]
    script = ["connect"]
    script += [f"declare t{i} shape={size} seed={i}; init t{i}" for i, size in enumerate(sizes)]
    script += ["repeat 3", *(f"exchange t{i} grad=vary async=1" for i in range(len(sizes)))]
    script += ["wait; end", *(f"dump t{i} file=0" for i in range(len(sizes))), "close"]
    run = job.train("\n".join(script), chunk_size="4KiB")
    expected = {
        (rank, f"t{i}", digest(descend(size, 3, seed=i)))
        for i, size in enumerate(sizes)
        for rank in range(3)
    }
    assert {(dump.rank, dump.text, dump.digest) for dump in run.reports("dump")} == expected


@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.every_queue
def test_requests_on_one_tensor_run_in_order(job):
    run = job.train(f"""
        connect; declare w shape={SIZE}; init w
        repeat 6; push w grad=vary async=1; end
        pull w async=1; wait; dump w
        exchange w grad=vary in_place=1; dump w as=in_place
        push w grad=vary async=1; close
    """)
    assert_same(run.values("w"), descend(SIZE, 6))
    assert_same(run.values("in_place"), descend(SIZE, 7))


@pytest.mark.also_tsan
@pytest.mark.tcp_only
def test_polling_does_not_block_and_sees_the_end(job):
    run = job.train("""
        connect; declare w; init w
        await tested rank=1|2
        exchange w async=1; test rank=0; release tested rank=0
        wait poll=1; dump w; close
    """)
    assert run.report("tested").text == "unfinished"
    assert_same(run.values("w"), -3)


@pytest.mark.also_tsan
@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_threads_share_one_client(job):
    assert job.train([job.program("threaded_trainer")]).log.count("every value was right") == 3


@pytest.mark.also_rdma
def test_wrong_arguments_are_errors_that_harm_nothing(job):
    run = job.train([job.program("careless_trainer")], servers=1, trainers=1)
    assert "every call was answered as documented" in run.log


def test_an_fp16_sum_does_not_overflow(job):
    run = job.train(f"""
        connect; declare w shape={SIZE} type=fp16 settings='rule=average'
        exchange w grad=40000; dump w; close
    """)
    assert_same(run.values("w"), 40000)


@pytest.mark.tcp_only
def test_an_average_can_let_a_nan_through(job):
    run = job.train("""
        connect; declare w settings='rule=average nonfinite=pass'
        exchange w poke=,42,; dump w; close
    """)
    assert list(np.flatnonzero(np.isnan(run.values("w")))) == [42]
    assert_same(np.delete(run.values("w"), 42), 3)


@pytest.mark.also_shm
def test_gradients_count_by_their_weights(job):
    run = job.train(f"""
        connect; declare w shape={SIZE}; init w
        exchange w grad=vary weight=5,0.5,64; exchange w grad=vary weight=3,0,1
        dump w; close
    """)
    expected = -mean(SIZE, 0, weights=[5, 0.5, 64]) - mean(SIZE, 1, weights=[3, 0, 1])
    assert_same(run.values("w"), expected)


@pytest.mark.also_shm
def test_a_step_with_no_weight_closes_and_changes_nothing(job):
    run = job.train(f"""
        connect; declare w shape={SIZE} settings='lr=1 momentum=0.5'; init w
        declare mean settings='rule=average'
        exchange w; exchange w weight=0; dump w as=idle; exchange w; dump w
        exchange mean; exchange mean grad=50 weight=0; dump mean; close
    """)
    assert_same(run.values("idle"), -3)
    assert run.step("idle") == 2
    assert_same(run.values("w"), -7.5)
    assert_same(run.values("mean"), 3)


@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_a_null_gradient_counts_as_zeros_unless_all_are_null(job):
    run = job.train(f"""
        connect; declare w shape={SIZE} settings='lr=1 momentum=0.5'; init w
        exchange w grad=3,null,6; dump w as=one
        exchange w grad=null; dump w as=all
        exchange w grad=0; dump w as=zeros; close
    """)
    assert_same(run.values("one"), -3)
    assert_same(run.values("all"), -3)
    assert run.step("all") == 2
    assert_same(run.values("zeros"), -4.5)


@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.every_queue
def test_deterministic_sums_go_in_rank_order_whatever_the_arrival(job):
    """The expected bits do not depend on the transport, so rdma and tcp agree."""
    ranks = range(job.size(7, rdma=4))
    turns = ",".join(f"turn{rank}" for rank in ranks)
    after = ",".join(f"turn{rank - 1}" for rank in ranks)
    script = f"""
        connect; declare w shape={SIZE}; declare small; init w; init small
        await {turns} rank={"|".join(map(str, ranks[:-1]))}
        exchange w grad=noise async=1; exchange small grad=noise async=1; release {after}; wait
        repeat 3; exchange w grad=noise; exchange small grad=noise; end
        dump w; dump small; close
    """
    run = job.train(script, trainers=len(ranks), deterministic=True)
    for name, size in (("w", SIZE), ("small", 100)):
        expected = descend(size, 4, ranks, name="noise")
        assert (expected != descend(size, 4, ranks[::-1], name="noise")).any()
        assert_same(run.values(name), expected)


@pytest.mark.also_shm
@pytest.mark.parametrize("ending", ["", "barrier; pull w; dump w"], ids=["close", "barrier"])
def test_the_others_go_on_when_a_trainer_runs_out_of_data(job, ending):
    run = job.train(f"""
        connect; declare w shape={SIZE}; init w
        repeat 10,10,13; exchange w; end
        dump w rank=2; {ending}; close
    """)
    assert_same(run.values("w"), -48)
    assert run.step("w") == 13
    assert len(run.reports("dump")) == (4 if ending else 1)


@pytest.mark.every_queue
def test_uneven_epochs_resume_together_after_each_barrier(job):
    batches, epochs = (1, 4, 2), job.size(10, rdma=3)
    run = job.train(f"""
        connect; declare w shape={SIZE}; declare b; init w; init b
        repeat {epochs}
            repeat {",".join(map(str, batches))}; push w grad=vary async=1; exchange b; end
            barrier; wait; pull w
        end
        pull b; dump w; dump b; close
    """)
    expected = np.zeros(SIZE, np.float32)
    for step in range(4 * epochs):
        expected -= mean(SIZE, step, [rank for rank in range(3) if step % 4 < batches[rank]])
    assert_same(run.values("w"), expected)
    assert_same(run.values("b"), -(3 + 4 + 2 + 2) * epochs)
    assert run.step("w") == run.step("b") == 4 * epochs
