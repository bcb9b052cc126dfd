"""MDPs and Markov chains in DRN, the explicit format of the Storm model checker."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from policygraph.graphs.entry_store import END, EntryStore
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.formatting import format_key, quote_text


def format_mdp_drn(
    mdp: TabularMDP, start: StartDistribution, states: Sequence[Any], objectives: Sequence[str]
) -> str:
    """Format an MDP whose state keys are `states`. Termination leads to a state labelled `end`."""
    return _format_drn(
        model_type="MDP",
        mdp=replace(mdp, next_state=np.where(mdp.terminated, mdp.state_count, mdp.next_state)),
        start=start,
        state_names=[format_key(state) for state in states],
        objectives=objectives,
        gamma=1.0,
    )


def format_chain_drn(
    entries: EntryStore, initial_ids: IntArray, probabilities: FloatArray, gamma: float
) -> str:
    """Format the Markov chain with one state for each entry reachable from `initial_ids`.

    Args:
        entries: The entries.
        initial_ids: The entries in which the chain can start.
        probabilities: The probability of each of them.
        gamma: The discount, which becomes a probability of `1 - gamma` of ending at each step.
    """
    entry_ids, edge_indices, _, _ = entries.build_chain(initial_ids)
    node_count = len(entry_ids)
    successor_ids = entries.edge_table.successor[edge_indices]
    next_nodes = np.searchsorted(entry_ids, successor_ids)
    mdp = replace(
        entries.build_mdp(entry_ids),
        state_count=node_count,
        state=np.arange(node_count),
        next_state=next_nodes,
        terminated=successor_ids == END,
    )
    index = entries.state_action_index
    start = StartDistribution(np.searchsorted(entry_ids, initial_ids), probabilities)
    states = [index.states.keys[state] for state in entries.state[entry_ids]]
    return format_policy_drn(mdp, start, states, index.objectives, gamma)


def format_policy_drn(
    chain: TabularMDP,
    start: StartDistribution,
    states: Sequence[Any],
    objectives: Sequence[str],
    gamma: float,
) -> str:
    """Format an MDP with at most one action per state as a Markov chain, as `format_chain_drn`."""
    return _format_drn(
        model_type="DTMC",
        mdp=replace(
            chain, next_state=np.where(chain.terminated, chain.state_count, chain.next_state)
        ),
        start=start,
        state_names=[format_key(state) for state in states],
        objectives=objectives,
        gamma=gamma,
    )


def _format_drn(
    *,
    model_type: Literal["MDP", "DTMC"],
    mdp: TabularMDP,
    start: StartDistribution,
    state_names: Sequence[str],
    objectives: Sequence[str],
    gamma: float,
) -> str:
    """Format `mdp`, in which the next state `mdp.state_count` is the absorbing end state."""
    end_state = mdp.state_count
    has_initial_chance_node = len(start.states) > 1
    # Storm can be wrong on negative rewards, so each objective is split into a gain and a cost.
    # Adding 0.0 turns -0.0 into 0.0.
    rewards = np.stack([mdp.mean_reward.clip(0), (-mdp.mean_reward).clip(0)], axis=2)
    rewards = rewards.reshape(mdp.state_action_count, -1) + 0.0
    zero_reward = [0.0] * rewards.shape[1]
    lines = []
    for state, name in enumerate([*state_names[:end_state], "end"]):
        state_actions = mdp.state_actions_by_state[state].tolist() if state < end_state else []
        words = [f"state {state}"]
        if not has_initial_chance_node and state in start.states:
            words.append("init")
        if not state_actions:
            words.append("end" if state == end_state else "unknown")
        lines += [" ".join(words), f"// {quote_text(name)}"]
        for state_action in state_actions:
            offset = mdp.outcome_offset[state_action]
            outcomes = slice(offset, offset + mdp.outcome_count[state_action])
            lines += _format_choice(
                action=int(mdp.action[state_action]),
                reward=rewards[state_action].tolist(),
                next_states=np.append(mdp.next_state[outcomes], end_state),
                probabilities=np.append(gamma * mdp.probability[outcomes], 1 - gamma),
            )
        if not state_actions:
            lines += _format_choice(0, zero_reward, np.array([state]), np.ones(1))
    if has_initial_chance_node:
        lines.append(f"state {end_state + 1} init")
        lines += _format_choice(0, zero_reward, start.states, start.probability)
    header = [f"// r{index} is {quote_text(name)}" for index, name in enumerate(objectives)]
    header += [
        f"@type: {model_type}",
        "@parameters\n",
        "@reward_models",
        " ".join(f"r{index}_gain r{index}_cost" for index in range(len(objectives))),
        "@nr_states",
        str(sum(line.startswith("state") for line in lines)),
        "@nr_choices",
        str(sum(line.startswith("\taction") for line in lines)),
        "@model",
    ]
    return "\n".join([*header, *lines, ""])


def _format_choice(
    action: int, reward: list[float], next_states: IntArray, probabilities: FloatArray
) -> Iterator[str]:
    yield f"\taction {action} {reward}"
    states, state_indices = np.unique(next_states, return_inverse=True)
    totals = np.bincount(state_indices, probabilities)
    for state, probability in zip(states.tolist(), totals.tolist(), strict=True):
        if probability:
            yield f"\t\t{state} : {probability!r}"
