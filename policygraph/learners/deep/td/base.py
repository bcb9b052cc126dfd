"""The state of a TD learner, the hooks of its algorithm, and the ways to read and save it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn

from policygraph.engine.front import Front
from policygraph.engine.policies.base import PolicyContext
from policygraph.engine.policies.estimate import ValueKind
from policygraph.envs.spaces import Env, get_time_limit
from policygraph.envs.vector import AnyEnv
from policygraph.errors import InputError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.base import Learner, resolve_objective_names
from policygraph.learners.deep.common import serialization
from policygraph.learners.deep.common.encoding import (
    ActionEncoder,
    ObservationEncoder,
    create_action_encoder,
)
from policygraph.learners.deep.common.networks import Network, resolve_device, seed_initialization
from policygraph.learners.deep.common.serialization import State, TableCodec
from policygraph.learners.deep.common.training import GuardedAdam
from policygraph.learners.deep.settings import reject_changes
from policygraph.learners.deep.td import observations
from policygraph.learners.deep.td.actor import Actor
from policygraph.learners.deep.td.archive import ActorArchive
from policygraph.learners.deep.td.exploration import RareStateSampler
from policygraph.learners.deep.td.networks import FeatureNetwork
from policygraph.learners.deep.td.policy import ActorFront, ActorPolicy
from policygraph.learners.deep.td.replay import ReplayBuffer
from policygraph.learners.deep.td.schedule import SCHEDULE_CONFIG, Progress
from policygraph.learners.deep.td.settings import TDSettings
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.rewards import RewardValidator
from policygraph.mdp.task import Task, decode_task, encode_task
from policygraph.mdp.time_limit import TimeLimitEstimator
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import FloatArray
from policygraph.utils.validation import create_rng, require_bool


class TDLearnerBase[NetworksType: Network](Learner):
    """Everything of `TDLearner` except its training loop. `ColorActorCritic` has the arguments.

    Attributes:
        task: What is optimized.
        networks: All that is trained, with its target networks. It exists if `has_networks`.
        optimizers: The optimizers of `networks`, by their keys in saved files.
        buffer: The transitions of all episodes.
        rare_states: Samples rows of `buffer` uniformly over states.
        archive: The frozen policies.
        return_scale: Shape (objectives,). The largest magnitude of a discounted return, as of the
            last refit; 0 for an objective that has had no reward.
        max_return: The same as of the last step.
    """

    settings_class: ClassVar[type[TDSettings]] = TDSettings
    fixed_setting_names: ClassVar[tuple[str, ...]] = ("hidden", "buffer_size", "run_length")
    networks: NetworksType

    def __init__(
        self,
        env: AnyEnv,
        *,
        continuing: bool = False,
        gamma: float = 1.0,
        max_length: int | None = None,
        objectives: Sequence[str] | None = None,
        seed: int | None = None,
        device: str | torch.device = "cpu",
        feature_extractor: nn.Module | None = None,
        settings: TDSettings | None = None,
    ) -> None:
        super().__init__(env)
        if self.env is None:
            raise InputError(f"{type(self).__name__} learns by acting, so it needs an environment.")
        env = self.env
        self.seed = seed
        self.initialize_components(
            task=Task(
                continuing=require_bool("continuing", continuing),
                max_length=max_length,
                gamma=gamma,
                time_limit=get_time_limit(env),
            ),
            settings=self.settings_class() if settings is None else settings,
            objectives=resolve_objective_names(objectives, env),
            rng=create_rng(seed),
            device=device,
            feature_extractor=feature_extractor,
            observation_encoder=observations.create_observation_encoder(
                env.observation_space, has_feature_extractor=feature_extractor is not None
            ),
            action_encoder=create_action_encoder(env.action_space),
        )

    def initialize_components(
        self,
        *,
        task: Task,
        settings: TDSettings,
        objectives: Sequence[str],
        rng: np.random.Generator,
        device: str | torch.device,
        feature_extractor: nn.Module | None,
        observation_encoder: ObservationEncoder,
        action_encoder: ActionEncoder,
    ) -> None:
        """Create the components in their untrained state. Loading calls this too."""
        self.task = task
        self._settings = self._require_settings(settings)
        self.rng = rng
        self.device = resolve_device(device)
        self.feature_extractor = feature_extractor
        self.observation_encoder = observation_encoder
        self.action_encoder = action_encoder
        if feature_extractor is not None:
            if not isinstance(feature_extractor, nn.Module):
                raise InputError(
                    f"feature_extractor must be a torch.nn.Module, got {feature_extractor!r}."
                )
            self.create_feature_network()
        self.reward_validator = RewardValidator(objectives)
        self.time_limit_estimator = TimeLimitEstimator()
        self.optimizers: dict[str, GuardedAdam] = {}
        self.buffer = ReplayBuffer(settings.buffer_size)
        self.rare_states = RareStateSampler(self.buffer, observation_encoder.is_integer)
        self.archive = ActorArchive()
        self.progress = Progress()
        self.return_scale: FloatArray = np.zeros(())
        self.max_return: FloatArray = np.zeros(())
        self._front: ActorFront | None = None
        model = TransitionCounts(StateActionIndex(objectives=tuple(objectives)))
        self._graph = PolicyGraph(model=model, task=task)
        self._graph.has_lazy_nodes = True
        self._graph.before_read = self._update_entries
        self._graph.read_front = self.front

    @abstractmethod
    def create_networks(self) -> NetworksType:
        """Return untrained networks on the CPU. The objectives are known by now."""

    @abstractmethod
    def create_optimizers(self) -> dict[str, GuardedAdam]:
        """Return the optimizers of `networks`, under literal keys."""

    @abstractmethod
    def get_actor(self) -> Actor:
        """Return the part of `networks` that a policy needs. The caller freezes a copy."""

    def create_feature_network(self) -> FeatureNetwork:
        """Return a new network for the observations, with a copy of the user's extractor."""
        return FeatureNetwork(self.observation_encoder, self.feature_extractor)

    def initialize_networks(self, rng: np.random.Generator) -> None:
        """Replace `networks` and `optimizers` by untrained ones."""
        with seed_initialization(rng):
            self.networks = self.create_networks().to(self.device)
        self.optimizers = self.create_optimizers()

    @property
    def has_networks(self) -> bool:
        """Whether the warm-up has ended, so that `networks` exists."""
        return bool(self.optimizers)

    @property
    def settings(self) -> TDSettings:
        """The settings. Assigning others raises `InputError` if a size would change."""
        return self._settings

    @settings.setter
    def settings(self, settings: TDSettings) -> None:
        self._require_settings(settings)
        if self.steps:
            reject_changes(self._settings, settings, *self.fixed_setting_names)
        else:
            self.buffer.capacity = settings.buffer_size
        if settings.learning_rate != self._settings.learning_rate:
            self.progress.learning_rate_scale = 1.0
        self._settings = settings
        self.invalidate_front()

    @property
    def objectives(self) -> tuple[str, ...]:
        return self.reward_validator.objectives

    @property
    def discount(self) -> float:
        """The discount factor of training."""
        if self.task.continuing:
            return SCHEDULE_CONFIG.continuing_discount
        return self.task.gamma if self.task.gamma < 1 else self.settings.discount

    @property
    def is_stochastic(self) -> bool:
        """Whether equal actions have been seen to have different outcomes."""
        return self.archive.is_stochastic

    @property
    def horizon(self) -> int | None:
        """The most steps of an episode, as declared or as observed."""
        task = self.task
        limits = [task.max_length, task.time_limit or self.time_limit_estimator.time_limit]
        return None if task.continuing else min(filter(None, limits), default=None)

    @property
    def graph(self) -> PolicyGraph:
        """The policies of the current front. It is the same object for the learner's lifetime."""
        return self._graph

    def front(self, state: Any = None) -> Front:
        """Return the front of the measured policies.

        Raises:
            InputError: `state` is given. Policies are measured only from the start states.
        """
        if state is not None:
            raise InputError(
                f"{type(self).__name__} measures policies only from the start states, so state "
                f"must be None, got {state!r}. For other states, use a tabular learner."
            )
        return self._get_front().front

    def invalidate_front(self) -> None:
        """Discard the cached front. Policies that were handed out keep entries of their own."""
        if self._front is not None:
            self._front.graph = None
            self._front = None
            self._graph.mark_changed()

    def update_graph(self) -> None:
        """Do nothing: a saved file holds episodes, from which the entries are rebuilt."""

    def dump_options(self) -> State:
        """Return a subclass's further state, such as its own constructor arguments."""
        return {}

    def restore_options(self, state: State) -> None:
        """Restore what `dump_options` returned. This runs before the networks are created."""

    def state_dict(self) -> Checkpoint:
        writer = serialization.TableWriter(self.get_table_codecs())
        state = {
            "task": encode_task(self.task),
            "settings": asdict(self.settings),
            "options": self.dump_options(),
            "objectives": self.objectives,
            "step_count": self.steps,
            "rng": self.rng.bit_generator.state,
            "has_feature_extractor": self.feature_extractor is not None,
            "observation_encoder": observations.dump_encoder(self.observation_encoder),
            "action_encoder": writer.add("action_encoders", self.action_encoder),
            "time_limit_estimator": self.time_limit_estimator.state_dict(),
            "networks": serialization.dump_weights(self.networks) if self.has_networks else None,
            "optimizers": {
                key: serialization.dump_optimizer(optimizer)
                for key, optimizer in self.optimizers.items()
            },
            "buffer": self.buffer.state_dict(),
            "archive": self.archive.state_dict(writer),
            "progress": self.progress.state_dict(),
            "return_scale": self.return_scale,
            "max_return": self.max_return,
        }
        return serialization.pack_state(state | {"tables": writer.tables})

    @classmethod
    def from_state_dict(cls, checkpoint: Checkpoint, env: Env | None, /, **arguments: Any) -> Self:
        """Rebuild a saved learner, given `device`, `settings` or its `feature_extractor`."""
        unknown_names = sorted(arguments.keys() - {"device", "settings", "feature_extractor"})
        if unknown_names:
            raise InputError(
                f"A {cls.__name__} is loaded with device=, settings= and feature_extractor=, not "
                f"{unknown_names}."
            )
        state = serialization.unpack_state(checkpoint)
        extractor = arguments.get("feature_extractor")
        if state["has_feature_extractor"] != (extractor is not None):
            raise InputError(
                "A file holds weights but no code. Pass pg.load a feature_extractor of the same "
                f"architecture if and only if the learner had one; got {extractor!r}."
            )
        learner = cls.__new__(cls)
        Learner.__init__(learner, env)
        device = resolve_device(arguments.get("device", "cpu"))
        reader = serialization.TableReader(state["tables"], learner.get_table_codecs(), device)
        learner.initialize_components(
            task=decode_task(state["task"]),
            settings=cls.settings_class(**state["settings"]),
            objectives=state["objectives"],
            rng=serialization.restore_rng(state["rng"]),
            device=device,
            feature_extractor=extractor,
            observation_encoder=observations.restore_encoder(state["observation_encoder"]),
            action_encoder=reader.get("action_encoders", state["action_encoder"]),
        )
        learner.steps = state["step_count"]
        learner.restore_options(state["options"])
        learner.time_limit_estimator.load_state_dict(state["time_limit_estimator"])
        learner.buffer.load_state_dict(state["buffer"])
        learner.progress = Progress(**state["progress"])
        learner.return_scale = state["return_scale"]
        learner.max_return = state["max_return"]
        if state["networks"] is not None:
            learner.restore_networks(state)
        learner.archive.load_state_dict(state["archive"], reader, len(learner.objectives))
        if "settings" in arguments:
            learner.settings = arguments["settings"]
        return learner

    def restore_networks(self, state: State) -> None:
        """Create `networks` and `optimizers` with the values of a saved state."""
        self.initialize_networks(np.random.default_rng(0))
        shapes = {key: tuple(t.shape) for key, t in self.networks.get_named_tensors().items()}
        saved_shapes = {key: array.shape for key, array in state["networks"].items()}
        if self.feature_extractor is not None and shapes != saved_shapes:
            key, _ = min(shapes.items() ^ saved_shapes.items())
            raise InputError(
                f"feature_extractor does not match the saved weights: {key} has the shape "
                f"{shapes.get(key)}, not {saved_shapes.get(key)}. Pass the same architecture."
            )
        serialization.restore_weights(self.networks, state["networks"])
        for key, optimizer in self.optimizers.items():
            serialization.restore_optimizer(optimizer, state["optimizers"][key])

    def get_table_codecs(self) -> dict[str, TableCodec]:
        """Return the codecs of the objects that several candidates share in a saved file."""

        def restore_actor(weights: State, _: object) -> Actor:
            actor = self.get_actor().copy_frozen()
            serialization.restore_weights(actor, weights)
            return actor

        codec = TableCodec(lambda actor, _: serialization.dump_weights(actor), restore_actor)
        return serialization.COMMON_CODECS | {"actors": codec}

    def _require_settings(self, settings: object) -> TDSettings:
        if not isinstance(settings, self.settings_class):
            raise InputError(
                f"settings must be a {self.settings_class.__name__}, got {settings!r}."
            )
        return settings

    def _update_entries(self) -> None:
        self._get_front().build_entries()

    def _get_front(self) -> ActorFront:
        if self._front is None:
            context = PolicyContext(
                self.objectives,
                value_kind=ValueKind.GAIN if self.task.continuing else ValueKind.RETURN,
                horizon=self.horizon,
                gamma=self.task.gamma,
                is_stochastic=self.is_stochastic,
            )
            shared = ActorFront(
                context,
                self.task,
                self.observation_encoder,
                self.action_encoder,
                self._graph,
                hidden_size=self.settings.hidden,
                has_feature_extractor=self.feature_extractor is not None,
            )
            for candidate in self.archive.select_front(self.settings.max_policies):
                if candidate.trace is not None:
                    shared.policies.append(ActorPolicy(candidate, candidate.trace, shared))
            self._front = shared
        return self._front
