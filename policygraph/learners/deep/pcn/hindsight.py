"""Supervised training of the policy network on episodes that are relabeled in hindsight."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from policygraph.learners.deep.common.episodes import Episode, pack_rows
from policygraph.learners.deep.common.rollouts import ActionMaskCache
from policygraph.learners.deep.common.training import GuardedAdam, roll_back_on_divergence
from policygraph.learners.deep.pcn.actor import Actor
from policygraph.learners.deep.pcn.commands import relabel_episodes
from policygraph.learners.deep.pcn.config import TRAINING_CONFIG
from policygraph.learners.deep.pcn.target_buffer import Target
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray

# Scaled commands that agree to this many decimals are one input to a float32 network.
_COMMAND_DECIMALS = 5


class HindsightDataset:
    """The steps of the targets' examples, each labeled with the return and length that followed.

    Creating it fits the network's input scalers to the data.

    Args:
        actor: The network to train, with its encodings.
        targets: The targets, the most important first.
        target_weights: Shape (targets,). The relative sampling weight of each.
        resolve_conflicts: Whether steps with equal inputs all get the action of the first.

    Attributes:
        target_indices: Shape (steps,). The target of each step.
        step_weights: Shape (steps,). The relative sampling weight of each step.
    """

    def __init__(
        self,
        actor: Actor,
        targets: Sequence[Target],
        target_weights: FloatArray,
        *,
        resolve_conflicts: bool,
    ) -> None:
        network = actor.network
        self.network = network
        self.is_continuous = actor.action_encoder.is_continuous
        step_counts = np.array([sum(map(len, target.examples)) for target in targets])
        self.target_indices: IntArray = np.arange(len(targets)).repeat(step_counts)
        self.step_weights: FloatArray = (target_weights / step_counts)[self.target_indices]

        steps = relabel_episodes([episode for target in targets for episode in target.examples])
        states, commands = actor.compute_inputs(steps.observations, steps.commands)
        bit_bounds = np.repeat([[0.0], [1.0]], states.shape[1], axis=1)
        network.state_scaler.fit(bit_bounds if actor.state_encoder else states)
        network.command_scaler.fit(commands)
        self._state_features, self._command_features = network.compute_features(states, commands)

        actions = steps.actions
        if resolve_conflicts:
            scaled = network.command_scaler.scale(network.to_tensor(commands)).cpu().numpy()
            inputs = pack_rows(np.hstack([states, scaled.round(_COMMAND_DECIMALS)]))
            _, first_indices, groups = np.unique(inputs, return_index=True, return_inverse=True)
            actions = actions[first_indices[groups]]
        labels = actions.astype(np.float32) if self.is_continuous else actions
        self._labels = network.to_tensor(labels)

    def compute_losses(self, step_indices: Tensor, permuted_count: int = 0) -> Tensor:
        """Return each step's cross-entropy, or squared error if actions are continuous.

        Args:
            step_indices: The steps.
            permuted_count: The first so many steps get each other's states.
        """
        state_indices = step_indices
        if permuted_count:
            permuted = step_indices[:permuted_count].roll(1)
            state_indices = torch.cat([permuted, step_indices[permuted_count:]])
        outputs = self.network(
            self._state_features[state_indices], self._command_features[step_indices]
        )
        labels = self._labels[step_indices]
        if self.is_continuous:
            return functional.mse_loss(outputs, labels, reduction="none").mean(1)
        return functional.cross_entropy(outputs, labels, reduction="none")


def train_policy(
    dataset: HindsightDataset,
    optimizer: GuardedAdam,
    rng: np.random.Generator,
    *,
    update_count: int,
    batch_size: int,
    learning_rate: float,
    is_required: BoolArray | None = None,
    permute_states: bool = False,
) -> BoolArray:
    """Train the dataset's network to predict each step's action.

    Args:
        dataset: The steps, and the network.
        optimizer: The network's optimizer.
        rng: Draws the batches.
        update_count: The most gradient updates.
        batch_size: The steps in each update.
        learning_rate: Adam's step size.
        is_required: Shape (targets,). The steps of these targets get more weight while they are
            predicted wrongly, and training stops once none is.
        permute_states: Whether some steps get another's state, so that the network relies on the
            command where it can, and observation noise does not mislead it.

    Returns:
        Shape (targets,). False for each required target that the network does not reproduce.

    Raises:
        DivergenceError: The loss diverged. The network is as it was before the call.
    """
    config = TRAINING_CONFIG
    network = dataset.network
    probabilities = dataset.step_weights / dataset.step_weights.sum()
    required_steps = np.zeros(0, np.intp)
    if is_required is not None:
        required_steps = np.flatnonzero(is_required[dataset.target_indices])
    permuted_count = int(config.permuted_fraction * batch_size) if permute_states else 0
    max_loss = config.max_squared_error if dataset.is_continuous else config.max_cross_entropy

    with roll_back_on_divergence(network, optimizer):
        for _ in range(0, update_count, config.updates_per_check):
            probabilities /= probabilities.sum()
            shape = (config.updates_per_check, batch_size)
            batches = network.to_tensor(rng.choice(len(probabilities), shape, p=probabilities))
            for batch in batches:
                optimizer.step(dataset.compute_losses(batch, permuted_count).mean(), learning_rate)
            with torch.no_grad():
                optimizer.check_loss(dataset.compute_losses(batches[-1]).mean())
                losses = dataset.compute_losses(network.to_tensor(required_steps)).cpu().numpy()
            wrong_steps = required_steps[losses > max_loss]
            if is_required is not None and not len(wrong_steps):
                break
            probabilities[wrong_steps] *= config.error_emphasis

    # An action with a probability above one half is the greedy one.
    max_greedy_loss = max_loss if dataset.is_continuous else math.log(2)
    is_reproduced = np.ones(dataset.target_indices[-1] + 1, bool)
    is_reproduced[dataset.target_indices[required_steps[losses > max_greedy_loss]]] = False
    return is_reproduced


def reproduces_episodes(
    actor: Actor, episodes: Sequence[Episode], mask_cache: ActionMaskCache
) -> bool:
    """Return whether `actor` greedily takes every action of `episodes`."""
    steps = relabel_episodes(episodes)
    masks = [mask_cache.get_mask(observation) for observation in steps.observations]
    actions = actor.select_actions(steps.observations, steps.commands, masks)
    return bool((abs(actions - steps.actions) < TRAINING_CONFIG.action_tolerance).all())
