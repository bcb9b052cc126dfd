"""The visits of a finite-horizon action table, computed without building its entries."""

import numpy as np

from policygraph.engine.evaluation.policy_chain import StateActionLookup
from policygraph.engine.policies.action_frame import ActionVisits
from policygraph.engine.policies.automaton import INITIAL_MEMORY
from policygraph.engine.policies.table_automaton import TableAutomaton
from policygraph.engine.policies.visits import VisitUnit


def count_table_visits(automaton: TableAutomaton, horizon: int) -> ActionVisits:
    """Push the start distribution through `horizon` steps of the automaton's model."""
    snapshot = automaton.snapshot
    mdp = snapshot.mdp
    lookup = StateActionLookup(mdp, snapshot.fallback_actions)
    distribution = np.bincount(snapshot.start.states, snapshot.start.probability, mdp.state_count)
    state_action_blocks = []
    count_blocks = []
    for step in range(horizon):
        states = np.flatnonzero(distribution)
        if not len(states):
            break
        memory = np.full(len(states), INITIAL_MEMORY)
        rewards = np.zeros((len(states), mdp.objective_count))
        state_actions = lookup.find(states, automaton.advance(memory, states, rewards, step)[1])
        is_known = state_actions >= 0
        state_action_blocks.append(state_actions[is_known])
        count_blocks.append(distribution[states[is_known]].astype(float))
        distribution = count_blocks[-1] @ mdp.transition_matrix[state_action_blocks[-1]]
    state_actions = np.concatenate(state_action_blocks)
    return ActionVisits(
        index=snapshot.state_action_index,
        states=mdp.state[state_actions],
        actions=mdp.action[state_actions],
        counts=np.concatenate(count_blocks),
        unit=VisitUnit.EXPECTED_COUNT,
        steps=np.arange(len(count_blocks)).repeat([len(block) for block in count_blocks]),
    ).separate_steps()
