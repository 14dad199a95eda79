"""Training PyTorch models on gradwire's servers.

optimizer = gradwire.torch.DistributedOptimizer(torch.optim.AdamW(model.parameters()), model)
"""

from ._ddp import ddp_hook
from ._embedding import Embedding, EmbeddingBag
from ._export import load_export
from ._lion import Lion
from ._optimizer import DistributedOptimizer
from ._site import Site

__all__ = [
    "DistributedOptimizer",
    "Embedding",
    "EmbeddingBag",
    "Lion",
    "Site",
    "ddp_hook",
    "load_export",
]
