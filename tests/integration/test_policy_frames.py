"""`Policy.to_frame`, checked against visits that are counted while running the policy."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

import policygraph as pg
from tests.support.environments import TableEnv
from tests.support.learners import TABULAR_LEARNERS, make_case_env, train_learner
from tests.support.mdps import make_random_mdp
from tests.support.whirlpool import make_whirlpool

RETRY_MDP = {
    0: [[(0.5, 0, (-1, 0), False), (0.5, 1, (-1, 0), False)], [(1, 1, (-3, 1), False)]],
    1: [[(0.25, 0, (-1, 0), False), (0.75, 2, (0, 0), True)], [(1, 2, (-9, 0), True)]],
}
# Both branches reach state 3 at step 2, so only the color can tell them apart.
DIAMOND_MDP = {
    0: [[(0.5, 1, (0, 0), False), (0.5, 2, (0, 0), False)]] * 2,
    1: [[(1, 3, (0, 0), False)]] * 2,
    2: [[(1, 3, (0, 0), False)]] * 2,
    3: [[(1, 4, (1, 0), True)], [(1, 4, (0, 1), True)]],
}
MACHINE_MDP = {
    0: [[(1, 0, (0, 0), False)], [(0.7, 0, (4, -1), False), (0.3, 1, (4, -1), False)]],
    1: [[(1, 0, (0, -3), False)], [(0.5, 1, (3, -2), False), (0.5, 2, (3, -2), False)]],
    2: [[(1, 0, (0, -5), False)], [(1, 2, (0, -2), False)]],
}


def to_key(value):
    items = np.asarray(value).tolist()
    return tuple(items) if isinstance(items, list) else items


def count_visits(policy, env, *, episode_count, max_steps, by_step, make_state=to_key):
    """Return the mean count of each (state, action), or (state, step, action), per episode."""
    counts = Counter()
    env.reset(seed=1)
    for _ in range(episode_count):
        observation, _ = env.reset()
        controller = policy.start_episode()
        reward = None
        for step in range(max_steps):
            action = controller.act(observation, reward)
            state = make_state(observation)
            counts[(state, step, to_key(action)) if by_step else (state, to_key(action))] += 1
            observation, reward, terminated, truncated, _ = env.step(action)
            if terminated and policy.continuing:
                observation, _ = env.reset()
            elif terminated or truncated:
                break
    return {key: count / episode_count for key, count in counts.items()}


def assert_frame_matches_runs(policy, env, *, episode_count=1_000, tolerance=0.06, **options):
    frame = policy.to_frame()
    by_step = "step" in frame
    is_fraction = frame.attrs["visits"] == "long-run fraction of steps"
    max_steps = policy.horizon or (round(policy.length) if policy.continuing else 1_000)
    if is_fraction:
        episode_count, max_steps = 1, 6_000
    measured = count_visits(
        policy, env, episode_count=episode_count, max_steps=max_steps, by_step=by_step, **options
    )
    predicted = Counter()
    for row in frame.itertuples():
        key = (row.state, row.step, row.action) if by_step else (row.state, row.action)
        predicted[key] += row.visits
    scale = max_steps if is_fraction else 1
    for key in predicted.keys() | measured.keys():
        expected = pytest.approx(measured.get(key, 0) / scale, abs=tolerance, rel=tolerance)
        assert predicted[key] == expected, key


def test_deterministic_path_lists_each_step_once():
    policy = train_learner(pg.NonStationaryLearner, "episodic", 500).front()[1]
    assert policy.to_frame().to_dict("list") == {
        "state": [(0, 0), (0, 1), (1, 1)],
        "action": [3, 1, 1],
        "visits": [1, 1, 1],
    }


def test_step_column_appears_where_action_depends_on_step():
    mdp = {0: [[(1, 0, (1,), False)], [(1, 1, (5,), False)]], 1: [[(1, 1, (-9,), False)]] * 2}
    frame = pg.NonStationaryLearner.from_table(mdp, 0, max_length=3).front()[0].to_frame()
    assert frame.to_dict("list") == {
        "state": [0, 0, 0],
        "step": [0, 1, 2],
        "action": [0, 0, 1],
        "visits": [1, 1, 1],
    }


def test_color_column_appears_where_action_depends_on_history():
    policy = pg.NonStationaryLearner.from_table(DIAMOND_MDP, 0).front().select(target=[0.5, 0.5])
    frame = policy.to_frame()
    assert list(frame.columns) == ["state", "color", "action", "visits"]
    rows = frame[frame.state == 3]
    assert sorted(zip(rows.action, rows.visits, strict=True)) == [(0, 0.5), (1, 0.5)]
    assert set(rows.color) == {edge[3]["color"] for edge in policy.edges() if edge[0] == 3}


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
@pytest.mark.parametrize(
    ("mdp", "start", "options"),
    [
        (RETRY_MDP, 0, {}),
        (RETRY_MDP, {0: 0.2, 1: 0.8}, {"max_length": 4}),
        (RETRY_MDP, 0, {"continuing": True}),
        (MACHINE_MDP, 0, {"max_length": 5}),
        (MACHINE_MDP, 2, {"continuing": True}),
    ],
)
def test_visits_match_runs_on_given_model(learner_class, mdp, start, options):
    front = learner_class.from_table(mdp, start, **options).front()
    for policy in {front[0], front[len(front) // 2], front[-1]}:
        assert_frame_matches_runs(policy, TableEnv(mdp, start))


def test_long_run_fractions_weight_each_recurrent_class():
    mdp = {
        0: [[(0.25, 1, (0,), False), (0.75, 2, (0,), False)]],
        1: [[(1, 1, (1,), False)]],
        2: [[(1, 3, (2,), False)]],
        3: [[(1, 2, (2,), False)]],
    }
    frame = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True).front()[0].to_frame()
    assert list(frame.state) == [0, 1, 2, 3]
    assert list(frame.visits) == pytest.approx([0, 0.25, 0.375, 0.375])


def test_endless_discounted_episode_has_discounted_visits():
    mdp = {0: [[(1, 1, (1,), False)]], 1: [[(1, 1, (1,), False)]]}
    frame = pg.NonStationaryLearner.from_table(mdp, 0, gamma=0.5).front()[0].to_frame()
    assert frame.attrs["visits"] == "discounted visits"
    assert list(frame.visits) == pytest.approx([1, 1], abs=1e-4)


def test_swirl_and_trajectory_visits_match_runs():
    learner = train_learner(pg.NonStationaryLearner, "continuing", 500)
    front = learner.front()
    swirl = front.select(target=0.25 * front.values[-1] + 0.75 * front.values[-2])
    assert "color" in swirl.to_frame()
    assert_frame_matches_runs(swirl, make_case_env("continuing"), tolerance=0.005)
    for policy in learner.trajectory_front():
        assert_frame_matches_runs(policy, make_case_env("continuing"), episode_count=1, tolerance=0)


class ClearanceSaleEnv(gym.Env):
    """Selling pays only in the first two of five steps, which the observation does not show."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        price = 10.0 if self.step_count <= 2 else 0.0
        return 0, np.array([price, -1.0]) * action, False, self.step_count == 5, {}


def test_time_dependent_task_has_observations_and_steps():
    policy = pg.NonStationaryLearner(ClearanceSaleEnv(), seed=0).learn(2_000).front()[-1]
    assert policy.to_frame().to_dict("list") == {
        "state": [0] * 5,
        "step": [0, 1, 2, 3, 4],
        "action": [1, 1, 0, 0, 0],
        "visits": [1] * 5,
    }


def test_mixture_visits_match_runs():
    front = pg.StationaryLearner.from_table(DIAMOND_MDP, 0).front()
    mixture = front.select(target=[0.3, 0.7], allow_mixture=True)
    mixture.seed(0)
    frame = mixture.to_frame()
    assert "color" in frame
    assert frame[frame.state == 3].groupby("action").visits.sum().tolist() == pytest.approx(
        [0.3, 0.7]
    )
    assert_frame_matches_runs(mixture, TableEnv(DIAMOND_MDP))


def test_action_table_visits_match_runs_and_entries():
    mdp = make_random_mdp(
        seed=0, state_count=8, action_count=3, max_outcome_count=3, termination_probability=0.05
    )
    policy = pg.NonStationaryLearner.from_table(mdp, 0, max_length=30).front()[-1]
    assert_frame_matches_runs(policy, TableEnv(mdp), episode_count=500)
    assert policy.to_frame().visits.sum() == pytest.approx(policy.length)


def test_measured_policy_visits_match_runs():
    learner = pg.NonStationaryLearner(
        make_whirlpool(noise=0.05, odds=0.8),
        abstraction=lambda observation: tuple(np.round(observation).astype(int).tolist()),
        seed=0,
    ).learn(3_000)
    assert_frame_matches_runs(
        learner.front()[0],
        make_whirlpool(noise=0.05, odds=0.8),
        episode_count=50,
        make_state=lambda observation: tuple(np.round(observation).astype(int).tolist()),
    )
