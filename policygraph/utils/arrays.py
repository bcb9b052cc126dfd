"""Array type aliases, and vectorized operations on groups of unequal size."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type IntArray = NDArray[np.integer]
type FloatArray = NDArray[np.floating]
type BoolArray = NDArray[np.bool_]

EMPTY_IDS: IntArray = np.zeros(0, np.intp)
_BLOCK_SIZE = 2**15


def concatenate_ranges(starts: IntArray, counts: IntArray) -> tuple[IntArray, IntArray]:
    """Concatenate the ranges `starts[i] : starts[i] + counts[i]`.

    Returns:
        The concatenated indices, and the `i` of each; both have shape (counts.sum(),).

    Example:
        >>> concatenate_ranges(np.array([5, 2]), np.array([2, 1]))
        (array([5, 6, 2]), array([0, 0, 1]))
    """
    group_indices = np.arange(len(counts)).repeat(counts)
    shifts = starts - compute_offsets(counts)
    return np.arange(len(group_indices)) + shifts[group_indices], group_indices


def compute_offsets(counts: IntArray) -> IntArray:
    """Return the exclusive prefix sums of `counts`: the offset of each consecutive group."""
    return np.asarray(counts.cumsum() - counts)


def mark_group_starts(*sorted_keys: NDArray[Any]) -> BoolArray:
    """Return a mask of the rows at which any of the equally long `sorted_keys` changes."""
    is_start = np.zeros(len(sorted_keys[0]), bool)
    is_start[:1] = True
    for key in sorted_keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start


def group_rows(*columns: NDArray[Any]) -> tuple[IntArray, IntArray]:
    """Group the rows that are equal in all `columns`, in the order of `np.lexsort`.

    Returns:
        The index of the first row of each group, and the group index of each row.

    Example:
        >>> group_rows(np.array([7, 5, 7, 7]), np.array([1, 1, 0, 1]))
        (array([2, 1, 0]), array([2, 1, 0, 2]))
    """
    order = np.lexsort(columns)
    is_first = mark_group_starts(*(column[order] for column in columns))
    group_indices = np.empty(len(order), np.intp)
    group_indices[order] = is_first.cumsum() - 1
    return order[is_first], group_indices


def sort_unique(values: IntArray) -> IntArray:
    """Return the sorted distinct `values`. `np.unique` is several times slower, as it hashes."""
    sorted_values = np.sort(values)
    return sorted_values[mark_group_starts(sorted_values)]


def argsort_indices(indices: IntArray) -> IntArray:
    """Return the stable argsort of non-negative integers below 2**32, by radix sort if faster."""
    if len(indices) < 2_000 or (indices[1:] >= indices[:-1]).all():
        return np.argsort(indices, kind="stable")
    # NumPy uses radix sort for 16-bit keys alone.
    order = np.argsort(indices.astype(np.uint16), kind="stable")
    if indices.max() >= 2**16:
        order = order[np.argsort((indices >> 16).astype(np.uint16)[order], kind="stable")]
    return order


def narrow_integers(values: IntArray) -> IntArray:
    """Return `values` in the smallest signed dtype that holds them."""
    bound = max(-int(values.min(initial=-1)), int(values.max(initial=0)) + 1)
    return values.astype(np.min_scalar_type(-bound))


def iterate_blocks(row_count: int, min_block_size: int = 0) -> Iterator[slice]:
    """Yield slices that partition the rows into blocks whose temporary arrays fit in the cache."""
    block_size = max(min_block_size, _BLOCK_SIZE)
    for start in range(0, row_count, block_size):
        yield slice(start, min(start + block_size, row_count))


def combine_codes(high: NDArray[Any], low: NDArray[Any], low_count: int) -> IntArray:
    """Return `high * low_count + low` for non-negative codes, in the smallest signed dtype."""
    bound = (int(high.max(initial=0)) + 1) * low_count
    codes: IntArray = high.astype(np.min_scalar_type(-bound - 1))
    codes *= low_count
    codes += low
    return codes


def subsample_evenly(values: IntArray, max_count: int) -> IntArray:
    """Return at most `max_count` of `values`, evenly spaced from the first to the last."""
    if len(values) <= max_count:
        return values
    return values[np.linspace(0, len(values) - 1, max_count).astype(np.intp)]


def argmax_by_group(scores: FloatArray, *group_keys: IntArray) -> IntArray:
    """Return the index of the highest score in each group; ties go to the lowest index.

    Rows with equal values in all `group_keys` form a group. Groups are sorted by the last key
    first, as in `np.lexsort`.
    """
    order = np.lexsort((-scores, *group_keys))
    return order[mark_group_starts(*(key[order] for key in group_keys))]


def sum_by_group(group_indices: IntArray, values: FloatArray, group_count: int) -> FloatArray:
    """Sum the rows of `values` (rows, columns) by group, giving shape (group_count, columns)."""
    totals = np.empty((group_count, values.shape[1]))
    for column in range(values.shape[1]):
        totals[:, column] = np.bincount(group_indices, values[:, column], group_count)
    return totals


def ensure_capacity[T: np.generic](array: NDArray[T], row_count: int) -> NDArray[T]:
    """Return `array` if it has `row_count` rows, or else a zero-padded copy of twice the size."""
    if row_count <= len(array):
        return array
    resized = np.zeros((max(row_count, 2 * len(array)), *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized


class ColumnStore:
    """An append-only table whose columns are the array attributes of a subclass.

    Attributes:
        size: The number of rows in use. A column may have spare capacity beyond it.
    """

    size = 0

    def append(self, row_count: int, **columns: ArrayLike) -> IntArray:
        """Append `row_count` rows, broadcasting each column's values, and return their indices."""
        start = self.size
        stop = start + row_count
        for name, values in columns.items():
            column = self.__dict__[name] = ensure_capacity(self.__dict__[name], stop)
            column[start:stop] = values
        self.size = stop
        return np.arange(start, stop)


class RaggedArray:
    """A list of integers for each group. Reading or replacing a list takes time in its length.

    Args:
        group_count: The number of groups.
        group_indices: The group of each initial value.
        values: The initial values, which keep their order within a group.

    Attributes:
        sizes: The length of each group's list.
    """

    def __init__(
        self, group_count: int, group_indices: IntArray = EMPTY_IDS, values: IntArray = EMPTY_IDS
    ) -> None:
        self.sizes: IntArray = np.bincount(group_indices, minlength=group_count)
        self._offsets = compute_offsets(self.sizes)
        self._buffer = values[argsort_indices(group_indices)]
        self._used_count = len(values)

    def ensure_group_count(self, group_count: int) -> None:
        """Add empty groups until there are at least `group_count`."""
        self.sizes = ensure_capacity(self.sizes, group_count)
        self._offsets = ensure_capacity(self._offsets, group_count)

    def __getitem__(self, group: int | np.integer[Any]) -> IntArray:
        offset = self._offsets[group]
        return self._buffer[offset : offset + self.sizes[group]]

    def take(self, groups: IntArray) -> tuple[IntArray, IntArray]:
        """Return the concatenated lists of `groups`, and each value's index into `groups`."""
        indices, group_indices = concatenate_ranges(self._offsets[groups], self.sizes[groups])
        return self._buffer[indices], group_indices

    def put(self, groups: IntArray, values: IntArray, group_indices: IntArray) -> None:
        """Replace the lists of distinct `groups`; `values[i]` joins `groups[group_indices[i]]`."""
        if self._used_count + len(values) > len(self._buffer):
            self._compact_buffer(len(values))
        counts = np.bincount(group_indices, minlength=len(groups))
        start = self._used_count
        self.sizes[groups] = counts
        self._offsets[groups] = start + compute_offsets(counts)
        self._buffer[start : start + len(values)] = values[np.argsort(group_indices, kind="stable")]
        self._used_count += len(values)

    def _compact_buffer(self, spare_count: int) -> None:
        values, _ = self.take(np.arange(len(self.sizes)))
        self._buffer = np.empty(2 * (len(values) + spare_count + len(self.sizes)), np.intp)
        self._buffer[: len(values)] = values
        self._offsets = compute_offsets(self.sizes)
        self._used_count = len(values)
