"""Lion, from Chen et al. 2023, "Symbolic Discovery of Optimization Algorithms"."""

from collections.abc import Callable, Iterable
from typing import Any, overload

import torch
from torch import optim


class Lion(optim.Optimizer):
    """Moves each element by `lr`, against the sign of a blend of its gradient and its momentum.

    The weight decay is decoupled, as in AdamW. It is an ordinary optimizer, and runs on the
    servers once a DistributedOptimizer wraps it.
    """

    __module__ = "gradwire.torch"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        maximize: bool = False,
    ) -> None:
        for name, number in (("lr", lr), ("weight_decay", weight_decay)):
            if not number >= 0:
                raise ValueError(f"{name} must be at least 0, not {number}")
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers, each at least 0 and below 1, not {betas}")
        defaults = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, defaults)

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for value in group["params"]:
                    if value.grad is not None:
                        self._update(value, value.grad, group)
        return loss

    def _update(self, value: torch.Tensor, grad: torch.Tensor, group: dict[str, Any]) -> None:
        if grad.is_sparse or grad.is_complex():
            raise RuntimeError("Lion takes only dense, real gradients")
        state, (beta1, beta2) = self.state[value], group["betas"]
        if not state:
            state["exp_avg"] = torch.zeros_like(value)
        grad, average = -grad if group["maximize"] else grad, state["exp_avg"]
        # Each product is rounded before its sum, as on the servers: a fused multiply-add could
        # flip the sign of a blend that is close to zero, and so move an element by 2 * lr.
        direction = (average * beta1).add_(grad * (1 - beta1)).sign_()
        value.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction.mul_(group["lr"]))
        average.mul_(beta2).add_(grad * (1 - beta2))
