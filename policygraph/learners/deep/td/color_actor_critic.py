"""`ColorActorCritic`: the actor-critic that section 5 of the TD paper proposes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from policygraph.envs.vector import AnyEnv
from policygraph.learners.deep.common.networks import to_float_array
from policygraph.learners.deep.common.serialization import State
from policygraph.learners.deep.common.training import GuardedAdam
from policygraph.learners.deep.td import losses
from policygraph.learners.deep.td.actor import Actor, ActorInput, Decision
from policygraph.learners.deep.td.color_networks import ColorActor, ColorNetworks, ColorPlan
from policygraph.learners.deep.td.color_proposals import (
    propose_gap_plans,
    propose_plans,
    sample_colors,
)
from policygraph.learners.deep.td.learner import TDLearner
from policygraph.learners.deep.td.networks import update_targets
from policygraph.learners.deep.td.replay import Batch
from policygraph.learners.deep.td.settings import TDSettings
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.validation import require_bool


@dataclass(frozen=True)
class ColorConfig:
    """Constants of `ColorActorCritic`. Those with no stated origin are empirical.

    Attributes:
        relabeled_fraction: The part of a batch that gets random colors.
        oversampling: A batch is drawn by TD error from this many times as many transitions.
        dense_fraction: A reward is dense if it changes in this part of `density_sample_size` steps.
        rare_fraction: With discrete actions and sparse rewards, the part of a batch that is sampled
            uniformly over states.
        recent_fraction: Otherwise, the part from the newest `recent_window` of the buffer.
        return_length: The steps of a TD target with continuous actions.
        advantage_weight: With discrete actions, the multiple of an action's advantage that is added
            to its target.
        actor_interval: The critic's updates for each of the actor, as in TD3.
        smoothing_noise: The standard deviation of the noise on target actions, as in TD3.
        smoothing_limit: The bound on that noise, as in TD3.
        saturation_weight: The penalty on the actor's logits.
        gain_rate: A color's gain is estimated as this multiple of its mean value.
        prefix_probability: With discrete actions and sparse rewards, the probability that an
            exploring episode first returns to a rarely visited state.
        search_probability: The part of those that then take many random actions:
            `search_suffix_fraction` for each step of the return.
        frontier_count: The others return to the most valuable of this many such states.
        start_count: The start observations over which proposed colors are valued.
    """

    relabeled_fraction: float = 0.75
    oversampling: int = 8
    dense_fraction: float = 0.9
    density_sample_size: int = 500
    rare_fraction: float = 0.5
    recent_fraction: float = 0.4
    recent_window: float = 0.2
    return_length: int = 3
    advantage_weight: float = 0.5
    actor_interval: int = 2
    smoothing_noise: float = 0.2
    smoothing_limit: float = 0.5
    saturation_weight: float = 1e-4
    gain_rate: float = 0.1
    prefix_probability: float = 0.6
    search_probability: float = 0.6
    search_suffix_fraction: float = 1.0
    frontier_count: int = 16
    start_count: int = 4


_CONFIG = ColorConfig()


class _Samples(NamedTuple):
    """Rows of the replay buffer, each with a color, an importance weight and its targets."""

    observations: Tensor
    actions: Tensor
    colors: Tensor
    weights: Tensor
    targets: Tensor
    gain_targets: Tensor


class ColorActorCritic(TDLearner[ColorNetworks]):
    """An actor pi(a, c' | s, c) and a vector critic Q(s, a, c), trained by TD for all colors c.

    A color is a weighting of the objectives, with a learned embedding. Continuous actions are
    learned as in TD3 (Fujimoto, van Hoof and Meger, 2018), but with one normalized critic. Discrete
    ones are learned by double Q-learning (van Hasselt, Guez and Silver, 2016) with advantage
    learning (Bellemare et al., 2016). A continuing task uses relative values, as in RVI Q-learning
    (Abounadi, Bertsekas and Borkar, 2001). See docs/deep-td.md.

    Args:
        env: A Gymnasium environment or vector environment with vector rewards.
        stationary: Whether each policy keeps one color, and so takes one action in each state.
        continuing: Whether to maximize the long-run reward per step.
        gamma: The discount factor of the reported return.
        max_length: The most steps of an episode; in a continuing task, of an exploring run.
        objectives: The objective names.
        seed: Seeds the networks, the exploration and the environment.
        device: The torch device of the networks.
        feature_extractor: A module that maps a batch of observations to a batch of vectors.
        settings: Sizes and rates.

    Raises:
        InputError: An argument is invalid, or a space is unsupported.
    """

    learning_rate_factors = (2.0, 0.3)
    updates_per_iteration = 8

    def __init__(
        self,
        env: AnyEnv,
        *,
        stationary: bool = False,
        continuing: bool = False,
        gamma: float = 1.0,
        max_length: int | None = None,
        objectives: Sequence[str] | None = None,
        seed: int | None = None,
        device: str | torch.device = "cpu",
        feature_extractor: nn.Module | None = None,
        settings: TDSettings | None = None,
    ) -> None:
        super().__init__(
            env,
            continuing=continuing,
            gamma=gamma,
            max_length=max_length,
            objectives=objectives,
            seed=seed,
            device=device,
            feature_extractor=feature_extractor,
            settings=settings,
        )
        self.stationary = require_bool("stationary", stationary)

    def create_networks(self) -> ColorNetworks:
        online = ColorActor(
            self.create_feature_network(),
            action_size=self.action_encoder.size,
            objective_count=len(self.objectives),
            hidden_size=self.settings.hidden,
            is_continuous=self.action_encoder.is_continuous,
        )
        return ColorNetworks(online)

    def create_optimizers(self) -> dict[str, GuardedAdam]:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, parameter in self.networks.get_named_parameters().items():
            if parameter.requires_grad:
                name = "actor" if key.startswith("online.policy.") else "critic"
                groups.setdefault(name, {})[key] = parameter
        return {name: GuardedAdam(name, parameters) for name, parameters in groups.items()}

    def get_actor(self) -> Actor:
        return self.networks.target

    def update_networks(self, learning_rate: float) -> None:
        # One large batch of targets costs far less than a small one for each update.
        update_count = self.updates_per_iteration
        indices, weights = self._sample_rows(update_count)
        batch, colors = self._get_batch(indices)
        with torch.no_grad():
            targets, gain_targets = self._compute_targets(batch, colors)
        samples = _Samples(
            batch.observations, batch.actions, colors, weights, targets, gain_targets
        )
        errors = np.zeros(len(indices), np.float32)
        for offset in range(update_count):
            rows = slice(offset, None, update_count)
            minibatch = _Samples(*(column[rows] for column in samples))
            errors[rows] = self._update_online_networks(minibatch, learning_rate).cpu().numpy()
        self.buffer.record_errors(indices, np.sqrt(errors))
        target_rate = 1 - (1 - self.settings.target_rate) ** update_count
        update_targets(self.networks.parameter_pairs, target_rate)

    def _compute_targets(self, batch: Batch, colors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the regression targets of the critic and of the gain, in scaled units."""
        online = self.networks.online
        target = self.networks.target
        embeddings = online.embedding(colors)
        next_values = self._compute_next_values(batch, colors, embeddings)
        rewards = batch.rewards / online.to_tensor(self._get_scale().astype(np.float32))
        if self.task.continuing:
            rewards = rewards - batch.durations[:, None] * self.networks.gain(embeddings)
        # The buffer has no mask of a row's own state, so its greedy action could be a masked one.
        if online.policy is None and batch.next_masks is None:
            action_values = target.compute_action_values(
                target.features(batch.observations), target.embedding(colors)
            )
            advantages = losses.compute_advantages(action_values, batch.actions, colors)
            rewards = rewards + _CONFIG.advantage_weight * advantages
        targets = losses.compute_td_target(rewards, batch.discounts, next_values)
        return targets, _CONFIG.gain_rate * next_values

    def _update_online_networks(self, samples: _Samples, learning_rate: float) -> Tensor:
        """Update the critic, and the actor if it is due. Return the squared TD errors."""
        online = self.networks.online
        features = online.features(samples.observations)
        embeddings = online.embedding(samples.colors)
        values = online.compute_values(features, samples.actions, embeddings)
        squared_errors = losses.compute_td_errors(values, samples.targets)
        loss = squared_errors @ samples.weights
        features = features.detach()
        embeddings = embeddings.detach()
        if self.task.continuing:
            gains = self.networks.gain(embeddings)
            loss = loss + losses.compute_td_errors(gains, samples.gain_targets) @ samples.weights
        critic_optimizer = self.optimizers["critic"]
        critic_optimizer.step(loss, learning_rate)

        if online.policy is not None and critic_optimizer.step_count % _CONFIG.actor_interval == 0:
            logits = online.policy(features, embeddings)
            values = online.compute_values(features, logits.tanh(), embeddings)
            utilities = losses.compute_utilities(values, samples.colors)
            loss = losses.compute_actor_loss(utilities, logits, _CONFIG.saturation_weight)
            self.optimizers["actor"].step(loss, learning_rate)
        return squared_errors.detach()

    def _get_scale(self) -> FloatArray:
        return np.where(self.return_scale > 0, self.return_scale, 1)

    def _needs_rare_states(self) -> bool:
        """Return whether to seek out rarely visited states, which takes discrete actions.

        If observations are continuous and every objective's reward changes at most steps, the
        rewards already guide the actor, and rare states would only use up the critic's capacity.
        """
        if self.action_encoder.is_continuous:
            return False
        if self.networks.online.features.is_discrete:
            return True
        rewards = self.buffer.get_column("reward")[: _CONFIG.density_sample_size]
        change_counts = np.count_nonzero(np.diff(rewards, axis=0), axis=0)
        return bool(change_counts.min() < _CONFIG.dense_fraction * len(rewards))

    def _sample_rows(self, update_count: int) -> tuple[IntArray, Tensor]:
        """Return the buffer's rows for `update_count` updates, and their weights in the losses."""
        size = update_count * min(self.settings.batch_size, 2 * len(self.buffer))
        indices = self.rng.integers(len(self.buffer), size=_CONFIG.oversampling * size)
        if self._needs_rare_states():
            rare_count = int(_CONFIG.rare_fraction * len(indices))
            indices[:rare_count] = self.rare_states.sample_rows(self.rng, rare_count)
        else:
            recent_count = int(_CONFIG.recent_fraction * len(indices))
            ages = (_CONFIG.recent_window * indices[:recent_count]).astype(np.intp)
            indices[:recent_count] = (self.buffer.added_count - 1 - ages) % len(self.buffer)
        rows, weights = self.buffer.resample_by_error(indices, size, self.rng)
        return rows, self.networks.to_tensor(update_count * weights)

    def _get_batch(self, indices: IntArray) -> tuple[Batch, Tensor]:
        """Return the transitions, each with a random color or with the one that acted."""
        rng = self.rng
        size = len(indices)
        colors = sample_colors(rng, size, len(self.objectives))
        if "memory" in self.buffer.columns:
            acting_colors = self.buffer.columns["memory"][indices, : colors.shape[1]]
            is_kept = acting_colors.any(axis=1) & (rng.random(size) >= _CONFIG.relabeled_fraction)
            colors[is_kept] = acting_colors[is_kept]
        length = _CONFIG.return_length if self.action_encoder.is_continuous else 1
        batch = self.buffer.get_batch(indices, self._get_target_discount(), self.device, length)
        return batch, self.networks.to_tensor(colors.astype(np.float32))

    def _get_target_discount(self) -> float:
        """Return the discount of the TD targets.

        If only the horizon ends episodes, a step is the last one with probability 1 / horizon.
        Values that ignored this would be far larger than any return, and than what actions change.
        """
        horizon = self.horizon
        if horizon is None or self.buffer.get_column("terminated").any():
            return self.discount
        return self.discount * (1 - 1 / horizon)

    def _compute_next_values(self, batch: Batch, colors: Tensor, embeddings: Tensor) -> Tensor:
        """Return the target network's Q(s', a', c) of the actor's a', in scaled units."""
        online = self.networks.online
        target = self.networks.target
        features = target.features(batch.next_observations)
        has_extractor = online.features.extractor is not None
        online_features = online.features(batch.next_observations) if has_extractor else features
        actions = online.select_actions(online_features, embeddings, colors, batch.next_masks)
        if self.action_encoder.is_continuous:
            noise = _CONFIG.smoothing_noise * self.rng.standard_normal(actions.shape, np.float32)
            limit = _CONFIG.smoothing_limit
            actions = (actions + target.to_tensor(noise.clip(-limit, limit))).clamp(-1, 1)
        return target.compute_values(features, actions, target.embedding(colors))

    def rescale_values(self, factors: FloatArray) -> None:
        for actor in (self.networks.online, self.networks.target):
            head_count = 1 if actor.policy is not None else 1 + self.action_encoder.size
            actor.critic.scale_outputs(actor.to_tensor(factors).float().repeat(head_count))

    def sample_condition(self) -> FloatArray:
        (color,) = sample_colors(self.rng, 1, len(self.objectives))
        return ColorPlan(color, color).to_memory()

    def select_prefix(self) -> Sequence[Any]:
        if not self._needs_rare_states() or self.rng.random() >= _CONFIG.prefix_probability:
            return ()
        rows = self.rare_states.sample_frontier_rows(
            self.rng, _CONFIG.frontier_count, self.task.gamma
        )
        if self.rng.random() < _CONFIG.search_probability:
            path = self.buffer.get_path(rows[0]).tolist()
            return self.random_actions.extend_path(path, _CONFIG.search_suffix_fraction)
        # A rare state with a high value is the likeliest to lead to a new trade-off.
        (color,) = sample_colors(self.rng, 1, len(self.objectives))
        values = self._predict_values(rows, np.tile(color, (len(rows), 1)))
        path = self.buffer.get_path(rows[np.argmax(values @ color)]).tolist()
        return self.random_actions.extend_path(path)

    def explore(self, inputs: ActorInput) -> Decision:
        action = self.random_actions.select_scheduled_action(self.steps, inputs.mask)
        if action is not None:
            return Decision(action, inputs.memory)
        return self.random_actions.add_noise(self.networks.online.decide(inputs))

    def propose_conditions(self, actor: Actor, count: int) -> Sequence[FloatArray]:
        target = self.networks.target
        start_rows = np.flatnonzero(self.buffer.get_column("step") == 0)
        rows = self.rng.choice(start_rows if len(start_rows) else [0], _CONFIG.start_count)

        def predict_values(colors: FloatArray) -> FloatArray:
            if self.task.continuing:
                embeddings = target.embedding(target.to_tensor(colors.astype(np.float32)))
                return to_float_array(self.networks.gain(embeddings))
            values = self._predict_values(rows, np.tile(colors, (len(rows), 1)))
            return np.asarray(values.reshape(len(rows), *colors.shape).mean(axis=0))

        front = self.archive.select_front(self.settings.max_policies)
        gap_plans = []
        if not (self.action_encoder.is_continuous or self.stationary or self.task.continuing):
            gap_plans = propose_gap_plans(front, self._get_scale(), self.rng, count)
        plans = propose_plans(
            predict_values,
            front,
            self.rng,
            count=count - len(gap_plans),
            objective_count=len(self.objectives),
            stationary=self.stationary,
            continuing=self.task.continuing,
        )
        return [plan.to_memory() for plan in plans + gap_plans]

    def _predict_values(self, rows: IntArray, colors: FloatArray) -> FloatArray:
        """Return the scaled value of each color, at `rows` of the buffer in equal groups."""
        target = self.networks.target
        features = target.features(target.to_tensor(self.buffer.columns["observation"][rows]))
        features = features.repeat_interleave(len(colors) // len(rows), 0)
        _, values = target.predict_returns(features, target.to_tensor(colors.astype(np.float32)))
        return to_float_array(values)

    def dump_options(self) -> State:
        return {"stationary": self.stationary}

    def restore_options(self, state: State) -> None:
        self.stationary = state["stationary"]
