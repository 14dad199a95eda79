"""Looking at the optimizer that a script wraps: where it can run, and what its groups hold."""

from itertools import pairwise

import torch
from torch import nn, optim

from .._error import Error
from ._anchor import check_settings, table_name
from ._embedding import table_modules
from ._model import check_model_and_job, check_parameter, parameter_names
from ._replica import GroupMember
from ._rules import Rule, rule_of


def check_arguments(optimizer: object, model: object, job: object, prefix: object) -> None:
    if isinstance(optimizer, nn.Module):
        raise Error("the optimizer comes first: DistributedOptimizer(optimizer, model)")
    if isinstance(optimizer, type):
        name = optimizer.__name__
        raise Error(f"{name} is a class; pass an optimizer, such as {name}(model.parameters())")
    if not isinstance(optimizer, optim.Optimizer):
        raise Error(
            f"the optimizer must be a torch.optim.Optimizer, not {type(optimizer).__name__}"
        )
    check_model_and_job(model, job)
    if not isinstance(prefix, str | None):
        raise Error(f"prefix must be a str, not {type(prefix).__name__}")


def without_wrappers(model: nn.Module) -> nn.Module:
    """The model inside torch.compile and DistributedDataParallel."""
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return without_wrappers(model.module)
    compiled = model._modules.get("_orig_mod")
    return model if compiled is None else without_wrappers(compiled)


def _span(value: torch.Tensor) -> tuple[str, int, int]:
    last = sum((size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True))
    return str(value.device), value.data_ptr(), value.data_ptr() + (last + 1) * value.itemsize


def _overlapping(values: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor] | None:
    spans = {value: _span(value) for value in values if value.numel()}
    for one, other in pairwise(sorted(spans, key=spans.__getitem__)):
        if spans[one][0] == spans[other][0] and spans[other][1] < spans[one][2]:
            return one, other
    return None


def _named(optimizer: optim.Optimizer, model: nn.Module) -> list[dict[torch.Tensor, str]]:
    """Each group's parameters, with their names."""
    names, groups = parameter_names(model), []
    for index, group in enumerate(optimizer.param_groups):
        values = enumerate(dict.fromkeys(group["params"]))
        groups.append({v: names.get(v, f"param_groups.{index}.{place}") for place, v in values})
        for value, name in groups[-1].items():
            check_parameter(name, value)
    return groups


def place_optimizer(optimizer: optim.Optimizer, model: nn.Module) -> tuple[Rule | None, str]:
    """The optimizer's rule if it can run on the servers, and a sentence on where it runs."""
    names = {value: name for group in _named(optimizer, model) for value, name in group.items()}
    rule, kind, tables = rule_of(optimizer), type(optimizer).__name__, table_modules(model)
    dense = [value for value in names if value not in tables]
    if isinstance(rule, Rule) and isinstance(optimizer, optim.SparseAdam) and dense:
        rule = f"the servers run it only for tables, and it has '{names[dense[0]]}'"
    if isinstance(rule, Rule) and (pair := _overlapping(dense)):
        rule = f"'{names[pair[0]]}' and '{names[pair[1]]}' share memory"
    if isinstance(rule, Rule):
        return rule, f"{kind} runs on the servers, as rule={rule.name}"
    for anchor in (value for value in names if value in tables):
        raise Error(
            f"'{table_name(names[anchor])}' is a table, whose optimizer must run on the servers, "
            f"and this {kind} cannot, since {rule}; give the table an optimizer of its own"
        )
    return None, f"{kind} runs on the trainers, since {rule}"


def members_of(
    optimizer: optim.Optimizer, rule: Rule | None, index: int, model: nn.Module
) -> list[GroupMember]:
    group, tables = optimizer.param_groups[index], table_modules(model)
    named = _named(optimizer, model)[index]
    members = [GroupMember(name, value, tables.get(value)) for value, name in named.items()]
    for member in members:
        if rule and member.table is not None:
            settings = rule.fixed(group, optimizer.defaults) | rule.tunable(group)
            check_settings(table_name(member.name), settings)
    return members
