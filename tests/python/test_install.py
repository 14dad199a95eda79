"""The package as pip installs it. Nothing here reaches a package index."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from harness import assert_mentions

pytestmark = pytest.mark.unsanitized

ROOT = Path(__file__).parents[2]
# The package needs no NumPy until it has to make an array.
TRAINER = """
import array, importlib.metadata, sys, gradwire
assert gradwire.__file__.startswith(sys.prefix)
assert gradwire.__version__ == importlib.metadata.version("gradwire")
with gradwire.connect() as job:
    values = array.array("f", [0, 0])
    w = job.declare("w", values, lr=1)
    w.exchange(array.array("f", [job.rank, 2]), values)
    mean = job.all_reduce(list(values), "mean")
    sys.stdout.write(f"version {gradwire.__version__} has {mean}\\n")
"""
# Each way must build anew. All but one skip the optimizer, which takes most of the time.
QUICKLY = "--config-settings=cmake.build-type=Debug"


def run(*command, check=True, cwd=None, **variables):
    environment = {**os.environ, "PYTHONPATH": "", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert (done.returncode == 0) == check, done.stdout
    return done.stdout


def pip(verb, *arguments, **options):
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")
    return run(sys.executable, "-m", "pip", verb, *offline, *arguments, **options)


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    out = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", out, ROOT)
    return next(out.glob("*.tar.gz"))


def unpack(sdist, directory):
    with tarfile.open(sdist) as archive:
        archive.extractall(directory / "unpacked", filter="data")
    return next((directory / "unpacked").iterdir())


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    """Built from the git URL of a repository that has only the sdist's files."""
    out = tmp_path_factory.mktemp("wheel")
    checkout = unpack(sdist, out)
    (checkout / "PKG-INFO").unlink()
    git = ("git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "Start")):
        run(*git, *words)
    pip("wheel", "--wheel-dir", out, f"git+file://{checkout}")
    shutil.rmtree(checkout)
    return next(out.glob("*.whl"))


@pytest.fixture
def checkout(sdist, tmp_path):
    return unpack(sdist, tmp_path)


def make_venv(job, python=sys.executable):
    run(python, "-m", "venv", "--without-pip", job.directory / "venv")
    return job.directory / "venv"


def install_wheel(job, wheel, python=sys.executable):
    venv = make_venv(job, python)
    run(sys.executable, "-m", "pip", "--python", venv, "install", "--no-index", "--no-deps", wheel)
    return venv


def install_source(job, source, **options):
    """The build runs in this Python, which has the backend."""
    venv = make_venv(job)
    pip("install", "--ignore-installed", "--prefix", venv, QUICKLY, source, **options)
    return venv


def assert_trains(job, venv):
    command = [venv / "bin" / "gradwire", "run", "--servers=1", "--trainers=2", "--"]
    command += [venv / "bin" / "python", "-c", TRAINER]
    log = job.spawn("run", command, env={"PYTHONPATH": None, "PATH": "/nowhere"}).wait().log
    version = re.search(r"\d+\.\d+\.\d+", run(command[0], "--version"))[0]
    assert f"version {version} has [-0.5, -2.0]" in log


@pytest.mark.time_limit(400)
@pytest.mark.parametrize("python", [sys.executable, "/usr/bin/python3"], ids=["same", "system"])
def test_a_wheel_built_from_a_git_url_serves_any_python(job, wheel, python):
    assert "-cp311-abi3-" in wheel.name
    assert_trains(job, install_wheel(job, wheel, python))


@pytest.mark.time_limit(400)
def test_the_wheel_is_typed_and_needs_few_libraries(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
        names = archive.namelist()
    assert {"gradwire/py.typed", "gradwire/_native.pyi"} <= set(names)
    binaries = [name for name in names if name.endswith((".so", "scripts/gradwire"))]
    assert len(binaries) == 2
    for name in binaries:
        headers = run("readelf", "--dynamic", tmp_path / name)
        needed = set(re.findall(r"NEEDED.*\[lib(\w+)\.so", headers))
        assert {"ibverbs"} <= needed <= {"c", "m", "gcc_s", "ibverbs", "rdmacm", "ssl", "crypto"}
        assert "PATH" not in headers
    exported = run("nm", "--dynamic", "--defined-only", tmp_path / "gradwire/_native.abi3.so")
    assert exported.split()[2:] == ["PyInit__native"]


@pytest.mark.long  # for a git URL too, pip builds in a directory and then removes it
@pytest.mark.time_limit(400)
def test_installing_from_a_directory(job, checkout):
    venv = install_source(job, ".", cwd=checkout)
    shutil.rmtree(checkout)
    assert_trains(job, venv)


@pytest.mark.long
@pytest.mark.time_limit(400)
def test_installing_from_the_sdist(job, sdist):
    assert_trains(job, install_source(job, sdist))


def test_a_build_names_every_missing_library(checkout, tmp_path):
    nothing = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    output = pip("wheel", checkout, check=False, cwd=tmp_path, **nothing)
    assert_mentions(output, "apt-get install libibverbs-dev librdmacm-dev", "libjansson-dev")


def test_an_import_names_the_library_that_does_not_load(setup, tmp_path):
    (tmp_path / "librdmacm.so.1").touch()
    found = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(setup.build / "python")}
    output = run(sys.executable, "-c", "import gradwire", check=False, **found)
    assert_mentions(output, "ImportError: gradwire needs", "apt-get install librdmacm1")
