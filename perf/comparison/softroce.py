"""Runs the contenders that need an RDMA device in one boot of tools/softroce-vm."""

import contextlib
import json
import shlex
import sys
from collections.abc import Mapping, Sequence

from .contender import ROOT, Bench, Contender, Failure
from .ours import call_counter
from .processes import Group
from .turns import Record, say

ADDRESS = "198.18.0.1"
TIMEOUT = 900


def in_virtual_machine(
    bench: Bench, contenders: Mapping[str, Contender], arguments: Sequence[str]
) -> dict[str, Record]:
    """The guest runs perf/compare with `arguments`, and may write only to its current directory."""
    results = bench.out / "softroce.json"
    command = [str(ROOT / "tools/softroce-vm"), sys.executable, str(ROOT / "perf/compare")]
    command += [f"--gradwire={bench.gradwire}", f"--flags={shlex.join(bench.flags)}"]
    command += [f"--out={bench.out}", f"--rdma-address={ADDRESS}", f"--records={results}"]
    command += [f"--messages={bench.messages}"]
    say("booting the Soft-RoCE machine")
    try:
        call_counter(bench)  # the emulated processor would take long to compile it
        with contextlib.chdir(bench.out), Group(bench, TIMEOUT) as group:
            say(group.wait(group.start([*command, *arguments])).strip())
    except Failure as failure:
        return {
            name: Record(each.title, each.metric, failure=str(failure))
            for name, each in contenders.items()
        }
    records = json.loads(results.read_text())
    results.unlink()
    return {name: Record(**record) for name, record in records.items()}
