"""The experiments of both papers, built on `sweep`."""

from policygraph.reproduce.ablations import ablations
from policygraph.reproduce.whirlpool import whirlpool

__all__ = ["ablations", "whirlpool"]
