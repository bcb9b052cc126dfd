"""Stochastic MDPs: realized hypervolume, interval coverage, and fronts against Storm."""

from collections import defaultdict

import mo_gymnasium as mo_gym
import numpy as np

import policygraph as pg
from benchmarks.measurement import (
    compute_hypervolume,
    compute_max_utility_loss,
    measure_cpu_time,
    measure_learning_time,
)
from benchmarks.reporting import format_env_label, format_verdict, print_table, run_sections
from tests.support.environments import TableEnv, apply_time_limit
from tests.support.mdps import (
    make_random_continuing_mdp,
    make_random_mdp,
    make_toy_text_mdp,
    select_reward_signs,
)
from tests.support.oracles import compute_episodic_front, compute_true_value
lazy from benchmarks.peers import storm

# The expected reward of one step in each of fishwood's two states.
FISHWOOD_MEAN_REWARDS = [(0.1, 0.0), (0.0, 0.9)]
FISHWOOD_FRONT = [(0.1 * steps, 0.9 * (200 - steps)) for steps in range(200)]
# (environment id, steps, true front, reference point)
KNOWN_FRONTS = [
    ("resource-gathering-v0", 50_000, [(0, 1, 1)], (-1, 0, 0)),
    ("breakable-bottles-v0", 50_000, [(-18, 50, 0), (-12.265556, 50, -0.271)], (-30, 0, -1)),
    ("fishwood-v0", 20_000, FISHWOOD_FRONT, (0, 0)),
]
# (environment id, its arguments, the scalar reward for reaching the goal, horizon)
TOY_TEXT_TASKS = [
    ("FrozenLake-v1", {}, 1, 100),
    ("FrozenLake-v1", {"map_name": "8x8"}, 1, 100),
    ("Taxi-v4", {}, 20, 200),
    ("Taxi-v4", {"is_rainy": True}, 20, 200),
]


def estimate_policy_value(policy, env):
    """Return the mean of 3,000 episodes; for fishwood, the exact value of the visited states."""
    if env.spec.id == "fishwood-v0":
        return np.sum([FISHWOOD_MEAN_REWARDS[state[0]] for state, *_ in policy.edges()], axis=0)
    return pg.evaluate(policy, env, episodes=3000).realized


def compute_hypervolume_ratio(points, true_front, reference_point):
    true_hypervolume = compute_hypervolume(true_front, reference_point)
    return compute_hypervolume(points, reference_point) / true_hypervolume


def benchmark_known_fronts(seed_count=10):
    rows = []
    for env_id, steps, true_front, reference_point in KNOWN_FRONTS:
        env = mo_gym.make(env_id)
        ratios = []
        times = []
        for seed in range(seed_count):
            seconds, front = measure_learning_time(pg.NonStationaryLearner(env, seed=seed), steps)
            realized = [estimate_policy_value(policy, env) for policy in front]
            ratios.append(compute_hypervolume_ratio(realized, true_front, reference_point))
            times.append(seconds)
        rows.append(
            {
                "task": env_id,
                "steps": steps,
                "CPU s": np.median(times),
                "min ratio": min(ratios),
                "target": f"0.98: {format_verdict(min(ratios) >= 0.98)}",
            }
        )
    print_table(f"Realized hypervolume divided by the true one, over {seed_count} seeds", rows)


def benchmark_interval_coverage(mdp_count=200, budgets=(2_500, 10_000, 40_000), horizon=3):
    ratios = []
    coverage_by_budget = defaultdict(list)
    widths_by_budget = defaultdict(list)
    for seed in range(mdp_count):
        mdp = make_random_mdp(
            seed,
            state_count=4,
            objective_count=2 + seed % 2,
            max_outcome_count=3,
            reward_signs=select_reward_signs(seed),
        )
        learner = pg.NonStationaryLearner(apply_time_limit(TableEnv(mdp), horizon), seed=seed)
        for steps in budgets:
            front = learner.learn(steps - learner.steps).front()
            for policy in front[:: 1 + len(front) // 10]:
                true_value = compute_true_value(policy, mdp)
                low, high = policy.interval
                is_covered = (low - 1e-6 <= true_value) & (true_value <= high + 1e-6)
                is_varying = (high > low) | ~is_covered
                coverage_by_budget[steps].extend(is_covered[is_varying])
                widths_by_budget[steps].append((high - low).mean())
        true_front = compute_episodic_front(mdp, 0, horizon)
        realized = [compute_true_value(policy, mdp) for policy in front]
        ratios.append(compute_hypervolume_ratio(realized, true_front, true_front.min(axis=0) - 0.5))
    rows = [
        {
            "steps": steps,
            "intervals": len(coverage),
            "coverage": np.mean(coverage),
            "mean width": np.mean(widths_by_budget[steps]),
            "target": f"0.93: {format_verdict(np.mean(coverage) >= 0.93)}",
        }
        for steps, coverage in coverage_by_budget.items()
    ]
    print_table(f"95% intervals per varying objective, on {mdp_count} small stochastic MDPs", rows)
    verdict = format_verdict(min(ratios) >= 0.98)
    print(f"Minimum hypervolume ratio: {min(ratios):.4f}. Target 0.98: {verdict}")


def compare_finite_horizon_fronts(env_id, env_kwargs, goal_reward, horizon):
    """Return a table row for the objectives (goal reached, -steps)."""
    mdp, start_distribution = make_toy_text_mdp(
        env_id, lambda reward: (float(reward == goal_reward), -1), **env_kwargs
    )
    load_seconds, learner = measure_cpu_time(
        pg.NonStationaryLearner.from_table, mdp, start_distribution, max_length=horizon
    )
    solve_seconds, front = measure_cpu_time(learner.front)
    seconds = load_seconds + solve_seconds

    # The export of several start states adds one initial step.
    step_bound = horizon + 1 if np.count_nonzero(start_distribution) > 1 else horizon
    # Storm requires non-negative rewards, so it minimizes the steps as a cost.
    formulas = [
        f'R{{"r0_gain"}}max=? [C<={step_bound}]',
        f'R{{"r1_cost"}}min=? [C<={step_bound}]',
    ]
    storm_seconds, vertices = storm.measure_convex_front(learner, formulas)
    loss = compute_max_utility_loss(front.values, vertices * [1, -1], normalize=len(vertices) > 1)
    return {
        "task": format_env_label(env_id, env_kwargs),
        "policies": len(front),
        "CPU s": seconds,
        "Storm CPU s": storm_seconds,
        "speedup": storm_seconds / seconds,
        "utility loss / range": loss,
    }


def benchmark_finite_horizon():
    rows = [compare_finite_horizon_fronts(*task) for task in TOY_TEXT_TASKS]
    print_table("Known transition tables: goal against time", rows)
    is_met = rows[0]["speedup"] >= 2 and rows[0]["utility loss / range"] < 0.002
    print("Target on FrozenLake 4x4:", format_verdict(is_met))


def benchmark_average_reward(seed_count=4):
    rows = []
    for seed in range(seed_count):
        row = storm.compare_average_reward_fronts(make_random_continuing_mdp(seed, outcome_count=3))
        is_met = row["speedup"] >= 30 and row["utility loss"] < 0.001
        rows.append({"seed": seed} | row | {"target": f"30: {format_verdict(is_met)}"})
    print_table("The average-reward front of an MDP: 1,000 states, 4 actions, 3 outcomes", rows)


SECTIONS = [
    benchmark_known_fronts,
    benchmark_interval_coverage,
    benchmark_finite_horizon,
    benchmark_average_reward,
]

if __name__ == "__main__":
    run_sections(SECTIONS)
