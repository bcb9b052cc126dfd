"""Each variant of the ablation study lacks the mechanism that it names."""

import functools
import itertools

import moocore
import numpy as np
import pytest

import policygraph as pg
from policygraph.reproduce import figure_7
from policygraph.reproduce.ablations import DEEP_SEA_TREASURE, MACHINE, VARIANTS
from tests.support.rollouts import run_continuing

LEARNER_CLASSES = {"non-stationary": pg.NonStationaryLearner, "stationary": pg.StationaryLearner}


def make_variant(name, environment=DEEP_SEA_TREASURE, continuing=True, **overrides):
    """Construct the learner that the sweep options `VARIANTS[name]` describe."""
    options = VARIANTS[name] | overrides
    learner_class = LEARNER_CLASSES[options.pop("learner")]
    max_length = options.pop("max_length")
    options.pop("evaluate", None)
    return learner_class(
        pg.envs.make(environment.id),
        continuing=continuing,
        max_length=max_length,
        seed=0,
        settings=pg.Settings.paper(**options),
    )


@functools.cache
def train_variant(name):
    return make_variant(name).learn(2_000)


def has_repeated_state(policy):
    states = [state for state, *_ in policy.edges()]
    return len(set(states)) < len(states)


def test_naive_selection_has_same_front_but_lower_realized_rate():
    front = train_variant(figure_7.NON_STATIONARY).trajectory_front()
    naive_front = train_variant(figure_7.NAIVE_SELECTION).trajectory_front()
    assert naive_front.values == pytest.approx(front.values)
    env = pg.envs.make(DEEP_SEA_TREASURE.id)
    rate, actions_by_state = run_continuing(front.select(target=[8.2, -3]), env, 300)
    naive_rate, naive_actions = run_continuing(naive_front.select(target=[8.2, -3]), env, 300)
    assert rate[0] == pytest.approx(8.2 / 3)
    assert max(map(len, actions_by_state.values())) == 1
    assert max(map(len, naive_actions.values())) > 1
    assert naive_rate[0] < 0.75 * rate[0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (figure_7.NON_STATIONARY, True),
        (figure_7.STATIONARY, False),
        (figure_7.NO_CYCLE_DETECTION, True),
    ],
)
def test_cycle_detection_prevents_repeated_states(name, expected):
    assert any(map(has_repeated_state, train_variant(name).trajectory_front())) == expected


def test_length_criterion_has_no_effect_when_time_is_objective():
    expected = train_variant(figure_7.NON_STATIONARY).trajectory_front().values
    assert train_variant(figure_7.NO_LENGTH).trajectory_front().values == pytest.approx(expected)


def test_length_criterion_is_required_for_machine_hypervolume():
    env = pg.envs.make(MACHINE.id)
    returns = []
    for actions in itertools.product(range(4), repeat=5):
        env.reset()
        returns.extend(np.cumsum([env.step(action)[1] for action in actions], axis=0))
    max_hypervolume = moocore.hypervolume(returns, ref=MACHINE.ref, maximise=True)

    def learn_hypervolume(name):
        learner = make_variant(name, MACHINE, max_length=5).learn(1_500)
        return learner.trajectory_front().hypervolume(MACHINE.ref)

    assert learn_hypervolume(figure_7.NON_STATIONARY) == max_hypervolume
    assert learn_hypervolume(figure_7.NO_LENGTH) < 0.9 * max_hypervolume


@pytest.mark.parametrize(
    ("name", "expected"), [(figure_7.NON_STATIONARY, 3), (figure_7.NO_AVERAGING, 1 - 0.9**20)]
)
def test_reward_averaging_keeps_rare_large_reward(name, expected):
    learner = make_variant(name, max_length=1)
    learner.observe_all([(0, 0, (1, 1), 0, False)] * 20 + [(0, 1, (3, 3), 0, False)])
    assert learner.trajectory_front().values == pytest.approx(np.array([[expected, expected]]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (figure_7.STATIONARY, True),
        (figure_7.NO_CYCLE_DETECTION, False),
        (figure_7.NO_SEGMENT_MAP, False),
    ],
)
def test_closing_cycles_requires_detection_and_segment_map(name, expected):
    assert (train_variant(name).graph.counts["close_cycle"] > 0) == expected


@pytest.mark.parametrize(
    ("name", "expected_count"), [(figure_7.STATIONARY, 2), (figure_7.NO_SEGMENT_MAP, 1)]
)
def test_segment_map_allows_merging_trajectories(name, expected_count):
    learner = make_variant(name)
    for action, reward in [(0, (1, 0)), (1, (0, 1))] * 4:
        learner.observe(0, 0, (0, 0), 1, False).observe(1, action, reward, 2, False)
        learner.observe(2, 0, (5, 5), 3, False, truncated=True)
    assert np.count_nonzero(learner.trajectory_front().values.min(axis=1) >= 5) == expected_count


@pytest.mark.parametrize(
    ("name", "value_before_visit", "mismatch_count"),
    [(figure_7.STATIONARY, [9, 9], 0), (figure_7.NO_RECONNECT, [1, 1], 1)],
)
def test_reconnection_updates_prefix_before_next_visit(name, value_before_visit, mismatch_count):
    learner = make_variant(name, continuing=False, prune_against="state")
    learner.observe_all([(0, 0, (0, 0), 1, False), (1, 0, (1, 1), 2, True)] * 2)
    learner.observe(0, 0, (0, 0), 1, False).observe(1, 1, (9, 9), 2, True)
    assert learner.front().values.tolist() == [value_before_visit]
    learner.observe(0, 0, (0, 0), 1, False)
    assert learner.front().values.tolist() == [[9, 9]]
    assert learner.graph.counts["mismatch"] == mismatch_count
