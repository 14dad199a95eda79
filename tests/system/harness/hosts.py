"""Hosts made of namespaces, which reach each other and nothing else."""

SPARE_ADDRESS = "198.18.1.1"  # of the `spare_device` fixture
# Not "down": Soft-RoCE may then never complete the disconnect request, and the kernel keeps the
# caller of rdma_destroy_id() for ever.
UNPLUG_SPARE = "ip link set roce1 carrier off"


class Host:
    """
    Has its own network, mounts and host name. Pass `wrap=host.wrap` to start a process on it. Hosts
    can be linked only if one was made `beside` the other, or both beside a third. A `privileged`
    one needs root, and keeps the machine's users, as do those beside it.
    """

    def __init__(self, job, name, beside=None, privileged=False):
        self.job = job
        self.privileged = beside.privileged if beside else privileged
        own_users = [] if self.privileged else ["--map-root-user"]
        enter = [*beside.wrap, "unshare"] if beside else ["unshare", *own_users]
        stay = f"hostname {name} && ip link set lo up && echo ready && exec sleep infinity"
        holder = job.spawn(name, [*enter, "--net", "--mount", "--uts", "sh", "-c", stay])
        holder.wait_for("ready")
        self.pid = holder.pid
        self.wrap = ["nsenter", f"--target={self.pid}"]
        self.wrap += ["--user", "--preserve-credentials"] if own_users else []
        self.wrap += ["--net", "--mount", "--uts", f"--wd={job.directory}"]

    def shell(self, commands):
        return self.job.spawn("sh", ["sh", "-ec", commands], wrap=self.wrap).wait().log

    def add_address(self, device, address):
        flag = "nodad" if ":" in address else ""
        self.shell(f"ip address add {address} dev {device} {flag}; ip link set {device} up")

    def link(self, other, device, own_address, other_address):
        """Joins two hosts by a cable, whose ends are both called `device`."""
        self.shell(f"ip link add name {device} type veth peer name {device} netns {other.pid}")
        self.add_address(device, own_address)
        other.add_address(device, other_address)

    def set_names(self, lines):
        """Replaces /etc/hosts."""
        path = self.job.directory / f"hosts-{self.pid}"
        path.write_text(lines)
        self.shell(f"mount --bind {path.name} /etc/hosts")
