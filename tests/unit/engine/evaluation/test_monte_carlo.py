"""Running statistics of returns, and their intervals."""

import json

import numpy as np
import pytest

from policygraph.engine.evaluation.monte_carlo import ReturnStatistics


def build_statistics(returns):
    statistics = ReturnStatistics.create_empty(2)
    for episode_return in returns:
        statistics.add_episode(np.array(episode_return, float), 3)
    return statistics


@pytest.mark.parametrize("split", [0, 1, 4, 7])
def test_merged_samples_match_numpy(split):
    returns = np.random.default_rng(0).normal(5, 2, (7, 2))
    merged = build_statistics(returns[:split]).merge(build_statistics(returns[split:]))
    assert (merged.episode_count, merged.step_count) == (7, 21)
    assert merged.mean == pytest.approx(returns.mean(axis=0))
    assert merged.squared_deviations == pytest.approx(7 * returns.var(axis=0))
    assert merged.minimum.tolist() == returns.min(axis=0).tolist()


def test_half_width_matches_hand_calculation():
    statistics = build_statistics([[0, 0.1], [0, 0.1], [0, 0.1], [4, 0.1]])
    # The squared deviations sum to 12, and two more of each extreme add 20. t(3, 0.975) = 3.1824.
    expected = 3.1824 * np.sqrt(32 / 7 / 4)
    assert statistics.compute_half_width() == pytest.approx([expected, 0], rel=1e-4)
    assert statistics.compute_half_width(sample_size=1)[0] == pytest.approx(2 * expected, rel=1e-4)
    # t(3, 0.995) = 5.8409.
    corrected = statistics.compute_half_width(comparison_count=5)[0]
    assert corrected == pytest.approx(expected * 5.8409 / 3.1824, rel=1e-4)


def test_interval_covers_mean_of_normal_and_of_rare_returns():
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(400):
        returns = np.column_stack([rng.normal(0.1, 1, 40), rng.random(40) < 0.1])
        statistics = build_statistics(returns)
        is_covered.append(abs(statistics.mean - 0.1) <= statistics.compute_half_width())
    coverage = np.mean(is_covered, axis=0)
    assert ((coverage > 0.93) & (coverage < 0.995)).all()


@pytest.mark.parametrize("returns", [[], [[1, 2], [4, 2]]])
def test_state_survives_strict_json(returns):
    original = build_statistics(returns)
    text = json.dumps(original.state_dict(), allow_nan=False)
    restored = ReturnStatistics.from_state_dict(json.loads(text))
    for statistics in (original, restored):
        statistics.add_episode(np.array([7.0, 1]), 1)
    assert restored.state_dict() == original.state_dict()
