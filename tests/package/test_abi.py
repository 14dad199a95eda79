"""The library against the baseline, and that tools/dev/abi sees each kind of break."""

import re

import pytest
from programs import ROOT, output, run

ABI = ROOT / "tools/dev/abi"
FILES = {
    "include/gradwire.h": "client/include/gradwire.h",
    "include/gradwire/types.h": "common/include/gradwire/types.h",
    "gradwire.map": "client/gradwire.map",
}
BREAKS = {
    "parameter": ("grad, double weight, gw_request", "grad, float weight, gw_request", "gw_push"),
    "one_more": ("gw_barrier(gw_client *client", "gw_barrier(gw_client *client, int n", "barrier"),
    "result": ("uint64_t gw_step(", "uint32_t gw_step(", "gw_step"),
    "handle": ("gw_drop(gw_tensor *", "gw_drop(gw_client *", "gw_drop"),
    "status": ("GW_ERR_LATE = 4", "GW_ERR_LATE = 400", "GW_ERR_LATE"),
    "dtype": ("GW_F16 = 1, GW_BF16 = 2", "GW_F16 = 2, GW_BF16 = 1", "GW_F16"),
    "removed": ("gw_pull;", "", "gw_pull"),
    "released_block": ("gw_pull;", "gw_pull; gw_novelty;", "gw_novelty@GRADWIRE_0.1"),
}


def check_changed(directory, old, new, flag="-g"):
    """Checks a library of empty functions, made from the interface with `old` changed to `new`."""
    texts = {name: (ROOT / source).read_text() for name, source in FILES.items()}
    assert any(old in text for text in texts.values())
    for name, text in texts.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text.replace(old, new))
    header = (directory / "include/gradwire.h").read_text()
    functions = [*re.findall(r"(?m)^(\w[^;\n]*\bgw_\w+\([^;]*);", header), "void gw_novelty(void)"]
    bodies = "".join(f"{function} {{}}\n" for function in functions)
    (directory / "empty.c").write_text(f"#include <gradwire.h>\n{bodies}")
    link = ["-shared", "-fPIC", "-Wl,--version-script=gradwire.map,-soname,libgradwire.so.0"]
    output("cc", flag, "-w", "-Iinclude", *link, "empty.c", "-o", "empty.so", cwd=directory)
    return run(ABI, "check", directory / "empty.so")


def test_the_library_only_adds_to_the_last_release(setup):
    output(ABI, "check", setup.build / "lib/libgradwire.so")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("} GRADWIRE_0.1;", "} GRADWIRE_0.1; GRADWIRE_99 { global: gw_novelty; };"),
        ("} gw_status;", ", GW_ERR_NOVELTY = 1000 } gw_status;"),
    ],
    ids=["function", "status"],
)
def test_an_addition_passes(tmp_path, old, new):
    result = check_changed(tmp_path, old, new)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("old", "new", "named"), BREAKS.values(), ids=list(BREAKS))
def test_a_break_fails(tmp_path, old, new, named):
    result = check_changed(tmp_path, old, new)
    assert result.returncode == 1, result.stdout
    assert named in result.stdout


def test_a_library_without_types_does_not_pass(tmp_path):
    result = check_changed(tmp_path, "gw_pull;", "gw_pull;", flag="-g0")
    assert result.returncode == 1
    assert "no debug information" in result.stdout
