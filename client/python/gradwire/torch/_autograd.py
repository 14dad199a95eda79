"""Running inside autograd. The end of a pass has no public hook; DDP and FSDP use these calls."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch.utils.hooks import RemovableHandle

_engine: Any = torch.autograd.Variable._execution_engine

backward_id: Callable[[], int] = torch._C._current_graph_task_id  # -1 outside of one


_Function = TypeVar("_Function", bound=Callable[..., Any])


def uncompiled(function: _Function) -> _Function:
    """Keeps torch.compile out of a function, even if the script compiles its whole step."""
    disable: Any = torch.compiler.disable
    return cast(_Function, disable(function))


class Accumulation:
    """Calls back just before and after autograd adds to a parameter's gradient.

    The second call comes where DistributedDataParallel takes a gradient: after the script's own
    hooks. The parameter does not keep this object alive, and the calls end with it.
    """

    def __init__(self, value: Any, before: Callable[[], None], after: Callable[[], None]) -> None:
        self._before, self._after = before, after
        self._hooks: list[RemovableHandle] = []
        trained = value.requires_grad
        value.requires_grad_(True)  # torch hooks no frozen tensor, but keeps hooks through a freeze
        self._attach(torch.autograd.graph.get_gradient_edge(value).node)
        self._hooks.append(
            value.register_post_accumulate_grad_hook(partial(_follow_node, weakref.ref(self)))
        )
        value.requires_grad_(trained)

    def _attach(self, node: Any) -> None:
        self._node, this = node, weakref.ref(self)
        self._hooks.append(node.register_prehook(partial(_call_before, this)))
        self._hooks.append(node.register_hook(partial(_call_after, this)))

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()


@uncompiled
def _call_before(this: "weakref.ref[Accumulation]", *_: object) -> None:
    if accumulation := this():
        accumulation._before()


@uncompiled
def _call_after(this: "weakref.ref[Accumulation]", *_: object) -> None:
    if accumulation := this():
        accumulation._after()


@uncompiled
def _follow_node(this: "weakref.ref[Accumulation]", _: torch.Tensor) -> None:
    """Moves the hooks to a parameter's new autograd node, which any cast or move gives it."""
    node = torch._C._current_autograd_node()
    if (accumulation := this()) and node is not None and node is not accumulation._node:
        accumulation._before()
        accumulation._after()
        after_backward(partial(accumulation._attach, node))


def has_other_hooks(value: Any) -> bool:
    """Whether anything but an Accumulation is called once autograd has added to its gradient."""
    hooks = (value._post_accumulate_grad_hooks or {}).values()
    return any(getattr(hook, "func", None) is not _follow_node for hook in hooks)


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


def weakly(method: Callable[..., Any], *first: object) -> Callable[..., Any]:
    """A bound method that does not keep its object alive, and does nothing once that is gone."""
    reference = weakref.WeakMethod(method)
    return lambda *rest: bound(*first, *rest) if (bound := reference()) else None
