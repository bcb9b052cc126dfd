"""`check_learner` accepts a correct learner, and names the rule that a faulty one breaks."""

import contextlib
import copy
import random

import gymnasium as gym
import numpy as np
import pytest

import policygraph as pg
from policygraph.testing import RULE_NAMES, ContractError, check_learner
from tests.support.documented_learner import WeightedLearner
from tests.support.processes import REPOSITORY_ROOT, run_python


class EagerLearner(WeightedLearner):
    def __init__(self, env, **arguments):
        super().__init__(env, **arguments)
        if env is not None:
            env.reset()
            env.step(0)


class OverspendingLearner(WeightedLearner):
    def run_steps(self, env, steps):
        super().run_steps(env, steps + 1)


class NonResettingLearner(WeightedLearner):
    def begin_training(self, env, steps):
        pass


class ShallowLearner(WeightedLearner):
    def __init__(self, env, **arguments):
        super().__init__(env, **arguments | {"depth": 2})


class RepeatingLearner(WeightedLearner):
    def front(self):
        front = super().front()
        return pg.Front([*front, *front], self.objectives)


class OverpromisingLearner(WeightedLearner):
    def front(self):
        policies = [policy.with_value(policy.value + 0.5) for policy in super().front()]
        return pg.Front(policies, self.objectives)


class OptimisticLearner(WeightedLearner):
    """Keeps only the best reward of each state and action."""

    def run_steps(self, env, steps):
        super().run_steps(env, steps)
        best_keys = {key[:2]: key for key in sorted(self.counts)}
        self.counts = type(self.counts)(best_keys.values())


class EmptyGraphLearner(WeightedLearner):
    graph = property(lambda self: pg.PolicyGraph(objectives=self.rewards.objectives or None))

    def front(self):
        graph = WeightedLearner.graph.fget(self)
        return graph.front(self.start) if self.start in graph else pg.Front([], ())


class UnlinkedFrontLearner(WeightedLearner):
    """Its graph lacks `read_front`, and has a state other than the start that no edge enters."""

    @property
    def graph(self):
        graph = super().graph
        graph.read_front = None
        if self.counts and "unreachable" not in graph:
            graph.extend("unreachable", 0, [pg.Outcome("end", (0, 0), terminated=True)])
        return graph


class MutatingLearner(WeightedLearner):
    previous_front = ()

    def front(self):
        for policy in self.previous_front:
            policy.value = policy.value - 1
        self.previous_front = super().front()
        return self.previous_front


class UnseededLearner(WeightedLearner):
    def __init__(self, env, *, seed=None, **arguments):
        super().__init__(env, **arguments)


class GlobalStateLearner(WeightedLearner):
    def begin_training(self, env, steps):
        super().begin_training(env, steps)
        random.random()


class UninterruptibleLearner(WeightedLearner):
    is_interrupted = property(lambda self: False, lambda self, value: None)


class ErrorSwallowingLearner(WeightedLearner):
    def run_steps(self, env, steps):
        with contextlib.suppress(Exception):
            super().run_steps(env, steps)


class ForgetfulLearner(WeightedLearner):
    def run_steps(self, env, steps):
        try:
            super().run_steps(env, steps)
        except Exception:
            self.counts.clear()
            raise


class RewardRepairingLearner(WeightedLearner):
    def run_steps(self, env, steps):
        repaired_env = gym.wrappers.TransformReward(env, lambda reward: np.nan_to_num(reward[:2]))
        super().run_steps(repaired_env, steps)


class AliasingLearner(WeightedLearner):
    """Keeps the environment's reward arrays, and reads them after the last step."""

    def run_steps(self, env, steps):
        rewards = []

        def record_index(reward):
            rewards.append(reward)
            return [len(rewards) - 1, 0]

        super().run_steps(gym.wrappers.TransformReward(env, record_index), steps)
        keys = [(*key[:3], tuple(rewards[int(key[3][0])]), key[4]) for key in self.counts]
        self.counts = type(self.counts)(keys)


class MaskIgnoringLearner(WeightedLearner):
    info = property(lambda self: {}, lambda self, value: None)


class LossySavingLearner(WeightedLearner):
    def state_dict(self):
        checkpoint = copy.deepcopy(super().state_dict())
        checkpoint.documents["weighted"]["depth"] = 1
        return checkpoint


FAULTY_LEARNERS = [
    ("initial_state", EagerLearner, "env.step calls"),
    ("step_budget", OverspendingLearner, r"learn\(3\) took 4"),
    ("episode_boundaries", NonResettingLearner, "before reset"),
    ("complete_front", ShallowLearner, r"no policy returns \(8"),
    ("nondominated_front", RepeatingLearner, "repeated"),
    ("exact_values", OverpromisingLearner, r"expected \[\[1\.5"),
    ("expected_values", OptimisticLearner, r"values are \[\[10"),
    ("graph", EmptyGraphLearner, "lacks an edge"),
    ("graph", UnlinkedFrontLearner, "read_front"),
    ("immutable_policies", MutatingLearner, "earlier policies"),
    ("seed", UnseededLearner, "differ"),
    ("seed", GlobalStateLearner, "global generator"),
    ("interrupt", UninterruptibleLearner, "took 300 steps"),
    ("environment_errors", ErrorSwallowingLearner, "must raise"),
    ("environment_errors", ForgetfulLearner, "front after"),
    ("invalid_rewards", RewardRepairingLearner, "must raise InputError"),
    ("reused_arrays", AliasingLearner, "reuses"),
    ("action_masks", MaskIgnoringLearner, "is masked"),
    ("save_and_load", LossySavingLearner, "loaded front"),
]


@pytest.mark.parametrize(("rule_name", "learner_class", "pattern"), FAULTY_LEARNERS)
def test_faulty_learner_breaks_its_rule(rule_name, learner_class, pattern):
    other_rules = set(RULE_NAMES) - {rule_name}
    with pytest.raises(ContractError, match=f"- {rule_name}: .*{pattern}"):
        check_learner(learner_class, skip=other_rules)


def test_every_rule_has_a_faulty_learner_and_a_row_in_the_docs():
    assert {rule_name for rule_name, _, _ in FAULTY_LEARNERS} == set(RULE_NAMES)
    page = (REPOSITORY_ROOT / "docs" / "extending.md").read_text()
    assert [name for name in RULE_NAMES if f"| `{name}` | " not in page] == []


def test_only_broken_rules_are_reported():
    with pytest.raises(AssertionError) as raised:
        check_learner(MaskIgnoringLearner)
    assert list(raised.value.failures) == ["action_masks"]


@pytest.mark.parametrize(
    "factory",
    [
        lambda env: pg.StationaryLearner(env),
        lambda env, seed: pg.StationaryLearner(env, seed=seed, gamma=0.9),
        lambda env, **arguments: pg.StationaryLearner(env, seed=1, **arguments),
    ],
)
def test_factory_forms(factory):
    check_learner(factory)


def test_invalid_arguments():
    with pytest.raises(pg.InputError, match="unknown rule 'speed'"):
        check_learner(WeightedLearner, skip=["speed"])
    with pytest.raises(ContractError, match=r"must return a pg\.Learner"):
        check_learner(lambda env: env)


def test_suite_runs_without_pytest_and_torch():
    script = """
        import sys
        sys.modules["pytest"] = sys.modules["torch"] = None
        import policygraph as pg
        from policygraph.testing import check_learner

        check_learner(pg.NonStationaryLearner)
        print("passed")
    """
    assert run_python(script).strip() == "passed"
