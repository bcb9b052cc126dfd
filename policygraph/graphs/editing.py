"""The graph operations on public keys, as thin checked layers over `operations.py`.

Each function validates its arguments completely before it changes anything. `PolicyGraph`
documents their arguments.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from policygraph.graphs import operations
from policygraph.graphs.entry_store import END, EntryKind, EntryStore
from policygraph.graphs.errors import InvalidEditError
from policygraph.graphs.segments import EntryKey
from policygraph.graphs.steps import Step, build_step_mdp, find_entry, parse_key, parse_steps
from policygraph.mdp.markov_chain import MarkovChain
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import IntArray, sort_unique
from policygraph.utils.keys import make_key
lazy from policygraph.graphs.policy_graph import PolicyGraph

type _Decisions = list[tuple[Hashable, Hashable]]
"""The (state, action) keys of entries that are about to be added."""


def extend_entry(graph: PolicyGraph, state: Any, action: Any, outcomes: Any) -> EntryKey:
    """Add one entry, and return its key."""
    (step,) = parse_steps(graph.entries, [(state, action, outcomes)])
    decisions = [(step.state, make_key(step.action))]
    successor_ids = np.array(step.successor_ids)
    _require_consistent_endings(graph.entries, successor_ids)
    _require_stationary(graph, decisions, successor_ids)
    new_segment = _needs_new_segment(graph, decisions, step.successor_ids[0])
    mdp = _register_steps(graph, [step])
    entry_ids = operations.extend_entries(
        graph, mdp, np.arange(1), successor_ids[None], new_segment=new_segment
    )
    return graph.entries.get_key(entry_ids[0])


def prune_entry(graph: PolicyGraph, key: Any) -> None:
    """Deactivate one entry."""
    operations.prune_entries(graph, np.array([find_entry(graph.entries, key)]))


def split_segment(graph: PolicyGraph, key: Any) -> EntryKey | None:
    """Cut a segment before `key`, and return the new key of the prefix's first entry."""
    entries = graph.entries
    entry_id = find_entry(entries, key, allow_pruned=True)
    if entries.kind[entry_id] == EntryKind.CYCLE:
        raise InvalidEditError(
            f"The entry {key!r} is on a cycle, which has one color and cannot be split."
        )
    prefix_ids = operations.split_segments(graph, np.array([entry_id]))
    prefix_ids = prefix_ids[entries.is_active[prefix_ids]]
    return entries.get_key(prefix_ids[-1]) if len(prefix_ids) else None


def reconnect_prefixes(graph: PolicyGraph, key: Any, onto: Any) -> EntryKey:
    """Rebuild the prefixes that `key` names onto `onto`; return the first one's new first key."""
    entries = graph.entries
    onto_id = find_entry(entries, onto)
    prefixes = [
        _collect_prefix(entries, last_id) for last_id in _find_prefix_ends(entries, key, onto_id)
    ]
    decisions_by_prefix: list[_Decisions] = []
    for prefix_ids in prefixes:
        edges = entries.edge_table
        edge_indices, _ = entries.get_edge_indices(prefix_ids[:1])
        is_redirected = edges.next_state[edge_indices] == entries.state[onto_id]
        is_redirected &= ~edges.terminated[edge_indices]
        successor_ids = np.where(is_redirected, onto_id, edges.successor[edge_indices])
        decisions_by_prefix.append([entries.get_key(entry_id)[:2] for entry_id in prefix_ids])
        _require_consistent_endings(entries, successor_ids)
        _require_stationary(graph, decisions_by_prefix[-1], successor_ids)
    first_ids = []
    for prefix_ids, decisions in zip(prefixes, decisions_by_prefix, strict=True):
        new_segment = _needs_new_segment(graph, decisions, onto_id)
        new_ids = operations.reconnect_segment(graph, prefix_ids, onto_id, new_segment=new_segment)
        first_ids.append(new_ids[-1])
    return entries.get_key(first_ids[0])


def find_suffix(entries: EntryStore, key: Any, state: Any) -> EntryKey | None:
    """Return the nearest entry at `state` that `key` leads to, or None."""
    entry_id = find_entry(entries, key, allow_pruned=True)
    state_index = entries.state_action_index.states.index_by_key.get(parse_key("state", state))
    # `operations.find_suffixes` is faster on many trajectories, but cannot branch or loop.
    for layer in entries.iterate_layers(np.array([entry_id])):
        matches = layer[entries.state[layer] == state_index]
        if len(matches):
            return entries.get_key(matches[0])
    return None


def close_cycle(graph: PolicyGraph, arguments: Any) -> list[EntryKey]:
    """Add a cycle, and return the key of each step."""
    if not graph.task.continuing:
        raise InvalidEditError(
            "A cycle never ends, so it needs a graph with continuing=True. For a loop that "
            "terminates, use graph.link(steps)."
        )
    steps = parse_steps(graph.entries, arguments)
    chain = _build_step_chain(steps)
    states = {step.state for step in steps}
    for step in steps:
        for outcome in step.outcomes:
            if outcome.terminated or outcome.successor or outcome.next_state not in states:
                raise InvalidEditError(
                    f"The outcome {outcome} of state {step.state!r} leaves the cycle. Every "
                    "outcome must lead to the state of a step, with no termination or successor."
                )
    if len(set(chain.label_strong_components().tolist())) > 1:
        raise InvalidEditError(
            "The steps do not form one cycle: every state must be reachable from every other."
        )
    mdp = _register_steps(graph, steps)
    entries = graph.entries
    states_and_actions = mdp.state.tolist(), mdp.action.tolist()
    if not _has_same_steps(entries, operations.find_cycle(graph, *states_and_actions), mdp):
        entries.cycles.pop(frozenset(zip(*states_and_actions, strict=True)), None)
    entry_ids = operations.add_cycle(graph, mdp, np.arange(len(steps)))
    key_by_state = {key[0]: key for key in map(entries.get_key, entry_ids.tolist())}
    return [key_by_state[step.state] for step in steps]


def link_steps(graph: PolicyGraph, arguments: Any) -> list[EntryKey]:
    """Add entries that may loop before they end, and return the key of each step."""
    steps = parse_steps(graph.entries, arguments)
    chain = _build_step_chain(steps)
    exit_ids = _find_exits(graph, steps)
    if graph.task.gamma == 1 and chain.find_nonterminating().any():
        raise InvalidEditError(
            "The steps can loop forever, so their return is undefined. Give the loop an exit, or "
            "use graph.close_cycle(steps) in a continuing graph."
        )
    _require_stationary(graph, [(step.state, make_key(step.action)) for step in steps], exit_ids)
    mdp = _register_steps(graph, steps)
    entry_ids = operations.link_entries(graph, mdp, np.arange(len(steps)), exit_ids)
    graph.entries.index_segments(entry_ids)
    return [graph.entries.get_key(entry_id) for entry_id in entry_ids.tolist()]


def _register_steps(graph: PolicyGraph, steps: list[Step]) -> TabularMDP:
    index = graph.entries.state_action_index
    if not index.objectives:
        # The first reward fixes the number of objectives, and so the width of the columns.
        index.reward_validator.validate(steps[0].outcomes[0].reward)
        graph.clear_entries()
    return build_step_mdp(graph.entries, steps)


def _require_consistent_endings(entries: EntryStore, successor_ids: IntArray) -> None:
    is_endless = entries.kind[successor_ids] >= EntryKind.APPROACH
    if is_endless.any() and not is_endless.all():
        raise InvalidEditError(
            "Some outcomes lead into a cycle and others end, so the entry has neither a return "
            "nor a reward per step. Give every outcome a successor that leads into a cycle."
        )


def _require_stationary(graph: PolicyGraph, decisions: _Decisions, successor_ids: IntArray) -> None:
    """In a stationary graph, `decisions` and what follows must take one action per state."""
    entries = graph.entries
    index = entries.state_action_index
    successor_ids = sort_unique(successor_ids[successor_ids != END])
    if not graph.task.stationary or not len(successor_ids):
        return
    # One successor is stationary by induction, so the traversal is needed only after a conflict.
    if len(successor_ids) == 1 and not any(
        index.actions.keys[other_action] != action
        for state, action in decisions
        for other_action in graph.model.get_tried_actions(index.states.index_by_key.get(state, -2))
    ):
        return
    action_by_state = dict(decisions)
    for entry_id in entries.find_reachable(successor_ids).tolist():
        state, action, _ = entries.get_key(entry_id)
        if action_by_state.setdefault(state, action) != action:
            raise InvalidEditError(
                f"The policy would take both {action_by_state[state]!r} and {action!r} in state "
                f"{state!r}, but the graph has stationary=True. Choose another successor."
            )


def _needs_new_segment(graph: PolicyGraph, decisions: _Decisions, successor_id: int) -> bool:
    """Return whether joining the successor's segment would alter a cycle or duplicate a state."""
    entries = graph.entries
    if not graph.task.stationary or successor_id == END:
        return False
    if entries.kind[successor_id] == EntryKind.CYCLE:
        return True
    segment_ids = np.flatnonzero(entries.color[: entries.size] == entries.color[successor_id])
    state_indices = entries.state_action_index.states.index_by_key
    states = [state_indices[state] for state, _ in decisions if state in state_indices]
    return bool(np.isin(entries.state[segment_ids], states).any())


def _find_prefix_ends(entries: EntryStore, key: Any, onto_id: int) -> list[int]:
    """Return the last entry of each prefix that `reconnect(key, onto)` redirects."""
    entry_id = find_entry(entries, key, allow_pruned=True)
    edges = entries.edge_table
    onto = entries.get_key(onto_id)
    if entries.state[entry_id] == entries.state[onto_id]:
        ids = entries.get_active_ids()
        ids = ids[(entries.kind[ids] != EntryKind.CYCLE) & (ids != onto_id)]
        edge_indices, id_indices = entries.get_edge_indices(ids)
        ids = sort_unique(ids[id_indices[edges.successor[edge_indices] == entry_id]])
        if entry_id == onto_id or not len(ids):
            raise InvalidEditError(
                f"There is nothing to reconnect: no live entry would change from {key!r} to "
                f"{onto!r}."
            )
        return list(ids.tolist())
    if entries.kind[entry_id] == EntryKind.CYCLE:
        raise InvalidEditError(f"The entry {key!r} is on a cycle, which cannot be reconnected.")
    color = entries.color[entry_id]
    while entries.is_active[entry_id] and entries.color[entry_id] == color:
        edge_indices, _ = entries.get_edge_indices(np.array([entry_id]))
        next_states = edges.next_state[edge_indices[~edges.terminated[edge_indices]]]
        if entries.state[onto_id] in next_states:
            return [entry_id]
        if len(edge_indices) > 1:
            break
        entry_id = int(edges.successor[edge_indices[0]])
    raise InvalidEditError(
        f"The live segment of {key!r} does not lead to the state of onto={onto!r}. Give an entry "
        "of a state that the segment enters."
    )


def _collect_prefix(entries: EntryStore, last_id: int) -> IntArray:
    """Return the active entries of a segment, from `last_id` backward."""
    prefix_ids = [last_id]
    while entries.is_active[entries.segment_predecessor[prefix_ids[-1]]]:
        prefix_ids.append(int(entries.segment_predecessor[prefix_ids[-1]]))
    return np.array(prefix_ids)


def _build_step_chain(steps: Sequence[Step]) -> MarkovChain:
    """Return the chain of the outcomes that continue with another of `steps`."""
    node_by_state = {step.state: node for node, step in enumerate(steps)}
    if len(node_by_state) < len(steps):
        raise InvalidEditError(
            f"steps must have one step for each state, got {[step.state for step in steps]!r}."
        )
    sources, targets, probabilities = [], [], []
    for node, step in enumerate(steps):
        for outcome in step.outcomes:
            if not outcome.terminated and outcome.next_state in node_by_state:
                sources.append(node)
                targets.append(node_by_state[outcome.next_state])
                probabilities.append(outcome.probability)
    return MarkovChain(
        len(steps), np.array(sources, np.intp), np.array(targets, np.intp), np.array(probabilities)
    )


def _find_exits(graph: PolicyGraph, steps: Iterable[Step]) -> IntArray:
    """Return the existing entries with which linked `steps` continue."""
    steps = list(steps)
    continuing = graph.task.continuing
    # A step's own state maps to END, which makes a successor there a conflict.
    exit_by_state = dict.fromkeys((step.state for step in steps), END)
    for step in steps:
        for outcome, successor_id in zip(step.outcomes, step.successor_ids, strict=True):
            kind = graph.entries.kind[successor_id]
            if outcome.terminated:
                is_valid = not continuing
            elif successor_id == END:
                is_valid = exit_by_state.get(outcome.next_state) == END
            else:
                is_valid = (
                    exit_by_state.setdefault(outcome.next_state, successor_id) == successor_id
                )
                is_valid &= kind >= EntryKind.APPROACH if continuing else kind == EntryKind.FINISHED
            if not is_valid:
                ending = "leads into a cycle" if continuing else "always terminates"
                raise InvalidEditError(
                    f"Cannot link the outcome {outcome} of state {step.state!r}. An outcome must "
                    "lead to the state of a step, terminate in an episodic graph, or have a "
                    f"successor that {ending} and is the only one at its state."
                )
    return np.array([entry_id for entry_id in exit_by_state.values() if entry_id != END], np.intp)


def _has_same_steps(entries: EntryStore, entry_ids: IntArray, mdp: TabularMDP) -> bool:
    """Return whether the first steps of `entry_ids` have exactly the outcomes of `mdp`."""

    def collect_outcomes(steps: TabularMDP) -> set[tuple[float, ...]]:
        columns = [steps.state[steps.state_action], steps.next_state, steps.probability]
        return set(map(tuple, np.column_stack([*columns, steps.reward]).tolist()))

    return collect_outcomes(entries.build_mdp(entry_ids)) == collect_outcomes(mdp)
