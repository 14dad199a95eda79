"""What the optimizers of one model share."""

import weakref
from collections.abc import Callable, Collection
from functools import partial

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.hooks import RemovableHandle

from .._error import Error
from .._job import Job
from .._tensor import Tensor
from ._autograd import weakly
from ._model import parameter_names
from ._model_state import ModelState
from ._parameter import Parameter
from ._passes import Passes, Process
from ._strays import Strays


def stem_of(number: int) -> str:
    """Begins the names of an optimizer's bookkeeping, which an export leaves out."""
    return f".gradwire.{number}"


def scratch_stem_of(number: int) -> str:
    """The same, for what checkpoints leave out too."""
    return f".gradwire.scratch.{number}"


def _if_eager(call: Callable[[nn.Module], None], module: nn.Module, _: object) -> None:
    if not torch.compiler.is_compiling():
        call(module)


class Wrapped:
    """It does not keep the model alive."""

    _hook: RemovableHandle | None = None

    def __init__(
        self,
        job: Job,
        model: nn.Module,
        prefix: str,
        number: int,
        owned: set[torch.Tensor],
        broadcast_buffers: bool,
        process: Process,
    ) -> None:
        self.model, self.prefix = weakref.ref(model), prefix
        self.remotes: list[Tensor] = []
        self.state = ModelState(job, model, prefix, stem_of(number), owned, broadcast_buffers)
        self.strays = Strays(job, scratch_stem_of(number), self.remotes)
        self.passes = Passes(model, self.strays, process)
        self._stepped: set[int] = set()

    def watch_strays(self, owned: Collection[torch.Tensor], has_means: bool) -> None:
        if (model := self.model()) is not None:
            self.strays.watch(model, owned, weakly(self.passes.begin) if has_means else None)

    def begins_iteration(self, optimizer: int) -> bool:
        """Called in each step. Of several optimizers, the first to step moves the buffers."""
        begins = not self._stepped or optimizer in self._stepped
        self._stepped = {optimizer} if begins else self._stepped | {optimizer}
        return begins

    def save_before_next_forward(self) -> None:
        """For a checkpoint that is due, so that it has what the script does to buffers until then.

        The hook is not on the model, where copies, pickles and TorchScript would find it.
        """
        model = self.model()
        if model is not None and not self._hook and next(model.buffers(), None) is not None:
            self._hook = register_module_forward_pre_hook(partial(_if_eager, weakly(self._save)))

    def _save(self, module: nn.Module) -> None:
        """An evaluation may run on other weights, such as an average's, so only training counts."""
        if torch.is_grad_enabled() and self.model() in (module, module._modules.get("_orig_mod")):
            self.unhook_save()
            self.state.save()

    def unhook_save(self) -> None:
        hook, self._hook = self._hook, None
        if hook:
            hook.remove()

    def __del__(self) -> None:
        self.unhook_save()

    def check_connected(self, parameters: list[Parameter]) -> None:
        model = self.model()
        if model is None or any(parameter.value.grad is not None for parameter in parameters):
            return
        values = {parameter.name: parameter.value for parameter in parameters}
        for value, name in parameter_names(model).items():
            if values.get(self.prefix + name, value) is not value:
                raise Error(
                    f"the model's '{name}' is no longer the tensor that the optimizer has; load "
                    "without assign=True, or make and wrap the optimizer afterwards"
                )
