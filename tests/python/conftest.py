"""The options, markers and `job` fixture of the system tests, and the package of the build."""

import os
import runpy
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "system"))
system = runpy.run_path(str(HERE.parent / "system" / "conftest.py"))
globals().update({name: value for name, value in system.items() if not name.startswith("_")})


def pytest_sessionstart(session):
    package = str(session.config.option.build.resolve() / "python")
    sys.path.insert(0, package)
    os.environ["PYTHONPATH"] = os.pathsep.join([package, str(HERE)])


@pytest.fixture
def script(tmp_path):
    """Makes a trainer's command from Python text, which starts with all of prelude.py."""

    def write(text):
        path = tmp_path / f"trainer{len(list(tmp_path.glob('trainer*.py')))}.py"
        path.write_text("from prelude import *\n" + textwrap.dedent(text))
        return [sys.executable, str(path)]

    return write


@pytest.fixture
def connect(job):
    """connect(N) starts a job of N trainers, all inside this process, and returns their Jobs."""
    import gradwire

    joined = []

    def start(trainers, **settings):
        address = job.coordinator(1, trainers, role="server", **settings).address
        member = {"coordinator": address, "token": job.token, "transport": job.transport}
        with ThreadPoolExecutor(trainers) as pool:
            members = list(pool.map(lambda r: gradwire.connect(rank=r, **member), range(trainers)))
        joined.extend(members)
        return members

    yield start
    for member in joined:
        member.abort("the test is over")


@pytest.fixture
def solo(connect):
    return connect(1)[0]


@pytest.fixture
def pair(connect):
    """Two trainers, and the tensor "w" of each, with 1000 zeros and lr=1."""
    jobs = connect(2)
    return *jobs, *(member.declare("w", np.zeros(1000, np.float32), lr=1) for member in jobs)


@pytest.fixture(scope="session")
def crew(setup, tmp_path_factory):
    """The job in which the tests of on_ranks/ run."""
    from ranks import Crew

    crew = Crew(setup, tmp_path_factory)
    yield crew
    crew.close()
