"""Sums up a run of tools/test: the slowest tests, every skip and failure, then the totals.

The results directory holds a file `steps`, with lines of "passed NAME" or "failed NAME", and a
directory for each run of ctest, with its exit `status`, its `ctest.xml` and, for each entry that
runs pytest, `junit/ENTRY.xml`.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

SLOWEST_SHOWN = 20


@dataclass(frozen=True)
class Result:
    outcome: str  # passed, failed or skipped
    name: str
    reason: str = ""
    run: str = ""
    seconds: float = 0


def read_cases(path: Path) -> list[ElementTree.Element]:
    """A file that is absent or cut short has no cases; the caller counts that as a failure."""
    try:
        return list(ElementTree.parse(path).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        return []


def timed(result: Result, case: ElementTree.Element) -> Result:
    return replace(result, seconds=float(case.get("time", 0)))


def pytest_result(entry: str, case: ElementTree.Element) -> Result:
    name = f"{entry}::{case.get('name')}"
    for tag, outcome in (("failure", "failed"), ("error", "failed"), ("skipped", "skipped")):
        if (detail := case.find(tag)) is not None:
            return Result(outcome, name, detail.get("message", "").partition("\n")[0])
    return Result("passed", name)


def ctest_result(case: ElementTree.Element) -> Result:
    name = case.get("name", "")
    if case.get("status") == "run":
        return Result("passed", name)
    if case.get("status") == "disabled":
        return Result("skipped", name, "disabled")
    # ctest also files a missing program or a failed fixture under "skipped".
    skipped = case.find("skipped")
    message = "" if skipped is None else skipped.get("message", "")
    if message.startswith("SKIP_"):
        last_line = case.findtext("system-out", "").strip().rpartition("\n")[2]
        return Result("skipped", name, last_line or "no reason given")
    return Result("failed", name, message)


def entry_results(entry: Result, junit: Path) -> list[Result]:
    """An entry counts as its pytest cases, and also as itself if they leave something untold."""
    if not junit.exists():
        return [entry]
    cases = [timed(pytest_result(entry.name, case), case) for case in read_cases(junit)]
    if not cases and entry.outcome == "passed":
        return [Result("failed", entry.name, f"{junit.name} holds no test")]
    if entry.outcome != "passed" and all(case.outcome != entry.outcome for case in cases):
        cases.append(entry)
    return cases


def run_results(directory: Path) -> list[Result]:
    entries = [timed(ctest_result(case), case) for case in read_cases(directory / "ctest.xml")]
    files = {path.stem: path for path in (directory / "junit").glob("*.xml")}
    results = []
    for entry in entries:
        files.pop(entry.name, None)
        results += entry_results(entry, directory / "junit" / f"{entry.name}.xml")
    for name, path in sorted(files.items()):
        results += [timed(pytest_result(name, case), case) for case in read_cases(path)]

    status = (directory / "status").read_text().strip()
    if not entries:
        results.append(Result("failed", "ctest", "it ran no test"))
    elif status != "0" and all(result.outcome != "failed" for result in results):
        results.append(Result("failed", "ctest", f"exit status {status}"))
    return results


def all_results(directory: Path) -> Iterator[Result]:
    for line in (directory / "steps").read_text().splitlines():
        outcome, _, name = line.partition(" ")
        yield Result(outcome, name)
    for run in sorted(path for path in directory.iterdir() if path.is_dir()):
        yield from (replace(result, run=run.name) for result in run_results(run))


def fail_unexpected_skips(results: list[Result], listing: Path) -> Iterator[Result]:
    patterns = [line.partition("#")[0].strip() for line in listing.read_text().splitlines()]
    for result in results:
        if result.outcome == "skipped" and not any(fnmatchcase(result.name, p) for p in patterns):
            reason = f"skipped ({result.reason}), but not in {listing}"
            yield replace(result, outcome="failed", reason=reason)
        else:
            yield result


def report_times(results: list[Result], table: Path | None) -> None:
    ordered = sorted(results, key=lambda result: -result.seconds)
    for result in ordered[:SLOWEST_SHOWN]:
        if result.seconds:
            print(f"SLOW {result.seconds:6.1f} s  {result.run}: {result.name}")
    if table:
        table.write_text("".join(f"{r.seconds:.2f}\t{r.run}\t{r.name}\n" for r in ordered))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--only-skips", type=Path, metavar="FILE", help="fail skips not in FILE")
    parser.add_argument("--times", type=Path, metavar="FILE", help="write every test's seconds")
    arguments = parser.parse_args()

    results = list(all_results(arguments.results))
    if arguments.only_skips:
        results = list(fail_unexpected_skips(results, arguments.only_skips))
    report_times(results, arguments.times)
    for outcome in ("skipped", "failed"):
        for result in results:
            if result.outcome == outcome:
                parts = (result.run, result.name, result.reason)
                print(outcome.upper(), ": ".join(part for part in parts if part))
    totals = Counter(result.outcome for result in results)
    print(f"{totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped")
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
