"""A policy file: the promise that every policy has, and the behavior of its kind."""

import math
from typing import Any, NoReturn, Protocol

import numpy as np

from policygraph.engine.policies.base import Controller, Policy, PolicyContext
from policygraph.engine.policies.batch import BatchController
from policygraph.engine.policies.estimate import Interval, ValueEstimate, ValueKind
from policygraph.errors import InputError
from policygraph.storage.checkpoint import Checkpoint
from policygraph.storage.json_codec import decode_value, encode_value
from policygraph.utils.arrays import FloatArray
from policygraph.utils.files import AnyPath

POLICY_DOCUMENT = "policy"
"""The document that marks a checkpoint as holding one policy."""


class Behavior(Protocol):
    """All that a policy needs to act."""

    def start_episode(self) -> Controller:
        """See `Policy.start_episode`."""

    def start_batch(self, episode_count: int) -> BatchController:
        """See `Policy.start_batch`."""


def dump_policy(policy: Policy) -> Checkpoint:
    """Return the contents of the file of `policy`."""
    checkpoint = policy.dump_behavior()
    context = policy.context
    estimate = policy.estimate
    variance: FloatArray = np.zeros(len(policy.value))
    if policy.is_stochastic:
        variance = policy.compute_return_variance()
    checkpoint.documents[POLICY_DOCUMENT] = {
        "objectives": context.objectives,
        "value_kind": context.value_kind.value,
        "horizon": context.horizon and int(context.horizon),
        "gamma": context.gamma,
        "is_stochastic": bool(context.is_stochastic),
        "time_limit": context.time_limit and int(context.time_limit),
        "index": int(policy.index),
        "length": float(policy.length),
        "value": policy.value.tolist(),
        "model_value": policy.model_value.tolist(),
        "value_scale": policy.value_scale.tolist(),
        "interval": [estimate.interval.low.tolist(), estimate.interval.high.tolist()],
        "unseen_risk": float(estimate.unseen_risk),
        "episode_count": int(estimate.episode_count),
        "return_variance": variance.tolist(),
        "is_supported": bool(policy.is_supported),
        "sustainable": bool(policy.sustainable),
        "mean_over_runs": bool(policy.mean_over_runs),
        "transient_terms": _fit_transient_terms(policy) if policy.continuing else [0, 0, 0],
        "fallback_action": encode_value(getattr(policy, "fallback_action", None)),
    }
    return checkpoint


def read_context(checkpoint: Checkpoint) -> PolicyContext:
    """Return the context that `dump_policy` wrote."""
    document = checkpoint.documents[POLICY_DOCUMENT]
    return PolicyContext(
        objectives=tuple(document["objectives"]),
        value_kind=ValueKind(document["value_kind"]),
        horizon=document["horizon"],
        gamma=document["gamma"],
        is_stochastic=document["is_stochastic"],
        time_limit=document["time_limit"],
    )


def _fit_transient_terms(policy: Policy) -> list[float]:
    """Return (a, b, c) such that `count_transient_steps(n)` is a + b sqrt(n) + c n."""
    step_counts = np.array([0, 1, 4])
    basis = np.column_stack([np.ones(3), np.sqrt(step_counts), step_counts])
    values = [policy.count_transient_steps(step_count) for step_count in step_counts.tolist()]
    return list(np.linalg.solve(basis, values).tolist())


class SavedPolicy(Policy):
    """What `pg.load_policy` returns: it acts and promises as the original, but has no graph.

    Args:
        checkpoint: What `dump_policy` returned.
        behavior: The behavior that it describes.

    Attributes:
        fallback_action: That of a policy over a tabular model; otherwise None.
    """

    def __init__(self, checkpoint: Checkpoint, behavior: Behavior) -> None:
        document = checkpoint.documents[POLICY_DOCUMENT]
        super().__init__(np.array(document["value"]), document["length"], read_context(checkpoint))
        self.index = document["index"]
        self.is_supported = document["is_supported"]
        self.value_scale = np.array(document["value_scale"])
        self.fallback_action: Any = decode_value(document["fallback_action"])
        self._model_value = np.array(document["model_value"])
        self._estimate = ValueEstimate(
            value=self.value,
            interval=Interval(*np.array(document["interval"])),
            unseen_risk=document["unseen_risk"],
            episode_count=document["episode_count"],
        )
        self._return_variance = np.array(document["return_variance"])
        self._is_sustainable: bool = document["sustainable"]
        self._is_mean_over_runs: bool = document["mean_over_runs"]
        self._transient_terms: list[float] = document["transient_terms"]
        self._checkpoint = checkpoint
        self._behavior = behavior

    def start_episode(self) -> Controller:
        return self._behavior.start_episode()

    def start_batch(self, episode_count: int) -> BatchController:
        return self._behavior.start_batch(episode_count)

    def seed(self, seed: int | None) -> None:
        # A mixture's behavior is itself a policy.
        if isinstance(self._behavior, Policy):
            self._behavior.seed(seed)

    def dump_behavior(self) -> Checkpoint:
        return Checkpoint(dict(self._checkpoint.documents), dict(self._checkpoint.arrays))

    def compute_return_variance(self) -> FloatArray:
        return self._return_variance.copy()

    @property
    def sustainable(self) -> bool:
        return self._is_sustainable

    @property
    def mean_over_runs(self) -> bool:
        return self._is_mean_over_runs

    def count_transient_steps(self, step_count: int) -> float:
        constant, root_factor, linear_factor = self._transient_terms
        return constant + root_factor * math.sqrt(step_count) + linear_factor * step_count

    def get_initial_entries(self) -> NoReturn:
        reject_graph_query()

    def to_drn(self, path: AnyPath | None = None) -> NoReturn:
        reject_graph_query()


def reject_graph_query() -> NoReturn:
    """Raise the error for a request that needs more than a policy file holds."""
    raise InputError(
        "A policy file holds only what the policy needs to act, not its graph or its model. For "
        "tables, pictures and exports, use the policy of the learner: pg.load(path).front()."
    )
