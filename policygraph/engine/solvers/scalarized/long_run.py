"""The optimal gain of a multichain model.

Each maximal end component is solved on its own. Choosing where to stay is then a total-reward
problem on the quotient by those components (Ashok, Chatterjee, Daca, Kretinsky and Meggendorfer,
2017, "Value iteration for long-run average reward in Markov decision processes").
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policygraph.engine.solvers.scalarized.base import ScalarizedSolver, SwitchEffects, WarmStart
from policygraph.engine.solvers.scalarized.gain import EndComponents
from policygraph.engine.solvers.scalarized.topological import TopologicalPolicyIteration
from policygraph.mdp.action_table import (
    ActionTable,
    build_induced_chain,
    compute_limiting_distribution,
    evaluate_average_reward,
)
from policygraph.mdp.reachability import compute_attractor_policy
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray


class Quotient(NamedTuple):
    """The episodic task of choosing the end component in which to stay.

    Each component is one state. Its *stay* actions terminate, and only they have a reward.

    Attributes:
        mdp: The quotient. Its first pairs are `exits`, and the stay actions follow.
        start: The start distribution over its states.
        exits: The pair of the original model behind each pair that is not a stay action.
    """

    mdp: TabularMDP
    start: StartDistribution
    exits: IntArray


def build_quotient(
    mdp: TabularMDP,
    start: StartDistribution,
    labels: IntArray,
    inner_mask: BoolArray,
    stay_labels: IntArray,
    stay_rewards: FloatArray,
) -> Quotient:
    """Collapse the end components `labels` and `inner_mask`, from `find_end_components`.

    Stay action i belongs to the component `stay_labels[i]`, and earns `stay_rewards[i]`.
    """
    states = np.arange(mdp.state_count)
    representative = np.zeros(mdp.state_count, np.intp)
    representative[labels[labels >= 0]] = states[labels >= 0]
    node = np.where(labels >= 0, representative[labels], states)
    exits = np.flatnonzero(~inner_mask)
    exit_mdp = mdp.select_state_actions(exits)
    exit_mdp = replace(
        exit_mdp,
        state=node[exit_mdp.state],
        action=exits,
        next_state=node[exit_mdp.next_state],
        reward=np.zeros_like(exit_mdp.reward),
    )
    stay_nodes = representative[stay_labels]
    stay_actions = mdp.state_action_count + np.arange(len(stay_nodes))
    stay_mdp = TabularMDP.from_deterministic(
        mdp.state_count, stay_nodes, stay_actions, stay_nodes, stay_rewards
    )
    stay_mdp = replace(stay_mdp, terminated=np.ones(len(stay_nodes), bool))
    start_probability = np.bincount(node[start.states], start.probability)
    start_nodes = np.flatnonzero(start_probability)
    return Quotient(
        exit_mdp.concatenate(stay_mdp),
        StartDistribution(start_nodes, start_probability[start_nodes]),
        exits,
    )


class LongRunSolver(ScalarizedSolver):
    """Solves a continuing task for the long-run average reward.

    Args:
        mdp: A model with no terminal outcomes.
        start: The start distribution.
        end_components: The result of `find_end_components(mdp)`.
        warm_start: The biases of earlier solves.
    """

    def __init__(
        self,
        mdp: TabularMDP,
        start: StartDistribution,
        end_components: tuple[IntArray, BoolArray],
        warm_start: WarmStart,
    ) -> None:
        super().__init__(mdp, start)
        self._warm_start = warm_start
        self._labels, self._inner_mask = end_components
        labels = self._labels
        self.is_feasible = bool(self._inner_mask.any())
        if not self.is_feasible:
            return
        # A component of one state needs no iteration.
        is_single = np.bincount(labels + 1)[labels[mdp.state] + 1] == 1
        self._parts = [
            EndComponents(mdp, labels, np.flatnonzero(mask))
            for mask in (self._inner_mask & is_single, self._inner_mask & ~is_single)
            if mask.any()
        ]
        stay_labels = np.concatenate([part.labels for part in self._parts])
        stay_rewards = np.zeros((len(stay_labels), 0))
        self._quotient = build_quotient(
            replace(mdp, reward=mdp.reward[:, :0], variance=mdp.variance[:, :0]),
            start,
            labels,
            self._inner_mask,
            stay_labels,
            stay_rewards,
        )
        self._iteration = TopologicalPolicyIteration(
            self._quotient.mdp, self._quotient.start.states, gamma=1
        )
        self.is_feasible = self._iteration.is_feasible

    def compute_switch_effects(self, table: ActionTable) -> SwitchEffects:
        mdp = self.mdp
        policy_table = table.get_policy_table()
        is_defined = policy_table >= 0
        chain = mdp.build_chain(policy_table).restrict(is_defined)
        evaluation = chain.solve_average_reward(mdp.mean_reward[policy_table[is_defined]])
        gain, bias = np.zeros((2, mdp.state_count, mdp.objective_count))
        gain[is_defined] = evaluation.gain
        bias[is_defined] = evaluation.bias
        induced = build_induced_chain([table], self.start)
        frequency, transient_visits = compute_limiting_distribution(induced)
        state_actions, nodes = mdp.state_actions_by_state.take(induced.state)
        states = induced.state[nodes]
        matrix = mdp.transition_matrix[state_actions]
        advantages = mdp.mean_reward[state_actions] + matrix @ bias - bias[states] - gain[states]
        deltas = frequency[nodes, None] * advantages
        deltas += transient_visits[nodes, None] * (matrix @ gain - gain[states])
        deltas[matrix @ ~is_defined > 0] = 0
        return SwitchEffects(np.zeros_like(nodes), state_actions, deltas)

    def restrict_to_route(self, table: ActionTable) -> BoolArray:
        """Return the pairs of the policies that end in the same components as `table` does."""
        policy_table = table.get_policy_table()
        chosen = policy_table[policy_table >= 0]
        is_left = np.zeros(self.mdp.state_count + 1, bool)
        exit_pairs = chosen[~self._inner_mask[chosen]]
        exit_states = self.mdp.state[exit_pairs]
        is_left[self._labels[exit_states]] = True
        labels = self._labels[self.mdp.state]
        mask: BoolArray = self._inner_mask & ~is_left[labels] & (policy_table[self.mdp.state] >= 0)
        mask[chosen] = True
        return mask

    def _optimize(
        self, weights: FloatArray, thresholds: FloatArray
    ) -> tuple[FloatArray, list[ActionTable]]:
        guess = self._warm_start.guess_values(weights, self.mdp.state_count)
        solutions = [
            part.maximize_gains(weights, None if guess is None else guess[part.states])
            for part in self._parts
        ]
        bias = np.zeros((self.mdp.state_count, len(weights)))
        bias[self._parts[-1].states] = solutions[-1].bias - solutions[-1].bias.mean(axis=0)
        self._warm_start.record(weights, bias)
        quotient = self._quotient
        rewards = np.vstack([np.zeros(len(weights)), *(solution.gains for solution in solutions)])

        def get_rewards(state_actions: IntArray) -> FloatArray:
            return rewards.take(state_actions + 1 - len(quotient.exits), axis=0, mode="clip")

        values, ranks = self._iteration.solve(get_rewards, len(weights))
        start_positions = self._iteration.layout.position[quotient.start.states]
        optima = quotient.start.probability @ values[start_positions]
        columns = np.flatnonzero(optima > thresholds)
        if not len(columns):
            return optima, []
        tables = np.full((len(columns), self.mdp.state_count), -1)
        for part, solution in zip(self._parts, solutions, strict=True):
            inner_tables = part.merge_recurrent_classes(solution.policy_tables[columns])
            tables[:, part.states] = part.state_actions[inner_tables]
        quotient_tables = self._iteration.build_policy_tables(ranks[:, columns])
        return optima, list(map(self._add_exits, tables, quotient_tables, strict=True))

    def _add_exits(self, policy_table: IntArray, quotient_table: IntArray) -> ActionTable:
        """Overwrite `policy_table` where `quotient_table` leaves a component or is outside any."""
        mdp = self.mdp
        exits = self._quotient.exits
        exits = exits[quotient_table[(quotient_table >= 0) & (quotient_table < len(exits))]]
        policy_table[mdp.state[exits]] = exits
        components = self._parts[-1]
        is_left = np.zeros(mdp.state_count + 1, bool)
        is_left[self._labels[mdp.state[exits]]] = True
        is_exit = np.zeros(mdp.state_count, bool)
        is_exit[mdp.state[exits]] = True
        needs_route = (is_left[self._labels] & ~is_exit)[components.states]
        if needs_route.any():
            goal_table = np.where(is_exit[components.states], 0, -1)
            routes = compute_attractor_policy(components.mdp, goal_table)[needs_route]
            policy_table[components.states[needs_route]] = components.state_actions[routes]
        return ActionTable.from_policy_table(mdp, policy_table)

    def _evaluate_batch(self, tables: Sequence[ActionTable]) -> tuple[FloatArray, FloatArray]:
        return evaluate_average_reward(tables, self.start)
