"""The command line of perf/large-rounds."""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from . import rounds
from .command import count, parameters, require_command, size
from .contender import ROOT, Bench, Failure, Work
from .processes import Group, free_port, unwind_on_signals
from .relay import Relay
from .report import machine

ABOUT = """Two sites average a bf16 model, over links that are cut twice in each round's upload, and
check every value. Exits with 0 if all are right and the memory stayed within the limit."""

GIB = 1 << 30
CUT_AT = (0.3, 0.6)  # of the bytes that both sites upload in a round
PROCESS_BYTES = 128 << 20  # each process's own, beside the model


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="perf/large-rounds", description=ABOUT)
    add = parser.add_argument
    add("--parameters", type=parameters, default=2_600_000_000, help="in the model (2.6e9)")
    add("--rounds", type=count, default=5, help="(5)")
    add("--streams", type=count, default=8, help="of each site (8)")
    add("--limit", type=size, default=24 * GIB, help="on the memory of all processes (24GiB)")
    add("--budget", type=size, default=GIB, help="the server's; the rest is staged on disk (1GiB)")
    add("--staging-dir", type=Path, default="/var/tmp", help="on a disk (/var/tmp)")
    add("--gradwire", type=Path, default=ROOT / "build/release/bin/gradwire", help="the command")
    add("--flags", default="", help="more for the server, as in --flags='--engines 2'")
    add("--timeout", type=float, default=3600, help="seconds that the run may take (3600)")
    return parser


def gib(figure: float) -> str:
    return f"{figure / GIB:.2f} GiB"


def available_memory() -> int:
    return 1024 * int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0])


def check_room(asked: argparse.Namespace) -> None:
    """There are three copies of the model in memory, and both uploads are staged."""
    model, place = 2 * asked.parameters, asked.staging_dir
    memory = 3 * (model + PROCESS_BYTES) + min(asked.budget, 2 * model + PROCESS_BYTES)
    if memory > available_memory():
        raise Failure(
            f"this needs {gib(memory)} of memory, and {gib(available_memory())} is available; "
            "lower --parameters"
        )
    if not place.is_dir():
        raise Failure(f"there is no directory {place}; give --staging-dir")
    kind = subprocess.run(["stat", "-fc%T", "--", place], capture_output=True, text=True).stdout
    if kind.strip() in ("tmpfs", "ramfs"):
        raise Failure(f"{place} is in memory, which would not be counted; give --staging-dir")
    if 2 * model > (free := shutil.disk_usage(place).free):
        raise Failure(
            f"this needs {gib(2 * model)} in {place}, and {gib(free)} is free; give "
            "--staging-dir, or lower --parameters"
        )


def run(bench: Bench, asked: argparse.Namespace) -> None:
    model, work = 2 * asked.parameters, Work(asked.parameters, rounds.SITES, asked.rounds, 0)
    upload = rounds.SITES * model
    marks = [int(model + upload * (n + part)) for n in range(asked.rounds) for part in CUT_AT]
    relay = Relay(port := free_port(), marks)
    flags = [f"--advertise=127.0.0.1:{relay.port}", f"--streams={asked.streams}"]
    flags += [f"--budget={asked.budget}", f"--staging-dir={asked.staging_dir}"]
    with Group(bench) as group:
        server = rounds.start_server(bench, group, port, *flags)
        sites = rounds.start_sites(bench, group, work, relay.port, "bfloat16")
        reports = rounds.checked_reports(group, sites, work)
        peaks = [rounds.peak_bytes(server), *(report["bytes"] for report in reports)]
    relay.close()
    needed = model + upload * asked.rounds  # with the initial values
    print(f"{asked.parameters:,} bf16 parameters, {asked.streams} streams a site; {machine()}")
    print("rounds:", ", ".join(f"{seconds:.2f} s" for seconds in rounds.round_times(reports)))
    print("values: all right, at both sites in every round")
    print(f"links: cut {relay.cuts} times; {relay.uploaded / needed:.3f} times the least upload")
    print(f"memory: {gib(sum(peaks))}, the sum of the peaks of the server and the sites", end=" ")
    print(f"({', '.join(map(gib, peaks))}); the limit is {gib(asked.limit)}")
    if relay.cuts != len(marks):
        raise Failure(f"the links were cut {relay.cuts} times, not {len(marks)}")
    if sum(peaks) > asked.limit:
        raise Failure("the memory is over the limit")


def main() -> int:
    parser = make_parser()
    asked = parser.parse_args()
    require_command(parser, asked.gradwire)
    bench = Bench(
        gradwire=asked.gradwire.resolve(),
        flags=shlex.split(asked.flags),
        out=Path(),
        size=0,
        trainers=rounds.SITES,
        timeout=asked.timeout,
        memory=available_memory() * 19 // 20,
        rdma_address=None,
        messages=0,
    )
    unwind_on_signals(parser.prog)
    try:
        check_room(asked)
        run(bench, asked)
    except Failure as failure:
        print(f"perf/large-rounds: {failure}", file=sys.stderr)
        return 1
    return 0
