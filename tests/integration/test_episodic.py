"""Exact fronts of deterministic episodic tasks."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import policygraph as pg
from tests.support import oracles
from tests.support.assertions import assert_returns_equal_values, assert_same_points
from tests.support.environments import (
    CONCAVE_TREASURE_FRONT,
    CONVEX_TREASURE_FRONT,
    TableEnv,
    apply_time_limit,
)
from tests.support.learners import TABULAR_LEARNERS
from tests.support.mdps import (
    REWARD_RANGES,
    make_deterministic_mdp,
    make_random_mdp,
    select_reward_signs,
)

seeds = st.integers(0, 10**6)
reward_sign_names = st.sampled_from(list(REWARD_RANGES))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "step_count", "expected"),
    [
        pytest.param("deep-sea-treasure-v0", {}, 500, CONVEX_TREASURE_FRONT, id="convex"),
        pytest.param("deep-sea-treasure-concave-v0", {}, 500, CONCAVE_TREASURE_FRONT, id="concave"),
        pytest.param(
            "deep-sea-treasure-mirrored-v0", {}, 1200, CONCAVE_TREASURE_FRONT, id="mirrored"
        ),
        pytest.param("fruit-tree-v0", {"depth": 6}, 400, None, id="fruit_tree_6"),
        pytest.param("fruit-tree-v0", {"depth": 7}, 900, None, id="fruit_tree_7"),
    ],
)
def test_front_equals_published_front(
    learner_class, env_id, env_kwargs, step_count, expected, seed
):
    env = mo_gym.make(env_id, **env_kwargs)
    if expected is None:
        expected = env.unwrapped.pareto_front(1.0)
    front = learner_class(env, seed=seed).learn(step_count).front()
    assert_same_points(front.values, expected)
    assert front.untried == 0
    assert_returns_equal_values(front, env)


# 84 seeds cover every combination of objective count, horizon and discount.
@pytest.mark.parametrize("seed", range(84))
@pytest.mark.parametrize("reward_signs", REWARD_RANGES)
def test_learned_front_matches_brute_force(reward_signs, seed):
    horizon = 1 + seed % 7
    gamma = (1.0, 1.0, 0.9)[seed % 3]
    mdp = make_random_mdp(
        seed, 6, 3, 1 + seed % 4, reward_signs=reward_signs, reward_unit=(1, 0.1)[seed % 2]
    )
    env = apply_time_limit(TableEnv(mdp), horizon)
    learner = pg.NonStationaryLearner(env, gamma=gamma, seed=seed).learn(300)
    front = learner.front()
    assert_same_points(front.values, oracles.compute_episodic_front(mdp, 0, horizon, gamma))
    assert_returns_equal_values(front, env, gamma)
    learner.graph.validate()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(seeds, reward_sign_names, st.integers(1, 6), st.integers(0, 4))
def test_front_from_any_state_matches_brute_force(seed, reward_signs, horizon, state):
    mdp = make_random_mdp(seed, reward_signs=reward_signs)
    learner = pg.NonStationaryLearner.from_table(mdp, 0, max_length=horizon)
    learner.front()
    front = learner.front(state=state)
    assert_same_points(front.values, oracles.compute_episodic_front(mdp, state, horizon))
    assert_returns_equal_values(front, TableEnv(mdp, state), max_steps=horizon)
    learner.graph.validate()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(seeds, reward_sign_names, st.sampled_from(TABULAR_LEARNERS))
def test_intermediate_reads_do_not_change_final_front(seed, reward_signs, learner_class):
    env = apply_time_limit(TableEnv(make_random_mdp(seed, 6, 3, reward_signs=reward_signs)), 5)
    expected = learner_class(env, seed=seed).learn(150).front()
    learner = learner_class(env, seed=seed)
    learner.learn(150, lambda _: learner.graph.validate(), every=7)
    assert_same_points(learner.front().values, expected.values)


@pytest.mark.parametrize("seed", range(60))
def test_front_without_horizon_contains_only_terminating_episodes(seed):
    mdp = make_random_mdp(seed, 6, 3, 3, reward_signs="negative")
    front = pg.NonStationaryLearner(TableEnv(mdp), seed=seed).learn(200).front()
    expected = oracles.filter_nondominated(oracles.enumerate_simple_path_returns(mdp, 0))
    assert_same_points(front.values, expected)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("horizon", [None, 3, 8])
@pytest.mark.parametrize("reward_signs", REWARD_RANGES)
def test_stationary_front_matches_policy_enumeration(reward_signs, horizon, seed):
    mdp = make_random_mdp(seed, reward_signs=reward_signs)
    env = apply_time_limit(TableEnv(mdp), horizon)
    learner = pg.StationaryLearner(env, seed=seed).learn(200)
    front = learner.front()
    expected = oracles.filter_nondominated(oracles.enumerate_stationary_returns(mdp, 0, horizon))
    assert_same_points(front.values, expected)
    assert all(len(actions) == 1 for policy in front for actions in policy.actions().values())
    assert_returns_equal_values(front, env)
    learner.graph.validate()


def enumerate_covering_episodes(mdp, horizon):
    """Yield complete episodes from state 0 that include every step reachable within `horizon`."""
    prefix_by_state = {0: []}
    queue = [0]
    for state in queue:
        for action, ((_, next_state, reward, terminated),) in mdp[state].items():
            prefix = [*prefix_by_state[state], (state, action, reward, next_state, terminated)]
            yield complete_episode(mdp, prefix, horizon)
            if not terminated and next_state not in prefix_by_state and len(prefix) < horizon:
                prefix_by_state[next_state] = prefix
                queue.append(next_state)


def complete_episode(mdp, prefix, horizon):
    """Extend `prefix` with action 0 until it terminates or is truncated at `horizon`."""
    episode = list(prefix)
    *_, state, terminated = prefix[-1]
    while not terminated and len(episode) < horizon:
        ((_, next_state, reward, terminated),) = mdp[state][0]
        episode.append((state, 0, reward, next_state, terminated))
        state = next_state
    episode[-1] = (*episode[-1], not terminated)
    return episode


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize(
    "learner_settings",
    [
        pytest.param(pg.Settings(), id="default"),
        pytest.param(pg.Settings.paper(), id="paper"),
        pytest.param(pg.Settings(schedule="step"), id="step_schedule"),
        pytest.param(pg.Settings(prune_against="action"), id="action_pruning"),
    ],
)
def test_every_schedule_converges_to_exact_front(learner_settings, seed):
    mdp = make_random_mdp(seed, reward_signs=select_reward_signs(seed))
    horizon = 2 + seed % 4
    learner = pg.NonStationaryLearner(None, max_length=horizon, settings=learner_settings)
    previous_extend_count = None
    while previous_extend_count != learner.graph.counts["extend"]:
        previous_extend_count = learner.graph.counts["extend"]
        for episode in enumerate_covering_episodes(mdp, horizon):
            learner.observe_all(episode)
    learner.graph.validate()
    assert_same_points(learner.front().values, oracles.compute_episodic_front(mdp, 0, horizon))


def test_paper_settings_learn_deep_sea_treasure():
    env = mo_gym.make("deep-sea-treasure-concave-v0")
    learner = pg.NonStationaryLearner(env, max_length=7, seed=0, settings=pg.Settings.paper())
    front = learner.learn(12_000).front()
    assert_same_points(front.values, CONCAVE_TREASURE_FRONT[:4])
    assert_returns_equal_values(front, env)


def test_large_mdp_with_binding_time_limit_matches_brute_force():
    mdp = make_random_mdp(3, 800, 3, termination_probability=0.01, reward_signs="ties")
    front = pg.NonStationaryLearner.from_table(mdp, 0, max_length=9).front()
    assert_same_points(front.values, oracles.compute_episodic_front(mdp, 0, 9))


@pytest.mark.parametrize("seed", range(30))
def test_front_over_start_distribution_matches_brute_force(seed):
    mdp = make_random_mdp(seed)
    start = {0: 0.5, 1: 0.25, 2: 0.25}
    front = pg.NonStationaryLearner.from_table(mdp, start, max_length=4).front()
    assert_same_points(front.values, oracles.compute_episodic_front(mdp, start, 4))


def test_front_excludes_incomplete_episode():
    learner = pg.NonStationaryLearner(None).observe(0, 0, [5, 5], 1, False)
    assert len(learner.front()) == 0
    assert "untried" in repr(learner.front())
    assert learner.observe(1, 0, [-9, 0], 2, True).front().values.tolist() == [[-4, 5]]


def test_front_reports_untried_action_count():
    learner = pg.NonStationaryLearner(mo_gym.make("deep-sea-treasure-v0"), seed=0)
    early_front = learner.learn(100).front()
    assert early_front.untried > 0
    assert f"{early_front.untried} actions" in repr(early_front)
    assert "untried" in repr(early_front)
    assert "untried" not in repr(learner.learn(500).front())


def test_policy_remains_valid_after_max_length_changes():
    env = mo_gym.make("deep-sea-treasure-v0")
    learner = pg.NonStationaryLearner(env, seed=1).learn(200)
    early_front = learner.front()
    assert len(early_front) > 0
    learner.learn(1000)
    learner.max_length = 3
    assert_same_points(learner.front().values, CONVEX_TREASURE_FRONT[:2])
    assert_returns_equal_values(early_front, env)


@pytest.mark.parametrize("seed", range(20))
def test_termination_at_time_limit_is_not_treated_as_stochastic(seed):
    mdp = make_deterministic_mdp(
        {0: [(1, (0, 0)), (2, (0, 0))], 1: [(2, (0, 1))] * 2, 2: [(0, (1, 0), True)] * 2}
    )
    front = pg.NonStationaryLearner(apply_time_limit(TableEnv(mdp), 3), seed=seed).learn(60).front()
    assert front.values.tolist() == [[1, 1]]
    assert not front[0].is_stochastic


def test_undeclared_time_limit_is_discovered():
    class UndeclaredLimitEnv(TableEnv):
        def reset(self, **kwargs):
            self.step_count = 0
            return super().reset(**kwargs)

        def step(self, action):
            observation, reward, terminated, _, info = super().step(action)
            return observation, reward, terminated, self.step_count == 40, info

    env = UndeclaredLimitEnv(make_deterministic_mdp({0: [(0, (1, 0)), (1, (0, 1), True)]}))
    front = pg.NonStationaryLearner(env, seed=0).learn(3000).front()
    assert front.values.tolist() == [[39, 1], [40, 0]]


def test_time_limit_wrapper_is_read_before_first_truncation():
    env = apply_time_limit(TableEnv(make_deterministic_mdp({0: [(0, (1,))]})), 50)
    assert pg.NonStationaryLearner(env, seed=0).learn(2).front().values.tolist() == [[50]]


def test_gamma_discounts_return():
    mdp = make_deterministic_mdp({0: [(1, (1,))], 1: [(2, (1,))], 2: [(3, (1,), True)]})
    front = pg.NonStationaryLearner(TableEnv(mdp), gamma=0.5, seed=0).learn(9).front()
    assert front.values.tolist() == [[1.75]]


def test_discounted_self_loop_has_geometric_sum():
    mdp = make_deterministic_mdp({0: [(0, (1, 0)), (1, (-20, 1), True)]})
    front = pg.NonStationaryLearner.from_table(mdp, 0, gamma=0.5).front()
    assert front.select(weights=[1, 0]).value == pytest.approx([2, 0], abs=1e-5)


def test_infinite_discounted_front_is_epsilon_pruned():
    mdp = make_deterministic_mdp({0: [(0, (1, 0)), (0, (0, 1))]})
    front = pg.NonStationaryLearner.from_table(mdp, 0, gamma=0.9).front()
    assert front.tolerance > 0
    # The exact front is the segment from (10, 0) to (0, 10), with hypervolume 50.
    assert 0.98 * 50 < front.hypervolume([0, 0]) <= 50
    assert_returns_equal_values(front[::20], TableEnv(mdp), gamma=0.9, max_steps=300)


def test_scalar_reward_is_one_objective():
    front = pg.NonStationaryLearner(gym.make("CliffWalking-v1"), seed=0).learn(1500).front()
    assert front.values.tolist() == [[-13]]
    assert front.hypervolume([-20]) == 7


def test_dominance_distinguishes_rewards_of_different_magnitudes():
    transitions = [(1, (1e9, 0), True), (1, (1e9 - 1, 0.001), True), (1, (-1e9, 0.002), True)]
    front = pg.NonStationaryLearner.from_table(make_deterministic_mdp({0: transitions}), 0).front()
    assert front.values.tolist() == [[-1e9, 0.002], [1e9 - 1, 0.001], [1e9, 0]]


def test_float32_rounding_creates_no_duplicate_point_or_positive_cycle():
    mdp = make_deterministic_mdp(
        {
            0: [(1, (0.1, 0)), (3, (0.3, 0), True)],
            1: [(2, (0.2, 0))] * 2,
            2: [(0, (-0.3, 0)), (3, (0, -1), True)],
        }
    )
    front = pg.NonStationaryLearner(TableEnv(mdp), seed=0).learn(50).front()
    assert_same_points(front.values, [[0.3, 0]])
