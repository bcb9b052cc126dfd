"""What a user can read from a learner through public names, as JSON-compatible data."""

import json

import numpy as np
import pytest

import policygraph as pg

MAX_ROLLOUT_STEPS = 25
TABULAR_SETTINGS = ("tolerance", "schedule", "prune_against", "exploration", "epsilon")
DEEP_SETTINGS = ("exploration", "warm_up", "archive", "latent", "dynamics", "check_values")
DEEP_POLICY_ATTRIBUTES = ("target", "target_length", "runs", "measured", "source")


def convert_to_json(value):
    return json.loads(json.dumps(value, default=lambda array: np.asarray(array).tolist()))


def record_actions(policy, env, seed=1):
    observation, _ = env.reset(seed=seed)
    policy.reset()
    actions = []
    reward = None
    while len(actions) < (policy.horizon or MAX_ROLLOUT_STEPS):
        actions.append(policy.act(observation, reward))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        if terminated or truncated:
            break
    return actions


def summarize_policy(policy, env, attribute_names=()):
    return {
        "value": policy.value,
        "low": policy.interval.low,
        "high": policy.interval.high,
        "length": policy.length,
        "actions": record_actions(policy, env),
    } | {name: getattr(policy, name) for name in attribute_names}


def summarize_front(front, env, attribute_names=()):
    return {
        "meaning": front.meaning,
        "untried": front.untried,
        "tolerance": front.tolerance,
        "policies": [summarize_policy(policy, env, attribute_names) for policy in front],
    }


def summarize_graph(graph, attribute_names):
    """Count nodes and edges, and sum each numeric edge attribute over all edges."""
    return {"nodes": graph.number_of_nodes(), "edges": graph.number_of_edges()} | {
        name: np.sum([value for _, _, value in graph.edges(data=name)], axis=0)
        for name in attribute_names
    }


def summarize_learner(learner, env):
    summary = {
        "class": type(learner).__name__,
        "steps": learner.steps,
        "objectives": learner.objectives,
    }
    if isinstance(learner, pg.NonStationaryLearner | pg.StationaryLearner):
        summary["settings"] = {name: getattr(learner.settings, name) for name in TABULAR_SETTINGS}
        summary["task"] = [learner.continuing, learner.max_length, learner.gamma]
        summary["front"] = summarize_front(learner.front(), env)
        if learner.continuing and learner.max_length:
            summary["trajectory_front"] = summarize_front(learner.trajectory_front(), env)
        summary["model"] = summarize_graph(learner.model, ["count", "reward", "spread"])
    else:
        names = DEEP_POLICY_ATTRIBUTES
        if summary["class"] == "WAEPCN":
            names += ("latent_value", "reach")
        summary["settings"] = {name: getattr(learner.settings, name) for name in DEEP_SETTINGS}
        summary["front"] = summarize_front(learner.front(), env, names)
        summary["policies"] = [
            summarize_policy(policy, env, names) for policy in learner.policies()
        ]
    summary["graph"] = summarize_graph(learner.graph, ["value", "length", "probability"])
    return convert_to_json(summary)


def flatten_summary(value, prefix=""):
    """Map the path of each leaf, such as `/front/policies/0/length`, to its value."""
    if not isinstance(value, dict | list):
        return {prefix: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    leaves = {}
    for key, child in children:
        leaves |= flatten_summary(child, f"{prefix}/{key}")
    return leaves


def assert_summaries_equal(actual, expected, tolerance=1e-9):
    assert flatten_summary(actual) == {
        path: pytest.approx(leaf, rel=tolerance, abs=tolerance) if isinstance(leaf, float) else leaf
        for path, leaf in flatten_summary(expected).items()
    }


def read_expected_summary(path):
    return json.loads(path.with_suffix(".json").read_text())
