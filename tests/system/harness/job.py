"""The processes of one test."""

import contextlib
import json
import os
import re
import signal
import socket
import uuid
from dataclasses import dataclass
from pathlib import Path

from .process import Process, eventually

DEFECT = re.compile(
    r".*(Sanitizer|runtime error:|script error:|in GW_FAULTS:|SIG(SEGV|BUS|ABRT|ILL)).*"
)
CRASHES = {-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT, -signal.SIGILL}
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
SHOWN_LOG_BYTES = 20_000


@dataclass(frozen=True)
class Setup:
    build: Path
    transport: str
    sanitize: str

    @property
    def slowness(self):
        """What time limits are multiplied by."""
        return (3 if self.transport == "rdma" else 1) * (2 if self.sanitize else 1)


@dataclass
class Cluster:
    """A job whose processes were started one by one."""

    coordinator: Process
    servers: list[Process]
    trainers: list[Process]

    @property
    def address(self):
        return self.coordinator.address

    def wait(self, status=0):
        for process in (*self.trainers, *self.servers, self.coordinator):
            process.wait(status)
        return self


def free_port():
    """A loopback port below the ephemeral range, so that no outgoing connection takes it."""
    for _ in range(1000):
        port = 20000 + uuid.uuid4().int % 12000
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")


def spell(value):
    return str(value).lower() if isinstance(value, bool) else str(value)


def flags(settings):
    given = {name: value for name, value in settings.items() if value is not None}
    return [f"--{name.replace('_', '-')}={spell(value)}" for name, value in given.items()]


def variables(settings):
    return {f"GW_{name.upper()}": value for name, value in settings.items()}


class Job:
    """
    Whatever starts a process takes settings as keywords, and also `faults` (GW_FAULTS), `env` (more
    variables; None unsets one) and `wrap` (a command to run it under). A `script` is the text for
    scripted_trainer, or a whole command as a list.
    """

    def __init__(self, setup: Setup, directory: Path, settings):
        self.setup, self.directory = setup, directory
        self.transport = setup.transport
        self.timeout = 30 * setup.slowness
        # In seconds, for the tests that wait for a death. The others never should.
        self.dead_after = (4 if self.transport == "rdma" else 1) * (2 if setup.sanitize else 1)
        self.token = uuid.uuid4().hex
        # What every process gets, as variables.
        self.settings = {
            "transport": self.transport,
            "shm": self.transport == "shm",
            "token": self.token,
            "engines": 1,
            **settings,
        }
        self.processes = []
        self.mark = uuid.uuid4().hex

    def size(self, tcp, rdma):
        """Chooses by transport: the Soft-RoCE machine is emulated, and slow."""
        return rdma if self.transport == "rdma" else tcp

    def program(self, name):
        return str(self.setup.build / "bin" / name)

    def release(self, name):
        """Ends every `await NAME`."""
        (self.directory / name).touch()

    def environment(self, faults, more):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GW_") and name not in RANK_VARIABLES
        }
        # A gradient that is lent sends no chunks for a fault to count.
        lends = self.transport == "shm" and "after_chunks" not in (faults or "")
        grace = f"grace_period={3 * self.setup.slowness}s"  # for trainers that never leave
        merged = {
            "UBSAN_OPTIONS": "print_stacktrace=1",
            "TSAN_OPTIONS": "atexit_sleep_ms=0",
            **inherited,
            **variables(self.settings),
            "GW_FAULTS": faults if "grace_period" in (faults or "") else f"{faults or ''} {grace}",
            "SYSTEM_TEST_JOB": self.mark,
            "SYSTEM_TEST_MEMORY": "alloc" if lends else None,
            **(more or {}),
        }
        return {name: spell(value) for name, value in merged.items() if value is not None}

    def spawn(self, name, command, *, faults=None, env=None, wrap=(), separate_stdout=False):
        process = Process(
            f"{len(self.processes)}-{name}",
            [str(word) for word in (*wrap, *command)],
            self.directory,
            self.environment(faults, env),
            self.timeout,
            separate_stdout,
        )
        self.processes.append(process)
        return process

    def gradwire(self, *words, command=(), faults=None, env=None, wrap=(), **settings):
        """Starts `gradwire WORDS SETTINGS [-- COMMAND]`."""
        line = [self.program("gradwire"), *words, *flags(settings)]
        line += ["--", *command] if command else []
        name = re.sub(r"\W", "", words[0]) if words else "gradwire"
        return self.spawn(
            name, line, faults=faults, env=env, wrap=wrap, separate_stdout=not command
        )

    def command(self, script):
        return [self.program("scripted_trainer"), script] if isinstance(script, str) else script

    def run(self, script, servers=2, trainers=3, **settings):
        """Starts `gradwire run`. Its log has the reports of every rank."""
        settings.setdefault("dead_after", f"{self.timeout}s")
        command = self.command(script)
        return self.gradwire("run", command=command, servers=servers, trainers=trainers, **settings)

    def train(self, script, **settings):
        """Runs `gradwire run` to a successful end, with every trainer's script as expected."""
        run = self.run(script, **settings).wait()
        assert not run.reports("unexpected")
        return run

    def coordinator(self, servers=2, trainers=3, listen="127.0.0.1:0", role=None, **settings):
        """Starts a coordinator: alone, or with role="server" inside server 0."""
        settings.setdefault("dead_after", f"{self.timeout}s")
        return self.gradwire(
            role or "coordinator", servers=servers, trainers=trainers, listen=listen, **settings
        )

    def server(self, coordinator, listen="127.0.0.1:0", **settings):
        return self.gradwire("server", coordinator=coordinator, listen=listen, **settings)

    def trainer(self, coordinator, rank, script, *, faults=None, env=None, wrap=(), **settings):
        env = variables({"coordinator": coordinator, "rank": rank, **settings}) | (env or {})
        return self.spawn(f"rank{rank}", self.command(script), faults=faults, env=env, wrap=wrap)

    def start(self, script, servers=2, trainers=3, *, ranks=None, embedded=False, **settings):
        """
        Starts a job with no launcher. The settings go to the coordinator, which is inside
        servers[0] if `embedded`. `ranks` are the trainers to start, by default all.
        """
        first = self.coordinator(servers, trainers, role="server" if embedded else None, **settings)
        hosts = [first] if embedded else []
        hosts += [self.server(first.address) for _ in range(servers - len(hosts))]
        ranks = range(trainers) if ranks is None else ranks
        return Cluster(first, hosts, [self.trainer(first.address, rank, script) for rank in ranks])

    def status(self, address, **settings):
        """What `gradwire status --json` prints."""
        process = self.gradwire("status", "--json", coordinator=address, **settings).wait()
        return json.loads(process.stdout)

    def status_when(self, address, condition, what, **settings):
        """Waits for a status that meets the condition, and returns it."""

        def check():
            status = self.status(address, **settings)
            return condition(status) and status

        return eventually(check, what, self.timeout)

    def living(self):
        """The ids of every process that this job started, however indirectly, and that lives."""
        mark, found = f"SYSTEM_TEST_JOB={self.mark}".encode(), []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if mark in Path("/proc", pid, "environ").read_bytes():
                    found.append(int(pid))
        return found

    def kill(self, pid, number=signal.SIGKILL):
        """Signals a process that `gradwire run` started."""
        assert pid in self.living()
        os.kill(pid, number)

    def kill_all(self):
        living = self.living()
        for pid in living:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not living

    def end(self):
        """Kills what is left, prints the logs, and fails if a process crashed or reported a bug."""
        endings = [process.popen.poll() for process in self.processes]
        eventually(self.kill_all, "killed processes to go", self.timeout)
        defects = []
        for process, ending in zip(self.processes, endings, strict=True):
            process.popen.kill()
            process.popen.wait()
            log = process.log
            defects += [f"{process.name}: {match[0]}" for match in DEFECT.finditer(log)]
            if ending in CRASHES:
                defects.append(f"{process.name} died of {signal.Signals(-ending).name}")
            if log or ending != 0:
                show(process, log, ending)
        assert not defects, "\n".join(defects[:10])


def show(process, log, ending):
    state = "still running" if ending is None else f"ended with {ending}"
    print(f"---- {process.name} (pid {process.pid}), {state}: {process.log_path}")
    if len(log) > SHOWN_LOG_BYTES:
        log = f"{log[: SHOWN_LOG_BYTES // 2]}\n[...]\n{log[-SHOWN_LOG_BYTES // 2 :]}"
    print(log, end="")
