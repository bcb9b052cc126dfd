"""The state of a command-conditioned learner, and the ways to read, configure and save it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces

from policygraph.engine.front import Front
from policygraph.engine.policies.base import PolicyContext
from policygraph.envs.spaces import Env, get_time_limit
from policygraph.envs.vector import EnvironmentCopies, create_views
from policygraph.errors import InputError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.base import Learner, resolve_objective_names
from policygraph.learners.deep.common import encoding, networks
from policygraph.learners.deep.common.encoding import ActionEncoder, ObservationEncoder
from policygraph.learners.deep.common.env_copies import copy_environment
from policygraph.learners.deep.common.episode_archive import EpisodeArchive
from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.common.rollouts import (
    ActionMaskCache,
    EpisodeRunner,
)
from policygraph.learners.deep.common.serialization import (
    State,
    TableCodec,
    TableReader,
    TableWriter,
    pack_state,
    restore_observation_encoder,
    restore_rng,
    unpack_state,
)
from policygraph.learners.deep.common.training import GuardedAdam
from policygraph.learners.deep.pcn import serialization
from policygraph.learners.deep.pcn.actor import Actor
from policygraph.learners.deep.pcn.archive import PolicyArchive
from policygraph.learners.deep.pcn.config import SCHEDULE_CONFIG
from policygraph.learners.deep.pcn.exploration import BranchingExplorer
from policygraph.learners.deep.pcn.network import CommandNetwork
from policygraph.learners.deep.pcn.policy import CommandedPolicy, FrontSnapshot, create_graph_model
from policygraph.learners.deep.pcn.schedule import RoundSchedule
from policygraph.learners.deep.pcn.target_buffer import TargetBuffer
from policygraph.learners.deep.settings import DeepSettings, reject_changes
from policygraph.mdp.rewards import RewardValidator
from policygraph.mdp.task import Task
from policygraph.mdp.time_limit import TimeLimitEstimator
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray
from policygraph.utils.validation import create_rng, require_integer


class CommandLearner(Learner):
    """Everything of `PCN` except its training loop. `PCN` documents the arguments.

    Attributes:
        network: The network in training; None until the first episodes have been seen.
        actor: Its latest frozen copy.
        buffer: The episodes that it is trained on.
        archive: The policies that have been evaluated.
        schedule: The position in the training loop.
        pending_commands: The optimistic commands of the next exploring episodes.
    """

    table_codecs: ClassVar[Mapping[str, TableCodec]] = serialization.PCN_CODECS

    def __init__(
        self,
        env: Env,
        *,
        objectives: Sequence[str] | None = None,
        seed: int | None = None,
        max_length: int | None = None,
        gamma: float = 1.0,
        copies: int = 1,
        device: str | torch.device = "cpu",
        settings: DeepSettings | None = None,
    ) -> None:
        super().__init__(env)
        self.seed = seed
        if self.env is None:
            raise InputError(f"{type(self).__name__} learns by acting, so it needs an environment.")
        env = self.env
        if max_length is not None:
            max_length = require_integer("max_length", max_length, minimum=1)
        self.copies = require_integer("copies", copies, minimum=1)
        self.device = networks.resolve_device(device)
        self.initialize_components(
            settings=DeepSettings() if settings is None else _require_settings(settings),
            objectives=resolve_objective_names(objectives, env),
            max_length=max_length,
            gamma=gamma,
            declared_time_limit=get_time_limit(env),
            rng=create_rng(seed),
            observation_encoder=ObservationEncoder.from_space(env.observation_space),
            action_encoder=self.create_action_encoder(env.action_space),
        )

    def initialize_components(
        self,
        *,
        settings: DeepSettings,
        objectives: Sequence[str],
        max_length: int | None,
        gamma: float,
        declared_time_limit: int | None,
        rng: np.random.Generator,
        observation_encoder: ObservationEncoder,
        action_encoder: ActionEncoder,
    ) -> None:
        """Create the components in their untrained state. Loading calls this too."""
        self._max_length = max_length
        self._gamma = Task(gamma=gamma).gamma
        self.declared_time_limit = declared_time_limit
        self.rng = rng
        self.observation_encoder = observation_encoder
        self.action_encoder = action_encoder
        self.reward_validator = RewardValidator(objectives)
        self.time_limit_estimator = TimeLimitEstimator()
        self.mask_cache = ActionMaskCache()
        self.network: CommandNetwork | None = None
        self.optimizer: GuardedAdam | None = None
        self.actor: Actor | None = None
        self.buffer = TargetBuffer()
        action_count = 0 if action_encoder.is_continuous else action_encoder.size
        self.cells = EpisodeArchive(observation_encoder.is_integer, action_count)
        self.explorer = BranchingExplorer(self.cells, action_encoder, rng)
        self.pending_commands: list[FloatArray] = []
        self.archive = PolicyArchive(settings, has_exact_observations=self.cells.is_exact)
        self.schedule = RoundSchedule(has_growing_rounds=settings.archive)
        self._snapshot: FrontSnapshot | None = None
        self._graph = PolicyGraph(model=create_graph_model(objectives), gamma=self.gamma)
        self._graph.has_lazy_nodes = True
        self._graph.before_read = self._update_entries
        self._graph.read_front = self.front

    def create_action_encoder(self, space: spaces.Space[Any]) -> ActionEncoder:
        """Return the encoding of the environment's actions."""
        return encoding.create_action_encoder(space)

    def create_runner(self, env: Env) -> EpisodeRunner:
        """Return the environment loop for one call of `learn`."""
        copy_count = require_integer("copies", self.copies, minimum=1)
        if isinstance(env, EnvironmentCopies):
            envs = create_views(env)
        else:
            # The copies are new for each call, since the user may have changed `env` in between.
            envs = [env] + [copy_environment(env) for _ in range(copy_count - 1)]
        return EpisodeRunner(
            envs,
            observation_encoder=self.observation_encoder,
            action_encoder=self.action_encoder,
            validate_reward=self.reward_validator.validate,
            rng=self.rng,
            horizon=self.max_length,
            mask_cache=self.mask_cache,
            gamma=self.gamma,
        )

    @property
    def settings(self) -> DeepSettings:
        """The settings. New ones apply from the next step.

        Raises:
            InputError: On assignment, if training has begun and what was learned depends on a
                setting that would change, such as the size of a network.
        """
        return self.archive.settings

    @settings.setter
    def settings(self, settings: DeepSettings) -> None:
        _require_settings(settings)
        if self.steps:
            reject_changes(self.settings, settings, "hidden", "latent", "check_values", "holdout")
            reject_changes(self.settings.wae, settings.wae, "bits", "hidden", "objective")
        self.archive.apply_settings(settings)
        self.schedule.has_growing_rounds = settings.archive
        self.invalidate_front()

    @property
    def max_length(self) -> int | None:
        """The most steps of an episode. It is fixed, since the measured values depend on it."""
        return self._max_length

    @property
    def gamma(self) -> float:
        """The discount factor. It is fixed, since the measured values depend on it."""
        return self._gamma

    @property
    def objectives(self) -> tuple[str, ...]:
        return self.reward_validator.objectives

    @property
    def is_stochastic(self) -> bool:
        """Whether equal actions have been seen to have different outcomes."""
        return self.archive.is_stochastic

    @property
    def horizon(self) -> int | None:
        """The most steps of an episode, as declared or as observed."""
        limits = [self.max_length, self.declared_time_limit or self.time_limit_estimator.time_limit]
        return min((limit for limit in limits if limit), default=None)

    def classify_ending(self, episode: Episode) -> Episode:
        """Update the observed time limit, and make a truncation before that limit a termination."""
        length = len(episode)
        estimator = self.time_limit_estimator
        estimator.record_episode_end(length, episode.terminated, episode.truncated)
        if episode.truncated and length != self.max_length and estimator.is_interruption(length):
            return replace(episode, terminated=True, truncated=False)
        return episode

    def get_step_limit(self) -> int:
        """Return the step at which an episode is abandoned."""
        horizon = self.horizon
        if horizon and (self.max_length or self.declared_time_limit):
            return min(horizon, SCHEDULE_CONFIG.max_step_limit)
        return self.schedule.step_limit

    @property
    def graph(self) -> PolicyGraph:
        """The policies of the current front. It is the same object for the learner's lifetime."""
        return self._graph

    def front(self, state: Any = None) -> Front:
        """Return the front of the evaluated policies.

        Raises:
            InputError: `state` is given. Policies are measured only from the start states.
        """
        if state is not None:
            raise InputError(
                f"{type(self).__name__} measures policies only from the start states. For the "
                "front from another state, use a tabular learner, or reset the environment there."
            )
        return self._get_snapshot().front

    def policies(self) -> list[CommandedPolicy]:
        """Return the policy of each non-dominated target, whether it is on the front or not."""
        candidates = dict.fromkeys(target.candidate for target in self.buffer.nondominated_targets)
        evaluated = [
            candidate
            for candidate in candidates
            if candidate is not None
            and not candidate.is_nonterminating
            and (candidate.episode_count or candidate.latent_estimate)
        ]
        on_front = set(self.archive.select_front())
        snapshot = self._create_snapshot(graph=None)
        for candidate in sorted(evaluated, key=lambda candidate: candidate.command.tolist()):
            snapshot.add_policy(candidate, is_selected=candidate in on_front)
        return snapshot.policies

    def invalidate_front(self) -> None:
        """Discard the cached front. Policies that were handed out keep entries of their own."""
        if self._snapshot is not None:
            self._snapshot.graph = None
            self._snapshot = None
            self._graph.mark_changed()

    def update_graph(self) -> None:
        """Do nothing: a saved file holds no entries."""

    def state_dict(self) -> Checkpoint:
        writer = TableWriter(self.table_codecs)
        state = self.dump_components(writer)
        return pack_state(state | {"tables": writer.tables})

    @classmethod
    def from_state_dict(cls, checkpoint: Checkpoint, env: Env | None, /, **arguments: Any) -> Self:
        """Rebuild a saved learner. `arguments` may hold `device`, and `settings` to assign."""
        unknown_names = sorted(arguments.keys() - {"device", "settings"})
        if unknown_names:
            raise InputError(
                f"A {cls.__name__} is loaded with device= and settings=, not {unknown_names}."
            )
        state = unpack_state(checkpoint)
        learner = cls.__new__(cls)
        Learner.__init__(learner, env)
        learner.steps = state["step_count"]
        learner.copies = state["copies"]
        learner.device = networks.resolve_device(arguments.get("device", "cpu"))
        reader = TableReader(state["tables"], cls.table_codecs, learner.device)
        learner.initialize_components(
            settings=serialization.restore_settings(state["settings"]),
            objectives=state["objectives"],
            max_length=state["max_length"],
            gamma=state["gamma"],
            declared_time_limit=state["declared_time_limit"],
            rng=restore_rng(state["rng"]),
            observation_encoder=restore_observation_encoder(state["observation_encoder"]),
            action_encoder=reader.get("action_encoders", state["action_encoder"]),
        )
        reader.shared_objects["race_context"] = learner.archive.race_context
        # Building a network draws initial weights, which must not advance torch's generator.
        with torch.random.fork_rng(devices=[]):
            learner.restore_components(state, reader)
        if "settings" in arguments:
            learner.settings = arguments["settings"]
        return learner

    def dump_components(self, writer: TableWriter) -> State:
        """Return the learner's state. A subclass adds its own keys."""
        return serialization.dump_learner(self, writer)

    def restore_components(self, state: State, reader: TableReader) -> None:
        """Fill the untrained components from what `dump_components` returned."""
        serialization.restore_learner(self, state, reader)

    def _update_entries(self) -> None:
        self._get_snapshot().build_entries()

    def _get_snapshot(self) -> FrontSnapshot:
        if self._snapshot is None:
            snapshot = self._create_snapshot(self._graph)
            for candidate in self.archive.select_front():
                snapshot.add_policy(candidate, is_selected=True)
            self._snapshot = snapshot
        return self._snapshot

    def _create_snapshot(self, graph: PolicyGraph | None) -> FrontSnapshot:
        return FrontSnapshot(
            context=PolicyContext(
                self.objectives,
                horizon=self.horizon,
                gamma=self.gamma,
                is_stochastic=self.is_stochastic,
            ),
            observation_encoder=self.observation_encoder,
            grid=self.cells.grid,
            mask_cache=ActionMaskCache(dict(self.mask_cache.masks)),
            graph=graph,
        )


def _require_settings(settings: object) -> DeepSettings:
    if not isinstance(settings, DeepSettings):
        raise InputError(f"settings must be a DeepSettings, got {settings!r}.")
    return settings
