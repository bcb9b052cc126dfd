"""The JSON data of the explorer's page."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from policygraph.engine.front import Front
from policygraph.engine.front_export import format_remark
from policygraph.engine.policies.action_frame import ActionVisits, reindex_keys
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.policies.visits import VisitUnit, compute_entry_visits
from policygraph.graphs.entry_store import EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.indexing import KeyIndex
from policygraph.utils.arrays import (
    EMPTY_IDS,
    FloatArray,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    group_rows,
)
from policygraph.viz.display_colors import get_display_color
from policygraph.viz.dot import assign_node_ids
from policygraph.viz.heat_map.categories import COMPARISON_COLORS, get_action_colors
from policygraph.viz.heat_map.dimensions import build_state_dimensions
from policygraph.viz.heat_map.facets import select_axes
from policygraph.viz.html.entry_tables import (
    EntryTables,
    compute_probability_margins,
    describe_entries,
    encode_numbers,
)
from policygraph.viz.labels import DisplayNames, format_number, truncate_text
from policygraph.viz.layout.base import Layout
from policygraph.viz.layout.node_positions import PositionLookup, is_grid_policy
from policygraph.viz.scenes.base import Scene
from policygraph.viz.scenes.policy import order_by_bisection
from policygraph.viz.scenes.policy_arrows import (
    format_objective_values,
    format_policy_value,
    is_valued_per_step,
)

_MAX_POINT_COUNT = 2_000
_MAX_DETAILED_POLICY_COUNT = 256
_MAX_STEPPING_NUMBER_COUNT = 900_000
_NUMBERS_PER_ENTRY = 6
_NUMBERS_PER_OUTCOME = 8
_MAX_VISIT_ROW_COUNT = 120_000
_MAX_SEARCHABLE_STATE_COUNT = 20_000
_MAX_SAMPLED_ENTRY_COUNT = 20_000
_MAX_SAMPLED_ENTRIES_PER_STATE = 100
_MAX_DIMENSION_COUNT = 32
_MAX_NAME_LENGTH = 200


class PageData:
    """Collects the data of one page, and assigns page-wide indices to its states and actions.

    Attributes:
        detailed_policies: The policies that can be stepped through, from the front's ends inward.
    """

    def __init__(self, front: Front, names: DisplayNames) -> None:
        self._front = front
        self._names = names
        self._states = KeyIndex()
        self._actions = KeyIndex()
        self._tables = EntryTables(self._states, self._actions)
        self._pictures: list[dict[str, Any]] = []
        self._records: dict[int, dict[str, Any]] = {}
        self._ids_by_store: dict[EntryStore, IntArray] = {}
        self._visit_row_count = 0
        self.detailed_policies: list[Policy] = []
        self._add_detailed_policies()

    def add_picture(self, scene: Scene, layout: Layout, policy: Policy | None = None) -> str:
        """Register the picture of the whole front or of `policy`, and return its template's id."""
        if policy is not None:
            self._records[policy.index]["picture"] = len(self._pictures)
        node_ids = assign_node_ids(layout.centers)
        node_by_state = {self._states.add(state): node for (_, state), node in node_ids.items()}
        arrows = [
            {
                "source": self._states.add(arrow.source),
                "action": self._actions.add(arrow.action),
                "target": self._states.add(arrow.target),
                "policies": arrow.policy_indices,
            }
            for arrow in scene.arrows
        ]
        template_id = f"picture-{len(self._pictures)}"
        self._pictures.append(
            {
                "template": template_id,
                "nodes": node_by_state,
                "stateOrder": list(node_by_state),
                "arrows": arrows,
                "labels": [label.policy_indices for label in layout.labels],
                "notes": [" · ".join(scene.describe_marks()), *scene.notes, *layout.notes],
            }
        )
        return template_id

    def to_dict(
        self,
        graph: PolicyGraph | None,
        forest_store: EntryStore,
        *,
        positions: PositionLookup,
        component_names: Sequence[str] | None,
    ) -> dict[str, Any]:
        """Return the data, with a sample of each state's entries in `graph`, or else those held."""
        for policy in self.detailed_policies:
            is_in_forest = policy.get_initial_entries()[0] is forest_store
            self._records[policy.index]["isInForest"] = is_in_forest
        self._add_other_policies()
        store = forest_store if graph is None else graph.entries
        entry_ids = self._ids_by_store.get(store, EMPTY_IDS)
        if graph is not None:
            entry_ids = graph.get_reachable_entry_ids()
        index = store.state_action_index
        for state in index.states.keys[:_MAX_SEARCHABLE_STATE_COUNT]:
            self._states.add(state)
        for action in index.actions.keys:
            self._actions.add(action)
        search_note = ""
        if len(self._states) < len(index.states):
            search_note = f"Search covers {len(self._states):,} of {len(index.states):,} states."
        state_entries, entry_counts = self._sample_entries(store, entry_ids)
        dimensions, heat_axes = self._describe_dimensions(
            positions, component_names, index.make_state_key
        )
        return {
            "objectives": self._front.objectives,
            "frontAxes": select_front_axes(self._front.values),
            "policies": [self._records[index] for index in sorted(self._records)],
            "pictures": self._pictures,
            "entries": self._tables.entries,
            "decisions": self._tables.decisions,
            "outcomes": self._tables.outcomes,
            "stateEntries": state_entries,
            "states": {
                "names": [
                    truncate_text(self._names.format_state(state), _MAX_NAME_LENGTH)
                    for state in self._states.keys
                ],
                "entryCounts": entry_counts.tolist(),
            },
            "actions": {
                "names": [
                    truncate_text(self._names.format_action(action), _MAX_NAME_LENGTH)
                    for action in self._actions.keys
                ],
                "displayColors": get_action_colors(self._actions.keys, self._names),
            },
            "entryScope": "of this page's policies" if graph is None else "in the graph",
            "searchNote": search_note,
            "dimensions": dimensions,
            "heatAxes": heat_axes,
            "comparisonColors": COMPARISON_COLORS,
        }

    def _add_detailed_policies(self) -> None:
        ids_by_store: dict[EntryStore, list[IntArray]] = defaultdict(list)
        policies_by_store: dict[EntryStore, list[Policy]] = defaultdict(list)
        number_count = 0
        for index in order_by_bisection(len(self._front))[:_MAX_DETAILED_POLICY_COUNT]:
            policy = self._front[index]
            store, entry_ids, *_ = compute_entry_visits(policy)
            decision_rows, _ = group_rows(store.state[entry_ids], store.action[entry_ids])
            outcome_counts = store.outcome_count[entry_ids]
            number_count += int(outcome_counts.sum()) + _NUMBERS_PER_ENTRY * len(entry_ids)
            number_count += _NUMBERS_PER_OUTCOME * int(outcome_counts[decision_rows].sum())
            if number_count > _MAX_STEPPING_NUMBER_COUNT:
                break
            self.detailed_policies.append(policy)
            ids_by_store[store].append(entry_ids)
            policies_by_store[store].append(policy)
            visits = self._describe_visits(policy.count_visits())
            self._records[index] = _summarize_policy(policy) | {
                "visits": visits,
                "remark": format_remark(policy),
            }
        for store, policies in policies_by_store.items():
            entry_ids = np.unique(np.concatenate(ids_by_store[store]))
            self._ids_by_store[store] = entry_ids
            first_index = self._tables.add_entries(policies[0], entry_ids)
            for policy in policies:
                page_indices = first_index + np.searchsorted(
                    entry_ids, policy.get_initial_entries()[1]
                )
                self._records[policy.index]["starts"] = _describe_starts(policy, page_indices)

    def _add_other_policies(self) -> None:
        """Add the remaining points of the front, with their tables as far as the budget goes."""
        for rank, index in enumerate(order_by_bisection(len(self._front))[:_MAX_POINT_COUNT]):
            if index in self._records:
                continue
            policy = self._front[index]
            self._records[index] = _summarize_policy(policy)
            if rank < _MAX_DETAILED_POLICY_COUNT and self._visit_row_count < _MAX_VISIT_ROW_COUNT:
                self._records[index]["visits"] = self._describe_visits(policy.count_visits())

    def _describe_visits(self, visits: ActionVisits) -> dict[str, Any]:
        visits = visits.aggregate(by_step=True)
        self._visit_row_count += len(visits.states)
        return {
            "state": reindex_keys(visits.index.states, visits.states, self._states).tolist(),
            "action": reindex_keys(visits.index.actions, visits.actions, self._actions).tolist(),
            "step": None if visits.steps is None else visits.steps.tolist(),
            "count": encode_numbers(visits.counts),
            "dependsOnStep": visits.depends_on_step,
            "unit": visits.unit.value,
            "isFraction": visits.unit is VisitUnit.LONG_RUN_FRACTION,
        }

    def _sample_entries(
        self, store: EntryStore, entry_ids: IntArray
    ) -> tuple[dict[str, Any], IntArray]:
        """Return an even sample of each state's entries, and each state's count of entries."""
        index = store.state_action_index
        page_states = np.array(
            [self._states.index_by_key.get(state, -1) for state in index.states.keys], np.intp
        )
        entry_ids = entry_ids[page_states[store.state[entry_ids]] >= 0]
        states = page_states[store.state[entry_ids]]
        counts = np.bincount(states, minlength=len(self._states))
        per_state = _MAX_SAMPLED_ENTRY_COUNT // max(int(np.count_nonzero(counts)), 1)
        sample_sizes = np.minimum(counts, np.clip(per_state, 2, _MAX_SAMPLED_ENTRIES_PER_STATE))
        ranks, owners = concatenate_ranges(np.zeros_like(counts), sample_sizes)
        rows = compute_offsets(counts)[owners] + ranks * counts[owners] // sample_sizes[owners]
        sampled_ids = entry_ids[np.argsort(states, kind="stable")[rows]]
        actions = reindex_keys(index.actions, store.action[sampled_ids], self._actions)
        columns = describe_entries(store, sampled_ids) | {
            "action": actions.tolist(),
            "offset": [0, *sample_sizes.cumsum().tolist()],
        }
        return columns, counts

    def _describe_dimensions(
        self, positions: PositionLookup, component_names: Sequence[str] | None, aggregation: object
    ) -> tuple[list[dict[str, Any]], list[int]]:
        """Return the heat map's dimensions over the visited states, and its default axes."""
        if not self._front:
            return [], []
        all_visits = [record["visits"] for record in self._records.values() if "visits" in record]
        states, rows = np.unique(
            np.concatenate([visits["state"] for visits in all_visits]), return_inverse=True
        )
        weights = np.concatenate([visits["count"] for visits in all_visits]) + 1e-12
        is_grid = positions is None and is_grid_policy(self._front[0])
        dimensions = build_state_dimensions(
            [self._states.keys[state] for state in states.tolist()],
            np.bincount(rows, weights).astype(float),
            self._names,
            component_names=component_names,
            positions=positions,
            is_grid=is_grid,
            aggregation=aggregation,
        )
        axes = dimensions[::-1]
        if not is_grid:
            varying = [dimension for dimension in dimensions if dimension.used_level_count > 1]
            dimensions = (varying or dimensions)[:_MAX_DIMENSION_COUNT]
            row_count = len(all_visits[0]["state"])
            candidates = [dimension.take(rows[:row_count]) for dimension in dimensions]
            selected = select_axes(
                candidates, np.array(all_visits[0]["action"]), weights[:row_count]
            )
            axes = [d for d in dimensions if d.name in {axis.name for axis in selected}]
        records = [
            {
                "name": dimension.name,
                "levels": dimension.levels,
                "codes": dict(zip(states.tolist(), dimension.codes.tolist(), strict=True)),
                "isDownward": (is_grid and dimension is dimensions[0]) or not dimension.is_numeric,
            }
            for dimension in dimensions
        ]
        return records, [i for axis in axes for i, d in enumerate(dimensions) if d is axis]


def select_front_axes(values: FloatArray) -> tuple[int, int]:
    """Return the two objectives whose values over the front have the lowest correlation.

    Example:
        >>> select_front_axes(np.array([[0.0, 5, 1, 9], [1, 5, 2, 7], [2, 5, 3, 1]]))
        (0, 3)
    """
    varying = np.flatnonzero(np.ptp(values, axis=0) > 1e-9) if len(values) else np.zeros(0, int)
    if len(varying) < 2:
        return 0, min(1, max(values.shape[1] - 1, 0))
    correlations = np.corrcoef(values[:, varying].T).round(9)
    first, second = np.unravel_index(correlations.argmin(), correlations.shape)
    return int(varying[first]), int(varying[second])


def _summarize_policy(policy: Policy) -> dict[str, Any]:
    low, high = policy.interval if policy.is_stochastic else (policy.value, policy.value)
    return {
        "index": policy.index,
        "displayColor": get_display_color(policy.index),
        "value": encode_numbers(policy.value),
        "low": encode_numbers(low),
        "high": encode_numbers(high),
        "valueTexts": format_objective_values(policy),
        "lengthText": format_number(policy.length),
        "summary": format_policy_value(policy),
        "gamma": policy.gamma,
        "isPerStep": is_valued_per_step(policy),
        "isStochastic": policy.is_stochastic,
    }


def _describe_starts(policy: Policy, page_indices: IntArray) -> list[dict[str, Any]]:
    probabilities = policy.get_initial_probabilities()
    sample_count = np.nan
    if isinstance(policy, GraphPolicy):
        sample_count = policy.automaton.snapshot.start_sample_count
    margins = encode_numbers(compute_probability_margins(probabilities, sample_count))
    return [
        {"entry": entry, "probability": probability, "margin": margin}
        for entry, probability, margin in zip(
            page_indices.tolist(), probabilities.tolist(), margins, strict=True
        )
        if probability > 0
    ]
