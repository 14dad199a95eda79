"""A job whose trainers and links fail."""

import argparse
import contextlib
import json
import os
import random
import re
import sched
import secrets
import selectors
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from soaking.checks import Ledger, Process, Violation

SERVERS, ENGINES, TRAINERS = 2, 2, 4
DEAD_AFTER = 2.0
HANG = 30.0
PAUSE_MS = 50
FAULT_GAP = (1.0, 4.0)
LINK_FAULTS = "lane_reset=5e-5 lane_blackhole=1.5e-5 control_reset=1e-3"
JOB_FLAGS = (
    f"--servers {SERVERS} --trainers {TRAINERS} --min-trainers 2 --rejoin-wait 5min "
    f"--dead-after {DEAD_AFTER}s --chunk-size 16KiB --checkpoint-every 50 --checkpoint-keep 2"
).split()
ELASTIC_FLAGS = ["--trainers", "2", "--max-trainers", str(TRAINERS)]
SERVER_FLAGS = ["--engines", str(ENGINES), "--budget", "8MiB"]
SITE = "soak_site"
ROUNDS_JOB_FLAGS = ["--mode", "rounds", "--quorum", "2", "--round-time", "200ms"]
ROUNDS_SERVER_FLAGS = ["--engines", str(ENGINES), "--budget", "1MiB"]
EXIT_JOB, EXIT_EVICTED = 1, 3


class Job:
    """One coordinator's lifetime, with its servers and a succession of trainers."""

    def __init__(self, args: argparse.Namespace, dice: random.Random, ledger: Ledger) -> None:
        self.args, self.dice, self.ledger = args, dice, ledger
        self.checkpoints: Path = args.directory / "checkpoints"
        self.log = (args.directory / "log").open("a", buffering=1)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("GW_")}
        self.env |= {"GW_TOKEN": secrets.token_hex(16), "GW_TRANSPORT": args.transport}
        self.env["GW_DEAD_AFTER"] = f"{DEAD_AFTER}s"  # for those that are not admitted yet
        self.selector = selectors.DefaultSelector()
        self.timers = sched.scheduler()
        self.running: list[Process] = []
        self.daemons: list[Process] = []  # the coordinator, then the servers
        self.ranks: dict[int, Process] = {}  # the trainers that are meant to be stepping
        self.restored = self.newest_checkpoint()
        self.first_steps = self.saved_steps() if self.restored else {}
        self.calming = False
        self.cause = ""  # what every process must name as it ends

    def saved_steps(self) -> dict[str, int]:
        """Each tensor counts its own steps, and they drift when only replacements are left."""
        command = [self.args.bin / "gradwire", "checkpoint", "inspect", "--json", self.checkpoints]
        manifest = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        return {tensor["name"]: tensor["step"] for tensor in manifest["tensors"]}

    def newest_checkpoint(self) -> int:
        """The step that a restore would start from."""
        steps = [0]
        for path in self.checkpoints.glob("step-*/manifest.json"):
            with contextlib.suppress(FileNotFoundError):  # it has just been pruned
                manifest = json.loads(path.read_text())
                if not manifest["mid_iteration"]:
                    steps.append(manifest["step"])
        return max(steps)

    def note(self, text: str) -> None:
        print(f"{time.strftime('%H:%M:%S')} {text}", file=self.log)

    def later(self, low: float, high: float, action: Callable[[], object]) -> None:
        self.timers.enter(self.dice.uniform(low, high), 0, action)

    # Starting processes

    def spawn(self, name: str, command: list[str], faults: str = "", rank: int = -1) -> Process:
        env = self.env | {"GW_FAULTS": f"seed={self.dice.getrandbits(32)} {LINK_FAULTS} {faults}"}
        if rank >= 0:
            env["GW_RANK"] = str(rank)
        process = Process(name, [str(self.args.bin / command[0]), *command[1:]], env, rank)
        self.selector.register(process.output, selectors.EVENT_READ, process)
        self.running.append(process)
        self.note(f"soak: started {process} {faults}")
        return process

    def start_trainer(self, rank: int, faults: str = "") -> Process:
        self.ledger.lives += 1
        command = [self.args.trainer, str(self.ledger.lives), str(PAUSE_MS)]
        self.ranks[rank] = self.spawn(f"rank {rank}", command, faults, rank)
        return self.ranks[rank]

    def replace(self, rank: int) -> None:
        self.ledger.replacements += 1
        rig = self.dice.choice(["die_after_chunks", "stop_after_chunks", "", "", "", ""])
        rigged = bool(rig) and not self.calming
        faults = f"{rig}={self.dice.randint(1, 200)}" if rigged else ""
        self.start_trainer(rank, faults).rigged = rigged

    def start_coordinator(self, command: list[str]) -> None:
        self.daemons.insert(0, self.spawn("coordinator", command))

    def start_server(self) -> None:
        command = ["gradwire", "server", "--listen", f"{self.args.host}:0"]
        command += ROUNDS_SERVER_FLAGS if self.args.trainer == SITE else SERVER_FLAGS
        self.daemons.append(self.spawn("server", command))

    def start(self) -> None:
        self.ledger.roll_back(self.first_steps)
        command = ["gradwire", "coordinator", "--listen", "127.0.0.1:0", *JOB_FLAGS]
        command += ROUNDS_JOB_FLAGS if self.args.trainer == SITE else []
        command += ELASTIC_FLAGS if self.args.elastic else []
        command += ["--replicas", "2"] if self.args.replicas else []
        command += ["--checkpoint-dir", str(self.checkpoints)]
        command += ["--restore", str(self.checkpoints)] if self.restored else []
        self.start_coordinator(command)
        self.wait("the coordinator to listen", lambda: "GW_COORDINATOR" in self.env)
        for _ in range(SERVERS):
            self.start_server()
        for rank in range(TRAINERS):
            self.start_trainer(rank).founder = rank < 2 or not self.args.elastic
        self.wait("the first steps", self.calm)

    # Faults

    def retire(self, trainer: Process, status: int) -> None:
        """A replacement comes before or after the coordinator gives up on the old process."""

        def replace() -> None:
            if status == 0 and trainer in self.running:  # its rank is taken until it has closed
                self.later(0.1, 0.5, replace)
            else:
                self.replace(trainer.rank)

        trainer.doom(status)
        del self.ranks[trainer.rank]
        self.later(0, 1.5 * DEAD_AFTER, replace)

    def kill(self, trainer: Process) -> None:
        trainer.popen.kill()
        self.retire(trainer, -signal.SIGKILL)

    def send_away(self, trainer: Process) -> None:
        trainer.popen.terminate()
        self.retire(trainer, 0)

    def await_eviction(self, stopped: Process) -> None:
        self.retire(stopped, EXIT_EVICTED)
        self.later(2 * DEAD_AFTER, 3 * DEAD_AFTER, lambda: self.resume(stopped))

    def stop_for_long(self, trainer: Process) -> None:
        trainer.popen.send_signal(signal.SIGSTOP)
        self.await_eviction(trainer)

    def stop_briefly(self, process: Process) -> None:
        process.popen.send_signal(signal.SIGSTOP)
        self.later(0.02, DEAD_AFTER / 4, lambda: self.resume(process))

    def resume(self, process: Process) -> None:
        process.popen.send_signal(signal.SIGCONT)

    def may_harm(self, retry: Callable[[], None]) -> bool:
        """Faults pause while a trainer is held up, or a chain of them would pass for a hang."""
        now = time.monotonic()
        held_up = any(now - trainer.progress > HANG / 4 for trainer in self.ranks.values())
        if held_up and not self.calming:
            self.later(0.5, 1, retry)
        return not held_up and not self.calming

    def inject(self) -> None:
        if not self.may_harm(self.inject):
            return
        trainers = [trainer for trainer in self.ranks.values() if not trainer.rigged]
        joined = [trainer for trainer in trainers if trainer.steps]
        menu: list[tuple[str, Callable[[Process], None], list[Process], int]] = [
            ("trainer killed", self.kill, trainers, 1),
            ("trainer killed", self.kill, trainers, self.dice.randint(1, TRAINERS)),
            ("trainer stopped past dead_after", self.stop_for_long, joined, 1),
            ("trainer stopped briefly", self.stop_briefly, trainers, 1),
            ("server or coordinator stopped briefly", self.stop_briefly, self.daemons, 1),
        ]
        if self.args.elastic:
            # With rank 0 staying, and nobody else away, a close cannot be the job's end.
            whole = len(joined) == TRAINERS == len(self.running) - len(self.daemons)
            leavers = [trainer for trainer in joined if whole and trainer.rank]
            menu = (
                [("trainer left", self.send_away, leavers, 1)]
                if leavers and self.dice.random() < 0.7
                else menu
            )
        kind, harm, candidates, count = self.dice.choice(menu)
        for victim in self.dice.sample(candidates, min(count, len(candidates))):
            self.note(f"soak: {kind}: {victim}")
            self.ledger.faults[kind] += 1
            harm(victim)
        self.later(*FAULT_GAP, self.inject)

    def on_injected(self, process: Process, fault: str) -> None:
        if fault == "die_after_chunks":
            fault = "trainer killed in a push"
            self.retire(process, -signal.SIGKILL)
        elif fault == "stop_after_chunks":
            fault = "trainer stopped in a push"
            self.await_eviction(process)
        self.ledger.faults[fault.replace("_", " ")] += 1

    # Watching

    def on_pull(self, trainer: Process, kind: str, tensor: str, step: int, digest: str) -> None:
        if kind == "first" and not trainer.founder:
            return
        if kind == "first" and step != (saved := self.first_steps.get(tensor, 0)):
            raise Violation(f"{trainer} starts '{tensor}' at step {step}, not {saved}")
        self.ledger.compare(trainer, tensor, step, digest)
        trainer.steps += kind == "step"
        if trainer.fate is None:
            trainer.progress = time.monotonic()

    def on_line(self, process: Process, line: str) -> None:
        if pull := re.fullmatch(r"(first|step) (\w+) (\d+) (\w+)", line):
            self.on_pull(process, pull[1], pull[2], int(pull[3]), pull[4])
            return
        print(f"[{process.popen.pid}] {line}", file=self.log)
        process.said.append(line)
        if fault := re.search(r"injecting (\w+)", line):
            self.on_injected(process, fault[1])
        elif address := re.search(r"listening on (\S+:\d+)", line):
            process.address = address[1]
            self.env.setdefault("GW_COORDINATOR", address[1])

    def on_end(self, process: Process) -> None:
        self.selector.unregister(process.output)
        self.running.remove(process)
        process.output.close()
        status, said = process.popen.wait(), "\n".join(process.said)
        self.note(f"soak: {process} ended with {status}")
        if status != process.fate:
            expected = "keep running" if process.fate is None else f"end with {process.fate}"
            raise Violation(f"{process} should {expected}, but ended with {status}:\n{said}")
        if status == EXIT_JOB and self.cause not in said:
            raise Violation(f"{process} did not name the server with {self.cause}:\n{said}")

    def pump(self) -> None:
        timer = self.timers.run(blocking=False)
        for key, _ in self.selector.select(1 if timer is None else min(timer, 1)):
            lines = key.data.read_lines()
            if lines is None:
                self.on_end(key.data)
            for line in lines or []:
                self.on_line(key.data, line)
        for process in self.running:
            watched = process.rank >= 0 or process.fate is not None
            if watched and time.monotonic() - process.progress > HANG:
                raise Violation(f"{process} has hung for {HANG:.0f} s\n{self.status()}")

    def status(self) -> str:
        command = [self.args.bin / "gradwire", "status"]
        try:
            done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=10)
        except subprocess.TimeoutExpired:
            return "gradwire status does not answer"
        return done.stdout + done.stderr

    def wait(self, what: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 2 * HANG
        while not done():
            if time.monotonic() > deadline:
                raise Violation(f"waited {2 * HANG:.0f} s for {what}\n{self.status()}")
            self.pump()

    def sample(self) -> None:
        if not self.calming:
            for daemon in self.daemons:
                daemon.sample()
            self.later(1, 1, self.sample)

    def calm(self) -> bool:
        whole = len(self.ranks) == TRAINERS and len(self.running) == TRAINERS + len(self.daemons)
        stepping = all(trainer.steps > 10 and not trainer.rigged for trainer in self.ranks.values())
        return whole and stepping and self.timers.empty()

    # The course of a job

    def endure(self, until: float, samples: int) -> None:
        """Injects faults until that time, and until every daemon has so many samples."""
        self.sample()
        self.inject()
        while time.monotonic() < until or any(len(d.samples) < samples for d in self.daemons):
            self.pump()
        self.calming = True
        self.wait("all trainers to step again", self.calm)

    def break_off(self) -> None:
        """Ends the job, and leaves a checkpoint for the next."""
        self.wait("a checkpoint", lambda: self.calm() and self.newest_checkpoint() > self.restored)
        victim = self.dice.choice(self.daemons[1:])
        self.cause = f"pid {victim.popen.pid}"
        self.note(f"soak: server killed: {victim}")
        self.ledger.faults["server killed"] += 1
        for process in self.running:
            process.doom(-signal.SIGKILL if process is victim else EXIT_JOB)
        victim.popen.kill()
        self.wait("the job to fail", lambda: not self.running)

    def finish(self) -> None:
        for process in self.running:
            process.doom(0)
        for trainer in self.ranks.values():
            trainer.popen.terminate()
        self.wait("the job to finish", lambda: not self.running)

    def close(self) -> None:
        for process in self.running:
            process.popen.kill()
            process.popen.communicate()
        self.selector.close()
        self.log.close()
