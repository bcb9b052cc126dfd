"""Hand-built transition counts."""

from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.transition_counts import TransitionCounts


def make_counts(transitions, action_count=2):
    """Return counts that start in state 0, from rows (state, action, next state, visits).

    Every reward is (-1, 0), and no transition terminates.
    """
    index = StateActionIndex(objectives=["a", "b"])
    for action in range(action_count):
        index.add_action(action)
    counts = TransitionCounts(index)
    for state in range(1 + max((max(row[0], row[2]) for row in transitions), default=0)):
        counts.add_state(state)
    counts.record_start(0)
    for state, action, next_state, visits in transitions:
        counts.record_transition(state, action, [-1.0, 0.0], next_state, False, weight=visits)
    return counts
