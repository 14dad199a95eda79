"""Scripts that are drawn from seeds get from gradwire.torch what DDP gives them.

CONTRIBUTING.md says how to run other seeds, or one alone.
"""

import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
from random_scripts import ranks_of

pytestmark = pytest.mark.unsanitized

CHOSEN = os.environ.get("SCRIPTS", "0-79")
SUBJECT = ["--ddp"] if os.environ.get("SCRIPTS_ON_DDP") else []
MOST_FAILURES = int(os.environ.get("SCRIPTS_FAILURES", "5"))


def chosen_cases():
    """Maps a number of ranks to the seeds, or the file, to run on so many."""
    if match := re.fullmatch(r"(\d+)(?:-(\d+))?", CHOSEN):
        cases = {}
        for seed in range(int(match[1]), int(match[2] or match[1]) + 1):
            cases.setdefault(ranks_of(seed), []).append(str(seed))
        return cases
    path = Path(CHOSEN).resolve()
    return {int(re.search(r"on (\d+) ranks", path.read_text())[1]): [str(path)]}


CASES = chosen_cases()


def failures(directory):
    texts = []
    for path in sorted(directory.glob("*.py")):
        lines = path.read_text().splitlines()
        script = "\n".join(f"{number:4} {line}" for number, line in enumerate(lines, 1))
        faults = sorted(directory.glob(f"{path.stem}.*.fault"), key=os.path.getmtime)
        fault = faults[0].read_text() if faults else "the job ended during this script"
        texts.append(f"==== SCRIPTS={path.stem}, in {path}\n{script}\n{fault}")
    return texts


@pytest.mark.time_limit(300 + 2 * sum(map(len, CASES.values())))
@pytest.mark.parametrize("ranks", sorted(CASES))
def test_a_drawn_script_reads_and_trains_as_under_ddp(job, ranks):
    cases, outcomes = CASES[ranks], Counter()
    # An exception ends a job, and the next one goes on after that script.
    while cases and len(failures(job.directory)) < MOST_FAILURES:
        command = [sys.executable, "-m", "random_scripts", *SUBJECT, *cases]
        settings = {"step_timeout": "20s", "chunk_size": 128, "log_level": "error"}
        run = job.run(command, trainers=ranks, env={"OMP_NUM_THREADS": 1}, **settings)
        run.wait(None, timeout=240 + 2 * len(cases))
        done = [report.text for report in run.reports("said")]
        assert run.popen.returncode == 0 or failures(job.directory), run.log
        outcomes.update(done)
        cases = cases[len(done) + 1 :]
    print(dict(outcomes))
    if texts := failures(job.directory):
        pytest.fail("\n\n".join(texts[:MOST_FAILURES]), pytrace=False)
    # The allowance for ill-conditioned values must stay the exception.
    assert outcomes["agrees"] >= 0.9 * len(CASES[ranks]) - 1
