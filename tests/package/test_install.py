"""The .deb and the tarball, installed where the checkout cannot be seen."""

import os
import re
import shutil

import pytest
from harness import assert_mentions
from programs import ROOT, output, run

PRIVATE_SYSTEM = """
    mkdir layers && mount -t tmpfs layers layers
    for top in usr etc var; do
        upper=$PWD/layers/$top work=$PWD/layers/$top.work
        mkdir "$upper" "$work"
        mount -t overlay -o "lowerdir=/$top,upperdir=$upper,workdir=$work" overlay "/$top"
    done
    for hidden; do mount -t tmpfs nothing "$hidden"; done
    echo mounted in $$ >&2
    exec sleep infinity
"""
BUILDS = {
    "pkg-config": "cc -std=c99 -pedantic -Wall -Wextra -Werror train.c -o train "
    "$(pkg-config --cflags --libs gradwire)",
    "find_package": "cmake -G Ninja -B out && cmake --build out && cp out/train .",
}
TRAIN = "gradwire --version && gradwire run --servers 2 --trainers 2 -- ./train"


@pytest.fixture
def shell(job):
    """Runs a line in the test's directory, as this system would."""
    shutil.copytree(ROOT / "tests/package/user", job.directory, dirs_exist_ok=True)
    del job.settings["transport"], job.settings["shm"]

    def shell(line, status=0, **options):
        process = job.spawn("shell", ["sh", "-c", f"exec >&2; {line}"], **options)
        return process.wait(status).log

    return shell


@pytest.fixture
def root_shell(job, shell):
    """The same in a mount namespace, whose changes to the system end with the test."""
    if os.geteuid() or run("unshare", "--mount", "true").returncode:
        pytest.skip("needs root and mount namespaces")
    command = ["unshare", "--mount", "sh", "-ec", PRIVATE_SYSTEM, "sh", job.setup.build, ROOT]
    pid = job.spawn("system", command).wait_for(r"mounted in (\d+)")[1]
    wrap = ["nsenter", "--mount", "--target", pid, f"--wdns={job.directory}"]
    return lambda line, status=0: shell(line, status, wrap=wrap)


def assert_trained(log):
    version = re.search(r"(?m)^gradwire [\d.]+$", log)[0]
    assert_mentions(log, *(f"rank {rank} of {version} has w=1.25" for rank in (0, 1)))


def test_the_deb_installs_builds_trains_and_goes_away(root_shell, deb):
    root_shell(f"dpkg --install {deb}")
    assert "libgradwire.so.0" in root_shell("ldconfig -p | grep gradwire")
    for build in BUILDS.values():
        assert_trained(root_shell(f"rm -f train && {build} && {TRAIN}"))
    assert "gw_exchange(gw_tensor" in root_shell("man gw_exchange | col -b")
    root_shell("dpkg --purge gradwire")
    root_shell("ldconfig -p | grep gradwire || test -e /usr/include/gradwire", status=1)


@pytest.mark.parametrize("build", BUILDS)
def test_the_tarball_builds_and_trains(shell, prefix, build):
    env = {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    if build == "pkg-config":
        env |= {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig", "LD_LIBRARY_PATH": prefix / "lib"}
    assert_trained(shell(f"{BUILDS[build]} && {TRAIN}", env=env))


def test_they_hold_only_the_product(prefix, deb, tmp_path):
    output("dpkg-deb", "--extract", deb, tmp_path)
    for top in prefix, tmp_path / "usr":
        assert sorted(os.listdir(top)) == ["bin", "include", "lib", "share"]
        assert os.listdir(top / "bin") == ["gradwire"]
        for path in filter(os.path.isfile, top.rglob("*")):
            assert not re.search(r"\.(pyi?|a|abi3\.so)$", path.name)
            assert bytes(ROOT) + b"/" not in path.read_bytes(), path
        for binary in "bin/gradwire", "lib/libgradwire.so":
            assert b"in GW_FAULTS" not in (top / binary).read_bytes()
            assert b"broken invariant" not in (top / binary).read_bytes()


def test_the_deb_names_its_libraries_and_the_container_recipe_adds_the_rest(deb):
    depends = output("dpkg-deb", "--field", deb, "Depends")
    assert_mentions(depends, "libibverbs1", "librdmacm1", "libssl3", "libjemalloc2", "libjansson4")
    recommends = output("dpkg-deb", "--field", deb, "Recommends").strip().split(", ")
    assert "libhwloc15" in recommends
    assert_mentions((ROOT / "tools/deploy/Containerfile").read_text(), *recommends)


def test_lintian_has_nothing_to_say(deb):
    output("lintian", "--fail-on=error,warning", deb)
