"""Trainers that torchrun starts, on two nodes, with the servers started apart from them."""

from machines import ROOT


def test_the_example_needs_only_the_coordinators_address(job, machines, example):
    job.settings["token"] = job.token
    first, second = machines.nodes.values()
    servers = [
        job.gradwire("server", servers=2, trainers=4, wrap=first.wrap),
        job.gradwire("server", coordinator="node1", wrap=second.wrap),
    ]
    torchrun = [ROOT / "build/torch/bin/torchrun", "--nnodes=2", "--nproc-per-node=2"]
    torchrun += ["--master-addr=node1", "--no-python"]
    agents = [
        job.spawn(
            "torchrun",
            [*torchrun, f"--node-rank={rank}", *example.command],
            env={"GW_COORDINATOR": "node1"},
            wrap=node.wrap,
        )
        for rank, node in enumerate((first, second))
    ]
    for process in agents + servers:
        process.wait(timeout=3 * job.timeout)
    example.check(job)
    example.check_crossed(machines)
