"""Running the programs that look at packages."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    words = [str(word) for word in command]
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(words, stdin=subprocess.DEVNULL, text=True, **merged, **options)


def output(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def commands(prefix):
    listing = output(prefix / "bin/gradwire", "--help")
    found = re.findall(r"(?m)^  (\S+(?: \S+)?)  ", listing)
    assert {"run", "checkpoint save"} < set(found)
    return found


def flags(prefix, command):
    usage = output(prefix / "bin/gradwire", *command.split(), "--help")
    return set(re.findall(r"(?m)(?:^ +(?:-\w, )?|\[)(--\w[\w-]*)", usage))
