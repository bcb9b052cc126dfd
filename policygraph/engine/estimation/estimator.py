"""The fronts of a learned stochastic task, with values that its policies can be held to."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

from policygraph.engine.estimation.config import EstimationConfig, ValidationConfig
from policygraph.engine.estimation.edge_evidence import EdgeEvidence
from policygraph.engine.estimation.promises import Evidence, ModelStatus, revalue_front
from policygraph.engine.estimation.replay import LoggedEpisodes
from policygraph.engine.estimation.splitter import SampleSplitter
from policygraph.engine.estimation.training_model import TrainingModel
from policygraph.engine.estimation.validation import ValidationRecord
from policygraph.engine.evaluation.value_model import ValueModel
from policygraph.engine.front import Front
from policygraph.engine.front_builder import build_front, build_trajectory_front
from policygraph.engine.planner import Planner
from policygraph.engine.policies.estimate import ValueKind
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.settings import Settings
from policygraph.engine.solvers.config import DRAFT_CONFIG, ESTIMATED_CONFIG
from policygraph.errors import InputError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.task import Task
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.storage.checkpoint import Checkpoint


class FrontEstimator:
    """Solves the training fold, and replaces each policy's model value by an independent one.

    That is its value on the held-out fold or, if the model cannot be trusted, the mean of its
    episodes in the latest validation phase. While such means are in use, the training model stays
    as it was when that phase began.

    Attributes:
        records: The episodes of the latest validation phase, while its model is the current one.
        was_contradicted: Whether the last finished phase contradicted its model. It counts against
            the next model too, until that has been run for longer.
        validated_position: The position in the sample log after the latest validation step.
    """

    def __init__(
        self, counts: TransitionCounts, task: Task, settings: Settings, graph: PolicyGraph
    ) -> None:
        self._counts = counts
        self._graph = graph
        self._task = task
        self._settings = settings
        self._config = EstimationConfig()
        self.validation_config = ValidationConfig()
        self._splitter = SampleSplitter(counts, self._config)
        self._splitter.is_enabled = settings.schedule != "step"
        self._model: TrainingModel | None = None
        self._planner: Planner | None = None
        self._model_version: object = None
        self._front_cache: dict[tuple[int | None, bool], tuple[Front, ModelStatus]] = {}
        self._front_version: object = None
        self._is_frozen = False
        self._needs_measurement = False
        self.records: list[ValidationRecord] = []
        self.was_contradicted = False
        self.validated_position = 0

    @property
    def is_applicable(self) -> bool:
        """Whether the task is learned and stochastic, so that its model is only an estimate."""
        counts = self._counts
        if counts.is_exact_model or not counts.state_action_count:
            return False
        return counts.is_stochastic or (len(counts.start_states) > 1 and self._splitter.is_enabled)

    @property
    def needs_validation(self) -> bool:
        return self._counts.is_stochastic and self._splitter.is_enabled

    def configure(self, task: Task, settings: Settings) -> None:
        """Use this task and these settings from the next read."""
        if (task, settings) != (self._task, self._settings):
            self._task = task
            self._settings = settings
            self._splitter.is_enabled = settings.schedule != "step"
            self.release_model()
            self._model_version = None
            self._front_version = None

    def get_planner(self) -> tuple[Planner, TrainingModel]:
        """Return the planner and its model, after updating them unless they are frozen."""
        position = self._counts.samples.end_position
        if self._is_frozen and not self._needs_measurement and position > self.validated_position:
            # Logged transitions have arrived after the phase.
            self.validated_position = position
            self.end_validation()
        is_current = self._is_frozen or self._model_version == self._counts.version
        if self._planner is None or self._model is None or not is_current:
            return self._attach_model(self._splitter.build_training_model(self._task))
        return self._planner, self._model

    def begin_validation(self, *, is_draft: bool) -> tuple[Front, TrainingModel]:
        """Freeze the training model, and hold out all samples until `end_validation`.

        Returns:
            The front of the training model, and that model.
        """
        self.release_model()
        self._splitter.validation_range = (self._counts.samples.end_position, math.inf)
        model = self._splitter.build_training_model(self._task)
        planner, _ = self._attach_model(model, is_draft=is_draft, is_fresh=True)
        self._is_frozen = True
        self.validated_position = self._counts.samples.end_position
        return build_front(planner, None), model

    def end_validation(self) -> None:
        """Keep the phase's verdict. The model stays frozen only if its values are measured."""
        if self._is_frozen and self._splitter.validation_range is not None:
            status = self.get_status()
            self.was_contradicted = status == ModelStatus.CONTRADICTED
            self._needs_measurement = status != ModelStatus.CONSISTENT
            if not self._needs_measurement:
                self.release_model()

    def release_model(self) -> None:
        """Let later samples into the training fold, and drop the records of the frozen model."""
        validation_range = self._splitter.validation_range
        if validation_range is not None:
            start, stop = validation_range
            self._splitter.validation_range = (start, min(stop, self._counts.samples.end_position))
        self._is_frozen = False
        self.records = []

    def compute_front(self, observation: Any, *, is_trajectory: bool = False) -> Front:
        """Return the front from `observation`, or from the start distribution if it is None."""
        front, _ = self._get_front(observation, is_trajectory)
        return front.replace()

    def get_status(self) -> ModelStatus:
        """Return how far the model of the front from the start can be trusted."""
        _, status = self._get_front(None, is_trajectory=False)
        return status

    def _get_front(self, observation: Any, is_trajectory: bool) -> tuple[Front, ModelStatus]:
        planner, model = self.get_planner()
        state = None
        if observation is not None:
            state = model.expand_state(self._counts.state_action_index.find_state(observation), 0)
        episode_count = sum(record.episode_count for record in self.records)
        version = (model, self._counts.version, episode_count, self.was_contradicted)
        if version != self._front_version:
            self._front_cache = {}
            self._front_version = version
        key = (state, is_trajectory)
        if key not in self._front_cache:
            builder = build_trajectory_front if is_trajectory else build_front
            self._front_cache[key] = self._revalue_front(
                builder(planner, state), model, is_from_start=state is None
            )
        return self._front_cache[key]

    def state_dict(self) -> Checkpoint:
        """Return the graph, the solutions, the training model and the validation's records."""
        planner, model = self.get_planner()
        checkpoint = planner.state_dict()
        model_checkpoint = model.state_dict()
        checkpoint.documents |= model_checkpoint.documents
        checkpoint.arrays |= model_checkpoint.arrays
        validation_range = self._splitter.validation_range
        checkpoint.documents["validation"] = {
            "range": validation_range and [None if math.isinf(x) else x for x in validation_range],
            "frozen": self._is_frozen,
            "position": self.validated_position,
            "draft": planner.config is DRAFT_CONFIG,
            "measuring": self._needs_measurement,
            "contradicted": self.was_contradicted,
            "records": [record.state_dict() for record in self.records],
        }
        return checkpoint

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        """Restore what `state_dict` returned, or a planner's state that was saved without it."""
        document = checkpoint.documents.get("validation")
        if document is None:
            planner, model = self.get_planner()
            roots = checkpoint.arrays.get("front/roots")
            # Format 1 left rare start states out of its fronts. Such a front is solved again.
            if roots is None or roots.shape[1] == len(model.start.states):
                planner.load_state_dict(checkpoint)
            return
        if document["range"] is not None:
            start, stop = document["range"]
            self._splitter.validation_range = (start, math.inf if stop is None else stop)
        model = TrainingModel.from_state_dict(checkpoint, self._counts.state_action_index)
        planner, _ = self._attach_model(model, is_draft=document["draft"])
        planner.load_state_dict(checkpoint)
        self._is_frozen = document["frozen"]
        self.validated_position = document["position"]
        self._needs_measurement = document["measuring"]
        self.was_contradicted = document["contradicted"]
        self.records = [ValidationRecord.from_state_dict(item) for item in document["records"]]

    def _attach_model(
        self, model: TrainingModel, *, is_draft: bool = False, is_fresh: bool = False
    ) -> tuple[Planner, TrainingModel]:
        task = self._task
        if model.max_step is not None:
            # The horizon is part of this model: its last step terminates.
            task = replace(task, max_length=None, time_limit=None)
        before_read = self._graph.before_read
        self._graph.rebind(model, task)
        self._graph.has_lazy_nodes = True
        self._graph.read_evidence = self._build_edge_evidence
        planner = self._planner
        config = DRAFT_CONFIG if is_draft else ESTIMATED_CONFIG
        # A planner starts from its previous solution. Validation must not depend on earlier reads.
        if (
            is_fresh
            or planner is None
            or model.state_action_index is not planner.model.state_action_index
        ):
            planner = Planner(model, task, self._settings, config, graph=self._graph)
        planner.model = model
        planner.task = task
        planner.settings = self._settings
        planner.config = config
        self._graph.before_read = before_read
        self._planner = planner
        self._model = model
        self._model_version = self._counts.version
        return planner, model

    def _build_edge_evidence(self) -> EdgeEvidence | None:
        if not self._counts.is_stochastic:
            return None
        front, status = self._get_front(None, is_trajectory=False)
        if not front:
            return None
        _, model = self.get_planner()
        snapshot = cast("GraphPolicy", front[0]).automaton.snapshot
        value_model = self._splitter.build_value_model(
            model, self._task, snapshot, is_from_start=False
        )
        return EdgeEvidence.from_value_model(
            snapshot.mdp,
            value_model or ValueModel.from_snapshot(snapshot),
            is_contradicted=status == ModelStatus.CONTRADICTED,
        )

    def _revalue_front(
        self, front: Front, model: TrainingModel, *, is_from_start: bool
    ) -> tuple[Front, ModelStatus]:
        structure = model.time_structure
        front = front.replace(remarks=[*front.remarks, *_describe_time_structure(model)])
        if not front:
            return front, ModelStatus.CONSISTENT
        horizon = self._splitter.get_horizon(self._task, structure)
        for policy in front:
            policy.context = replace(policy.context, horizon=horizon)
        snapshot = cast("GraphPolicy", front[0]).automaton.snapshot
        value_model = self._splitter.build_value_model(
            model, self._task, snapshot, is_from_start=is_from_start
        )
        if value_model is None:
            return front, ModelStatus.CONSISTENT
        is_contradicted = self.was_contradicted or structure.has_hidden_state
        is_main_front = is_from_start and front.value_kind != ValueKind.TRAJECTORY_RETURN
        if not is_main_front and (is_contradicted or self.get_status() == ModelStatus.CONTRADICTED):
            raise InputError(
                "The episodes contradict this learner's model, so it offers only the values that "
                "were measured from the start. Use front() with no state."
            )
        evidence = Evidence(
            self.records if is_main_front else [],
            is_contradicted,
            partial(LoggedEpisodes, self._counts, model),
        )
        return revalue_front(front, value_model, evidence, self._config, self.validation_config)


def _describe_time_structure(model: TrainingModel) -> list[str]:
    remarks = []
    structure = model.time_structure
    if structure.episode_length is not None:
        remarks.append(
            f"Episodes are terminated at step index {structure.episode_length}, which is taken as "
            "the horizon."
        )
    if model.max_step is not None:
        remarks.append("The task depends on the step index, so a state is (observation, step).")
    elif len(structure.phase_starts) > 1:
        remarks.append("The task depends on the step index, but is too large to model that.")
    return remarks
