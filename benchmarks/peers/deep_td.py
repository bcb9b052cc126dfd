"""CAPQL, Envelope and deep GPI-LS from morl-baselines, with the settings of its examples.

Those leave the updates per step of GPI-LS open. Its default of 20 would not finish the first
iteration within the CPU budget, so it makes one. It keeps its default of prioritized replay,
without which version 1.3.0 raises.

This module runs on Python 3.14, so it must not import policygraph or use newer syntax.
"""

import importlib
import time

import mo_gymnasium as mo_gym
import numpy as np
import torch

from benchmarks.peers import training

# For each peer and whether actions are continuous: its module, class, and the arguments of its
# constructor and of `train` that differ from the defaults.
PEERS = {
    ("CAPQL", True): ("capql.capql", "CAPQL", {}, {}),
    ("GPI-LS", True): (
        "gpi_pd.gpi_pd_continuous_action",
        "GPILSContinuousAction",
        {"gradient_updates": 1},
        {"checkpoints": False},
    ),
    ("GPI-LS", False): (
        "gpi_pd.gpi_pd",
        "GPILS",
        {
            "initial_epsilon": 1.0,
            "final_epsilon": 0.05,
            "epsilon_decay_steps": 50_000,
            "target_net_update_freq": 200,
            "gradient_updates": 1,
        },
        {"checkpoints": False},
    ),
    ("Envelope", False): (
        "envelope.envelope",
        "Envelope",
        {
            "batch_size": 64,
            "max_grad_norm": 0.1,
            "initial_epsilon": 1.0,
            "final_epsilon": 0.05,
            "epsilon_decay_steps": 50_000,
            "homotopy_decay_steps": 10_000,
            "target_net_update_freq": 1_000,
        },
        {},
    ),
}


def measure_returns(*, peer_name, env_id, gamma, cpu_seconds, weights, episode_count, seed):
    """Train a peer for `cpu_seconds`. Return its steps, and its mean return for each weight."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    env = mo_gym.make(env_id)
    env.reset(seed=seed)
    env.action_space.seed(seed)
    eval_env = mo_gym.make(env_id)
    is_continuous = np.issubdtype(env.action_space.dtype, np.floating)
    module_name, class_name, arguments, train_arguments = PEERS[peer_name, is_continuous]
    module = importlib.import_module(f"morl_baselines.multi_policy.{module_name}")
    agent = getattr(module, class_name)(
        env, gamma=gamma, seed=seed, log=False, device="cpu", **arguments
    )
    deadline = time.process_time() + cpu_seconds
    monitor = training.StepMonitor(env, lambda: time.process_time() > deadline, check_interval=10)
    reference_point = np.zeros(len(weights[0]))
    training.train_agent(
        agent, eval_env, training.UNLIMITED_STEPS, ref_point=reference_point, **train_arguments
    )

    def run_episode(weight, episode_index):
        observation, _ = eval_env.reset(seed=episode_index)
        rewards = []
        is_done = False
        while not is_done:
            action = agent.eval(observation, np.array(weight, np.float32))
            observation, reward, terminated, truncated, _ = eval_env.step(action)
            rewards.append(reward)
            is_done = terminated or truncated
        return gamma ** np.arange(len(rewards)) @ np.array(rewards, float)

    returns = [[run_episode(weight, index) for index in range(episode_count)] for weight in weights]
    return {"steps": monitor.step_count, "returns": np.mean(returns, axis=1).tolist()}
