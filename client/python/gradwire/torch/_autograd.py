"""Running inside autograd. The end of a pass has no public hook; DDP and FSDP use these calls."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch.utils.hooks import RemovableHandle

_engine: Any = torch.autograd.Variable._execution_engine

backward_id: Callable[[], int] = torch._C._current_graph_task_id  # -1 outside of one


_Function = TypeVar("_Function", bound=Callable[..., Any])


def uncompiled(function: _Function) -> _Function:
    """Keeps torch.compile out of it, when the script has compiled its whole training step."""
    disable: Any = torch.compiler.disable
    return cast(_Function, disable(function))


def hook_around_adding(
    value: Any, before: Callable[[torch.Tensor], None], after: Callable[[torch.Tensor], None]
) -> list[RemovableHandle]:
    """Calls these when autograd adds to a parameter's gradient."""
    trained = value.requires_grad
    value.requires_grad_(True)  # torch hooks no frozen tensor, but keeps hooks through a freeze
    hooks = [value.register_hook(before), value.register_post_accumulate_grad_hook(after)]
    value.requires_grad_(trained)
    return hooks


def after_backward(callback: Callable[[], None]) -> None:
    """Calls back just before the script's backward() returns."""
    _engine.queue_callback(partial(_climb, callback))


@uncompiled
def _climb(callback: Callable[[], None]) -> None:
    node = torch._C._current_autograd_node()
    if node is None:
        callback()
        return

    # This pass ran inside a node of another, as in reentrant checkpointing.
    def leave(*_: object) -> None:
        hook.remove()
        after_backward(callback)

    hook = node.register_hook(uncompiled(leave))
