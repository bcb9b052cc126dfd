"""`SegmentGNN`: the graph network of section 5 of the TD paper."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from policygraph.errors import InputError, StorageError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.graphs.segments import EntryKey
from policygraph.learners.deep.common.networks import (
    resolve_device,
    seed_initialization,
    to_float_array,
    use_one_thread,
)
from policygraph.learners.deep.common.serialization import dump_weights, restore_weights
from policygraph.learners.deep.common.training import GuardedAdam, roll_back_on_divergence
from policygraph.learners.deep.segment_gnn.network import SegmentNetwork
from policygraph.learners.deep.segment_gnn.segment_graph import (
    SegmentGraph,
    build_segment_graph,
    read_exact_sums,
)
from policygraph.storage.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.files import AnyPath
from policygraph.utils.validation import create_rng, require_integer

type Connection = tuple[EntryKey, EntryKey]
"""The keys of a source segment, and of the target segment that it would continue with."""

MAX_CYCLE_QUERY_SIZE = 10_000_000
"""The limit on the connections of one call, and on their distinct sources times the segments."""

_DOCUMENT_NAME = "segment_gnn"
_MAX_CHUNK_SIZE = 200_000


@dataclass(frozen=True)
class SegmentGNNConfig:
    """Constants of training. All are empirical.

    Attributes:
        learning_rate: The initial rate, which decays to 0 along a cosine.
        graphs_per_update: The graphs in one batch.
        queries_per_graph: The source segments whose connections each update classifies.
        max_loop_rounds: The rounds beyond the number of segments, in which loops converge.
    """

    learning_rate: float = 0.01
    graphs_per_update: int = 4
    queries_per_graph: int = 4
    max_loop_rounds: int = 1_000


_CONFIG = SegmentGNNConfig()


class SegmentPrediction(NamedTuple):
    """What `SegmentGNN.predict` returns.

    Attributes:
        keys: The (state, action, color) of each segment's first entry. A segment that another one
            joins is cut there, and has a key for each part.
        returns: Shape (keys, objectives). The predicted value of each of these entries. It is NaN
            if the entry leads to a stochastic cycle, whose value depends on a stationary
            distribution.
        lengths: Shape (keys,). Their predicted lengths, with NaN for the same entries.
        connections: The (source key, target key) of each classified connection.
        cycle_probabilities: Shape (connections,). The probability that the target leads back to the
            source, so that the connection closes a cycle.
    """

    keys: tuple[EntryKey, ...]
    returns: FloatArray
    lengths: FloatArray
    connections: tuple[Connection, ...]
    cycle_probabilities: FloatArray


class _Example(NamedTuple):
    """A training graph, whose sums are divided by the mean magnitude of each column's targets.

    A target that the inputs do not determine is NaN.
    """

    segments: SegmentGraph
    local_sums: FloatArray
    exact_sums: FloatArray


class SegmentGNN:
    """A graph network over the Stationary Segments Mapping. See docs/segment-gnn.md.

    A node is a segment, whose only inputs are its own rewards and number of steps. The network
    predicts the return and length of the whole trajectory from each segment, and whether a
    connection between two segments closes a cycle.

    Args:
        seed: Determines the initial weights and the batches.
        device: Where torch computes.
    """

    def __init__(self, *, seed: Any = None, device: str | torch.device = "cpu") -> None:
        self._rng = create_rng(seed)
        with seed_initialization(self._rng):
            self._network = SegmentNetwork().to(resolve_device(device))
        self._is_fitted = False

    def fit(self, graphs: Iterable[PolicyGraph], *, updates: int = 400) -> Self:
        """Train against the exact values, lengths and reachability of `graphs`.

        Args:
            graphs: Policy graphs, which may differ in their objectives and units.
            updates: The number of gradient updates. A further call continues from these weights.

        Returns:
            The model itself.

        Raises:
            InputError: An argument is invalid, or no graph has a link between two segments.
            DivergenceError: Training diverged. The weights are those from before this call.
        """
        updates = require_integer("updates", updates, minimum=1)
        if isinstance(graphs, PolicyGraph):
            graphs = [graphs]
        if not isinstance(graphs, Iterable):
            raise InputError(f"graphs must be a list of pg.PolicyGraph, got {graphs!r}.")
        examples = [example for example in map(_build_example, graphs) if example is not None]
        if not any(len(example.segments.links) for example in examples):
            raise InputError(
                "graphs has no segment that continues with another one, so there is nothing to "
                "fit. Give graphs of trained learners, or extend the graphs."
            )
        optimizer = GuardedAdam("segment network", self._network.get_named_parameters())
        with use_one_thread(), roll_back_on_divergence(self._network, optimizer):
            for update in range(updates):
                indices = self._rng.integers(len(examples), size=_CONFIG.graphs_per_update)
                loss = self._compute_loss([examples[index] for index in indices])
                decay = (1 + math.cos(math.pi * update / updates)) / 2
                optimizer.step(loss, _CONFIG.learning_rate * decay)
        self._is_fitted = True
        return self

    def predict(
        self,
        graph: PolicyGraph,
        connections: Iterable[Connection] | None = None,
        *,
        max_segment_length: int | None = None,
    ) -> SegmentPrediction:
        """Predict each segment's return and length, and which connections close a cycle.

        Args:
            graph: A policy graph of any size.
            connections: Pairs of `SegmentPrediction.keys`. By default, each segment that stops
                without terminating is paired with each segment that starts where it stops.
            max_segment_length: Cuts longer segments, to get keys and predictions inside them.

        Raises:
            InputError: The model is not fitted, an argument is invalid, or the connections exceed
                `MAX_CYCLE_QUERY_SIZE`.
        """
        self._require_fitted()
        if max_segment_length is not None:
            max_segment_length = require_integer("max_segment_length", max_segment_length, 1)
        segments = _contract_graph(graph, max_segment_length)
        node_pairs = _resolve_connections(segments, connections)
        sums = segments.local_sums
        probabilities: FloatArray = np.zeros(0)
        if len(segments):
            with use_one_thread(), torch.no_grad():
                sums = self._predict_sums(segments)
                probabilities = self._predict_cycles(segments, node_pairs)
        keys = segments.keys
        return SegmentPrediction(
            keys=keys,
            returns=sums[:, :-1],
            lengths=sums[:, -1],
            connections=tuple((keys[source], keys[target]) for source, target in node_pairs),
            cycle_probabilities=probabilities,
        )

    def save(self, path: AnyPath) -> None:
        """Write the weights to a file, atomically."""
        self._require_fitted()
        write_checkpoint(Checkpoint({_DOCUMENT_NAME: {}}, dump_weights(self._network)), path)

    @classmethod
    def load(cls, path: AnyPath, *, seed: Any = None, device: str | torch.device = "cpu") -> Self:
        """Read a file that `save` wrote.

        Raises:
            StorageError: The file is damaged or holds something else.
        """
        checkpoint = read_checkpoint(path)
        if _DOCUMENT_NAME not in checkpoint.documents:
            raise StorageError(f"{path} does not hold a SegmentGNN. Open it with pg.load.")
        model = cls(seed=seed, device=device)
        restore_weights(model._network, checkpoint.arrays)
        model._is_fitted = True
        return model

    def _require_fitted(self) -> None:
        if not self._is_fitted:
            raise InputError("This SegmentGNN is not fitted. Call fit(graphs) first.")

    def _to_tensor(self, array: Any) -> Tensor:
        return self._network.to_tensor(array).float()

    def _predict_sums(self, segments: SegmentGraph) -> FloatArray:
        # The network is homogeneous, so this scale only keeps float32 from overflowing.
        scale = _compute_scale(segments.local_sums)
        sums = self._network.predict_sums(
            self._to_tensor(segments.local_sums / scale),
            self._network.to_tensor(segments.links),
            self._to_tensor(segments.link_weights),
            max_rounds=len(segments) + _CONFIG.max_loop_rounds,
        )
        return np.where(segments.is_summable[:, None], to_float_array(sums) * scale, np.nan)

    def _predict_cycles(self, segments: SegmentGraph, node_pairs: IntArray) -> FloatArray:
        sources, query_indices = np.unique(node_pairs[:, 0], return_inverse=True)
        links = self._network.to_tensor(segments.links)
        probabilities = np.zeros(len(node_pairs))
        chunk_size = max(1, _MAX_CHUNK_SIZE // len(segments))
        for offset in range(0, len(sources), chunk_size):
            is_source = np.arange(len(segments))[:, None] == sources[offset : offset + chunk_size]
            logits = self._network.predict_cycle_logits(
                self._to_tensor(is_source), links, max_rounds=len(segments)
            )
            is_in_chunk = query_indices // chunk_size == offset // chunk_size
            indices = node_pairs[is_in_chunk, 1], query_indices[is_in_chunk] - offset
            probabilities[is_in_chunk] = to_float_array(logits.sigmoid())[indices]
        return probabilities

    def _compute_loss(self, examples: Sequence[_Example]) -> Tensor:
        """Return the loss on the disjoint union of `examples`, with one random objective each."""
        parts = []
        node_count = 0
        for segments, local_sums, exact_sums in examples:
            columns = [self._rng.integers(local_sums.shape[1] - 1), -1]
            sources = self._rng.integers(len(segments), size=_CONFIG.queries_per_graph)
            # The negated rewards have the negated return, so both signs are always trained.
            signs = np.array([self._rng.choice([-1, 1]), 1])
            parts.append(
                (
                    local_sums[:, columns] * signs,
                    exact_sums[:, columns] * signs,
                    segments.link_weights[:, columns],
                    np.arange(len(segments))[:, None] == sources,
                    np.column_stack([segments.find_ancestors(int(source)) for source in sources]),
                    segments.links + node_count,
                )
            )
            node_count += len(segments)
        *arrays, link_array = map(np.concatenate, zip(*parts, strict=True))
        inputs, targets, link_weights, is_source, is_ancestor = map(self._to_tensor, arrays)
        links = self._network.to_tensor(link_array)
        max_rounds = max(len(example.segments) for example in examples)
        sums = self._network.predict_sums(inputs, links, link_weights, max_rounds)
        logits = self._network.predict_cycle_logits(is_source, links, max_rounds)
        # The logarithm bounds the gradient where an update with a gain above 1 explodes.
        errors = torch.where(targets.isnan(), 0, sums - targets.nan_to_num())
        sum_loss = errors.abs().log1p().mean()
        positive_fraction = is_ancestor.mean()
        class_weights = torch.where(is_ancestor > 0, positive_fraction, 1 - positive_fraction)
        cycle_loss = functional.binary_cross_entropy_with_logits(
            logits, is_ancestor, weight=1 / class_weights
        )
        return sum_loss + cycle_loss


def _contract_graph(graph: Any, max_steps: int | None = None) -> SegmentGraph:
    if not isinstance(graph, PolicyGraph):
        raise InputError(
            f"A graph must be a pg.PolicyGraph, got a {type(graph).__name__}. Give learner.graph, "
            "or convert a NetworkX graph with pg.PolicyGraph.from_networkx."
        )
    return build_segment_graph(graph, max_steps)


def _compute_scale(sums: FloatArray) -> FloatArray:
    magnitudes = abs(sums).mean(axis=0)
    return np.where(magnitudes > 0, magnitudes, 1.0)


def _build_example(graph: PolicyGraph) -> _Example | None:
    segments = _contract_graph(graph)
    if not len(segments):
        return None
    exact_sums = read_exact_sums(graph, segments.keys)
    has_target = segments.is_summable & np.isfinite(exact_sums).all(axis=1)
    scale = _compute_scale(exact_sums[has_target] if has_target.any() else segments.local_sums)
    exact_sums[~has_target] = np.nan
    return _Example(segments, segments.local_sums / scale, exact_sums / scale)


def _resolve_connections(
    segments: SegmentGraph, connections: Iterable[Connection] | None
) -> IntArray:
    """Return the source and target node of each connection, with shape (connections, 2)."""
    if connections is None:
        pairs = itertools.islice(segments.iterate_open_connections(), MAX_CYCLE_QUERY_SIZE + 1)
        node_pairs: IntArray = np.fromiter(pairs, np.dtype((np.intp, 2)))
    else:
        node_by_key = {key: node for node, key in enumerate(segments.keys)}
        try:
            nodes = [(node_by_key[source], node_by_key[target]) for source, target in connections]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"connections must hold (source key, target key) pairs, but raised {error!r}. "
                "predict(graph, connections=[]).keys lists the keys of the segments."
            ) from None
        node_pairs = np.array(nodes, np.intp).reshape(-1, 2)
    source_count = len(np.unique(node_pairs[:, 0]))
    if max(len(node_pairs), source_count * len(segments)) > MAX_CYCLE_QUERY_SIZE:
        raise InputError(
            f"{len(node_pairs):,} connections from {source_count:,} of {len(segments):,} segments "
            f"exceed the query size {MAX_CYCLE_QUERY_SIZE:,}. Pass fewer as connections=, or "
            "connections=[] for returns and lengths alone."
        )
    return node_pairs
