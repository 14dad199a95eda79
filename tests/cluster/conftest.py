"""The options, markers and `job` fixture of the system tests, and machines to run jobs on."""

import runpy
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "system"))
system = runpy.run_path(str(HERE.parent / "system" / "conftest.py"))
globals().update({name: value for name, value in system.items() if not name.startswith("_")})

from harness import Job  # noqa: E402
from machines import Example, Machines  # noqa: E402


@pytest.fixture
def job(setup, tmp_path):
    """Gives its processes no token, and leaves the transport and the engines to them."""
    job = Job(setup, tmp_path, {})
    job.settings = {"dead_after": job.timeout}
    yield job
    job.end()


@pytest.fixture
def machines(job):
    return Machines(job)


@pytest.fixture(scope="session")
def example(setup, tmp_path_factory):
    job = Job(setup, tmp_path_factory.mktemp("example"), {})
    yield Example(job)
    job.end()
