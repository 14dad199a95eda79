"""The files of tools/deploy. test_slurm.py submits the sbatch script."""

import json
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import yaml
from harness import assert_mentions
from harness.reference import assert_same
from machines import ADDRESSES, DEPLOY, Machines

START = "connect; declare w shape=1000; init w; dump w"
MANIFESTS = DEPLOY / "kubernetes.yaml"
UNIT = DEPLOY / "gradwire-server.service"


def test_the_manifests_fit_kubernetes_schemas(job):
    check = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", "-k", "1.34"]
    assert job.spawn("validate", [*check, MANIFESTS]).wait().log.count("passed") == 3
    misspelt = job.directory / "misspelt.yaml"
    misspelt.write_text(MANIFESTS.read_text().replace("readinessProbe", "readynessProbe"))
    assert_mentions(job.spawn("validate", [*check, misspelt]).wait(1).log, "readynessProbe")


def container():
    *_, manifest = yaml.safe_load_all(MANIFESTS.read_text())
    return manifest["spec"]["template"]["spec"]["containers"][0]


def start_pods(job, machines, script):
    """Runs the manifest's own command line, with its volumes in the test's directory."""
    words = container()["command"][1:] + container()["args"]
    words = [word.replace("=/", f"={job.directory}/") for word in words[: words.index("--")]]
    return [
        job.gradwire(
            *words,
            command=job.command(script),
            env={"JOB_COMPLETION_INDEX": index, container()["env"][0]["name"]: "the-jobs-uid"},
            wrap=node.wrap,
        )
        for index, node in enumerate(machines.nodes.values())
    ]


def probe(job, machines, pod):
    url = f"http://{ADDRESSES[pod]}:{container()['ports'][0]['containerPort']}"
    url += container()["readinessProbe"]["httpGet"]["path"]
    get = f"import urllib.request as r; r.build_opener(r.ProxyHandler({{}})).open({url!r})"
    job.spawn("probe", [sys.executable, "-c", get], wrap=machines.login.wrap).wait()


def test_the_pods_command_is_ready_saves_on_eviction_and_resumes(job):
    machines = Machines(job, names={})  # no pod knows another's name
    for volume in container()["volumeMounts"]:
        (job.directory / volume["mountPath"][1:]).mkdir(parents=True)
    (job.directory / "etc/gradwire/token").write_text(job.token)

    script = f"{START}; exchange w grad=1; getenv GW_RUN_ID; say training; await evicted; barrier"
    pods = start_pods(job, machines, script)
    for name, pod in zip(machines.nodes, pods, strict=True):
        pod.said("training")
        probe(job, machines, name)
    pods[1].signal(signal.SIGTERM)
    pods[0].wait_for("the job failed: .*SIGTERM; saved step 1")
    job.release("evicted")
    old_run = pods[1].wait(1).report("variable").text.split("=")[1]
    pods[0].wait(1)

    pods = start_pods(job, machines, f"await refused; {START}; close")
    address = pods[0].wait_for(r"status --coordinator (\S+)")[1]
    wrap = machines.login.wrap
    left_over = job.trainer(address, 1, "connect", token=job.token, run_id=old_run, wrap=wrap)
    assert_mentions(left_over.error().text, "left from another start")
    job.release("refused")
    for pod in pods:
        assert_same(pod.wait().values("w"), -1)


def test_systemd_accepts_the_unit(job):
    unit = job.directory / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/bin/gradwire", job.program("gradwire")))
    verify = job.spawn("verify", ["systemd-analyze", "verify", "--recursive-errors=no", unit])
    assert UNIT.name not in verify.wait().log


def test_the_units_command_saves_when_stopped_and_resumes(job, machines):
    def line(key):
        text = re.search(f"(?m)^{key}=(.*)", UNIT.read_text())[1]
        return shlex.split(re.sub("%d|/var/lib", str(job.directory), text))

    (job.directory / "token").write_text(job.token)
    env = dict(pair.split("=") for pair in line("Environment")) | {
        "GW_SERVERS": 1,
        "GW_TRAINERS": 1,
    }
    for value in 0, -1:
        server = job.gradwire(*line("ExecStart")[1:], env=env, wrap=machines.nodes["node1"].wrap)
        script, wrap = f"{START}; exchange w grad=1; close", machines.login.wrap
        trainer = job.trainer("node1", 0, script, token=job.token, wrap=wrap).wait()
        assert_same(trainer.values("w"), value)
        server.wait_for("lingering")
        server.signal(signal.SIGTERM)
        server.wait()


def test_buildah_builds_the_recipe(job):
    """Offline, so the base is busybox, with an apt-get that only shows what it was asked for."""
    context = job.directory / "context"
    context.mkdir()
    shutil.copy(shutil.which("busybox"), context)
    (context / "gradwire_1_amd64.deb").touch()
    (context / "apt-get").write_text('#!/bin/sh\necho asked "$@"\n')
    (context / "apt-get").chmod(0o755)
    (context / "Containerfile").write_text(
        'FROM scratch\nCOPY busybox apt-get /bin/\nRUN ["/bin/busybox", "--install", "/bin"]\n'
    )

    def buildah(*words):
        own = [f"--root={job.directory}/images", f"--runroot={job.directory}/run"]
        command = ["buildah", *own, "--storage-driver=vfs", *words]
        return job.spawn("buildah", command, separate_stdout=True).wait().stdout

    build = ["build", "--isolation=chroot", "--pull=never"]
    buildah(*build, "-t", "base", context)
    recipe = ["--build-arg=BASE=localhost/base", "-f", DEPLOY / "Containerfile"]
    asked = re.search("(?m)^asked install .*", buildah(*build, *recipe, "-t", "image", context))[0]
    assert_mentions(asked, "/gradwire_1_amd64.deb", "ibverbs-providers")
    config = json.loads(buildah("inspect", "--type=image", "image"))["OCIv1"]["config"]
    assert (config["Entrypoint"], config["StopSignal"]) == (["gradwire"], "SIGTERM")
