"""The command line of perf/compare."""

import argparse
import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from . import plot, report
from .contender import ROOT, Bench
from .processes import unwind_on_signals
from .roster import roster
from .softroce import in_virtual_machine
from .targets import TARGETS, Target, judge, select
from .turns import Record, take_turns

ABOUT = """Runs gradwire and its peers in turns, one at a time, and checks their results. Writes
results.md, results.json and results.svg. Exits with 0 if every chosen target is met."""


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+)(?:([KMG])(?:iB)?)?", text)
    value = int(match[1]) << 10 * " KMG".index(match[2] or " ") if match else 0
    if not value or value % 4096:
        raise argparse.ArgumentTypeError(f"{text} is not a multiple of 4KiB, such as 64MiB")
    return value


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parameters(text: str) -> int:
    if not 1000 <= float(text) <= 1e12:
        raise argparse.ArgumentTypeError("it must be from 1000 to 1e12")
    return int(float(text))


def require_command(parser: argparse.ArgumentParser, gradwire: Path) -> None:
    if not os.access(gradwire, os.X_OK):
        parser.error(f"there is no {gradwire}; build the release preset, or give --gradwire")


def make_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {t.number}  {t.name:22} {t.text}" for t in TARGETS)
    parser = argparse.ArgumentParser(
        prog="perf/compare",
        description=ABOUT,
        epilog=f"targets:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
    add("targets", nargs="*", help="numbers, names or their first words; by default all")
    add("--gradwire", type=Path, default=ROOT / "build/release/bin/gradwire", help="the command")
    add("--flags", default="", help="more for gradwire, as in --flags='--engines 2'")
    add("--out", type=Path, default=ROOT / "build/compare", help="where results go (build/compare)")
    add("--size", type=size, default=64 << 20, help="of the large steps (64MiB)")
    add("--trainers", type=count, default=4, help="in the large steps (4)")
    add(
        "--parameters", type=parameters, default=Bench.parameters, help="in a federated round (1e8)"
    )
    add("--rows", type=count, default=Bench.rows, help="of the large table (50000000)")
    add("--rounds", type=count, default=3, help="turns that each contender takes (3)")
    add("--retune", action="store_true", help="search the peers' settings again")
    add("--timeout", type=float, default=120, help="seconds that one run may take (120)")
    add("--memory", type=size, default=memory, help="that one run may take (3/4 of all)")
    add("--rdma-address", help="of an RDMA device in this host; by default, use tools/softroce-vm")
    add("--messages", type=count, default=96, help="in a run over rdma; a NIC needs more (96)")
    add("--records", type=Path, help=argparse.SUPPRESS)  # where a guest leaves its measurements
    return parser


def measure(
    bench: Bench, targets: Sequence[Target], asked: argparse.Namespace
) -> dict[str, Record]:
    everyone = roster(bench)
    chosen = {name: everyone[name] for target in targets for name in target.contenders}
    guests = {name: each for name, each in chosen.items() if each.rdma and not bench.rdma_address}
    hosted = {name: each for name, each in chosen.items() if name not in guests}
    records = take_turns(bench, hosted, asked.rounds, asked.retune)
    if guests:
        arguments = [target.name for target in targets if target.contenders[0] in guests]
        arguments += [f"--rounds={asked.rounds}", f"--timeout={asked.timeout}"]
        records |= in_virtual_machine(bench, guests, arguments + ["--retune"] * asked.retune)
    return records


def publish(bench: Bench, targets: Sequence[Target], records: dict[str, Record]) -> bool:
    verdicts = [judge(target, records) for target in targets]
    tables = report.tables(bench, records, verdicts)
    document = json.dumps(report.document(bench, records, verdicts), indent=2)
    (bench.out / "results.md").write_text(tables)
    (bench.out / "results.json").write_text(document + "\n")
    (bench.out / "results.svg").write_text(plot.plot(report.heading(bench), records, verdicts))
    print(tables, end="")
    return all(verdict.outcome == "met" for verdict in verdicts)


def main() -> int:
    parser = make_parser()
    asked = parser.parse_intermixed_args()
    for word in asked.targets:
        if not select(word):
            parser.error(f"there is no target '{word}'; --help lists them")
    require_command(parser, asked.gradwire)
    chosen = [target for word in asked.targets for target in select(word)]
    targets = [target for target in TARGETS if target in chosen or not chosen]
    bench = Bench(
        gradwire=asked.gradwire.resolve(),
        flags=shlex.split(asked.flags),
        out=asked.out.resolve(),
        size=asked.size,
        trainers=asked.trainers,
        parameters=asked.parameters,
        timeout=asked.timeout,
        memory=asked.memory,
        rdma_address=asked.rdma_address,
        messages=asked.messages,
        rows=asked.rows,
    )
    bench.out.mkdir(parents=True, exist_ok=True)
    unwind_on_signals(parser.prog)
    records = measure(bench, targets, asked)
    if asked.records:
        asked.records.write_text(json.dumps({name: asdict(r) for name, r in records.items()}))
        return 0
    return 0 if publish(bench, targets, records) else 1
