"""Models as arrays, and reference solutions by linear programming and by label setting."""

import heapq
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import optimize, sparse

import policygraph as pg
from policygraph.engine.front_builder import build_front
from policygraph.engine.planner import Planner
from policygraph.engine.solvers.config import DEFAULT_CONFIG
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.loaders import load_table
from policygraph.mdp.task import Task

# The keyword arguments of a learner for each optimality criterion.
CRITERIA = {
    "finite horizon": {"max_length": 50},
    "total reward": {},
    "discounted": {"gamma": 0.95},
    "long-run average": {"continuing": True},
}
# Treats every model as large, and allows no Pareto value iteration.
LARGE_MODEL_CONFIG = replace(DEFAULT_CONFIG, max_small_size=0, comparison_budget=1)


def create_planner(mdp, start=0, config=DEFAULT_CONFIG, settings=None, **task_fields):
    model = load_table(StateActionIndex(), mdp, start)
    return Planner(model, Task(**task_fields), settings or pg.Settings(), config)


def solve_as_large_model(mdp, start=0, **task_fields):
    """Return the front that the solvers of large models compute for the table `mdp`."""
    return build_front(create_planner(mdp, start, LARGE_MODEL_CONFIG, **task_fields), None)


def make_random_arrays(state_count, criterion, seed=0, objective_count=2):
    """Return `from_arrays` arguments with 4 actions and 3 uniformly random successors each."""
    rng = np.random.default_rng(seed)
    row_count = 12 * state_count
    is_total_reward = criterion == "total reward"
    rewards = rng.random((4 * state_count, objective_count)).repeat(3, axis=0)
    return {
        "state": np.arange(state_count).repeat(12),
        "action": np.tile(np.arange(4).repeat(3), state_count),
        "next_state": rng.integers(state_count, size=row_count),
        "probability": rng.dirichlet(np.ones(3), 4 * state_count).ravel(),
        "reward": -rewards if is_total_reward else rewards,
        "terminated": rng.random(row_count) < (0.02 if is_total_reward else 0),
        "start": 0,
    }


def make_path_arrays(tails, heads, costs, start, goal):
    """Return `from_arrays` arguments for arcs in order of their tails. Actions number the arcs."""
    return {
        "state": tails,
        "action": np.arange(len(tails)) - np.searchsorted(tails, tails),
        "next_state": heads,
        "probability": np.ones(len(tails)),
        "reward": -np.asarray(costs, float),
        "terminated": heads == goal,
        "start": start,
    }


def make_grid_arrays(costs):
    """Return the arrays of a grid from corner to corner; `costs` is (side, side, 4, objectives)."""
    side = len(costs)
    rows, columns, actions = np.indices(costs.shape[:3]).reshape(3, -1)
    next_rows = (rows + np.array([-1, 1, 0, 0])[actions]).clip(0, side - 1)
    next_columns = (columns + np.array([0, 0, -1, 1])[actions]).clip(0, side - 1)
    tails = rows * side + columns
    heads = next_rows * side + next_columns
    return make_path_arrays(tails, heads, costs.reshape(len(tails), -1), 0, side**2 - 1)


def convert_to_table(arrays):
    """Return the transition table of `from_arrays` arguments."""
    mdp = defaultdict(lambda: defaultdict(list))
    names = ("state", "action", "probability", "next_state", "reward", "terminated")
    for state, action, *outcome in zip(*(arrays[name].tolist() for name in names), strict=True):
        mdp[state][action].append(tuple(outcome))
    return {state: dict(outcomes_by_action) for state, outcomes_by_action in mdp.items()}


def sample_array_returns(policy, arrays, episode_count, step_limit, seed=0):
    """Run `policy` on `from_arrays` arguments in order of state and action, one row per episode."""
    rng = np.random.default_rng(seed)
    action_count = int(arrays["action"].max()) + 1
    keys = arrays["state"].astype(np.int64) * action_count + arrays["action"]
    returns = np.zeros((episode_count, arrays["reward"].shape[1]))
    for episode_return in returns:
        controller = policy.start_episode()
        state = int(arrays["start"])
        for step in range(step_limit):
            row = keys.searchsorted(state * action_count + controller.act(state))
            remaining_probability = rng.random() - arrays["probability"][row]
            while remaining_probability > 1e-12:
                row += 1
                remaining_probability -= arrays["probability"][row]
            episode_return += policy.gamma**step * arrays["reward"][row]
            state = int(arrays["next_state"][row])
            if arrays["terminated"][row]:
                break
    return returns / step_limit if policy.continuing else returns


def solve_occupancy_lp(
    mdp, weights, floors=None, *, start=0, max_length=None, gamma=1.0, continuing=False
):
    """Return the largest weighted sum of any randomized policy, or None if `floors` exclude all.

    The variables are expected visits (Puterman, 1994, sections 6.9 and 9.3).
    """
    states = {state: index for index, state in enumerate(mdp)}
    pairs = [(states[state], outcomes) for state in mdp for outcomes in mdp[state].values()]
    outflow = sparse.lil_array((len(states), len(pairs)))
    inflow = sparse.lil_array((len(states), len(pairs)))
    for column, (state, outcomes) in enumerate(pairs):
        outflow[state, column] = 1
        for probability, next_state, _, terminated in outcomes:
            if continuing or not terminated:
                inflow[states[start if terminated else next_state], column] += gamma * probability
    rewards = np.array(
        [sum(p * np.array(reward) for p, _, reward, _ in outcomes) for _, outcomes in pairs]
    )
    supply = np.eye(1, len(states), states[start])[0]
    balance = outflow - inflow
    if continuing:
        balance = sparse.block_array([[outflow, balance], [balance, None]])
        rewards = np.vstack([rewards, np.zeros_like(rewards)])
    elif max_length is not None:
        balance = sparse.kron(np.eye(max_length), outflow)
        balance -= sparse.kron(np.eye(max_length, k=-1), inflow)
        rewards = np.tile(rewards, (max_length, 1))
    floors = {index: floor for index, floor in enumerate(floors or ()) if floor is not None}
    result = optimize.linprog(
        -rewards @ weights,
        A_ub=-rewards[:, list(floors)].T,
        b_ub=[-floor for floor in floors.values()],
        A_eq=balance,
        b_eq=np.pad(supply, (0, balance.shape[0] - len(supply))),
    )
    return -result.fun if result.success else None


def compute_path_front(arrays):
    """Return the Pareto front of deterministic arrays with costs, by Martins' algorithm."""
    mdp = convert_to_table(arrays)
    settled = defaultdict(list)
    queue = [((0.0,) * arrays["reward"].shape[1], arrays["start"])]
    goal = -1
    while queue:
        cost, state = heapq.heappop(queue)
        others = np.reshape(settled[state], (-1, len(cost)))
        if not (others <= np.add(cost, 1e-9)).all(axis=1).any():
            settled[state].append(cost)
            for ((_, next_state, reward, terminated),) in mdp.get(state, {}).values():
                next_cost = tuple(np.subtract(cost, reward).round(9).tolist())
                heapq.heappush(queue, (next_cost, goal if terminated else next_state))
    return -np.array(settled[goal])


def iterate_optimal_value(arrays, weights, max_length=None, gamma=1.0, continuing=False):
    """Return the best weighted sum for `make_random_arrays`' result, by plain value iteration."""
    shape = (-1, 4, 3)
    probability = arrays["probability"].reshape(shape)
    rewards = (arrays["reward"] @ weights).reshape(shape)
    discounts = gamma * ~arrays["terminated"].reshape(shape)
    values = np.zeros(len(probability))
    for _ in range(max_length or 1500):
        previous_values = values
        returns = rewards + discounts * values[arrays["next_state"].reshape(shape)]
        values = (probability * returns).sum(axis=2).max(axis=1)
    return values[0] - previous_values[0] if continuing else values[0]
