"""`ReturnActorCritic` against exact fronts and exact sets of returns, and on other task types."""

import gymnasium as gym
import mo_gymnasium as mo_gym
import networkx as nx
import numpy as np

import policygraph as pg
from benchmarks.measurement import (
    compute_hypervolume,
    compute_max_utility_loss,
    measure_learning_time,
)
from benchmarks.reporting import format_verdict, print_table, run_sections
from policygraph.envs.machine import Machine
from tests.support.environments import CONCAVE_TREASURE_FRONT, CONVEX_TREASURE_FRONT
from tests.support.oracles import are_same_points
from tests.support.return_sets import (
    compute_treasure_return_sets,
    compute_whirlpool_return_sets,
    measure_set_errors,
)
from tests.support.rollouts import run_continuing, run_episode, sample_returns
from tests.support.whirlpool import (
    WHIRLPOOL_FRONT,
    compute_whirlpool_front,
    compute_whirlpool_value,
    make_whirlpool,
)

GRID_STEPS = 8_000
# A task with noisy observations is stochastic, so each policy is measured for 30 episodes.
NOISY_STEPS = 20_000
# The jackpot has a standard deviation of 1.5, and the tolerance on its mean is 0.04.
WHIRLPOOL_STEPS = 160_000
CONTINUING_STEPS = 10_000
HOPPER_STEPS = 10_000
SET_TOLERANCE = 0.02
NOISY_EPISODE_COUNT = 10
MAZE_SIDE = 9
# Real-valued features of a cell, none of which is a coordinate.
FEATURE_WEIGHTS = np.random.default_rng(0).normal(scale=0.15, size=(2, 6))


def compute_features(cell):
    return np.tanh((np.asarray(cell) - 5) @ FEATURE_WEIGHTS).astype(np.float32)


def transform_observations(env, transform, noise=0.0, seed=0):
    """Observe `transform` of the coordinates plus Gaussian noise of standard deviation `noise`."""
    rng = np.random.default_rng(seed)
    space = gym.spaces.Box(-np.inf, np.inf, transform(np.zeros(2)).shape)
    return gym.wrappers.TransformObservation(
        env, lambda cell: transform(rng.normal(cell, noise)), space
    )


def make_treasure_env():
    return mo_gym.make("deep-sea-treasure-concave-v0")


def sample_maze_kwargs(seed):
    """Return a maze with 25% walls and 6 prizes, which grow with the square of their distance."""
    rng = np.random.default_rng(seed)
    distances = {}
    while len(distances) < MAZE_SIDE**2 / 2:
        symbols = np.where(rng.random((MAZE_SIDE, MAZE_SIDE)) < 0.25, "#", ".")
        symbols[0, 0] = "S"
        grid = nx.grid_2d_graph(MAZE_SIDE, MAZE_SIDE)
        grid.remove_nodes_from(map(tuple, np.argwhere(symbols == "#")))
        distances = nx.shortest_path_length(grid, (0, 0))
    prizes = {}
    for cell in map(tuple, rng.permutation(list(distances)[1:])):
        remainder = grid.subgraph(c for c in distances if symbols[c] in "S." and c != cell)
        prize = float(distances[cell] ** 2)
        if len(prizes) < 6 and prize not in prizes.values() and nx.is_connected(remainder):
            symbols[cell] = "abcdef"[len(prizes)]
            prizes[str(symbols[cell])] = prize
    return {"layout": list(map("".join, symbols)), "prizes": prizes, "jackpot": 0, "odds": 0}


def run_seed(seed, env, steps, measure_front, *set_arguments):
    learner = pg.ReturnActorCritic(env, seed=seed)
    seconds, front = measure_learning_time(learner, steps)
    row = {"seed": seed, "CPU s": seconds, "policies": len(front)} | measure_front(front)
    if set_arguments:
        row["missing"], row["spurious"] = measure_set_errors(learner, *set_arguments)
        row["sets"] = format_verdict(max(row["missing"], row["spurious"]) <= SET_TOLERANCE)
    print(row, flush=True)
    return row


def compare_returns(returns, exact_front):
    distances = abs(np.reshape(returns, (-1, 1, 2)) - exact_front).max(axis=2)
    found_count = int((distances < 1e-4).any(axis=0).sum())
    return {
        "points": f"{found_count} of {len(exact_front)}",
        "exact front": are_same_points(returns, exact_front),
    }


def report_treasure(label, seed_count, transform=None, noise=0.0):
    def make_env(seed):
        env = make_treasure_env()
        return env if transform is None else transform_observations(env, transform, noise, seed)

    def measure_front(front):
        env = make_env(seed=1_000)
        episodes = range(NOISY_EPISODE_COUNT if noise else 1)
        returns = [np.mean([run_episode(policy, env) for _ in episodes], 0) for policy in front]
        hypervolume = compute_hypervolume(returns, (0, -25))
        return compare_returns(returns, CONCAVE_TREASURE_FRONT) | {"hypervolume": hypervolume}

    steps = NOISY_STEPS if noise else GRID_STEPS
    set_arguments = compute_treasure_return_sets(), CONCAVE_TREASURE_FRONT, transform or np.array
    rows = [
        run_seed(seed, make_env(seed), steps, measure_front, *set_arguments)
        for seed in range(seed_count)
    ]
    print_table(f"Concave Deep Sea Treasure, from {label}", rows)


def benchmark_treasure():
    report_treasure("coordinates", 10)


def benchmark_features():
    report_treasure("continuous features", 10, compute_features)


def benchmark_noise():
    report_treasure("coordinates with noise 0.1", 2, np.float32, noise=0.1)
    report_treasure("features of coordinates with noise 0.1", 1, compute_features, noise=0.1)
    report_treasure("coordinates with noise 0.2", 1, np.float32, noise=0.2)


def run_maze(seed):
    env_kwargs = sample_maze_kwargs(seed)
    env = transform_observations(make_whirlpool(**env_kwargs), compute_features)

    def measure_front(front):
        returns = [run_episode(policy, env) for policy in front]
        return compare_returns(returns, compute_whirlpool_front(**env_kwargs))

    return run_seed(seed, env, GRID_STEPS, measure_front)


def benchmark_mazes():
    print_table("Random mazes, from continuous features", [run_maze(seed) for seed in range(2)])


def benchmark_convex():
    env = mo_gym.make("deep-sea-treasure-v0")

    def measure_front(front):
        returns = [run_episode(policy, env) for policy in front]
        return compare_returns(returns, CONVEX_TREASURE_FRONT)

    rows = [run_seed(0, env, GRID_STEPS, measure_front)]
    print_table("Convex Deep Sea Treasure, whose points lie closer together", rows)


def benchmark_whirlpool():
    def measure_front(front):
        values = [compute_whirlpool_value(policy, {}) for policy in front]
        return compare_returns(values, WHIRLPOOL_FRONT)

    set_arguments = compute_whirlpool_return_sets(), WHIRLPOOL_FRONT
    rows = [
        run_seed(seed, make_whirlpool(), WHIRLPOOL_STEPS, measure_front, *set_arguments)
        for seed in range(3)
    ]
    print_table("The whirlpool", rows)


def benchmark_continuing():
    learner = pg.ReturnActorCritic(Machine(), continuing=True, seed=0)
    seconds, front = measure_learning_time(learner, CONTINUING_STEPS)
    gains = np.array([run_continuing(policy, Machine(), 3_000)[0] for policy in front])
    oracle = pg.NonStationaryLearner(Machine(), continuing=True, seed=0)
    exact_gains = oracle.learn(10_000).front().values
    row = {
        "CPU s": seconds,
        "gains": gains.round(3).tolist(),
        "tabular gains": exact_gains.round(3).tolist(),
        "utility loss": compute_max_utility_loss(gains, exact_gains, normalize=True),
    }
    print_table("Machine, continuing", [row])


def benchmark_hopper():
    env = mo_gym.make("mo-hopper-2obj-v5")
    learner = pg.ReturnActorCritic(env, gamma=0.99, seed=0)
    seconds, front = measure_learning_time(learner, HOPPER_STEPS)
    returns = [sample_returns(policy, env, 3, gamma=0.99).mean(axis=0) for policy in front]
    hypervolume = compute_hypervolume(returns, (-100, -100))
    row = {"CPU s": seconds, "policies": len(front), "hypervolume": hypervolume}
    print_table("mo-hopper-2obj-v5 at gamma 0.99, from (-100, -100)", [row])


SECTIONS = [
    benchmark_treasure,
    benchmark_features,
    benchmark_noise,
    benchmark_mazes,
    benchmark_convex,
    benchmark_whirlpool,
    benchmark_continuing,
    benchmark_hopper,
]

if __name__ == "__main__":
    run_sections(SECTIONS)
