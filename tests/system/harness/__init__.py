"""Starts real gradwire processes for a test, watches them and cleans up after them."""

from .job import Cluster, Job, Setup, free_port
from .process import Process, assert_mentions, eventually

__all__ = ["Cluster", "Job", "Process", "Setup", "assert_mentions", "eventually", "free_port"]
