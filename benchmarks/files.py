"""Saving, loading, exporting and querying graphs, and the database of runs."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import networkx as nx
import psutil

import policygraph as pg
from benchmarks.measurement import measure_cpu_time, run_isolated
from benchmarks.reporting import format_verdict, print_table, run_sections
from tests.support.environments import CostGrid

COUNT_QUERY = "MATCH ()-[e:STEP]->() RETURN count(*)"
NEIGHBOR_QUERY = "MATCH (:State {id: 0})-[e:STEP]->() RETURN e.value"
PATH_QUERY = """
    MATCH p = (a:State {id: 0})-[:STEP* SHORTEST]->(b:State)
    WHERE b.observation = $goal RETURN length(p)
"""
BEST_POLICY_QUERY = """
    MATCH (r:Run)-[:HAS_POLICY]->(p:Policy) WHERE p.value[2] >= -900
    RETURN r.name, p.value ORDER BY p.value[1] DESC LIMIT 1
"""
VISITS_QUERY = """
    MATCH (:Policy {index: 0})-[:STARTS_WITH]->(:Entry)-[:NEXT*0..]->(:Entry)-[:AT]->(s:State)
    RETURN s.name
"""
MAX_OPEN_AND_QUERY_SECONDS = 1
MAX_ADD_SECONDS = 11.5
MIN_GRAPHML_SPEEDUP = 5


def get_total_cpu_time():
    """Return the CPU seconds of this process and of its query workers, running or ended."""
    process = psutil.Process()
    times = process.cpu_times()
    seconds = time.process_time() + times.children_user + times.children_system
    for child in process.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:2])
    return seconds


def measure_query_time(function, *args, **kwargs):
    start_time = get_total_cpu_time()
    function(*args, **kwargs)
    return get_total_cpu_time() - start_time


def solve_grid(side, seed=0):
    return pg.NonStationaryLearner(CostGrid(side), seed=seed).learn(8 * side**2).solve_all_states()


def measure_storage(learner, directory):
    path = directory / "grid.pg"
    edge_count = learner.graph.number_of_edges()
    save_seconds, _ = measure_cpu_time(learner.save, path)
    load_seconds, loaded = measure_cpu_time(pg.load, path)
    graph = loaded.graph
    return {
        "edges": edge_count,
        "MB": path.stat().st_size / 1e6,
        "save s": save_seconds,
        "load s": load_seconds,
        "read one node s": measure_cpu_time(graph.out_degree, (0, 0))[0],
        "read all edges s": measure_cpu_time(lambda: sum(1 for _ in graph.edges(data=True)))[0],
        "GraphML s": measure_cpu_time(graph.write_graphml, directory / "grid.graphml")[0],
    }


def measure_queries(graph, goal):
    return {
        "first query s": measure_query_time(graph.query, COUNT_QUERY, timeout=600),
        "later query s": measure_query_time(graph.query, NEIGHBOR_QUERY),
        "first path s": measure_query_time(graph.query, PATH_QUERY, {"goal": goal}, timeout=600),
        "later path s": measure_query_time(graph.query, PATH_QUERY, {"goal": goal}),
    }


def benchmark_grids(sides=(24, 63, 100)):
    rows = []
    for side in sides:
        learner = solve_grid(side)
        with tempfile.TemporaryDirectory() as directory:
            row = measure_storage(learner, Path(directory))
        rows.append(row | measure_queries(learner.graph, goal=(side - 1, side - 1)))
    print_table("Files and queries (CPU seconds)", rows)


def benchmark_graphml(side=50):
    graph = solve_grid(side).graph
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "grid.graphml"
        seconds, _ = measure_cpu_time(graph.write_graphml, path)
        networkx_seconds, _ = measure_cpu_time(nx.write_graphml, graph.to_networkx(), path)
    speedup = networkx_seconds / seconds
    row = {
        "edges": graph.number_of_edges(),
        "write_graphml s": seconds,
        "nx.write_graphml s": networkx_seconds,
        "speedup": speedup,
        "target": format_verdict(speedup >= MIN_GRAPHML_SPEEDUP),
    }
    print_table("GraphML export (CPU seconds)", [row])


def measure_open_and_query(directory, cypher):
    """Return the seconds to open and answer in a process that has only imported the package."""
    database = None

    def open_and_query():
        nonlocal database
        database = pg.GraphDatabase(directory)
        database.query(cypher, timeout=600)

    return measure_query_time(open_and_query), measure_query_time(database.query, cypher)


def benchmark_database(side=100):
    learner = solve_grid(side)
    queries = {
        "count the steps": COUNT_QUERY,
        "steps of a state": NEIGHBOR_QUERY,
        "best policy": BEST_POLICY_QUERY,
        "states of a policy": VISITS_QUERY,
    }
    with tempfile.TemporaryDirectory() as directory:
        seconds = measure_query_time(pg.GraphDatabase(directory).add_run, "grid", learner)
        rows = [
            {"job": "add_run", "s": seconds, "target": format_verdict(seconds < MAX_ADD_SECONDS)}
        ]
        for name, cypher in queries.items():
            seconds, repeated_seconds = run_isolated(measure_open_and_query, directory, cypher)
            verdict = format_verdict(seconds < MAX_OPEN_AND_QUERY_SECONDS)
            rows.append({"job": name, "s": seconds, "target": verdict, "again s": repeated_seconds})
    print_table(f"A database of {learner.graph.number_of_edges():,} edges (CPU seconds)", rows)


def benchmark_many_runs(run_count=100, repeat_count=9):
    learner = solve_grid(5)
    first_seconds = []
    last_seconds = []
    for _ in range(repeat_count):
        with tempfile.TemporaryDirectory() as directory:
            database = pg.GraphDatabase(directory)
            seconds = [
                measure_cpu_time(database.add_run, f"run {index}", learner)[0]
                for index in range(run_count)
            ]
        first_seconds.append(seconds[0])
        last_seconds.append(seconds[-1])
    row = {
        "first run ms": 1000 * statistics.median(first_seconds),
        f"run {run_count} ms": 1000 * statistics.median(last_seconds),
    }
    print_table(f"Adding small runs (CPU time, median of {repeat_count})", [row])


SECTIONS = [benchmark_grids, benchmark_graphml, benchmark_database, benchmark_many_runs]

if __name__ == "__main__":
    run_sections(SECTIONS)
