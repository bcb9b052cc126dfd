"""The convex front of gains within each end component of a continuing model."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from policygraph.engine.solvers.config import SolverConfig
from policygraph.engine.solvers.scalarized.base import WarmStart
from policygraph.engine.solvers.scalarized.gain import EndComponents
from policygraph.mdp.reachability import (
    build_transition_graph,
    compute_attractor_policy,
    find_end_components,
    solve_almost_sure_reachability,
)
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.pareto.indicators import SOLVE_RTOL, compute_scale
from policygraph.pareto.linear_support import ScalarizedResult, compute_convex_coverage_set
from policygraph.pareto.mixtures import optimize_mixture
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray, RaggedArray, sum_by_group

# A rate that is computed from rounded rewards may exceed the equal gain by this fraction.
_TARGET_RTOL = 1e-6


class GainVertex(NamedTuple):
    """A vertex of one end component's convex front.

    Attributes:
        component: The index of the component.
        value: The gain, with shape (objectives,).
        policy_table: A policy with one recurrent class, in the component's own indices.
    """

    component: int
    value: FloatArray
    policy_table: IntArray


class Mixture(NamedTuple):
    """Vertices of one component, and the fractions of time on them that yield the gain `value`."""

    value: FloatArray
    vertices: list[GainVertex]
    weights: FloatArray


class AverageRewardSearch:
    """Finds the vertices of each maximal end component by linear support, on first use.

    Attributes:
        mdp: A model with no terminal outcomes.
        end_components: The result of `find_end_components(mdp)`.
        component_labels: The label of each component.
    """

    def __init__(self, mdp: TabularMDP, config: SolverConfig) -> None:
        self.mdp = mdp
        self._config = config
        self.end_components = find_end_components(mdp)
        labels, _ = self.end_components
        self.component_labels = np.flatnonzero(np.bincount(labels + 1)[1:])
        self._approach_tables: dict[int, IntArray] = {}

    @cached_property
    def vertices(self) -> list[GainVertex]:
        """The vertices of all components."""
        return [vertex for vertices, _ in self._fronts for vertex in vertices]

    @property
    def max_error(self) -> FloatArray:
        """For each objective, a bound on how far a component's front exceeds its vertices' hull."""
        errors = [error for _, error in self._fronts]
        return np.asarray(np.max([np.zeros(self.mdp.objective_count), *errors], axis=0))

    @property
    def has_choices(self) -> bool:
        """Whether any component has several vertices, and so perhaps non-convex points."""
        return len(self.vertices) > len(self.component_labels)

    def get_approach_table(self, component: int) -> IntArray:
        """Return a policy that reaches a component with probability 1; -1 where none can."""
        if component not in self._approach_tables:
            goal_mask = np.zeros(self.mdp.state_action_count, bool)
            goal_mask[self._components[component].state_actions] = True
            self._approach_tables[component], _ = solve_almost_sure_reachability(
                self.mdp, goal_mask
            )
        return self._approach_tables[component]

    def build_policy_table(self, vertex: GainVertex) -> IntArray:
        """Return the policy that moves to the recurrent class of `vertex`, and stays."""
        policy_table = self.get_approach_table(vertex.component).copy()
        self.write_vertex_actions(policy_table, vertex)
        return policy_table

    def write_vertex_actions(self, policy_table: IntArray, vertex: GainVertex) -> None:
        """Overwrite `policy_table` with the actions of `vertex` in the states of its component."""
        component = self._components[vertex.component]
        inner_table = vertex.policy_table
        if not component.mdp.has_stochastic_transitions:
            # Policy iteration maximizes the bias, but the shortest way into the cycle is clearer.
            is_recurrent = component.mdp.build_chain(inner_table).recurrent_class >= 0
            inner_table = compute_attractor_policy(
                component.mdp, np.where(is_recurrent, inner_table, -1)
            )
        policy_table[component.states] = component.state_actions[inner_table]

    def find_mixtures(
        self, floors: FloatArray, objective: FloatArray | None = None
    ) -> list[Mixture]:
        """Return the best mixture of each component that can reach `floors`, the best first.

        Args:
            floors: The minimum gain of each objective, or -inf.
            objective: The weights to maximize. By default the surplus is minimized.
        """
        reward_scale = abs(self.mdp.mean_reward).max(axis=0)
        is_target = objective is None
        if objective is None:
            objective = -1 / np.where(reward_scale > 0, reward_scale, 1)
        mixtures = []
        for vertices, _ in self._fronts:
            values = np.array([vertex.value for vertex in vertices])
            relaxed_floors = floors - _TARGET_RTOL * reward_scale
            if (values.max(axis=0) < relaxed_floors).any():
                continue
            solution = optimize_mixture(values, floors, objective, break_ties=not is_target)
            if (solution.value >= relaxed_floors).all():
                chosen = [vertices[index] for index in solution.indices]
                mixtures.append(Mixture(solution.value, chosen, solution.probabilities))
        return sorted(mixtures, key=lambda mixture: -float(mixture.value @ objective))

    def can_reach(self, mixture: Mixture) -> BoolArray:
        """Return the mask of the states that reach a mixture's component with probability 1."""
        return self.get_approach_table(mixture.vertices[0].component) >= 0

    @cached_property
    def _components(self) -> list[EndComponents]:
        labels, inner_mask = self.end_components
        state_actions = np.flatnonzero(inner_mask)
        by_label = RaggedArray(len(labels), labels[self.mdp.state[state_actions]], state_actions)
        return [EndComponents(self.mdp, labels, by_label[label]) for label in self.component_labels]

    @cached_property
    def _fronts(self) -> list[tuple[list[GainVertex], FloatArray]]:
        return [self._solve_component(index) for index in range(len(self.component_labels))]

    def _solve_component(self, index: int) -> tuple[list[GainVertex], FloatArray]:
        """Return a component's vertices, and the error that remains in each objective."""
        component = self._components[index]
        mdp = component.mdp
        config = self._config
        if mdp.state_action_count == mdp.state_count:
            policy_table = np.argsort(mdp.state)
            (value,) = _compute_gains(mdp, policy_table[None])
            return [GainVertex(index, value, policy_table)], np.zeros_like(value)
        warm_start = WarmStart()

        def solve(weights: FloatArray, thresholds: FloatArray) -> ScalarizedResult[IntArray]:
            guess = warm_start.guess_values(weights, mdp.state_count)
            (gains,), bias, tables = component.maximize_gains(weights, guess)
            warm_start.record(weights, bias - bias.mean(axis=0))
            indices = np.flatnonzero(gains > thresholds)
            if not len(indices):
                return ScalarizedResult(gains, weights[:0], [])
            tables = component.merge_recurrent_classes(tables[indices])
            if not mdp.has_stochastic_transitions:
                for table, index in zip(tables, indices, strict=True):
                    _prefer_early_cycle(mdp, table, weights[index], gains[index], bias[:, index])
            return ScalarizedResult(gains, _compute_gains(mdp, tables), list(tables))

        is_stochastic = mdp.has_stochastic_transitions

        def get_target_gap(solve_count: int) -> float:
            is_exact = not is_stochastic or solve_count < config.exact_solve_count
            return config.exact_gap if is_exact else config.convex_gap

        front = compute_convex_coverage_set(
            solve,
            mdp.objective_count,
            get_target_gap,
            config.max_vertex_count if is_stochastic else config.max_deterministic_vertex_count,
        )
        vertices = [
            GainVertex(index, value, table)
            for value, table in zip(front.values, front.policies, strict=True)
        ]
        return vertices, front.gap * compute_scale(front.values)


def _prefer_early_cycle(
    mdp: TabularMDP, policy_table: IntArray, weights: FloatArray, gain: float, bias: FloatArray
) -> None:
    """Among tied cycles of a deterministic model, switch to one through the first state.

    Cycles then tend to share that state, which is usually the start, so swirls converge faster.
    """
    rewards = mdp.reward @ weights
    advantages = rewards + bias[mdp.next_state] - bias[mdp.state] - gain
    is_tight = advantages >= -SOLVE_RTOL * abs(rewards).max()
    if np.count_nonzero(is_tight) <= mdp.state_count:
        return
    labels = build_transition_graph(mdp, is_tight).label_strong_components()
    is_tight &= labels[mdp.state] == labels[mdp.next_state]
    first_state = mdp.state[is_tight].min(initial=mdp.state_count - 1)
    if is_tight.any() and mdp.build_chain(policy_table).recurrent_class[first_state] < 0:
        last_steps = np.flatnonzero(is_tight & (mdp.next_state == first_state))
        table = np.full(mdp.state_count, -1)
        table[mdp.state[last_steps]] = last_steps
        policy_table[:] = compute_attractor_policy(
            mdp, compute_attractor_policy(mdp, table, is_tight)
        )


def _compute_gains(mdp: TabularMDP, policy_tables: IntArray) -> FloatArray:
    """Return the gain of each of `policy_tables`, which have one recurrent class each."""
    frequency = mdp.build_chain(policy_tables).solve_stationary_distribution()
    rewards = mdp.mean_reward[policy_tables.ravel()] * frequency[:, None]
    table_indices = np.arange(len(policy_tables)).repeat(mdp.state_count)
    return sum_by_group(table_indices, rewards, len(policy_tables))
