"""Tabular GPI-LS with Dyna (Alegre et al., 2023) from morl-baselines.

This module runs on Python 3.14, so it must not import policygraph or use newer syntax.
"""

from functools import partial

import mo_gymnasium as mo_gym
import numpy as np
from morl_baselines.multi_policy.multi_policy_moqlearning.mp_mo_q_learning import MPMOQLearning

from benchmarks.measurement import compute_max_utility_loss, measure_cpu_time
from benchmarks.peers import training

GAMMA = 0.99
STEPS_PER_ITERATION = 1000


def create_agent(env, seed):
    return MPMOQLearning(
        env,
        learning_rate=1.0,
        gamma=GAMMA,
        initial_epsilon=1.0,
        final_epsilon=0.1,
        epsilon_decay_steps=1000,
        weight_selection_algo="gpi-ls",
        use_gpi_policy=True,
        dyna=True,
        gpi_pd=True,
        seed=seed,
        log=False,
    )


def train_agent(agent, eval_env, reference_point, steps):
    training.train_agent(
        agent,
        eval_env,
        steps,
        ref_point=np.array(reference_point),
        timesteps_per_iteration=STEPS_PER_ITERATION,
    )


def measure_time_to_convex_front(env_id, reference_point, max_steps, seed):
    """Return the CPU seconds and steps until the convex front is complete, or `max_steps`."""
    env = mo_gym.make(env_id)
    expected_front = np.array(env.unwrapped.pareto_front(GAMMA))
    agent = create_agent(env, seed)

    def is_front_complete():
        vertices = np.reshape(agent.linear_support.ccs, (-1, 2))
        return len(vertices) > 1 and compute_max_utility_loss(vertices, expected_front) < 1e-3

    monitor = training.StepMonitor(env, is_front_complete, check_interval=250)
    seconds, _ = measure_cpu_time(
        train_agent, agent, mo_gym.make(env_id), reference_point, max_steps
    )
    return seconds - sum(monitor.check_seconds), monitor.step_count


def create_trainer(env, eval_env, reference_point):
    if np.issubdtype(env.observation_space.dtype, np.floating):
        raise TypeError("Tabular GPI-LS requires discrete observations.")
    agent = create_agent(env, seed=0)

    def run_episode(weights):
        observation, _ = eval_env.reset()
        is_done = False
        while not is_done:
            action = agent.eval(observation, weights)
            observation, _, terminated, truncated, _ = eval_env.step(action)
            is_done = terminated or truncated

    def list_episode_runners():
        sampled_weights = np.random.default_rng(0).dirichlet(np.ones(len(reference_point)), 50)
        all_weights = [*agent.linear_support.get_weight_support(), *sampled_weights]
        return [partial(run_episode, weights) for weights in all_weights]

    train = partial(train_agent, agent, eval_env, reference_point, training.UNLIMITED_STEPS)
    return train, list_episode_runners


def measure_realized_hypervolume(**kwargs):
    return training.measure_realized_hypervolume(create_trainer, **kwargs)
