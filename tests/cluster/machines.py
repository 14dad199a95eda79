"""A login node and two compute nodes, and the example that is trained on them."""

from pathlib import Path

import numpy as np
from harness.hosts import Host
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "tools" / "deploy"
ADDRESSES = {"login": "198.18.0.1", "node1": "198.18.0.11", "node2": "198.18.0.12"}


class Machines:
    """
    Each has its own network and name, so they share neither loopback nor the shm transport.
    As on Debian, a machine's own name leads to 127.0.1.1, unless `names` says otherwise.
    """

    def __init__(self, job, privileged=False, names=None):
        self.login = Host(job, "login", privileged=privileged)
        self.login.shell("ip link add switch type bridge forward_delay 0")
        self.login.add_address("switch", f"{ADDRESSES['login']}/24")
        self.nodes = {name: self.plug_in(job, name) for name in ("node1", "node2")}
        for name, host in {"login": self.login, **self.nodes}.items():
            known = {"localhost": "127.0.0.1"}
            known |= ADDRESSES | {name: "127.0.1.1"} if names is None else names
            host.set_names("".join(f"{address} {each}\n" for each, address in known.items()))

    def plug_in(self, job, name):
        node = Host(job, name, beside=self.login)
        self.login.shell(
            f"ip link add {name} type veth peer name eth0 netns {node.pid}\n"
            f"ip link set {name} master switch up"
        )
        node.add_address("eth0", f"{ADDRESSES[name]}/24")
        return node

    def bytes_sent(self, name):
        lines = Path(f"/proc/{self.nodes[name].pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if "eth0:" in line)


class Example:
    """A short run of Fashion-MNIST, which any number of trainers must end as one does alone."""

    STEPS = 30

    def __init__(self, job):
        self.command = [job.program("fashion_mnist"), f"--steps={self.STEPS}", "--hidden=32"]
        self.command += ["--settings=rule=sgd lr=0.05 momentum=0.9", "--save=model.f32"]
        job.train(self.command, servers=1, trainers=1)
        self.model = np.fromfile(job.directory / "model.f32", np.float32)

    def check(self, job):
        trained = np.fromfile(job.directory / "model.f32", np.float32)
        assert_allclose(trained, self.model, rtol=0, atol=1e-5, equal_nan=False)

    def check_crossed(self, machines):
        """Each node sent the other about half of the model, or more, in every step."""
        assert all(
            machines.bytes_sent(n) > self.STEPS * self.model.nbytes / 3 for n in machines.nodes
        )
