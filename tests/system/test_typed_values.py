"""Values as people type them, from a command to the servers. settings_test.c has the rules."""

import os
from urllib.parse import quote

import pytest
from harness import assert_mentions

pytestmark = [pytest.mark.tcp_only, pytest.mark.no_shm]

ONE = {"servers": 1, "trainers": 1}


@pytest.fixture
def home(job):
    (job.directory / "home").mkdir()
    return {"HOME": job.directory / "home"}


def directories(job):
    return sorted(path.name for path in job.directory.iterdir() if path.is_dir())


def test_a_job_runs_on_variables_from_a_file_with_other_line_ends(job, home):
    values = {
        "GW_CHECKPOINT_DIR": "~/saves",
        "GW_CHECKPOINT_EVERY": "0_2",
        "GW_BUDGET": "1Gi",
        "GW_STEP_TIMEOUT": "1h30m",
        "GW_TOKEN": f" {job.token}",
        "GW_RESTORE": "",
    }
    run = job.run(
        "connect; declare w; init w; exchange w; exchange w; say trained; await seen; close",
        env=home | {name: f"{value}\r" for name, value in values.items()},
        **ONE,
    )
    run.said("trained")
    assert job.status(f"tcp://{run.address}\n")["state"] == "running"
    job.release("seen")
    run.wait()
    assert directories(job) == ["home"]
    assert "step 2" in job.gradwire("checkpoint", "verify", " ~/saves\r", env=home).wait().stdout


@pytest.mark.parametrize(("word", "on"), [("True", "true"), ("1", "true"), ("No", "false")])
def test_a_switch_takes_the_truth_value_after_it(job, word, on):
    command = job.command("getenv GW_DETERMINISTIC; connect; close")
    run = job.gradwire("run", "--deterministic", word, command=command, **ONE).wait()
    assert run.report("variable").text == f"GW_DETERMINISTIC={on}"


@pytest.mark.parametrize("words", [["--restore", ""], ["--restore="], ["--tls", ""]])
def test_a_flag_with_an_empty_value_is_wrong_usage(job, words):
    run = job.gradwire("run", *words, command=["true"], **ONE).wait(2)
    assert_mentions(run.log, words[0].rstrip("="), "empty")


@pytest.mark.parametrize("words", [["y", "--"], ["N"], ["enabled", "--"]])
def test_a_mistaken_truth_value_is_not_taken_for_the_command(job, words):
    run = job.gradwire("run", "--servers=1", "--trainers=1", "--tls", *words, "true").wait(2)
    assert_mentions(run.log, f"tls={words[0]} is not valid")


def test_an_empty_group_is_refused(job):
    run = job.train("connect; declare w settings=group=%27%27 expect=INVALID; close", **ONE)
    assert_mentions(run.error().text, "group", "empty")


def test_every_way_to_name_a_checkpoints_path_follows_the_rules(job, home):
    mistakes = {"s3://bucket/saves": "URL", '"saves"': "quotes", " ": "empty"}
    refusals = [f"checkpoint {quote(path, safe='')} expect=INVALID" for path in mistakes]
    run = job.run(
        f"""
        connect; declare w; init w; {";".join(refusals)}; checkpoint ~/called%0A
        say saved; await seen; close
        """,
        env=home,
        **ONE,
    )
    run.said("saved")
    for error, cause in zip(run.reports("error"), mistakes.values(), strict=True):
        assert cause in error.text

    def command(*words):
        return job.gradwire("checkpoint", *words, env=home | {"GW_COORDINATOR": run.address})

    command("save", "~/asked\r").wait()
    command("export", "~/asked\r", "~/model.safetensors\r").wait()
    for path, cause in mistakes.items():
        for words in (["save"], ["inspect"], ["verify"], ["export", "~/asked"]):
            assert cause in command(*words, path).wait(2).log
    job.release("seen")
    run.wait()
    assert directories(job) == ["home"]
    assert sorted(os.listdir(home["HOME"])) == ["asked", "called", "model.safetensors"]
