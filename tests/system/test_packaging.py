"""The library as another project meets it. tests/package installs it."""

import re
from pathlib import Path

import pytest

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

HEADER = Path(__file__).parents[2] / "client" / "include" / "gradwire.h"


def output(job, *command, **options):
    return job.spawn(Path(command[0]).name, command, separate_stdout=True, **options).wait().stdout


@pytest.fixture
def library(job):
    return job.setup.build / "lib" / "libgradwire.so"


def test_the_library_exports_what_its_header_declares_and_no_more(job, library):
    code = re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL)
    symbols = output(job, "nm", "--dynamic", "--defined-only", library)
    exported = set(re.findall(r"^\S+ [^A] ([^@\n]+)", symbols, re.MULTILINE))
    assert "gw_connect" in exported
    assert exported == set(re.findall(r"\b(gw_\w+)\(", code))


def test_the_library_leaves_the_allocator_alone(job, library):
    needed = output(job, "ldd", library)
    assert "libibverbs" in needed
    assert "jemalloc" not in needed
    assert "mallocx" not in output(job, "nm", library)
