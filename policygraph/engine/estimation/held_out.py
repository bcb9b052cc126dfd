"""Valuing the policies of a front on held-out samples."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from policygraph.engine.evaluation.intervals import ValueDefinition, solve_node_values
from policygraph.engine.evaluation.policy_chain import build_policy_chain
from policygraph.engine.evaluation.value_model import ValueModel
from policygraph.engine.policies.automaton import INITIAL_MEMORY, Automaton
from policygraph.engine.policies.entry_automaton import EntryAutomaton
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.policies.table_automaton import TableAutomaton
from policygraph.utils.arrays import FloatArray

# The most numbers in the value array of one batch of action tables.
_MAX_BATCH_SIZE = 2_000_000
# The steps of a continuing policy over which its visits to unexplored states are added up.
_GAIN_STEP_COUNT = 10


class HeldOutValue(NamedTuple):
    """A policy that promises its held-out value, and how much of that rests on no such data.

    Attributes:
        policy: The policy. Its value is NaN if its episodes may never end.
        unexplored_probability: The probability of reaching a state that has no samples.
        dependent_fraction: The fraction of its steps whose samples are all in the training fold.
        held_out_fraction: The mean over its steps of the fraction of samples that is held out.
    """

    policy: GraphPolicy
    unexplored_probability: float
    dependent_fraction: float
    held_out_fraction: float


def compute_held_out_values(
    policies: Sequence[GraphPolicy], model: ValueModel
) -> list[HeldOutValue]:
    """Evaluate each policy on `model`, its recovery from unseen outcomes included."""
    # Four further columns count unexplored states, dependent steps, held-out fractions and steps.
    rewards = np.column_stack(
        [
            model.mdp.mean_reward,
            model.is_unexplored,
            ~model.is_independent,
            model.mdp.visit_count / model.pooled_mdp.visit_count,
            np.ones(len(model.parameter)),
        ]
    )
    groups: dict[tuple[ValueDefinition, object], list[tuple[int, float, Automaton]]] = defaultdict(
        list
    )
    for index, policy in enumerate(policies):
        definition = policy.value_definition
        for weight, automaton in policy.automaton.get_components():
            groups[definition, _get_batch_key(automaton, definition)].append(
                (index, weight, automaton)
            )
    totals = np.zeros((len(policies), rewards.shape[1]))
    for (definition, key), members in groups.items():
        indices, weights, automata = zip(*members, strict=True)
        if key is TableAutomaton and definition.step_limit is not None:
            values = _evaluate_tables(
                automata, model, rewards, definition.step_limit, definition.gamma
            )
        else:
            chain = build_policy_chain(
                automata, model.lookup, model.start.states, definition.step_limit
            )
            node_values = solve_node_values(chain, chain.gather(rewards), definition)
            values = model.start.probability @ node_values[chain.initial_nodes]
        np.add.at(totals, list(indices), np.array(weights)[:, None] * values)
    tolerance = (
        1e-10 * abs(model.mdp.mean_reward).max(axis=0) * np.nan_to_num(totals[:, -1]).max(initial=1)
    )
    results = []
    for policy, row in zip(policies, totals, strict=True):
        unexplored_count, dependent_count, held_out_count, step_count = row[-4:].tolist()
        if policy.value_definition.is_gain:
            unexplored_count *= _GAIN_STEP_COUNT
        # A value that differs by rounding alone stays as it is, so that an exact one stays exact.
        value = np.where(abs(row[:-4] - policy.value) <= tolerance, policy.value, row[:-4])
        revalued = policy.with_held_out_value(value, model)
        results.append(
            HeldOutValue(
                revalued,
                unexplored_count,
                dependent_count / step_count,
                held_out_count / step_count,
            )
        )
    return results


def _get_batch_key(automaton: Automaton, definition: ValueDefinition) -> object:
    """Return a key that automata share if they can be evaluated together."""
    if isinstance(automaton, TableAutomaton) and definition.step_limit is not None:
        return TableAutomaton
    if isinstance(automaton, EntryAutomaton) and not automaton.snapshot.task.stationary:
        return automaton.snapshot
    return automaton


def _evaluate_tables(
    automata: Sequence[Automaton],
    model: ValueModel,
    rewards: FloatArray,
    step_limit: int,
    gamma: float,
) -> FloatArray:
    """Return the start values of memoryless automata, by backward induction on all at once."""
    mdp = model.mdp
    states = np.arange(mdp.state_count)
    memory = np.full(mdp.state_count, INITIAL_MEMORY)
    no_rewards = np.zeros((mdp.state_count, mdp.objective_count))
    batch_size = max(_MAX_BATCH_SIZE // rewards.size, 1)
    start_values = []
    for offset in range(0, len(automata), batch_size):
        batch = automata[offset : offset + batch_size]
        columns = np.arange(len(batch))
        values = np.zeros((mdp.state_count, len(batch), rewards.shape[1]))
        for step in reversed(range(step_limit)):
            actions = np.column_stack(
                [item.advance(memory, states, no_rewards, step)[1] for item in batch]
            )
            pairs = model.lookup.find(states[:, None], actions)
            next_values = mdp.transition_matrix @ values.reshape(mdp.state_count, -1)
            next_values = next_values.reshape(mdp.state_action_count, len(batch), -1)
            values = (rewards[pairs] + gamma * next_values[pairs, columns]) * (pairs >= 0)[
                ..., None
            ]
        start_values.append(np.tensordot(model.start.probability, values[model.start.states], 1))
    return np.vstack(start_values)
