"""An action table as a candidate in a race, and the saved form of such a race."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from policygraph.engine.evaluation.candidate import (
    Candidate,
    EpisodeAssignment,
    RaceContext,
)
from policygraph.engine.evaluation.monte_carlo import (
    TAIL_PROBABILITY,
    ReturnEstimate,
    ReturnStatistics,
)
from policygraph.engine.evaluation.staged_race import StagedRace
from policygraph.engine.policies.tabular import TimeDependentPolicy
from policygraph.mdp.indexing import StateActionIndex
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray, IntArray

_FORMAT_1_ADMISSION_COUNT = 10


class Rollout(NamedTuple):
    """One episode in the environment.

    Attributes:
        steps: Rows of (state, action, next state, terminated), with shape (length, 4).
        rewards: The rewards, with shape (length, objectives).
        episode_return: The return or, in a continuing task, the mean reward per step.
    """

    steps: IntArray
    rewards: FloatArray
    episode_return: FloatArray


class TableCandidate(Candidate[TimeDependentPolicy]):
    """An action table, with the statistics of its rollouts.

    Attributes:
        typical_rollout: A rollout whose return is near the mean.
        visit_counts: The number of rollouts that contain each (step, state, action).
        saved_half_width: The interval that a format-1 file stated, until the next rollout.
    """

    def __init__(self, policy: TimeDependentPolicy, context: RaceContext) -> None:
        objective_count = len(policy.state_action_index.objectives)
        super().__init__(policy, objective_count, context)
        self.typical_rollout = Rollout(
            steps=np.zeros((0, 4), np.int64),
            rewards=np.zeros((0, objective_count)),
            episode_return=np.full(objective_count, np.inf),
        )
        self.visit_counts: Counter[tuple[int, int, int]] = Counter()
        self.saved_half_width: list[float] | None = None

    @property
    def is_varying(self) -> bool:
        return len(self.visit_counts) > len(self.typical_rollout.steps) or super().is_varying

    def record_rollout(self, assignment: EpisodeAssignment, rollout: Rollout) -> None:
        """Add the rollout that `assign_episode` gave `assignment`."""
        self.record_return(assignment, rollout.episode_return, len(rollout.steps))
        self.context.record_rewards(rollout.rewards)
        self.saved_half_width = None
        states, actions = rollout.steps[:, :2].T.tolist()
        self.visit_counts.update(zip(range(len(states)), states, actions, strict=True))
        mean = self.selection.mean
        distance = np.abs(rollout.episode_return - mean).sum()
        if distance < np.abs(self.typical_rollout.episode_return - mean).sum():
            self.typical_rollout = rollout

    def estimate_pooled_return(self) -> ReturnEstimate:
        estimate = super().estimate_pooled_return()
        if self.saved_half_width is None:
            return estimate
        half_width = np.array(self.saved_half_width)
        return estimate._replace(low=estimate.value - half_width, high=estimate.value + half_width)


def dump_race(race: StagedRace[TableCandidate]) -> Checkpoint:
    """Return the tables, their statistics and their typical rollouts."""
    candidates = race.candidates
    documents = [
        candidate.state_dict() | {"saved_half_width": candidate.saved_half_width}
        for candidate in candidates
    ]
    checkpoint = Checkpoint({"trials": {"race": race.context.state_dict(), "policies": documents}})
    for position, candidate in enumerate(candidates):
        visits = [(*visit, count) for visit, count in candidate.visit_counts.items()]
        checkpoint.arrays |= {
            f"trials/{position}/actions": candidate.policy.actions,
            f"trials/{position}/steps": candidate.typical_rollout.steps,
            f"trials/{position}/rewards": candidate.typical_rollout.rewards,
            f"trials/{position}/earned": candidate.typical_rollout.episode_return,
            f"trials/{position}/visits": np.array(visits, np.int64),
        }
    return checkpoint


def restore_race(
    race: StagedRace[TableCandidate], checkpoint: Checkpoint, index: StateActionIndex
) -> None:
    """Fill an empty race from what `dump_race` returned."""
    arrays = checkpoint.arrays
    race.context.load_state_dict(checkpoint.documents["trials"]["race"])
    for position, document in enumerate(checkpoint.documents["trials"]["policies"]):
        rollout = Rollout(
            steps=arrays[f"trials/{position}/steps"],
            rewards=arrays[f"trials/{position}/rewards"],
            episode_return=arrays[f"trials/{position}/earned"],
        )
        table = TimeDependentPolicy(arrays[f"trials/{position}/actions"], index)
        candidate = TableCandidate(table, race.context)
        candidate.typical_rollout = rollout
        candidate.load_state_dict(document)
        candidate.saved_half_width = document["saved_half_width"]
        for step, state, action, count in arrays[f"trials/{position}/visits"].tolist():
            candidate.visit_counts[step, state, action] = count
        race.candidates.append(candidate)
    race.mark_changed()


def upgrade_race(checkpoint: Checkpoint) -> None:
    """Convert format 1, whose rollouts all become selection samples. Its promises are kept."""
    old_document = checkpoint.documents["trials"]
    documents = []
    for position in range(old_document["count"]):
        steps = checkpoint.arrays[f"trials/{position}/steps"]
        checkpoint.arrays[f"trials/{position}/visits"] = np.column_stack(
            [np.arange(len(steps)), steps[:, :2], np.ones(len(steps), np.int64)]
        )
        returns = checkpoint.arrays.pop(f"trials/{position}/returns")
        lengths = checkpoint.arrays.pop(f"trials/{position}/lengths")
        documents.append(_upgrade_statistics(returns, lengths, old_document["compared"]))
    race = {"base_seed": None, "bounds": None, "is_rounded": None}
    checkpoint.documents["trials"] = {"race": race, "policies": documents}


def _upgrade_statistics(
    returns: FloatArray, lengths: IntArray, comparison_count: int
) -> dict[str, Any]:
    episode_count, objective_count = returns.shape
    selection = ReturnStatistics.create_empty(objective_count)
    for episode_return, length in zip(returns, lengths.tolist(), strict=True):
        selection.add_episode(episode_return, length)
    is_admitted = episode_count >= _FORMAT_1_ADMISSION_COUNT
    half_width = None
    if is_admitted:
        tail_probability = TAIL_PROBABILITY / objective_count / comparison_count
        quantile = -special.stdtrit(episode_count - 1, tail_probability)
        variance = selection.squared_deviations / (episode_count - 1)
        half_width = (quantile * np.sqrt(variance / episode_count)).tolist()
    return {
        "selection": selection.state_dict(),
        "validation": ReturnStatistics.create_empty(objective_count).state_dict(),
        "is_leading": False,
        "is_nonterminating": False,
        "is_exempt": is_admitted,
        "started_counts": [0, 0],
        "saved_half_width": half_width,
    }
