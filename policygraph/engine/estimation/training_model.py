"""The model that the solver gets on a stochastic task: the training fold at one moment."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import count

from policygraph.engine.estimation.time_dependence import TimeStructure
from policygraph.engine.estimation.time_expansion import expand_index
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.mdp_serialization import dump_mdp, restore_mdp
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import IntArray

_VERSIONS = count(1)


@dataclass(frozen=True, eq=False)
class TrainingModel:
    """An immutable `Model` in which every reachable state has an action.

    Attributes:
        state_action_index: The keys. If `max_step` is set, a state is (observation, step).
        mdp: The estimate from the training fold.
        start: The start distribution.
        start_sample_count: The number of episodes behind `start`.
        time_limit: The step at which episodes end, unless the states include the step.
        untried_counts: The number of untried actions, with shape (state_count,).
        time_structure: The dependence on the step index that was detected.
        max_step: The largest step in a state, or None if states do not include the step.
        is_stochastic: Whether the task is stochastic, also if only held-out samples show that.
    """

    state_action_index: StateActionIndex
    mdp: TabularMDP
    start: StartDistribution
    start_sample_count: float
    time_limit: int | None
    untried_counts: IntArray
    time_structure: TimeStructure
    max_step: int | None
    is_stochastic: bool
    is_exact_model: bool = field(default=False, init=False)
    revision_count: int = field(default_factory=lambda: next(_VERSIONS), init=False)

    @property
    def state_count(self) -> int:
        return self.mdp.state_count

    @property
    def state_action_count(self) -> int:
        return self.mdp.state_action_count

    @property
    def version(self) -> tuple[int, ...]:
        return (self.revision_count,)

    @property
    def start_states(self) -> Collection[int]:
        return list(self.start.states.tolist())

    def get_start_distribution(self) -> StartDistribution:
        return self.start

    def build_mdp(self) -> TabularMDP:
        return self.mdp

    def get_tried_actions(self, state: int) -> Collection[int]:
        return self.mdp.get_actions(state)

    def get_successors(self, state: int, action: int) -> Sequence[tuple[int, bool]]:
        return self.mdp.get_successors(state, action)

    def count_untried_actions(self) -> IntArray:
        return self.untried_counts

    def expand_state(self, state: int, step: int) -> int:
        """Return this model's index of a state of the counts at `step`."""
        if self.max_step is None:
            return state
        return state * (self.max_step + 1) + min(step, self.max_step)

    def state_dict(self) -> Checkpoint:
        document = {
            "start_samples": self.start_sample_count,
            "time_limit": self.time_limit,
            "phase_starts": self.time_structure.phase_starts,
            "episode_length": self.time_structure.episode_length,
            "hidden_state": self.time_structure.has_hidden_state,
            "max_step": self.max_step,
            "stochastic": self.is_stochastic,
        }
        arrays = {
            **dump_mdp(self.mdp, "training"),
            "training/start_states": self.start.states,
            "training/start_probability": self.start.probability,
            "training/untried_counts": self.untried_counts,
        }
        return Checkpoint({"training": document}, arrays)

    @classmethod
    def from_state_dict(cls, checkpoint: Checkpoint, index: StateActionIndex) -> TrainingModel:
        """Invert `state_dict`, given the index of the counts."""
        document = checkpoint.documents["training"]
        arrays = checkpoint.arrays
        state_count = len(arrays["training/untried_counts"])
        max_step = document["max_step"]
        if max_step is not None:
            index = expand_index(index, state_count // (max_step + 1), max_step)
        return cls(
            state_action_index=index,
            mdp=restore_mdp(arrays, "training", state_count),
            start=StartDistribution(
                arrays["training/start_states"], arrays["training/start_probability"]
            ),
            start_sample_count=document["start_samples"],
            time_limit=document["time_limit"],
            untried_counts=arrays["training/untried_counts"],
            time_structure=TimeStructure(
                tuple(document["phase_starts"]),
                document["episode_length"],
                document["hidden_state"],
            ),
            max_step=max_step,
            is_stochastic=document["stochastic"],
        )
