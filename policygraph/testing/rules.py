"""The rules of the learner contract. Each function raises if the learner breaks its rule."""

import contextlib
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from policygraph.engine.front import Front
from policygraph.errors import InputError
from policygraph.graphs.database.record import read_policies
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.base import Learner
from policygraph.pareto.dominance import find_nondominated
from policygraph.testing.environments import (
    BufferReusingEnv,
    LotteryEnv,
    MaskedTreasureEnv,
    TreasureEnv,
)
from policygraph.testing.fixture import (
    LearnerFixture,
    RuleViolationError,
    get_values,
    require,
    require_equal,
    run_episodes,
)

_SHORT_BUDGET = 30


class _SimulatedError(Exception):
    """Raised inside an environment's `step`."""


def check_initial_state(fixture: LearnerFixture) -> None:
    """A new learner has taken no step, has an empty front and graph, and can be saved."""
    env = TreasureEnv()
    learner = fixture.create(env)
    require(learner.env is env, "learner.env is not the env that the factory was given.")
    require_equal([learner.steps, env.step_count], [0, 0], "steps and env.step calls at first")
    front = learner.front()
    require(isinstance(front, Front), f"front() must return a pg.Front, got {front!r}.")
    require(not front, "front() must be empty before the first step.")
    require(isinstance(learner.graph, PolicyGraph), "graph must be a pg.PolicyGraph.")
    require(not learner.graph.number_of_edges(), "graph must have no edges before the first step.")
    learner.save(fixture.path)
    loaded = fixture.load(type(learner), TreasureEnv()).learn(_SHORT_BUDGET, progress=False)
    require(loaded.steps, "A learner that was saved before its first step does not learn.")


def check_step_budget(fixture: LearnerFixture) -> None:
    """`steps` counts each call of `env.step`, and `run_steps` stays within its budget."""
    env = TreasureEnv()
    learner = fixture.create(env)
    for budget in (3, 0, 1, _SHORT_BUDGET):
        initial_count = env.step_count
        learner.learn(budget, progress=False)
        step_count = env.step_count - initial_count
        require(step_count <= budget, f"learn({budget}) took {step_count} steps.")
        require_equal(learner.steps, env.step_count, "learner.steps, which counts env.step calls")
    require(learner.steps, "learn() took no step.")


def check_episode_boundaries(fixture: LearnerFixture) -> None:
    """Each call of `learn` starts with a reset, as does each step after a termination."""
    env = TreasureEnv()
    learner = fixture.create(env)
    for _ in range(_SHORT_BUDGET):
        learner.learn(1, progress=False)
        env.needs_reset = True  # The user may step the environment between two calls.


def check_complete_front(fixture: LearnerFixture) -> None:
    """The learner finds each vertex of a small convex front."""
    returns = run_episodes(fixture.shared_learner.front())
    gamma = next((policy.gamma for policy in fixture.shared_learner.front()), 1.0)
    for treasure, time in TreasureEnv.FRONT:
        discounted_treasure = treasure * gamma ** (-time - 1)
        # Discounting may make the longest route worthless.
        is_required = gamma == 1 or time > -3
        is_found = any(np.isclose(discounted_treasure, value[0]) for value in returns)
        require(
            is_found or not is_required,
            f"After {fixture.steps} steps no policy returns {(treasure, time)}; the returns are "
            f"{returns}. If the learner needs more steps, pass steps=.",
        )


def check_nondominated_front(fixture: LearnerFixture) -> None:
    """No value of the front is dominated by another, or repeats one."""
    values = fixture.shared_learner.front().values
    is_valid = len(np.unique(values[find_nondominated(values)], axis=0)) == len(values)
    require(is_valid, f"The front has a dominated or repeated value: {values.tolist()}.")


def check_exact_values(fixture: LearnerFixture) -> None:
    """On a deterministic task, each policy returns its value, in every episode."""
    front = fixture.shared_learner.front()
    for _ in range(2):
        require_equal(run_episodes(front), get_values(front), "The returns of the policies")


def check_expected_values(fixture: LearnerFixture) -> None:
    """On a stochastic task, a value estimates the expected return, not the best one observed."""
    front = fixture.create(LotteryEnv()).learn(5 * fixture.steps, progress=False).front()
    require(front, "The front of a stochastic task is empty.")
    # Four standard errors of a mean of 100 episodes.
    is_accurate = (abs(front.values[:, 0] - LotteryEnv.MEAN_TREASURE) <= 2).all()
    require(
        is_accurate,
        f"The treasure is 0 or 10 with mean 5, but the values are {get_values(front)}.",
    )


def check_graph(fixture: LearnerFixture) -> None:
    """The graph is valid, and its edges and `Policy` nodes include the front's policies."""
    learner = fixture.shared_learner
    front = learner.front()
    learner.graph.validate()
    for policy in front:
        edges = policy.edges()
        has_edges = edges and all(learner.graph.has_edge(*edge[:3]) for edge in edges)
        require(has_edges, f"learner.graph lacks an edge of {policy!r}.")
    query_values = [policy.value.tolist() for policy in read_policies(learner.graph)]
    require(
        query_values == front.values.tolist(),
        f"The Policy nodes of learner.graph.query have the values {query_values}, but the front "
        f"has {front.values.tolist()}. Set graph.read_front = self.front.",
    )


def check_immutable_policies(fixture: LearnerFixture) -> None:
    """Further learning changes neither the value nor the actions of a policy."""
    env = TreasureEnv()
    learner = fixture.train(env)
    front = learner.front()
    values = get_values(front)
    returns = run_episodes(front)
    env.transform_reward = lambda reward: reward * (-1, 1)
    learner.learn(fixture.steps, progress=False).front()
    require_equal(get_values(front), values, "The values of earlier policies after learning")
    require_equal(run_episodes(front), returns, "The returns of earlier policies after learning")


def check_seed(fixture: LearnerFixture) -> None:
    """The seed determines the result, and the global random generators are not used."""
    if not fixture.accepts_seed:
        return

    def record_rewards(seed: Any) -> list[float]:
        env = LotteryEnv()
        rewards: list[float] = []

        def record_reward(reward: Any) -> Any:
            rewards.append(reward[0])
            return reward

        env.transform_reward = record_reward
        learner = fixture.create(env, seed).learn(2 * _SHORT_BUDGET, progress=False)
        return rewards + learner.front().values.ravel().tolist()

    global_state = _get_global_random_state()
    is_repeatable = record_rewards(1) == record_rewards(np.int64(1))
    require(
        is_repeatable,
        "Two runs with seed 1 differ. Seed the learner's generator and the first env.reset.",
    )
    require(
        _get_global_random_state() == global_state,
        "The learner used the global generator of random or numpy.random. Give it its own.",
    )


def check_interrupt(fixture: LearnerFixture) -> None:
    """`run_steps` returns soon after Ctrl-C sets `is_interrupted`."""
    env = TreasureEnv()
    learner = fixture.create(env)

    def interrupt(reward: Any) -> Any:
        learner.is_interrupted = True
        return reward

    env.transform_reward = interrupt
    with contextlib.suppress(KeyboardInterrupt):
        learner.learn(10 * _SHORT_BUDGET, progress=False)
    require(
        env.step_count <= _SHORT_BUDGET,
        f"run_steps took {env.step_count} steps although is_interrupted was set in the first.",
    )


def check_environment_errors(fixture: LearnerFixture) -> None:
    """An exception in `env.step` reaches the caller, and nothing that was learned is lost."""

    def raise_error(reward: Any) -> Any:
        raise _SimulatedError

    env = TreasureEnv()
    learner = fixture.train(env)
    _check_recovery(fixture, learner, env, raise_error, _SimulatedError, "env.step raises")


def check_invalid_rewards(fixture: LearnerFixture) -> None:
    """A reward that is not finite or has another length raises `InputError`, and is not learned."""
    env = TreasureEnv()
    learner = fixture.train(env)
    for reward in ([np.nan, 0.0], [np.inf, -np.inf], [1.0, 2.0, 3.0], None):

        def replace_reward(_: Any, reward: list[float] | None = reward) -> Any:
            return reward and np.array(reward)

        _check_recovery(fixture, learner, env, replace_reward, InputError, f"a reward is {reward}")


def check_reused_arrays(fixture: LearnerFixture) -> None:
    """The learner copies observations and rewards, which an environment may overwrite."""
    front = fixture.train(BufferReusingEnv()).front()
    require(front, "The front is empty if the environment reuses its arrays.")
    description = "The returns if the environment reuses its observation and reward arrays"
    require_equal(run_episodes(front, BufferReusingEnv), get_values(front), description)


def check_action_masks(fixture: LearnerFixture) -> None:
    """Neither the learner nor its policies take an action that `info["action_mask"]` forbids."""
    front = fixture.train(MaskedTreasureEnv()).front()
    require(front, "The front of a task with action masks is empty.")
    require_equal(run_episodes(front, MaskedTreasureEnv), get_values(front), "The masked returns")


def check_save_and_load(fixture: LearnerFixture) -> None:
    """A loaded learner has the same class, steps and policies, and resumes from them."""
    learner = fixture.shared_learner
    values = get_values(learner.front())
    returns = run_episodes(learner.front())
    learner.save(fixture.path)
    require_equal(get_values(learner.front()), values, "The front after save")
    loaded = fixture.load(type(learner))
    require(type(loaded) is type(learner), f"The file loads as a {type(loaded).__name__}.")
    require(loaded.objectives == learner.objectives, f"It has the objectives {loaded.objectives}.")
    require_equal(get_values(loaded.front()), values, "The loaded front")
    require_equal(run_episodes(loaded.front()), returns, "The returns of the loaded policies")
    env = TreasureEnv()
    resumed = fixture.load(type(learner), env).learn(2, progress=False)
    require_equal(resumed.steps, learner.steps + env.step_count, "steps after resuming")
    require_equal(get_values(resumed.front()), values, "The front after resuming")


def _check_recovery(
    fixture: LearnerFixture,
    learner: Learner,
    env: TreasureEnv,
    transform_reward: Callable[[Any], Any],
    error_class: type[Exception],
    cause: str,
) -> None:
    values = get_values(learner.front())
    original_transform = env.transform_reward
    env.transform_reward = transform_reward
    try:
        learner.learn(_SHORT_BUDGET, progress=False, checkpoint=fixture.path)
    except error_class:
        env.transform_reward = original_transform
    else:
        raise RuleViolationError(f"learn() must raise {error_class.__name__} if {cause}.")
    require_equal(get_values(learner.front()), values, f"The front after {cause}")
    loaded = fixture.load(type(learner))
    require_equal(get_values(loaded.front()), values, f"The checkpoint's front after {cause}")
    learner.learn(_SHORT_BUDGET, progress=False)
    require_equal(get_values(learner.front()), values, f"The resumed front after {cause}")


def _get_global_random_state() -> str:
    numpy_state: Any = np.random.get_state()  # noqa: NPY002
    return repr((random.getstate(), numpy_state[1].tolist(), numpy_state[2]))


RULES: dict[str, Callable[[LearnerFixture], None]] = {
    "initial_state": check_initial_state,
    "step_budget": check_step_budget,
    "episode_boundaries": check_episode_boundaries,
    "complete_front": check_complete_front,
    "nondominated_front": check_nondominated_front,
    "exact_values": check_exact_values,
    "expected_values": check_expected_values,
    "graph": check_graph,
    "immutable_policies": check_immutable_policies,
    "seed": check_seed,
    "interrupt": check_interrupt,
    "environment_errors": check_environment_errors,
    "invalid_rewards": check_invalid_rewards,
    "reused_arrays": check_reused_arrays,
    "action_masks": check_action_masks,
    "save_and_load": check_save_and_load,
}
