"""Completion, typed into real shells."""

import os
import pty
import re
import subprocess

import pytest
from programs import commands, flags, output

SHELLS = {
    "bash": (["bash", "--norc"], "source {}/bash-completion/completions/gradwire"),
    "zsh": (
        ["zsh", "-f"],
        "bindkey -e; fpath+={}/zsh/site-functions; autoload compinit; compinit -uD",
    ),
}
TYPED = {
    "coo": "coordinator",
    "checkpoint ver": "checkpoint verify",
    "run --dead-a": "run --dead-after",
    "run --servers 2 --transport rd": "run --servers 2 --transport rdma",
    "server --log-format=j": "server --log-format=json",
    "server --numa f": "server --numa false",
    "status --wa": "status --watch",
    "perf step -d bf": "perf step -d bf16",
    "perf step --memory o": "perf step --memory ordinary",
    "perf push_bw --transp": "perf push_bw --transport",
    "checkpoint verify sav": "checkpoint verify saved.model",
    "run --restore sav": "run --restore saved.model",
    "run -- whoam": "run -- whoami",
    "run -- whoami --dead-a": "run -- whoami --dead-a",
    "status --restar": "status --restar",
}


def until_prompt(terminal):
    text = ""
    while "READY>" not in text.rpartition("\n")[2]:
        text += os.read(terminal, 4096).decode()
    return text


@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes(prefix, tmp_path, name):
    command, load = SHELLS[name]
    (tmp_path / "saved.model").touch()
    terminal, device = pty.openpty()
    env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "TERM": "dumb", "PS1": "READY>"}
    streams = {"stdin": device, "stdout": device, "stderr": device}
    shell = subprocess.Popen(["setsid", "--ctty", *command], cwd=tmp_path, env=env, **streams)
    os.close(device)

    def enter(keys):
        os.write(terminal, f"{keys}\n".encode())
        text = ""
        while not (found := re.search(r"(?s)<<(.*)>>.*READY>", text)):
            text += os.read(terminal, 4096).decode()
        return found[1]

    try:
        until_prompt(terminal)
        define = "gradwire() { printf '<%s>' \"<$*>\"; echo; }"
        enter(f"{load.format(prefix / 'share')}; {define}; gradwire")
        assert {typed: enter(f"gradwire {typed}\t") for typed in TYPED} == TYPED
    finally:
        shell.kill()
        shell.wait()
        os.close(terminal)


def offered(prefix, *words):
    script = (
        'source "$0"; COMP_WORDS=(gradwire "$@") COMP_CWORD=$#; _gradwire; echo ${COMPREPLY[*]}'
    )
    path = prefix / "share/bash-completion/completions/gradwire"
    return set(output("bash", "-c", script, path, *words).split())


def test_every_command_and_flag_is_offered(prefix):
    for command in commands(prefix):
        words = command.split()
        assert words[-1] in offered(prefix, *words[:-1], "")
        assert flags(prefix, command) <= offered(prefix, *words, "-")


def test_every_choice_that_is_offered_is_accepted(prefix):
    table = (prefix / "share/bash-completion/completions/gradwire").read_text()
    rows = re.findall(r"(?m)^([a-z_ ]+)\|(--[\w-]+)\|([^|]+)\|", table)
    assert ("run", "--log-format", "text json") in rows
    for command, flag, choices in rows:
        for choice in choices.split():
            output(prefix / "bin/gradwire", *command.split(), f"{flag}={choice}", "--help")
