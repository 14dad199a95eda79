"""The package's modules import each other without circles, also for type annotations."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "client" / "python" / "gradwire"


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from (path.parents[node.level - 1] / f"{name}.py" for name in names)


def test_there_is_an_order_in_which_each_module_follows_those_that_it_imports():
    graph = {path: set(imported_by(path)) for path in PACKAGE.rglob("*.py")}
    order = list(TopologicalSorter(graph).static_order())
    torch = PACKAGE / "torch"
    assert order.index(torch / "_mean.py") < order.index(torch / "_optimizer.py")
