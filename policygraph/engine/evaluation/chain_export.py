"""The Markov chain behind a policy's promised value, in Storm's DRN format."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from policygraph.engine.evaluation.intervals import ValueDefinition, solve_node_values
from policygraph.engine.evaluation.policy_chain import build_policy_chain
from policygraph.engine.evaluation.value_model import ValueModel
from policygraph.engine.policies.automaton import Automaton
from policygraph.graphs.export.drn import format_policy_drn
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.utils.arrays import FloatArray


def format_automaton_drn(
    components: Sequence[tuple[float, Automaton]],
    model: ValueModel,
    definition: ValueDefinition,
    shrinkage: FloatArray,
) -> str:
    """Return the chain on `model` that draws one of `components`, and then follows it.

    A swirl has no finite chain, but this one has the same expected long-run reward.

    Args:
        components: The (probability, automaton) pairs of the policy.
        model: The model behind its value.
        definition: Which expectation that value is.
        shrinkage: The promised value less the value on `model`. It is spread evenly over the
            steps' rewards, so that the chain's value is the promised one.
    """
    parts: list[TabularMDP] = []
    initial_nodes, probabilities, states = [], [], []
    node_count = 0
    expected_steps = 0.0
    for weight, component in components:
        chain = build_policy_chain(
            [component], model.lookup, model.start.states, definition.step_limit
        )
        mdp = chain.build_mdp()
        step_counts = solve_node_values(chain, np.ones((chain.node_count, 1)), definition)
        expected_steps += weight * float(
            model.start.probability @ step_counts[chain.initial_nodes[0], 0]
        )
        parts.append(
            replace(
                mdp,
                state_count=node_count + chain.node_count,
                state=mdp.state + node_count,
                next_state=mdp.next_state + node_count,
            )
        )
        initial_nodes.append(chain.initial_nodes[0] + node_count)
        probabilities.append(weight * model.start.probability)
        states += chain.state.tolist()
        node_count += chain.node_count
    union = reduce(TabularMDP.concatenate, parts)
    index = components[0][1].snapshot.state_action_index
    return format_policy_drn(
        replace(union, reward=union.reward + shrinkage / expected_steps),
        StartDistribution(np.concatenate(initial_nodes), np.concatenate(probabilities)),
        [index.states.keys[state] for state in states],
        index.objectives,
        definition.gamma,
    )
