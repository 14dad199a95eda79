"""The library as another project meets it."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.tcp_only

HEADER = Path(__file__).parents[2] / "client" / "include" / "gradwire.h"
PROGRAM = """
#include <gradwire.h>
#include <stdio.h>

int main(void)
{
    gw_client *client;
    if (gw_connect(NULL, &client) != GW_OK)
        return 1;
    printf("rank %d has version %s\\n", gw_rank(client), gw_version());
    return gw_close(client) != GW_OK;
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(user C)
find_package(gradwire 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user gradwire::gradwire)
"""


def output(job, *command, **options):
    return job.spawn(Path(command[0]).name, command, separate_stdout=True, **options).wait().stdout


@pytest.fixture
def library(job):
    return job.setup.build / "lib" / "libgradwire.so"


@pytest.fixture
def prefix(job):
    """An installation that was moved afterwards."""
    output(job, "cmake", "--install", job.setup.build, "--prefix", job.directory / "staged")
    (job.directory / "user.c").write_text(PROGRAM)
    return (job.directory / "staged").rename(job.directory / "prefix")


def assert_joins_a_job(job, prefix, program, **options):
    gradwire = prefix / "bin" / "gradwire"
    version = re.search(r"\d+\.\d+\.\d+", output(job, gradwire, "--version"))[0]
    printed = output(job, gradwire, "run", "--servers=1", "--trainers=1", "--", program, **options)
    assert f"rank 0 has version {version}" in printed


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


@pytest.mark.unsanitized
def test_a_program_builds_with_pkg_config(job, prefix):
    found = {"PKG_CONFIG_PATH": prefix / "lib" / "pkgconfig"}
    flags = output(job, "pkg-config", "--cflags", "--libs", "gradwire", env=found).split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    output(job, "cc", *strict, "user.c", "-o", "user", *flags)
    assert (prefix / "include" / "gradwire.h").exists()
    assert_joins_a_job(job, prefix, "./user", env={"LD_LIBRARY_PATH": prefix / "lib"})


@pytest.mark.unsanitized
def test_a_program_builds_with_find_package(job, prefix):
    (job.directory / "CMakeLists.txt").write_text(PROJECT)
    output(job, "cmake", "-G", "Ninja", "-S", ".", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    output(job, "cmake", "--build", "out")
    assert_joins_a_job(job, prefix, "out/user")
