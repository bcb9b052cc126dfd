"""One measured episode of a policy: its value, its segments, and its entries in a policy graph."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from policygraph.graphs.entry_store import END
from policygraph.graphs.operations import add_cycle, extend_entries
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.deep.common.episodes import Episode
from policygraph.learners.deep.common.layered_chain import build_node_mdp
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.utils.arrays import FloatArray, IntArray

# Empirical: the part of an aperiodic run that is discarded as transient.
_BURN_IN_FRACTION = 0.2


class Periodicity(NamedTuple):
    """A run repeats every `period` steps from the step `start` on."""

    start: int
    period: int


def find_periodicity(episode: Episode) -> Periodicity | None:
    """Return the shortest period with which at least the last two thirds of a run repeat."""
    steps = np.column_stack([episode.observations[:-1], episode.actions, episode.rewards])
    max_start = len(steps) // 3
    is_repeat = (steps[-2::-1] == steps[-1]).all(axis=1)
    for period in (1 + np.flatnonzero(is_repeat[:max_start])).tolist():
        mismatches = np.flatnonzero((steps[period:] != steps[:-period]).any(axis=1))
        start = int(mismatches.max(initial=-1)) + 1
        if start <= max_start:
            return Periodicity(start, period)
    return None


def measure_gain(episode: Episode) -> FloatArray:
    """Return the mean reward of a run's cycle or, if it has none, of all but its first steps."""
    periodicity = find_periodicity(episode)
    if periodicity is None:
        rewards = episode.rewards[int(_BURN_IN_FRACTION * len(episode)) :]
    else:
        rewards = episode.rewards[periodicity.start : sum(periodicity)]
    return np.asarray(rewards.mean(axis=0))


def measure_return(episode: Episode, gamma: float) -> FloatArray:
    """Return the sum of the rewards, discounted by `gamma`."""
    return np.asarray(gamma ** np.arange(len(episode)) @ episode.rewards)


@dataclass(frozen=True, eq=False)
class Trace:
    """The episode that represents a policy in the graph.

    Attributes:
        episode: The episode, with summarized observations.
        value: Its return or gain.
        segments: The index of the segment of each step that the graph shows.
        cycle_start: The step from which those steps form a cycle, or None.
    """

    episode: Episode
    value: FloatArray
    segments: IntArray
    cycle_start: int | None


def create_trace(
    episode: Episode,
    value: FloatArray,
    labels: Sequence[int],
    make_state_key: Callable[[FloatArray], Hashable],
    *,
    continuing: bool,
) -> Trace:
    """Cut an episode into stationary segments.

    A segment ends where the actor's label changes, and before it would revisit a state. A periodic
    run ends in a cycle if one period visits each state once.
    """
    periodicity = find_periodicity(episode) if continuing else None
    step_count = len(episode) if periodicity is None else sum(periodicity)
    states = [make_state_key(row) for row in episode.observations[:step_count]]
    cycle_start = None
    if periodicity and len(set(states[periodicity.start :])) == periodicity.period:
        cycle_start = periodicity.start
    is_boundary = np.zeros(step_count, bool)
    visited_states: set[Hashable] = set()
    for step, state in enumerate(states):
        if step == cycle_start:
            is_boundary[step] = step > 0
            break
        if step and (labels[step] != labels[step - 1] or state in visited_states):
            is_boundary[step] = True
            visited_states.clear()
        visited_states.add(state)
    return Trace(episode, value, is_boundary.cumsum(), cycle_start)


def add_trace(
    graph: PolicyGraph,
    model: TransitionCounts,
    trace: Trace,
    *,
    colors: Sequence[int],
    make_state_key: Callable[[FloatArray], Hashable],
    decode_action: Callable[[Any], Any],
) -> int:
    """Add an entry for each step of `trace`, and return the id of the first.

    Args:
        graph: The graph to extend.
        model: The graph's model, which gets the states and actions.
        trace: The steps.
        colors: The color of each segment. No other trace of the graph may have these.
        make_state_key: Converts a summarized observation to a node.
        decode_action: Converts an encoded action to the environment's.
    """
    episode = trace.episode
    step_count = len(trace.segments)
    steps = np.arange(step_count)
    observations = episode.observations[: step_count + 1]
    states = np.array([model.add_state(make_state_key(row)) for row in observations])
    actions = map(decode_action, episode.actions[:step_count])
    mdp = build_node_mdp(
        states=states[:-1],
        actions=np.array([model.state_action_index.add_action(action) for action in actions]),
        source_nodes=steps,
        next_states=states[1:],
        terminated=(steps == len(episode) - 1) & episode.terminated,
        probabilities=np.ones(step_count),
        rewards=episode.rewards[:step_count],
    )
    entries = graph.entries
    unused_color = max(entries.next_color, max(colors) + 1)
    successor_id = END
    if trace.cycle_start is not None:
        # The operations allocate `next_color`, so setting it gives an entry its stable color.
        entries.next_color = colors[trace.segments[-1]]
        entries.cycles.clear()
        successor_id = int(add_cycle(graph, mdp, steps[trace.cycle_start :])[0])
    for step in steps[: trace.cycle_start][::-1].tolist():
        color = colors[trace.segments[step]]
        entries.next_color = color
        (entry_id,) = extend_entries(
            graph, mdp, np.array([step]), np.array([[successor_id]]), new_segment=True
        )
        if entries.color[successor_id] == color:
            entries.segment_predecessor[successor_id] = entry_id
        successor_id = int(entry_id)
    entries.next_color = unused_color
    return successor_id
