"""Two devices in one job: striping, the choice between them, and the loss of one."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from aftermath import CHUNK, CHUNK_SIZE
from harness import assert_mentions
from harness.hosts import UNPLUG_SPARE
from harness.reference import assert_same, descend

pytestmark = pytest.mark.rdma_only

DEVICES = ("rxe0", "rxe1")
COUNT, STEPS = 16 * CHUNK, 6
# Each device on a NUMA node of one CPU.
TWO_NODES = {"HWLOC_XMLFILE": Path(__file__).parents[1] / "fixtures" / "two-soft-nics.xml"}
SCRIPT = f"""
    connect; declare w shape={COUNT} memory=alloc; init w
    repeat {STEPS}
        exchange w grad=vary async=1; say stepping round=1; await faulted round=1; wait
    end
    dump w; await checked; close
"""


def shell(commands):
    subprocess.run(["sh", "-ec", commands], check=True, timeout=120)


def packets(device):
    return int(Path("/sys/class/infiniband", device, "ports/1/hw_counters/sent_pkts").read_text())


def start(job, server=None, **trainer):
    settings = {"chunk_size": CHUNK_SIZE, "env": {"GW_ENGINES": None}, **(server or {})}
    host = job.coordinator(1, 1, role="server", **settings)
    return host, job.trainer(host.address, 0, SCRIPT, **trainer)


def finish(job, server, trainer):
    """Returns the status as it was after the last step."""
    job.release("faulted")
    assert_same(trainer.values("w"), descend(COUNT, STEPS, [0]))
    status = job.status(server.address)
    job.release("checked")
    trainer.wait()
    server.wait()
    return status["servers"][0], status["trainers"][0]


def engine_cpus(server):
    tasks = Path("/proc", str(server.pid), "task").iterdir()
    names = {(task / "comm").read_text().strip(): int(task.name) for task in tasks}
    return [os.sched_getaffinity(names[f"gw-engine-{index}"]) for index in range(2)]


def test_chunks_are_striped_over_engines_that_stay_by_their_devices(spare_device, job):
    before = [packets(device) for device in DEVICES]
    server, trainer = start(job, {"env": {"GW_ENGINES": None, **TWO_NODES}})
    trainer.said("stepping")
    assert engine_cpus(server) == [{0}, {1}]
    assert os.sched_getaffinity(server.pid) == os.sched_getaffinity(0)
    of_server, of_trainer = finish(job, server, trainer)
    assert of_server["engines"] == 2
    assert_mentions(of_server["transport_reason"], *DEVICES)
    assert (of_trainer["transport"], of_trainer["transport_reason"]) == ("rdma", "rxe0, rxe1")
    for device, count in zip(DEVICES, before, strict=True):
        assert packets(device) - count >= STEPS * 4 * COUNT / 4096  # half of both directions


def test_a_trainer_keeps_to_the_devices_that_it_is_given(spare_device, job):
    before = packets("rxe0")
    settings = {"numa": False, "env": {"GW_ENGINES": None, **TWO_NODES}}
    server, trainer = start(job, settings, rdma_devices="rxe1:1,rxe9")
    trainer.said("stepping")
    assert engine_cpus(server) == 2 * [os.sched_getaffinity(0)]
    assert finish(job, server, trainer)[1]["transport_reason"] == "rxe1"
    assert packets("rxe0") == before
    assert re.search("warning: rxe9 of rdma_devices", trainer.log)


def test_a_server_keeps_to_the_devices_that_it_is_given(spare_device, job):
    server = job.coordinator(1, 1, role="server", rdma_devices="rxe1")
    assert server.wait_for("using rdma: (.*)\n")[1] == "rxe1 at 198.18.1.1"
    refusal = job.coordinator(1, 1, role="server", rdma_devices="rxe9").wait(1)
    assert_mentions(refusal.log, "none of rdma_devices=rxe9")


def assert_moved(job, server, trainer, cause):
    assert finish(job, server, trainer)[1]["transport"] == "rdma"
    assert re.search(
        rf"warning: the lane to engine \d .* now goes from .*: .*({cause})", trainer.log
    )
    assert "tcp" not in trainer.log


@pytest.mark.parametrize("transport", ["rdma", "auto"])
def test_lanes_move_to_the_other_rail_when_a_port_goes_down(spare_device, job, transport):
    job.settings["transport"] = transport
    server, trainer = start(job)
    trainer.said("stepping")
    shell(UNPLUG_SPARE)
    assert_moved(job, server, trainer, "port error|peer closed|queue pair")
    assert "from rxe0 to 198.18.0.1, not from rxe1" in trainer.log


@pytest.mark.smoke
def test_lanes_move_to_the_other_rail_when_a_servers_device_fails(spare_device, job):
    server, trainer = start(job, {"faults": "device_fatal_after=8"})
    assert_moved(job, server, trainer, "peer closed|queue pair")
