"""What goes first on a lane, and in how many bits."""

import numpy as np
import pytest
from harness import assert_mentions
from harness.reference import CHUNK, assert_same, pattern, rounded


@pytest.mark.also_shm
@pytest.mark.tcp_only
@pytest.mark.parametrize(
    ("declarations", "outcome"),
    [
        ("declare small shape={small}; declare big shape={big}", "unfinished"),
        ("declare big shape={big}; declare small shape={small} settings=priority=1", "unfinished"),
        ("declare big shape={big}; declare small shape={small}", "done"),
    ],
)
def test_the_more_urgent_tensor_overtakes(job, declarations, outcome):
    run = job.train(
        f"""
        connect; {declarations.format(big=100 * CHUNK, small=CHUNK)}; init big; init small
        push small; push big; push big async=1; push small; pull small; test; wait; close
        """,
        servers=1,
        trainers=1,
        faults="engine_delay=4ms",
    )
    assert run.report("tested").text == outcome


@pytest.mark.also_tsan
@pytest.mark.also_rdma
@pytest.mark.also_shm
@pytest.mark.parametrize(("wire", "size"), [("bf16", 2 * CHUNK + 4099), ("fp16", 77)])
def test_a_narrow_wire_rounds_what_travels_and_not_what_is_kept(job, wire, size):
    run = job.train(f"""
        connect; declare w shape={size} settings='lr=1 deterministic=true wire={wire}'
        init w values=noise; dump w as=first
        repeat 2; exchange w grad=noise; end
        dump w; read_state w state=master; close
    """)
    values = pattern("noise", size)
    assert_same(run.values("first"), values)
    for step in range(2):
        grads = [rounded(pattern("noise", size, rank, step), wire) for rank in range(3)]
        values -= sum(grads) / np.float32(3)
    assert_same(run.values("master"), values)
    assert_same(run.values("w"), rounded(values, wire))


@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_a_narrow_wire_halves_the_bytes_and_survives_broken_lanes(job):
    script = f"""
        connect; declare w shape={4 * CHUNK} settings='rule=average wire=bf16'
        repeat %d; exchange w; end
        dump w; say stepped; await end; close
    """
    cluster = job.start(script % 1, servers=1)
    half = 3 * 4 * CHUNK * 2
    status = job.status_when(
        cluster.address, lambda status: status["servers"][0]["bytes_out"] >= half, "the pulls"
    )
    assert (status["servers"][0]["bytes_in"], status["servers"][0]["bytes_out"]) == (half, half)
    job.release("end")
    cluster.wait()
    run = job.train(script % 40, faults="lane_reset=0.02", log_level="debug")
    assert "redialling" in run.log
    assert_same(run.values("w"), 3)


@pytest.mark.tcp_only
def test_wire_is_refused_for_a_tensor_of_16_bits(job):
    run = job.train("connect; declare w type=fp16 settings=wire=bf16 expect=INVALID; close")
    assert_mentions(run.error().text, "wire", "fp32")
