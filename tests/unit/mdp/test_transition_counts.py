"""Counting transitions, against literal numbers."""

import numpy as np
import pytest

from policygraph.mdp.counts_conversion import aggregate_states
from policygraph.mdp.counts_serialization import restore_counts
from policygraph.mdp.indexing import StateActionIndex
from policygraph.mdp.transition_counts import TransitionCounts
from policygraph.storage.checkpoint import read_checkpoint, write_checkpoint


def make_counts(keys=(0, 1, 2)):
    index = StateActionIndex(objectives=["a", "b"])
    index.add_action(0)
    index.add_action(1)
    counts = TransitionCounts(index)
    for key in keys:
        counts.add_state(key)
    counts.record_start(0)
    return counts


def test_outcomes_are_grouped_by_pair_with_their_frequencies():
    counts = make_counts()
    counts.record_transition(0, 0, [1, 0], 1, False, weight=3)
    counts.record_transition(1, 1, [0, 2], 2, True)
    assert not counts.is_stochastic
    counts.record_transition(0, 0, [5, 0], 2, True)
    mdp = counts.build_mdp()
    assert counts.is_stochastic
    assert mdp.visit_count.tolist() == [4, 1]
    assert mdp.next_state.tolist() == [1, 2, 2]
    assert mdp.probability.tolist() == [0.75, 0.25, 1]
    assert mdp.reward.tolist() == [[1, 0], [5, 0], [0, 2]]
    assert counts.get_successors(0, 0) == [(1, False), (2, True)]
    assert counts.count_untried_actions().tolist() == [1, 1, 2]


def test_reward_mean_and_sample_variance():
    counts = make_counts()
    for reward in (2, 4, 9):
        counts.record_transition(0, 0, [reward, 1], 1, False)
    mdp = counts.build_mdp()
    np.testing.assert_allclose(mdp.reward, [[5, 1]])
    np.testing.assert_allclose(mdp.variance, [[13, 0]])


def test_rounding_error_changes_neither_determinism_nor_version():
    counts = make_counts([(0.0,), (0.1,), (float(np.float32(0.1)),)])
    counts.state_action_index.record_dtypes(np.float32(0), np.zeros(2, np.float32))
    counts.record_transition(0, 0, [0.1, 0], 1, False)
    version = counts.version
    assert counts.record_transition(0, 0, [float(np.float32(0.1)), 0], 2, False) == 1
    assert not counts.is_stochastic
    assert counts.version == version


def test_version_follows_the_start_distribution():
    counts = make_counts()
    versions = [counts.version]
    for state in (0, 1, 1, 1):
        counts.record_start(state)
        versions.append(counts.version)
    assert versions[0] == versions[1]
    assert len(set(versions)) == 4
    assert counts.get_start_distribution().probability.tolist() == [0.4, 0.6]


@pytest.mark.parametrize("terminated", [False, True])
def test_unambiguous_step_resolves_an_ambiguous_termination(terminated):
    counts = make_counts()
    counts.record_transition(0, 0, [1, 0], 1, True, is_ambiguous=True)
    assert counts.build_mdp().ambiguous_termination.tolist() == [True]
    counts.record_transition(0, 0, [1, 0], 1, terminated)
    assert counts.get_successors(0, 0) == [(1, terminated)]
    assert not counts.ambiguous_outcomes
    assert not counts.is_stochastic


def test_conflicts_and_their_limit_survive_saving(tmp_path):
    counts = make_counts()
    counts.tolerate_conflicts(2)
    for state in range(3):
        counts.record_transition(state, 0, [0, 0], 1, False)
    counts.record_transition(0, 0, [0, 0], 2, False)
    counts.action_masks.record_mask(2, [0])
    write_checkpoint(counts.state_dict(), tmp_path / "counts.pg")
    loaded = TransitionCounts(StateActionIndex())
    restore_counts(loaded, read_checkpoint(tmp_path / "counts.pg"))
    assert loaded.conflicting_outcomes == {0}
    assert loaded.count_untried_actions().tolist() == [1, 1, 0]
    loaded.record_transition(1, 0, [0, 0], 2, False)
    assert not loaded.is_stochastic
    loaded.record_transition(2, 0, [0, 0], 2, False)
    assert loaded.is_stochastic


def test_aggregation_adds_the_counts_of_merged_states():
    counts = make_counts()
    counts.record_transition(0, 0, [4, 0], 2, True)
    counts.record_transition(1, 0, [0, 0], 2, True, weight=3)
    counts.record_start(1)
    merged = aggregate_states(counts, lambda key: key // 2)
    assert merged.start_counts == {0: 2}
    assert merged.build_mdp().visit_count.tolist() == [4]
    assert merged.build_mdp().reward.tolist() == [[1, 0]]
