"""The state of one running episode of a TD learner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from policygraph.engine.evaluation.candidate import EpisodeAssignment
from policygraph.learners.deep.common.episodes import ActionArray
from policygraph.learners.deep.common.rollouts import RunningEpisode
from policygraph.learners.deep.td.actor import Decision
from policygraph.learners.deep.td.archive import ActorCandidate
from policygraph.learners.deep.td.exploration import RepeatedRandomActions
from policygraph.learners.deep.td.replay import Transition
from policygraph.utils.arrays import FloatArray


@dataclass(eq=False)
class Rollout:
    """An episode that explores or measures a policy, as the `BatchPolicy` of that episode alone.

    Attributes:
        decide: Returns the next decision.
        random_actions: The source of its exploratory actions.
        candidate: The policy that it measures, or None if it explores.
        assignment: The sample of `candidate` that it belongs to.
        script: Encoded actions that it begins with.
        memory: The actor's memory for the next step; None until the actor first decides.
        input_memory: The memory with which the last action was chosen.
        labels: The `Decision.color` of each step.
        scaling_return: The sum of the rewards so far, each discounted by its age.
        pending_transitions: The steps that are not in the replay buffer yet.
    """

    decide: Callable[[Rollout, RunningEpisode], Decision]
    random_actions: RepeatedRandomActions
    candidate: ActorCandidate | None = None
    assignment: EpisodeAssignment | None = None
    script: Sequence[Any] = ()
    memory: FloatArray | None = None
    input_memory: FloatArray | None = None
    labels: list[int] = field(default_factory=list)
    scaling_return: FloatArray | float = 0.0
    pending_transitions: list[Transition] = field(default_factory=list)

    def select_batch(
        self, episodes: Sequence[RunningEpisode], rng: np.random.Generator | None
    ) -> ActionArray:
        (running,) = episodes
        decision = self.decide(self, running)
        self.labels.append(decision.color)
        return np.array([decision.action])
