"""A job with backups, whose servers come and go."""

import json
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any

from soaking.checks import Process, Violation
from soaking.job import ENGINES, EXIT_JOB, FAULT_GAP, HANG, Job

MOST_SERVERS = 4
FILES_OF_A_PEER = 12


class ReplicatedJob(Job):
    """Its first server is never harmed, so that a leak has time to show there."""

    def servers(self) -> list[Process]:
        return [daemon for daemon in self.daemons if daemon.name == "server"]

    def command_then(self, words: list[str], then: Callable[[bytes | None], None]) -> None:
        """Passes on what gradwire printed, or None if it failed, as it may in an outage."""
        output = tempfile.TemporaryFile()  # noqa: SIM115 (closed when the command has ended)
        command = [self.args.bin / "gradwire", *words]
        child = subprocess.Popen(command, env=self.env, stdout=output, stderr=self.log)
        deadline = time.monotonic() + HANG

        def look() -> None:
            if child.poll() is not None:
                with output:
                    output.seek(0)
                    then(None if child.returncode else output.read())
            elif time.monotonic() > deadline:
                child.kill()
                raise Violation(f"gradwire {words[0]} has hung for {HANG:.0f} s")
            else:
                self.later(0.05, 0.05, look)

        look()

    def when(self, what: str, holds: Callable[[Any], bool], then: Callable[[], object]) -> None:
        """Watches the job's status without holding up the other faults."""
        deadline = time.monotonic() + 2 * HANG

        def ask() -> None:
            self.command_then(["status", "--json"], judge)

        def judge(answer: bytes | None) -> None:
            if answer and holds(json.loads(answer)):
                then()
            elif time.monotonic() > deadline:
                raise Violation(f"waited {2 * HANG:.0f} s for {what}\n{self.status()}")
            else:
                self.later(0.1, 0.3, ask)

        ask()

    def settled(self, status: Any) -> bool:
        shares = {s["pid"]: s["partitions"] for s in status["servers"] if s["state"] == "live"}
        return (
            set(shares) == {server.popen.pid for server in self.servers()}
            and max(shares.values()) - min(shares.values()) <= ENGINES
            and not status["partitions_copying"]
            and (len(shares) == 1 or not status["partitions_without_backup"])
        )

    def take_out(self, kind: str, status: int) -> Process:
        server = self.dice.choice([s for s in self.servers()[1:] if s.address])
        self.note(f"soak: {kind}: {server}")
        self.ledger.faults[kind] += 1
        self.daemons.remove(server)
        server.doom(status)
        return server

    def add_server(self) -> None:
        self.ledger.faults["server added"] += 1
        self.start_server()
        self.daemons[-1].spare_files = self.servers()[0].spare_files

    def drain_server(self) -> None:
        server = self.take_out("server drained", 0)

        def ask(answer: bytes | None = None) -> None:
            if answer is None and server in self.running:
                words = ["scale", "--drain", server.address]
                self.later(0, 0.2, lambda: self.command_then(words, ask))

        ask()

    def kill_server(self) -> None:
        self.take_out("server killed", -signal.SIGKILL).popen.kill()

    def stop_server(self) -> None:
        server = self.take_out("server stopped past dead_after", EXIT_JOB)

        def wake_once_evicted(status: Any) -> bool:
            """An eviction is undone if its coordinator is lost before it has been stored."""
            pid = server.popen.pid
            if any(s["pid"] == pid and s["state"] == "live" for s in status["servers"]):
                server.popen.send_signal(signal.SIGSTOP)
                server.doom(EXIT_JOB)
            else:
                self.resume(server)
            return server not in self.running

        server.popen.send_signal(signal.SIGSTOP)
        self.when(f"the eviction of {server}", wake_once_evicted, lambda: None)

    def churn(self) -> None:
        """A server joins or is drained, another is lost, or both at once."""
        if not self.may_harm(self.churn):
            return
        others = len(self.servers()) - 1
        grow = self.dice.random() < (1, 0.7, 0.4, 0)[min(others, MOST_SERVERS - 1)]
        if grow:
            self.add_server()
        elif self.dice.random() < 0.5:
            self.drain_server()
            others -= 1
        elif others:
            self.dice.choice([self.kill_server, self.stop_server])()
            others = 0
        if others and self.dice.random() < 0.4:
            self.later(0, 0.3, self.dice.choice([self.kill_server, self.stop_server]))
        self.later(0.3, FAULT_GAP[1], self.churn_when_settled)

    def churn_when_settled(self) -> None:
        self.when("the partitions to settle", self.settled, self.churn)

    def endure(self, until: float, samples: int) -> None:
        for daemon in self.daemons:
            daemon.spare_files += MOST_SERVERS * FILES_OF_A_PEER
        self.churn_when_settled()
        super().endure(until, samples)

    def break_off(self) -> None:
        self.wait("a checkpoint", lambda: self.calm() and self.newest_checkpoint() > self.restored)
        self.finish()
