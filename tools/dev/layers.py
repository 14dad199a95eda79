"""Checks that the C sources keep to their layers. docs/architecture.md describes them.

One file uses another if it includes it, or if its object refers to a symbol that the other's
defines. A call through a table of operations is not a use, so a lower layer may call up that way.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, permutations
from pathlib import Path, PurePosixPath

Graph = dict[str, dict[str, str]]  # user -> used -> an example of why

# A layer may use those before it. Its subfolders belong to it.
LAYERS = [
    "common/include",
    "common/base",
    "common/os",
    "common/config",
    "common/math",
    "common/proto",
    "common/transport",
    "server/optim",
    "server/store",
    "server/checkpoint",
    "server/engine",
    "server/metastore",
    "server/coordinator",
    "server/runtime",
    "client/include",
    "client/core",
    "client/device",
    "client/runtime",
    "client/api",
    "client/python",
    "perf",
    "tools/metrics",
    "tools/doctor",
    "tools/launcher",
    "tools/cli",
    "tools/manual",
]

# Uses that the order of LAYERS would allow. Protocol logic is handed its connections, so that the
# simulator can run it.
FORBIDDEN = [
    ("client", "server"),
    ("server/coordinator", "server/engine"),
    ("server/engine", "common/transport"),
    ("server/coordinator", "common/transport"),
    ("client/core", "common/transport"),
    *permutations([f"server/engine/modes/{mode}" for mode in ("sync", "async", "rounds")], 2),
]

MAX_FILES_IN_A_CIRCLE = 6

# Other code asks a connection what it can do, and never which transport it is.
KNOW_TRANSPORTS = ["common/transport", "tools/doctor", "perf"]
NAMES_A_TRANSPORT = re.compile(
    r'\b(str\w*cmp|strstr|memcmp)\s*\([^;]*?"(tcp|rdma|shm)\b[^"]*"'
    r"|#\s*include\s*<(infiniband|rdma)/[^>]*>"
    r"|\bibv_\w+"
)
INCLUDE = re.compile(r'^#\s*include\s*"([^"]+)"', re.MULTILINE)


def is_within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def read_sources(root: Path) -> dict[str, str]:
    tops = {layer.split("/")[0] for layer in LAYERS}
    paths = sorted(path for top in tops for path in (root / top).rglob("*.[ch]"))
    return {str(path.relative_to(root)): path.read_text() for path in paths}


def include_graph(sources: dict[str, str]) -> Graph:
    return {
        user: {used: "#include" for used in INCLUDE.findall(text) if used in sources}
        for user, text in sources.items()
    }


def symbol_graph(root: Path, build: Path, sources: dict[str, str]) -> Graph:
    source_of = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        target = Path(entry["directory"], entry["command"].split(" -o ")[1].split()[0])
        if source.is_relative_to(root) and str(source.relative_to(root)) in sources:
            source_of[str(target)] = str(source.relative_to(root))
    nm = ["nm", "--portability", "--print-file-name", "--extern-only", *source_of]
    definers, needs = defaultdict(set), []
    for line in subprocess.check_output(nm, text=True).splitlines():
        target_name, _, row = line.rpartition(": ")
        symbol, kind = row.split()[:2]
        if kind == "U":
            needs.append((source_of[target_name], symbol))
        else:
            definers[symbol].add(source_of[target_name])
    graph: Graph = defaultdict(dict)
    for user, symbol in needs:
        for used in definers[symbol]:
            graph[user].setdefault(used, symbol)
    return graph


def edges(*graphs: Graph) -> Iterator[tuple[str, str, str]]:
    for graph in graphs:
        for user, uses in graph.items():
            for used, why in uses.items():
                yield user, used, why


def rank(path: str) -> int | None:
    return next((i for i, layer in enumerate(LAYERS) if is_within(path, layer)), None)


def check_order(sources: dict[str, str], *graphs: Graph) -> Iterator[str]:
    for path in sources:
        if rank(path) is None:
            yield f"{path} is in no layer; move it, or add its folder to LAYERS"
    for user, used, why in edges(*graphs):
        low, high = rank(user), rank(used)
        forbidden = any(is_within(user, a) and is_within(used, b) for a, b in FORBIDDEN)
        if forbidden or (low is not None and high is not None and low < high):
            yield f"{user} may not use {used} ({why})"


def check_folder_circles(*graphs: Graph) -> Iterator[str]:
    folders: Graph = defaultdict(dict)
    for user, used, why in edges(*graphs):
        a, b = str(PurePosixPath(user).parent), str(PurePosixPath(used).parent)
        if a != b:
            folders[a].setdefault(b, f"{user} uses {used} ({why})")
    while True:
        try:
            TopologicalSorter(folders).prepare()
            return
        except CycleError as error:
            circle = error.args[1]  # each folder is used by the next
            steps = [folders[a].pop(b) for b, a in pairwise(circle)]
            yield "folders use each other in a circle: " + "; ".join(steps)


def reachable(graph: Graph, start: str) -> set[str]:
    seen, waiting = {start}, [start]
    while waiting:
        found = graph.get(waiting.pop(), {}).keys() - seen
        seen |= found
        waiting += found
    return seen


def circles(graph: Graph) -> list[tuple[str, ...]]:
    """The sets of files in which each reaches every other."""
    reach = {path: reachable(graph, path) for path in graph}
    found = {tuple(sorted(b for b in reach[a] if a in reach.get(b, ()))) for a in reach}
    return sorted(circle for circle in found if len(circle) > 1)


def check_file_circles(symbols: Graph) -> Iterator[str]:
    for circle in circles(symbols):
        if len(circle) > MAX_FILES_IN_A_CIRCLE:
            yield f"{len(circle)} files call each other in a circle: {' '.join(circle)}"


def check_transport_names(sources: dict[str, str]) -> Iterator[str]:
    for path, text in sources.items():
        found = NAMES_A_TRANSPORT.search(text)
        if found and not any(is_within(path, folder) for folder in KNOW_TRANSPORTS):
            yield f"{path} depends on which transport it has: {found[0]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build directory, with its objects built")
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parents[2])
    parser.add_argument("--uses", metavar="FOLDER", help="list whom each of its files calls")
    args = parser.parse_args()

    sources = read_sources(args.root)
    includes = include_graph(sources)
    symbols = symbol_graph(args.root.resolve(), args.build, sources)
    if args.uses:
        for user, used, why in sorted(edges(symbols)):
            if is_within(user, args.uses) and is_within(used, args.uses):
                print(f"{user} -> {used} ({why})")
        return 0

    faults = [
        *check_order(sources, includes, symbols),
        *check_folder_circles(includes, symbols),
        *check_file_circles(symbols),
        *check_transport_names(sources),
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    print(f"the largest circle has {max(map(len, circles(symbols)), default=0)} files")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
