"""The learners that use torch, which comes with the extra `deep`."""

from policygraph.learners.deep.common.training import DivergenceError
from policygraph.learners.deep.pcn.learner import PCN
from policygraph.learners.deep.pcn.policy import CommandedPolicy
from policygraph.learners.deep.segment_gnn.model import SegmentGNN, SegmentPrediction
from policygraph.learners.deep.settings import DeepSettings, WAESettings
from policygraph.learners.deep.td.color_actor_critic import ColorActorCritic
from policygraph.learners.deep.td.return_actor_critic import ReturnActorCritic
from policygraph.learners.deep.td.settings import TDSettings
from policygraph.learners.deep.wae.augmented_mdp import Transitions, collect
from policygraph.learners.deep.wae.certificate import Certificate
from policygraph.learners.deep.wae.latent_mdp import latent_values
from policygraph.learners.deep.wae.learner import WAEPCN
from policygraph.learners.deep.wae.model import WAEMDP

__all__ = [
    "PCN",
    "WAEMDP",
    "WAEPCN",
    "Certificate",
    "ColorActorCritic",
    "CommandedPolicy",
    "DeepSettings",
    "DivergenceError",
    "ReturnActorCritic",
    "SegmentGNN",
    "SegmentPrediction",
    "TDSettings",
    "Transitions",
    "WAESettings",
    "collect",
    "latent_values",
]
