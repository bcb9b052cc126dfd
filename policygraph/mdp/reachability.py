"""Qualitative analysis of an MDP: end components, attractors and almost-sure reachability.

Reference: Baier and Katoen (2008), "Principles of Model Checking", section 10.6.
"""

import numpy as np

from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import BoolArray, IntArray, RaggedArray, sort_unique


def build_transition_graph(mdp: TabularMDP, allowed_mask: BoolArray | None = None) -> MarkovChain:
    """Return the union of the transitions of all allowed pairs, for reachability queries."""
    outcome_mask = mdp.is_nonterminal
    if allowed_mask is not None:
        outcome_mask = outcome_mask & allowed_mask[mdp.state_action]
    outcomes = np.flatnonzero(outcome_mask)
    source = mdp.state[mdp.state_action[outcomes]]
    return MarkovChain(mdp.state_count, source, mdp.next_state[outcomes], mdp.probability[outcomes])


def find_end_components(
    mdp: TabularMDP, allowed_mask: BoolArray | None = None
) -> tuple[IntArray, BoolArray]:
    """Find the maximal end components: the sets of states that a policy can visit forever.

    Args:
        mdp: The model.
        allowed_mask: The state-action pairs that the policy may take; by default all.

    Returns:
        labels: The component of each state, or -1. Labels are below `mdp.state_count`.
        inner_mask: The state-action pairs that stay in their component with probability 1.
    """
    inner_mask = ~mdp.has_terminal_outcome & ~mdp.has_ambiguous_outcome
    if allowed_mask is not None:
        inner_mask &= allowed_mask
    # Self-loops do not affect the strongly connected components.
    is_move = mdp.is_nonterminal & (mdp.next_state != mdp.state[mdp.state_action])
    outcomes = np.flatnonzero(is_move & inner_mask[mdp.state_action])
    while True:
        state_actions = mdp.state_action[outcomes]
        sources = mdp.state[state_actions]
        targets = mdp.next_state[outcomes]
        graph = MarkovChain(mdp.state_count, sources, targets, mdp.probability[outcomes])
        labels = graph.label_strong_components()
        is_crossing = labels[sources] != labels[targets]
        inner_mask[state_actions[is_crossing]] = False
        is_retained = inner_mask[state_actions]
        # Removing only transitions between components leaves the components as they are.
        if (is_retained | is_crossing).all():
            is_member = np.zeros(mdp.state_count, bool)
            is_member[mdp.state[inner_mask]] = True
            return np.where(is_member, labels, -1), inner_mask
        _remove_forced_exits(mdp, inner_mask, state_actions[is_retained], targets[is_retained])
        outcomes = outcomes[inner_mask[state_actions]]


def _remove_forced_exits(
    mdp: TabularMDP, inner_mask: BoolArray, state_actions: IntArray, targets: IntArray
) -> None:
    """Clear `inner_mask` for the pairs that may enter a state from which no inner pair moves on.

    Pair `state_actions[i]` has a transition to another state, `targets[i]`.
    """
    incoming = RaggedArray(mdp.state_count, targets, state_actions)
    move_counts = np.bincount(mdp.state[sort_unique(state_actions)], minlength=mdp.state_count)
    sinks: IntArray = np.flatnonzero(move_counts == 0)
    while len(sinks):
        removed, _ = incoming.take(sinks)
        removed = sort_unique(removed[inner_mask[removed]])
        inner_mask[removed] = False
        states = mdp.state[removed]
        np.subtract.at(move_counts, states, 1)
        sinks = sort_unique(states[move_counts[states] == 0])


def compute_attractor_policy(
    mdp: TabularMDP, policy_table: IntArray, allowed_mask: BoolArray | None = None
) -> IntArray:
    """Extend a partial policy table backward, by breadth-first search from its states.

    Each new state takes the allowed pair with the most probable transition into the last layer.

    Returns:
        The extended table, which is -1 for the states that cannot reach those of `policy_table`.
    """
    policy_table = policy_table.copy()
    best_probability = np.zeros(mdp.state_count)
    layer: IntArray = np.flatnonzero(policy_table >= 0)
    while len(layer):
        outcomes, _ = mdp.incoming_outcomes.take(layer)
        state_actions = mdp.state_action[outcomes]
        is_new = policy_table[mdp.state[state_actions]] < 0
        if allowed_mask is not None:
            is_new &= allowed_mask[state_actions]
        state_actions = state_actions[is_new]
        states = mdp.state[state_actions]
        if mdp.has_stochastic_transitions:
            probability = mdp.probability[outcomes[is_new]]
            np.maximum.at(best_probability, states, probability)
            state_actions = state_actions[probability == best_probability[states]][::-1]
            states = mdp.state[state_actions]
        policy_table[states] = state_actions
        layer = sort_unique(states)
    return policy_table


def solve_almost_sure_reachability(
    mdp: TabularMDP, goal_mask: BoolArray
) -> tuple[IntArray, BoolArray]:
    """Compute a policy that takes a state-action pair in `goal_mask` with probability 1.

    Returns:
        policy_table: The state-action index for each state, or -1 outside the winning region.
        safe_mask: The state-action pairs whose successors all stay in the winning region.
    """
    safe_mask = mdp.has_any_outcome(mdp.probability > 0) & ~mdp.has_ambiguous_outcome
    while True:
        goals = np.flatnonzero(goal_mask & safe_mask)
        policy_table: IntArray = np.full(mdp.state_count, -1)
        policy_table[mdp.state[goals]] = goals
        policy_table = compute_attractor_policy(mdp, policy_table, safe_mask)
        is_losing = mdp.is_nonterminal & (policy_table[mdp.next_state] < 0)
        unsafe_mask = safe_mask & mdp.has_any_outcome(is_losing)
        safe_mask &= ~unsafe_mask
        is_table_safe = safe_mask[policy_table[policy_table >= 0]].all()
        if is_table_safe:
            return policy_table, safe_mask & (policy_table[mdp.state] >= 0)


def find_usable_state_actions(mdp: TabularMDP, horizon: int) -> list[BoolArray]:
    """Return, for 1 to `horizon` remaining steps, the pairs that can last that long.

    A pair is unusable if it may lead, before the horizon, to a state with no usable pair, or has an
    outcome whose termination is ambiguous.
    """
    masks: list[BoolArray] = [np.ones(mdp.state_action_count, bool)]
    while len(masks) < horizon:
        is_usable_state = np.zeros(mdp.state_count, bool)
        is_usable_state[mdp.state[masks[-1]]] = True
        is_dead_end = mdp.ambiguous_termination | ~is_usable_state[mdp.next_state]
        mask = ~mdp.has_any_outcome(mdp.is_nonterminal & is_dead_end)
        if np.array_equal(mask, masks[-1]):
            break
        masks.append(mask)
    return masks + [masks[-1]] * (horizon - len(masks))


def compute_topological_levels(graph: MarkovChain, labels: IntArray, max_count: int) -> IntArray:
    """Layer the strongly connected components by Kahn's algorithm, from the sinks backward.

    Args:
        graph: The transitions.
        labels: The result of `graph.label_strong_components()`.
        max_count: The number of levels after which to stop.

    Returns:
        For each node, the length of the longest path of components from it, up to `max_count`.
    """
    component_count = int(labels.max(initial=-1)) + 1
    sources = labels[graph.source]
    targets = labels[graph.target]
    is_crossing = sources != targets
    sources = sources[is_crossing]
    predecessors = RaggedArray(component_count, targets[is_crossing], sources)
    pending_counts = np.bincount(sources, minlength=component_count)
    levels = np.full(component_count, max_count)
    components: IntArray = np.flatnonzero(pending_counts == 0)
    for level in range(max_count):
        if not len(components):
            break
        levels[components] = level
        components, _ = predecessors.take(components)
        np.subtract.at(pending_counts, components, 1)
        components = sort_unique(components[pending_counts[components] == 0])
    return np.asarray(levels[labels])
