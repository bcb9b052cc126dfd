"""CPU time of each step of a typical workflow, through the library and the command line."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import policygraph as pg
from benchmarks.files import COUNT_QUERY
from benchmarks.measurement import measure_cpu_time
from benchmarks.reporting import print_table, run_sections
from tests.support.environments import CostGrid

GRID_ENV_ID = "tests.support.environments:CostGrid"


def get_children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_command(arguments):
    seconds_before = get_children_cpu_seconds()
    command = [sys.executable, "-m", "policygraph", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return get_children_cpu_seconds() - seconds_before


def measure_workflow(side, directory):
    """Return a table row for each operation on `CostGrid(side)`, and the graph's edge count."""
    env = CostGrid(side)
    learner = pg.NonStationaryLearner(env, seed=0)
    steps = 8 * side**2
    path = directory / "grid.pg"
    learn_options = ["--env-arg", f"side={side}", "--steps", steps, "--episodes", 0, "--save", path]
    # Each operation has a library call and the equivalent command.
    operations = {
        "learn and save": (
            lambda: learner.learn(steps).save(path),
            ["learn", GRID_ENV_ID, *learn_options],
        ),
        "load the front": (lambda: pg.load(path).front().select(weights=[1, 1]), ["front", path]),
        "run every policy": (
            lambda: pg.evaluate(learner.front(), env),
            ["evaluate", path, "--env", GRID_ENV_ID],
        ),
        "draw": (
            lambda: pg.viz.draw(learner.front(), directory / "front.svg"),
            ["draw", path, directory / "front.svg"],
        ),
        "explore": (
            lambda: pg.viz.explore(learner, directory / "page.html"),
            ["explore", path, directory / "page.html"],
        ),
        "query": (lambda: learner.graph.query(COUNT_QUERY), ["query", path, COUNT_QUERY]),
        "export GraphML": (
            lambda: learner.graph.write_graphml(directory / "graph.graphml"),
            ["export", path, directory / "graph.graphml"],
        ),
    }
    rows = [
        {
            "operation": name,
            "library": measure_cpu_time(call_library)[0],
            "command": measure_command(arguments),
        }
        for name, (call_library, arguments) in operations.items()
    ]
    return rows, learner.graph.number_of_edges()


def benchmark_workflow(sides=(5, 50)):
    for side in sides:
        with tempfile.TemporaryDirectory() as directory:
            rows, edge_count = measure_workflow(side, Path(directory))
        print_table(f"CPU seconds at {edge_count:,} edges; commands include Python's startup", rows)


SECTIONS = [benchmark_workflow]

if __name__ == "__main__":
    run_sections(SECTIONS)
