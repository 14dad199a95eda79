"""Sparse tables: rows per second beside three peers, and the memory of a large table."""

import json
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial

from .contender import PEERS, ROOT, Bench, Contender, Sample, Settings, Work
from .processes import Command, Group, Process, free_port, python_with_package, require
from .trainers import start_kvstore

BATCH, TRAINERS = 32768, 2
RAW_ROW = 16 * 4 + 4  # the values and the row-wise sum; the id counts as overhead


def program(python: str, script: str, group: Group, work: Work, settings: Settings) -> list[str]:
    numbers = [work.size, work.trainers, work.steps, work.warmup]
    options = [f"{name}={value}" for name, value in settings.items()]
    return [python, str(PEERS / script), group.scratch.name, *map(str, numbers), *options]


def rate(group: Group, work: Work, processes: Sequence[Process]) -> Sample:
    reports = group.reports(processes, work.trainers)
    seconds = max(each["ended"] for each in reports) - min(each["began"] for each in reports)
    return {"rows": work.size * work.trainers * work.steps / seconds}


def start_all(
    group: Group, command: Command, role: str, count: int, env: Mapping[str, str]
) -> list[Process]:
    return [group.start(command, {"ROLE": role, "RANK": str(n), **env}) for n in range(count)]


def wait_for_port(group: Group, server: Process, port: int) -> None:
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        group.watch(server)
        time.sleep(0.05)


def ours(transport: str, bench: Bench, work: Work, settings: Settings) -> Sample:
    python, env = python_with_package(bench)
    launch: Command = [bench.gradwire, "run", "--servers=1", f"--trainers={work.trainers}"]
    of_table = dict(settings)
    flags = [f"--transport={transport}", f"--engines={of_table.pop('engines', 1)}", *bench.flags]
    with Group(bench) as group:
        command = program(python, "rows_gradwire.py", group, work, of_table)
        job = group.start([*launch, *flags, "--", *command], env)
        return rate(group, work, [job])


def large_phase(bench: Bench, phase: str, servers: int, saves: str, *flags: str) -> Sample:
    """Over tcp, because over shm the resident set includes the trainer's buffers."""
    python, env = python_with_package(bench)
    address = f"127.0.0.1:{free_port()}"
    env |= {"GW_COORDINATOR": address, "GW_RANK": "0", "GW_TRANSPORT": "tcp"}
    server: Command = [bench.gradwire, "server", "--transport=tcp", *bench.flags]
    with Group(bench, bench.timeout * max(1, bench.rows / 10**7)) as group:
        hosting = [f"--listen={address}", f"--servers={servers}", "--trainers=1", *flags]
        joining = ["--listen=127.0.0.1:0", f"--coordinator={address}"]
        started = [group.start([*server, *(joining if n else hosting)]) for n in range(servers)]
        pids = [process.popen.pid for process in started]
        command: Command = [python, PEERS / "large_table.py", phase, bench.rows, saves, *pids]
        figures: Sample = json.loads(group.wait(group.start(command, env)))
    return figures


def large(bench: Bench, work: Work, settings: Settings) -> Sample:
    with tempfile.TemporaryDirectory(dir=bench.out) as saves:
        filled = large_phase(bench, "fill", 2, saves)
        restored = large_phase(bench, "check", 3, saves, f"--restore={saves}")
    raw = bench.rows * RAW_ROW
    ratios = {"of_raw": filled["bytes"] / raw, "restored": restored["bytes"] / raw}
    return restored | filled | ratios


def paddle(bench: Bench, work: Work, settings: Settings) -> Sample:
    python = require(ROOT / "build/peers/paddle/bin/python", "peers")
    ports = [free_port() for _ in range(int(settings["servers"]))]
    env = {"PORTS": " ".join(map(str, ports)), "OMP_NUM_THREADS": "1"}
    with Group(bench) as group:
        command = program(python, "rows_paddle.py", group, work, settings)
        servers = start_all(group, command, "server", len(ports), env)
        for server, port in zip(servers, ports, strict=True):
            wait_for_port(group, server, port)
        return rate(group, work, start_all(group, command, "trainer", work.trainers, env))


def mxnet(bench: Bench, work: Work, settings: Settings) -> Sample:
    python = require(ROOT / "build/peers/mxnet/bin/python", "peers")
    with Group(bench) as group:
        command = program(python, "rows_mxnet.py", group, work, settings)
        env = start_kvstore(group, command, work, settings)
        workers = start_all(group, command, "worker", work.trainers, env)
        return rate(group, work, workers)


def rpc(bench: Bench, work: Work, settings: Settings) -> Sample:
    python = require(ROOT / "build/torch/bin/python", "peers")
    env = {"OMP_NUM_THREADS": settings["threads"]}
    env |= {"GLOO_SOCKET_IFNAME": "lo", "TP_SOCKET_IFNAME": "lo"}
    with Group(bench) as group:
        command = program(python, "rows_rpc.py", group, work, settings)
        start_all(group, command, "server", int(settings["servers"]), env)
        return rate(group, work, start_all(group, command, "trainer", work.trainers, env))


def contenders(bench: Bench) -> dict[str, Contender]:
    work = Work(BATCH, TRAINERS, 240, 10)
    servers, threads = {"servers": ["1", "2"]}, {"threads": ["1", "2"]}
    own = {"engines": ["2", "1"], "mode": ["sync", "async"]}
    on_paddle = {"shards": ["4", "24", "1000"], "merge": ["1", "12"], "interval": ["1", "10"]}
    on_mxnet = {"store": ["dist_async", "dist_sync"]}
    on_rpc = {"update": ["indexing", "optimizer"], "way": ["tcp", "any"]}
    title = f"gradwire, the servers' peak with {bench.rows:,} rows"
    return {
        "table": Contender(title, large, work, "bytes", most_rounds=1),
        "rows-tcp": Contender("gradwire table, tcp", partial(ours, "tcp"), work, "rows", own),
        "rows-shm": Contender("gradwire table, shm", partial(ours, "shm"), work, "rows", own),
        "rows-paddle": Contender(
            "Paddle's sparse table", paddle, work, "rows", on_paddle | servers
        ),
        "rows-mxnet": Contender(
            "MXNet row_sparse", mxnet, work, "rows", on_mxnet | servers | threads
        ),
        "rows-rpc": Contender("PyTorch RPC", rpc, work, "rows", on_rpc | servers | threads),
    }
