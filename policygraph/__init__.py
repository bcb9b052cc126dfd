"""Multi-objective reinforcement learning on a colored policy graph."""

from typing import TYPE_CHECKING, Any

from policygraph import envs, metrics, viz
from policygraph.engine.evaluation.evaluate import evaluate
from policygraph.engine.evaluation.report import Evaluation, Evaluations
from policygraph.engine.front import Front
from policygraph.engine.policies.base import Controller, Policy, PolicyContext
from policygraph.engine.policies.batch import BatchController
from policygraph.engine.policies.swirl import Swirl
from policygraph.engine.settings import Settings
from policygraph.errors import (
    EpisodeOverError,
    InputError,
    InvalidGraphError,
    MemoryLimitWarning,
    MissingExtraError,
    PolicyGraphError,
    QueryError,
    SelectionError,
    SizeLimitError,
    StorageError,
    UnboundedReturnError,
    UnknownStateError,
)
from policygraph.graphs.observed_model import ObservedModel
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.graphs.segments import Cycle, Segment
from policygraph.graphs.steps import Outcome
from policygraph.learners.base import Learner
from policygraph.learners.loading import load
from policygraph.learners.policy_loading import load_policy
from policygraph.learners.registry import get_learner_class, register_learner
from policygraph.learners.tabular import NonStationaryLearner, StationaryLearner
from policygraph.storage.checkpoint import Checkpoint
lazy from policygraph.database import GraphDatabase
lazy from policygraph.logs.minari_datasets import read_minari as read_minari
lazy from policygraph.logs.reading import read_log as read_log
lazy from policygraph.sweeps import sweep as sweep

if TYPE_CHECKING:
    from policygraph.learners.deep import PCN as PCN
    from policygraph.learners.deep import WAEPCN as WAEPCN
    from policygraph.learners.deep import ColorActorCritic as ColorActorCritic
    from policygraph.learners.deep import ReturnActorCritic as ReturnActorCritic

__all__ = [
    "BatchController",
    "Checkpoint",
    "Controller",
    "Cycle",
    "EpisodeOverError",
    "Evaluation",
    "Evaluations",
    "Front",
    "GraphDatabase",
    "InputError",
    "InvalidGraphError",
    "Learner",
    "MemoryLimitWarning",
    "MissingExtraError",
    "NonStationaryLearner",
    "ObservedModel",
    "Outcome",
    "Policy",
    "PolicyContext",
    "PolicyGraph",
    "PolicyGraphError",
    "QueryError",
    "Segment",
    "SelectionError",
    "Settings",
    "SizeLimitError",
    "StationaryLearner",
    "StorageError",
    "Swirl",
    "UnboundedReturnError",
    "UnknownStateError",
    "envs",
    "evaluate",
    "load",
    "load_policy",
    "metrics",
    "register_learner",
    "viz",
]


_DEEP_LEARNER_NAMES = {
    "PCN": "pcn",
    "WAEPCN": "wae-pcn",
    "ColorActorCritic": "color-actor-critic",
    "ReturnActorCritic": "return-actor-critic",
}


def __getattr__(name: str) -> Any:
    """Resolve deep learners through the registry, whose error names the missing extra."""
    if name in _DEEP_LEARNER_NAMES:
        return get_learner_class(_DEEP_LEARNER_NAMES[name])
    raise AttributeError(f"module 'policygraph' has no attribute {name!r}")
