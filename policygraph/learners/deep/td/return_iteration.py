"""One iteration of `ReturnActorCritic`: back up the critic, and fit the actor to it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from policygraph.learners.deep.common.networks import InputScaler, to_float_array
from policygraph.learners.deep.common.training import GuardedAdam
from policygraph.learners.deep.td import losses
from policygraph.learners.deep.td.replay import Batch
from policygraph.learners.deep.td.return_networks import ReturnActor, SetGenerator


@dataclass(frozen=True)
class IterationConfig:
    """Constants of an iteration. All are empirical.

    Attributes:
        min_critic_steps: The fewest gradient steps of a critic.
        actor_steps: The gradient steps of the actor.
        actor_rate_factor: With discrete actions, multiplies the actor's learning rate.
        temperature: The loss of utility that makes a discrete action e times less likely a label.
        action_sample_count: The continuous actions over which a state's particles are maximized.
        saturation_weight: The penalty on the continuous actor's logits.
        extra_backup_count: With all distinct transitions, the most further backups, which only
            solve the output layer.
        tolerance: The critic has converged if a backup changes no target by this fraction of its
            objective's range.
    """

    min_critic_steps: int = 4
    actor_steps: int = 8
    actor_rate_factor: float = 2.0
    temperature: float = 1e-3
    action_sample_count: int = 4
    saturation_weight: float = 1e-4
    extra_backup_count: int = 2
    tolerance: float = 1e-3


_CONFIG = IterationConfig()


@dataclass(frozen=True, eq=False)
class FittedIteration:
    """Neural fitted Q-iteration (Riedmiller, 2005) on sets. Call it with gradients disabled.

    Attributes:
        batch: The transitions to back up.
        weights: The regression weight of each.
        batch_size: The transitions in one gradient step.
    """

    networks: ReturnActor
    optimizers: Mapping[str, GuardedAdam]
    rng: np.random.Generator
    batch: Batch
    weights: Tensor
    batch_size: int
    learning_rate: float

    def fit_critic(self, termination_rate: float, *, is_sampled: bool) -> bool:
        """Back up the critic, and return whether its targets have stopped changing.

        Args:
            termination_rate: See `HeadUtilities.fit`.
            is_sampled: Whether `batch` is a random sample, and not all distinct transitions.
        """
        networks = self.networks
        batch = self.batch
        # The targets come first, since a new input scale invalidates the critic's outputs.
        targets = self._compute_targets()
        networks.utilities.fit(targets[:, :-1], termination_rate, has_outliers=is_sampled)
        if isinstance(networks.features, InputScaler):
            networks.features.fit(to_float_array(batch.observations))
        self._fit_generator("critic", targets)
        if is_sampled:
            return False
        for _ in range(_CONFIG.extra_backup_count):
            previous_targets = targets
            targets = self._compute_targets()
            changes = (targets - previous_targets)[..., :-1] / networks.utilities.value_range
            if changes.abs().max() < _CONFIG.tolerance:
                return True
            features = networks.features(batch.observations)
            networks.critic.solve_output_layer(features, batch.actions, targets, self.weights)
        return False

    def fit_actor(self, masks: Tensor | None) -> bool:
        """Fit the actor to the critic, and return whether it is known to be greedy.

        Args:
            masks: The discrete actions that were allowed in each transition, or None for all.
        """
        features = self.networks.features(self.batch.observations)
        if self.networks.state_critic is None:
            return self._fit_discrete_actor(features, masks)
        self._fit_continuous_actor(features)
        self._fit_generator("state_critic", self._compute_state_targets(features))
        return False

    def _compute_targets(self) -> Tensor:
        """Return each head's TD target and then the reward, as (n, heads + 1, objectives + 1)."""
        networks = self.networks
        batch = self.batch
        features = networks.features(batch.observations)
        particles, mean_rewards = networks.generate_action_sets(features, batch.actions)
        next_features = networks.features(batch.next_observations)
        next_particles = networks.generate_state_sets(next_features, batch.next_masks)
        continuations = batch.discounts[:, None, None] * next_particles
        # The selection sees the mean reward, so noise in a reward cannot select its own target.
        indices = networks.utilities.select_candidates(mean_rewards + continuations, particles)
        rewards = functional.pad(batch.rewards, (0, 1), value=1.0)[:, None]
        return torch.cat(
            [rewards + continuations.take_along_dim(indices[..., None], 1), rewards], 1
        )

    def _compute_state_targets(self, features: Tensor) -> Tensor:
        """Return each head's best particle among the actor's actions for a few spread heads."""
        networks = self.networks
        commands = networks.generate_state_sets(features)
        row_indices = torch.arange(len(features))
        action_sets = []
        head_indices = np.arange(networks.utilities.head_count)
        for stratum in np.array_split(head_indices, _CONFIG.action_sample_count):
            heads = networks.to_tensor(self.rng.choice(stratum, len(features)))
            logits = networks.compute_logits(features, commands[row_indices, heads], heads)
            action_sets.append(networks.generate_action_sets(features, logits.tanh())[0])
        return networks.select_best_particles(torch.stack(action_sets, 1))

    def _fit_generator(self, name: str, targets: Tensor) -> None:
        """Regress the critic `name` on `targets`. Only the squared error keeps expected values."""
        networks = self.networks
        batch = self.batch
        weights = self.weights
        generator: SetGenerator = getattr(networks, name)
        scale = torch.cat([networks.utilities.value_range, targets[..., -1].max()[None]])

        def get_inputs(indices: Tensor | slice) -> tuple[Tensor, Tensor | None]:
            features = networks.features(batch.observations[indices])
            if generator is networks.critic:
                return networks.get_critic_inputs(features, batch.actions[indices])
            return features.detach(), None

        batch_size = self.batch_size
        for _ in range(max(_CONFIG.min_critic_steps, len(targets) // batch_size)):
            indices = networks.to_tensor(self.rng.permutation(len(targets))[:batch_size])
            with torch.enable_grad():
                errors = (generator(*get_inputs(indices)) - targets[indices]) / scale
                loss = errors.square().mean((1, 2)) @ weights[indices] / weights[indices].sum()
                self.optimizers[name].step(loss, self.learning_rate)
        generator.solve_output_layer(*get_inputs(slice(None)), targets, weights)

    def _fit_discrete_actor(self, features: Tensor, masks: Tensor | None) -> bool:
        """Fit the actor to each command's best actions, and return whether it already took them."""
        is_greedy = True
        networks = self.networks
        action_sets = networks.clip_particles(networks.critic.generate_all(features)[:, :, :-1])
        for _ in range(_CONFIG.actor_steps):
            indices, heads = self._sample_commands(len(features))
            particles = action_sets[indices, :, heads]
            utilities = networks.utilities.compute_utilities(particles, heads[:, None])
            if masks is not None:
                utilities = utilities.where(masks[indices], -math.inf)
            commands = losses.select_action_values(particles, utilities.argmax(1))
            labels = (utilities / _CONFIG.temperature).softmax(1)
            with torch.enable_grad():
                logits = networks.compute_logits(features[indices], commands, heads)
                loss = functional.cross_entropy(logits, labels)
                self.optimizers["actor"].step(loss, _CONFIG.actor_rate_factor * self.learning_rate)
            actions = losses.select_greedy_actions(logits, utilities > -math.inf)
            regrets = utilities.amax(1) - utilities.take_along_dim(actions[:, None], 1)[:, 0]
            is_greedy &= bool(regrets.max() <= _CONFIG.temperature)
        return is_greedy

    def _fit_continuous_actor(self, features: Tensor) -> None:
        """Ascend the utility of the critic's particle for each command's head."""
        networks = self.networks
        commands = networks.generate_state_sets(features)
        for _ in range(_CONFIG.actor_steps):
            indices, heads = self._sample_commands(len(features))
            with torch.enable_grad():
                logits = networks.compute_logits(features[indices], commands[indices, heads], heads)
                action_sets, _ = networks.generate_action_sets(features[indices], logits.tanh())
                particles = action_sets[torch.arange(len(heads)), heads]
                utilities = networks.utilities.compute_utilities(particles, heads)
                loss = losses.compute_actor_loss(utilities, logits, _CONFIG.saturation_weight)
                self.optimizers["actor"].step(loss, self.learning_rate)

    def _sample_commands(self, row_count: int) -> tuple[Tensor, Tensor]:
        """Return a batch of random row indices, and a random head for each."""
        head_count = self.networks.utilities.head_count
        size = min(self.batch_size, row_count * head_count // 4)
        indices = self.networks.to_tensor(self.rng.integers(row_count, size=size))
        return indices, self.networks.to_tensor(self.rng.integers(head_count, size=size))
