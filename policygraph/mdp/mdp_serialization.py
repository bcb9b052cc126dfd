"""An estimated `TabularMDP` as the arrays of a checkpoint. See docs/files.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policygraph.mdp.tabular_mdp import TabularMDP

# Each key in the file, and the attribute that holds its column.
_COLUMNS = {
    "pair_state": "state",
    "pair_action": "action",
    "outcome_count": "outcome_count",
    "visit_count": "visit_count",
    "next_state": "next_state",
    "terminated": "terminated",
    "probability": "probability",
    "reward": "reward",
    "variance": "variance",
}


def dump_mdp(mdp: TabularMDP, prefix: str) -> dict[str, NDArray[Any]]:
    """Return the columns of `mdp`, which has no ambiguous outcome, under `prefix/`."""
    return {f"{prefix}/{key}": getattr(mdp, name) for key, name in _COLUMNS.items()}


def restore_mdp(arrays: Mapping[str, NDArray[Any]], prefix: str, state_count: int) -> TabularMDP:
    """Invert `dump_mdp`."""
    columns = {name: arrays[f"{prefix}/{key}"] for key, name in _COLUMNS.items()}
    return TabularMDP(
        state_count=state_count,
        ambiguous_termination=np.zeros_like(columns["terminated"]),
        **columns,
    )
