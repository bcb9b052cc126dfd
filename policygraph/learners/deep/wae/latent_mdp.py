"""Policy evaluation in the latent MDP: expected returns, and the probability of the goal."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from policygraph.errors import InputError
from policygraph.graphs.operations import NO_NODE
from policygraph.learners.deep.common.episodes import pack_rows
from policygraph.learners.deep.common.layered_chain import (
    ChainEstimate,
    LayeredChain,
    build_node_mdp,
)
from policygraph.learners.deep.pcn.actor import Actor
from policygraph.learners.deep.pcn.commands import compute_tolerance, is_fulfilled, update_commands
from policygraph.learners.deep.wae.augmented_mdp import ENDED, GOAL, RESET, Transitions
from policygraph.learners.deep.wae.config import LATENT_CONFIG, MODEL_CONFIG
from policygraph.learners.deep.wae.encoder import LatentEncoder
from policygraph.learners.deep.wae.model import WAEMDP, Outcomes
from policygraph.utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    sum_by_group,
)
from policygraph.utils.validation import require_integer

_TERMINAL_BITS = (1 << ENDED) | (1 << RESET)


class LatentDynamics:
    """Latent transitions and rewards: frequencies in `data` where it has any, else the model's."""

    def __init__(self, model: WAEMDP, data: Transitions | None = None) -> None:
        self._model = model
        self._beam_width = MODEL_CONFIG.beam_width
        self._offset_by_pair: dict[int, int] = {}
        self._count_by_pair: dict[int, int] = {}
        self._outcomes = Outcomes(
            source=np.zeros(0, np.int64),
            code=np.zeros(0, np.int64),
            probability=np.zeros(0),
            reward=np.zeros((0, model.objective_count)),
        )
        if data is not None:
            self._beam_width = LATENT_CONFIG.fallback_beam_width
            self._count_outcomes(data.drop_resets())

    def get_outcomes(self, codes: IntArray, actions: IntArray) -> Outcomes:
        """Return the outcomes of each code and action, querying the model for new pairs."""
        pairs = (codes * self._model.action_count + actions).tolist()
        new_pairs = sorted(set(pairs) - self._offset_by_pair.keys())
        if new_pairs:
            new_codes, new_actions = np.divmod(new_pairs, self._model.action_count)
            self._store(new_pairs, self._model.outcomes(new_codes, new_actions, self._beam_width))
        indices, sources = concatenate_ranges(
            np.array([self._offset_by_pair[pair] for pair in pairs]),
            np.array([self._count_by_pair[pair] for pair in pairs]),
        )
        return Outcomes(
            source=sources,
            code=self._outcomes.code[indices],
            probability=self._outcomes.probability[indices],
            reward=self._outcomes.reward[indices],
        )

    def _count_outcomes(self, data: Transitions) -> None:
        model = self._model
        step_pairs = model.encode(data.inputs, data.labels) * model.action_count + data.actions
        pairs, pair_indices = np.unique(step_pairs, return_inverse=True)
        next_codes = model.encode(data.next_inputs, data.next_labels)
        codes, code_indices = np.unique(next_codes, return_inverse=True)
        outcomes, groups = np.unique(pair_indices * len(codes) + code_indices, return_inverse=True)
        sources, outcome_codes = np.divmod(outcomes, len(codes))
        weights = np.where(data.ambiguous_termination, LATENT_CONFIG.ambiguous_weight, 1)
        counts = np.bincount(groups, weights)
        reward_sums = sum_by_group(groups, weights[:, None] * data.rewards, len(outcomes))
        frequencies = counts / np.bincount(sources, counts)[sources]
        keep_mask = frequencies > LATENT_CONFIG.min_outcome_probability
        sources = sources[keep_mask]
        counts = counts[keep_mask]
        counted = Outcomes(
            source=sources,
            code=codes[outcome_codes[keep_mask]],
            probability=counts / np.bincount(sources, counts)[sources],
            reward=reward_sums[keep_mask] / counts[:, None],
        )
        self._store(pairs.tolist(), counted)

    def _store(self, pairs: list[int], outcomes: Outcomes) -> None:
        counts = np.bincount(outcomes.source)
        offsets = len(self._outcomes.code) + compute_offsets(counts)
        self._offset_by_pair.update(zip(pairs, offsets.tolist(), strict=True))
        self._count_by_pair.update(zip(pairs, counts.tolist(), strict=True))
        self._outcomes = _concatenate_outcomes([self._outcomes, outcomes])


@dataclass(eq=False)
class LatentChain(LayeredChain):
    """A chain over latent states.

    Attributes:
        node_keys: For each node, the row that `make_node_keys` gives.
        codes: The code of each state of `mdp`.
        command_tolerance: The resolution of the commands in `node_keys`; empty if they have none.
    """

    node_keys: FloatArray
    codes: IntArray
    command_tolerance: FloatArray


class _Layer(NamedTuple):
    node_keys: FloatArray
    actions: IntArray
    outcomes: Outcomes
    successors: IntArray
    is_goal: BoolArray


def make_node_keys(codes: IntArray, commands: FloatArray, tolerance: FloatArray) -> FloatArray:
    """Return each code followed by its command in units of `tolerance`, unless that is empty."""
    # Adding zero turns -0.0 into 0.0, whose bytes differ.
    return np.column_stack([codes, np.rint(commands[:, : len(tolerance)] / tolerance) + 0.0])


def estimate_latent_values(
    actor: Actor,
    encoder: LatentEncoder,
    dynamics: LatentDynamics,
    *,
    start_observations: FloatArray,
    commands: FloatArray,
    horizon: int,
    gamma: float,
) -> list[ChainEstimate]:
    """Evaluate `actor` under each command in the latent MDP.

    Args:
        actor: The frozen policy network.
        encoder: Its state encoder.
        dynamics: The transitions between that encoder's codes.
        start_observations: Shape (n, observation size). A sample of first observations.
        commands: Shape (policies, objectives + 1).
        horizon: The most steps.
        gamma: The discount factor of commands and returns.
    """

    def select_actions(codes: IntArray, remaining: FloatArray) -> IntArray:
        states, inputs = encoder.compute_latent_inputs(codes, remaining)
        return np.asarray(actor.compute_outputs(states, inputs).argmax(axis=1))

    observations, counts = np.unique(start_observations, axis=0, return_counts=True)
    probabilities = counts / counts.sum()
    start_commands = commands.repeat(len(observations), axis=0)
    chain, start_nodes = _unroll_policy(
        dynamics,
        select_actions,
        codes=encoder.encode(np.tile(observations, (len(commands), 1)), start_commands),
        commands=start_commands,
        probabilities=np.tile(probabilities, len(commands)),
        tolerance=np.zeros(0) if encoder.is_augmented else compute_tolerance(commands),
        horizon=horizon,
        gamma=gamma,
        make_state_key=encoder.format_code,
    )
    node_values = chain.compute_policy_values(gamma)
    estimates = []
    for policy_nodes in start_nodes.reshape(len(commands), -1):
        nodes, groups = np.unique(policy_nodes, return_inverse=True)
        node_probabilities = np.bincount(groups, probabilities).astype(float)
        estimate = ChainEstimate.from_node_values(chain, node_values, nodes, node_probabilities)
        estimates.append(estimate)
    return estimates


def latent_values(
    model: WAEMDP,
    codes: IntArray,
    horizon: int,
    *,
    gamma: float = 1.0,
    policy: Callable[[IntArray], IntArray] | None = None,
    counts: Transitions | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Evaluate a policy in a WAE-MDP by backward induction.

    Args:
        model: The latent MDP.
        codes: Shape (n,). The latent states to start from.
        horizon: The most steps.
        gamma: The discount, for both results.
        policy: Maps codes to actions. By default, the likeliest action of the model's own policy.
        counts: Transitions whose frequencies replace the transition network where they exist.

    Returns:
        The expected returns, of shape (n, objectives), and the probabilities of reaching the goal
        label, of shape (n,).
    """

    def select_actions(codes: IntArray, _: FloatArray) -> IntArray:
        return np.asarray(policy(codes) if policy else model.act(codes).argmax(axis=1))

    if not isinstance(gamma, Real) or not 0 <= gamma <= 1:
        raise InputError(f"gamma must be a number in [0, 1], got {gamma!r}.")
    codes = np.atleast_1d(codes)
    chain, nodes = _unroll_policy(
        LatentDynamics(model, counts),
        select_actions,
        codes=codes,
        commands=np.zeros((len(codes), model.objective_count + 1)),
        probabilities=np.ones(len(codes)),
        tolerance=np.zeros(0),
        horizon=require_integer("horizon", horizon, minimum=1),
        # This policy ignores commands, and gamma may be 0.
        gamma=1.0,
        make_state_key=int,
    )
    values = chain.compute_values(gamma)
    return values.returns[nodes], values.goal_probabilities[nodes]


def _unroll_policy(
    dynamics: LatentDynamics,
    select_actions: Callable[[IntArray, FloatArray], IntArray],
    *,
    codes: IntArray,
    commands: FloatArray,
    probabilities: FloatArray,
    tolerance: FloatArray,
    horizon: int,
    gamma: float,
    make_state_key: Callable[[int], Hashable],
) -> tuple[LatentChain, IntArray]:
    """Return the chain of the reachable latent states, and the node of each start.

    Where a time step has too many nodes, the least likely ones are not expanded.
    """
    keys = make_node_keys(codes, commands, tolerance)
    first_indices, start_nodes = _group_rows(keys)
    keys = keys[first_indices]
    commands = commands[first_indices]
    masses = np.bincount(start_nodes, probabilities)
    config = LATENT_CONFIG
    max_layer_size = max(config.max_node_count // horizon, config.min_layer_size, len(keys))
    layers: list[_Layer] = []
    layer_offset = 0
    while len(keys):
        codes = keys[:, 0].astype(np.int64)
        actions = select_actions(codes, commands)
        outcomes = dynamics.get_outcomes(codes, actions)
        remaining = update_commands(commands[outcomes.source], outcomes.reward, gamma)
        is_last = (outcomes.code & _TERMINAL_BITS > 0) | (len(layers) + 1 >= horizon)
        if len(tolerance):
            is_goal = is_last & is_fulfilled(remaining, tolerance)
        else:
            is_goal = is_last & (outcomes.code & (1 << GOAL) > 0)

        continuing = np.flatnonzero(~is_last)
        next_keys = make_node_keys(outcomes.code[continuing], remaining[continuing], tolerance)
        first_indices, groups = _group_rows(next_keys)
        outcome_masses = masses[outcomes.source] * outcomes.probability
        masses = np.bincount(groups, outcome_masses[continuing], len(first_indices))
        expanded = np.argsort(-masses, kind="stable")[:max_layer_size]
        expanded = expanded[masses[expanded] > config.min_node_probability]
        next_offset = layer_offset + len(keys)
        node_by_group = np.full(len(first_indices), NO_NODE)
        node_by_group[expanded] = next_offset + np.arange(len(expanded))
        successors = np.full(len(is_last), NO_NODE)
        successors[continuing] = node_by_group[groups]
        outcomes = outcomes._replace(source=outcomes.source + layer_offset)
        layers.append(_Layer(keys, actions, outcomes, successors, is_goal))

        keys = next_keys[first_indices[expanded]]
        commands = remaining[continuing[first_indices[expanded]]]
        masses = masses[expanded]
        layer_offset = next_offset
    return _build_chain(layers, tolerance, make_state_key), start_nodes


def _group_rows(rows: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the index of the first of each distinct row, and each row's group."""
    _, first_indices, groups = np.unique(pack_rows(rows), return_index=True, return_inverse=True)
    return first_indices, groups


def _concatenate_outcomes(parts: list[Outcomes]) -> Outcomes:
    return Outcomes._make(np.concatenate(column) for column in zip(*parts, strict=True))


def _build_chain(
    layers: list[_Layer], tolerance: FloatArray, make_state_key: Callable[[int], Hashable]
) -> LatentChain:
    node_keys = np.concatenate([layer.node_keys for layer in layers])
    actions = np.concatenate([layer.actions for layer in layers])
    outcomes = _concatenate_outcomes([layer.outcomes for layer in layers])
    all_codes = np.append(node_keys[:, 0].astype(np.int64), outcomes.code)
    codes, states = np.unique(all_codes, return_inverse=True)
    mdp = build_node_mdp(
        states=states[: len(node_keys)],
        actions=actions,
        source_nodes=outcomes.source,
        next_states=states[len(node_keys) :],
        terminated=outcomes.code & _TERMINAL_BITS > 0,
        probabilities=outcomes.probability,
        rewards=outcomes.reward,
    )
    return LatentChain(
        mdp=mdp,
        state_keys=[make_state_key(code) for code in codes.tolist()],
        encoded_actions=list(range(actions.max() + 1)),
        successors=np.concatenate([layer.successors for layer in layers]),
        is_goal=np.concatenate([layer.is_goal for layer in layers]),
        layer_offsets=np.cumsum([0] + [len(layer.node_keys) for layer in layers]),
        node_keys=node_keys,
        codes=codes,
        command_tolerance=tolerance,
    )
