"""The front of the live entries at one state of a graph, with no solving."""

import math

import numpy as np

from policygraph.engine.estimation.edge_evidence import EdgeEvidence
from policygraph.engine.estimation.held_out import HeldOutValue, compute_held_out_values
from policygraph.engine.estimation.promises import promise_held_out_values
from policygraph.engine.front import Front
from policygraph.engine.policies.entry_automaton import EntryAutomaton
from policygraph.engine.policies.estimate import ValueKind
from policygraph.engine.policies.graph_policy import GraphPolicy
from policygraph.engine.policies.snapshot import PolicySnapshot
from policygraph.errors import InputError
from policygraph.graphs.entry_model import EntryModel
from policygraph.graphs.entry_store import END, EntryKind, EntryStore
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.mdp.tabular_mdp import StartDistribution, TabularMDP
from policygraph.pareto.dominance import ReturnQuantizer, find_nondominated
from policygraph.utils.arrays import FloatArray, IntArray, sum_by_group


class _MultichainAutomaton(EntryAutomaton):
    """Follows entries that may end in different cycles, so that the gain differs between runs."""

    @property
    def has_stochastic_gain(self) -> bool:
        entries = self.snapshot.entries
        entry_ids = entries.find_reachable(self.initial_entry_ids)
        cycle_ids = entry_ids[entries.kind[entry_ids] == EntryKind.CYCLE]
        gains = entries.value[cycle_ids] / entries.length[cycle_ids, None]
        return not np.allclose(gains, gains[0])


def build_entry_front(graph: PolicyGraph, state: int) -> Front:
    """Return the non-dominated live entries at the state index `state` as policies.

    An episodic graph compares returns. A continuing one compares the gains of the entries that
    lead into cycles or, if the state has none, the returns of its trajectories. Steps that were
    learned on a stochastic task are valued on the held-out samples.

    Raises:
        InputError: `graph.is_contradicted`, so its edges promise nothing.
    """
    if graph.is_contradicted:
        raise InputError(
            "This graph's edges do not predict its learner's returns: the task has hidden state, "
            "or they are single episodes of a task that is stochastic or has images. Use "
            "learner.front(), whose values are measured. To take the edges as given, use "
            "pg.PolicyGraph.from_networkx(graph.to_networkx())."
        )
    evidence = graph.get_evidence()
    entries = graph.entries
    entry_ids = entries.get_active_ids()
    entry_ids = entry_ids[entries.state[entry_ids] == state]
    is_endless = entries.kind[entry_ids] >= EntryKind.APPROACH
    horizon = graph.horizon
    if is_endless.any():
        value_kind = ValueKind.GAIN
        entry_ids = entry_ids[is_endless]
        values = _solve_gains(entries, entry_ids)
    else:
        value_kind = ValueKind.TRAJECTORY_RETURN if graph.task.continuing else ValueKind.RETURN
        entry_ids = _select_complete_episodes(entries, entry_ids, horizon)
        values = entries.value[entry_ids]
    if not len(entry_ids):
        return Front([], graph.objectives, value_kind=value_kind)
    # Among equal values the first is kept, so the shortest must come first.
    order = np.argsort(entries.length[entry_ids], kind="stable")
    rewards = entries.edge_table.reward[: entries.edge_table.size]
    quantizer = ReturnQuantizer.from_rewards(rewards, plain_sums=bool((values % 1 == 0).all()))
    order = order[find_nondominated(quantizer.rank(values[order]))]
    start = StartDistribution.at_state(state)
    mdp = _build_mdp(graph)
    if evidence is not None:
        given = mdp.select_state_actions(np.flatnonzero(~evidence.find_learned_steps(mdp)))
        mdp = evidence.override_pairs(given).training
    snapshot = PolicySnapshot.capture(graph, mdp, start, math.inf, horizon)
    automaton_class = _MultichainAutomaton if value_kind == ValueKind.GAIN else EntryAutomaton
    policies = [
        GraphPolicy(
            automaton_class(snapshot, np.array([entry_id]), value),
            value,
            float(entries.length[entry_id]),
            value_kind,
        )
        for entry_id, value in zip(entry_ids[order], values[order], strict=True)
    ]
    front = Front(policies, graph.objectives, value_kind=value_kind)
    if evidence is None:
        return front
    return promise_held_out_values(front, _compute_held_out_values(policies, evidence))


def _compute_held_out_values(
    policies: list[GraphPolicy], evidence: EdgeEvidence
) -> list[HeldOutValue]:
    """Value each policy's learned steps on the held-out fold, and its other steps as given."""
    snapshot = policies[0].automaton.snapshot
    entries = snapshot.entries
    all_ids = np.arange(END + 1, entries.size)
    given_ids = all_ids[~evidence.find_learned_steps(entries.build_mdp(all_ids))]
    groups: dict[tuple[int, ...], list[GraphPolicy]] = {}
    for policy in policies:
        entry_ids = given_ids
        if len(given_ids):
            _, initial_ids = policy.get_initial_entries()
            entry_ids = np.intersect1d(given_ids, entries.find_reachable(initial_ids))
        groups.setdefault(tuple(entry_ids.tolist()), []).append(policy)
    results = []
    for key, group in groups.items():
        newest_ids = entries.select_newest(np.array(key, np.intp))
        overridden = evidence.override_pairs(entries.build_mdp(newest_ids))
        results += compute_held_out_values(group, overridden.build_value_model(snapshot))
    return results


def _select_complete_episodes(
    entries: EntryStore, entry_ids: IntArray, horizon: int | None
) -> IntArray:
    """Drop the entries that are only the last steps of an episode, or that exceed the horizon."""
    if horizon is None:
        return entry_ids
    max_length = entries.max_length[entry_ids]
    is_timed = entries.kind[entry_ids] == EntryKind.TIMED
    is_complete = np.where(is_timed, max_length == horizon, max_length <= horizon)
    if not is_complete.any():
        is_complete = max_length == max_length.max(initial=0)
    return entry_ids[is_complete]


def _solve_gains(entries: EntryStore, initial_ids: IntArray) -> FloatArray:
    entry_ids, edge_indices, edge_nodes, chain = entries.build_chain(initial_ids)
    edges = entries.edge_table
    weighted_rewards = edges.probability[edge_indices, None] * edges.reward[edge_indices]
    gains = chain.solve_average_reward(sum_by_group(edge_nodes, weighted_rewards, chain.size)).gain
    return gains[np.searchsorted(entry_ids, initial_ids)]


def _build_mdp(graph: PolicyGraph) -> TabularMDP:
    """Return the model with its sample counts, or else the transitions of the entries."""
    model = graph.model
    if graph.is_editable or not model.state_action_count:
        return EntryModel(graph.entries).build_mdp()
    mdp = model.build_mdp()
    return mdp.make_continuing(model.get_start_distribution()) if graph.task.continuing else mdp
