"""A model of an environment as a NetworkX graph."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import networkx as nx
import numpy as np

from policygraph.errors import InputError
from policygraph.graphs.adjacency import Edge, EdgeArrays
from policygraph.graphs.export.drn import format_mdp_drn
from policygraph.graphs.networkx_view import ArrayBackedGraph
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.model import Model
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import IntArray
from policygraph.utils.files import AnyPath, write_text


class ObservedModel(ArrayBackedGraph):
    """A learner's model as a read-only `networkx.MultiDiGraph`, with one edge for each outcome.

    An edge has `action`, `terminated`, `count`, `probability`, the mean `reward` and its standard
    deviation `spread`. `copy()` returns a graph that NetworkX can mutate.

    Args:
        incoming_graph_data: As for `networkx.MultiDiGraph`.
        model: The model to show. NetworkX omits it when it creates copies and views.
        continuing: Whether termination teleports to the start, which matters to `to_drn`.
        **attributes: Graph attributes.
    """

    edge_attribute_names = ("action", "terminated", "count", "probability", "reward", "spread")

    def __init__(
        self,
        incoming_graph_data: Any = None,
        *,
        model: Model | None = None,
        continuing: bool = False,
        **attributes: Any,
    ) -> None:
        empty_model = TransitionCounts(StateActionIndex()) if model is None else model
        super().__init__(empty_model, frozen=model is not None)
        self._is_continuing = continuing
        if incoming_graph_data is not None:
            nx.to_networkx_graph(incoming_graph_data, create_using=self)
        self.graph.update(attributes, continuing=continuing)

    @property
    def model(self) -> Model:
        """The model behind the edges."""
        return self._model

    def rebind(self, model: Model, *, continuing: bool) -> None:
        """Show `model` from now on. Views and user attributes stay valid."""
        self._is_continuing = continuing
        self.graph["continuing"] = continuing
        self._replace_model(model)
        self.mark_changed()

    def mark_changed(self) -> None:
        # A new outcome shifts the indices of later ones, which are the edge keys.
        if self._draft is None:
            self._generation += 1
        super().mark_changed()

    def to_drn(self, path: AnyPath | None = None) -> str:
        """Return the model as an MDP in Storm's DRN format, and write it to `path` if given.

        Raises:
            InputError: The model has no transitions, or this graph is a copy or a view.
        """
        model = self._model
        if not self.is_array_backed:
            raise InputError("A copy or view has no model to export. Use learner.model.to_drn().")
        if not model.state_action_count:
            raise InputError("Nothing has been observed yet. Learn before exporting the model.")
        start = model.get_start_distribution()
        mdp = model.build_mdp()
        if self._is_continuing:
            mdp = mdp.make_continuing(start)
        index = model.state_action_index
        return write_text(format_mdp_drn(mdp, start, index.states.keys, index.objectives), path)

    def _build_edge_arrays(self) -> EdgeArrays:
        mdp = self._model.build_mdp()
        return EdgeArrays(
            keys=np.arange(len(mdp.next_state)),
            sources=mdp.state[mdp.state_action],
            targets=mdp.next_state,
            describe=partial(_describe_outcomes, self._model.state_action_index, mdp),
        )


def _describe_outcomes(
    index: StateActionIndex, mdp: TabularMDP, outcomes: IntArray
) -> Iterator[Edge]:
    states = index.states.keys
    for outcome in outcomes.tolist():
        state_action = mdp.state_action[outcome]
        probability = float(mdp.probability[outcome])
        visit_count = float(mdp.visit_count[state_action])
        attributes = {
            "action": index.actions.keys[mdp.action[state_action]],
            "terminated": bool(mdp.terminated[outcome]),
            "count": 0 if visit_count == np.inf else round(probability * visit_count),
            "probability": probability,
            "reward": tuple(mdp.reward[outcome].tolist()),
            "spread": tuple(np.sqrt(mdp.variance[outcome]).tolist()),
        }
        yield states[mdp.state[state_action]], states[mdp.next_state[outcome]], outcome, attributes
