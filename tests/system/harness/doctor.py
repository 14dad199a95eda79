"""Running `gradwire doctor`, and reading its findings."""

import json
from collections import defaultdict


def examine(job, *peer, status=0, transport="auto", **settings):
    """The findings of each check."""
    process = job.gradwire(
        "doctor", "--json", *peer, transport=transport, shm=True, **settings
    ).wait(status)
    report, checks = json.loads(process.stdout), defaultdict(list)
    assert report["ok"] == (status == 0)
    for row in report["checks"]:
        assert row["fix"] or row["result"] in ("ok", "note"), row
        checks[row["check"]].append(row)
    return checks


def listen(job, address="127.0.0.1:0", transport="auto", **settings):
    return job.gradwire("doctor", listen=address, transport=transport, shm=True, **settings)


def only(rows, result):
    """The one finding with this result, and its fix."""
    (row,) = [row for row in rows if row["result"] == result]
    return f"{row['finding']}; {row['fix']}"


def outcomes(rows):
    """Of the findings about a peer, by transport."""
    return {row["finding"].split()[0]: row["result"] for row in rows}
