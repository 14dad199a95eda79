"""The tables and the JSON."""

import platform
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .contender import CPUS, Bench
from .targets import Verdict
from .turns import Record, spelled

UNITS = {
    "seconds": (1e3, "ms"),
    "gbps": (1, "Gb/s"),
    "bytes": (2**-20, "MiB"),
    "rows": (1e-6, "M rows/s"),
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{CPUS} CPUs of {model[1] if model else platform.machine()}, Linux {platform.release()}"


def heading(bench: Bench) -> str:
    return f"{bench.trainers} trainers and {bench.size / 2**20:g} MiB unless stated; {machine()}"


def markdown(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def contender_row(record: Record) -> list[str]:
    if record.failure:
        return [record.title, "not run", "", ""]
    scale, unit = UNITS.get(record.metric, (1, f"{record.metric} a step"))
    figures = [scale * figure for figure in record.figures(record.metric)]
    best = f"{spelled(record.settings)} (best of {len(record.trials)})" if record.trials else ""
    spread = f"{min(figures):.4g} to {max(figures):.4g} in {len(figures)}"
    median = f"{statistics.median(figures):.4g} {unit}"
    if record.metric != "bytes" and "bytes" in record.samples[0]:
        median += f", in {statistics.median(record.figures('bytes')) / 2**20:.0f} MiB"
    return [record.title, median, spread, best]


def target_row(verdict: Verdict) -> list[str]:
    target, rounds = verdict.target, verdict.rounds
    figures = ["", ""]
    if verdict.ratio is not None:
        figures = [f"{verdict.ratio:.3g}", f"{min(rounds):.3g} to {max(rounds):.3g}"]
    aim = f"{target.relation} {target.bound:g}"
    return [str(target.number), target.name, target.text, *figures, aim, verdict.outcome]


def tables(bench: Bench, records: Mapping[str, Record], verdicts: Sequence[Verdict]) -> str:
    contenders = [["Contender", "Median", "Rounds", "Settings"]]
    targets = [["", "Target", "What", "Ratio", "Rounds", "Aim", "Outcome"]]
    parts = [
        heading(bench),
        markdown(contenders + [contender_row(record) for record in records.values()]),
        markdown(targets + [target_row(verdict) for verdict in verdicts]),
        *(f"{record.title}: {record.failure}" for record in records.values() if record.failure),
    ]
    return "\n\n".join(parts) + "\n"


def document(bench: Bench, records: Mapping[str, Record], verdicts: Sequence[Verdict]) -> Any:
    return {
        "machine": machine(),
        "size": bench.size,
        "trainers": bench.trainers,
        "flags": bench.flags,
        "contenders": {name: asdict(record) for name, record in records.items()},
        "targets": {verdict.target.name: asdict(verdict) for verdict in verdicts},
    }
