"""An anchor: the dummy parameter that represents a table in a model and in an optimizer.

It is one number, which stays zero. Its gradient marks that rows have one, and is NaN if theirs is
not finite. The servers stage that like any other, so all ranks agree on a step before rows leave.
"""

import torch

from .._error import Error
from .._job import Job
from .._table import Table
from ._parameter import Parameter
from ._rules import Settings

_DENSE_ONLY = ("weight_decay", "momentum", "amsgrad")
_OF_MOMENTUM = ("dampening", "nesterov")


def table_name(anchor: str) -> str:
    """The table's name: its anchor's, ending in `weight` as in torch.nn.Embedding."""
    return anchor.removesuffix("anchor") + "weight"


def check_settings(name: str, settings: Settings) -> None:
    for setting in _DENSE_ONLY:
        if settings.get(setting):
            raise Error(
                f"'{name}' is a table, whose rows cannot have {setting}; put it in a parameter "
                "group or an optimizer without that"
            )


def for_table(settings: Settings) -> Settings:
    kept = {key: item for key, item in settings.items() if key not in _DENSE_ONLY + _OF_MOMENTUM}
    return kept | ({"rule": "adam"} if kept.get("rule") == "adamw" else {})


class Anchor(Parameter):
    def __init__(
        self, job: Job, name: str, value: torch.Tensor, table: Table, nonfinite: str
    ) -> None:
        super().__init__(job, name, value, {"rule": "sgd", "lr": 0}, nonfinite)
        self.table, self.name = table, table.name

    def tune(self, changed: Settings, spelled: bytes) -> None:
        check_settings(self.name, changed)
        self.table.set(**for_table(changed))
