"""Pareto Conditioned Networks (Reymond, Bargiacchi and Nowé, 2022) from morl-baselines."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import mo_gymnasium as mo_gym
import moocore
import numpy as np
import torch
from morl_baselines.multi_policy.pcn.pcn import PCN

from benchmarks.measurement import compute_hypervolume
from benchmarks.peers import training

CHECKPOINT_COUNT = 40


@dataclass(frozen=True)
class Hyperparameters:
    """PCN's settings for one environment. The defaults are its authors' for Deep Sea Treasure."""

    scaling_factor: Sequence[float]
    max_return: Sequence[float]
    learning_rate: float = 1e-2
    warm_up_episodes: int = 50
    update_count: int = 10
    buffer_size: int = 200


class Checkpoint(NamedTuple):
    cpu_seconds: float
    steps: int
    hypervolume: float


MINECART_HYPERPARAMETERS = Hyperparameters(
    scaling_factor=[1, 1, 0.1, 0.1],
    max_return=[1.5, 1.5, 0],
    learning_rate=1e-3,
    warm_up_episodes=20,
    update_count=50,
    buffer_size=50,
)
TUNED_HYPERPARAMETERS = {
    "deep-sea-treasure-concave-v0": Hyperparameters([0.1, 0.1, 0.01], [124, -1]),
    "fruit-tree-v0": Hyperparameters([0.1] * 7, [10] * 6),
    "minecart-v0": MINECART_HYPERPARAMETERS,
    "minecart-deterministic-v0": MINECART_HYPERPARAMETERS,
}


def create_trainer(env, eval_env, reference_point, hyperparameters, seed=0):
    torch.manual_seed(seed)
    env.action_space.seed(seed)
    agent = PCN(
        env,
        np.array(hyperparameters.scaling_factor),
        hyperparameters.learning_rate,
        log=False,
        seed=seed,
        device="cpu",
    )
    max_return = np.array(hyperparameters.max_return, np.float32)

    def list_episode_runners():
        # PCN stores an episode's return in its first transition.
        episodes = [episode for _, _, episode in agent.experience_replay]
        unique_commands = {(*episode[0].reward, len(episode)) for episode in episodes}
        commands = np.array(sorted(unique_commands), np.float32)
        keep_mask = moocore.is_nondominated(commands[:, :-1], maximise=True, keep_weakly=True)
        # PCN has no public method that runs one command.
        run_episode = partial(agent._run_episode, eval_env, max_return=max_return, eval_mode=True)
        return [partial(run_episode, command[:-1], command[-1]) for command in commands[keep_mask]]

    train = partial(
        training.train_agent,
        agent,
        eval_env,
        training.UNLIMITED_STEPS,
        num_er_episodes=hyperparameters.warm_up_episodes,
        num_model_updates=hyperparameters.update_count,
        max_buffer_size=hyperparameters.buffer_size,
        max_return=max_return,
        ref_point=np.array(reference_point),
    )
    return train, list_episode_runners


def measure_learning_curve(env_id, env_kwargs, reference_point, steps, seed):
    """Return evenly spaced `Checkpoint`s of the realized hypervolume. Evaluation is not timed."""
    env = mo_gym.make(env_id, **env_kwargs)
    eval_env = training.ReturnRecorder(mo_gym.make(env_id, **env_kwargs))
    train, list_episode_runners = create_trainer(
        env, eval_env, reference_point, TUNED_HYPERPARAMETERS[env_id], seed
    )
    checkpoints = []

    def record_checkpoint():
        seconds = time.process_time() - start_time - sum(monitor.check_seconds)
        returns = [eval_env.measure_return(runner) for runner in list_episode_runners()]
        hypervolume = compute_hypervolume(returns, reference_point)
        checkpoints.append(Checkpoint(seconds, monitor.step_count, hypervolume))
        return monitor.step_count >= steps

    monitor = training.StepMonitor(env, record_checkpoint, steps // CHECKPOINT_COUNT)
    start_time = time.process_time()
    train()
    return checkpoints


def measure_realized_hypervolume(*, env_id, reference_point, max_return, **kwargs):
    """Without tuned hyperparameters, scale commands by `max_return`, as a user would."""
    magnitudes = np.maximum(np.abs(max_return), np.abs(reference_point) / 10).clip(min=1)
    untuned = Hyperparameters(np.append(1 / magnitudes, 0.01), max_return)

    def create_tuned_trainer(*args):
        return create_trainer(*args, TUNED_HYPERPARAMETERS.get(env_id, untuned))

    return training.measure_realized_hypervolume(
        create_tuned_trainer, env_id=env_id, reference_point=reference_point, **kwargs
    )
