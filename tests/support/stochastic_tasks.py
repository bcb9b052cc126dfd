"""Families of stochastic Markov tasks. Each function maps a seed to a `StochasticTask`."""

import math
import random
from functools import cache
from itertools import product

from tests.support.task_models import build_task

MAX_DEMAND = 15


@cache
def make_inventory_task(
    capacity=12,
    max_order=6,
    demand_mean=3.0,
    spoil_probability=0.1,
    horizon=52,
    objective_count=3,
    start_state=(4, 3),
):
    """Weekly ordering with a lead time of one week, Poisson demand and binomial spoilage.

    The state is (stock, units on order) and the action is the order quantity. The objectives are
    profit, negated lost sales and negated waste. The time limit is not declared.
    """
    demand_probabilities = [
        math.exp(-demand_mean) * demand_mean**demand / math.factorial(demand)
        for demand in range(MAX_DEMAND)
    ]
    demand_probabilities.append(1 - sum(demand_probabilities))

    def list_outcomes(state, order):
        stock, delivery = state
        order_cost = 1.5 + 3 * order if order else 0
        for demand, demand_probability in enumerate(demand_probabilities):
            sales = min(demand, stock)
            unsold = stock - sales
            for intact in range(unsold + 1):
                probability = demand_probability * _compute_binomial_probability(
                    unsold - intact, unsold, spoil_probability
                )
                next_stock = min(capacity, intact + delivery)
                profit = 5 * sales - order_cost - 0.3 * intact
                reward = (profit, sales - demand, next_stock - unsold - delivery)
                yield probability, (next_stock, order), reward[:objective_count], False

    return build_task(
        list_outcomes,
        states=list(product(range(capacity + 1), range(max_order + 1))),
        action_count=max_order + 1,
        start_distribution={start_state: 1.0},
        horizon=horizon,
        declares_time_limit=False,
    )


def make_small_inventory_task(seed):
    """Six weeks of inventory control with 12 states. Objectives: profit, negated lost sales."""
    rng = random.Random(seed)
    return make_inventory_task.__wrapped__(
        capacity=3,
        max_order=2,
        demand_mean=rng.uniform(0.8, 1.6),
        spoil_probability=rng.uniform(0.05, 0.2),
        horizon=6,
        objective_count=2,
        start_state=(1, 1),
    )


def make_hazard_grid_task(seed):
    """A slippery 3 x 3 grid with a time limit. Objectives: delivery, negated hazard damage."""
    rng = random.Random(seed)
    slip_probability = rng.uniform(0.1, 0.3)
    cells = list(product(range(3), range(3)))
    goal = (0, 2)
    damage_by_cell = {(0, 1): rng.uniform(2, 4), (1, rng.choice([1, 2])): rng.uniform(0.5, 1.5)}
    directions = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    probability_by_turn = {0: 1 - slip_probability, 1: slip_probability / 2}
    probability_by_turn[-1] = probability_by_turn[1]

    def list_outcomes(cell, action):
        for turn, probability in probability_by_turn.items():
            row_offset, column_offset = directions[(action + turn) % 4]
            target = (cell[0] + row_offset, cell[1] + column_offset)
            target = target if target in cells else cell
            reward = (10 * (target == goal), -damage_by_cell.get(target, 0))
            yield probability, target, reward, target == goal

    return build_task(
        list_outcomes, states=cells, action_count=4, start_distribution={(0, 0): 1.0}, horizon=7
    )


def make_queue_task(seed):
    """Discounted admission control of two job classes. Objectives: revenue, negated waiting.

    The state is the queue length. Action n admits the n classes with the highest prices.
    """
    rng = random.Random(seed)
    capacity = 4
    service_probability = rng.uniform(0.35, 0.55)
    # (arrival probability, price)
    job_classes = [(rng.uniform(0.2, 0.3), rng.uniform(4, 6)), (rng.uniform(0.3, 0.5), 2)]

    def list_outcomes(length, action):
        arrivals = job_classes[:action] if length < capacity else []
        arrivals = [*arrivals, (1 - sum(probability for probability, _ in arrivals), 0)]
        services = [(service_probability, 1), (1 - service_probability, 0)]
        for (arrival_probability, price), (probability, served) in product(arrivals, services):
            next_length = max(0, length + (price > 0) - served)
            yield arrival_probability * probability, next_length, (price, -next_length), False

    return build_task(
        list_outcomes,
        states=range(capacity + 1),
        action_count=3,
        start_distribution={0: 1.0},
        gamma=0.85,
    )


def make_maintenance_task(seed):
    """A continuing task: run, service or replace a machine. Objectives: output, negated cost."""
    rng = random.Random(seed)
    failed_level = 4
    wear_probability = rng.uniform(0.25, 0.45)
    repair_probability = rng.uniform(0.6, 0.9)
    replacement_cost = rng.uniform(5, 8)

    def list_outcomes(level, action):
        if action == 0:
            yield_probability = 0.95 - 0.18 * level
            wear_outcomes = [(wear_probability, 1), (1 - wear_probability, 0)]
            output_outcomes = [(yield_probability, 4), (1 - yield_probability, 0)]
            for (probability, wear), (output_probability, output) in product(
                wear_outcomes, output_outcomes
            ):
                next_level = min(failed_level, level + wear)
                yield probability * output_probability, next_level, (output, 0), False
        elif action == 1:
            yield repair_probability, max(0, level - 1), (1, -1), False
            yield 1 - repair_probability, level, (1, -2), False
        else:
            yield 0.8, 0, (1, -replacement_cost), False
            yield 0.2, 1, (0, -replacement_cost - 2), False

    return build_task(
        list_outcomes,
        states=range(failed_level + 1),
        action_count=3,
        start_distribution={0: 1.0},
        continuing=True,
    )


def make_gaussian_chain_task(seed):
    """Four bandits in sequence, each with five arms of similar quality and Gaussian rewards."""
    rng = random.Random(seed)
    stage_count = 4

    def list_outcomes(stage, _):
        angle = rng.uniform(0, math.pi / 2)
        radius = rng.uniform(1.6, 2)
        reward = (radius * math.cos(angle), radius * math.sin(angle))
        yield 1, (stage + 1) % stage_count, reward, stage == stage_count - 1

    return build_task(
        list_outcomes,
        states=range(stage_count),
        action_count=5,
        start_distribution={0: 1.0},
        reward_noise=1.0,
    )


def make_sparse_task(seed):
    """A random MDP with two outcomes per action, three start states and three objectives."""
    rng = random.Random(seed)
    states = range(6)

    def list_outcomes(state, action):
        first_probability = rng.uniform(0.2, 0.8)
        for probability in (first_probability, 1 - first_probability):
            reward = [rng.uniform(-1, 1) for _ in range(3)]
            # The actions favor different objectives, so that no objective's range is near 0.
            reward[(state + action) % 3] += 1.5
            yield probability, rng.choice(states), reward, rng.random() < 0.1

    return build_task(
        list_outcomes,
        states=states,
        action_count=2,
        start_distribution={0: 0.6, 1: 0.3, 2: 0.1},
        horizon=3,
    )


def make_routing_task(seed):
    """Routing with retries and no horizon. Objectives: negated time, negated cost.

    Faster links have a higher probability, of at most 4%, of a large loss.
    """
    rng = random.Random(seed)
    destination = 4

    def list_outcomes(node, link):
        target = min(destination, node + rng.choice([1, 1, 2]))
        duration = (6, 4, 2)[link] * rng.uniform(0.8, 1.2) * max(1, target - node)
        loss_probability = (0.004, 0.015, 0.03)[link] * rng.uniform(0.7, 1.3)
        retry_probability = rng.uniform(0.05, 0.2)
        toll = rng.uniform(0.5, 1) * (1 + link)
        success_probability = 1 - loss_probability - retry_probability
        yield success_probability, target, (-duration, -toll), target == destination
        yield loss_probability, target, (-duration - 3, -toll - 50), target == destination
        yield retry_probability, node, (-1, 0), False

    return build_task(
        list_outcomes, states=range(destination + 1), action_count=3, start_distribution={0: 1.0}
    )


def _compute_binomial_probability(success_count, trial_count, probability):
    return (
        math.comb(trial_count, success_count)
        * probability**success_count
        * (1 - probability) ** (trial_count - success_count)
    )


TASK_FACTORIES = {
    "small_inventory": make_small_inventory_task,
    "hazard_grid": make_hazard_grid_task,
    "queue": make_queue_task,
    "maintenance": make_maintenance_task,
    "gaussian_chain": make_gaussian_chain_task,
    "sparse": make_sparse_task,
    "routing": make_routing_task,
}
