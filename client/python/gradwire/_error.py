"""The package's failures."""

import re

# For each library: its Debian package, and its Fedora package.
_PACKAGES = {
    "libibverbs": ("libibverbs1 ibverbs-providers", "libibverbs"),
    "librdmacm": ("librdmacm1", "librdmacm"),
    "libssl": ("libssl3", "openssl-libs"),
    "libcrypto": ("libssl3", "openssl-libs"),
}

# The library's messages name its C functions. A quoted word is the user's, such as a tensor's name.
_C_NAME = re.compile(r"(?<![\w'/.])gw_([a-z_]+)\b(?!['/])(?:\(\))?")
_CALLS = (
    "abort all_reduce alloc apply attach barrier checkpoint close connect declare discard drop "
    "exchange get pull push read_state register set set_stream stage unregister wait write_state"
)
_PYTHON_NAMES = {name: f"{name}()" for name in _CALLS.split()} | {
    "attached": "attached",
    "checkpoint_start": "checkpoint()",
    "declare_table": "declare_table()",
    **{f"{call}_rows": f"{call}()" for call in ("count", "peek", "pull", "push", "write")},
    "grad_norm": "grad_norm",
    "init": "declare()",
    "round": "round",
    "round_sites": "last_round()",
}

# What a terminal would obey in a name or a path, and the surrogates for bytes that are not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _printable(message: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], message)


def _in_python_terms(message: str) -> str:
    return _C_NAME.sub(lambda found: _PYTHON_NAMES.get(found[1], found[0]), message)


class Error(RuntimeError):
    """A failed call. `status` is the name of the C constant, such as "GW_ERR_NONFINITE"."""

    __module__ = "gradwire"

    def __init__(self, message: str, status: str = "GW_ERR_INVALID") -> None:
        super().__init__(_printable(_in_python_terms(str(message))))
        self.status = status


def explain_import_failure(error: ImportError) -> ImportError:
    for library, (debian, fedora) in _PACKAGES.items():
        if library in str(error):
            return ImportError(
                f"gradwire needs the system's {library}, even with no RDMA device ({error}); get "
                f"it with `sudo apt-get install {debian}` or `sudo dnf install {fedora}`"
            )
    return ImportError(
        f"gradwire's compiled part does not load ({error}); build it for this host with "
        "`pip install .` in the root of its source tree"
    )
