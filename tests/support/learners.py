"""Trained tabular learners for each kind of task."""

from typing import NamedTuple

import policygraph as pg

TABULAR_LEARNERS = [pg.NonStationaryLearner, pg.StationaryLearner]


class TaskCase(NamedTuple):
    env_id: str
    env_kwargs: dict
    learner_kwargs: dict


_MACHINE = "policygraph/Machine-v0"
_WHIRLPOOL = "policygraph/Whirlpool-v0"
TASK_CASES = {
    "episodic": TaskCase("deep-sea-treasure-v0", {}, {}),
    "discounted": TaskCase("deep-sea-treasure-v0", {}, {"gamma": 0.9}),
    "truncated": TaskCase(_MACHINE, {}, {"max_length": 5}),
    "stochastic": TaskCase(_WHIRLPOOL, {"odds": 0.8}, {}),
    "stochastic_truncated": TaskCase(_MACHINE, {"mishap": 0.3}, {"max_length": 4}),
    "continuing": TaskCase(_MACHINE, {}, {"continuing": True, "max_length": 4}),
    "restarting": TaskCase(_WHIRLPOOL, {"odds": 0.8}, {"continuing": True}),
    "stochastic_continuing": TaskCase(
        _MACHINE, {"mishap": 0.3}, {"continuing": True, "max_length": 3}
    ),
    "aggregated": TaskCase(_WHIRLPOOL, {"noise": 0.05}, {}),
    "paper": TaskCase(
        _MACHINE, {}, {"continuing": True, "max_length": 4, "settings": pg.Settings.paper()}
    ),
}


def make_case_env(case_name):
    case = TASK_CASES[case_name]
    return pg.envs.make(case.env_id, **case.env_kwargs)


def train_learner(learner_class, case_name, step_count=1500):
    learner_kwargs = TASK_CASES[case_name].learner_kwargs
    return learner_class(make_case_env(case_name), seed=0, **learner_kwargs).learn(step_count)


def get_fronts(learner):
    """Return the learner's front, followed by its trajectory front if it has one."""
    if learner.continuing and learner.max_length:
        return [learner.front(), learner.trajectory_front()]
    return [learner.front()]


def summarize_behavior(learner, case_name):
    """Return the learner's values, intervals, seeded actions and edges as JSON-compatible data."""
    env = make_case_env(case_name)
    policy_summaries = []
    for policy in [policy for front in get_fronts(learner) for policy in front]:
        observation, _ = env.reset(seed=1)
        policy.reset()
        actions = []
        reward = None
        while len(actions) < (policy.horizon or 25):
            actions.append(policy.act(observation, reward))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            if terminated or truncated:
                break
        lower_bound = policy.interval.low.round(9).tolist()
        policy_summaries.append([policy.value.tolist(), lower_bound, actions])
    graphs = [
        repr(list(graph.edges(keys=True, data=True))) for graph in (learner.graph, learner.model)
    ]
    return {"policies": policy_summaries, "graphs": graphs, "steps": learner.steps}
