"""Jobs that lose their coordinator too."""

import contextlib
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable

from soaking.checks import Process
from soaking.job import DEAD_AFTER, EXIT_EVICTED, FAULT_GAP, SERVERS, TRAINERS, Job

COORDINATOR_FILES = SERVERS + TRAINERS + 4


def free_port() -> int:
    """Below the ephemeral range, so that no connection takes it while its owner is down."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := 20000 + secrets.randbelow(12000)))
            return port


class RestartingJob(Job):
    """Its coordinator keeps a state_dir, and is killed and stopped."""

    def start_coordinator(self, command: list[str]) -> None:
        state = self.args.directory / "state"
        self.command = [*command, f"--listen=127.0.0.1:{free_port()}", f"--state-dir={state}"]
        super().start_coordinator(self.command)

    def await_eviction(self, stopped: Process) -> None:
        """Without a coordinator nobody is evicted, so it sleeps until its rank has been taken."""

        def look() -> None:
            stopped.progress = time.monotonic()
            if stopped.rank in self.ranks and self.ranks[stopped.rank].steps:
                self.resume(stopped)
            else:
                self.later(0.5, 1, look)

        self.retire(stopped, EXIT_EVICTED)
        look()

    def kill_coordinator(self) -> None:
        coordinator = self.daemons.pop(0)
        coordinator.doom(-signal.SIGKILL)
        coordinator.popen.kill()

    def strike(self, outage: float, then: Callable[[], None]) -> str:
        coordinator = self.daemons[0]

        def recover() -> None:
            if coordinator in self.daemons:
                self.resume(coordinator)
            else:
                Job.start_coordinator(self, self.command)
                self.daemons[0].spare_files = COORDINATOR_FILES
            then()

        self.later(outage, outage, recover)
        if self.dice.random() < 0.3:
            coordinator.popen.send_signal(signal.SIGSTOP)
            return "coordinator stopped past dead_after"
        self.kill_coordinator()
        return "coordinator killed"

    def harass(self) -> None:
        if self.may_harm(self.harass):
            outage = self.dice.uniform(0.6, 2) * DEAD_AFTER
            kind = self.strike(outage, lambda: self.later(*FAULT_GAP, self.harass))
            self.note(f"soak: {kind}")
            self.ledger.faults[kind] += 1

    def endure(self, until: float, samples: int) -> None:
        self.later(0, 1, self.harass)
        super().endure(until, samples)


class ElectingJob(RestartingJob):
    """Its first coordinator is lost, and outages of etcd then depose the servers that follow."""

    def start_etcd(self) -> None:
        self.etcd = subprocess.Popen(self.command, stdout=self.log, stderr=self.log)

    def start_coordinator(self, command: list[str]) -> None:
        url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.command = f"""
            etcd --logger=zap --log-level=error --heartbeat-interval=50 --election-timeout=500
            --auto-compaction-retention=1m --listen-client-urls={url} --advertise-client-urls={url}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}
            --initial-cluster=default={peer}
        """.split()
        self.command.append(f"--data-dir={tempfile.mkdtemp(dir=self.args.directory)}")
        self.start_etcd()
        Job.start_coordinator(self, [*command, f"--etcd={url}"])

    def lose_first_coordinator(self, outage: float, then: Callable[[], None]) -> str:
        self.env["GW_COORDINATOR"] = self.daemons[1].address
        for server in self.daemons[1:]:
            server.spare_files += COORDINATOR_FILES
        first = self.daemons[0]
        self.later(outage + 1, outage + 1, then)
        if self.dice.random() < 0.5:
            self.kill_coordinator()
            return "coordinator killed"
        first.popen.send_signal(signal.SIGSTOP)
        self.later(outage, outage, lambda: self.resume(first))
        self.later(outage + 0.5, outage + 0.5, self.kill_coordinator)
        return "coordinator stopped past its lease"

    def strike(self, outage: float, then: Callable[[], None]) -> str:
        if self.daemons[0].name == "coordinator":
            return self.lose_first_coordinator(outage, then)
        self.later(outage + DEAD_AFTER, outage + DEAD_AFTER, then)
        if self.dice.random() < 0.5:
            self.etcd.send_signal(signal.SIGSTOP)
            self.later(outage, outage, lambda: self.etcd.send_signal(signal.SIGCONT))
            return "etcd stopped past the lease"
        self.etcd.kill()
        self.etcd.wait()
        self.later(outage, outage, self.start_etcd)
        return "etcd killed"

    def close(self) -> None:
        if hasattr(self, "etcd"):
            self.etcd.kill()
            self.etcd.wait()
        super().close()
