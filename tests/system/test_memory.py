"""The trainer's buffers, and hosts that are short of special memory."""

import pytest
from harness.hosts import Host
from harness.reference import CHUNK, assert_same, descend, pattern, rounded

KINDS = ["plain", "odd", "alloc", "register"]


@pytest.mark.also_tsan
@pytest.mark.also_shm
@pytest.mark.smoke
@pytest.mark.every_queue
def test_every_kind_of_buffer_works(job):
    size = 2 * CHUNK + 4099
    script = ["connect"]
    for kind in KINDS:
        script += [f"declare {kind} shape={size} type=fp16 memory={kind}; init {kind} values=vary"]
    script += ["repeat 2", *(f"exchange {kind} grad=vary async=1" for kind in KINDS), "wait; end"]
    script += [f"exchange {kind} grad=vary in_place=1; dump {kind}; drop {kind}" for kind in KINDS]
    run = job.train("\n".join([*script, "close"]))
    for kind in KINDS:
        assert_same(
            run.values(kind), rounded(descend(size, 3, start=pattern("vary", size)), "fp16")
        )


@pytest.mark.also_tsan
@pytest.mark.also_rdma
@pytest.mark.also_shm
def test_new_pages_at_an_old_address_are_what_is_sent_and_filled(job):
    size = 2 * CHUNK
    run = job.train(f"""
        connect; declare w shape={size} memory=plain,register,alloc; init w
        repeat 4; remap w; exchange w grad=vary; end
        dump w; close
    """)
    assert_same(run.values("w"), descend(size, 4))


@pytest.mark.also_shm
@pytest.mark.tcp_only
def test_a_small_dev_shm_and_little_locked_memory_do_not_stop_auto(job):
    host = Host(job, "container")
    host.shell("mount -t tmpfs -o size=64m tmpfs /dev/shm")
    size = 80 * 2**20 // 4
    script = (
        f"connect; declare w shape={size} memory=alloc; init w; exchange w; dump w file=0; close"
    )
    wrap = [*host.wrap, "prlimit", "--memlock=8388608"]
    run = job.train(script, trainers=2, transport="auto", wrap=wrap)
    assert [(dump.min, dump.max) for dump in run.reports("dump")] == [("-1.5", "-1.5")] * 2
    assert run.log.count("using tcp: ") >= 2
