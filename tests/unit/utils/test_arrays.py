"""Grouped array operations, against literal numbers."""

import numpy as np
import pytest

from policygraph.utils import arrays


def test_concatenate_ranges_skips_empty_range():
    indices, groups = arrays.concatenate_ranges(np.array([7, 0, 2]), np.array([2, 0, 3]))
    assert indices.tolist() == [7, 8, 2, 3, 4]
    assert groups.tolist() == [0, 0, 2, 2, 2]


def test_compute_offsets_is_exclusive():
    assert arrays.compute_offsets(np.array([2, 0, 3, 1])).tolist() == [0, 2, 2, 5]


def test_mark_group_starts_uses_every_key():
    mask = arrays.mark_group_starts(np.array([0, 0, 0, 1]), np.array([5, 5, 6, 6]))
    assert mask.tolist() == [True, False, True, True]


@pytest.mark.parametrize(("values", "expected"), [([3, 1, 3, 2, 1], [1, 2, 3]), ([], [])])
def test_sort_unique(values, expected):
    assert arrays.sort_unique(np.array(values, int)).tolist() == expected


@pytest.mark.parametrize(("max_count", "expected"), [(3, [0, 40, 80]), (9, [*range(0, 90, 10)])])
def test_subsample_evenly_keeps_both_ends(max_count, expected):
    assert arrays.subsample_evenly(np.arange(0, 90, 10), max_count).tolist() == expected


def test_argmax_by_group_prefers_lowest_index():
    scores = np.array([1.0, 5.0, 5.0, 2.0, 0.0])
    assert arrays.argmax_by_group(scores, np.array([1, 0, 0, 1, 2])).tolist() == [1, 3, 4]


def test_sum_by_group_gives_zeros_for_empty_group():
    totals = arrays.sum_by_group(np.array([2, 0, 2]), np.array([[1.0, 2], [3, 4], [5, 6]]), 3)
    assert totals.tolist() == [[3, 4], [0, 0], [6, 8]]


def test_ensure_capacity_doubles_only_when_needed():
    array = np.array([4, 5, 6])
    assert arrays.ensure_capacity(array, 3) is array
    assert arrays.ensure_capacity(array, 4).tolist() == [4, 5, 6, 0, 0, 0]


def test_column_store_broadcasts_and_returns_indices():
    store = arrays.ColumnStore()
    store.number = np.zeros(1, int)
    assert store.append(2, number=7).tolist() == [0, 1]
    assert store.append(3, number=[1, 2, 3]).tolist() == [2, 3, 4]
    assert store.number[: store.size].tolist() == [7, 7, 1, 2, 3]


def test_ragged_array_replaces_only_given_groups():
    ragged = arrays.RaggedArray(3, np.array([2, 0, 2]), np.array([10, 11, 12]))
    ragged.ensure_group_count(4)
    for _ in range(10):
        ragged.put(np.array([3, 0]), np.array([20, 21, 22]), np.array([0, 1, 0]))
    assert [ragged[group].tolist() for group in range(4)] == [[21], [], [10, 12], [20, 22]]
    values, groups = ragged.take(np.array([3, 1, 0]))
    assert (values.tolist(), groups.tolist()) == ([20, 22, 21], [0, 0, 2])
