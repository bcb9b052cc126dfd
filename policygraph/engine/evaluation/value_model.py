"""The model on which a policy's promised value is estimated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from policygraph.engine.evaluation.policy_chain import StateActionLookup
from policygraph.engine.policies.snapshot import PolicySnapshot
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class ValueModel:
    """An MDP to evaluate policies on, with what is needed to compute its sampling error.

    Attributes:
        mdp: The transition probabilities and rewards. `visit_count` is the effective sample size
            of each pair.
        pooled_mdp: The same outcomes, estimated from all samples. It gives the variances.
        start: The start distribution.
        start_sample_count: The effective number of episodes behind `start`; infinite if exact.
        fallback_actions: As in `PolicySnapshot`.
        is_independent: For each pair, whether it rests on samples that did not select the policy.
        is_unexplored: For each pair, whether it is a fallback action with a pessimistic reward.
        unexplored_range: How far that reward may be too low, with shape (objective_count,).
        parameter: For each pair, the index of the estimate that it shares with other pairs.
    """

    mdp: TabularMDP
    pooled_mdp: TabularMDP
    start: StartDistribution
    start_sample_count: float
    fallback_actions: list[int]
    is_independent: BoolArray
    is_unexplored: BoolArray
    unexplored_range: FloatArray
    parameter: IntArray

    @classmethod
    def from_snapshot(cls, snapshot: PolicySnapshot) -> ValueModel:
        """Return the model that the policies of `snapshot` were computed from."""
        mdp = snapshot.mdp
        return cls(
            mdp=mdp,
            pooled_mdp=mdp,
            start=snapshot.start,
            start_sample_count=snapshot.start_sample_count,
            fallback_actions=snapshot.fallback_actions,
            is_independent=np.zeros(mdp.state_action_count, bool),
            is_unexplored=np.zeros(mdp.state_action_count, bool),
            unexplored_range=np.zeros(mdp.objective_count),
            parameter=np.arange(mdp.state_action_count),
        )

    @cached_property
    def lookup(self) -> StateActionLookup:
        return StateActionLookup(self.mdp, self.fallback_actions)

    @cached_property
    def is_stochastic_pair(self) -> BoolArray:
        """For each pair, whether its outcome or reward was observed to vary."""
        mdp = self.pooled_mdp
        return mdp.has_any_outcome(mdp.variance.sum(axis=1) > 0) | (mdp.outcome_count > 1)
