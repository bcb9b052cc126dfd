"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them.

`python -m benchmarks.NAME [SECTION ...]` runs sections of one benchmark.
"""

import importlib

from benchmarks.reporting import parse_names

BENCHMARK_NAMES = [
    "episodic",
    "continuing",
    "stochastic",
    "solvers",
    "promises",
    "files",
    "visualization",
    "large",
    "environments",
    "interfaces",
    "logs",
    "vector",
    "deployment",
    "deep",
    "deep_td",
    "return_actor_critic",
    "segment_gnn",
    "devices",
    "measured",
    "sweeps",
]

if __name__ == "__main__":
    for name in parse_names(BENCHMARK_NAMES):
        for section in importlib.import_module(f"benchmarks.{name}").SECTIONS:
            section()
