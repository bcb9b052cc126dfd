"""The tabular learners of the TD paper."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

from policygraph.engine.collector import Collector
from policygraph.engine.front import Front
from policygraph.engine.log_recorder import LogRecorder
from policygraph.engine.log_support import describe_log_support
from policygraph.engine.settings import Settings
from policygraph.engine.vector_collector import VectorCollector
from policygraph.envs.discretization import (
    ObservationGrid,
    UserAbstraction,
    decode_abstraction,
    encode_abstraction,
)
from policygraph.envs.masks import describe_action_space
from policygraph.envs.spaces import (
    Env,
    get_time_limit,
    is_continuous,
    resolve_actions,
    validate_observation_space,
)
from policygraph.envs.vector import AnyEnv, EnvironmentCopies
from policygraph.errors import InputError, PolicyGraphError
from policygraph.graphs.observed_model import ObservedModel
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.aggregated import (
    AggregatedStrategy,
    needs_aggregation,
    reject_model_query,
)
from policygraph.learners.base import resolve_objective_names
from policygraph.learners.exact import ExactStrategy
from policygraph.learners.given import GivenStrategy
from policygraph.learners.known_models import KnownModelLearner
from policygraph.learners.memory_limit import count_affordable_steps
from policygraph.learners.strategy import TabularStrategy
from policygraph.learners.tabular_serialization import (
    create_for_loading,
    decode_settings,
    encode_settings,
)
from policygraph.mdp.counts_conversion import aggregate_states
from policygraph.mdp.counts_serialization import restore_counts
from policygraph.mdp.given_model import GivenModel
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.key_schema import UNRECORDED_STATE
from policygraph.mdp.log_rows import LogRow
from policygraph.mdp.task import Task, decode_task, encode_task
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.mdp.transition_log import TransitionLog
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.validation import require_bool, require_integer
lazy from policygraph.logs.frames import convert_frame

# The steps at which the memory limit and the need for aggregation are checked.
_MIN_CHECK_STEP = 500
_MAX_CHECK_INTERVAL = 2_000


class TabularLearner(KnownModelLearner):
    """The base of the two tabular learners, which differ only in the policies that they allow.

    It counts transitions, and leaves exploration and fronts to an `ExactStrategy` or, if
    observations are aggregated, an `AggregatedStrategy`. To load a subclass, `pg.load` calls its
    constructor with `env=None` and any of its keyword arguments that only the subclass defines.

    Args:
        env: An environment, a vector environment, or None to learn only through `observe`.
        continuing: Whether the task is infinite. Termination then teleports to the start.
        max_length: The maximum length of an episode or, in a continuing task, of a trajectory.
        gamma: The discount of an episodic task.
        objectives: The names of the reward's components, used in every output.
        seed: Seeds exploration and the environment.
        abstraction: Maps an observation to a state. Values are then measured by rollouts.
        actions: The actions to try, instead of all of a finite space or a grid over a Box.
        settings: Limits, the paper's schedule and its ablations.

    Attributes:
        model: The observed model, as a second NetworkX graph.
    """

    stationary: ClassVar[bool]

    def __init__(
        self,
        env: AnyEnv | None,
        *,
        continuing: bool = False,
        max_length: int | None = None,
        gamma: float = 1.0,
        objectives: Sequence[str] | None = None,
        seed: int | None = None,
        abstraction: Callable[[Any], Any] | None = None,
        actions: Iterable[Any] | None = None,
        settings: Settings | None = None,
    ) -> None:
        super().__init__(env)
        self.seed = seed
        env = self.env
        self._settings = Settings() if settings is None else _require_settings(settings)
        self._task = Task(
            continuing=require_bool("continuing", continuing),
            stationary=self.stationary,
            max_length=max_length,
            gamma=gamma,
            time_limit=get_time_limit(env),
        )
        if seed is not None:
            seed = require_integer("seed", seed, minimum=0)
        self._rng = random.Random(seed)
        self._is_seeded = seed is not None
        self._has_continuous_observations = env is not None and is_continuous(env.observation_space)
        self._next_check_step = 0
        self._budget_end_step = 0

        index = StateActionIndex(objectives=resolve_objective_names(objectives, env))
        if abstraction is not None:
            if env is None or not callable(abstraction):
                raise InputError(
                    "abstraction must be a function of the observation, and needs an environment "
                    "in which to measure values. For a log, map the observations before observe()."
                )
            index.make_state_key = UserAbstraction(abstraction)
        elif env is not None:
            validate_observation_space(env.observation_space)
        for action in resolve_actions(env, actions):
            index.add_action(action)
        if env is not None:
            index.mask_parser.layout = describe_action_space(env.action_space)
        counts = TransitionCounts(index)
        self._graph = PolicyGraph(model=counts, task=self._task)
        self._graph.read_front = self.front
        self.model = ObservedModel(model=counts)
        self._attach_counts(counts)

    @property
    def graph(self) -> PolicyGraph:
        return self._graph

    @property
    def continuing(self) -> bool:
        """Whether the task is infinite."""
        return self._task.continuing

    @property
    def gamma(self) -> float:
        """The discount."""
        return self._task.gamma

    @property
    def max_length(self) -> int | None:
        """The maximum length of an episode or trajectory. It can be assigned at any time."""
        return self._task.max_length

    @max_length.setter
    def max_length(self, max_length: int | None) -> None:
        self._task = replace(self._task, max_length=max_length)
        self._collector.task = self._task
        self._log_recorder.task = self._task
        self._log_recorder.has_default_horizon = False
        self._strategy.configure(self._task, self._settings)
        self._mark_changed()

    @property
    def settings(self) -> Settings:
        """The settings. New ones take effect at the next step and the next read."""
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        previous_limit = self._settings.memory_limit
        self._settings = _require_settings(settings)
        if settings.memory_limit != previous_limit:
            self._next_check_step = self.steps
        self._strategy.configure(self._task, settings)
        self._mark_changed()

    def front(self, state: Any = None) -> Front:
        """Return the Pareto front of expected returns or, if continuing, of average rewards.

        Args:
            state: An observation to start from, instead of the task's start distribution.

        Raises:
            UnknownStateError: `state` was never observed.
            InputError: `state` is given and observations are aggregated.
        """
        if not self._is_aggregation_pending():
            return self._add_log_support(self._strategy.compute_front(state))
        if state is not None:
            reject_model_query()
        return Front([], self.objectives, is_measured=True)

    def trajectory_front(self, state: Any = None) -> Front:
        """Return the paper's front of a continuing task: returns of up to `max_length` steps."""
        if self._is_aggregation_pending():
            reject_model_query()
        return self._strategy.compute_trajectory_front(state)

    def solve_all_states(self) -> Self:
        """Give `graph` entries for every state, as it has by itself on a small model.

        Raises:
            SizeLimitError: The entries exceed a limit of `settings`.
            InputError: Observations are aggregated.
        """
        if self._is_aggregation_pending():
            reject_model_query()
        self._strategy.get_planner().solve_all_states()
        return self

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
        *,
        action_mask: Any = None,
        next_action_mask: Any = None,
    ) -> Self:
        """Learn from one transition of your own loop or log.

        The first transition, and each one after a termination, a truncation or `end_episode`,
        starts an episode. Any other must continue from the previous `next_observation`.

        Args:
            observation: The observation before the step.
            action: The action taken.
            reward: One number for each objective.
            next_observation: The observation after the step.
            terminated: Whether the step ended the episode.
            truncated: Whether the episode was cut off here. This marks where recording stopped,
                unless the transitions show that it is tied to this outcome.
            action_mask: The mask of `observation`.
            next_action_mask: The mask of `next_observation`. It is needed only if one observation
                can have several masks.

        Raises:
            InputError: The transition is invalid, or the model was given. Nothing is recorded.
        """
        self._reject_exact_model()
        row = LogRow(
            observation=observation,
            action=action,
            reward=reward,
            next_observation=next_observation,
            terminated=terminated,
            truncated=truncated,
            action_mask=action_mask,
            next_action_mask=next_action_mask,
        )
        self._log_recorder.record_row(row, self._strategy.update_rule)
        self.steps += 1
        self._mark_changed()
        return self

    def observe_all(self, log: TransitionLog | Iterable[Any]) -> Self:
        """Learn from many transitions.

        Args:
            log: What `pg.read_log` returns, or a DataFrame or rows with the arguments of
                `observe`. A mapping, named tuple, structured record or Series is read by name, and
                a plain sequence by position. Unless the task has a horizon, the longest episode of
                a `TransitionLog` with unfinished episodes becomes `max_length`.

        Raises:
            InputError: A row is invalid, which the message names. Nothing is recorded.
        """
        self._reject_exact_model()
        update_rule = self._strategy.update_rule
        if hasattr(log, "itertuples"):
            log = convert_frame(cast(Any, log), is_mid_episode=self._log_recorder.is_mid_episode)
        if isinstance(log, TransitionLog):
            self._log_recorder.record_log(log, update_rule)
            self.steps += len(log)
            self._set_default_horizon(log)
        else:
            self.steps += self._log_recorder.record_rows(log, update_rule)
        self._mark_changed()
        return self

    def end_episode(self) -> Self:
        """Declare that recording stopped, so that the next `observe` starts an episode."""
        self._log_recorder.end_episode()
        return self

    def begin_training(self, env: Env, steps: int) -> None:
        if self._counts.is_exact_model:
            raise InputError("This learner was given its model, so it has nothing to learn.")
        self._collector.abandon_episode()
        self._log_recorder.end_episode()
        self._budget_end_step = self.steps + steps
        check_interval = min(steps // 10, _MAX_CHECK_INTERVAL)
        self._next_check_step = max(self.steps + check_interval, _MIN_CHECK_STEP)
        self._strategy.explorer.begin_training(steps)
        if self._is_seeded:
            self._collector.reset_seed = self._rng.getrandbits(32)

    def run_steps(self, env: Env, steps: int) -> None:
        pending_count = self._collector.pending_step_count
        if self.steps >= self._next_check_step and not pending_count:
            if self._is_aggregation_pending():
                self._switch_to_grid()
            step_count = count_affordable_steps(
                self._counts, self._settings.memory_limit, self.steps
            )
            if not step_count:
                return
            self._next_check_step = self.steps + min(step_count, _MAX_CHECK_INTERVAL)
        collector = self._collector
        initial_count = collector.step_count
        try:
            collector.run_steps(
                env,
                self._strategy.explorer,
                min(steps, max(self._next_check_step - self.steps, pending_count)),
                should_stop=lambda: self.is_interrupted,
                update_rule=self._strategy.update_rule,
            )
        except Exception as error:
            if not isinstance(error, PolicyGraphError):
                error.add_note(
                    "This was raised while stepping the environment. What was learned is kept: fix "
                    "the cause and call learn() again."
                )
            raise
        finally:
            self.steps += collector.step_count - initial_count
            self._mark_changed()

    def update_graph(self) -> None:
        if self._is_aggregation_pending():
            return
        if isinstance(self._strategy, AggregatedStrategy):
            self.graph.update_arrays()
        else:
            # The entries of action tables can be far larger than the tables, so they stay unbuilt.
            self._strategy.get_planner().solve_start()

    def state_dict(self) -> Checkpoint:
        model = self._strategy.model if isinstance(self._strategy, GivenStrategy) else self._counts
        checkpoint = model.state_dict()
        strategy_checkpoint = self._strategy.state_dict()
        checkpoint.documents |= strategy_checkpoint.documents
        checkpoint.arrays |= strategy_checkpoint.arrays
        checkpoint.documents["tabular"] = {
            "task": encode_task(self._task),
            "settings": encode_settings(self._settings),
            "random_state": self._rng.getstate()[1],
            "seeded": self._is_seeded,
            "continuous": self._has_continuous_observations,
            **encode_abstraction(self._counts.state_action_index.make_state_key),
            **self._strategy.explorer.state_dict(),
            **self._log_recorder.state_dict(),
        }
        return checkpoint

    @classmethod
    def from_state_dict(cls, checkpoint: Checkpoint, env: Env | None, /, **arguments: Any) -> Self:
        document = checkpoint.documents["tabular"]
        settings = arguments.pop("settings", None)
        if settings is None:
            settings = decode_settings(document["settings"])
        abstraction = arguments.pop("abstraction", None) if document["own_abstraction"] else None
        learner = create_for_loading(cls, TabularLearner, arguments)
        learner._restore(checkpoint, env, settings, abstraction)  # noqa: SLF001
        return learner

    def _restore(
        self,
        checkpoint: Checkpoint,
        env: Env | None,
        settings: Settings,
        abstraction: Callable[[Any], Any] | None,
    ) -> None:
        document = checkpoint.documents["tabular"]
        self.env = env
        self._settings = _require_settings(settings)
        task = decode_task(document["task"])
        self._task = replace(task, time_limit=get_time_limit(env) or task.time_limit)
        self._rng.setstate((random.Random.VERSION, tuple(document["random_state"]), None))
        self._is_seeded = document["seeded"]
        self._has_continuous_observations = document["continuous"]

        index = StateActionIndex(make_state_key=decode_abstraction(document, abstraction))
        counts = TransitionCounts(index)
        given_model = None
        if "given_model" in checkpoint.documents:
            given_model = GivenModel.from_state_dict(checkpoint, index)
        else:
            restore_counts(counts, checkpoint)
        if env is not None and checkpoint.documents["learner"]["environment"] is None:
            # The file was learned from a log or a table, which may not have used every action.
            for action in resolve_actions(env, index.action_values) + resolve_actions(env, None):
                index.add_action(action)
        if env is not None:
            index.mask_parser.layout = describe_action_space(env.action_space)
        self._attach_counts(counts)
        if given_model is not None:
            self._attach_given_model(given_model)
        self._strategy.load_state_dict(checkpoint)
        self._strategy.explorer.load_state_dict(document)
        self._log_recorder.load_state_dict(document)
        self._mark_changed()

    def _attach_counts(self, counts: TransitionCounts) -> None:
        """Use `counts` as the model, with the strategy that its state abstraction requires."""
        self._counts = counts
        self._collector: Collector | VectorCollector = Collector(counts, self._task)
        if isinstance(self.env, EnvironmentCopies):
            self._collector = VectorCollector(counts, self._task, self.env.copy_count)
        action_space = None if self.env is None else self.env.action_space
        self._log_recorder = LogRecorder(counts, self._task, action_space)
        self.model.rebind(counts, continuing=self._task.continuing)
        self._graph.rebind(counts, self._task)
        self._strategy: TabularStrategy
        if self._is_aggregated():
            self._strategy = AggregatedStrategy(
                counts, self._task, self._settings, self._rng, self._graph
            )
        else:
            self._strategy = ExactStrategy(
                counts,
                self._task,
                self._settings,
                self._rng,
                self._graph,
                has_continuous_observations=self._has_continuous_observations,
            )

    def _load_model(self, load: Callable[..., GivenModel], *args: Any, **kwargs: Any) -> Self:
        self._attach_given_model(load(self._counts.state_action_index, *args, **kwargs))
        self._mark_changed()
        return self

    def _attach_given_model(self, model: GivenModel) -> None:
        """Solve `model`. The counts share its index, and stay empty."""
        self._counts.mark_exact()
        self.model.rebind(model, continuing=self._task.continuing)
        self._graph.rebind(model, self._task)
        self._strategy = GivenStrategy(
            model, self._task, self._settings, self._graph, self._strategy.explorer
        )

    def _reject_exact_model(self) -> None:
        if self._counts.is_exact_model:
            raise InputError(
                "This learner was given its model. To observe, make one with env=None."
            )

    def _add_log_support(self, front: Front) -> Front:
        """Add the note on the log's support, if logs are the only source of the model."""
        if self.environment is not None or not self.steps:
            return front
        return front.replace(remarks=[*front.remarks, describe_log_support(front, self._counts)])

    def _set_default_horizon(self, log: TransitionLog) -> None:
        """Use the longest episode as `max_length`, if the task has no horizon and needs one."""
        if not self._log_recorder.has_default_horizon:
            has_horizon = self.continuing or self.max_length or self._task.time_limit
            if has_horizon or log.terminated[log.episode_offsets[1:] - 1].all():
                return
        self.max_length = self._counts.time_limit_estimator.max_episode_length
        self._log_recorder.has_default_horizon = True

    def _mark_changed(self) -> None:
        self.graph.mark_changed()
        self.model.mark_changed()

    def _is_aggregated(self) -> bool:
        return self._counts.state_action_index.is_aggregated

    def _is_aggregation_pending(self) -> bool:
        return (
            self._has_continuous_observations
            and not self._is_aggregated()
            and needs_aggregation(self._counts, self.steps, continuing=self.continuing)
        )

    def _switch_to_grid(self) -> None:
        """Continue on a grid over the observations. Existing policies keep the old model."""
        keys = self._counts.state_action_index.states.keys
        grid = ObservationGrid.fit([key for key in keys if key != UNRECORDED_STATE])
        reset_seed = self._collector.reset_seed
        self._attach_counts(aggregate_states(self._counts, grid))
        self._collector.reset_seed = reset_seed
        self._strategy.explorer.begin_training(self._budget_end_step - self.steps)


class NonStationaryLearner(TabularLearner):
    """Learns the Pareto front of policies that may act differently on each visit to a state.

    See `TabularLearner` for the arguments.

    Example:
        >>> import mo_gymnasium as mo_gym
        >>> env = mo_gym.make("deep-sea-treasure-concave-v0")
        >>> front = NonStationaryLearner(env, seed=0).learn(500).front()
        >>> len(front), front.select(at_least=[15, None]).value
        (10, array([16., -9.]))
    """

    stationary = False


class StationaryLearner(TabularLearner):
    """Learns a front of policies that take one action in each state.

    The values are correct, but with positive-reward cycles the episodic front may be incomplete.
    See `TabularLearner` for the arguments.

    Example:
        >>> import mo_gymnasium as mo_gym
        >>> env = mo_gym.make("deep-sea-treasure-concave-v0")
        >>> StationaryLearner(env, continuing=True, seed=0).learn(500).front()[0].cycles()[0].length
        19.0
    """

    stationary = True


def _require_settings(settings: object) -> Settings:
    if not isinstance(settings, Settings):
        raise InputError(
            f"settings must be a pg.Settings, got {settings!r}. Make one as in "
            "pg.Settings(tolerance=0.01)."
        )
    return settings
