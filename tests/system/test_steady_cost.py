"""Once a job has warmed up, its steps allocate nothing and register nothing."""

import struct

import pytest
from aftermath import CHUNK, CHUNK_SIZE
from harness.reference import assert_same, descend

pytestmark = pytest.mark.unsanitized  # the sanitizers have a malloc of their own

COUNT = 12 * CHUNK + 100


def costs(job, process):
    data = (job.directory / f"costs-{process.pid}").read_bytes()
    registrations, everywhere, in_engines = struct.unpack("3Q", data)
    is_server = "server" in process.name  # whose main thread is off the data path
    return {"registrations": registrations, "allocations": in_engines if is_server else everywhere}


@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_steady_steps_neither_allocate_nor_register(job):
    steps = job.size(200, 8)
    loop = f"repeat {steps}; exchange small; exchange large grad=vary; end"
    script = f"""
        connect; declare small shape=100; declare large shape={COUNT} memory=plain,alloc
        init small; init large
        {loop}; say warm; await measure; {loop}; say measured; await end
        dump large; close
    """
    env = {"LD_PRELOAD": job.setup.build / "lib" / "libcost_counter.so"}
    address = job.coordinator(1, 2, chunk_size=CHUNK_SIZE).address
    server = job.server(address, env=env)
    trainers = [job.trainer(address, rank, script, env=env) for rank in range(2)]

    def costs_at(moment):
        for trainer in trainers:
            trainer.said(moment)
        return {process.name: costs(job, process) for process in (server, *trainers)}

    costs_at("warm")
    job.status_when(
        address,
        lambda status: [tensor["step"] for tensor in status["tensors"]] == 2 * [steps],
        "the engine's first report on both tensors",
    )
    warm = costs_at("warm")
    for counts in warm.values():
        assert counts["allocations"] and bool(counts["registrations"]) == (job.transport == "rdma")
    job.release("measure")
    assert costs_at("measured") == warm
    job.release("end")
    assert_same(trainers[0].wait().values("large"), descend(COUNT, 2 * steps, range(2)))
