"""The `job` fixture of the system tests, and the packages of a release build."""

import runpy
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "system"))
system = runpy.run_path(str(HERE.parent / "system" / "conftest.py"))
globals().update({name: value for name, value in system.items() if not name.startswith("_")})

from programs import output  # noqa: E402


@pytest.fixture(scope="session")
def packages(setup, tmp_path_factory):
    directory = tmp_path_factory.mktemp("packages")
    output("cpack", "--config", setup.build / "CPackConfig.cmake", cwd=directory)
    return directory


@pytest.fixture(scope="session")
def deb(packages):
    (path,) = packages.glob("gradwire*.deb")
    return path


@pytest.fixture(scope="session")
def prefix(packages):
    """The unpacked tarball."""
    (path,) = packages.glob("gradwire*.tar.gz")
    directory = packages / "unpacked"
    directory.mkdir()
    output("tar", "-xf", path, "--strip-components=1", "-C", directory)
    return directory
