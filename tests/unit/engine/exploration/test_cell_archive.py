"""Go-Explore's cell selection."""

import numpy as np
import pytest

from policygraph.engine.exploration.cell_archive import Cell, CellArchive, CellSelectionConfig


def make_archive(visit_counts, temperature, capacity=None):
    archive = CellArchive(CellSelectionConfig(temperature), capacity)
    for key, visit_count in enumerate(visit_counts):
        archive.add_cell(key, Cell(visit_count))
    return archive


@pytest.mark.parametrize(("temperature", "rare_fraction"), [(2, 0.75), (0, 1)])
def test_selection_weighs_cells_by_power_of_visit_count(temperature, rare_fraction):
    archive = make_archive([1, 9], temperature)
    rng = np.random.default_rng(0)
    is_rare = [archive.select_cell(rng).visit_count == 1 for _ in range(2_000)]
    assert np.mean(is_rare) == pytest.approx(rare_fraction, abs=0.04)


def test_preference_overrides_visit_count_only_if_satisfiable():
    archive = make_archive([1, 9], 0)
    rng = np.random.default_rng(0)
    assert archive.select_cell(rng, is_preferred=lambda cell: cell.visit_count > 1).visit_count == 9
    assert archive.select_cell(rng, is_preferred=lambda cell: False).visit_count == 1


def test_full_archive_ignores_new_cells():
    archive = make_archive([1, 2, 3], 2, capacity=2)
    assert (len(archive), archive.get_cell(2)) == (2, None)
