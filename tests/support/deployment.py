"""Comparing the ways to run one policy: the original, a loaded copy and a batch."""

import random

import numpy as np

import policygraph as pg
from tests.support.known_models import make_grid_arrays


def try_action(controller, observation, reward, mask):
    """Return the action as plain data, or the name of the error."""
    try:
        return np.asarray(controller.act(observation, reward, mask)).tolist()
    except (pg.EpisodeOverError, pg.UnknownStateError) as error:
        return type(error).__name__


def record_inputs(policy, env, *, seed, episode_count=8, step_count=25, noise=0.0):
    """Return the (observation, reward, mask) of each step of some episodes.

    With probability `noise` each, a step has a random mask, an observation from another step, or a
    random observation. An episode includes its last observation, on which `act` may raise.
    """
    rng = random.Random(seed)
    env.observation_space.seed(seed)
    env.action_space.seed(seed)
    episodes = []
    observations = []
    for index in range(episode_count):
        controller = policy.start_episode()
        observation, _ = env.reset(seed=seed + index)
        reward = None
        is_done = False
        episodes.append([])
        for _ in range(step_count):
            observations.append(observation)
            mask = None
            if rng.random() < noise:
                mask = np.ones(env.action_space.n, np.int8)
                mask[rng.randrange(len(mask))] = 0
            if rng.random() < noise:
                observation = rng.choice([rng.choice(observations), env.observation_space.sample()])
            episodes[-1].append((observation, reward, mask))
            action = try_action(controller, observation, reward, mask)
            if is_done or isinstance(action, str):
                break
            observation, reward, terminated, truncated, _ = env.step(action)
            is_done = terminated or truncated
            if is_done and policy.continuing:
                observation, _ = env.reset()
                is_done = False
    return episodes


def replay_inputs(policy, episodes, *, passes_rewards=True):
    """Return each episode's actions, and its counts of unseen outcomes and fallback actions."""
    policy.seed(0)
    results = []
    for episode in episodes:
        controller = policy.start_episode()
        actions = [
            try_action(controller, observation, reward if passes_rewards else None, mask)
            for observation, reward, mask in episode
        ]
        results.append((actions, controller.unseen_outcomes, controller.fallback_count))
    return results


def assert_batch_equals_controllers(policy, episodes, *, step_count=40):
    """Cycle each row through `episodes`, so that the rows are reset at different steps."""
    reference = policy.copy()
    reference.seed(0)
    policy.seed(0)
    row_count = len(episodes)
    batch = policy.start_batch(row_count)
    controllers = [reference.start_episode() for _ in episodes]
    all_controllers = list(controllers)
    # A step on which a controller raises is cut off.
    results = replay_inputs(policy.copy(), episodes)
    episodes = [
        [step for step, action in zip(episode, actions, strict=True) if not isinstance(action, str)]
        for episode, (actions, _, _) in zip(episodes, results, strict=True)
    ]
    episodes = [episode for episode in episodes if episode]
    queues = [list(episodes[row % len(episodes)]) for row in range(row_count)]
    for step in range(step_count):
        inputs = [queue.pop(0) for queue in queues]
        observations, rewards, masks = map(list, zip(*inputs, strict=True))
        rewards = [np.zeros_like(policy.value) if reward is None else reward for reward in rewards]
        actions = batch.act(
            np.array(observations) if step % 2 else observations,
            np.array(rewards),
            masks if any(mask is not None for mask in masks) else None,
        )
        expected = [c.act(*arguments) for c, arguments in zip(controllers, inputs, strict=True)]
        np.testing.assert_allclose(actions, expected, atol=1e-5)
        is_done = np.array([not queue for queue in queues])
        batch.reset(is_done)
        for row in np.flatnonzero(is_done):
            queues[row] = list(episodes[(row + step) % len(episodes)])
            controllers[row] = reference.start_episode()
            all_controllers.append(controllers[row])
    assert batch.unseen_outcomes == sum(c.unseen_outcomes for c in all_controllers)
    assert batch.fallback_count == sum(c.fallback_count for c in all_controllers)


def save_and_load(policy, directory, **arguments):
    policy.save(directory / "policy.pg")
    return pg.load_policy(directory / "policy.pg", **arguments)


def assert_deployed_policy_matches(policy, env, directory, *, noise=0.15, **arguments):
    """Check the promise, the actions and the batches of `policy` and of a loaded copy."""
    loaded = save_and_load(policy, directory, **arguments)
    assert loaded.context == policy.context
    np.testing.assert_array_equal(loaded.value, policy.value)
    np.testing.assert_array_equal(loaded.interval, policy.interval)
    episodes = record_inputs(policy, env, seed=0, episode_count=3)
    episodes += record_inputs(policy, env, seed=1, noise=noise)
    for passes_rewards in (True, False):
        expected = replay_inputs(policy, episodes, passes_rewards=passes_rewards)
        assert replay_inputs(loaded, episodes, passes_rewards=passes_rewards) == expected
    assert_batch_equals_controllers(policy, episodes)
    assert_batch_equals_controllers(loaded, episodes)


def make_path_learner(side=29):
    """Return a learner of a grid that is large enough for goal-directed search."""
    costs = np.random.default_rng(0).integers(1, 4, (side, side, 4, 2))
    return pg.NonStationaryLearner.from_arrays(**make_grid_arrays(costs))
