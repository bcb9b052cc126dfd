"""Automata that run a trajectory of a continuing task for longer than the trajectory lasts."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from policygraph.engine.policies.automaton import StepSelector, get_previous_reward
from policygraph.engine.policies.entry_automaton import EntryAutomaton
from policygraph.engine.policies.snapshot import NO_ACTION, PolicySnapshot, PolicyStep
from policygraph.engine.policies.swirl import SwirlAutomaton
from policygraph.engine.solvers.average_reward import AverageRewardSearch
from policygraph.graphs.entry_store import END, EntryKind
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.tabular_mdp import StartDistribution
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray

# A shortfall of the gain below this fraction of the largest reward is rounding error.
_GAIN_RTOL = 1e-6


class TrajectoryExtension:
    """What the trajectory policies of one front share to continue past their trajectories.

    Args:
        snapshot: The entries and the model.
        get_search: Returns the average-reward search of the model, which is run on first use.
        empty_graph: A graph over the same states with no entries.

    Attributes:
        reward_scale: The largest absolute reward of each objective, or 1.
    """

    def __init__(
        self,
        snapshot: PolicySnapshot,
        get_search: Callable[[], AverageRewardSearch],
        empty_graph: PolicyGraph,
    ) -> None:
        self.snapshot = snapshot
        self.get_search = get_search
        self.empty_graph = empty_graph
        reward_scale = abs(snapshot.mdp.reward).max(axis=0)
        self.reward_scale = np.where(reward_scale > 0, reward_scale, 1)


class SwirlPlan(NamedTuple):
    """The arguments of a swirl, and the mask of the states from which it earns its gain."""

    tables: list[IntArray]
    weights: FloatArray
    can_start: BoolArray


class ChainingAutomaton(EntryAutomaton):
    """Chains trajectories, each time the one that best corrects the deviation from `rate`.

    If `rate` is sustainable, it takes no trajectory after which it would not be. If the
    trajectories still fall behind, it switches to a swirl that earns at least `rate`. `advance`
    covers the first trajectory alone, which is what `value` refers to.
    """

    def __init__(
        self,
        extension: TrajectoryExtension,
        initial_entry_ids: IntArray,
        value: FloatArray,
        length: float,
    ) -> None:
        super().__init__(extension.snapshot, initial_entry_ids, value)
        self.extension = extension
        self.length = length
        self.rate = value / length
        # The scaled deficit that chaining alone is expected to recover.
        self.max_deficit = 1 + length / 4
        self._sustains_rate_by_entry: dict[int, bool] = {}

    def start_episode(self) -> StepSelector:
        return _ChainingSelector(self)

    @cached_property
    def is_sustainable(self) -> bool:
        return all(map(self._sustains_rate, self.initial_entry_ids.tolist()))

    def select_trajectory(self, state: int, deficit: FloatArray) -> int:
        """Return the entry of `state` that best offsets `deficit`, which is in reward scales."""
        entries = self.snapshot.entries
        entry_ids = self.snapshot.get_active_entries(state)
        entry_ids = entry_ids[entries.kind[entry_ids] == EntryKind.TRAJECTORY]
        if state in self.initial_entry_by_state:
            entry_ids = np.append(self.initial_entry_by_state[state], entry_ids)
        # A surplus that cannot be spent must not outweigh the objectives that are behind.
        deficit = np.maximum(deficit, -self.max_deficit)
        surplus = entries.value[entry_ids] - entries.length[entry_ids, None] * self.rate
        residual = np.linalg.norm(deficit - surplus / self.extension.reward_scale, axis=1)
        for entry_id in entry_ids[np.argsort(residual.round(5), kind="stable")].tolist():
            if not self.is_sustainable or self._sustains_rate(entry_id):
                return int(entry_id)
        return int(self.snapshot.find_closest_entries(np.array([state]), self.rate[None], 0)[0])

    def build_swirl_if_behind(self, state: int, deficit: FloatArray) -> SwirlAutomaton | None:
        """Return a swirl from `state` if chaining can no longer earn a sustainable `rate`."""
        if not (self.is_sustainable and 0 <= state < len(self._can_sustain)):
            return None
        if not self._can_sustain[state]:
            return None
        entry_ids = self.snapshot.get_active_entries(state).tolist()
        if deficit.max() <= self.max_deficit and any(map(self._sustains_rate, entry_ids)):
            return None
        plan = next(plan for plan in self.swirl_plans if plan.can_start[state])
        snapshot = replace(self.snapshot, start=StartDistribution.at_state(state))
        scratch_graph = self.extension.empty_graph.create_empty()
        return SwirlAutomaton(snapshot, scratch_graph, plan.tables, plan.weights)

    def _sustains_rate(self, entry_id: int) -> bool:
        """Return whether `rate` is sustainable from every state where the trajectory can end."""
        if entry_id not in self._sustains_rate_by_entry:
            entries = self.snapshot.entries
            edges = entries.edge_table
            edge_indices, _ = entries.get_edge_indices(entries.find_reachable(np.array([entry_id])))
            end_states = edges.next_state[edge_indices[edges.successor[edge_indices] == END]]
            sustains_rate = bool(len(end_states) and self._can_sustain[end_states].all())
            self._sustains_rate_by_entry[entry_id] = sustains_rate
        return self._sustains_rate_by_entry[entry_id]

    @cached_property
    def swirl_plans(self) -> list[SwirlPlan]:
        """The swirls that earn at least `rate`, the closest first."""
        search = self.extension.get_search()
        return [
            SwirlPlan(
                tables=[search.build_policy_table(vertex) for vertex in mixture.vertices],
                weights=mixture.weights,
                can_start=search.can_reach(mixture),
            )
            for mixture in search.find_mixtures(self.rate)
        ]

    @cached_property
    def _can_sustain(self) -> BoolArray:
        can_sustain = np.zeros(self.snapshot.mdp.state_count, bool)
        for plan in self.swirl_plans:
            can_sustain |= plan.can_start
        return can_sustain


class _ChainingSelector:
    def __init__(self, automaton: ChainingAutomaton) -> None:
        self._automaton = automaton
        self._total_reward = np.zeros(len(automaton.rate))
        self._swirl: StepSelector | None = None

    def select_step(
        self, state: int, reward: Any, previous: PolicyStep | None, step_count: int
    ) -> PolicyStep | None:
        if self._swirl is not None:
            return self._swirl.select_step(state, reward, previous, step_count)
        automaton = self._automaton
        if previous is None:
            entry_id = automaton.initial_entry_by_state.get(state, END)
        else:
            self._total_reward += get_previous_reward(previous, state, reward, len(automaton.rate))
            entry_id = previous.successors.get(state, END)
        if entry_id == END:
            deficit = automaton.rate * step_count - self._total_reward
            deficit /= automaton.extension.reward_scale
            if previous is not None and (swirl := automaton.build_swirl_if_behind(state, deficit)):
                self._swirl = swirl.start_episode()
                return self._swirl.select_step(state, reward, previous, step_count)
            entry_id = automaton.select_trajectory(state, deficit)
        return None if entry_id == END else automaton.snapshot.get_entry_step(entry_id)


class StationaryTrajectoryAutomaton(EntryAutomaton):
    """Keeps the trajectory's action in each of its states, and elsewhere moves toward a cycle."""

    def __init__(
        self,
        extension: TrajectoryExtension,
        initial_entry_ids: IntArray,
        value: FloatArray,
        length: float,
    ) -> None:
        super().__init__(extension.snapshot, initial_entry_ids, value)
        self._extension = extension
        self._rate = value / length

    def start_episode(self) -> Self:
        return self

    @property
    def is_sustainable(self) -> bool:
        _, shortfall = self._completion
        return shortfall <= _GAIN_RTOL

    def select_step(
        self, state: int, reward: Any, previous: PolicyStep | None, step_count: int
    ) -> PolicyStep | None:
        policy_table, _ = self._completion
        if not 0 <= state < len(policy_table) or policy_table[state] < 0:
            return None
        return self.snapshot.get_action_step(
            state, self.snapshot.mdp.action.item(policy_table[state])
        )

    def build_actions(self) -> IntArray:
        """Return the action index of each state, or `NO_ACTION`."""
        policy_table, _ = self._completion
        return np.where(policy_table >= 0, self.snapshot.mdp.action[policy_table], NO_ACTION)

    @cached_property
    def _completion(self) -> tuple[IntArray, float]:
        """A state-action index for each state, and the scaled shortfall of their gain."""
        entries = self.snapshot.entries
        mdp = self.snapshot.mdp
        entry_ids = entries.find_reachable(self.initial_entry_ids)
        entry_ids = entry_ids[np.argsort(entries.max_length[entry_ids], kind="stable")]
        states = entries.state[entry_ids]
        own_table = np.full(mdp.state_count, -1)
        own_table[states] = mdp.find_state_actions(states, entries.action[entry_ids])
        default_table = mdp.get_first_state_actions()
        base_tables = [default_table]
        if (own_table[entries.build_mdp(entry_ids).next_state] < 0).any():
            search = self._extension.get_search()
            base_tables += map(search.build_policy_table, search.vertices)
        completed_tables = [
            np.where(own_table >= 0, own_table, np.where(table >= 0, table, default_table))
            for table in base_tables
        ]
        shortfalls = list(map(self._compute_shortfall, completed_tables))
        return completed_tables[int(np.argmin(shortfalls))], min(shortfalls)

    def _compute_shortfall(self, policy_table: IntArray) -> float:
        mdp = self.snapshot.mdp
        start = self.snapshot.start
        chain = mdp.build_chain(policy_table)
        is_visited = chain.find_reachable(start.states)
        if (policy_table[is_visited] < 0).any():
            return np.inf
        rewards = mdp.mean_reward[policy_table[is_visited]]
        gains = chain.restrict(is_visited).solve_average_reward(rewards).gain
        gain = start.probability @ gains[is_visited.cumsum()[start.states] - 1]
        return float(((self._rate - gain) / self._extension.reward_scale).clip(0).max())
