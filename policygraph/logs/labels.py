"""Combining columns of labels. Codes keep the smallest dtype, so that they stay in the cache."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from policygraph.logs.converters import MISSING_CODE, Labels
from policygraph.utils.arrays import IntArray, combine_codes, iterate_blocks, narrow_integers
from policygraph.utils.keys import make_key


def concatenate_labels(parts: list[Labels]) -> Labels:
    """Concatenate columns, with one code for all values that are equal."""
    code_by_key: dict[Hashable, int] = {}
    values: list[Any] = []
    code_arrays = []
    for part in parts:
        new_codes = []
        for value in part.values:
            new_codes.append(code_by_key.setdefault(make_key(value), len(values)))
            if new_codes[-1] == len(values):
                values.append(value)
        code_arrays.append(narrow_integers(np.array([*new_codes, MISSING_CODE]))[part.codes])
    return Labels(np.concatenate(code_arrays), values)


def zip_labels(components: list[Labels]) -> Labels:
    """Return the tuples of the components' values. A tuple is missing if any component is."""
    code_arrays = [component.codes for component in components]
    is_missing = np.any([codes == MISSING_CODE for codes in code_arrays], axis=0)
    ranks = rank_combinations([codes.clip(0) for codes in code_arrays])
    ranks = np.where(is_missing, MISSING_CODE, ranks)
    # The last element takes the missing rows.
    row_by_rank = np.full(int(ranks.max()) + 2, -1)
    for block in iterate_blocks(len(ranks)):
        row_by_rank[ranks[block]] = np.arange(block.start, block.stop)
    row_by_rank[-1] = -1
    is_used = row_by_rank >= 0
    value_lists = [
        [component.values[code] for code in component.codes[row_by_rank[is_used]].tolist()]
        for component in components
    ]
    code_by_rank = narrow_integers(np.where(is_used, is_used.cumsum() - 1, MISSING_CODE))
    return Labels(code_by_rank[ranks], list(zip(*value_lists, strict=True)))


def rank_combinations(code_arrays: list[IntArray]) -> IntArray:
    """Return a code for each row, in the lexicographic order of the non-negative `code_arrays`.

    There may be gaps between the codes, but they are at most twice as many as the rows.
    """
    combined = code_arrays[0]
    for codes in code_arrays[1:]:
        combined = combine_codes(combined, codes, int(codes.max()) + 1)
        if int(combined.max()) > 2 * len(combined):
            combined = narrow_integers(np.unique(combined, return_inverse=True)[1])
    return combined


def renumber_labels(codes: IntArray, values: list[Any]) -> Labels:
    """Number the values that occur by their first occurrence."""
    old_codes = pd.unique(codes)
    old_codes = old_codes[old_codes != MISSING_CODE]
    new_codes = np.full(len(values) + 1, MISSING_CODE)
    new_codes[old_codes] = np.arange(len(old_codes))
    return Labels(narrow_integers(new_codes)[codes], [values[code] for code in old_codes.tolist()])
