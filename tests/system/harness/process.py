"""One process: its log, the reports of the scripted trainers that write to it, and its end."""

import contextlib
import json
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest


def eventually(condition, what, timeout):
    """Returns the first true value of condition()."""
    __tracebackhide__ = True
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        if waited > timeout:
            pytest.fail(f"waited {timeout} s for {what}")
        time.sleep(min(0.1, 0.005 + waited / 20))
    return value


def assert_mentions(text, *parts):
    __tracebackhide__ = True
    missing = [part for part in parts if str(part) not in text]
    assert not missing, f"{missing} not in: {text}"


class Process:
    def __init__(self, name, command, directory: Path, environment, timeout, separate_stdout=False):
        self.name, self.command, self.directory, self.timeout = name, command, directory, timeout
        self.log_path = directory / f"{name}.log"
        self.stdout_path = directory / f"{name}.out" if separate_stdout else self.log_path
        with self.log_path.open("ab") as log, self.stdout_path.open("ab") as stdout:
            self.popen = subprocess.Popen(
                command,
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def stdout(self):
        return self.stdout_path.read_text()

    @property
    def running(self):
        return self.popen.poll() is None

    @property
    def address(self):
        """Where it listens, once it does."""
        return self.wait_for(r"listening on (\S+:\d+)")[1]

    def signal(self, number):
        """A process runs on for a moment after SIGSTOP, so that one is waited for."""
        self.popen.send_signal(number)
        if number == signal.SIGSTOP:
            eventually(self._has_stopped, f"{self.name} to stop", self.timeout)

    def _has_stopped(self):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a thread has just ended
            threads = Path(f"/proc/{self.popen.pid}/task").glob("*/stat")
            return all(stat.read_text().rpartition(") ")[2][0] in "TtZ" for stat in threads)
        return False

    def wait(self, status=0, timeout=None):
        """Waits for the exit, which must be with `status` (minus a signal) unless that is None."""
        __tracebackhide__ = True
        eventually(lambda: not self.running, f"{self.name} to exit", timeout or self.timeout)
        assert status in (None, self.popen.returncode), (
            f"{self.name} ended with {self.popen.returncode}, not {status}"
        )
        return self

    def until(self, condition, what, timeout=None):
        """As eventually(), but gives up as soon as the process has ended."""
        __tracebackhide__ = True

        def check():
            running, value = self.running, condition()
            assert value or running, f"{self.name} ended without {what}"
            return value

        return eventually(check, f"{what} from {self.name}", timeout or self.timeout)

    def wait_for(self, pattern, timeout=None):
        """Waits until the log matches a regular expression, and returns the match."""
        __tracebackhide__ = True
        return self.until(lambda: re.search(pattern, self.log), repr(pattern), timeout)

    def reports(self, event, **fields):
        """Reports have rank, event, text, pid and time, which is time.monotonic()'s."""
        found = map(json.loads, re.findall(r"report: (\{.*\})\n", self.log))
        wanted = {"event": event, **fields}.items()
        return [SimpleNamespace(**report) for report in found if wanted <= report.items()]

    def report(self, event, **fields):
        """Waits for a report with these fields, and returns the first."""
        __tracebackhide__ = True
        return self.until(lambda: self.reports(event, **fields), f"{event} {fields}")[0]

    def said(self, text, count=1, **fields):
        """Waits until `say TEXT` has run `count` times, and returns the reports."""
        __tracebackhide__ = True

        def enough():
            reports = self.reports("said", text=text, **fields)
            return len(reports) >= count and reports

        return self.until(enough, f"{count} of 'say {text}'")

    def error(self, **fields):
        """The first failed call; it also has verb and status, such as "JOB"."""
        __tracebackhide__ = True
        return self.report("error", **fields)

    def history(self, label, **fields):
        """The values of every dump with this label, in order."""
        dumps = self.reports("dump", text=label, **fields)
        return [np.fromfile(self.directory / dump.file, np.float32) for dump in dumps]

    def values(self, label, **fields):
        """The values of the dumps with this label, which must all hold the same bits."""
        __tracebackhide__ = True
        self.report("dump", text=label, **fields)
        first, *others = self.history(label, **fields)
        assert all(first.tobytes() == other.tobytes() for other in others), f"{label} differs"
        return first

    def step(self, label, **fields):
        """The gw_step() of the dumps with this label, which must all have the same."""
        (step,) = {dump.step for dump in self.reports("dump", text=label, **fields)}
        return step
