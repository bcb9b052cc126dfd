"""The size of a saved policy, and the speed of `start_batch`, on the 91-state inventory model."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import policygraph as pg
from benchmarks.measurement import measure_cpu_time
from benchmarks.reporting import format_verdict, print_table, run_sections
from tests.support.stochastic_tasks import make_inventory_task

LEARNING_STEPS = 100_000
MAX_FILE_KB = 200
MIN_ACTIONS_PER_SECOND = 1_000_000
EPISODE_COUNTS = (10, 100, 1_000, 10_000)


@cache
def train_learner():
    task = make_inventory_task()
    learner = pg.NonStationaryLearner(task.make_env(), seed=0, **task.learner_arguments)
    return learner.learn(LEARNING_STEPS)


def measure_file_kb(item):
    with tempfile.TemporaryDirectory() as directory:
        item.save(Path(directory, "item.pg"))
        return Path(directory, "item.pg").stat().st_size / 1000


def benchmark_size():
    learner = train_learner()
    front = learner.front()
    weights = [*np.eye(3), *np.random.default_rng(0).dirichlet(np.ones(3), 5)]
    vertex_indices = {int((front.values @ row).argmax()) for row in weights}
    policy_kb = max(measure_file_kb(front[index]) for index in vertex_indices)
    row = {
        "vertices": len(vertex_indices),
        "largest policy, kB": policy_kb,
        "learner, kB": measure_file_kb(learner),
        f"under {MAX_FILE_KB} kB": format_verdict(policy_kb < MAX_FILE_KB),
    }
    print_table("File sizes", [row])


def record_episodes(policy, episode_count):
    """Return observations and rewards, indexed by (step, episode), of fresh episodes."""
    env = make_inventory_task().make_env()
    observations = []
    rewards = []
    for seed in range(episode_count):
        controller = policy.start_episode()
        observation, _ = env.reset(seed=seed)
        reward = np.zeros_like(policy.value)
        for _ in range(policy.horizon):
            observations.append(observation)
            rewards.append(reward)
            observation, reward, *_ = env.step(controller.act(observation, reward))
    return [
        np.array(rows).reshape(episode_count, policy.horizon, *np.shape(rows[0])).swapaxes(0, 1)
        for rows in (observations, rewards)
    ]


def run_batch(policy, observations, rewards):
    batch = policy.start_batch(observations.shape[1])
    for step_observations, step_rewards in zip(observations, rewards, strict=True):
        batch.act(step_observations, step_rewards)


def run_controllers(policy, observations, rewards):
    for episode in range(observations.shape[1]):
        controller = policy.start_episode()
        for observation, reward in zip(observations[:, episode], rewards[:, episode], strict=True):
            controller.act(observation, reward)


def benchmark_speed():
    front = train_learner().front()
    policy = front[int(front.values[:, 0].argmax())]
    observations, rewards = record_episodes(policy, max(EPISODE_COUNTS))
    rows = []
    for run, count in [(run_controllers, 100), *((run_batch, count) for count in EPISODE_COUNTS)]:
        inputs = observations[:, :count], rewards[:, :count]
        seconds = min(measure_cpu_time(run, policy, *inputs)[0] for _ in range(3))
        speed = round(count * policy.horizon / seconds)
        row = {"run": "start_episode", "episodes": count, "actions/s": speed}
        if run is run_batch:
            row["run"] = "start_batch"
        if count >= 1_000:
            row["a million"] = format_verdict(speed >= MIN_ACTIONS_PER_SECOND)
        rows.append(row)
    print_table("Actions per CPU second, with the start of the batch; best of 3", rows)


SECTIONS = [benchmark_size, benchmark_speed]

if __name__ == "__main__":
    run_sections(SECTIONS)
