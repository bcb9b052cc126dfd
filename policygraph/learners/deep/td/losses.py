"""Update rules of the TD learners, as pure functions of tensors."""

import math

import torch
from torch import Tensor


def compute_td_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """Return `rewards + discounts * next_values`, with no gradient.

    Args:
        rewards: Shape (n, objectives).
        discounts: Shape (n,). It is 0 after a termination.
        next_values: Shape (n, objectives).
    """
    return torch.addcmul(rewards, discounts[:, None], next_values).detach()


def compute_td_errors(values: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error of each row of two tensors of shape (n, objectives).

    A robust loss would not do: its minimizer is not the expected return.
    """
    return (values - targets).square().mean(1)


def compute_utilities(values: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted sum over the last axis, which holds the objectives."""
    return (values * weights).sum(-1)


def select_greedy_actions(utilities: Tensor, masks: Tensor | None) -> Tensor:
    """Return the index of the highest allowed utility along the last axis."""
    return (utilities if masks is None else utilities.where(masks, -math.inf)).argmax(-1)


def select_ranked_action(utilities: Tensor, mask: Tensor | None, rank: int) -> Tensor:
    """Return the allowed index that `rank` others exceed, or else the worst allowed one."""
    order = utilities.argsort(descending=True)
    allowed = order if mask is None else order[mask[order]]
    return allowed[min(rank, len(allowed) - 1)]


def select_action_values(values: Tensor, actions: Tensor) -> Tensor:
    """Select from values (n, actions, objectives) by actions (n,), giving (n, objectives)."""
    return values.take_along_dim(actions[:, None, None], 1)[:, 0]


def compute_advantages(values: Tensor, actions: Tensor, weights: Tensor) -> Tensor:
    """Return the value of each action minus that of the greedy one, with shape (n, objectives).

    Args:
        values: Shape (n, actions, objectives).
        actions: Shape (n,).
        weights: Shape (n, objectives).
    """
    greedy_actions = compute_utilities(values, weights[:, None]).argmax(1)
    return select_action_values(values, actions) - select_action_values(values, greedy_actions)


def compute_actor_loss(utilities: Tensor, logits: Tensor, saturation_weight: float) -> Tensor:
    """Return the loss of the deterministic policy gradient (Silver et al., 2014).

    Args:
        utilities: Shape (n,). The critic's utilities of the actions `tanh(logits)`.
        logits: Shape (n, action dimensions).
        saturation_weight: Penalizes large logits, at which the gradient of tanh vanishes.
    """
    return saturation_weight * logits.square().mean() - utilities.mean()
