"""Options, markers and the `job` fixture. README.md says how to run and write these tests."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Job, Setup  # noqa: E402
from harness.etcd import Etcd  # noqa: E402
from harness.hosts import SPARE_ADDRESS  # noqa: E402

# A test runs over tcp, in the test and asan builds. The first markers say where else it can run,
# which `tools/test long` obeys, and the others where `tools/test` runs it.
MARKERS = {
    "tcp_only": "never runs on Soft-RoCE",
    "no_shm": "never runs over shm, since it is about networks or needs no lane",
    "rdma_only": "runs on Soft-RoCE, and nowhere else",
    "unsanitized": "never runs under a sanitizer",
    "also_shm": "also runs over shm, whose code it reaches in a way of its own",
    "also_rdma": "also runs on Soft-RoCE, for the same reason",
    "every_queue": "on Soft-RoCE, also runs with no shared receive queue and with tiny queues",
    "smoke": "runs on Soft-RoCE in the asan build, and not in the test build",
    "also_tsan": "also runs under ThreadSanitizer, since threads meet in it",
    "long": "repeats what other tests check, so only `tools/test long` runs it",
    "time_limit(seconds)": "replaces the limit of 120 s, before scaling",
}
QUEUES = {"srq": {}, "no_srq": {"rdma_srq": False}, "tiny_queue": {"rdma_queue": 4}}


def pytest_addoption(parser):
    default = Path(__file__).parents[2] / "build" / "test"
    parser.addoption("--build", type=Path, default=default, help="the CMake build directory")
    parser.addoption("--transport", choices=("tcp", "shm", "rdma"), default="tcp")
    parser.addoption("--sanitize", default="", help="the sanitizers of that build")


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_generate_tests(metafunc):
    on_rdma = metafunc.config.option.transport == "rdma"
    if on_rdma and metafunc.definition.get_closest_marker("every_queue"):
        metafunc.parametrize("queues", QUEUES.values(), ids=list(QUEUES))


def pytest_collection_modifyitems(config, items):
    unwanted = {"tcp_only" if config.option.transport == "rdma" else "rdma_only"}
    if config.option.transport == "shm":
        unwanted.add("no_shm")
    if config.option.sanitize:
        unwanted.add("unsanitized")
    left_out = [item for item in items if unwanted & {mark.name for mark in item.iter_markers()}]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def setup(pytestconfig):
    option = pytestconfig.option
    return Setup(option.build.resolve(), option.transport, option.sanitize)


@pytest.fixture
def queues():
    return {}


@pytest.fixture(autouse=True)
def time_limit(request, setup):
    marker = request.node.get_closest_marker("time_limit")
    seconds = (marker.args[0] if marker else 120) * setup.slowness
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"still running after {seconds} s"))
    signal.alarm(seconds)
    yield
    signal.alarm(0)


@pytest.fixture
def job(setup, queues, tmp_path):
    job = Job(setup, tmp_path, queues)
    yield job
    job.end()


def serve_etcd(job, secure):
    if not shutil.which("etcd"):
        pytest.skip("needs etcd, from Debian's etcd-server")
    server = Etcd(job, secure)
    yield server
    server.remove()


@pytest.fixture
def etcd(job):
    yield from serve_etcd(job, secure=False)


@pytest.fixture
def secure_etcd(job):
    yield from serve_etcd(job, secure=True)


def run(command):
    subprocess.run(command.split(), check=True)


@pytest.fixture
def spare_device():
    """A device that a test may break: rxe1, on roce1. Ask for it before `job`, to outlive that."""
    if not Path("/sys/class/net/roce0").exists():
        pytest.skip("changes the network, so it runs only in the Soft-RoCE VM")
    run("ip link add roce1 mtu 9000 type dummy")
    run(f"ip address add {SPARE_ADDRESS}/24 dev roce1")
    run("ip link set roce1 up")
    run("rdma link add rxe1 type rxe netdev roce1")
    yield
    if Path("/sys/class/infiniband/rxe1").exists():
        run("rdma link delete rxe1")
    run("ip link delete roce1")
