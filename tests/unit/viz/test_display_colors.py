import itertools

import numpy as np
import pytest

from policygraph.viz.display_colors import (
    BASE_PALETTE,
    assign_display_colors,
    select_distinct_colors,
)


@pytest.mark.parametrize("item_count", [0, 1, 40, 512])
def test_few_items_all_differ(item_count):
    pairs = np.array(list(itertools.combinations(range(min(item_count, 40)), 2)), int)
    assert len(set(assign_display_colors(item_count, pairs.reshape(-1, 2)))) == item_count


def test_adjacent_items_differ_where_palette_repeats():
    items = np.arange(5_000 - 512)
    pairs = np.vstack([np.column_stack([items, items + offset]) for offset in (1, 512)])
    display_colors = np.array(assign_display_colors(5_000, pairs))
    assert (display_colors[pairs[:, 0]] != display_colors[pairs[:, 1]]).all()


def test_repeated_color_is_replaced_but_base_colors_stay():
    display_colors = select_distinct_colors([0, 3, 8, 512])
    assert display_colors[:3] == [BASE_PALETTE[0], BASE_PALETTE[3], BASE_PALETTE[8]]
    assert len(set(display_colors)) == 4
