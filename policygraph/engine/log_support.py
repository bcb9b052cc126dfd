"""How much of a front the log that it was learned from supports."""

import numpy as np

from policygraph.engine.front import Front
from policygraph.mdp.transition_counts import TransitionCounts


def describe_log_support(front: Front, counts: TransitionCounts) -> str:
    """Return a note on the log's coverage of state-action pairs, and on the supported policies."""
    states = np.unique(np.array(counts.state, np.intp))
    logged_count = counts.state_action_count
    pair_count = logged_count + int(counts.count_untried_actions()[states].sum())
    visit_counts = np.array(counts.visit_count if logged_count else [0])
    note = (
        f"The log covers {logged_count:,} of {pair_count:,} state-action pairs, with "
        f"{visit_counts.min():,.0f} to {visit_counts.max():,.0f} rows each."
    )
    if not front:
        return note
    supported_count = sum(policy.is_supported for policy in front)
    note += f" It supports {supported_count:,} of {len(front):,} policies"
    if supported_count < len(front):
        return f"{note}: the others often leave the logged states or rest on too few rows."
    return f"{note}."
