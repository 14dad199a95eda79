"""Every contender, by name."""

from functools import partial

from . import links, ours, rounds, tables, trainers
from .contender import Bench, Contender, Work

MESSAGE = 256 << 10  # gradwire's usual chunk


def over(transport: str, bench: Bench) -> dict[str, Contender]:
    def step(title: str, work: Work, *flags: str, most_rounds: int = 1000) -> Contender:
        run = partial(ours.step, transport, flags)
        return Contender(f"gradwire, {transport}{title}", run, work, most_rounds=most_rounds)

    size, ranks = bench.size, bench.trainers
    model = Work(0, ranks, 6, 2)
    return {
        transport: step("", Work(size, ranks, 10, 2)),
        f"{transport}-ordinary": step(
            ", ordinary memory", Work(size, ranks, 10, 2), "--memory=ordinary"
        ),
        f"{transport}-4k": step(", 4 KiB", Work(4096, 2, 6000, 500)),
        f"{transport}-resnet": step(", ResNet-50", model, "--model=resnet50"),
        f"{transport}-flat": step(", ResNet-50 as one tensor", model, "--model=resnet50", "--flat"),
        f"{transport}-bytes": step(
            ", 10 times the bytes", Work(10 * size, ranks, 3, 1), most_rounds=2
        ),
        f"{transport}-trainers": step(
            ", 10 times the trainers", Work(size, 10 * ranks, 3, 1), most_rounds=2
        ),
    }


def peers(bench: Bench) -> dict[str, Contender]:
    def mpi(title: str, btl: str, work: Work) -> Contender:
        run, choices = partial(trainers.mpi, btl), trainers.mpi_choices(work, btl)
        return Contender(f"Open MPI all-reduce, {title}", run, work, choices=choices)

    def gloo(title: str, work: Work, *buckets: str) -> Contender:
        choices = {"buckets": list(buckets), "threads": trainers.thread_choices(work)}
        return Contender(f"Gloo with fused Adam{title}", trainers.gloo, work, choices=choices)

    large, small = Work(bench.size, bench.trainers, 10, 2), Work(4096, 2, 6000, 500)
    kvstore = {"keys": ["16", "1", "64"], "servers": ["1", "2"], "threads": ["1", "2"]}
    return {
        "iperf3": Contender("iperf3, loopback", links.iperf3, large, "gbps", links.IPERF_CHOICES),
        "gloo": gloo("", large, "1", "4", "16"),
        "gloo-4k": gloo(", 4 KiB", Work(4096, 2, 900, 100), "1"),
        "mpi-tcp": mpi("TCP", "tcp", large),
        "mpi-shm": mpi("shared memory", "vader", large),
        "mpi-4k": mpi("TCP, 4 KiB", "tcp", small),
        "mxnet": Contender(
            "MXNet dist_sync",
            trainers.mxnet,
            Work(bench.size, bench.trainers, 5, 2),
            choices=kvstore,
        ),
        "loop": Contender(
            "the bare loop", trainers.bare_loop, large, choices=trainers.LOOP_CHOICES
        ),
    }


def on_rdma(bench: Bench) -> dict[str, Contender]:
    def rate(title: str, run: partial[dict[str, float]], **choices: list[str]) -> Contender:
        return Contender(
            title, run, Work(MESSAGE, 1, bench.messages, 0), "gbps", choices, rdma=True
        )

    tuned, counted = links.PERFTEST_CHOICES, Work(32 << 10, 1, 100, 5)
    return {
        "push_bw": rate("gradwire push_bw", partial(ours.bandwidth, "push_bw")),
        "ib_write_bw": rate("ib_write_bw", partial(links.perftest, "ib_write_bw"), **tuned),
        "pull_bw": rate("gradwire pull_bw", partial(ours.bandwidth, "pull_bw")),
        "ib_read_bw": rate("ib_read_bw", partial(links.perftest, "ib_read_bw"), **tuned),
        "calls": Contender(
            "gradwire, rdma", ours.calls_per_step, counted, "allocations", most_rounds=1, rdma=True
        ),
    }


def roster(bench: Bench) -> dict[str, Contender]:
    work = Work(bench.size, bench.trainers, 10, 2)
    server = Contender("gradwire, a server's peak", ours.server, work, "bytes", most_rounds=2)
    everyone = over("tcp", bench) | over("shm", bench) | peers(bench) | on_rdma(bench)
    everyone |= rounds.contenders(bench) | tables.contenders(bench)
    return everyone | {"server": server}
