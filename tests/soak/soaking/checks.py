"""What the soak keeps of each process and of the whole run, and what it asks of them."""

import collections
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

SECONDS_TO_JUDGE_MEMORY = 120
MEMORY_SLACK_KIB = 2560
REMEMBERED_PULLS = 10_000


class Violation(Exception):
    """A broken promise."""


class Process:
    def __init__(self, name: str, command: list[str], env: dict[str, str], rank: int = -1) -> None:
        self.name, self.rank = name, rank
        self.popen = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self.popen.stdout
        self.output = self.popen.stdout
        self.partial = b""
        self.said: collections.deque[str] = collections.deque(maxlen=20)
        self.progress = time.monotonic()
        self.steps = 0
        self.founder = False  # it started with the job, so its first pull is of a single step
        self.rigged = False  # it will kill or stop itself in the middle of a push
        self.fate: int | None = None  # the status that it must end with; None: it must not end
        self.samples: list[tuple[int, int]] = []
        self.spare_files = 0  # that it may open late in its life
        self.address = ""

    def __str__(self) -> str:
        return f"{self.name} (pid {self.popen.pid})"

    def read_lines(self) -> list[str] | None:
        """Returns None at the end of the output."""
        data = os.read(self.output.fileno(), 65536)
        *lines, self.partial = (self.partial + data).split(b"\n")
        return [line.decode(errors="replace") for line in lines] if data else None

    def doom(self, status: int) -> None:
        self.fate, self.progress = status, time.monotonic()

    def sample(self) -> None:
        proc = Path("/proc", str(self.popen.pid))
        resident = re.search(r"RssAnon:\s*(\d+)", (proc / "status").read_text())
        if resident:
            self.samples.append((int(resident[1]), len(os.listdir(proc / "fd"))))


def check_level(process: Process) -> str:
    """Compares the last quarter of a process's samples, one a second, with earlier ones."""
    quarter = len(process.samples) // 4
    if not quarter:
        return f"{process.name}: too short-lived to measure"
    early, late = process.samples[quarter : 2 * quarter], process.samples[-quarter:]
    memory = [statistics.median_low(kib for kib, _ in part) for part in (early, late)]
    # Lanes come and go with their trainers, but the first sample is of a whole job.
    files = [max(n for _, n in process.samples[: 2 * quarter]), min(n for _, n in late)]
    text = f"{process.name}: {memory[0]} -> {memory[1]} KiB, {files[0]} -> {files[1]} open files"
    if files[1] > files[0] + process.spare_files:
        raise Violation(f"open files grow in {text}")
    if len(process.samples) < SECONDS_TO_JUDGE_MEMORY:
        return f"{text} (too short to judge memory)"
    if memory[1] > memory[0] + MEMORY_SLACK_KIB:
        raise Violation(f"memory grows in {text}")
    return text


class Ledger:
    """What the whole run has seen."""

    def __init__(self) -> None:
        self.faults: collections.Counter[str] = collections.Counter()
        self.digests: dict[tuple[str, int], str] = {}
        self.pulls = self.replacements = self.lives = self.step = 0

    def compare(self, who: Process, tensor: str, step: int, digest: str) -> None:
        if self.digests.setdefault((tensor, step), digest) != digest:
            raise Violation(f"{who} has other values for '{tensor}' at step {step} than were seen")
        if len(self.digests) > REMEMBERED_PULLS:
            del self.digests[next(iter(self.digests))]
        self.pulls += 1
        self.step = max(self.step, step)

    def roll_back(self, steps: dict[str, int]) -> None:
        self.digests = {
            (tensor, step): digest
            for (tensor, step), digest in self.digests.items()
            if step <= steps.get(tensor, 0)
        }
        self.step = max(steps.values(), default=0)
