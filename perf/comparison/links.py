"""The peers that only move bytes. None of them looks at the data."""

import json
import re

from .contender import Bench, Failure, Sample, Settings, Work
from .processes import Group, free_port, require

IPERF_CHOICES = {
    "streams": ["2", "1", "4"],
    "length": ["128K", "1M"],
    "sendfile": ["no", "yes"],
    "congestion": ["default", "reno"],
}
PERFTEST_CHOICES = {"tx_depth": ["16", "64"], "qps": ["1", "2"]}


def iperf3(bench: Bench, work: Work, settings: Settings) -> Sample:
    common = [require("iperf3", "peers"), "-p", str(free_port())]
    options = ["-P", settings["streams"], "-l", settings["length"], "-t", "1", "-J"]
    options += ["-Z"] if settings["sendfile"] == "yes" else []
    options += ["-C", "reno"] if settings["congestion"] == "reno" else []
    with Group(bench) as group:
        server = group.start([*common, "-s", "-1", "-B", "127.0.0.1", "--forceflush"])
        group.wait_for_text(server, "listening")
        report = json.loads(group.wait(group.start([*common, "-c", "127.0.0.1", *options])))
    if "error" in report:
        raise Failure(f"iperf3: {report['error']}")
    return {"gbps": report["end"]["sum_received"]["bits_per_second"] / 1e9}


def perftest(program: str, bench: Bench, work: Work, settings: Settings) -> Sample:
    """It prints a rate of 0 when it was interrupted while calibrating its clock."""
    for _ in range(3):
        if gbps := perftest_rate(program, bench, work, settings):
            return {"gbps": gbps}
    raise Failure(f"{program} printed a rate of 0 three times; run it on a quieter machine")


def perftest_rate(program: str, bench: Bench, work: Work, settings: Settings) -> float:
    iterations = max(5, work.steps // int(settings["qps"]))
    command = [require("stdbuf", "peers"), "-oL", require(program, "peers"), "-R", "-F", "-N"]
    command += ["-p", str(free_port()), "-s", str(work.size), "-n", str(iterations)]
    command += ["-t", str(min(iterations, int(settings["tx_depth"]))), "-q", settings["qps"]]
    with Group(bench) as group:
        server = group.start(command)
        group.wait_for_text(server, "Waiting for client")
        output = group.wait(group.start([*command, str(bench.rdma_address)]))
        group.wait(server)
    row = re.search(rf"^ {work.size}\s+\d+\s+\S+\s+(\S+)", output, re.MULTILINE)
    if not row:
        raise Failure(f"{program} printed no row for {work.size} bytes")
    return float(row[1]) * 2**20 * 8e-9
