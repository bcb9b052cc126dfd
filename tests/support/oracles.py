"""Reference answers by brute force. Nothing here imports policygraph."""

import functools
import itertools

import mo_gymnasium as mo_gym
import networkx as nx
import numpy as np


def filter_nondominated(points):
    """Return the distinct non-dominated points in ascending order."""
    points = sorted({tuple(np.round(point, 6) + 0.0) for point in points}, reverse=True)
    front = np.zeros((0, len(points[0]) if points else 0))
    for point in points:
        if not (front >= np.array(point) - 2e-6).all(axis=1).any():
            front = np.vstack([front, point])
    return front[::-1]


def are_same_points(actual, expected, tolerance=1e-4):
    """Return whether two point sets have equal size and Hausdorff distance <= `tolerance`."""
    if len(actual) != len(expected) or not len(actual):
        return len(actual) == len(expected)
    distances = abs(np.asarray(actual)[:, None] - np.asarray(expected)[None]).max(axis=2)
    return bool(max(distances.min(axis=0).max(), distances.min(axis=1).max()) <= tolerance)


def sample_weights(objective_count, sample_count=40):
    """Return the unit vectors, followed by `sample_count` seeded points of the simplex."""
    rng = np.random.default_rng(0)
    samples = rng.dirichlet(np.ones(objective_count), sample_count)
    return np.vstack([np.eye(objective_count), samples])


def compute_episodic_front(mdp, start, horizon, gamma=1.0):
    """Return the front of expected returns over all deterministic history-dependent policies."""
    _, _, first_reward, _ = next(iter(mdp.values()))[0][0]
    objective_count = len(first_reward)
    zero = np.zeros((1, objective_count))

    def sum_weighted_sets(weighted_sets):
        sums = zero
        for probability, points in weighted_sets:
            all_sums = sums[:, None] + probability * points[None]
            sums = filter_nondominated(all_sums.reshape(-1, objective_count))
        return sums

    @functools.cache
    def compute_front(state, remaining_steps):
        if not remaining_steps:
            return zero
        points = []
        for outcomes in mdp[state].values():
            weighted_sets = []
            for probability, next_state, reward, terminated in outcomes:
                next_front = zero if terminated else compute_front(next_state, remaining_steps - 1)
                weighted_sets.append((probability, np.array(reward) + gamma * next_front))
            points.extend(sum_weighted_sets(weighted_sets))
        return filter_nondominated(points)

    distribution = start if isinstance(start, dict) else {start: 1.0}
    return sum_weighted_sets(
        (probability, compute_front(state, horizon)) for state, probability in distribution.items()
    )


def enumerate_simple_path_returns(mdp, state, visited_states=frozenset()):
    """Yield the return of each episode of a deterministic MDP that repeats no state."""
    visited_states = visited_states | {state}
    for ((_, next_state, reward, terminated),) in mdp[state].values():
        if terminated:
            yield np.array(reward, float)
        elif next_state not in visited_states:
            for suffix_return in enumerate_simple_path_returns(mdp, next_state, visited_states):
                yield reward + suffix_return


def enumerate_policy_tables(mdp):
    """Yield every deterministic stationary policy as `{state: action}`."""
    for actions in itertools.product(*mdp.values()):
        yield dict(zip(mdp, actions, strict=True))


def get_policy_table(policy, mdp):
    """Return a stationary policy as `{state: action}`, with action 0 in unreachable states."""
    actions = {state: action for state, (action,) in policy.actions().items()}
    return dict.fromkeys(mdp, 0) | actions


def build_markov_chain(mdp, policy_table, restart_state=None):
    """Return a policy's transition matrix and mean rewards.

    Termination leads to `restart_state`, or leaves the chain if that is None.
    """
    matrix = np.zeros((len(mdp), len(mdp)))
    rewards = []
    for state in mdp:
        outcomes = mdp[state][policy_table[state]]
        rewards.append(sum(outcome[0] * np.array(outcome[2], float) for outcome in outcomes))
        for probability, next_state, _, terminated in outcomes:
            if not terminated:
                matrix[state, next_state] += probability
            elif restart_state is not None:
                matrix[state, restart_state] += probability
    return matrix, np.array(rewards)


def enumerate_stationary_returns(mdp, start, horizon, gamma=1.0):
    """Yield each stationary policy's return. With no horizon and `gamma` 1, skip improper ones."""
    for policy_table in enumerate_policy_tables(mdp):
        matrix, rewards = build_markov_chain(mdp, policy_table)
        power = gamma * matrix
        if horizon:
            occupancy = sum(np.linalg.matrix_power(power, step) for step in range(horizon))
        else:
            occupancy = np.eye(len(mdp))
            for _ in range(20):
                occupancy = occupancy + power @ occupancy
                power = power @ power
            if power[start].sum() > 1e-9:
                continue
        yield occupancy[start] @ rewards


def compute_gain(mdp, policy_table, start):
    """Return a stationary policy's long-run reward per step. Termination restarts at `start`."""
    matrix, rewards = build_markov_chain(mdp, policy_table, restart_state=start)
    # The lazy chain is aperiodic and has the same limiting distribution.
    limit = (np.eye(len(mdp)) + matrix) / 2
    for _ in range(30):
        limit = limit @ limit
        limit /= limit.sum(axis=1, keepdims=True)
    return limit[start] @ rewards


def enumerate_cycle_gains(mdp, start):
    """Yield the mean reward of each reachable simple cycle. Termination restarts at `start`."""
    graph = nx.MultiDiGraph()
    for state in mdp:
        for ((_, next_state, reward, terminated),) in mdp[state].values():
            graph.add_edge(state, start if terminated else next_state, reward=reward)
    graph = graph.subgraph({start} | nx.descendants(graph, start))
    for cycle in nx.simple_cycles(nx.DiGraph(graph)):
        parallel_edges = [graph[u][v].values() for u, v in itertools.pairwise([*cycle, cycle[0]])]
        for edges in itertools.product(*parallel_edges):
            yield np.mean([edge["reward"] for edge in edges], axis=0)


def compute_trajectory_front(mdp, start, max_length):
    """Return rows (return, length) that are non-dominated in (min-shifted return, -length)."""
    reachable_states = {start}
    for _ in mdp:
        reachable_states |= {
            next_state
            for state in reachable_states
            for ((_, next_state, _, terminated),) in mdp[state].values()
            if not terminated
        }
    rewards = [outcome[2] for state in reachable_states for (outcome,) in mdp[state].values()]
    shift = np.min(rewards, axis=0).clip(max=0)
    points = []
    layer = {(start, (0,) * len(shift))}
    for length in range(1, max_length + 1):
        layer = {
            (start if terminated else next_state, tuple(np.add(prefix_return, reward)))
            for state, prefix_return in layer
            for ((_, next_state, reward, terminated),) in mdp[state].values()
        }
        points += [np.append(prefix_return - length * shift, -length) for _, prefix_return in layer]
    front = filter_nondominated(points)
    return np.column_stack([front[:, :-1] - front[:, -1:] * shift, -front[:, -1]])


def compute_true_value(policy, mdp):
    """Return a policy's exact return in `mdp`, by propagating probability along its edges."""
    successors_by_entry = {}
    for state, next_state, _, edge in policy.edges():
        successor = (next_state, edge["next_action"], edge["next_color"])
        successors = successors_by_entry.setdefault((state, edge["action"], edge["color"]), {})
        successors[next_state, edge["terminated"]] = (
            None if edge["next_color"] is None else successor
        )
    (initial_entry,) = policy.first_entries()
    value = 0.0
    occupancy = {initial_entry: 1.0}
    while sum(occupancy.values()) > 1e-10:
        next_occupancy = {}
        for entry, mass in occupancy.items():
            state, action, _ = entry
            for probability, next_state, reward, terminated in mdp[state][action]:
                value = value + mass * probability * np.array(reward)
                if terminated:
                    continue
                successor = successors_by_entry[entry][next_state, False]
                if successor is not None:
                    next_occupancy.setdefault(successor, 0)
                    next_occupancy[successor] += mass * probability
        occupancy = next_occupancy
    return value


def compute_four_room_front(max_steps):
    """Return four-room's front under a time limit by breadth-first search, and the state count.

    The return is a function of the state, and the agent can always idle against a wall.
    """
    env = mo_gym.make("four-room-v0").unwrapped
    layer = [()]
    returns = []
    visited_states = {tuple(env.reset()[0])}
    for _ in range(max_steps):
        next_layer = []
        for prefix, action in itertools.product(layer, range(4)):
            path = (*prefix, action)
            env.reset()
            steps = [env.step(path_action) for path_action in path]
            observation, _, terminated, _, _ = steps[-1]
            if tuple(observation) not in visited_states:
                visited_states.add(tuple(observation))
                returns.append(np.sum([step[1] for step in steps], axis=0))
                if not terminated:
                    next_layer.append(path)
        layer = next_layer
    return filter_nondominated(returns), len(visited_states)
