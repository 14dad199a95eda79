"""Noticing the start of the next forward pass of training, with no module hook.

Copies, pickles and TorchScript would find a hook on the model, and torch.compile warns of a global
one. So this uses the attribute by which Module.compile() redirects a module's calls, which they all
pass over.
"""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

_REDIRECT = "_compiled_call_impl"


class _Redirect:
    """Takes the calls of one module. A copy or a pickle of the module has None in its place."""

    def __init__(self, watch: "ForwardWatch", module: nn.Module) -> None:
        self._watch, self.module = watch, weakref.ref(module)
        self.compiled = vars(module).get(_REDIRECT)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module: Any = self.module()
        call = self.compiled or module._call_impl
        if torch.compiler.is_compiling():
            return call(*args, **kwargs)
        modules = self._watch.disarm()
        if torch.is_grad_enabled() and not torch._C._get_tracing_state():
            self._watch.callback()
            return call(*args, **kwargs)
        try:  # an evaluation, which may run on other weights, such as an average's
            return call(*args, **kwargs)
        finally:
            self._watch.arm(modules)

    def __reduce_ex__(self, protocol: object) -> tuple[type[None], tuple[()]]:
        return type(None), ()


class ForwardWatch:
    """Watches modules for their next call, and keeps none of them alive."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback = callback
        self._redirects: list[_Redirect] = []

    @property
    def is_armed(self) -> bool:
        return bool(self._redirects)

    def arm(self, modules: Iterable[nn.Module]) -> None:
        """Calls back once, just before any of these modules is called with autograd on."""
        for module in modules:
            if not isinstance(vars(module).get(_REDIRECT), _Redirect):
                self._redirects.append(redirect := _Redirect(self, module))
                vars(module)[_REDIRECT] = redirect

    def disarm(self) -> list[nn.Module]:
        """Stops watching, and returns the modules that were watched."""
        redirects, self._redirects, modules = self._redirects, [], []
        for redirect in redirects:
            if (module := redirect.module()) is None:
                continue
            modules.append(module)
            if vars(module).get(_REDIRECT) is redirect:  # unless it has been compiled meanwhile
                vars(module)[_REDIRECT] = redirect.compiled
        return modules
