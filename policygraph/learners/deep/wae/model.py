"""A multi-objective Wasserstein auto-encoded MDP (Delgrange, Nowé and Pérez, 2023)."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from policygraph.errors import InputError
from policygraph.learners.deep.common import networks
from policygraph.learners.deep.common.networks import (
    InputScaler,
    Network,
    build_mlp,
    to_float_array,
)
from policygraph.learners.deep.common.training import GuardedAdam, roll_back_on_divergence
from policygraph.learners.deep.settings import WAESettings
from policygraph.learners.deep.wae import losses
from policygraph.learners.deep.wae.augmented_mdp import LABELS, RESET, Transitions
from policygraph.learners.deep.wae.autoregressive import AutoregressiveBernoulli
from policygraph.learners.deep.wae.config import MODEL_CONFIG
from policygraph.utils.arrays import FloatArray, IntArray, sum_by_group
from policygraph.utils.validation import create_rng, require_integer


class Outcomes(NamedTuple):
    """The successors of some pairs of a latent state and an action, one outcome in each row.

    Attributes:
        source: The index of the outcome's pair.
        code: The next latent state.
        probability: Its probability.
        reward: Shape (outcomes, objectives).
    """

    source: IntArray
    code: IntArray
    probability: FloatArray
    reward: FloatArray


class LocalLosses(NamedTuple):
    """The mean L1 error of the latent reward, and the mean probability of a wrong next code."""

    reward: float
    transition: float


class WAEMDP(Network):
    """A discrete latent MDP, and an encoder that maps a task's states into it.

    A latent state is a *code*: an integer whose lowest bits are `LABELS`. Training relaxes the
    bits by a temperature. Every method that takes or returns codes works at zero temperature.

    Args:
        n_inputs: The components of a state.
        n_actions: The number of actions.
        n_objectives: The components of a reward.
        settings: Sizes, temperatures and the objective.
        seed: Seeds the weights and training.
        device: The device of the networks.

    Attributes:
        zero_temperature: Whether `embed` gives hard bits. It is False only during `fit`.
        update_count: The gradient updates so far.

    Raises:
        InputError: An argument is invalid.

    Example:
        >>> import gymnasium as gym
        >>> from policygraph.learners.deep import collect
        >>> data = collect(gym.make("policygraph/Whirlpool-v0"), 2_000, seed=0)
        >>> model = WAEMDP(2, 4, 2, seed=0).fit(data, 50)
        >>> len(set(model.encode([[0, 0], [0, 0], [2, 2]])))
        2
    """

    def __init__(
        self,
        n_inputs: int,
        n_actions: int,
        n_objectives: int,
        *,
        settings: WAESettings | None = None,
        seed: int | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        super().__init__()
        if not isinstance(settings, WAESettings | None):
            raise InputError(f"settings must be a WAESettings, got {settings!r}.")
        self.input_size = require_integer("n_inputs", n_inputs, minimum=1)
        self.action_count = require_integer("n_actions", n_actions, minimum=1)
        self.objective_count = require_integer("n_objectives", n_objectives, minimum=1)
        self.settings = settings or WAESettings()
        self.zero_temperature = True
        self.rng = create_rng(seed)
        self.update_count = 0
        with networks.seed_initialization(self.rng):
            self._build_layers()
        self.to(networks.resolve_device(device))

    def _build_layers(self) -> None:
        hidden = self.settings.hidden
        code_size = len(LABELS) + self.settings.bits
        pair_size = code_size + self.action_count
        step_size = pair_size + code_size
        self.input_scaler = InputScaler(self.input_size, MODEL_CONFIG.frequency_count)
        self.reward_scaler = InputScaler(self.objective_count)
        self.encoder = build_mlp(self.input_scaler.output_size, hidden, hidden, self.settings.bits)
        self.decoder = build_mlp(code_size, hidden, self.input_scaler.output_size)
        self.transition = AutoregressiveBernoulli(pair_size, code_size, hidden)
        self.reward = build_mlp(step_size, hidden, self.objective_count)
        self.policy = build_mlp(code_size, hidden, self.action_count)
        self.label_prior = AutoregressiveBernoulli(1, len(LABELS), MODEL_CONFIG.label_prior_size)
        self.critics = nn.ModuleList()
        if self.settings.objective == "wasserstein":
            self.critics.append(build_mlp(step_size, hidden, hidden, 1))
            self.critics.append(build_mlp(self.input_size + step_size, hidden, hidden, 1))

    def get_saved_parts(self) -> Mapping[str, nn.Module]:
        return {
            "input_scaler": self.input_scaler,
            "reward_scaler": self.reward_scaler,
            "encoder": self.encoder,
            "decoder": self.decoder,
            "transition": self.transition,
            "reward": self.reward,
            "policy": self.policy,
            "label_prior": self.label_prior,
            "critics": self.critics,
        }

    @cached_property
    def optimizers(self) -> list[GuardedAdam]:
        """The model's optimizer, followed by the critics' if there are critics."""
        parameters = self.get_named_parameters()
        if not self.critics:
            return [GuardedAdam("WAE-MDP", parameters)]
        critic_keys = [key for key in parameters if key.startswith("critics.")]
        critic_parameters = {key: parameters.pop(key) for key in critic_keys}
        return [
            GuardedAdam("WAE-MDP", parameters, MODEL_CONFIG.adversarial_beta1),
            GuardedAdam("critics", critic_parameters, MODEL_CONFIG.adversarial_beta1),
        ]

    def copy_frozen(self) -> Self:
        frozen = super().copy_frozen()
        vars(frozen).pop("optimizers", None)
        return frozen

    def fit(
        self,
        data: Transitions,
        updates: int = 1_000,
        *,
        policy: losses.LatentPolicy | None = None,
        extra_inputs: FloatArray | None = None,
        merging: float = 1.0,
    ) -> Self:
        """Train on batches drawn uniformly from `data`.

        Args:
            data: The transitions, as `collect` returns them.
            updates: The number of gradient updates.
            policy: Maps bits to action logits. By default `self.policy` is used, and is trained
                to imitate the data.
            extra_inputs: Shape (n, n_inputs). Further inputs that the decoder must reconstruct.
            merging: Scales the transition likelihood, which is what gives one code to states that
                are hard to predict separately, such as noisy observations of one position.

        Raises:
            InputError: `data` does not have this model's sizes.
            DivergenceError: A loss diverged. The weights are as they were before the call.
        """
        self._validate_data(data)
        updates = require_integer("updates", updates, minimum=1)
        extra_inputs = data.inputs[:0] if extra_inputs is None else extra_inputs
        self.input_scaler.fit(np.vstack([data.inputs, data.next_inputs, extra_inputs]))
        self.reward_scaler.fit(data.rewards)
        model_optimizer, *critic_optimizers = self.optimizers
        learning_rate = self.settings.learning_rate

        def compute_loss(likelihood_scale: float) -> Tensor:
            return losses.compute_model_loss(self, data, policy, extra_inputs, likelihood_scale)

        self.zero_temperature = False
        try:
            with networks.use_one_thread(), roll_back_on_divergence(self, *self.optimizers):
                for update in range(updates):
                    for optimizer in critic_optimizers:
                        for _ in range(self.settings.critic_updates):
                            loss = losses.compute_critic_loss(self, data, policy or self.policy)
                            optimizer.step(loss, learning_rate)
                    warm_up = min(1, update / (MODEL_CONFIG.warm_up_fraction * updates))
                    decay = min(1, (1 - update / updates) / MODEL_CONFIG.decay_fraction)
                    model_optimizer.step(compute_loss(merging * warm_up), decay * learning_rate)
                    self.update_count += 1
                model_optimizer.check_loss(compute_loss(1))
        finally:
            self.zero_temperature = True
        return self

    def embed(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Return the label bits and the learned ones: hard at zero temperature, else relaxed."""
        return self.compute_bits(self.compute_logits(self.input_scaler(inputs)), labels)

    def compute_logits(self, features: Tensor) -> Tensor:
        """Return the logits of the learned bits for the input scaler's `features`."""
        logits: Tensor = MODEL_CONFIG.encoder_gain * self.encoder(features)
        return logits

    def compute_bits(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return `labels` followed by the bits of `logits`, which are 0 in the reset state."""
        if self.zero_temperature:
            bits = (logits > 0).float()
        else:
            noise = self.rng.normal(0, MODEL_CONFIG.logit_noise, logits.shape)
            logits = logits + self.to_tensor(noise).float()
            bits = (2 * logits / self.anneal(self.settings.encoder_temperature)).sigmoid()
            if not self.critics:
                # The straight-through estimator: hard values, with the relaxed bits' gradient.
                bits = (logits > 0).float() + bits - bits.detach()
        return torch.cat([labels, bits * (1 - labels[:, RESET, None])], 1)

    def anneal(self, temperature: float) -> float:
        """Return what the initial `temperature` has decreased to."""
        annealed = temperature * (1 - self.settings.cooling) ** self.update_count
        return max(annealed, MODEL_CONFIG.min_temperature)

    def encode_actions(self, actions: IntArray) -> Tensor:
        """Return action indices as one-hot rows."""
        return functional.one_hot(self.to_tensor(actions).long(), self.action_count).float()

    @torch.inference_mode()
    def encode(self, inputs: FloatArray, labels: FloatArray | None = None) -> IntArray:
        """Return the code of each row of `inputs`, with `labels` of shape (n, 3) or else zeros."""
        inputs = np.atleast_2d(np.asarray(inputs, float))
        if inputs.shape[1:] != (self.input_size,):
            raise InputError(f"inputs must have shape (n, {self.input_size}), got {inputs.shape}.")
        labels = np.zeros((len(inputs), len(LABELS))) if labels is None else np.asarray(labels)
        logits = self.encoder(self.input_scaler(self.to_tensor(inputs))).cpu().numpy()
        return _pack_bits(np.hstack([labels, (logits > 0) & (labels[:, RESET, None] == 0)]))

    @torch.inference_mode()
    def decode(self, codes: IntArray) -> FloatArray:
        """Return the input that each code stands for: shape (n, n_inputs)."""
        features = self.decoder(self._to_bit_tensor(codes))
        return to_float_array(self.input_scaler.unscale(features[:, : self.input_size]))

    def unpack_bits(self, codes: IntArray) -> FloatArray:
        """Return the bits of each code, the lowest first: shape (n, 3 + bits)."""
        bit_indices = np.arange(len(LABELS) + self.settings.bits)
        return np.asarray((np.asarray(codes)[:, None] >> bit_indices) & 1, float)

    @torch.inference_mode()
    def act(self, codes: IntArray) -> FloatArray:
        """Return the latent policy's action probabilities: shape (n, n_actions)."""
        return to_float_array(self.policy(self._to_bit_tensor(codes)).softmax(1))

    @torch.inference_mode()
    def probability(self, codes: IntArray, actions: IntArray, next_codes: IntArray) -> FloatArray:
        """Return the probability that each code and action leads to the matching next code."""
        conditions = self._build_conditions(codes, actions)
        next_bits = self._to_bit_tensor(next_codes)
        return to_float_array(self.transition.compute_log_probability(conditions, next_bits).exp())

    @torch.inference_mode()
    def outcomes(
        self, codes: IntArray, actions: IntArray, beam_width: int = MODEL_CONFIG.beam_width
    ) -> Outcomes:
        """Return up to `beam_width` likeliest successors of each code and action, renormalized."""
        conditions = self._build_conditions(codes, actions)
        sources, bits, beam_probabilities = self.transition.search_likeliest(
            conditions, beam_width, MODEL_CONFIG.min_probability_ratio
        )
        rewards = self.reward_scaler.unscale(self.reward(torch.cat([conditions[sources], bits], 1)))
        source_indices = sources.cpu().numpy()
        probabilities = to_float_array(beam_probabilities)
        return Outcomes(
            source=source_indices,
            code=_pack_bits(to_float_array(bits)),
            probability=probabilities / np.bincount(source_indices, probabilities)[source_indices],
            reward=to_float_array(rewards),
        )

    def local_losses(self, data: Transitions) -> LocalLosses:
        """Return the local losses on the steps of `data`, which should not be training data."""
        self._validate_data(data)
        steps = data.drop_resets()
        codes = self.encode(steps.inputs, steps.labels)
        next_codes = self.encode(steps.next_inputs, steps.next_labels)
        pairs, pair_indices = np.unique(
            np.column_stack([codes, steps.actions]), axis=0, return_inverse=True
        )
        outcomes = self.outcomes(pairs[:, 0], pairs[:, 1])
        weighted_rewards = outcomes.probability[:, None] * outcomes.reward
        expected_rewards = sum_by_group(outcomes.source, weighted_rewards, len(pairs))
        return LocalLosses(
            reward=float(abs(steps.rewards - expected_rewards[pair_indices]).sum(axis=1).mean()),
            transition=float(1 - self.probability(codes, steps.actions, next_codes).mean()),
        )

    def _validate_data(self, data: Transitions) -> None:
        if not isinstance(data, Transitions):
            raise InputError(f"data must be Transitions from collect(), got {type(data).__name__}.")
        input_size = data.inputs.shape[1]
        objective_count = data.rewards.shape[1]
        if not (
            len(data)
            and (input_size, objective_count) == (self.input_size, self.objective_count)
            and 0 <= data.actions.min() <= data.actions.max() < self.action_count
        ):
            raise InputError(
                f"data has {len(data)} transitions with {input_size} inputs, {objective_count} "
                f"objectives and actions up to {data.actions.max(initial=0)}, but this model is "
                f"WAEMDP({self.input_size}, {self.action_count}, {self.objective_count})."
            )

    def _build_conditions(self, codes: IntArray, actions: IntArray) -> Tensor:
        return torch.cat([self._to_bit_tensor(codes), self.encode_actions(actions)], 1)

    def _to_bit_tensor(self, codes: IntArray) -> Tensor:
        return self.to_tensor(self.unpack_bits(codes)).float()


def _pack_bits(bits: FloatArray) -> IntArray:
    return np.asarray(bits.astype(np.int64) @ (1 << np.arange(bits.shape[1])))
