"""The options, markers and `job` fixture of the system tests, and the package of the build."""

import os
import runpy
import sys
import textwrap
from pathlib import Path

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
