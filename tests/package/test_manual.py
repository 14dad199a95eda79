"""The man pages, against what the command and the header say."""

import re

import pytest
from programs import commands, flags, output

PAGES = ["man1/gradwire.1", "man3/gradwire.3", "man7/gradwire-settings.7"]


def rendered(prefix, page):
    text = output("mandoc", "-Tascii", "-Owidth=1000", prefix / "share/man" / page)
    return re.sub(".\b", "", text)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_renders_without_warnings(prefix, page):
    path = prefix / "share/man" / page
    assert output("mandoc", "-Tlint", "-Wwarning", path) == ""
    assert output("groff", "-man", "-ww", "-z", "-Tutf8", path) == ""


def test_every_command_has_its_section_with_its_flags(prefix):
    _, *parts = re.split(r"(?m)^   gradwire (.*)$", rendered(prefix, PAGES[0]))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(sections) == commands(prefix)
    for command, text in sections.items():
        assert flags(prefix, command) <= set(re.findall(r"--[\w-]+", text))


def test_every_function_and_constant_is_described(prefix):
    text = rendered(prefix, PAGES[1])
    headers = "".join(path.read_text() for path in (prefix / "include").rglob("*.h"))
    code = re.sub(r"(?s)/\*.*?\*/", "", headers)
    for function in re.findall(r"\b(gw_\w+)\(", code):
        assert re.search(rf"(?m)^ +\w[\w *]*{function}\(.*\);$", text), function
        assert (prefix / f"share/man/man3/{function}.3").exists()
    assert set(re.findall(r"GW_\w+ = \d+", code)) <= set(re.findall(r"GW_\w+ = \d+", text))
    assert "Joins a job, and returns once every member has." in text


def test_every_setting_is_described(prefix):
    text = rendered(prefix, PAGES[2])
    listed = re.findall(r"(?m)^(\S+)  \(", output(prefix / "bin/gradwire", "settings"))
    assert "dead_after=5s" in listed
    assert set(listed) <= set(re.findall(r"(?m)^ +(\S+)", text))
