"""Runs one contender's processes under a limit on time and on memory."""

import contextlib
import json
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

from .contender import PEERS, ROOT, Bench, Failure

Command = Sequence[str | int | Path]
WATCH_EVERY = 0.25


def descendants(pid: int) -> list[int]:
    found = [pid]
    for parent in found:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def resident_bytes(pids: Sequence[int]) -> int:
    """Shared memory counts once, as much as the process that maps the most of it."""
    private = shared = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            kib = dict(re.findall(r"Rss(\w+):\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))
            private += int(kib.get("Anon", 0))
            shared = max(shared, int(kib.get("Shmem", 0)))
    return 1024 * (private + shared)


class Process:
    def __init__(self, command: Command, env: Mapping[str, str], directory: Path) -> None:
        words = [str(word) for word in command]
        self.line = shlex.join(words)
        descriptor, name = tempfile.mkstemp(dir=directory)
        self.out_path, self.log_path = Path(name), Path(f"{name}.log")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("GW_")}
        with open(descriptor, "w") as out, self.log_path.open("w") as log:
            try:
                self.popen = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=log,
                    env=inherited | dict(env),
                )
            except OSError as error:
                raise Failure(f"cannot run {words[0]}: {error.strerror}") from error

    @property
    def output(self) -> str:
        return self.out_path.read_text(errors="replace")

    @property
    def everything(self) -> str:
        return self.output + self.log_path.read_text(errors="replace")


class Group:
    """Whatever its processes have started is killed when the `with` block ends."""

    def __init__(self, bench: Bench, timeout: float | None = None) -> None:
        self.memory, self.timeout = bench.memory, timeout or bench.timeout
        self.deadline = time.monotonic() + self.timeout
        self.scratch = tempfile.TemporaryDirectory()
        self.processes: list[Process] = []
        self.handles: dict[int, int] = {}  # unlike a pid, a pidfd never names another process

    def __enter__(self) -> "Group":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.census()
        for handle in self.handles.values():
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            os.close(handle)
        for process in self.processes:
            process.popen.kill()
            process.popen.wait()
        self.scratch.cleanup()

    def start(self, command: Command, env: Mapping[str, str] | None = None) -> Process:
        self.processes.append(Process(command, env or {}, Path(self.scratch.name)))
        return self.processes[-1]

    def census(self) -> list[int]:
        living = [p.popen.pid for p in self.processes if p.popen.poll() is None]
        pids = [pid for root in living for pid in descendants(root)]
        for pid in set(pids) - set(self.handles):
            with contextlib.suppress(ProcessLookupError):
                self.handles[pid] = os.pidfd_open(pid)
        return pids

    def watch(self, awaited: Process) -> None:
        for process in self.processes:
            if status := process.popen.poll():
                ending = " | ".join(process.everything.strip().splitlines()[-3:])
                raise Failure(f"`{process.line}` ended with status {status}: {ending}")
        if resident_bytes(self.census()) > self.memory:
            raise Failure(f"`{awaited.line}` took over {self.memory >> 20} MiB; see --memory")
        if time.monotonic() > self.deadline:
            raise Failure(f"`{awaited.line}` took over {self.timeout:g} s; see --timeout")

    def wait(self, process: Process) -> str:
        """Returns its standard output."""
        self.census()
        handle = self.handles.get(process.popen.pid)
        while handle is not None and not select.select([handle], [], [], WATCH_EVERY)[0]:
            self.watch(process)
        if process.popen.wait():
            self.watch(process)
        return process.output

    def reports(self, processes: Sequence[Process], ranks: int) -> list[Any]:
        """Waits for the processes, and reads what each rank has left in the scratch directory."""
        for process in processes:
            self.wait(process)
        paths = [Path(self.scratch.name, f"report.{rank}") for rank in range(ranks)]
        if not all(path.exists() for path in paths):
            raise Failure("a trainer gave no result")
        reports = [json.loads(path.read_text()) for path in paths]
        for report in reports:
            if report["fault"]:
                raise Failure(f"wrong result: {report['fault']}")
        return reports

    def wait_for_text(self, process: Process, text: str) -> None:
        while text not in process.everything:
            self.watch(process)
            time.sleep(0.02)


def unwind_on_signals(program: str) -> None:
    """Leaving each Group's block ends its processes."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(f"{program}: interrupted"))


def run(bench: Bench, command: Command, env: Mapping[str, str] | None = None) -> str:
    with Group(bench) as group:
        return group.wait(group.start(command, env))


def require(program: str | Path, group: str) -> str:
    if found := shutil.which(program):
        return found
    raise Failure(f"not installed: there is no {program}; run tools/install-deps {group}")


def python_with_package(bench: Bench) -> tuple[str, dict[str, str]]:
    """A Python with NumPy, and what makes it find the package that was built with the command."""
    python = require(ROOT / "build/venv/bin/python", "python")
    package = bench.gradwire.parents[1] / "python"
    if not (package / "gradwire" / "_native.abi3.so").exists():
        raise Failure(f"there is no {package}; configure with -DGW_PYTHON_PACKAGE=ON, and build")
    return python, {"PYTHONPATH": str(package)}


def compiled(bench: Bench, compiler: str, source: str, *flags: str) -> Path:
    """Builds one of the C programs in peers/ for this processor, unless that has been done."""
    program = bench.out / "bin" / re.sub(r"\W", "", Path(source).stem + "".join(flags))
    newest = max(path.stat().st_mtime for path in PEERS.glob("*.[ch]"))
    if not program.exists() or program.stat().st_mtime < newest:
        program.parent.mkdir(exist_ok=True)
        options = ["-O3", "-march=native", "-fno-math-errno", "-D_GNU_SOURCE", "-pthread", *flags]
        run(bench, [require(compiler, "peers"), *options, PEERS / source, "-o", program, "-lm"])
    return program


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
