"""Scenes of fronts and policies, with one display color for each policy."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from policygraph.engine.front import Front
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.policies.mixture import MixturePolicy
from policygraph.engine.policies.swirl import Swirl
from policygraph.errors import InputError
from policygraph.utils.arrays import subsample_evenly
from policygraph.viz.display_colors import TEXT_COLOR, get_display_color, select_distinct_colors
from policygraph.viz.labels import DisplayNames, format_count, format_number, format_percentage
from policygraph.viz.layout.node_positions import is_grid_world
from policygraph.viz.scenes.base import (
    MAX_LANE_COUNT,
    MAX_LEGEND_ROW_COUNT,
    Arrow,
    ArrowStyle,
    LegendRow,
    Scene,
)
from policygraph.viz.scenes.likely_paths import select_likely_paths
from policygraph.viz.scenes.limits import UNLIMITED, EdgeLimits
from policygraph.viz.scenes.policy_arrows import (
    PolicyArrows,
    create_policy_arrows,
    format_cycle_name,
    format_objective_values,
    format_policy_label,
    format_policy_name,
    format_policy_value,
)

_MAX_FOLDED_POLICY_COUNT = 3
_MAX_LABELLED_OUTCOME_COUNT = 16
_MAX_MAP_POLICY_COUNT = 6
_MIN_MAP_STATE_COUNT = 60
_MAX_ARROWS_PER_EDGE = 20
_MAX_STOCHASTIC_POLICY_COUNT = 6


def build_front_scene(front: Front, names: DisplayNames, limits: EdgeLimits) -> Scene:
    """Return the scene of as many policies of `front` as fit within `limits`."""
    title = f"{format_count(len(front), 'policy', 'policies')} by {front.meaning}"
    scene = build_policies_scene(title, front, front.objectives, names, limits)
    scene.notes += front.notes()
    return scene


def build_policy_scene(policy: Policy, names: DisplayNames, limits: EdgeLimits) -> Scene:
    """Return the scene of one policy. A swirl's legend has the share and rate of each cycle."""
    title = f"{format_policy_name(policy).capitalize()}: {format_policy_value(policy)}"
    if isinstance(policy, MixturePolicy):
        return _build_mixture_scene(title, policy, names, limits)
    scene = build_policies_scene(title, [policy], policy.objectives, names, limits)
    state_actions = {(arrow.source, arrow.action) for arrow in scene.arrows}
    if policy.is_stochastic and len(state_actions) > len({state for state, _ in state_actions}):
        scene.notes.append("Where it has several actions, the step or the history selects one.")
    if isinstance(policy, Swirl):
        scene.headers += ("time",)
        scene.legend = [row._replace(name="swirl", cells=(*row.cells, "")) for row in scene.legend]
        for index, (share, cycle) in enumerate(zip(policy.shares, policy.cycles(), strict=True)):
            cells = (*map(format_number, cycle.rate), format_number(cycle.length), f"{share:.1%}")
            display_color = get_display_color(policy.index)
            scene.legend.append(LegendRow(display_color, format_cycle_name(index), cells))
        scene.notes.append("It alternates between its cycles, and switches only after whole laps.")
    return scene


def build_policies_scene(
    title: str,
    policies: Sequence[Policy],
    objectives: tuple[str, ...],
    names: DisplayNames,
    limits: EdgeLimits,
    probabilities: Sequence[float] = (),
) -> Scene:
    """Return the scene of as many of `policies` as fit, from both ends of their order inward.

    Where too few stochastic policies fit whole, their likely paths are shown instead. The
    legend has `probabilities`, those of a mixture's components, if they are given.

    Raises:
        InputError: The policies come from different learners.
    """
    scene = Scene(title, [], names, headers=(*objectives, "length"))
    if not policies:
        return scene
    policies = _separate_indices(policies)
    probability_by_index = dict(zip([p.index for p in policies], probabilities, strict=False))
    ordered = [policies[index] for index in order_by_bisection(len(policies))]
    scene.entries = entries = ordered[0].get_initial_entries()[0]
    has_positions = limits.has_positions or is_grid_world(entries)
    stochastic_limit = limits.stochastic_on_grid if has_positions else limits.stochastic
    selected = _select_whole_policies(ordered, names, limits, stochastic_limit, has_positions)
    if ordered[0].is_stochastic and len(selected) < min(len(ordered), 2):
        drawn = _add_likely_paths(scene, ordered, limits, stochastic_limit)
    elif len(ordered) == 1 and selected and _is_crowded(selected[0].arrows, limits):
        unfolded_limits = replace(limits, min_relative_flow=0.0)
        drawn = _add_likely_paths(scene, ordered, unfolded_limits, len(selected[0].arrows))
    elif selected:
        drawn = [item.policy for item in selected]
        scene.arrows = [arrow for item in selected for arrow in item.arrows]
    else:
        drawn = ordered[:1]
        scene.arrows = create_policy_arrows(drawn[0], names, limits.total, is_alone=True).arrows
        scene.notes.append(f"Cut down to its first {format_count(len(scene.arrows), 'edge')}.")
    if len({policy.get_initial_entries()[0].state_action_index for policy in drawn}) > 1:
        raise InputError("The policies come from different learners. Draw each learner's apart.")
    if len(drawn) < len(policies):
        scene.notes.append(
            f"Cut down to {len(drawn):,} of {len(policies):,} policies, from across the front."
        )
    scene.arrows = _arrange_lanes(scene.arrows, merges=limits is not UNLIMITED)
    drawn.sort(key=lambda policy: policy.index)
    scene.start_states = list(
        dict.fromkeys(state for policy in drawn for state, _, _ in policy.first_entries())
    )
    for row in subsample_evenly(np.arange(len(drawn)), MAX_LEGEND_ROW_COUNT).tolist():
        policy = drawn[row]
        cells = (*format_objective_values(policy), format_number(policy.length))
        if probabilities:
            cells += (f"{probability_by_index[policy.index]:.1%}",)
        label = format_policy_label(policy)
        scene.legend.append(LegendRow(get_display_color(policy.index), label, cells))
    if len(drawn) <= _MAX_MAP_POLICY_COUNT:
        _separate_colors(scene, [policy.index for policy in drawn])
    if len(drawn) > len(scene.legend):
        scene.notes.append(f"The legend lists {len(scene.legend)} of {len(drawn):,} policies.")
    if scene.is_stochastic and any("±" in cell for row in scene.legend for cell in row.cells):
        scene.notes.append("± is a 95% interval. Probabilities and rewards are estimates too.")
    if entries.state_action_index.max_step is not None:
        scene.notes.append("The task depends on the step, so a state is (observation, step).")
    _label_restarts(scene, drawn[0])
    return scene


def _build_mixture_scene(
    title: str, mixture: MixturePolicy, names: DisplayNames, limits: EdgeLimits
) -> Scene:
    """Return the scene of the components, each in its own color and with its probability."""
    probabilities = mixture.probabilities.tolist()
    scene = build_policies_scene(
        title, mixture.components, mixture.objectives, names, limits, probabilities
    )
    scene.headers += ("probability",)
    scene.notes.append("It draws one of these policies at the start of each episode.")
    return scene


def _separate_indices(policies: Sequence[Policy]) -> Sequence[Policy]:
    """Give unlisted policies, which may share an index, each an index and so a color of its own."""
    unused_indices = itertools.count(max(policy.index for policy in policies) + 1)
    used_indices = {policy.index for policy in policies if policy.is_listed}
    separated = []
    for policy in policies:
        if not policy.is_listed and policy.index in used_indices:
            policy = policy.copy()
            policy.index = next(unused_indices)
        used_indices.add(policy.index)
        separated.append(policy)
    return separated


def order_by_bisection(count: int) -> list[int]:
    """Return the indices below `count`: both ends first, then the middle of each gap.

    Example:
        >>> order_by_bisection(5)
        [0, 4, 2, 1, 3]
    """
    order = [0, count - 1][:count]
    gaps = [(0, count - 1)]
    for low, high in gaps:
        if high - low > 1:
            middle = (low + high) // 2
            order.append(middle)
            gaps += [(low, middle), (middle, high)]
    return order


def _select_whole_policies(
    policies: list[Policy],
    names: DisplayNames,
    limits: EdgeLimits,
    stochastic_limit: int,
    has_positions: bool,
) -> list[PolicyArrows]:
    """Return the longest prefix of `policies` whose arrows all fit within the limits."""
    selected: list[PolicyArrows] = []
    probability_by_transition: dict[tuple[Hashable, ...], float] = {}
    arrow_count = 0
    edge_limit = limits.map_total if has_positions else limits.total
    for policy in policies:
        item = create_policy_arrows(policy, names, edge_limit, is_alone=len(policies) == 1)
        if not selected and len({arrow.source for arrow in item.arrows}) < _MIN_MAP_STATE_COUNT:
            edge_limit = limits.total
        probability_by_transition |= {_get_transition(a): a.probability for a in item.arrows}
        is_stochastic = len(policy.get_initial_entries()[1]) > 1 or any(
            probability < 1 for probability in probability_by_transition.values()
        )
        arrow_count += len(item.arrows)
        if (
            not item.is_complete
            or len(probability_by_transition) > edge_limit
            or (is_stochastic and len(probability_by_transition) > stochastic_limit)
            or arrow_count > _MAX_ARROWS_PER_EDGE * edge_limit
        ):
            break
        selected.append(item)
        is_map = edge_limit > limits.total
        is_crowded = is_stochastic and len(selected) == _MAX_STOCHASTIC_POLICY_COUNT
        if (is_map and len(selected) == _MAX_MAP_POLICY_COUNT) or (
            is_crowded and not limits.is_explicit
        ):
            break
    return selected


def _is_crowded(arrows: list[Arrow], limits: EdgeLimits) -> bool:
    """Return whether a policy has so many outcomes that its actions read better in the boxes."""
    outcome_count = sum(arrow.probability < 1 for arrow in arrows)
    return limits is not UNLIMITED and outcome_count > _MAX_LABELLED_OUTCOME_COUNT


def _add_likely_paths(
    scene: Scene, policies: list[Policy], limits: EdgeLimits, edge_limit: int
) -> list[Policy]:
    """Add the likely paths of the first few of `policies` to `scene`, and return those policies."""
    rankings = select_likely_paths(
        policies[:_MAX_FOLDED_POLICY_COUNT],
        edge_limit=edge_limit,
        path_limit=limits.total,
        min_relative_flow=limits.min_relative_flow,
        max_edges_per_state=math.inf if len(policies) == 1 else limits.overlaid_per_state,
    )
    scene.arrows = [arrow for ranking in rankings for arrow in ranking.create_arrows(scene.names)]
    coverages = [format_percentage(ranking.compute_coverage()) for ranking in rankings]
    if len(rankings) == 1:
        scene.captions = rankings[0].create_captions(scene.arrows, scene.names)
        if rankings[0].compute_coverage() > 1 - 1e-9:
            return [rankings[0].policy]
        scene.notes.append(
            f"Cut down to the likely paths, which make up {coverages[0]} of its steps. "
            '"elsewhere" is the probability of the outcomes that are not drawn. '
            "plot_policy shows every state."
        )
    else:
        listed = ", ".join(
            f"{coverage} for {format_policy_label(ranking.policy)}"
            for ranking, coverage in zip(rankings, coverages, strict=True)
        )
        scene.notes.append(
            f"Cut down to the likely paths. Their share of all steps is {listed}. "
            "Draw one policy, or use plot_policy, to see more."
        )
    return [ranking.policy for ranking in rankings]


def _separate_colors(scene: Scene, policy_indices: list[int]) -> None:
    """Recolor the few policies of a long front whose display colors happen to be similar."""
    display_colors = select_distinct_colors(policy_indices)
    color_by_index = dict(zip(policy_indices, display_colors, strict=True))
    for arrow in scene.arrows:
        arrow.display_color = color_by_index[arrow.policy_indices[0]]
    scene.legend = [
        row._replace(display_color=display_color)
        for row, display_color in zip(scene.legend, display_colors, strict=True)
    ]


def _label_restarts(scene: Scene, policy: Policy) -> None:
    if not isinstance(policy, GraphPolicy):
        return
    snapshot = policy.automaton.snapshot
    states = snapshot.state_action_index.states.keys
    actions = snapshot.state_action_index.actions.keys
    restarts = {(states[s], actions[a], states[t]) for s, a, t in snapshot.restarts.tolist()}
    scene.label_restarts(lambda *transition: transition in restarts)


def _arrange_lanes(arrows: list[Arrow], *, merges: bool) -> list[Arrow]:
    """Order parallel arrows by policy, and with `merges` replace too many of them by one."""
    lanes_by_transition = defaultdict(list)
    for arrow in arrows:
        lanes_by_transition[_get_transition(arrow)].append(arrow)
    arranged = []
    for lanes in lanes_by_transition.values():
        lanes.sort(key=lambda arrow: arrow.policy_indices)
        arranged += [_merge_lanes(lanes)] if merges and len(lanes) > MAX_LANE_COUNT else lanes
    return arranged


def _get_transition(arrow: Arrow) -> tuple[Hashable, ...]:
    return arrow.source, arrow.action, arrow.target, arrow.terminated


def _merge_lanes(lanes: list[Arrow]) -> Arrow:
    policy_indices = tuple(dict.fromkeys(i for arrow in lanes for i in arrow.policy_indices))
    return replace(
        lanes[0],
        display_color=TEXT_COLOR,
        style=ArrowStyle.MERGED,
        annotation=format_count(len(policy_indices), "policy", "policies"),
        policy_indices=policy_indices,
    )
