"""torch's optimizers and parameter groups, as the servers' rules and settings."""

from typing import Any, TypeAlias

from torch import optim

from .._error import Error

Group: TypeAlias = dict[str, Any]
Settings: TypeAlias = dict[str, object]

USE_DDP_HOOK = "use DistributedDataParallel with gradwire.torch.ddp_hook"

_RULES: dict[type[optim.Optimizer], str] = {
    optim.AdamW: "adamw",
    optim.Adam: "adam",
    optim.SparseAdam: "adam",
    optim.SGD: "sgd",
    optim.Adagrad: "adagrad",
}
_NUMBERS = {
    "sgd": ("lr", "weight_decay", "momentum", "dampening"),
    "adam": ("lr", "weight_decay", "eps"),
    "adamw": ("lr", "weight_decay", "eps"),
    "adagrad": ("lr", "weight_decay", "eps", "lr_decay"),
}


def rule_of(optimizer: optim.Optimizer) -> str:
    kind = type(optimizer)
    base = next((base for base in _RULES if issubclass(kind, base)), None)
    if base is None:
        raise Error(
            f"the servers run SGD, Adam, AdamW and Adagrad, not {kind.__name__}; {USE_DDP_HOOK}"
        )
    # torch itself rewraps step() in each class that it makes an instance of.
    if _unwrapped(kind.step) is not _unwrapped(base.step):
        raise Error(
            f"{kind.__name__} overrides {base.__name__}.step(), which the servers cannot follow; "
            f"{USE_DDP_HOOK}"
        )
    return _RULES[base]


def _unwrapped(step: Any) -> Any:
    while getattr(step, "hooked", False) and hasattr(step, "__wrapped__"):
        step = step.__wrapped__
    return step


def fixed_settings(rule: str, group: Group, defaults: Group) -> Settings:
    """What a tensor is declared with."""
    if group.get("differentiable"):
        raise Error("differentiable=True needs a local optimizer; autograd cannot reach servers")
    if rule == "sgd":
        # This only makes the buffer, since a scheduler may turn momentum on later.
        return {"rule": rule, "momentum": 0.9}
    if rule == "adagrad":
        return {"rule": rule, "initial_accumulator_value": defaults["initial_accumulator_value"]}
    decoupled = rule == "adamw" or group.get("decoupled_weight_decay")
    return {"rule": "adamw" if decoupled else "adam", "amsgrad": bool(group.get("amsgrad"))}


def hyperparameters(rule: str, group: Group) -> Settings:
    """What may change in any step."""
    settings: Settings = {name: float(group[name]) for name in _NUMBERS[rule] if name in group}
    settings["maximize"] = bool(group["maximize"])
    if rule == "sgd":
        settings["nesterov"] = bool(group["nesterov"] and group["momentum"])
    elif rule != "adagrad":
        settings["betas"] = tuple(map(float, group["betas"]))
    return settings


def state_names(fixed: Settings) -> tuple[str, ...]:
    """The arrays that the servers keep for a tensor that was declared so."""
    if fixed["rule"] == "sgd":
        return ("momentum_buffer",)
    if fixed["rule"] == "adagrad":
        return ("sum",)
    return ("exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if fixed["amsgrad"] else []))
