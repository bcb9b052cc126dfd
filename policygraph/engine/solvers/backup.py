"""The set-valued Bellman backup that all Pareto-set solvers share.

Reference: White (1982), "Multi-objective infinite-horizon discounted Markov decision processes",
Journal of Mathematical Analysis and Applications 89(2).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from policygraph.engine.settings import Settings
from policygraph.engine.solvers.config import SolverConfig
from policygraph.errors import MemoryLimitError, SizeLimitError
from policygraph.graphs.dominance_criteria import DominanceCriteria
from policygraph.graphs.entry_store import END
from policygraph.graphs.operations import evaluate_extensions, extend_entries
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.mdp.task import Task
from policygraph.pareto.dominance import ReturnQuantizer, find_nondominated
from policygraph.pareto.epsilon_pruning import EpsilonPruner
from policygraph.utils.arrays import (
    EMPTY_IDS,
    BoolArray,
    FloatArray,
    IntArray,
    RaggedArray,
    sort_unique,
)
from policygraph.utils.tolerances import FLOAT32_RTOL

_REMEDY = "Lower max_length, prune with Settings(tolerance=0.01), or raise the limit."


class ExtensionRule(Protocol):
    """A restriction on the entries that a deterministic backup may add.

    Attributes:
        has_blocked: Whether a refusal may have cost a non-dominated policy.
    """

    has_blocked: bool

    def __call__(
        self, mdp: TabularMDP, state_actions: IntArray, successor_ids: IntArray
    ) -> BoolArray:
        """Return whether each entry `successor_ids[i]` may be extended by `state_actions[i]`."""


class BackupResult(NamedTuple):
    """The entries that a backup added, and the incumbents that they dominate."""

    added_ids: IntArray
    dominated_ids: IntArray


@dataclass(frozen=True, eq=False)
class Backup:
    """Extends the entries of next states by one step, and keeps the non-dominated results.

    Attributes:
        graph: The graph that receives the entries.
        criteria: The coordinates on which entries are compared.
        settings: The size limits, and the scope of pruning.
        pruner: Epsilon-pruning of the surviving sets, if any.
        rule: A restriction on extensions, if any.
    """

    graph: PolicyGraph
    criteria: DominanceCriteria
    settings: Settings
    pruner: EpsilonPruner | None = None
    rule: ExtensionRule | None = None

    def apply(
        self,
        mdp: TabularMDP,
        state_actions: IntArray,
        successor_ids: IntArray,
        entries_by_state: RaggedArray,
        incumbent_ids: IntArray | None = None,
    ) -> BackupResult:
        """Add the candidate extensions that are not dominated.

        Args:
            mdp: The model.
            state_actions: The first step of each candidate, with shape (candidates,).
            successor_ids: The entry after each outcome, with shape (candidates, max outcomes).
            entries_by_state: The Pareto set of each state. It is updated in place.
            incumbent_ids: The entries to compare with; by default the Pareto sets of the
                candidates' states. An incumbent wins a tie.

        Raises:
            SizeLimitError: `Settings.max_front` or `Settings.memory_limit` is exceeded.
        """
        if not len(state_actions):
            return BackupResult(EMPTY_IDS, EMPTY_IDS)
        entries = self.graph.entries
        candidates = evaluate_extensions(self.graph, mdp, state_actions, successor_ids)
        states = sort_unique(mdp.state[state_actions])
        if incumbent_ids is None:
            incumbent_ids, _ = entries_by_state.take(states)
        incumbent_count = len(incumbent_ids)
        # The first of equal points survives, so terminating and short candidates go first.
        order = np.argsort(candidates.length + candidates.kind * 1e12, kind="stable")
        state_actions = state_actions[order]
        successor_ids = successor_ids[order]
        values: FloatArray = np.concatenate(
            [entries.value.take(incumbent_ids, axis=0), candidates.value.take(order, axis=0)]
        )
        points = self.criteria.compute_points(
            values,
            np.concatenate([entries.max_length[incumbent_ids], candidates.max_length[order]]),
            np.concatenate([entries.kind[incumbent_ids], candidates.kind[order]]),
        )
        position_by_state = np.empty(mdp.state_count, np.intp)
        position_by_state[states] = np.arange(len(states))
        positions = position_by_state[
            np.concatenate([entries.state[incumbent_ids], mdp.state[state_actions]])
        ]
        groups = positions
        if self.settings.prune_against == "action":
            actions = np.concatenate([entries.action[incumbent_ids], mdp.action[state_actions]])
            groups = positions * (actions.max() + 1) + actions
        if self.pruner is not None and self.criteria.length:
            lengths = points[:, mdp.objective_count]
            values = np.column_stack([values, lengths])

        keep_mask = self._select_survivors(values, points, groups)
        if self.rule is not None:
            # The rule is costly, so it sees only survivors. A refusal may revive other candidates.
            is_allowed = np.ones(len(keep_mask), bool)
            is_untested = np.arange(len(keep_mask)) >= incumbent_count
            while len(indices := np.flatnonzero(keep_mask & is_untested)):
                is_untested[indices] = False
                tested = indices - incumbent_count
                is_allowed[indices] = self.rule(
                    mdp, state_actions[tested], successor_ids[tested, 0]
                )
                if not is_allowed[indices].all():
                    keep_mask &= is_allowed
                    keep_mask[is_allowed] = self._select_survivors(
                        values[is_allowed], points[is_allowed], groups[is_allowed]
                    )

        is_retained = keep_mask[:incumbent_count]
        is_added = keep_mask[incumbent_count:]
        added_ids = extend_entries(
            self.graph, mdp, state_actions[is_added], successor_ids[is_added]
        )
        survivor_ids = np.concatenate([incumbent_ids[is_retained], added_ids])
        entries_by_state.put(states, survivor_ids, positions[keep_mask])
        self._check_set_size(int(entries_by_state.sizes[states].max()))
        self._check_memory(candidate_count=0, outcome_count=0)
        return BackupResult(added_ids, incumbent_ids[~is_retained])

    def combine_successors(
        self, mdp: TabularMDP, state_actions: IntArray, entries_by_state: RaggedArray
    ) -> tuple[IntArray, IntArray]:
        """Choose one entry for each outcome, in every non-dominated way (a pruned Minkowski sum).

        Returns:
            The arguments `state_actions` and `successor_ids` of `apply`, one row per combination.

        Raises:
            MemoryLimitError: The combinations would exceed `Settings.memory_limit`.
        """
        max_outcome_count = int(mdp.outcome_count[state_actions].max(initial=1))
        positions: IntArray = np.arange(len(state_actions))
        successor_ids = np.full((len(state_actions), max_outcome_count), END)
        values: FloatArray = np.zeros((len(state_actions), mdp.objective_count))
        complete_state_actions = [state_actions[:0]]
        complete_successor_ids = [successor_ids[:0]]
        for column in range(max_outcome_count):
            outcomes = mdp.outcome_offset[state_actions[positions]] + column
            is_nonterminal = mdp.is_nonterminal[outcomes]
            nonterminal_indices = np.flatnonzero(is_nonterminal)
            terminal_indices = np.flatnonzero(~is_nonterminal)
            next_states = mdp.next_state[outcomes[nonterminal_indices]]
            self._check_memory(int(entries_by_state.sizes[next_states].sum()), max_outcome_count)
            next_ids, next_positions = entries_by_state.take(next_states)
            parents = np.concatenate([terminal_indices, nonterminal_indices[next_positions]])
            next_ids = np.concatenate([np.full(len(terminal_indices), END), next_ids])
            returns = self.graph.entries.value.take(next_ids, axis=0) * self.graph.task.gamma
            returns += mdp.reward.take(outcomes[parents], axis=0)
            returns *= mdp.probability[outcomes[parents], None]
            values = values.take(parents, axis=0) + returns
            if column and len(parents) > len(outcomes):
                points = self.criteria.quantizer.quantize(values)
                keep_mask = self._select_survivors(values, points, positions[parents])
                parents = parents[keep_mask]
                next_ids = next_ids[keep_mask]
                values = values[keep_mask]
            positions = positions[parents]
            successor_ids = successor_ids[parents]
            successor_ids[:, column] = next_ids
            is_complete = mdp.outcome_count[state_actions[positions]] == column + 1
            complete_state_actions.append(state_actions[positions[is_complete]])
            complete_successor_ids.append(successor_ids[is_complete])
            positions = positions[~is_complete]
            successor_ids = successor_ids[~is_complete]
            values = values[~is_complete]
        return np.concatenate(complete_state_actions), np.vstack(complete_successor_ids)

    def _select_survivors(
        self, values: FloatArray, points: FloatArray, groups: IntArray
    ) -> BoolArray:
        keep_mask = find_nondominated(points, groups)
        if self.pruner is not None and keep_mask.any():
            keep_mask[keep_mask] = self.pruner.select_points(values[keep_mask], groups[keep_mask])
        return keep_mask

    def _check_set_size(self, set_size: int) -> None:
        if set_size > self.settings.max_front:
            raise SizeLimitError(
                f"A state has {set_size:,} non-dominated returns, past the size limit "
                f"Settings.max_front of {self.settings.max_front:,}. {_REMEDY}"
            )

    def _check_memory(self, candidate_count: int, outcome_count: int) -> None:
        entries = self.graph.entries
        bytes_per_candidate = 8 * (outcome_count + 6 * entries.value.shape[1] + 10)
        # Columns double when they grow.
        byte_count = 2 * entries.nbytes + candidate_count * bytes_per_candidate
        check_memory(byte_count, self.settings, _REMEDY)


def check_memory(byte_count: float, settings: Settings, remedy: str) -> None:
    """Raise `MemoryLimitError`, ending in `remedy`, if `byte_count` exceeds the memory limit."""
    if byte_count > settings.memory_limit:
        raise MemoryLimitError(
            f"The front needs over {byte_count / 2**20:,.0f} MiB, past the size limit "
            f"Settings.memory_limit of {settings.memory_limit / 2**20:,.0f} MiB. {remedy}"
        )


def build_criteria(
    task: Task,
    settings: Settings,
    rewards: FloatArray,
    horizon: int | None,
    *,
    is_stochastic: bool = False,
) -> DominanceCriteria:
    """Return the criteria: return, length under a horizon, and the min-shift for trajectories.

    Args:
        task: The task.
        settings: The ablations.
        rewards: Every reward of the model, with shape (outcomes, objectives).
        horizon: The maximum length, if length is a criterion.
        is_stochastic: Whether returns are expectations, not plain sums of `rewards`.
    """
    use_length = horizon is not None and (settings.length_criterion or not task.continuing)
    shift: tuple[float, ...] = ()
    if task.continuing and use_length:
        shift = tuple(rewards.min(axis=0, initial=0).tolist())
        rewards = np.vstack([rewards, np.negative(shift)])
    plain_sums = task.gamma == 1 and settings.average_rewards and not is_stochastic
    quantizer = ReturnQuantizer.from_rewards(rewards, plain_sums=plain_sums)
    if horizon is not None and task.gamma**horizon <= FLOAT32_RTOL:
        # Cycles yield ever more returns that differ ever less, down to where the horizon is cut.
        quantizer = replace(quantizer, relative_tolerance=FLOAT32_RTOL)
    return DominanceCriteria(quantizer, use_length, shift)


def create_budgeted_pruner(
    settings: Settings, config: SolverConfig, extension_count: int, sum_count: int
) -> EpsilonPruner:
    """Return a pruner for `settings.tolerance`, or else one that keeps to the comparison budget.

    Args:
        settings: The user's tolerance, which holds whatever it costs.
        config: The comparison budget.
        extension_count: How many sets will be extended by a step, at a cost linear in their size.
        sum_count: How many Minkowski sums of two sets will be formed, at a quadratic cost.
    """
    if settings.tolerance is not None:
        return EpsilonPruner(settings.tolerance)
    max_size = min(
        config.comparison_budget / max(extension_count, 1),
        math.sqrt(config.comparison_budget / max(sum_count, 1)),
    )
    return EpsilonPruner(config.default_epsilon, max(max_size, config.min_set_size))
