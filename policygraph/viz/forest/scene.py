"""The segment forest of a graph, a front or a policy, with its title and annotations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from policygraph.engine.front import Front
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.swirl import Swirl
from policygraph.errors import InputError
from policygraph.graphs.entry_store import EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.indexing import StateActionIndex
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import EMPTY_IDS, IntArray
from policygraph.viz.forest.structure import SegmentForest
from policygraph.viz.labels import DisplayNames, format_count, format_return, truncate_text
from policygraph.viz.scenes.policy import order_by_bisection
from policygraph.viz.scenes.policy_arrows import format_policy_name, format_policy_value

_MAX_POLICY_COUNT = 100
_MAX_STOCHASTIC_POLICY_COUNT = 6
_MAX_EXPLORER_ENTRY_COUNT = 50_000
_MAX_FOCUS_COUNT = 200
_MAX_POLICIES_PER_BLOCK = 3
_MAX_NAME_LENGTH = 80


@dataclass(eq=False)
class ForestScene:
    """A segment forest and the text around it.

    Attributes:
        forest: The segments.
        subject: What they are the segments of, for the title.
        objectives: The names of the components of each return.
        names: The user's names for states and actions.
        focus: The segments to draw first, by descending priority. They get a bold frame.
        focus_states: The indices of the states that the picture is about.
        focus_fraction: The part of a collapsed picture that the paths from `focus` may take.
        focus_description: What the bold frame means.
        tags: Further lines of text, by segment.
        policy_indices: The index of a policy that starts with a segment, by segment.
        notes: What was omitted.
    """

    forest: SegmentForest
    subject: str
    objectives: tuple[str, ...]
    names: DisplayNames
    focus: list[int] = field(default_factory=list)
    focus_states: list[int] = field(default_factory=list)
    focus_fraction: float = 1.0
    focus_description: str = ""
    tags: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    policy_indices: dict[int, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def build_forest_scene(
    x: Any, names: DisplayNames, around: Any = None, *, is_complete: bool = False
) -> ForestScene:
    """Return the forest of a graph, a front, a policy or a list of policies.

    Args:
        x: What to draw.
        names: The user's names for states and actions.
        around: A state or a policy to restrict the forest to, or None.
        is_complete: Whether to include every policy of a large front.

    Raises:
        InputError: `x` has another type, or its policies are not in one graph.
        UnknownStateError: `around` is not a known state.
    """
    if isinstance(around, Policy):
        # The policy's entries may be built on demand, so this precedes reading the graph.
        around.get_initial_entries()
    if isinstance(x, PolicyGraph):
        entry_ids = x.get_reachable_entry_ids()
        forest = SegmentForest.from_entries(x.entries, entry_ids)
        scene = ForestScene(forest, "the graph", x.objectives, names)
        policies: Sequence[Policy] = []
    else:
        scene, policies = _build_policies_scene(x, names, is_complete=is_complete)
    if isinstance(around, Policy):
        if not _contains_policy(scene.forest, around):
            return build_forest_scene(around, names)
        _restrict_to_policy(scene, around)
        policies = [around]
    elif around is not None:
        _restrict_to_state(scene, around)
    elif isinstance(x, PolicyGraph):
        index_by_key = x.entries.state_action_index.states.index_by_key
        _focus_on_states(scene, np.array([index_by_key[s] for s in x.get_start_states()], np.intp))
        scene.focus_description = "bold frame: takes a step from a start state"
        scene.focus_fraction = 0.5
    for policy in policies:
        if _contains_policy(scene.forest, policy):
            _tag_policy(
                scene,
                policy,
                sets_focus=around is None or around is policy,
                is_alone=len(policies) == 1,
            )
    return scene


def build_explorer_forest_scene(
    graph: PolicyGraph | None, policies: Sequence[Policy], names: DisplayNames
) -> ForestScene:
    """Return the forest of `graph` with `policies` first; theirs alone if it is large or None."""
    stores = [policy.get_initial_entries()[0] for policy in policies]
    policies = [
        policy for policy, store in zip(policies, stores, strict=True) if store is stores[0]
    ]
    is_in_graph = graph is not None and all(store is graph.entries for store in stores[:1])
    if not is_in_graph or any(store.size > _MAX_EXPLORER_ENTRY_COUNT for store in stores[:1]):
        return build_forest_scene(sorted(policies, key=lambda policy: policy.index), names)
    scene = build_forest_scene(graph, names)
    start_segments = scene.focus
    scene.focus = []
    scene.tags.clear()
    for policy in policies:
        if _contains_policy(scene.forest, policy):
            _tag_policy(scene, policy, sets_focus=True)
    scene.focus = scene.focus or start_segments
    return scene


def _build_policies_scene(
    x: Any, names: DisplayNames, *, is_complete: bool
) -> tuple[ForestScene, list[Policy]]:
    all_policies = [x] if isinstance(x, Policy) else x
    is_list = isinstance(all_policies, Sequence) and len(all_policies) > 0
    if not isinstance(x, Front) and not (
        is_list and all(isinstance(p, Policy) for p in all_policies)
    ):
        raise InputError(
            f"Cannot draw the segment forest of this {type(x).__name__}. Give learner.graph, "
            "learner.front(), a policy or a non-empty list of policies."
        )
    policies: list[Policy] = [all_policies[i] for i in order_by_bisection(len(all_policies))]
    if not is_complete:
        is_stochastic = any(policy.is_stochastic for policy in policies)
        policies = policies[: _MAX_STOCHASTIC_POLICY_COUNT if is_stochastic else _MAX_POLICY_COUNT]
    initial_entries = [policy.get_initial_entries() for policy in policies]
    entries = initial_entries[0][0] if policies else EntryStore(StateActionIndex())
    if any(store is not entries for store, _ in initial_entries):
        raise InputError(
            "The policies are not in one graph. Give policies of one front, or draw each apart."
        )
    initial_ids = np.concatenate([EMPTY_IDS, *(ids for _, ids in initial_entries)])
    forest = SegmentForest.from_entries(entries, entries.find_reachable(initial_ids))
    subject = format_count(len(policies), "policy", "policies")
    if isinstance(x, Policy):
        subject = format_policy_name(x)
    objectives = policies[0].objectives if policies else x.objectives
    scene = ForestScene(forest, subject, objectives, names)
    if len(policies) < len(all_policies):
        scene.notes.append(
            f"Cut down to {len(policies)} of {len(all_policies):,} policies, from across the front."
        )
    return scene, policies


def _contains_policy(forest: SegmentForest, policy: Policy) -> bool:
    entries, initial_ids = policy.get_initial_entries()
    if entries is not forest.entries or not len(forest):
        return False
    rows = np.searchsorted(forest.entry_ids, initial_ids).clip(max=len(forest.entry_ids) - 1)
    return bool((forest.entry_ids[rows] == initial_ids).all())


def _restrict_to_policy(scene: ForestScene, policy: Policy) -> None:
    entries, initial_ids = policy.get_initial_entries()
    segments = np.unique(scene.forest.find_segments(entries.find_reachable(initial_ids)))
    scene.forest = scene.forest.restrict_around(segments)
    scene.subject += f" around {format_policy_name(policy)}"


def _restrict_to_state(scene: ForestScene, observation: Any) -> None:
    index = scene.forest.entries.state_action_index
    state = index.find_state(observation)
    name = truncate_text(scene.names.format_state(index.states.keys[state]), _MAX_NAME_LENGTH)
    segments = scene.forest.find_segments_at(np.array([state]))
    if not len(segments):
        edge_indices, rows = scene.forest.entries.get_edge_indices(scene.forest.entry_ids)
        arrives = scene.forest.entries.edge_table.next_state[edge_indices] == state
        segments = np.unique(scene.forest.segment_indices[rows[arrives]])
    scene.forest = scene.forest.restrict_around(segments)
    scene.subject += f" around {name}"
    _focus_on_states(scene, np.array([state]))
    scene.focus_description = f"bold frame: takes a step from {name}"


def _focus_on_states(scene: ForestScene, states: IntArray) -> None:
    """Focus on the segments at `states`, the best cycles first, then across their returns."""
    forest = scene.forest
    entries = forest.entries
    segments = forest.find_segments_at(states)
    first_ids = forest.first_ids[segments]
    values = entries.value[first_ids]
    values /= np.where(forest.is_cycle[segments], entries.length[first_ids], 1)[:, None]
    order = np.lexsort(values.T[::-1])[order_by_bisection(len(segments))]
    is_best_cycle = forest.is_cycle[segments]
    if is_best_cycle.any():
        is_best_cycle[is_best_cycle.copy()] = find_nondominated(values[is_best_cycle])
    order = order[np.argsort(~is_best_cycle[order], kind="stable")]
    scene.focus = segments[order[:_MAX_FOCUS_COUNT]].tolist()
    scene.focus_states = states.tolist()
    for segment in scene.focus:
        first_id = forest.first_ids[segment]
        if forest.get_links(segment) and entries.state[first_id] in states:
            total = format_return(entries.value[first_id], entries.length[first_id])
            scene.tags[segment].append(f"total {total}")


def _tag_policy(
    scene: ForestScene, policy: Policy, *, sets_focus: bool, is_alone: bool = False
) -> None:
    """Write the policy's value where it starts, and a swirl's shares on its cycles."""
    forest = scene.forest
    entries, initial_ids = policy.get_initial_entries()
    probabilities = policy.get_initial_probabilities()
    order = np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities)]
    segments = list(dict.fromkeys(forest.find_segments(initial_ids[order]).tolist()))
    if sets_focus:
        scene.focus_states += entries.state[initial_ids[order[:1]]].tolist()
        scene.focus += segments[: max(_MAX_FOCUS_COUNT - len(scene.focus), 1)]
        scene.focus_description = "bold frame: a policy starts there"
    name = format_policy_name(policy)
    if is_alone:
        scene.notes.append(f"{name.capitalize()}: {format_policy_value(policy)}.")
    for segment in segments:
        scene.policy_indices.setdefault(segment, policy.index)
        is_whole_policy = not (
            policy.is_stochastic or forest.is_cycle[segment] or forest.get_links(segment)
        )
        if not is_alone and len(scene.tags[segment]) < _MAX_POLICIES_PER_BLOCK:
            value = "" if is_whole_policy else f": {format_policy_value(policy)}"
            scene.tags[segment].append(name + value)
    if isinstance(policy, Swirl):
        segment_by_color = {
            int(entries.color[forest.first_ids[segment]]): segment
            for segment in np.flatnonzero(forest.is_cycle).tolist()
        }
        for share, cycle in zip(policy.shares, policy.cycles(), strict=True):
            scene.tags[segment_by_color[cycle.color]].append(f"swirl: {share:.1%} of the time")
