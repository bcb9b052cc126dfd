"""The most likely paths of a stochastic policy, with its rare outcomes folded into their states."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.visits import VisitUnit, compute_entry_visits
from policygraph.graphs.adjacency import Edge
from policygraph.utils.arrays import RaggedArray, argmax_by_group, group_rows
from policygraph.viz.display_colors import get_display_color
from policygraph.viz.labels import DisplayNames, format_percentage, pack_lines
from policygraph.viz.scenes.base import Arrow, ArrowStyle

# Ranks by probability the outcomes of transient states, whose long-run fraction is 0.
_MIN_VISIT_COUNT = 1e-9
_MIN_LISTED_ACTION_FRACTION = 0.1
_MIN_SOLE_ACTION_FRACTION = 0.995
_MIN_FIRST_PATH_LENGTH = 12
_MAX_CAPTION_LENGTH = 20


class Outcome(NamedTuple):
    """An outcome of a state and action, and how often a policy takes it."""

    flow: float
    edge: Edge


class LikelyPaths:
    """Enumerates the outcomes of a policy, merged over steps and colors, as paths.

    The first path follows the most frequent outcome from the most probable start state, until it
    ends or repeats a state. Each later one branches off at the most frequent outcome that is left.

    Attributes:
        policy: The policy.
        selected: The outcomes that `select_likely_paths` has accepted.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.selected: list[Outcome] = []
        visits = compute_entry_visits(policy)
        self._entries = entries = visits.entries
        self._unit = visits.unit
        _, group_indices = group_rows(
            entries.state[visits.entry_ids], entries.action[visits.entry_ids]
        )
        self._visit_counts = np.bincount(group_indices, visits.counts)
        self._entry_ids = visits.entry_ids[argmax_by_group(visits.counts, group_indices)]
        self._groups_by_state = RaggedArray(
            len(entries.state_action_index.states),
            entries.state[self._entry_ids],
            np.arange(len(self._entry_ids)),
        )
        self._expanded: set[Hashable] = set()

    def iterate_paths(self, min_relative_flow: float) -> Iterator[list[Outcome]]:
        """Yield paths by descending flow, down to `min_relative_flow` times the largest."""
        tie_breaker = itertools.count()
        keys = self._entries.state_action_index.states.keys
        _, initial_ids = self.policy.get_initial_entries()
        probabilities = self.policy.get_initial_probabilities()
        queue: list[tuple[float, int, Hashable, Outcome | None]] = [
            (-probability, next(tie_breaker), keys[state], None)
            for probability, state in zip(
                probabilities.tolist(), self._entries.state[initial_ids].tolist(), strict=True
            )
        ]
        heapq.heapify(queue)
        min_flow = min_relative_flow * min(self._visit_counts.max(initial=0), 1)
        while queue and (not self._expanded or -queue[0][0] >= min_flow):
            _, _, state, outcome = heapq.heappop(queue)
            path = [] if outcome is None else [outcome]
            while state not in self._expanded and not (path and path[-1].edge[3]["terminated"]):
                self._expanded.add(state)
                outcomes = self._list_outcomes(state)
                if not outcomes:
                    break
                for other in outcomes[1:]:
                    heapq.heappush(queue, (-other.flow, next(tie_breaker), other.edge[1], other))
                path.append(outcomes[0])
                state = outcomes[0].edge[1]
            if path:
                yield path

    def create_arrows(self, names: DisplayNames) -> list[Arrow]:
        """Return an arrow for each selected outcome, as wide as it is frequent."""
        max_flow = max(outcome.flow for outcome in self.selected)
        arrows = []
        for flow, edge in self.selected:
            arrow = Arrow.from_edge(edge, get_display_color(self.policy.index), names)
            arrow.style = ArrowStyle.WEIGHTED
            arrow.weight = flow / max_flow
            arrow.policy_indices = (self.policy.index,)
            arrows.append(arrow)
        return arrows

    def create_captions(
        self, arrows: Sequence[Arrow], names: DisplayNames
    ) -> dict[Hashable, list[str]]:
        """Return the actions, visits and folded probability of each state that `arrows` leave.

        An action that all the arrows of a state share moves from their labels to the caption.
        """
        flows: dict[Hashable, float] = defaultdict(float)
        drawn_actions: dict[Hashable, set[Hashable]] = defaultdict(set)
        for flow, edge in self.selected:
            flows[edge[0]] += flow
            drawn_actions[edge[0]].add(edge[3]["action"])
        captions = {}
        for state, flow in flows.items():
            visit_counts = self._count_visits_by_action(state)
            total = sum(visit_counts.values())
            items = [
                names.describe_action(action)
                if count >= _MIN_SOLE_ACTION_FRACTION * total
                else f"{names.describe_action(action)} ({format_percentage(count / total)})"
                for action, count in visit_counts.items()
                if action in drawn_actions[state] or count >= _MIN_LISTED_ACTION_FRACTION * total
            ]
            statistics = [self._format_visits(total)]
            if flow < total * (1 - 1e-6):
                statistics.append(f"{format_percentage(1 - flow / total)} elsewhere")
            captions[state] = pack_lines(items, ", ", _MAX_CAPTION_LENGTH) + pack_lines(
                statistics, ", ", _MAX_CAPTION_LENGTH
            )
        for arrow in arrows:
            if len(drawn_actions[arrow.source]) == 1:
                arrow.label = format_percentage(arrow.probability) if arrow.probability < 1 else ""
        return captions

    def compute_coverage(self) -> float:
        """Return the fraction of the policy's steps that the selected outcomes account for."""
        return min(1.0, sum(flow for flow, _ in self.selected) / float(self._visit_counts.sum()))

    def _format_visits(self, count: float) -> str:
        if self._unit is VisitUnit.LONG_RUN_FRACTION:
            return f"{format_percentage(round(count, 6))} of steps"
        text = f"{count:.2g}" if count < 10 else f"{count:.0f}"
        return "1 visit" if text == "1" else f"{text} visits"

    def _get_groups(self, state: Hashable) -> list[int]:
        state_index = self._entries.state_action_index.states.index_by_key[state]
        groups = self._groups_by_state[state_index]
        return list(groups[np.argsort(-self._visit_counts[groups], kind="stable")].tolist())

    def _count_visits_by_action(self, state: Hashable) -> dict[Hashable, float]:
        actions = self._entries.state_action_index.actions.keys
        return {
            actions[self._entries.action[self._entry_ids[group]]]: self._get_visit_count(group)
            for group in self._get_groups(state)
        }

    def _get_visit_count(self, group: int) -> float:
        return max(float(self._visit_counts[group]), _MIN_VISIT_COUNT)

    def _list_outcomes(self, state: Hashable) -> list[Outcome]:
        outcomes = [
            Outcome(self._get_visit_count(group) * edge[3]["probability"], edge)
            for group in self._get_groups(state)
            for edge in self._entries.iterate_edges(self._entry_ids[group : group + 1])
        ]
        return sorted(outcomes, key=lambda outcome: -outcome.flow)


def select_likely_paths(
    policies: Sequence[Policy],
    *,
    edge_limit: int,
    path_limit: int,
    min_relative_flow: float,
    max_edges_per_state: float,
) -> list[LikelyPaths]:
    """Select paths of each policy in turn, until `edge_limit` distinct edges are selected.

    A policy's first path may exceed `edge_limit` to reach the end of its episode, up to a total
    of `path_limit` edges. Later paths also stop at `max_edges_per_state`.
    """
    rankings = [LikelyPaths(policy) for policy in policies]
    iterators = {ranking: ranking.iterate_paths(min_relative_flow) for ranking in rankings}
    selected_keys: set[tuple[Hashable, ...]] = set()
    selected_states: set[Hashable] = set()
    while iterators:
        for ranking, paths in list(iterators.items()):
            path = next(paths, [])
            if path and not ranking.selected:
                if len(path) * len(rankings) > edge_limit and not path[-1].edge[3]["terminated"]:
                    path = path[: max(edge_limit // len(rankings), _MIN_FIRST_PATH_LENGTH)]
                path = path[: max(path_limit - len(selected_keys), 0)]
            keys = {(edge[0], edge[3]["action"], edge[1]) for _, edge in path} - selected_keys
            states = selected_states | {state for _, edge in path for state in edge[:2]}
            max_count = min(edge_limit, max_edges_per_state * max(len(states), 1))
            if not path or (ranking.selected and len(selected_keys) + len(keys) > max_count):
                del iterators[ranking]
                continue
            ranking.selected += path
            selected_keys |= keys
            selected_states = states
    return [ranking for ranking in rankings if ranking.selected]
