"""Action masks of the tabular learners, while learning, evaluating and acting."""

import gymnasium as gym
import numpy as np
import pytest

import policygraph as pg
from tests.support.input_environments import (
    BatteryEnv,
    CooldownEnv,
    MaskMethodWrapper,
    RandomOfferEnv,
)


def run_masked_episode(policy, env):
    controller = policy.start_episode()
    observation, _ = env.reset()
    episode_return = np.zeros(2)
    is_done = False
    while not is_done:
        action = controller.act(observation, action_mask=env.get_mask())
        observation, reward, terminated, truncated, _ = env.step(action)
        episode_return += reward
        is_done = terminated or truncated
    return episode_return.tolist()


@pytest.mark.parametrize("actions", [None, [1, 0]])
@pytest.mark.parametrize("wrap", [lambda env: env, MaskMethodWrapper], ids=["info", "method"])
def test_mask_that_depends_on_history_gives_exact_front(wrap, actions):
    env = CooldownEnv()
    wrapped = gym.wrappers.TimeLimit(wrap(env), 5)
    front = pg.NonStationaryLearner(wrapped, seed=0, actions=actions).learn(200).front()
    expected = [[0, 0], [3, -1], [6, -2], [9, -3]]
    assert front.values.tolist() == expected
    assert pg.evaluate(front, wrapped).realized.tolist() == expected


def test_loaded_policy_finds_masked_states_without_environment(tmp_path):
    env = gym.wrappers.TimeLimit(CooldownEnv(), 5)
    env.get_mask = env.unwrapped.get_mask
    pg.NonStationaryLearner(env, seed=0, actions=[1, 0]).learn(200).save(tmp_path / "learner.pg")
    learner = pg.load(tmp_path / "learner.pg")
    assert [run_masked_episode(policy, env) for policy in learner.front()][-1] == [9, -3]
    assert sorted(map(str, learner.graph)) == ["0", "{'allowed actions': (0,), 'observation': 0}"]
    assert len(learner.graph.query("MATCH (state:State) RETURN state")) == 2
    assert "allowed actions" in pg.viz.to_dot(learner.graph)


def test_random_mask_enters_the_value():
    env = RandomOfferEnv()
    policy = pg.NonStationaryLearner(env, seed=0).learn(6000).front()[-1]
    # Three steps, each with an offer of 2 with probability 1/4.
    assert policy.value[0] == pytest.approx(1.5, abs=0.15)
    assert pg.evaluate(policy, env, 300).realized[0] == pytest.approx(1.5, abs=0.3)


def test_new_mask_restricts_the_plain_state():
    env = RandomOfferEnv(probability=1)
    policy = pg.NonStationaryLearner(env, seed=0).learn(100).front()[-1]
    assert policy.start_episode().act(0, action_mask=[1, 1]) == 1
    assert policy.start_episode().act(0, action_mask=[1, 0]) == 0
    with pytest.raises(pg.InputError, match="allows none"):
        policy.start_episode().act(0, action_mask=[0, 0])


def test_evaluate_obeys_masks_in_unknown_states():
    policy = pg.NonStationaryLearner(RandomOfferEnv(probability=1), seed=0).learn(100).front()[-1]
    env = gym.wrappers.TransformObservation(
        MaskMethodWrapper(RandomOfferEnv()), lambda step: 9 * step, None
    )
    with pytest.raises(pg.UnknownStateError):
        pg.evaluate(policy, env, 30)


@pytest.mark.parametrize("abstraction", [None, lambda _: 0], ids=["grid", "one-state"])
def test_aggregated_states_use_the_current_mask(abstraction):
    env = BatteryEnv()
    front = pg.NonStationaryLearner(env, seed=0, abstraction=abstraction).learn(3000).front()
    standard_error = np.sqrt(0.7 * 0.3 / front[-1].runs)
    assert front[-1].value[0] == pytest.approx(0.7, abs=3 * standard_error)
    assert pg.evaluate(front[-1], env, 300).realized[0] == pytest.approx(0.7, abs=0.12)


def make_cooldown_rows():
    """Fire, wait out the cooldown, then wait, in observations that do not show the cooldown."""
    return [
        {"observation": 0, "action": action, "reward": reward, "next_observation": 0}
        | {"terminated": False, "action_mask": mask}
        for action, reward, mask in [(1, (3, -1), [1, 1]), (0, (0, 0), [1, 0]), (0, (0, 0), [1, 1])]
    ]


def test_log_masks_are_part_of_the_state():
    learner = pg.NonStationaryLearner(None, max_length=5).observe_all(make_cooldown_rows())
    assert learner.front().values.tolist() == [[0, 0], [3, -1], [6, -2], [9, -3]]


def test_observe_needs_the_next_mask_if_masks_vary():
    first, second, _ = make_cooldown_rows()
    learner = pg.NonStationaryLearner(None).observe(**first)
    with pytest.raises(pg.InputError, match="next_action_mask"):
        learner.observe(**second)
    learner = pg.NonStationaryLearner(None).observe(**first, next_action_mask=[1, 0])
    with pytest.raises(pg.InputError, match="not allowed"):
        learner.observe(**second | {"action": 1})
    assert learner.observe(**second).steps == 2
