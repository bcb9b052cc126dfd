"""CPU time and output size of drawings and of the HTML page, from 10,000 to 1,000,000 edges."""

import tempfile
from pathlib import Path

import numpy as np

import policygraph as pg
from benchmarks.measurement import measure_cpu_time
from benchmarks.reporting import print_table, run_sections
from tests.support.environments import CostGrid


def create_grid_learner(side):
    """Return a learner that is given the exact model of `CostGrid(side)`."""
    grid = CostGrid(side)
    goal = (side - 1, side - 1)

    def list_outcomes(cell, action):
        next_cell = grid.get_neighbor(cell, action)
        return [(1, next_cell, -grid.costs[cell][action], next_cell == goal)]

    mdp = {
        cell: [list_outcomes(cell, action) for action in range(4)]
        for cell in np.ndindex(side, side)
        if cell != goal
    }
    return pg.NonStationaryLearner.from_table(mdp, (0, 0)).solve_all_states()


def measure_output(render, *args):
    """Return the CPU time of `render` and the size of the text or file that it returns."""
    seconds, output = measure_cpu_time(render, *args)
    byte_count = len(output) if isinstance(output, str) else output.stat().st_size
    return f"{seconds:.1f} s, {byte_count / 1e6:.1f} MB"


def save_heat_map(policy, path):
    pg.viz.plot_policy(policy).figure.savefig(path)
    return path


def benchmark_grids(sides=(25, 60, 100)):
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        pg.viz.draw(create_grid_learner(2).graph, directory / "warm-up.png")
        save_heat_map(create_grid_learner(2).front()[0], directory / "warm-up.png")
        for side in sides:
            learner = create_grid_learner(side)
            learner.solve_all_states()
            front = learner.front()
            graph = learner.graph
            policy = front[len(front) // 2]
            rows.append(
                {
                    "edges": graph.number_of_edges(),
                    "policies": len(front),
                    "graph as SVG": measure_output(pg.viz.draw, graph, directory / "graph.svg"),
                    "front as PNG": measure_output(pg.viz.draw, front, directory / "front.png"),
                    "forest as PNG": measure_output(
                        pg.viz.draw_segment_forest, graph, directory / "forest.png"
                    ),
                    "heat map as PNG": measure_output(save_heat_map, policy, directory / "map.png"),
                    "HTML page": measure_output(pg.viz.explore, learner, directory / "page.html"),
                    "complete DOT": measure_output(pg.viz.to_dot, graph),
                }
            )
    print_table("CPU time and output size on grids with two random costs", rows)


SECTIONS = [benchmark_grids]

if __name__ == "__main__":
    run_sections(SECTIONS)
