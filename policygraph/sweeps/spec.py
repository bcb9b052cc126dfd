"""The specification of a sweep and of each of its runs, validated before any run starts."""

import contextlib
import copy
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from policygraph.engine.policies.base import Policy
from policygraph.envs.making import make
from policygraph.envs.spaces import Env
from policygraph.errors import InputError
from policygraph.learners.base import Learner
from policygraph.learners.options import create_learner
from policygraph.learners.registry import get_learner_class, resolve_learner_name
from policygraph.utils.arrays import FloatArray
from policygraph.utils.validation import require_integer, require_points

type Options = Mapping[str, Any]
type LearnerReference = str | type[Learner]
type Metric = Callable[[Any], float]

_FRONT_METHODS = ("front", "trajectory_front", "policies")
# Options that the sweep reads itself, rather than passing them to the learner.
_SWEEP_OPTIONS = ("learner", "front", "evaluate")


@dataclass(frozen=True)
class Environment:
    """An environment of a sweep, and the references of its metrics.

    Attributes:
        id: As for `pg.envs.make`: a registered id, `module:EnvId` or `module:Class`.
        arguments: Keyword arguments of the environment.
        ref: The reference point of the hypervolume. By default, a tenth of the range below the
            minimum value in the sweep.
        reference_front: The reference of distances and utility losses, of shape (points,
            objectives). By default, the non-dominated realized values of all runs.
    """

    id: str
    arguments: Options = field(default_factory=dict)
    ref: Any = None
    reference_front: Any = None

    def get_references(
        self, objective_count: int | None
    ) -> tuple[FloatArray | None, FloatArray | None]:
        """Return `ref` and `reference_front` as validated arrays, or None where not given."""
        point = front = None
        if self.ref is not None:
            point = require_points("ref", self.ref, 1, objective_count)
        if self.reference_front is not None:
            front = require_points("reference_front", self.reference_front, 2, objective_count)
        return point, front


@dataclass(frozen=True, kw_only=True)
class EvaluationSchedule:
    """The length of each run, and when and how it is measured. See `sweep` for the fields."""

    steps: int
    every: int
    evaluate: Literal["always", "last", "never"] = "always"
    episodes: int | None = None
    run_length: int | None = None
    most_evaluated: int | None = None

    def __post_init__(self) -> None:
        if str(self.evaluate) not in ("always", "last", "never"):
            raise InputError(f"evaluate is {self.evaluate!r}; choose always, last or never.")
        for name in ("steps", "every", "episodes", "run_length", "most_evaluated"):
            value = getattr(self, name)
            if value is not None or name in ("steps", "every"):
                object.__setattr__(self, name, require_integer(name, value, minimum=1))


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """One learner on one environment with one seed.

    Attributes:
        index: Its position among the runs of the sweep.
        labels: Its `env`, `learner`, `settings` and `seed` in the tables.
        learner_class: The class itself, since a worker may lack its registration.
        returns_checkpoint: Whether the final learner is sent back, for a database.
    """

    index: int
    labels: dict[str, Any]
    environment: Environment
    learner_class: type[Learner]
    options: Options
    schedule: EvaluationSchedule
    metrics: Mapping[str, Metric]
    returns_checkpoint: bool = False

    @property
    def seed(self) -> int:
        return int(self.labels["seed"])

    def make_env(self) -> Env:
        """Make the environment from a copy of its arguments, which it may modify."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*precision lowered")
            return make(self.environment.id, **copy.deepcopy(dict(self.environment.arguments)))

    def make_learner(self, env: Env) -> Learner:
        options = {key: value for key, value in self.options.items() if key not in _SWEEP_OPTIONS}
        return create_learner(self.learner_class, env, options, seed=self.seed)

    def get_policies(self, learner: Learner) -> Sequence[Policy]:
        """Return the policies that the option `front` selects for scoring."""
        method_name = self.options.get("front", "front")
        available_names = [name for name in _FRONT_METHODS if hasattr(learner, name)]
        if method_name not in available_names:
            raise InputError(
                f"front is {method_name!r}; this learner has {' and '.join(available_names)}."
            )
        policies: Sequence[Policy] = getattr(learner, method_name)()
        return policies

    def validate(self) -> None:
        """Construct the environment and the learner, so that a mistake raises before any run."""
        # An environment that exits is a failure of its own runs, not of the sweep.
        with contextlib.suppress(SystemExit), contextlib.closing(self.make_env()) as env:
            try:
                learner = self.make_learner(env)
                self.get_policies(learner)
            except InputError as error:
                raise InputError(f"Cannot run {describe_run(self.labels)}. {error}") from error
            reward_shape = getattr(getattr(env.unwrapped, "reward_space", None), "shape", None)
            declared_count = reward_shape[0] if reward_shape else None
            self.environment.get_references(len(learner.objectives) or declared_count)


@dataclass(frozen=True, kw_only=True)
class SweepSpec:
    """The environments, learners and settings of a sweep by label, and what all runs share."""

    envs: dict[str, Environment]
    learners: dict[str, Options]
    settings: dict[str, Options]
    seeds: list[int]
    schedule: EvaluationSchedule
    metrics: Mapping[str, Metric]

    @classmethod
    def from_arguments(
        cls,
        *,
        envs: Any,
        learners: Any,
        settings: Any,
        seeds: int | Iterable[int],
        schedule: EvaluationSchedule,
        metrics: Mapping[str, Metric],
    ) -> Self:
        """Normalize the forms that `sweep` accepts."""
        return cls(
            envs=_label_items("envs", envs, _parse_environment, lambda env: env.id),
            learners=_label_items("learners", learners, _parse_learner, lambda row: row["learner"]),
            settings=_parse_settings(settings),
            seeds=_parse_seeds(seeds),
            schedule=schedule,
            metrics=metrics,
        )

    def build_runs(self) -> list[RunSpec]:
        """Return a run for each combination and seed, after validating each combination."""
        runs: list[RunSpec] = []
        for env, learner, settings in itertools.product(self.envs, self.learners, self.settings):
            options = {**self.learners[learner], **self.settings[settings]}
            learner_class = get_learner_class(resolve_learner_name(options["learner"]))
            evaluate = options.get("evaluate", self.schedule.evaluate)
            for seed in self.seeds:
                run = RunSpec(
                    index=len(runs),
                    labels={"env": env, "learner": learner, "settings": settings, "seed": seed},
                    environment=self.envs[env],
                    learner_class=learner_class,
                    options=options,
                    schedule=dataclasses.replace(self.schedule, evaluate=evaluate),
                    metrics=self.metrics,
                )
                runs.append(run)
            runs[-len(self.seeds)].validate()
        return runs

    def to_definition(self) -> dict[str, Any]:
        """Return all that determines the runs and their order. Metric references do not."""
        return {
            "envs": [[label, env.id, env.arguments] for label, env in self.envs.items()],
            "learners": list(self.learners.items()),
            "settings": list(self.settings.items()),
            "seeds": self.seeds,
            "metrics": sorted(self.metrics),
            "steps": self.schedule.steps,
            "every": self.schedule.every,
            "evaluate": self.schedule.evaluate,
            "episodes": self.schedule.episodes,
            "run_length": self.schedule.run_length,
            "most_evaluated": self.schedule.most_evaluated,
        }


def grid(**choices: Sequence[Any]) -> dict[str, dict[str, Any]]:
    """Return settings for each combination of `choices`, labeled by the options that vary.

    Example:
        >>> list(grid(continuing=[True], max_length=[5, 10]))
        ['max_length=5', 'max_length=10']
    """
    for key, values in choices.items():
        if not isinstance(values, list | tuple | range | np.ndarray) or not len(values):
            raise InputError(f"{key} is {values!r}; give a list of one or more values to try.")
    label_keys = [key for key, values in choices.items() if len(values) > 1] or list(choices)
    settings_by_label = {}
    for combination in itertools.product(*choices.values()):
        settings = dict(zip(choices, combination, strict=True))
        label = ", ".join(f"{key}={settings[key]}" for key in label_keys)
        settings_by_label[label or "default"] = settings
    return settings_by_label


def describe_run(labels: Mapping[Any, Any]) -> str:
    """Return a run's labels as a phrase for messages."""
    return "{learner} on {env} with settings {settings}, seed {seed}".format_map(labels)


def _parse_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(require_integer("seeds", seeds, minimum=1)))
    seed_list = [require_integer("seed", seed, minimum=0) for seed in seeds]
    if not seed_list or len(set(seed_list)) < len(seed_list):
        raise InputError(f"seeds is {seed_list}; give a count, or a list of different seeds.")
    return seed_list


def _parse_settings(settings: Any) -> dict[str, Options]:
    if settings is None:
        return {"default": {}}
    is_nested_mapping = isinstance(settings, Mapping) and all(
        isinstance(options, Mapping) for options in settings.values()
    )
    if not is_nested_mapping or not settings:
        raise InputError(
            f"settings is {settings!r}; give a label for each dict of settings, as in "
            "{'short': {'max_length': 5}}, or grid(max_length=[5, 10])."
        )
    return {str(label): options for label, options in settings.items()}


def _parse_environment(argument: Any) -> Environment:
    environment = argument if isinstance(argument, Environment) else Environment(argument)
    if not isinstance(environment.id, str):
        raise InputError(
            f"The environment {environment.id!r} is not an id, and each run must make its own. "
            "Register it, as in gymnasium.register('Mine-v0', entry_point), and give 'Mine-v0'."
        )
    if not isinstance(environment.arguments, Mapping):
        raise InputError(f"arguments must be a dict, got {environment.arguments!r}.")
    return environment


def _parse_learner(argument: Any) -> Options:
    options = argument if isinstance(argument, Mapping) else {"learner": argument}
    if "learner" not in options:
        raise InputError(
            f"{argument!r} names no learner; give a dict such as "
            "{'learner': 'stationary', 'max_length': 5}."
        )
    return {**options, "learner": resolve_learner_name(options["learner"])}


def _label_items[Item](
    parameter_name: str,
    argument: Any,
    parse_item: Callable[[Any], Item],
    get_label: Callable[[Item], str],
) -> dict[str, Item]:
    """Return items by label, from one item, a list of items or a dict by label."""
    if isinstance(argument, Mapping):
        items = [parse_item(item) for item in argument.values()]
        labels = [str(label) for label in argument]
    else:
        sequence = argument if isinstance(argument, list | tuple) else [argument]
        items = [parse_item(item) for item in sequence]
        labels = [get_label(item) for item in items]
    if not items:
        raise InputError(f"{parameter_name} is {argument!r}; give a name, a list or a dict.")
    if len(set(labels)) < len(labels):
        raise InputError(
            f"{parameter_name} repeats a name in {labels}. Give a dict with a label for each."
        )
    return dict(zip(labels, items, strict=True))
