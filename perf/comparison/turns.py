"""Finds each contender's best settings, and then runs them all in turns."""

import json
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from .contender import CPUS, Bench, Contender, Failure, Sample, Settings


@dataclass
class Record:
    title: str
    metric: str
    settings: dict[str, str] = field(default_factory=dict)
    trials: dict[str, float | str] = field(default_factory=dict)  # a figure, or why there is none
    samples: list[Sample] = field(default_factory=list)
    failure: str | None = None

    def figures(self, metric: str) -> list[float]:
        return [sample[metric] for sample in self.samples]


def spelled(settings: Settings) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def shown(figure: float | str) -> str:
    return figure if isinstance(figure, str) else f"{figure:.4g}"


def say(text: str, began: float | None = None) -> None:
    took = f" (took {time.monotonic() - began:.1f} s)" if began else ""
    print(text + took, file=sys.stderr, flush=True)


def tune(bench: Bench, contender: Contender, record: Record) -> None:
    """Varies one setting at a time, and keeps what is best so far."""
    sign = 1 if contender.metric == "seconds" else -1

    def cost(settings: Settings) -> float:
        label = spelled(settings)
        if label not in record.trials:
            began = time.monotonic()
            try:
                sample = contender.run(bench, contender.work.brief(), settings)
                record.trials[label] = sample[contender.metric]
            except Failure as failure:
                record.trials[label] = str(failure)
            say(f"trying {contender.title}, {label}: {shown(record.trials[label])}", began)
        figure = record.trials[label]
        return float("inf") if isinstance(figure, str) else sign * figure

    best = {name: values[0] for name, values in contender.choices.items()}
    for name, values in contender.choices.items():
        best = min((best | {name: value} for value in values), key=cost)
    record.settings = best


def choose_settings(bench: Bench, contender: Contender, record: Record, retune: bool) -> None:
    """A choice is kept in the output directory, for as long as the work and the machine hold."""
    path = bench.out / "tuned.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    key = f"{contender.title}; {contender.work}; {CPUS} cpus; {contender.choices}"
    if key in known and not retune:
        record.settings, record.trials = known[key]
        return
    tune(bench, contender, record)
    outcome = record.trials[spelled(record.settings)]
    if isinstance(outcome, str):
        record.failure = outcome
    else:
        path.write_text(json.dumps(known | {key: [record.settings, record.trials]}, indent=2))


def take_turns(
    bench: Bench, contenders: Mapping[str, Contender], rounds: int, retune: bool
) -> dict[str, Record]:
    records = {name: Record(each.title, each.metric) for name, each in contenders.items()}
    for name, contender in contenders.items():
        if contender.choices:
            choose_settings(bench, contender, records[name], retune)
    for turn in range(rounds):
        for name, contender in contenders.items():
            record = records[name]
            if record.failure or turn >= contender.most_rounds:
                continue
            began = time.monotonic()
            try:
                record.samples.append(contender.run(bench, contender.work, record.settings))
            except Failure as failure:
                record.failure = str(failure)
            outcome = record.failure or f"{record.samples[-1][record.metric]:.4g} {record.metric}"
            say(f"round {turn + 1}, {record.title}: {outcome}", began)
    return records
