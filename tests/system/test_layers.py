"""tools/dev/layers.py, on tiny trees that each break one of its rules."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm, pytest.mark.unsanitized]

CHECKER = Path(__file__).parents[2] / "tools" / "dev" / "layers.py"
LARGEST_CIRCLE = runpy.run_path(str(CHECKER))["MAX_FILES_IN_A_CIRCLE"]
COMPARES = 'int strcmp(const char *, const char *); int is(char *t) { return !strcmp(t, "rdma"); }'


def function(name, calls=None):
    if calls:
        return f"void {calls}(void); void {name}(void) {{ {calls}(); }}"
    return f"void {name}(void) {{}}"


def circle(size):
    return {f"server/engine/f{i}.c": function(f"f{i}", f"f{(i + 1) % size}") for i in range(size)}


def faults(root, files):
    """Compiles the files as CMake would, and returns the lines that the checker objects with."""
    files = {"common/base/low.c": function("low"), **files}
    build, commands = root / "build", []
    build.mkdir()
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    for number, source in enumerate(str(root / name) for name in files if name.endswith(".c")):
        command = ["cc", f"-I{root}", "-o", f"{number}.o", "-c", source]
        subprocess.run(command, cwd=build, check=True)
        commands.append({"directory": str(build), "command": " ".join(command), "file": source})
    (build / "compile_commands.json").write_text(json.dumps(commands))
    command = [sys.executable, CHECKER, build, f"--root={root}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == bool(done.stderr), done.stderr
    return done.stderr.splitlines()


def test_what_the_rules_allow_passes(tmp_path):
    files = {
        "common/base/low.h": "",
        "common/os/high.c": '#include "common/base/low.h"\n' + function("high", calls="low"),
        "common/transport/choice.c": COMPARES,
    }
    assert faults(tmp_path, files | circle(LARGEST_CIRCLE)) == []


VIOLATIONS = {
    "call_up": (
        {"common/os/a.c": function("a", calls="b"), "common/proto/b.c": function("b")},
        "common/os/a.c may not use common/proto/b.c (b)",
    ),
    "include_up": (
        {"common/os/a.h": '#include "common/proto/b.h"', "common/proto/b.h": ""},
        "common/os/a.h may not use common/proto/b.h (#include)",
    ),
    "client_uses_server": (
        {"client/core/a.c": function("a", calls="b"), "server/store/b.c": function("b")},
        "client/core/a.c may not use server/store/b.c (b)",
    ),
    "protocol_logic_uses_a_transport": (
        {"server/engine/a.c": function("a", calls="b"), "common/transport/b.c": function("b")},
        "server/engine/a.c may not use common/transport/b.c (b)",
    ),
    "no_layer": ({"server/stray/a.h": ""}, "server/stray/a.h is in no layer"),
    "circle_of_folders": (
        {
            "server/engine/x/a.c": function("a", calls="b"),
            "server/engine/x/a.h": "",
            "server/engine/y/b.c": '#include "server/engine/x/a.h"\n' + function("b"),
        },
        "folders use each other in a circle",
    ),
    "circle_of_files": (
        circle(LARGEST_CIRCLE + 1),
        f"{LARGEST_CIRCLE + 1} files call each other in a circle: server/engine/f0.c",
    ),
    "name_of_a_transport": (
        {"client/core/a.c": COMPARES},
        'client/core/a.c depends on which transport it has: strcmp(t, "rdma"',
    ),
    "verbs_header": (
        {"client/core/a.h": "#include <infiniband/verbs.h>"},
        "client/core/a.h depends on which transport it has: #include <infiniband/verbs.h>",
    ),
    "verbs_type": (
        {"client/core/a.h": "struct ibv_mr *region;"},
        "client/core/a.h depends on which transport it has: ibv_mr",
    ),
}


@pytest.mark.parametrize(("files", "fault"), VIOLATIONS.values(), ids=list(VIOLATIONS))
def test_a_violation_is_reported(tmp_path, files, fault):
    (line,) = faults(tmp_path, files)
    assert line.startswith(fault)
