"""Federated rounds between two sites, beside Flower."""

import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .contender import PEERS, ROOT, Bench, Contender, Failure, Sample, Settings, Work
from .processes import Group, Process, free_port, python_with_package, require

SITES = 2
# Flower must talk to nobody but its own sites.
QUIET_FLOWER = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
QUIET_FLOWER |= {"no_grpc_proxy": "127.0.0.1", "no_proxy": "127.0.0.1"}


def start(
    group: Group,
    program: Sequence[str | Path],
    work: Work,
    rank: int,
    env: Mapping[str, str],
    **options: str,
) -> Process:
    numbers = [work.size, work.warmup + work.steps, rank]
    words = [f"{name}={value}" for name, value in options.items()]
    return group.start([*program, group.scratch.name, *numbers, *words], env)


def checked_reports(group: Group, sites: Sequence[Process], work: Work) -> list[Any]:
    reports = group.reports(sites, SITES)
    if [len(report["ended"]) for report in reports] != [work.warmup + work.steps] * SITES:
        raise Failure("a site did not finish its rounds")
    return reports


def round_times(reports: Sequence[Any]) -> list[float]:
    began, ended = (zip(*(r[key] for r in reports), strict=True) for key in ("began", "ended"))
    return [max(ends) - min(starts) for starts, ends in zip(began, ended, strict=True)]


def peak_bytes(process: Process) -> int:
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def start_server(bench: Bench, group: Group, port: int, *flags: str) -> Process:
    """It lingers, so that its peak can be read after the sites have gone."""
    job = ["--servers=1", f"--trainers={SITES}", "--mode=rounds", "--transport=tcp", "--linger"]
    command = [str(bench.gradwire), "server", f"--listen=127.0.0.1:{port}", *job, *flags]
    server = group.start([*command, *bench.flags])
    group.wait_for_text(server, "listening on")
    return server


def start_sites(bench: Bench, group: Group, work: Work, port: int, dtype: str) -> list[Process]:
    python, env = python_with_package(bench)
    env |= {"OMP_NUM_THREADS": "1"}
    env |= {"GW_COORDINATOR": f"127.0.0.1:{port}", "GW_TRANSPORT": "tcp"}
    program = [python, str(PEERS / "rounds_gradwire.py")]
    return [start(group, program, work, rank, env, dtype=dtype) for rank in range(SITES)]


def sample(reports: Sequence[Any], work: Work, server_bytes: int) -> Sample:
    return {
        "seconds": statistics.median(round_times(reports)[work.warmup :]),
        "bytes": server_bytes,
        "site_bytes": max(report["bytes"] for report in reports),
    }


def gradwire(bench: Bench, work: Work, _: Settings) -> Sample:
    with Group(bench) as group:
        server = start_server(bench, group, port := free_port())
        reports = checked_reports(group, start_sites(bench, group, work, port, "float32"), work)
        return sample(reports, work, peak_bytes(server))


def flower(bench: Bench, work: Work, settings: Settings) -> Sample:
    python = require(ROOT / "build/peers/flower/bin/python", "peers")
    program = [python, str(PEERS / "rounds_flower.py")]
    options = {"address": f"127.0.0.1:{free_port()}", **settings}
    with Group(bench, 3 * bench.timeout) as group:
        env = QUIET_FLOWER | {"FLWR_HOME": group.scratch.name, "OMP_NUM_THREADS": "1"}
        server = start(group, program, work, SITES, env, **options)
        group.wait_for_text(server, "gRPC server running")
        sites = [start(group, program, work, rank, env, **options) for rank in range(SITES)]
        reports = checked_reports(group, sites, work)
        group.wait(server)
        return sample(reports, work, int(Path(group.scratch.name, "server.bytes").read_text()))


def contenders(bench: Bench) -> dict[str, Contender]:
    work = Work(bench.parameters, SITES, 3, 1)
    size = f"{bench.parameters / 1e6:g} million parameters"
    tuned = {"inplace": ["true", "false"]}
    return {
        "rounds": Contender(f"gradwire, a round of {size}", gradwire, work),
        "flower": Contender(f"Flower, a round of {size}", flower, work, choices=tuned),
    }
