"""The package's failures."""

# For each library: its Debian package, and its Fedora package.
_PACKAGES = {
    "libibverbs": ("libibverbs1 ibverbs-providers", "libibverbs"),
    "librdmacm": ("librdmacm1", "librdmacm"),
    "libssl": ("libssl3", "openssl-libs"),
    "libcrypto": ("libssl3", "openssl-libs"),
}


class Error(RuntimeError):
    """A failed call. `status` is the name of the C constant, such as "GW_ERR_NONFINITE"."""

    __module__ = "gradwire"

    def __init__(self, message: str, status: str = "GW_ERR_INVALID") -> None:
        super().__init__(message)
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
