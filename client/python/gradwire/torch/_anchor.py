"""The parameter that stands for a table in a model and in an optimizer.

It is one number, which stays zero. Its gradient marks that rows have one, and is NaN if theirs is
not finite. The servers stage that like any other, so all ranks agree on a step before rows leave.
"""

from typing import TYPE_CHECKING

from .._error import Error
from .._job import Job
from ._parameter import Parameter, State
from ._rules import Settings

if TYPE_CHECKING:
    from ._embedding import Lookup

_DENSE_ONLY = ("weight_decay", "momentum", "amsgrad")
_OF_MOMENTUM = ("dampening", "nesterov")


def table_name(anchor: str) -> str:
    """What torch's own module would call the rows."""
    return anchor.removesuffix("anchor") + "weight"


def check_settings(name: str, settings: Settings) -> None:
    for setting in _DENSE_ONLY:
        if settings.get(setting):
            raise Error(
                f"'{name}' is a table, whose rows cannot have {setting}; put it in a parameter "
                "group or an optimizer without that"
            )


def _for_table(settings: Settings) -> Settings:
    kept = {key: item for key, item in settings.items() if key not in _DENSE_ONLY + _OF_MOMENTUM}
    return kept | ({"rule": "adam"} if kept.get("rule") == "adamw" else {})


class Anchor(Parameter):
    def __init__(
        self,
        job: Job,
        prefix: str,
        name: str,
        module: "Lookup",
        fixed: Settings,
        stem: str,
        nonfinite: str,
    ) -> None:
        settings = _for_table(fixed) | module.settings
        self.table = job.declare_table(prefix + table_name(name), module.embedding_dim, **settings)
        still: Settings = {"rule": "sgd", "lr": 0}
        super().__init__(job, f"{stem}.anchor.{name}", module.anchor, still, nonfinite)
        self.name = self.table.name

    def tune(self, news: Settings, spelled: bytes) -> None:
        check_settings(self.name, news)
        self.table.set(**_for_table(news))

    def check_state(self, state: State) -> None:
        """Adagrad makes state for the anchor, which means nothing."""

    def write_state(self, state: State) -> None:
        pass
