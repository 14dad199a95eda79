"""gradwire's own benchmarks, which check their results themselves."""

import json
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .contender import Bench, Failure, Sample, Settings, Work
from .processes import Group, compiled, free_port, run

BUDGET = 32 << 20  # the default is so large that it would hide what a parameter costs


def step_command(bench: Bench, work: Work, transport: str, flags: Sequence[str]) -> list[str]:
    command = [str(bench.gradwire), "perf", "step", "--json", "--breakdown=false"]
    command += [f"--transport={transport}", f"--trainers={work.trainers}"]
    return [*command, f"--iters={work.steps}", f"--warmup={work.warmup}", *flags, *bench.flags]


def confirmed(output: str, transport: str) -> Any:
    result = json.loads(output)
    if result["transport"] != transport or not result["checked"]:
        raise Failure(f"wanted checked values over {transport}, and ran over {result['transport']}")
    return result


def step(transport: str, flags: Sequence[str], bench: Bench, work: Work, _: Settings) -> Sample:
    size = [f"--size={work.size}"] if work.size else []
    result = confirmed(run(bench, step_command(bench, work, transport, [*size, *flags])), transport)
    return {"seconds": result["step_seconds"]["median"], "gbps": result["payload_gbps"]}


def server(bench: Bench, work: Work, _: Settings) -> Sample:
    """Over tcp, because over shm the resident set includes the trainers' buffers."""
    flags = [f"--size={work.size}", f"--budget={BUDGET}", "--breakdown=true", "--idle=2s"]
    result = confirmed(run(bench, step_command(bench, work, "tcp", flags)), "tcp")
    peak, allowed = result["server"]["peak_bytes"], 16 * work.size // 4 + result["servers"] * BUDGET
    return {
        "bytes": peak,
        "of_allowed": peak / allowed,
        "idle_share": result["server"]["idle_cpu_share"],
    }


def call_counter(bench: Bench) -> Path:
    return compiled(bench, "cc", "count_calls.c", "-shared", "-fPIC", "-mtune=generic")


def count_calls(bench: Bench, work: Work) -> list[int]:
    """Allocations and registrations in all processes. A sweep keeps no record of each step."""
    command = step_command(bench, work, "rdma", [f"-b{work.size}", f"-e{work.size}"])
    with Group(bench) as group:
        tally = Path(group.scratch.name, "tally")
        env = {"LD_PRELOAD": str(call_counter(bench)), "COUNT_CALLS_FILE": str(tally)}
        confirmed(group.wait(group.start(command, env)), "rdma")
        rows = [line.split() for line in tally.read_text().splitlines()]
    counts = [sum(int(row[column]) for row in rows) for column in (0, 1)]
    if not all(counts):
        raise Failure(
            "the counter saw no allocation or no registration at all, so it is not working"
        )
    return counts


def calls_per_step(bench: Bench, work: Work, _: Settings) -> Sample:
    """What a longer run adds to a short one. A sweep runs each size twice."""
    few = count_calls(bench, Work(work.size, work.trainers, work.warmup, work.warmup))
    many = count_calls(bench, Work(work.size, work.trainers, work.warmup + work.steps, work.warmup))
    added = [max(0, more - less) / (2 * work.steps) for less, more in zip(few, many, strict=True)]
    return {"allocations": added[0], "registrations": added[1]}


def run_pair(test: str, bench: Bench, flags: Sequence[str]) -> float:
    address, env = str(bench.rdma_address), {"GW_TOKEN": secrets.token_hex()}
    command = [str(bench.gradwire), "perf", test, "--transport=rdma", f"--port={free_port()}"]
    command += ["--report_gbits", "--output=bandwidth", *flags, *bench.flags]
    with Group(bench) as group:
        host = group.start([*command, f"--listen={address}"], env)
        group.wait_for_text(host, "listening on")
        output = group.wait(group.start([*command, address], env))
        group.wait(host)
    return float(output)


verified: set[str] = set()


def bandwidth(test: str, bench: Bench, work: Work, _: Settings) -> Sample:
    """Checking the data lowers the rate, so a short run of its own does that."""
    flags = [f"--size={work.size}", "--tx-depth=16"]
    if test not in verified:
        run_pair(test, bench, [*flags, "--iters=16", "--verify"])
        verified.add(test)
    return {"gbps": run_pair(test, bench, [*flags, f"--iters={work.steps}"])}
