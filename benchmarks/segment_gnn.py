"""`SegmentGNN`: accuracy on graphs larger than its training graphs, and connection proposals."""

import itertools
import time
from collections import defaultdict
from typing import NamedTuple

import gymnasium as gym
import mo_gymnasium as mo_gym
import networkx as nx
import numpy as np
from scipy.spatial import KDTree

import policygraph as pg
from benchmarks.measurement import compute_hypervolume, measure_cpu_time
from benchmarks.reporting import print_table, run_sections
from policygraph.learners.deep import SegmentGNN
from tests.support.mdps import make_random_continuing_mdp
from tests.support.segment_graphs import (
    GRAPH_KINDS,
    build_entry_digraph,
    make_segment_graph,
    measure_accuracy,
)

TRAINING_SEGMENT_COUNT = 20
SEEDS = range(3)
GAMMA = 0.99
NEIGHBOR_COUNT = 8
# Four objectives give a large front, and so far more candidates than there is time to run.
PROPOSAL_ENV_ID = "mo-reacher-v5"
REFERENCE_POINT = (-50,) * 4
TRAINING_STEPS = 10_000
SEGMENT_LENGTH = 2
PROPOSAL_SECONDS = 2.0
PROPOSAL_METHODS = ("nearest", "nearest and exact", "GNN")


class FixedStart(gym.Wrapper):
    """Starts each episode in the same state, so that one episode measures a policy exactly."""

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=0, options=options)


class SegmentStart(NamedTuple):
    """The first step of a segment in a policy's typical episode."""

    key: tuple
    policy: pg.Policy
    step: int
    prefix_return: np.ndarray
    exact_return: np.ndarray


def make_learner_graph(seed, outcome_count):
    """Return a stationary learner's graph of a random continuing MDP."""
    mdp = make_random_continuing_mdp(seed, 40, action_count=3, outcome_count=outcome_count)
    learner = pg.StationaryLearner.from_table(mdp, 0, continuing=True)
    learner.front()
    return learner.graph


def compute_max_length(graphs):
    digraphs = map(build_entry_digraph, graphs)
    return max(max(nx.get_node_attributes(digraph, "length").values()) for digraph in digraphs)


def make_training_graphs():
    return [
        make_segment_graph(seed, TRAINING_SEGMENT_COUNT, GRAPH_KINDS[seed % len(GRAPH_KINDS)])
        for seed in range(30)
    ]


def benchmark_accuracy():
    training_graphs = make_training_graphs()
    test_sets = {
        f"{kind}, {factor}x": [
            make_segment_graph(seed, factor * TRAINING_SEGMENT_COUNT, kind)
            for seed in range(100, 110)
        ]
        for factor in (1, 4)
        for kind in GRAPH_KINDS
    }
    for label, outcome_count in ("deterministic", 1), ("stochastic", 2):
        graphs = [make_learner_graph(seed, outcome_count) for seed in range(3)]
        test_sets[f"learner, {label}"] = graphs
    results = defaultdict(list)
    fit_times = []
    for seed in SEEDS:
        seconds, model = measure_cpu_time(SegmentGNN(seed=seed).fit, training_graphs)
        fit_times.append(seconds)
        for label, graphs in test_sets.items():
            results[label].append(measure_accuracy(model, graphs))
    rows = []
    for label, graphs in test_sets.items():
        row = {
            "graphs": label,
            "segments": np.mean([len(graph.segments() + graph.cycles()) for graph in graphs]),
            "max length": compute_max_length(graphs),
        }
        for name in results[label][0]:
            select_worst = min if name in ("predicted", "cycles found") else max
            row[name] = select_worst(result[name] for result in results[label])
        rows.append(row)
    title = f"The worst of {len(SEEDS)} seeds; fit takes {np.mean(fit_times):.1f} CPU s"
    print_table(title, rows)


def list_segment_starts(front):
    starts = []
    for policy in front:
        prefix_return = np.zeros(len(policy.value))
        segments = itertools.groupby(enumerate(policy.edges()), lambda item: item[1][3]["color"])
        for _, steps in segments:
            for offset, (step, (state, _, _, attributes)) in enumerate(steps):
                if offset % SEGMENT_LENGTH == 0:
                    key = state, attributes["action"], attributes["color"]
                    value = np.array(attributes["value"])
                    starts.append(SegmentStart(key, policy, step, prefix_return, value))
                prefix_return = prefix_return + GAMMA**step * np.array(attributes["reward"])
    return starts


def propose_connections(method, learner, model):
    """Return distinct (first policy, switch step, second policy), the best first.

    The candidates are the nearest segment starts of other policies. `nearest` orders them by
    distance, and the other methods by how far the predicted return lies beyond the front.
    """
    front = learner.front()
    starts = list_segment_starts(front)
    states = np.array([start.key[0] for start in starts], float)
    states /= np.maximum(states.std(axis=0), 1e-9)
    distances, neighbors = KDTree(states).query(states, min(NEIGHBOR_COUNT + 1, len(states)))
    candidates = [
        (distance, source, starts[index])
        for source, row_distances, indices in zip(starts, distances, neighbors, strict=True)
        for distance, index in zip(row_distances, indices, strict=True)
        if source.step and source.policy is not starts[index].policy
    ]
    return_by_key = {start.key: start.exact_return for start in starts}
    if method == "GNN":
        prediction = model.predict(learner.graph, [], max_segment_length=SEGMENT_LENGTH)
        return_by_key = dict(zip(prediction.keys, prediction.returns, strict=True))
    value_range = np.maximum(np.ptp(front.values, axis=0), 1e-9)

    def compute_cost(candidate):
        distance, source, target = candidate
        if method == "nearest":
            return distance
        value = source.prefix_return + GAMMA**source.step * return_by_key[target.key]
        return -((value - front.values) / value_range).max(axis=1).min()

    candidates.sort(key=compute_cost)
    switches = ((source.policy, source.step, target.policy) for _, source, target in candidates)
    return list(dict.fromkeys(switches))


def run_switching_episode(env, first_policy, switch_step, second_policy):
    observation, _ = env.reset()
    controllers = first_policy.start_episode(), second_policy.start_episode()
    episode_return = 0
    for step in itertools.count():
        action = controllers[step >= switch_step].act(observation)
        observation, reward, terminated, truncated, _ = env.step(action)
        episode_return = episode_return + GAMMA**step * reward.astype(float)
        if terminated or truncated:
            break
    return episode_return


def compare_methods(model, seed):
    env = FixedStart(mo_gym.make(PROPOSAL_ENV_ID))
    learner = pg.ColorActorCritic(env, stationary=True, gamma=GAMMA, seed=seed)
    front = learner.learn(TRAINING_STEPS).front()
    learner.graph.number_of_edges()  # Builds the entries outside every method's time.
    front_returns = [run_switching_episode(env, policy, 0, policy) for policy in front]
    initial_hypervolume = compute_hypervolume(front_returns, REFERENCE_POINT)
    row = {"seed": seed, "policies": len(front), "hypervolume": initial_hypervolume}
    for method in PROPOSAL_METHODS:
        deadline = time.process_time() + PROPOSAL_SECONDS
        switches = propose_connections(method, learner, model)
        returns = []
        for switch in switches:
            if time.process_time() >= deadline:
                break
            returns.append(run_switching_episode(env, *switch))
        hypervolume = compute_hypervolume(front_returns + returns, REFERENCE_POINT)
        row["candidates"] = len(switches)
        row[f"{method}: gain %"] = 100 * (hypervolume / initial_hypervolume - 1)
        row[f"{method}: episodes"] = len(returns)
    return row


def benchmark_proposals():
    """Each method proposes and runs connections for equal CPU time. Fitting the GNN is free."""
    model = SegmentGNN(seed=0).fit(make_training_graphs())
    rows = [compare_methods(model, seed) for seed in SEEDS]
    print_table(f"Hypervolume gained by the proposed connections on {PROPOSAL_ENV_ID}", rows)


SECTIONS = [benchmark_accuracy, benchmark_proposals]

if __name__ == "__main__":
    run_sections(SECTIONS)
