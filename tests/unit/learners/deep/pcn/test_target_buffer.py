"""PCN's buffer, commands and optimistic exploration."""

import numpy as np
import pytest

from policygraph.learners.deep.pcn.commands import relabel_episodes
from policygraph.learners.deep.pcn.exploration import sample_optimistic_command
from policygraph.learners.deep.pcn.target_buffer import TargetBuffer
from tests.support.episodes import make_episode


def count_no_steps(episode):
    return 0


def fill_buffer(returns):
    buffer = TargetBuffer()
    for action, episode_return in enumerate(returns):
        buffer.add_episode(make_episode([0, 1], [action], [episode_return]), count_no_steps)
    return buffer


def list_returns(targets):
    return [target.episode_return.tolist() for target in targets]


def test_pruning_keeps_nondominated_and_nearest_targets():
    buffer = fill_buffer([[0, 0], [10, 1], [9, 1], [1, 10]])
    buffer.rank_and_prune(count_no_steps, capacity=3, max_nondominated_count=9)
    assert list_returns(buffer.nondominated_targets) == [[10, 1], [1, 10]]
    assert list_returns(buffer.targets) == [[10, 1], [9, 1], [1, 10]]


def test_stochastic_return_does_not_hide_deterministic_one():
    buffer = fill_buffer([[5, 5], [1, 1], [0, 0]])
    buffer.rank_and_prune(lambda e: int(e.actions[0] == 0), capacity=9, max_nondominated_count=9)
    assert list_returns(buffer.nondominated_targets) == [[5, 5], [1, 1]]


def test_shorter_episode_replaces_longer_one_with_equal_return():
    buffer = TargetBuffer()
    for rewards in ([1, 1], [2], [0, 0, 2]):
        episode = make_episode(range(len(rewards) + 1), [0] * len(rewards), rewards)
        buffer.add_episode(episode, count_no_steps)
    assert [len(target.episode) for target in buffer.nondominated_targets] == [1]


def test_hindsight_commands_hold_remaining_return_and_steps():
    steps = relabel_episodes([make_episode([0, 1, 2], [3, 4], [[-1, 0], [-1, 5]])])
    assert steps.commands.tolist() == [[-2, 5, 2], [-1, 5, 1]]


@pytest.mark.parametrize("seed", range(4))
def test_optimistic_command_raises_one_objective_within_its_deviation(seed):
    targets = fill_buffer([[0, 20], [2, 0]]).nondominated_targets
    command = sample_optimistic_command(targets[0], targets, np.random.default_rng(seed))
    increase = command - [0, 20, 1]
    assert np.count_nonzero(increase) == 1
    assert ((increase >= 0) & (increase <= [1, 10, 0])).all()
