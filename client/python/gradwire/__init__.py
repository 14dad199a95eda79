"""The trainer's interface to gradwire, an RDMA-native parameter server.

with gradwire.connect() as job:
    w = job.declare("w", values, rule="adam", lr=1e-3)
    w.exchange(grad, out=values)
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._error import Error, explain_import_failure

try:
    from ._native import Request
    from ._native import version as __version__
except ImportError as error:
    raise explain_import_failure(error) from error

from ._job import Job, connect
from ._rounds import Round
from ._table import Table
from ._tensor import Tensor

del explain_import_failure

__all__ = ["Error", "Job", "Request", "Round", "Table", "Tensor", "__version__", "connect"]

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """`gradwire.torch` works after `import gradwire`, which does not itself import torch."""
        if name == "torch":
            return _import_module("gradwire.torch")
        raise AttributeError(f"module 'gradwire' has no attribute {name!r}")
