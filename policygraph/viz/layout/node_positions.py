"""The positions of states: the user's, their grid cells, or those that Graphviz computes."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeIs

import networkx as nx
import numpy as np
lazy import pygraphviz
lazy from scipy.spatial import KDTree

from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.policies.mixture import MixturePolicy
from policygraph.envs.discretization import ObservationGrid
from policygraph.errors import InputError
from policygraph.graphs.entry_store import EntryStore
from policygraph.utils.arrays import subsample_evenly
from policygraph.utils.keys import split_masked_key, split_step_key
from policygraph.viz.layout.base import PointArray
from policygraph.viz.scenes.base import Scene

type PositionLookup = Mapping[Any, Any] | Callable[[Any], Any] | None
type NodePositions = dict[Hashable, complex]
"""A point x + yj for each state. y grows upward, and neighbors are about 1 apart."""

_MAX_BACKGROUND_STATE_COUNT = 400
_MAX_FORCE_DIRECTED_STATE_COUNT = 100
_PAGE_WIDTH = 1_100
_MAX_ASPECT_RATIO = 3
_LAYER_SPACING = 1.2
_TRANSITION_SAMPLE_SIZE = 500
_MIN_NEIGHBOR_FRACTION = 0.6


def find_fixed_positions(
    scene: Scene, positions: PositionLookup, states: Sequence[Hashable] | None = None
) -> NodePositions | None:
    """Return the user's positions, or grid cells if observations are (row, column), or None.

    Args:
        scene: The scene to place. Nearby states that it does not visit are added as a background.
        positions: The user's lookup.
        states: The states to place; by default, those of `scene`.

    Raises:
        InputError: `positions` gives a state no finite (x, y), or gives two states the same.
    """
    states = scene.states if states is None else states
    background = scene.entries.state_action_index.states.keys if scene.entries is not None else []
    if len(background) > _MAX_BACKGROUND_STATE_COUNT or scene.panel_titles:
        background = []
    if positions is not None:
        if isinstance(positions, Mapping):
            background = [state for state in background if state in positions]
        return _normalize_positions(list(dict.fromkeys([*states, *background])), positions)
    cells = [state for state in states if _is_cell(state)]
    if not cells or len(cells) < len(states) or not _is_grid_scene(scene):
        return None
    low = np.min(cells, axis=0) - 1
    high = np.max(cells, axis=0) + 1
    cells += [
        state for state in background if _is_cell(state) and all((low <= state) & (state <= high))
    ]
    rows, columns = (np.unique(axis, return_inverse=True)[1] for axis in zip(*cells, strict=True))
    return dict(zip(cells, (columns - 1j * rows).tolist(), strict=True))


def compute_graphviz_positions(scene: Scene, pitch: complex) -> NodePositions:
    """Place a small cyclic graph by stress minimization, and any other in breadth-first layers.

    Only a spanning tree is layered, because `dot` takes too long on a dense graph.

    Args:
        scene: The states and arrows.
        pitch: The size of a box plus its gaps, in points, which is the unit of the result.
    """
    states = scene.states
    index_by_state = {state: index for index, state in enumerate(states)}
    skeleton: nx.Graph[int] = nx.empty_graph(len(states))
    skeleton.add_edges_from(
        (index_by_state[arrow.source], index_by_state[arrow.target])
        for arrow in scene.arrows
        if arrow.source != arrow.target
    )
    is_small = 0 < len(states) <= _MAX_FORCE_DIRECTED_STATE_COUNT
    is_force_directed = is_small and not nx.is_forest(skeleton)
    if not is_force_directed:
        starts = [index_by_state[state] for state in scene.start_states if state in index_by_state]
        skeleton = _build_spanning_tree(skeleton, starts)
    graph = pygraphviz.AGraph(directed=True, splines="none", rankdir="LR", nslimit=2)
    graph.graph_attr.update(nodesep=0.3, mode="sgd", overlap="vpsc", sep="+36")
    graph.node_attr.update(label="", shape="box", width=0.5, height=0.5)
    graph.edge_attr.update(len=2)
    graph.add_nodes_from(skeleton)
    graph.add_edges_from(skeleton.edges)
    graph.layout("neato" if is_force_directed else "dot")
    points: PointArray = (
        np.array([parse_point(graph.get_node(i).attr["pos"]) for i in range(len(states))]) / 72
    )
    if not is_force_directed:
        points = _wrap_layers(points, pitch)
    return dict(zip(states, points.tolist(), strict=True))


def parse_point(text: str) -> complex:
    """Parse Graphviz's `x,y`."""
    x, y = text.split(",")
    return complex(float(x), float(y))


def is_grid_world(entries: EntryStore) -> bool:
    """Return whether states are (row, column) and most transitions lead to an adjacent cell."""
    entry_ids = subsample_evenly(np.arange(1, entries.size), _TRANSITION_SAMPLE_SIZE)
    return _are_grid_moves({edge[:2] for edge in entries.iterate_edges(entry_ids)})


def is_grid_policy(policy: Policy) -> bool:
    """Like `is_grid_world`, but without building entries if the policy has a model."""
    if isinstance(policy, MixturePolicy):
        return is_grid_policy(policy.components[0])
    if not isinstance(policy, GraphPolicy):
        entries, _ = policy.get_initial_entries()
        is_binned = isinstance(entries.state_action_index.make_state_key, ObservationGrid)
        return not is_binned and is_grid_world(entries)
    if policy.automaton.snapshot.state_action_index.max_step is not None:
        return False
    mdp = policy.automaton.snapshot.mdp
    keys = policy.automaton.snapshot.state_action_index.states.keys
    outcomes = subsample_evenly(np.arange(len(mdp.next_state)), _TRANSITION_SAMPLE_SIZE)
    sources = mdp.state[mdp.state_action[outcomes]].tolist()
    targets = mdp.next_state[outcomes].tolist()
    return _are_grid_moves({(keys[s], keys[t]) for s, t in zip(sources, targets, strict=True)})


def look_up_position(state: Hashable, positions: PositionLookup) -> complex:
    """Return the user's (x, y) for `state` as x + yj.

    Raises:
        InputError: `positions` is no mapping or function, or gives no finite (x, y).
    """
    if not isinstance(positions, Mapping) and not callable(positions):
        raise InputError(f"positions must be a dict or a function of the state, got {positions!r}.")
    state = _get_observation(state)
    position = positions.get(state) if isinstance(positions, Mapping) else positions(state)
    try:
        x, y = np.asarray_chkfinite(position, float)
        return complex(x, y)
    except TypeError, ValueError:
        raise InputError(
            f"positions gives {position!r} for the state {state!r}; give a finite (x, y)."
        ) from None


def _build_spanning_tree(skeleton: nx.Graph[int], start_indices: list[int]) -> nx.Graph[int]:
    root = len(skeleton)
    skeleton.add_node(root)
    skeleton.add_edges_from((root, index) for index in start_indices)
    unreached = [min(nodes) for nodes in nx.connected_components(skeleton) if root not in nodes]
    skeleton.add_edges_from((root, index) for index in unreached)
    return nx.bfs_tree(skeleton, root)


def _wrap_layers(points: PointArray, pitch: complex) -> PointArray:
    """Wrap a long strip of layers into bands that alternate in direction."""
    if not len(points):
        return points
    layer = np.unique(points.real, return_inverse=True)[1]
    band_height = np.ptp(points.imag) + 1.2
    layer_width = _LAYER_SPACING * pitch.real
    area = layer.max() * layer_width * band_height * pitch.imag
    band_width = max(_PAGE_WIDTH, np.sqrt(area / _MAX_ASPECT_RATIO))
    layers_per_band = max(2, round(band_width / layer_width))
    band, column = np.divmod(layer, layers_per_band)
    column = np.where(band % 2, layers_per_band - 1 - column, column)
    return np.asarray(column * _LAYER_SPACING + 1j * (points.imag - band * band_height))


def _is_cell(state: Hashable) -> TypeIs[tuple[int, int]]:
    return type(state) is tuple and len(state) == 2 and all(type(part) is int for part in state)


def _is_grid_scene(scene: Scene) -> bool:
    if scene.entries is not None:
        return is_grid_world(scene.entries)
    return _are_grid_moves({arrow.edge[:2] for arrow in scene.arrows})


def _are_grid_moves(moves: set[tuple[Hashable, Hashable]]) -> bool:
    """A tree's (depth, index) states are cells too, but its moves are not between neighbors."""
    if not moves or not all(_is_cell(state) for move in moves for state in move):
        return False
    cells = np.array(list(moves), float)
    is_adjacent = abs(cells[:, 0] - cells[:, 1]).max(axis=1) <= 1
    return bool(is_adjacent.mean() > _MIN_NEIGHBOR_FRACTION)


def _normalize_positions(states: list[Hashable], positions: PositionLookup) -> NodePositions:
    states_by_observation: dict[Hashable, list[Hashable]] = {}
    for state in states:
        states_by_observation.setdefault(_get_observation(state), []).append(state)
    state_by_point: dict[complex, Hashable] = {}
    for state in states_by_observation:
        point = look_up_position(state, positions)
        if state_by_point.setdefault(point, state) != state:
            raise InputError(
                f"positions puts both {state_by_point[point]!r} and {state!r} at "
                f"({point.real:g}, {point.imag:g}); give each state a distinct position."
            )
    points = np.array([(point.real, point.imag) for point in state_by_point])
    unit = 1.0
    if len(points) > 1:
        neighbor_distance = np.asarray(KDTree(points).query(points, k=2, p=np.inf)[0])[:, 1]
        unit = max(neighbor_distance.min(), float(np.median(neighbor_distance)) / 4)
    # The steps and masks of one observation fill a square at its position.
    side = math.ceil(math.sqrt(max(map(len, states_by_observation.values()), default=1)))
    return {
        state: point / unit * side + complex(rank % side, -(rank // side))
        for point, observation in state_by_point.items()
        for rank, state in enumerate(states_by_observation[observation])
    }


def _get_observation(state: Hashable) -> Hashable:
    key, _ = split_step_key(state)
    return split_masked_key(key)[0]
