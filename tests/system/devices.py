"""Running tests/device/trainer against the fake drivers."""

import json
import re

SETTINGS = {"chunk_size": "16KiB"}


def with_driver(job, fake, **more):
    return {"LD_LIBRARY_PATH": job.setup.build / "fake" / fake, **more}


def command(job, fake, cases):
    return [job.program("device_trainer"), fake.removeprefix("old_"), *cases.split()]


def start(job, fake, cases, trainers=2, env=None, **settings):
    env = with_driver(job, fake, **(env or {}))
    return job.run(command(job, fake, cases), trainers=trainers, env=env, **SETTINGS | settings)


def passes(job, fake, cases, trainers=2, status=0, **settings):
    run = start(job, fake, cases, trainers, **settings).wait(status)
    assert sorted(re.findall(r"passed (\w+)", run.log)) == sorted(cases.split() * trainers)
    return run


def paths(run, rank=0):
    return re.findall(rf"rank {rank}\b.*device path for (.*)", run.log)


def doctor(job, fake=None, status=0, env=None, **settings):
    """The findings, by check."""
    env = with_driver(job, fake or "none", **(env or {}))
    report = json.loads(job.gradwire("doctor", "--json", env=env, **settings).wait(status).stdout)
    assert report["ok"] == (status == 0)
    checks = {}
    for finding in report["checks"]:
        checks.setdefault(finding["check"], []).append(finding)
    return checks
