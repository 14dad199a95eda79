"""What the optimizers of one model share."""

import weakref
from collections.abc import Collection

import torch
from torch import nn

from .._error import Error
from .._job import Job
from .._tensor import Tensor
from ._autograd import weakly
from ._model import parameter_names
from ._model_state import ModelState
from ._parameter import Parameter
from ._passes import Passes, Process
from ._unowned import UnownedParameters


def stem_of(number: int) -> str:
    """The prefix of the names of an optimizer's bookkeeping, which an export leaves out."""
    return f".gradwire.{number}"


def scratch_stem_of(number: int) -> str:
    """As stem_of(), for the names that checkpoints leave out too."""
    return f".gradwire.scratch.{number}"


class WrappedModel:
    """There is one for each model, which it does not keep alive."""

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
        self.unowned = UnownedParameters(job, scratch_stem_of(number), self.remotes)
        self.passes = Passes(model, self.unowned, process)
        self._stepped: set[int] = set()

    def watch_unowned(self, owned: Collection[torch.Tensor], has_means: bool) -> None:
        if (model := self.model()) is not None:
            self.unowned.watch(model, owned, weakly(self.passes.begin) if has_means else None)

    def begins_iteration(self, optimizer: int) -> bool:
        """Whether this optimizer is the first of the model's to step, and so moves the buffers."""
        begins = not self._stepped or optimizer in self._stepped
        self._stepped = {optimizer} if begins else self._stepped | {optimizer}
        return begins

    def entry_points(self) -> list[nn.Module]:
        """Modules of which a forward pass calls one before it changes any buffer."""
        if (model := self.model()) is None:
            return []
        owners = (module for each in self.state.buffer_owners if (module := each()) is not None)
        return [*self.passes.wrappers.around(model), model, *owners]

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
