"""Pareto Q-learning (Van Moffaert and Nowé, 2014) from morl-baselines."""

import time
from functools import partial

import mo_gymnasium as mo_gym
import numpy as np
from morl_baselines.multi_policy.pareto_q_learning.pql import PQL

from benchmarks.measurement import measure_cpu_time
from benchmarks.peers import training
from tests.support.oracles import are_same_points, filter_nondominated

GAMMA = 0.99


def create_agent(env, reference_point, seed, epsilon_decay_steps=100_000, final_epsilon=0.1):
    return PQL(
        env,
        np.array(reference_point),
        gamma=GAMMA,
        initial_epsilon=1.0,
        epsilon_decay_steps=epsilon_decay_steps,
        final_epsilon=final_epsilon,
        seed=seed,
        log=False,
    )


def measure_time_to_front(env_id, env_kwargs, agent_kwargs, seed):
    """Return the CPU seconds and steps until the front is complete.

    Only the last check is timed, as the one read of the front that a user would make.
    """
    env = mo_gym.make(env_id, **env_kwargs)
    expected_front = filter_nondominated(env.unwrapped.pareto_front(GAMMA))
    agent = create_agent(env, seed=seed, **agent_kwargs)

    def is_front_complete():
        return are_same_points(filter_nondominated(agent.get_local_pcs(0)), expected_front, 1e-3)

    monitor = training.StepMonitor(env, is_front_complete, 50 if "fruit" in env_id else 250)
    seconds, _ = measure_cpu_time(
        training.train_agent, agent, env, 300_000, action_eval="hypervolume"
    )
    return seconds - sum(monitor.check_seconds[:-1]), monitor.step_count


def measure_throughput(env, reference_point, max_steps, timeout_seconds):
    """Return the CPU seconds and steps of training until `max_steps` or the timeout."""
    agent = create_agent(env, reference_point, seed=0)
    deadline = time.process_time() + timeout_seconds

    def should_stop():
        return monitor.step_count >= max_steps or time.process_time() > deadline

    monitor = training.StepMonitor(env, should_stop, check_interval=50)
    seconds, _ = measure_cpu_time(
        training.train_agent, agent, env, max_steps, action_eval="hypervolume"
    )
    return seconds, monitor.step_count


def create_trainer(env, eval_env, reference_point):
    agent = create_agent(env, np.minimum(reference_point, -1), seed=0)
    start_state = int(np.ravel_multi_index(eval_env.reset()[0], agent.env_shape))

    def list_episode_runners():
        front = agent.get_local_pcs(start_state)
        return [partial(agent.track_policy, value, eval_env) for value in front]

    train = partial(training.train_agent, agent, eval_env, training.UNLIMITED_STEPS)
    return train, list_episode_runners


def measure_realized_hypervolume(**kwargs):
    return training.measure_realized_hypervolume(create_trainer, **kwargs)
