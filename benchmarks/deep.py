"""PCN and WAE-PCN: exact fronts, time against morl-baselines, certificates and devices."""

import itertools
from collections import Counter
from dataclasses import dataclass

import mo_gymnasium as mo_gym
import numpy as np

import policygraph as pg
from benchmarks.measurement import compute_hypervolume, measure_cpu_time
from benchmarks.reporting import format_verdict, print_table, run_sections
from tests.support.certificates import (
    compute_value_and_reach,
    find_violated_bounds,
    is_value_bound_valid,
)
from tests.support.environments import TableEnv, apply_time_limit
from tests.support.mdps import make_random_mdp, select_reward_signs
from tests.support.oracles import are_same_points
from tests.support.whirlpool import (
    WHIRLPOOL_FRONT,
    compute_whirlpool_front,
    compute_whirlpool_value,
    make_whirlpool,
    sample_whirlpool_kwargs,
)
lazy from benchmarks.peers import pcn

WHIRLPOOL_RUN_COUNT = 18
CHECK_INTERVAL_STEPS = 250


@dataclass(frozen=True)
class PeerTask:
    env_id: str
    env_kwargs: dict
    reference_point: tuple
    max_steps: int
    seed_count: int


PEER_TASKS = [
    PeerTask("deep-sea-treasure-concave-v0", {}, (0, -200), max_steps=25_000, seed_count=3),
    PeerTask("fruit-tree-v0", {"depth": 6}, (0,) * 6, max_steps=30_000, seed_count=3),
    PeerTask("minecart-deterministic-v0", {}, (0, 0, -200), max_steps=350_000, seed_count=1),
]


def report_whirlpool_runs(label, runs, target_success_count, steps=50_000):
    """Train WAE-PCN on each `(env_kwargs, true front)` of `runs`, and print one table row.

    A run succeeds if its policies' true values are the true front, and each estimated value is
    within 0.1 of it.
    """
    success_count = 0
    times = []
    errors = []
    source_counts = Counter()
    for seed, (env_kwargs, true_front) in enumerate(runs):
        learner = pg.WAEPCN(make_whirlpool(**env_kwargs), seed=seed)
        times.append(measure_cpu_time(learner.learn, steps)[0])
        front = learner.front()
        is_noisy = "noise" in env_kwargs
        true_values = [
            compute_whirlpool_value(policy, env_kwargs, episode_count=100 if is_noisy else 1)
            for policy in front
        ]
        errors.append(abs(front.values - true_values).max())
        source_counts.update(policy.source for policy in front)
        has_true_policies = are_same_points(true_values, true_front, 0.1 if is_noisy else 1e-6)
        if has_true_policies and are_same_points(front.values, true_front, 0.1):
            success_count += 1
        else:
            expected = np.array(true_front).tolist()
            print(f"{label}, seed {seed}: got {front.values.tolist()}, expected {expected}")
    row = {
        "task": label,
        "successes": f"{success_count} of {len(times)}",
        "max error": max(errors),
        "latent values": f"{source_counts['latent model']} of {source_counts.total()}",
        "max CPU s": max(times),
        "target": format_verdict(success_count >= target_success_count and max(times) <= 120),
    }
    print_table(f"WAE-PCN after {steps:,} steps", [row])


def generate_whirlpools(first_seed, **fixed_kwargs):
    """Yield `(env_kwargs, true front)` for random layouts."""
    for seed in itertools.count(first_seed):
        env_kwargs = sample_whirlpool_kwargs(seed) | fixed_kwargs
        yield env_kwargs, compute_whirlpool_front(**env_kwargs)


def is_whirlpool_on_front(env_kwargs, true_front):
    expected_prize = env_kwargs["odds"] * env_kwargs["jackpot"]
    return (
        expected_prize in true_front[:, 1] and expected_prize not in env_kwargs["prizes"].values()
    )


def benchmark_whirlpool():
    runs = [({}, WHIRLPOOL_FRONT)] * WHIRLPOOL_RUN_COUNT
    report_whirlpool_runs("default layout", runs, target_success_count=18)


def benchmark_generated_whirlpools(first_seed=6_000):
    runs = itertools.islice(generate_whirlpools(first_seed), WHIRLPOOL_RUN_COUNT)
    report_whirlpool_runs("generated layouts", runs, target_success_count=18)


def benchmark_high_variance_whirlpools(first_seed=7_000):
    """The hardest case: the whirlpool is on the front, and its return has maximal variance."""
    candidates = generate_whirlpools(first_seed, odds=0.5)
    eligible_runs = (run for run in candidates if is_whirlpool_on_front(*run))
    runs = itertools.islice(eligible_runs, WHIRLPOOL_RUN_COUNT)
    report_whirlpool_runs("odds 0.5, on the front", runs, target_success_count=18)


def benchmark_noisy_whirlpool(noise=0.2):
    runs = [({"noise": noise}, WHIRLPOOL_FRONT)] * WHIRLPOOL_RUN_COUNT
    report_whirlpool_runs(f"noise {noise}", runs, target_success_count=16)


def benchmark_jackpot(seed_count=5, steps=50_000):
    rows = []
    for seed in range(seed_count):
        learner = pg.PCN(make_whirlpool(), seed=seed).learn(steps)
        rows += [
            {
                "seed": seed,
                "target": policy.target.tolist(),
                "estimated": policy.value[1],
                "true": compute_whirlpool_value(policy, {})[1],
                "runs": policy.runs,
                "low": policy.interval.low[1],
                "high": policy.interval.high[1],
                "exact front": are_same_points(learner.front().values, WHIRLPOOL_FRONT),
            }
            for policy in learner.policies()
            if policy.target[1] == 5
        ]
    print_table(f"PCN's policies whose target is the jackpot, on {seed_count} seeds", rows)


def measure_steps_to_front(env, true_front, steps, seed):
    """Return PCN's CPU seconds, its steps to the true front, and whether it ends realizing it."""
    first_step = np.inf

    def record_first_step(learner):
        nonlocal first_step
        if first_step == np.inf and are_same_points(learner.front().values, true_front):
            first_step = learner.steps

    seconds, learner = measure_cpu_time(
        pg.PCN(env, seed=seed).learn, steps, record_first_step, every=CHECK_INTERVAL_STEPS
    )
    is_exact = are_same_points(pg.evaluate(learner.front(), env).realized, true_front)
    return seconds, first_step, is_exact


def benchmark_exact_fronts(seed_count=10, steps=50_000):
    rows = []
    for env_id in ["deep-sea-treasure-v0", "deep-sea-treasure-concave-v0", "fruit-tree-v0"]:
        env = mo_gym.make(env_id)
        true_front = np.array(env.unwrapped.pareto_front(1.0))
        runs = [measure_steps_to_front(env, true_front, steps, seed) for seed in range(seed_count)]
        times, first_steps, exact_flags = zip(*runs, strict=True)
        rows.append(
            {
                "task": env_id,
                "points": len(true_front),
                "exact": f"{sum(exact_flags)} of {seed_count}",
                "median steps": np.median(first_steps),
                "max steps": max(first_steps),
                "CPU s": np.median(times),
                "target": format_verdict(all(exact_flags)),
            }
        )
    print_table(f"PCN's realized front after {steps:,} steps, and the steps to reach it", rows)


def measure_time_to_hypervolume(task, target_hypervolume, seed):
    """Return PCN's CPU seconds and steps until it realizes `target_hypervolume`.

    Evaluation is not timed. The time is infinite if `task.max_steps` do not suffice.
    """
    learner = pg.PCN(mo_gym.make(task.env_id, **task.env_kwargs), seed=seed)
    eval_env = mo_gym.make(task.env_id, **task.env_kwargs)
    evaluation_seconds = 0.0
    hypervolume = 0.0

    def is_below_target(learner):
        nonlocal evaluation_seconds, hypervolume
        front = learner.front()
        if front.hypervolume(task.reference_point) >= target_hypervolume:
            seconds, evaluations = measure_cpu_time(pg.evaluate, front, eval_env, episodes=1)
            evaluation_seconds += seconds
            hypervolume = compute_hypervolume(evaluations.realized, task.reference_point)
        return hypervolume < target_hypervolume

    seconds, _ = measure_cpu_time(
        learner.learn, task.max_steps, is_below_target, every=CHECK_INTERVAL_STEPS
    )
    if hypervolume < target_hypervolume:
        return np.inf, learner.steps
    return seconds - evaluation_seconds, learner.steps


def compare_with_peer(task, seed):
    checkpoints = pcn.measure_learning_curve(
        task.env_id, task.env_kwargs, task.reference_point, task.max_steps, seed
    )
    target_hypervolume = max(checkpoint.hypervolume for checkpoint in checkpoints) * (1 - 1e-6)
    peer = next(point for point in checkpoints if point.hypervolume >= target_hypervolume)
    seconds, steps = measure_time_to_hypervolume(task, target_hypervolume, seed)
    return {
        "hypervolume": peer.hypervolume,
        "peer steps": peer.steps,
        "peer CPU s": peer.cpu_seconds,
        "steps": steps,
        "CPU s": seconds,
        "time ratio": seconds / peer.cpu_seconds,
    }


def benchmark_morl_baselines(tasks=PEER_TASKS):
    for task in tasks:
        runs = [compare_with_peer(task, seed) for seed in range(task.seed_count)]
        row = {"task": task.env_id}
        row |= {column: np.median([run[column] for run in runs]) for column in runs[0]}
        row |= {column: int(row[column]) for column in ["peer steps", "steps"]}
        row["max time ratio"] = max(run["time ratio"] for run in runs)
        row["target"] = f"0.5: {format_verdict(row['max time ratio'] <= 0.5)}"
        print_table(f"To the peer's best realized hypervolume (median of {len(runs)} runs)", [row])


def benchmark_certificates(mdp_count=12, repeat_count=8, episodes=500, horizon=4):
    """Training is short, so that the latent models have errors for the bounds to cover."""
    validity_flags = []
    theorem_vacuous_flags = []
    episodic_bounds = []
    errors = []
    for seed in range(mdp_count):
        mdp = make_random_mdp(
            seed, state_count=4, max_outcome_count=3, reward_signs=select_reward_signs(seed)
        )
        env = apply_time_limit(TableEnv(mdp), horizon)
        learner = pg.WAEPCN(env, seed=seed).learn(2_000)
        for policy, repeat in itertools.product(learner.front()[:3], range(repeat_count)):
            value, reach = compute_value_and_reach(policy, mdp, horizon)
            certificate = learner.certify(policy, env, gamma=0.5, episodes=episodes, seed=repeat)
            validity_flags.append(
                is_value_bound_valid(certificate, policy, mdp, horizon)
                and not find_violated_bounds(certificate, value, reach)
            )
            theorem_vacuous_flags.append(certificate.value_bound.vacuous)
            episodic_bounds += certificate.episodic_bounds
            errors.append(abs(certificate.latent_value - value))
    row = {
        "certificates": len(validity_flags),
        "valid": np.mean(validity_flags),
        "median error": np.median(errors),
        "median bound": np.median([bound.at_most for bound in episodic_bounds]),
        "episodic vacuous": np.mean([bound.vacuous for bound in episodic_bounds]),
        "Theorem 3.1 vacuous": np.mean(theorem_vacuous_flags),
        "target": f"0.95: {format_verdict(np.mean(validity_flags) >= 0.95)}",
    }
    print_table("95% certificates, checked against exact values", [row])


def benchmark_copies(steps=20_000):
    rows = []
    for copies in [1, 4, 16]:
        learner = pg.PCN(mo_gym.make("mo-mountaincar-v0"), seed=0, copies=copies)
        rows.append({"copies": copies, "CPU s": measure_cpu_time(learner.learn, steps)[0]})
    print_table(f"PCN on mo-mountaincar-v0 for {steps:,} steps", rows)


SECTIONS = [
    benchmark_whirlpool,
    benchmark_generated_whirlpools,
    benchmark_high_variance_whirlpools,
    benchmark_noisy_whirlpool,
    benchmark_jackpot,
    benchmark_exact_fronts,
    benchmark_morl_baselines,
    benchmark_certificates,
    benchmark_copies,
]

if __name__ == "__main__":
    run_sections(SECTIONS)
