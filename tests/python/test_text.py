"""Keywords as people type them, and users' text in errors."""

from pathlib import Path

import pytest
from prelude import fails, full

import gradwire


def test_keywords_may_have_white_space_a_scheme_and_a_tilde(job, monkeypatch):
    job.token = job.settings["token"] = f'it\'s a "secret" {job.token}'
    address = job.coordinator(1, 1, role="server").address
    monkeypatch.setenv("HOME", str(job.directory))
    with gradwire.connect(
        coordinator=f"tcp://{address}\n",
        rank="0\r\n",
        token=f" {job.token}\n",
        join_timeout="1h30m",
        timeline=Path("~/my timeline"),
        transport=job.transport,
    ) as member:
        w = member.declare("w", full(0), rule="SGD\n", schedule="step", step_size="1_000")
        assert w.get("step_size") == "1000"
        member.checkpoint(Path("~/saves"))
    assert list(job.directory.glob("my timeline/*.json"))
    assert list(job.directory.glob("saves/*/manifest.json"))


@pytest.mark.parametrize(
    ("path", "cause"), [("", "empty"), (Path("s3://bucket/t"), "URL"), ('"t"', "quotes")]
)
def test_a_keyword_that_is_no_path_is_refused_by_name(path, cause):
    with fails("INVALID", "timeline", cause):
        gradwire.connect(timeline=path)


def test_an_error_spells_out_what_a_terminal_would_obey():
    error = gradwire.Error("'a\x1b[2J\r\x9b\udcff 重み' has no values")
    assert str(error) == r"'a\x1b[2J\r\x9b\udcff 重み' has no values"
