"""The update rules against literal numbers."""

import torch

from policygraph.learners.deep.td import losses


def test_target_ignores_the_next_value_after_termination():
    rewards = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    targets = losses.compute_td_target(rewards, torch.tensor([0.5, 0.0]), torch.full((2, 2), 10.0))
    assert targets.tolist() == [[6, 7], [3, 4]]


def test_advantage_is_relative_to_the_greedy_actions_whole_vector():
    values = torch.tensor([[[1.0, 5.0], [2.0, 0.0]]] * 2)
    advantages = losses.compute_advantages(values, torch.tensor([0, 0]), torch.eye(2))
    assert advantages.tolist() == [[-1, 5], [0, 0]]


def test_greedy_action_is_never_masked():
    utilities = torch.tensor([[9.0, -1.0, -2.0]])
    assert losses.select_greedy_actions(utilities, None).item() == 0
    assert losses.select_greedy_actions(utilities, torch.tensor([False, True, True])).item() == 1


def test_actor_loss_rewards_utility_and_penalizes_logits():
    loss = losses.compute_actor_loss(torch.tensor([1.0, 3.0]), torch.tensor([[2.0], [0.0]]), 0.25)
    assert loss.item() == -1.5


def test_ranked_action_counts_only_allowed_actions():
    utilities = torch.tensor([1.0, 9.0, 5.0, 3.0])
    mask = torch.tensor([True, False, True, True])
    assert losses.select_ranked_action(utilities, None, 1).item() == 2
    ranked_actions = [losses.select_ranked_action(utilities, mask, rank) for rank in (1, 2, 3)]
    assert ranked_actions == [3, 0, 0]
