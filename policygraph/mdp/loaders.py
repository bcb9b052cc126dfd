"""Reading a known model from a transition table, arrays, matrices or a NetworkX graph.

Each function fills an empty `StateActionIndex`, and raises `InputError` for invalid input.
"""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from policygraph.errors import InputError
from policygraph.mdp.given_model import GivenModel, RangeIndex, build_given_model
from policygraph.mdp.indexing import KeyIndex, StateActionIndex
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, mark_group_starts
from policygraph.utils.keys import make_key
from policygraph.utils.validation import require_bool

type TransitionTable = Mapping[Any, Any] | Sequence[Any]


def load_table(index: StateActionIndex, table: TransitionTable, start: Any) -> GivenModel:
    """Read `table[state][action]`: lists of (probability, next state, reward, terminated)."""
    states = [index.states.add(make_key(key)) for key, _ in _iterate_items(table)]
    if len(index.states) < len(states):
        raise InputError("P has two entries for one state. Give each state once.")
    pair_states = []
    pair_actions = []
    outcome_lists = []
    for state, (_, outcomes_by_action) in zip(states, _iterate_items(table), strict=True):
        for action, outcomes in _iterate_items(outcomes_by_action):
            pair_states.append(state)
            pair_actions.append(index.add_action(action))
            outcome_lists.append(outcomes)
    try:
        columns = _convert_outcomes(index, outcome_lists)
    except TypeError, ValueError, KeyError:
        # Checking each outcome is slower, but accepts every form and locates an error.
        for position, (state, action) in enumerate(zip(pair_states, pair_actions, strict=True)):
            try:
                outcome_lists[position] = _validate_outcomes(index, outcome_lists[position])
            except InputError as error:
                location = _describe_cell(index.states.keys[state], index.actions.keys[action])
                raise InputError(f"{location}: {error}") from None
        columns = _convert_outcomes(index, outcome_lists)
    mdp = TabularMDP.from_outcomes(
        len(index.states),
        state=np.array(pair_states, np.intp),
        action=np.array(pair_actions, np.intp),
        **columns,
    )
    return build_given_model(index, mdp, start, _describe_cell)


def load_arrays(
    index: StateActionIndex,
    *,
    state: ArrayLike,
    action: ArrayLike,
    next_state: ArrayLike,
    probability: ArrayLike,
    reward: ArrayLike,
    terminated: ArrayLike,
    start: Any,
) -> GivenModel:
    """Read one row for each outcome, in any order. States and actions are integers."""
    states = _require_integers("state", state, None)
    row_count = len(states)
    actions = _require_integers("action", action, row_count)
    next_states = _require_integers("next_state", next_state, row_count)
    probabilities = _require_numbers("probability", probability, (row_count,))
    rewards = _require_numbers("reward", reward, (row_count, None))
    is_terminal = _require_booleans("terminated", terminated, row_count)

    max_state = max(states.max(), next_states.max())
    if min(states.min(), next_states.min()) >= 0 and max_state < 4 * row_count:
        index.states = RangeIndex(int(max_state) + 1)
    else:
        keys, inverse = np.unique(np.append(states, next_states), return_inverse=True)
        index.states = KeyIndex(keys.tolist())
        states, next_states = np.split(inverse, 2)
    if actions.min() >= 0 and actions.max() < row_count and np.bincount(actions).all():
        action_keys = np.arange(actions.max() + 1)
    else:
        action_keys, actions = np.unique(actions, return_inverse=True)
    actions = _add_actions(index, action_keys.tolist())[actions]

    pair_keys = states * len(index.actions) + actions
    order: IntArray | slice = slice(None)
    if (pair_keys[1:] < pair_keys[:-1]).any():
        order = np.argsort(pair_keys, kind="stable")
    first_rows = np.flatnonzero(mark_group_starts(pair_keys[order]))
    mdp = TabularMDP.from_outcomes(
        len(index.states),
        state=states[order][first_rows],
        action=actions[order][first_rows],
        outcome_count=np.diff(first_rows, append=row_count),
        next_state=next_states[order],
        terminated=is_terminal[order],
        probability=probabilities[order],
        reward=rewards[order],
    )
    return build_given_model(index, mdp, start, _describe_pair)


def load_matrices(
    index: StateActionIndex,
    transitions: Iterable[Any],
    rewards: ArrayLike,
    start: Any,
    *,
    absorbing_states_terminate: bool,
) -> GivenModel:
    """Read one dense or sparse matrix for each action. A row of zeros omits that action.

    If `absorbing_states_terminate`, entering a state that no action leaves and that has no reward
    ends the episode.
    """
    try:
        matrices = [sparse.coo_array(matrix, dtype=float) for matrix in transitions]
    except TypeError, ValueError:
        matrices = []
    shapes = sorted({matrix.shape for matrix in matrices})
    if len(shapes) != 1 or len(shapes[0]) != 2 or shapes[0][0] != shapes[0][1]:
        raise InputError(
            "transitions must have one numeric matrix of shape (states, states) for each action, "
            f"got shapes {shapes}."
        )
    state_count = shapes[0][0]
    reward_array = _require_numbers("rewards", rewards, (state_count, len(matrices), None))
    for matrix in matrices:
        matrix.eliminate_zeros()
    states = np.concatenate([matrix.row for matrix in matrices])
    next_states = np.concatenate([matrix.col for matrix in matrices])
    actions = np.arange(len(matrices)).repeat([matrix.nnz for matrix in matrices])
    outcome_rewards = reward_array[states, actions]
    is_absorbing = np.zeros(state_count, bool)
    if absorbing_states_terminate:
        is_absorbing[states] = True
        is_absorbing[states[(states != next_states) | outcome_rewards.any(axis=1)]] = False
    return load_arrays(
        index,
        state=states,
        action=actions,
        next_state=next_states,
        probability=np.concatenate([matrix.data for matrix in matrices]),
        reward=outcome_rewards,
        terminated=is_absorbing[next_states],
        start=start,
    )


def load_networkx(
    index: StateActionIndex,
    graph: nx.Graph[Any],
    start: Any,
    goal: Any,
    costs: Sequence[str],
    rewards: Sequence[str],
) -> GivenModel:
    """Read each edge as an action: its head, or in a multigraph (its head, its key).

    An undirected edge can be taken in both directions. Entering `goal` ends the episode.
    """
    if not isinstance(graph, nx.Graph):
        raise InputError(f"graph must be a NetworkX graph, got {type(graph).__name__}.")
    names = [*costs, *rewards]
    if not names:
        raise InputError("Give the edge attributes to optimize, as costs=[...] or rewards=[...].")
    if goal not in graph:
        raise InputError(f"goal must be a node of the graph, got {goal!r}.")
    if make_key(start) == make_key(goal):
        raise InputError(f"start and goal are both {goal!r}. Give two different nodes.")
    node_indices = {node: position for position, node in enumerate(graph)}
    index.states = KeyIndex(map(make_key, graph))
    tails, heads, action_keys, attributes = _list_edges(graph, goal)
    try:
        columns = [[edge[name] for edge in attributes] for name in names]
    except KeyError as error:
        position = next(i for i, edge in enumerate(attributes) if error.args[0] not in edge)
        raise InputError(
            f"The edge {(tails[position], heads[position])!r} lacks the attribute {error}. Its "
            f"attributes are {list(attributes[position])}."
        ) from None
    signs = np.repeat([-1.0, 1.0], [len(costs), len(rewards)])
    values = _require_numbers(f"The attributes {names}", columns, (len(names), len(tails)))
    next_states = np.fromiter(map(node_indices.__getitem__, heads), np.intp, len(heads))
    if action_keys is None:
        actions = _add_actions(index, index.states.keys)[next_states]
    else:
        actions = _add_actions(index, action_keys)
    mdp = TabularMDP.from_outcomes(
        len(node_indices),
        state=np.fromiter(map(node_indices.__getitem__, tails), np.intp, len(tails)),
        action=actions,
        outcome_count=np.ones(len(tails), np.intp),
        next_state=next_states,
        terminated=next_states == node_indices[goal],
        probability=np.ones(len(tails)),
        reward=np.ascontiguousarray(values.T) * signs + 0.0,
    )
    return build_given_model(index, mdp, start, _describe_edge, allow_dead_ends=True)


def _list_edges(
    graph: nx.Graph[Any], goal: Any
) -> tuple[list[Any], list[Any], list[Hashable] | None, list[Any]]:
    """Return the tails, heads, multigraph actions and attributes of the edges not from `goal`."""
    tails: list[Any] = []
    heads: list[Any] = []
    attributes: list[Any] = []
    for node, neighbors in graph.adjacency():
        if node != goal:
            tails += itertools.repeat(node, len(neighbors))
            heads += neighbors
            attributes += neighbors.values()
    if not graph.is_multigraph():
        return tails, heads, None, attributes
    edges = [
        (tail, head, key, data)
        for tail, head, parallel_edges in zip(tails, heads, attributes, strict=True)
        for key, data in parallel_edges.items()
    ]
    return (
        [tail for tail, _, _, _ in edges],
        [head for _, head, _, _ in edges],
        [make_key((head, key)) for _, head, key, _ in edges],
        [data for _, _, _, data in edges],
    )


def _add_actions(index: StateActionIndex, keys: Sequence[Hashable]) -> IntArray:
    """Add actions that are their own keys, and return their indices."""
    indices = np.fromiter(map(index.actions.add, keys), np.intp, len(keys))
    index.action_values += index.actions.keys[len(index.action_values) :]
    return indices


def _iterate_items(table: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(table, Mapping):
        return table.items()
    if isinstance(table, Sequence | np.ndarray) and not isinstance(table, str):
        return enumerate(table)
    raise InputError(f"P has {table!r} where a dict or list belongs: P[state][action] is a list.")


def _convert_outcomes(index: StateActionIndex, outcome_lists: list[Any]) -> dict[str, Any]:
    """Return the outcome columns of `TabularMDP.from_outcomes`, or raise a built-in error."""
    outcome_count = np.fromiter(map(len, outcome_lists), np.intp, len(outcome_lists))
    outcomes = list(itertools.chain.from_iterable(outcome_lists))
    if set(map(len, outcomes)) - {4}:
        raise ValueError
    cells = list(itertools.chain.from_iterable(outcomes))
    probabilities, next_keys, rewards, flags = (cells[column::4] for column in range(4))
    if set(flags) - {False, True}:
        raise ValueError
    reward = np.array(rewards, float)
    next_states = list(map(index.states.index_by_key.get, next_keys))
    if None in next_states:
        next_states = [
            index.states.add(make_key(key)) if state is None else state
            for state, key in zip(next_states, next_keys, strict=True)
        ]
    return {
        "outcome_count": outcome_count,
        "next_state": np.array(next_states, np.intp),
        "terminated": np.array(flags, bool),
        "probability": np.array(probabilities, float).reshape(len(outcomes)),
        "reward": reward.reshape(len(outcomes), -1 if outcomes else 1),
    }


def _validate_outcomes(index: StateActionIndex, outcomes: Any) -> list[tuple[Any, ...]]:
    try:
        rows = [
            (float(probability), key, reward, flag) for probability, key, reward, flag in outcomes
        ]
    except TypeError, ValueError:
        raise InputError(
            f"{outcomes!r} is not a list of (probability, next state, reward, terminated)."
        ) from None
    validate_reward = index.reward_validator.validate
    return [
        (probability, make_key(key), validate_reward(reward), require_bool("terminated", flag))
        for probability, key, reward, flag in rows
        if probability
    ]


def _require_numbers(name: str, value: Any, shape: tuple[int | None, ...]) -> FloatArray:
    """Return a float copy of `value`. A last axis of None is that of the objectives."""
    try:
        array = np.array(value, float, order="C")
    except TypeError, ValueError:
        raise InputError(f"{name} must be numeric, but cannot be converted to floats.") from None
    if shape[-1] is None and array.ndim == len(shape) - 1:
        array = array[..., None]
    expected = tuple(array.shape[-1] if size is None and array.size else size for size in shape)
    if array.shape != expected:
        text = str(shape).replace("None", "objectives")
        raise InputError(f"{name} must have shape {text}, got {array.shape}.")
    return array


def _require_integers(name: str, value: Any, row_count: int | None) -> IntArray:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.zeros(0)
    is_integral = array.dtype.kind in "iu" or (
        array.dtype.kind == "f" and bool((abs(array) < 2**53).all() and not (array % 1).any())
    )
    if array.ndim != 1 or not is_integral or len(array) != (row_count or len(array) or 1):
        raise InputError(
            f"{name} must be a non-empty array with one integer for each row, got shape "
            f"{array.shape} and dtype {array.dtype}."
        )
    return array.astype(np.intp)


def _require_booleans(name: str, value: Any, row_count: int) -> BoolArray:
    array = _require_numbers(name, value, (row_count,))
    is_true: BoolArray = array == 1
    if not (is_true | (array == 0)).all():
        raise InputError(f"{name} must be True or False in each row. Check the arguments' order.")
    return is_true


def _describe_cell(state: Hashable, action: Hashable) -> str:
    return f"P[{state!r}][{action!r}]"


def _describe_pair(state: Hashable, action: Hashable) -> str:
    return f"State {state!r}, action {action!r}"


def _describe_edge(state: Hashable, action: Hashable) -> str:
    return f"The edge from {state!r} to {action!r}"
