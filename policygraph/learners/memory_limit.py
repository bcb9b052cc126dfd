"""Stopping a tabular learner before its model exceeds `Settings.memory_limit`."""

import sys
import warnings
from collections.abc import Hashable

from policygraph.errors import MemoryLimitWarning
from policygraph.mdp.transition_counts import TransitionCounts

# Empirical memory costs on CPython, including the arrays that reading a front builds.
_BYTES_PER_STATE = 550
_BYTES_PER_OUTCOME = 130
_BYTES_PER_REWARD_COMPONENT = 48
_BYTES_PER_STOCHASTIC_STATE_ACTION = 300


def count_affordable_steps(counts: TransitionCounts, memory_limit: float, step_count: int) -> int:
    """Return the steps that fit if each adds a state, or warn and return 0 at `memory_limit`.

    Args:
        counts: The model.
        memory_limit: The bytes for the model and for solving it.
        step_count: The steps taken so far, for the warning.
    """
    used_bytes = _estimate_memory_use(counts)
    # The other half of the limit is reserved for solving.
    free_bytes = memory_limit / 2 - used_bytes
    if free_bytes <= 0:
        warnings.warn(
            f"Learning stopped after {step_count:,} steps and {counts.state_count:,} states, at "
            f"the memory limit of {memory_limit / 2**20:,.4g} MiB. The front is usable. To "
            "continue, raise Settings(memory_limit=...), or aggregate states with abstraction=.",
            MemoryLimitWarning,
            stacklevel=4,
        )
        return 0
    bytes_per_state = used_bytes / max(counts.state_count, 1)
    return int(free_bytes / (bytes_per_state + 1)) + 1


def _estimate_memory_use(counts: TransitionCounts) -> int:
    """Return the bytes of `counts`, including state keys and the arrays that a read builds."""
    keys = counts.state_action_index.states.keys
    objective_count = len(counts.state_action_index.objectives)
    bytes_per_state = _BYTES_PER_STATE + (_estimate_key_bytes(keys[-1]) if keys else 0)
    bytes_per_outcome = _BYTES_PER_OUTCOME + _BYTES_PER_REWARD_COMPONENT * objective_count
    return (
        len(keys) * bytes_per_state
        + len(counts.next_state) * bytes_per_outcome
        + len(counts.outcomes_by_state_action) * _BYTES_PER_STOCHASTIC_STATE_ACTION
        + counts.samples.nbytes
        + counts.truncations.nbytes
    )


def _estimate_key_bytes(key: Hashable) -> int:
    if isinstance(key, tuple):
        return sys.getsizeof(key) + sum(map(_estimate_key_bytes, key))
    is_cached_integer = isinstance(key, int) and abs(key) < 256
    return 0 if is_cached_integer else sys.getsizeof(key)
