"""Backward multi-objective label-correcting search: the Pareto set of every state.

Reference: Brumbaugh-Smith and Shier (1989), "An empirical investigation of some bicriterion
shortest path algorithms", European Journal of Operational Research 43(2).
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from policygraph.engine.solvers.backup import Backup
from policygraph.engine.solvers.base import Problem, Solution
from policygraph.engine.solvers.incremental import IncrementalSolver
from policygraph.engine.solvers.truncated_episodes import add_truncated_entries
from policygraph.errors import MemoryLimitError, SizeLimitError
from policygraph.graphs.entry_store import END
from policygraph.graphs.operations import prune_entries, split_segments
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.pareto.epsilon_pruning import EpsilonPruner
from policygraph.utils.arrays import IntArray, RaggedArray
from policygraph.utils.progress import Progress

# An entry of a final Pareto set, with its share of the dominated entries and of the work arrays.
_BYTES_PER_SURVIVOR = 1_000
# Pruned entries are only reclaimed by solving again, which is not worth doing for fewer.
_MAX_GARBAGE_COUNT = 100_000


class LabelCorrectingSolver(IncrementalSolver):
    """The default solver of deterministic models. A read backs up only what is new.

    If the exact sets exceed the memory limit, it starts again with epsilon-pruning.

    Attributes:
        is_abandoned: Whether a discounted model exceeded a size limit. Positive-reward cycles
            then yield ever more returns that differ ever less, so another solver takes over.
    """

    name = "label correcting"
    is_abandoned = False

    def reset(self) -> None:
        super().reset()
        self._processed_count = 0
        self._shift: tuple[float, ...] = ()

    @property
    def needs_restart(self) -> bool:
        entries = self._graph.entries
        max_size = _MAX_GARBAGE_COUNT + 4 * int(np.count_nonzero(entries.is_active))
        return self.is_abandoned or entries.size > max_size

    def solve(self, problem: Problem, graph: PolicyGraph) -> Solution | None:
        while not self.is_abandoned:
            try:
                return self._solve_once(problem)
            except SizeLimitError as error:
                if problem.task.gamma < 1:
                    self.is_abandoned = True
                elif isinstance(error, MemoryLimitError) and self._max_set_size > 2:
                    self._coarsen_pruner(problem)
                else:
                    raise
            graph.clear_entries()
            self.reset()
        return None

    def state_dict(self) -> tuple[dict[str, Any], IntArray]:
        document, entry_ids = super().state_dict()
        return document | {"pairs_done": self._processed_count, "shift": self._shift}, entry_ids

    def load_state_dict(self, document: dict[str, Any], entry_ids: IntArray) -> None:
        super().load_state_dict(document, entry_ids)
        self._processed_count = document["pairs_done"]
        self._shift = tuple(document["shift"])

    @property
    def _max_set_size(self) -> float:
        return math.inf if self._pruner is None else self._pruner.max_size

    def _coarsen_pruner(self, problem: Problem) -> None:
        affordable_size = (
            self._settings.memory_limit / _BYTES_PER_SURVIVOR / problem.mdp.state_count
        )
        max_size = max(min(affordable_size, self._max_set_size / 4), 2)
        self._pruner = EpsilonPruner(problem.config.default_epsilon, max_size)

    def _solve_once(self, problem: Problem) -> Solution:
        mdp = problem.mdp
        backup = self._create_backup(mdp.reward)
        self._update_pareto_sets(problem, backup)
        self.stable_size = self._graph.entries.size
        start_states = problem.start.states
        entry_ids, _ = self.entries_by_state.take(start_states)
        if self._horizon is not None and not problem.task.continuing:
            truncated_ids = add_truncated_entries(
                backup, mdp, self.entries_by_state, start_states, self._horizon, problem.config
            )
            entry_ids = np.append(entry_ids, truncated_ids)
        return self._build_solution(problem, backup, entry_ids)

    def _update_pareto_sets(self, problem: Problem, backup: Backup) -> None:
        mdp = problem.mdp
        if backup.criteria.shift != self._shift:
            # A trajectory that was dominated under the old min-shift may not be under the new one.
            self._shift = backup.criteria.shift
            self._processed_count = 0
        if not problem.task.continuing:
            if problem.task.gamma == 1 and (mdp.reward[mdp.is_nonterminal] <= 0).all():
                # No cycle has positive reward, so no non-dominated episode revisits a state.
                backup = replace(backup, rule=None)
            else:
                self._reject_unbounded_returns(problem)
        self.entries_by_state.ensure_group_count(mdp.state_count)
        propagate_backups(
            backup,
            mdp,
            self.entries_by_state,
            self._processed_count,
            self._horizon,
            problem.progress,
        )
        self._processed_count = mdp.state_action_count


def propagate_backups(
    backup: Backup,
    mdp: TabularMDP,
    entries_by_state: RaggedArray,
    first_new_index: int,
    horizon: int | None,
    progress: Progress,
) -> None:
    """Back up new state-action pairs, then the predecessors of new entries, to a fixed point.

    This builds the terminating episodes of an episodic task, or the trajectories of a continuing
    one. Each round lengthens the new entries by one step, and visits only the states it changes.

    Args:
        backup: The backup that adds the entries.
        mdp: A deterministic model.
        entries_by_state: The Pareto set of each state. It is updated in place.
        first_new_index: The index of the first state-action pair that was not backed up yet.
        horizon: The maximum length of an entry.
        progress: Counts the new entries.
    """
    graph = backup.graph
    entries = graph.entries
    new_indices = np.arange(first_new_index, mdp.state_action_count)
    is_terminal = mdp.terminated[new_indices]
    last_steps = new_indices if graph.task.continuing else new_indices[is_terminal]
    inner_steps = new_indices[~is_terminal & ~mdp.ambiguous_termination[new_indices]]
    successor_ids, positions = entries_by_state.take(mdp.next_state[inner_steps])
    state_actions: IntArray = np.concatenate([last_steps, inner_steps[positions]])
    successor_ids = np.concatenate([np.full(len(last_steps), END), successor_ids])
    while len(state_actions):
        fits_horizon = entries.max_length[successor_ids] < (horizon or math.inf)
        added_ids, dominated_ids = backup.apply(
            mdp, state_actions[fits_horizon], successor_ids[fits_horizon, None], entries_by_state
        )
        progress.update("Label correcting", len(added_ids))
        prune_entries(graph, dominated_ids)
        split_segments(graph, dominated_ids)
        state_actions, positions = mdp.incoming_outcomes.take(entries.state[added_ids])
        successor_ids = added_ids[positions]
