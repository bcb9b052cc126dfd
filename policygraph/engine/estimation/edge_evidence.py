"""The samples behind the edges of a learned stochastic graph, which its copies keep."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from policygraph.engine.evaluation.policy_chain import StateActionLookup
from policygraph.engine.evaluation.value_model import ValueModel
from policygraph.engine.policies.snapshot import PolicySnapshot
from policygraph.mdp.mdp_serialization import dump_mdp, restore_mdp
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.storage.checkpoint import Checkpoint
from policygraph.utils.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class EdgeEvidence:
    """The two folds of a learner's samples, over the state indices of a graph.

    Attributes:
        training: The MDP whose outcomes the learned edges have.
        held_out: As `ValueModel.mdp`; `pooled` is its `pooled_mdp`.
        is_independent: As in `ValueModel`, like the three fields after it.
        is_contradicted: Whether the learner's episodes contradicted every model over these states.
    """

    training: TabularMDP
    held_out: TabularMDP
    pooled: TabularMDP
    is_independent: BoolArray
    is_unexplored: BoolArray
    unexplored_range: FloatArray
    parameter: IntArray
    is_contradicted: bool

    @classmethod
    def from_value_model(
        cls, training: TabularMDP, model: ValueModel, *, is_contradicted: bool
    ) -> Self:
        """Return the evidence for edges from `training`, whose policies `model` values."""
        return cls(
            training=training,
            held_out=model.mdp,
            pooled=model.pooled_mdp,
            is_independent=model.is_independent,
            is_unexplored=model.is_unexplored,
            unexplored_range=model.unexplored_range,
            parameter=model.parameter,
            is_contradicted=is_contradicted,
        )

    @classmethod
    def create_contradicted(cls, objective_count: int) -> Self:
        """Return the evidence, with no samples, for edges that only record single episodes."""
        indices = np.zeros(0, np.intp)
        flags = np.zeros(0, bool)
        mdp = TabularMDP.from_outcomes(
            0,
            state=indices,
            action=indices,
            outcome_count=indices,
            next_state=indices,
            terminated=flags,
            probability=np.zeros(0),
            reward=np.zeros((0, objective_count)),
        )
        return cls(
            training=mdp,
            held_out=mdp,
            pooled=mdp,
            is_independent=flags,
            is_unexplored=flags,
            unexplored_range=np.zeros(objective_count),
            parameter=indices,
            is_contradicted=True,
        )

    def build_value_model(self, snapshot: PolicySnapshot) -> ValueModel:
        """Return the model that values the policies of `snapshot`, from its start."""
        state_count = snapshot.mdp.state_count
        return ValueModel(
            mdp=replace(self.held_out, state_count=state_count),
            pooled_mdp=replace(self.pooled, state_count=state_count),
            start=snapshot.start,
            start_sample_count=math.inf,
            fallback_actions=snapshot.fallback_actions,
            is_independent=self.is_independent,
            is_unexplored=self.is_unexplored,
            unexplored_range=self.unexplored_range,
            parameter=self.parameter,
        )

    def find_learned_steps(self, steps: TabularMDP) -> BoolArray:
        """Return whether each pair of `steps` has the outcomes that it has in `training`."""
        training = replace(self.training, state_count=steps.state_count)
        action_count = 1 + max(training.action.max(initial=0), steps.action.max(initial=0))
        pairs = StateActionLookup(training, range(action_count)).find(steps.state, steps.action)
        is_close = np.isclose(
            _summarize_outcomes(steps), _summarize_outcomes(training)[pairs], rtol=1e-9, atol=1e-12
        )
        is_found = (pairs >= 0) & (training.action[pairs] == steps.action)
        return np.asarray(is_found & is_close.all(axis=1))

    def override_pairs(self, given: TabularMDP) -> Self:
        """Return evidence in which the pairs of `given`, which are distinct, are exact."""

        def find_other_pairs(mdp: TabularMDP) -> IntArray:
            keys, given_keys = (
                item.action.astype(np.int64) * given.state_count + item.state
                for item in (mdp, given)
            )
            return np.flatnonzero(~np.isin(keys, given_keys))

        kept = self._select_pairs(find_other_pairs(self.training), find_other_pairs(self.pooled))
        count = given.state_action_count
        # An infinite count would make the held-out fraction undefined.
        sampled = replace(given, visit_count=np.full(count, 1 / np.finfo(float).eps))
        return replace(
            kept,
            training=kept.training.concatenate(replace(given, visit_count=np.ones(count))),
            held_out=kept.held_out.concatenate(sampled),
            pooled=kept.pooled.concatenate(sampled),
            is_independent=np.append(kept.is_independent, np.ones(count, bool)),
            is_unexplored=np.append(kept.is_unexplored, np.zeros(count, bool)),
            parameter=np.append(kept.parameter, -1 - np.arange(count)),
        )

    def reindex_states(self, new_indices: IntArray) -> Self:
        """Return the evidence over other state indices. A step into a state of index -1 ends."""

        def reindex(mdp: TabularMDP) -> TabularMDP:
            next_state = new_indices[mdp.next_state]
            return replace(
                mdp,
                state_count=1 + int(new_indices.max(initial=0)),
                state=new_indices[mdp.state],
                next_state=next_state.clip(0),
                terminated=mdp.terminated | (next_state < 0),
            )

        kept = self._select_pairs(
            np.flatnonzero(new_indices[self.training.state] >= 0),
            np.flatnonzero(new_indices[self.pooled.state] >= 0),
        )
        return replace(
            kept,
            training=reindex(kept.training),
            held_out=reindex(kept.held_out),
            pooled=reindex(kept.pooled),
        )

    def state_dict(self) -> Checkpoint:
        """Return the document `evidence`, and the arrays under `evidence/`."""
        document = {"state_count": self.training.state_count, "contradicted": self.is_contradicted}
        arrays = {
            **dump_mdp(self.training, "evidence/training"),
            **dump_mdp(self.held_out, "evidence/held_out"),
            **dump_mdp(self.pooled, "evidence/pooled"),
            "evidence/is_independent": self.is_independent,
            "evidence/is_unexplored": self.is_unexplored,
            "evidence/unexplored_range": self.unexplored_range,
            "evidence/parameter": self.parameter,
        }
        return Checkpoint({"evidence": document}, arrays)

    @classmethod
    def from_state_dict(cls, checkpoint: Checkpoint) -> Self:
        """Invert `state_dict`."""
        document = checkpoint.documents["evidence"]
        arrays = checkpoint.arrays
        state_count = document["state_count"]
        return cls(
            training=restore_mdp(arrays, "evidence/training", state_count),
            held_out=restore_mdp(arrays, "evidence/held_out", state_count),
            pooled=restore_mdp(arrays, "evidence/pooled", state_count),
            is_independent=arrays["evidence/is_independent"],
            is_unexplored=arrays["evidence/is_unexplored"],
            unexplored_range=arrays["evidence/unexplored_range"],
            parameter=arrays["evidence/parameter"],
            is_contradicted=document["contradicted"],
        )

    def _select_pairs(self, training_pairs: IntArray, pooled_pairs: IntArray) -> Self:
        return replace(
            self,
            training=self.training.select_state_actions(training_pairs),
            held_out=self.held_out.select_state_actions(pooled_pairs),
            pooled=self.pooled.select_state_actions(pooled_pairs),
            is_independent=self.is_independent[pooled_pairs],
            is_unexplored=self.is_unexplored[pooled_pairs],
            parameter=self.parameter[pooled_pairs],
        )


def _summarize_outcomes(mdp: TabularMDP) -> FloatArray:
    """Return each pair's mean reward, and a checksum of its distribution over the next states."""
    checksums = mdp.probability * np.sqrt(np.pi + mdp.next_state)
    totals = np.bincount(mdp.state_action, checksums, mdp.state_action_count)
    return np.column_stack([totals, mdp.mean_reward])
