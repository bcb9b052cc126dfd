"""Selecting benchmarks on the command line, and printing their results."""

import argparse

from tabulate import tabulate


def parse_names(choices):
    """Return the names on the command line, or all `choices` if there are none."""
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", choices=list(choices), help="default: all")
    return parser.parse_args().names or list(choices)


def run_sections(sections):
    """Run the functions that the command line names, without their prefix `benchmark_`."""
    sections_by_name = {
        section.__name__.removeprefix("benchmark_"): section for section in sections
    }
    for name in parse_names(sections_by_name):
        sections_by_name[name]()


def print_table(title, rows):
    table = tabulate(rows, "keys", "github", floatfmt=".4g", intfmt=",")
    print(f"\n{title}\n\n{table}", flush=True)


def format_verdict(is_met):
    return "met" if is_met else "MISSED"


def format_env_label(env_id, env_kwargs):
    return " ".join([env_id, *(f"{key}={value}" for key, value in env_kwargs.items())])
