"""The Markov chain that an automaton induces on an MDP, which need not be the one it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from policygraph.engine.policies.automaton import INITIAL_MEMORY, Automaton
from policygraph.engine.policies.entry_automaton import EntryAutomaton
from policygraph.graphs.entry_store import UNBOUNDED
from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import EMPTY_IDS, FloatArray, IntArray, argmax_by_group

NO_NODE = -1
"""The successor of an edge that ends the episode."""


class StateActionLookup:
    """Finds the state-action pair that a controller takes, including its fallback.

    Args:
        mdp: The model.
        fallback_actions: All action indices, in the order in which a controller falls back on them.
    """

    def __init__(self, mdp: TabularMDP, fallback_actions: Sequence[int]) -> None:
        self.mdp = mdp
        self._action_count = len(fallback_actions)
        keys = mdp.state.astype(np.int64) * self._action_count + mdp.action
        self._order = np.argsort(keys)
        self._sorted_keys = keys[self._order]
        preferences = -np.argsort(fallback_actions).astype(float)
        fallbacks = argmax_by_group(preferences[mdp.action], mdp.state)
        self._fallback_by_state = np.full(mdp.state_count, -1)
        self._fallback_by_state[mdp.state[fallbacks]] = fallbacks

    def find(self, states: IntArray, actions: IntArray) -> IntArray:
        """Return the pair of each state and action, its state's fallback pair, or else -1."""
        keys = states.astype(np.int64) * self._action_count + actions
        positions = np.searchsorted(self._sorted_keys, keys).clip(max=len(self._order) - 1)
        is_found = (self._sorted_keys[positions] == keys) & (actions >= 0)
        pairs: IntArray = self._order[positions]
        fallbacks: IntArray = self._fallback_by_state[states]
        return np.asarray(np.where(is_found, pairs, fallbacks))


@dataclass(frozen=True, eq=False)
class PolicyChain:
    """A node for each reachable (memory, state, step), and an edge for each outcome of its action.

    Attributes:
        mdp: The model that `state_action` and `outcome` refer to.
        state: The state of each node.
        state_action: The pair that each node takes, or -1 if its state has none.
        source: The node of each edge, in ascending order.
        outcome: The outcome of each edge.
        successor: The next node of each edge, or `NO_NODE`.
        initial_nodes: The first node, with shape (automaton_count, start_state_count).
    """

    mdp: TabularMDP
    state: IntArray
    state_action: IntArray
    source: IntArray
    outcome: IntArray
    successor: IntArray
    initial_nodes: IntArray

    @property
    def node_count(self) -> int:
        return len(self.state)

    @cached_property
    def transitions(self) -> MarkovChain:
        """The edges that do not end the episode."""
        probability = self.mdp.probability[self.outcome]
        chain = MarkovChain(self.node_count, self.source, self.successor, probability)
        return chain.filter_transitions(self.successor != NO_NODE)

    def build_mdp(self) -> TabularMDP:
        """Return the chain as an MDP with a state for each node, and at most one action in each."""
        nodes = np.flatnonzero(self.state_action >= 0)
        return replace(
            self.mdp.select_state_actions(self.state_action[nodes]),
            state_count=self.node_count,
            state=nodes,
            next_state=np.maximum(self.successor, 0),
            terminated=self.successor == NO_NODE,
        )

    def gather(self, values: FloatArray) -> FloatArray:
        """Return each node's row of the per-pair `values`; zeros if the node has no pair."""
        return values[self.state_action] * (self.state_action >= 0)[:, None]


def build_policy_chain(
    automata: Sequence[Automaton],
    lookup: StateActionLookup,
    start_states: IntArray,
    step_limit: int | None,
) -> PolicyChain:
    """Expand automata breadth first from `start_states`.

    Args:
        automata: Automata that differ only in their first step, so that they can share nodes.
        lookup: The model.
        start_states: The states in which an episode can start.
        step_limit: The number of steps of an episode. If None, nodes do not depend on the step.
    """
    if len(automata) == len(start_states) == 1:
        chain = _build_path_chain(automata[0], lookup, int(start_states[0]), step_limit)
        if chain is not None:
            return chain
    mdp = lookup.mdp
    initial_memory = np.full(len(start_states), INITIAL_MEMORY)
    no_rewards = np.zeros((len(start_states), mdp.objective_count))
    first_steps = [item.advance(initial_memory, start_states, no_rewards, 0) for item in automata]
    memory, actions = map(np.concatenate, zip(*first_steps, strict=True))
    states = np.tile(start_states, len(automata))

    node_by_key: dict[int, int] = {}
    node_count = 0
    node_states, node_state_actions, sources, outcomes, arrival_nodes = [], [], [], [], []
    nonterminal_masks = []
    step_count = 0
    while True:
        keys = memory.astype(np.int64) * mdp.state_count + states
        keys, first_indices, key_indices = np.unique(keys, return_index=True, return_inverse=True)
        if step_limit is None:
            nodes = np.array(
                [node_by_key.setdefault(key, len(node_by_key)) for key in keys.tolist()], np.intp
            )
        else:
            nodes = node_count + np.arange(len(keys))
        arrival_nodes.append(nodes[key_indices])
        new_indices = first_indices[nodes >= node_count]
        if not len(new_indices):
            break
        state_actions = lookup.find(states[new_indices], actions[new_indices])
        acting = np.flatnonzero(state_actions >= 0)
        layer_outcomes, groups = mdp.get_outcomes(state_actions[acting])
        node_states.append(states[new_indices])
        node_state_actions.append(state_actions)
        sources.append(node_count + acting[groups])
        outcomes.append(layer_outcomes)
        node_count += len(new_indices)
        step_count += 1
        is_nonterminal = mdp.is_nonterminal[layer_outcomes] & (step_count != step_limit)
        nonterminal_masks.append(is_nonterminal)
        layer_outcomes = layer_outcomes[is_nonterminal]
        if not len(layer_outcomes):
            break
        states = mdp.next_state[layer_outcomes]
        source_rows = acting[groups[is_nonterminal]]
        memory = memory[new_indices[source_rows]]
        memory, actions = automata[0].advance(
            memory, states, mdp.reward[layer_outcomes], step_count
        )

    is_nonterminal = np.concatenate(nonterminal_masks)
    successor = np.full(len(is_nonterminal), NO_NODE)
    successor[is_nonterminal] = np.concatenate([EMPTY_IDS, *arrival_nodes[1:]])
    return PolicyChain(
        mdp=mdp,
        state=np.concatenate(node_states),
        state_action=np.concatenate(node_state_actions),
        source=np.concatenate(sources),
        outcome=np.concatenate(outcomes),
        successor=successor,
        initial_nodes=arrival_nodes[0].reshape(len(automata), len(start_states)),
    )


def _build_path_chain(
    automaton: Automaton, lookup: StateActionLookup, start_state: int, step_limit: int | None
) -> PolicyChain | None:
    """Return the chain if it is the automaton's own path of entries, which needs no search.

    That is the case if only rewards are stochastic. A search would take array operations per step.
    """
    if type(automaton) is not EntryAutomaton or start_state not in automaton.initial_entry_by_state:
        return None
    entries = automaton.snapshot.entries
    initial_id = automaton.initial_entry_by_state[start_state]
    if not 0 < entries.max_length[initial_id] < UNBOUNDED:
        return None
    entry_ids = entries.follow_deterministic_steps(initial_id)[:step_limit]
    mdp = lookup.mdp
    states = entries.state[entry_ids].astype(np.intp)
    state_actions = lookup.find(states, entries.action[entry_ids])
    if (state_actions < 0).any() or (mdp.outcome_count[state_actions] != 1).any():
        return None
    outcomes = mdp.outcome_offset[state_actions]
    continues = mdp.is_nonterminal[outcomes]
    is_finished = len(entry_ids) == step_limit or not continues[-1]
    next_states = mdp.next_state[outcomes[:-1]]
    if not (is_finished and continues[:-1].all() and np.array_equal(next_states, states[1:])):
        return None
    nodes = np.arange(len(entry_ids))
    return PolicyChain(
        mdp=mdp,
        state=states,
        state_action=state_actions,
        source=nodes,
        outcome=outcomes,
        successor=np.append(nodes[1:], NO_NODE),
        initial_nodes=np.zeros((1, 1), np.intp),
    )
