"""Embedding and EmbeddingBag, with their rows in a table on the servers."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Never

import torch
from torch import nn
from torch.nn import functional

from .._error import Error
from .._table import Table, checked_width
from ._autograd import uncompiled
from ._rows import rows_of
from ._rules import Settings

_FROM_OPTIMIZER = ("rule", "lr", "eps", "betas", "lr_decay", "maximize")
_TORCH_ONLY = ("num_embeddings", "max_norm", "norm_type", "scale_grad_by_freq", "sparse")
_MODES = ("sum", "mean", "max")

_anchors_wanted = ContextVar("anchors_wanted", default=False)


@contextlib.contextmanager
def anchors_in_state_dict() -> Iterator[None]:
    """Lets state_dict() list a model with tables, for a caller that knows it to lack their rows."""
    token = _anchors_wanted.set(True)
    try:
        yield
    finally:
        _anchors_wanted.reset(token)


def _check_settings(settings: Settings) -> None:
    for name in settings:
        if name in _FROM_OPTIMIZER:
            raise Error(f"an embedding gets {name} from its optimizer; set it there")
        if name in _TORCH_ONLY:
            raise Error(
                f"gradwire's embeddings have no {name}: they take any 64-bit id, have sparse "
                "gradients and rescale nothing; leave it out"
            )


def _refuse_two_sizes(module: str, mistaken: tuple[object, ...]) -> None:
    if mistaken:
        raise Error(
            "gradwire's embeddings have no num_embeddings, since they take any 64-bit id; give "
            f"only the width, as in {module}({mistaken[0]!r}), and any other argument by name"
        )


class Lookup(nn.Module):
    """Its one parameter, `anchor`, stands for the table, and gives the rows a device and type."""

    def __init__(
        self,
        embedding_dim: int,
        padding_idx: int | None,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
        settings: Settings,
    ) -> None:
        super().__init__()
        _check_settings(settings)
        if not isinstance(padding_idx, int | None) or not -(2**63) <= (padding_idx or 0) < 2**64:
            raise Error(f"padding_idx must be a 64-bit id or None, not {padding_idx!r}")
        self.embedding_dim, self.padding_idx = checked_width(embedding_dim), padding_idx
        self.settings = settings
        self.anchor = nn.Parameter(torch.zeros(1, device=device, dtype=dtype))

    @property
    def table(self) -> Table:
        """For count(), peek() and write(). The optimizer does the pushing."""
        return rows_of(self.anchor).table

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not _anchors_wanted.get():
            raise Error(
                f"state_dict() cannot hold the rows of the table '{prefix}weight', which are on "
                "the servers; save them with job.checkpoint(), from which `gradwire checkpoint "
                "export` makes a safetensors file, or take the state_dict() of a submodule that "
                "has no table"
            )
        destination[prefix + "anchor"] = self.anchor

    @uncompiled
    def prefetch(self, input: torch.Tensor, *, stale: bool = False) -> None:
        """Reads rows in the background, for a later call with the same ids.

        Between a forward pass and step(), the read follows the step's push, so it changes no
        result. With `stale` it starts at once, and the rows miss that step.
        """
        rows = rows_of(self.anchor)
        rows.prefetches.add(self._without_padding(input)[0], stale, rows.in_step)

    def _without_padding(self, input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """A flat copy of the ids in host memory, and which of them it has, if not all."""
        types = (torch.int64, torch.int32, torch.uint64, torch.uint32)
        if not isinstance(input, torch.Tensor) or input.dtype not in types or input.is_nested:
            kind = getattr(input, "dtype", type(input).__name__)
            raise Error(f"ids must be a plain tensor of 64-bit or 32-bit integers, not {kind}")
        ids = input.reshape(-1).to("cpu", torch.int64, copy=True)
        if self.padding_idx is None:
            return ids, None
        kept = ids != (self.padding_idx + 2**63) % 2**64 - 2**63
        return ids[kept], kept

    def _look_up(self, input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The rows. With padding, row 0 is zeros, and the second tensor has each id's row."""
        ids, kept = self._without_padding(input)
        rows = rows_of(self.anchor).look_up(ids, self.training)
        if kept is None:
            return rows, None
        places = (kept.cumsum(0) * kept).to(rows.device)
        return functional.pad(rows, (0, 0, 1, 0)), places.view(input.shape)

    def extra_repr(self) -> str:
        padding = {} if self.padding_idx is None else {"padding_idx": self.padding_idx}
        named = (f"{name}={value!r}" for name, value in (padding | self.settings).items())
        return ", ".join([str(self.embedding_dim), *named])


class Embedding(Lookup):
    """As torch.nn.Embedding(sparse=True), for any 64-bit id. `settings` are the table's."""

    __module__ = "gradwire.torch"

    def __init__(
        self,
        embedding_dim: int,
        *mistaken: Never,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **settings: object,
    ) -> None:
        _refuse_two_sizes("Embedding", mistaken)
        super().__init__(embedding_dim, padding_idx, device, dtype, settings)

    @uncompiled
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows, places = self._look_up(input)
        if places is None:
            return rows.view(*input.shape, self.embedding_dim)
        return functional.embedding(places, rows, padding_idx=0)


class EmbeddingBag(Lookup):
    """As torch.nn.EmbeddingBag(sparse=True), for any 64-bit id. `settings` are the table's."""

    __module__ = "gradwire.torch"

    def __init__(
        self,
        embedding_dim: int,
        *mistaken: Never,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **settings: object,
    ) -> None:
        _refuse_two_sizes("EmbeddingBag", mistaken)
        if mode not in _MODES:
            raise Error(f"a bag's mode must be 'sum', 'mean' or 'max', not {mode!r}")
        super().__init__(embedding_dim, padding_idx, device, dtype, settings)
        self.mode, self.include_last_offset = mode, include_last_offset

    @uncompiled
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        rows, places = self._look_up(input)
        padding = None if places is None else 0
        if places is None:
            places = torch.arange(len(rows), device=rows.device).view(input.shape)
        return functional.embedding_bag(
            places,
            rows,
            None if offsets is None else offsets.to(rows.device),
            mode=self.mode,
            per_sample_weights=None if per_sample_weights is None else per_sample_weights.to(rows),
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


def table_modules(model: nn.Module) -> dict[torch.Tensor, Lookup]:
    """By anchor. Of modules that share one, the first declares the table."""
    found: dict[torch.Tensor, Lookup] = {}
    for module in model.modules():
        if isinstance(module, Lookup):
            first = found.setdefault(module.anchor, module)
            if first.embedding_dim != module.embedding_dim:
                raise Error("embeddings that share an anchor must have the same embedding_dim")
    return found
