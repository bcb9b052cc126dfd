"""PCN's experience buffer: an episode for each return that is worth commanding."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import distance

from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.pcn.candidates import CommandCandidate
from policygraph.learners.deep.pcn.config import BUFFER_CONFIG
from policygraph.pareto.crowding import compute_crowding_distance, select_by_crowding_distance
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import FloatArray

type StochasticStepCounter = Callable[[Episode], int]


@dataclass(eq=False)
class Target:
    """A return that some episode had, and the progress of teaching it to the network.

    Attributes:
        examples: Episodes with this return and the same actions, which differ in observations.
        episode_return: The return, rounded.
        estimated_return: What it is ranked by: its return, until a policy's value replaces that.
        action_sequences: The action sequences that were tried for this return, the current last.
        candidate: The latest policy that was commanded to reach it.
        has_new_examples: Whether `candidate` has yet to be compared with some of `examples`.
        is_converged: Whether `candidate` needs no successor.
        attempt_count: The number of candidates that were created for it.
        next_attempt_round: The round from which another may be created; 0 if not yet set.
    """

    examples: list[Episode]
    episode_return: FloatArray
    estimated_return: FloatArray
    action_sequences: list[bytes] = field(default_factory=list)
    candidate: CommandCandidate | None = None
    has_new_examples: bool = False
    is_converged: bool = False
    attempt_count: int = 0
    next_attempt_round: int = 0

    @property
    def episode(self) -> Episode:
        """The first example."""
        return self.examples[0]

    @property
    def needs_examples(self) -> bool:
        """Whether further examples would be stored."""
        affordable_count = BUFFER_CONFIG.max_example_step_count / len(self.episode)
        return len(self.examples) < min(BUFFER_CONFIG.max_example_count, affordable_count)


class TargetBuffer:
    """Ranks targets as PCN does: by distance to the non-dominated ones, and by crowding.

    Attributes:
        target_by_return: All targets, by their rounded returns.
        nondominated_targets: Those that were non-dominated at the last ranking, or when added.
        nondominated_returns: Their estimated returns when the list last grew or was ranked.
    """

    def __init__(self) -> None:
        self.target_by_return: dict[tuple[float, ...], Target] = {}
        self.nondominated_targets: list[Target] = []
        self.nondominated_returns: FloatArray = np.zeros((0, 1))

    @property
    def targets(self) -> list[Target]:
        """All targets, in the order in which their returns were first seen."""
        return list(self.target_by_return.values())

    def add_episode(
        self, episode: Episode, count_stochastic_steps: StochasticStepCounter
    ) -> Target | None:
        """Store a complete episode, and return its target if that is new.

        Of two action sequences with one return, the one with fewer stochastic steps is kept, and
        otherwise the shorter one.
        """
        key = episode.round_return()
        action_sequence = episode.actions.tobytes()
        previous = self.target_by_return.get(key)
        tried_sequences = []
        if previous is not None:
            if action_sequence == previous.action_sequences[-1]:
                if previous.needs_examples and episode.contradicts(previous.episode):
                    previous.examples.append(episode)
                    previous.has_new_examples = True
                return None
            if not _is_better_example(episode, previous, count_stochastic_steps):
                return None
            tried_sequences = previous.action_sequences[-BUFFER_CONFIG.max_action_sequence_count :]
        episode_return = np.array(key)
        target = Target(
            examples=[episode],
            episode_return=episode_return,
            estimated_return=episode_return,
            action_sequences=[*tried_sequences, action_sequence],
        )
        self.target_by_return[key] = target
        nondominated = self.nondominated_targets
        if previous in nondominated:
            nondominated[nondominated.index(previous)] = target
        elif not (self.nondominated_returns >= episode_return).all(axis=1).any():
            remaining = [t for t in nondominated if (t.estimated_return > episode_return).any()]
            self._set_nondominated([*remaining, target])
        return target

    def rank_and_prune(
        self,
        count_stochastic_steps: StochasticStepCounter,
        *,
        capacity: int,
        max_nondominated_count: int,
    ) -> None:
        """Recompute `nondominated_targets`, and drop the targets that are furthest from them.

        The best targets without stochastic steps count as non-dominated too, so that no unlikely
        return hides them.

        Args:
            count_stochastic_steps: Counts the steps of an episode whose outcome varies.
            capacity: The number of targets to keep, or more if more are non-dominated.
            max_nondominated_count: Beyond this, the most crowded non-dominated targets are demoted.
        """
        if not self.target_by_return:
            return
        keys = list(self.target_by_return)
        targets = self.targets
        returns = np.array([target.estimated_return for target in targets])
        value_range = np.ptp(returns, axis=0)
        points = returns / np.where(value_range > 0, value_range, 1)
        is_nondominated = find_nondominated(returns)
        reliable = np.flatnonzero([not count_stochastic_steps(t.episode) for t in targets])
        is_nondominated[reliable[find_nondominated(returns[reliable])]] = True
        best = np.flatnonzero(is_nondominated)
        best = best[select_by_crowding_distance(points[best], max_nondominated_count)]

        distances = distance.cdist(points, points[best]).min(axis=1) + BUFFER_CONFIG.distance_offset
        distances[best] = 0
        distances[compute_crowding_distance(points) <= BUFFER_CONFIG.crowding_threshold] *= 2
        retained = np.sort(np.argsort(distances, kind="stable")[: max(capacity, len(best))])
        self.target_by_return = {keys[index]: targets[index] for index in retained.tolist()}
        self._set_nondominated([targets[index] for index in best.tolist()])

    def _set_nondominated(self, targets: list[Target]) -> None:
        self.nondominated_targets = targets
        self.nondominated_returns = np.array([target.estimated_return for target in targets])


def _is_better_example(
    episode: Episode, target: Target, count_stochastic_steps: StochasticStepCounter
) -> bool:
    extra_count = count_stochastic_steps(episode) - count_stochastic_steps(target.episode)
    if extra_count or len(episode) < len(target.episode):
        return extra_count <= 0
    # A return that is unlikely after one action sequence may be likelier after another.
    threshold = target.episode_return - BUFFER_CONFIG.unreliable_rtol * abs(target.episode_return)
    return bool(
        (target.estimated_return < threshold).any()
        and episode.actions.tobytes() not in target.action_sequences
        and len(target.action_sequences) < BUFFER_CONFIG.max_action_sequence_count
    )
