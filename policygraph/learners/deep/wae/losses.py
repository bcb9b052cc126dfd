"""The training objectives of a WAE-MDP, each on a new random batch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from policygraph.learners.deep.wae.augmented_mdp import LABELS, Transitions
from policygraph.learners.deep.wae.config import MODEL_CONFIG
from policygraph.utils.arrays import FloatArray

if TYPE_CHECKING:
    from policygraph.learners.deep.wae.model import WAEMDP

type LatentPolicy = Callable[[Tensor], Tensor]
"""Maps the bits of latent states to action logits."""


class _Batch(NamedTuple):
    """Encoded transitions. `features` and `logits` hold the states and then their successors."""

    features: Tensor
    logits: Tensor
    bits: Tensor
    actions: Tensor
    rewards: Tensor
    next_bits: Tensor


class _Comparison(NamedTuple):
    """The two samples that one critic compares, given the same `condition`."""

    critic: nn.Module
    weight: float
    condition: Tensor
    encoded: Tensor
    sampled: Tensor

    def estimate_distance(self) -> Tensor:
        """Return the critic's estimate of the Wasserstein distance."""
        samples = torch.cat([self.encoded, self.sampled])
        scores: Tensor = self.critic(torch.cat([self.condition.repeat(2, 1), samples], 1))
        return scores[: len(self.encoded)].mean() - scores[len(self.encoded) :].mean()


def compute_model_loss(
    model: WAEMDP,
    data: Transitions,
    policy: LatentPolicy | None,
    extra_inputs: FloatArray,
    likelihood_scale: float,
) -> Tensor:
    """Return the reconstruction loss plus the transition term.

    That term is the critics' Wasserstein distances if `model` has critics, and otherwise the
    negative log-likelihood times `likelihood_scale`. `WAEMDP.fit` describes the other arguments.
    """
    batch = _sample_batch(model, data)
    conditions = torch.cat([batch.bits, batch.actions], 1)
    predicted_rewards = model.reward(torch.cat([conditions, batch.next_bits], 1))
    bits = [batch.bits, batch.next_bits]
    features = [batch.features]
    if len(extra_inputs):
        indices = model.rng.integers(len(extra_inputs), size=len(conditions))
        inputs = model.to_tensor(extra_inputs[indices])
        bits.append(model.embed(inputs, torch.zeros_like(conditions[:, : len(LABELS)])))
        features.append(model.input_scaler(inputs))
    state_errors = (model.decoder(torch.cat(bits)) - torch.cat(features)).norm(dim=1)
    # A transition reconstructs two states and one reward.
    loss: Tensor = 2 * state_errors.mean() + (predicted_rewards - batch.rewards).norm(dim=1).mean()
    loss = loss + MODEL_CONFIG.saturation_weight * (batch.logits.abs() - 1).relu().square().mean()
    if model.critics:
        for comparison in _build_comparisons(model, batch, policy or model.policy):
            loss = loss + comparison.weight * comparison.estimate_distance()
        return loss
    if policy is None:
        loss = loss + functional.cross_entropy(model.policy(batch.bits.detach()), batch.actions)
    log_likelihood = model.transition.compute_log_probability(conditions, batch.next_bits).mean()
    return loss - likelihood_scale * model.settings.transition_weight * log_likelihood


def compute_critic_loss(model: WAEMDP, data: Transitions, policy: LatentPolicy) -> Tensor:
    """Return the critics' loss, with the gradient penalty of Gulrajani et al. (2017)."""
    with torch.no_grad():
        comparisons = _build_comparisons(model, _sample_batch(model, data), policy)
    critic_losses = []
    for comparison in comparisons:
        fractions = model.to_tensor(model.rng.random((len(comparison.encoded), 1), np.float32))
        between = torch.lerp(comparison.encoded, comparison.sampled, fractions).requires_grad_()
        score = comparison.critic(torch.cat([comparison.condition, between], 1)).sum()
        (gradient,) = torch.autograd.grad(score, between, create_graph=True)
        penalty = model.settings.gradient_penalty * (gradient.norm(dim=1) - 1).square().mean()
        critic_losses.append(comparison.weight * (penalty - comparison.estimate_distance()))
    return torch.stack(critic_losses).sum()


def _sample_batch(model: WAEMDP, data: Transitions) -> _Batch:
    rows = data[model.rng.integers(len(data), size=model.settings.batch_size)]
    features = model.input_scaler(model.to_tensor(np.vstack([rows.inputs, rows.next_inputs])))
    labels = model.to_tensor(np.vstack([rows.labels, rows.next_labels])).float()
    logits = model.compute_logits(features)
    bits, next_bits = model.compute_bits(logits, labels).chunk(2)
    return _Batch(
        features=features,
        logits=logits,
        bits=bits,
        actions=model.encode_actions(rows.actions),
        rewards=model.reward_scaler.scale(model.to_tensor(rows.rewards)),
        next_bits=next_bits,
    )


def _build_comparisons(model: WAEMDP, batch: _Batch, policy: LatentPolicy) -> list[_Comparison]:
    """Sample the inputs of both critics.

    The steady-state critic compares encoded steps with steps from the latent prior. The transition
    critic compares the encoded next state with one that the model samples.
    """
    settings = model.settings
    rng = model.rng
    size = len(batch.bits)
    temperature = model.anneal(settings.prior_temperature)
    labels = model.label_prior.sample_relaxed(torch.ones_like(batch.bits[:, :1]), temperature, rng)
    logistic_noise = model.to_tensor(rng.logistic(size=(size, settings.bits))).float()
    prior_bits = torch.cat([labels, (logistic_noise / temperature).sigmoid()], 1)
    gumbel_noise = model.to_tensor(rng.gumbel(size=batch.actions.shape)).float()
    action_logits = (policy(prior_bits) + gumbel_noise) / model.anneal(settings.policy_temperature)
    prior_actions = action_logits.softmax(1)
    encoded_pairs = torch.cat([batch.bits, batch.actions], 1)
    pairs = torch.cat([encoded_pairs, torch.cat([prior_bits, prior_actions], 1)])
    sampled_bits = model.transition.sample_relaxed(pairs, temperature, rng)
    encoded_steps, prior_steps = torch.cat([pairs, sampled_bits], 1).chunk(2)
    condition = torch.cat([batch.features[:size, : model.input_size], pairs[:size]], 1)
    steady_state_critic, transition_critic = model.critics
    return [
        _Comparison(
            critic=steady_state_critic,
            weight=settings.steady_state_weight,
            condition=condition[:, :0],
            encoded=encoded_steps,
            sampled=prior_steps,
        ),
        _Comparison(
            critic=transition_critic,
            weight=settings.transition_weight,
            condition=condition,
            encoded=batch.next_bits,
            sampled=sampled_bits[:size],
        ),
    ]
