"""Which models can train on the servers, and what their tensors are called there."""

import weakref
from collections.abc import Callable

import torch
from torch import nn

from .._error import Error
from .._job import Job

DTYPES = (torch.float32, torch.float16, torch.bfloat16)

_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module")
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def alive(reference: "weakref.ref[nn.Module]") -> nn.Module:
    """The model behind a weak reference, which is all that the objects that it owns have."""
    model = reference()
    assert model is not None
    return model


def check_model_and_job(model: object, job: object) -> None:
    if not isinstance(model, nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(job, Job | None):
        raise Error(f"job must be what gradwire.connect() returns, not {type(job).__name__}")


def check_belonging(values: set[torch.Tensor], model: nn.Module) -> None:
    trained = [value for value in model.parameters() if value.requires_grad]
    if trained and values.isdisjoint(model.parameters()):
        raise Error("the optimizer has none of the model's parameters; pass its own model")


def check_parameter(name: str, value: torch.Tensor) -> None:
    if nn.parameter.is_lazy(value) or value.is_meta:
        raise Error(f"'{name}' has no values yet; materialize the model before you wrap it")
    if type(value.data) is not torch.Tensor or value.layout != torch.strided:
        raise Error(f"'{name}' is sparse, sharded or quantized; the servers take plain tensors")
    if value.dtype not in DTYPES:
        raise Error(f"'{name}' is {value.dtype}; the servers take float32, float16 and bfloat16")


def is_wrapped_child(module: nn.Module, key: str) -> bool:
    """Whether `module` only wraps its child `key`, which then adds nothing to names."""
    return key in _WRAPPERS or (key == "module" and isinstance(module, _PARALLEL))


def plain_names(model: nn.Module) -> Callable[[str], str]:
    """Turns a name in the model into the one that it would have with no wrappers."""
    wrappers = {
        f"{path}.module".lstrip(".")
        for path, module in model.named_modules()
        if isinstance(module, _PARALLEL)
    }

    def plain(name: str) -> str:
        parts = name.split(".")
        return ".".join(
            part
            for i, part in enumerate(parts, 1)
            if part not in _WRAPPERS and ".".join(parts[:i]) not in wrappers
        )

    return plain


def parameter_names(model: nn.Module) -> dict[torch.Tensor, str]:
    """Each parameter's name in the model without wrappers. A tied one has its first name."""
    plain = plain_names(model)
    return {value: plain(name) for name, value in model.named_parameters()}
