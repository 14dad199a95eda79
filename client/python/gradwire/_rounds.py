"""The report of a federated round."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Round:
    """A round that has closed."""

    __module__ = "gradwire"

    number: int
    """From 0."""

    sites: Mapping[int, float]
    """The weight of each rank that counted."""

    counted: bool
    """Whether this site did."""
