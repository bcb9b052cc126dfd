"""The commands that read a saved file: front, select, query, evaluate and export."""

import argparse
import json
from pathlib import Path

from tabulate import tabulate

from policygraph.cli import arguments, reports
from policygraph.cli.loading import (
    add_file_command,
    add_saved_env_options,
    load_graph,
    load_learner,
    load_learner_with_env,
)
from policygraph.database import GraphDatabase
from policygraph.engine.front_export import build_policy_record, format_estimates
from policygraph.engine.policies.base import Policy
from policygraph.errors import InputError
from policygraph.graphs.database.limits import DEFAULT_TIMEOUT
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.learners.tabular import TabularLearner


def add_commands(subparsers: arguments.Subparsers) -> None:
    """Add the commands of this module."""
    _add_front_command(subparsers)
    _add_select_command(subparsers)
    _add_query_command(subparsers)
    _add_evaluate_command(subparsers)
    _add_export_command(subparsers)


def _add_policy_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", type=int, metavar="INDEX", help="only this policy of the front")


def _add_front_command(subparsers: arguments.Subparsers) -> None:
    parser = add_file_command(subparsers, "front", _run_front, "print the front of a saved file")
    arguments.add_trajectories_option(parser)
    arguments.add_json_option(parser)


def _run_front(options: argparse.Namespace) -> None:
    front = reports.get_front(load_learner(options), options)
    print(front.to_json() if options.json else front)


def _add_select_command(subparsers: arguments.Subparsers) -> None:
    parser = add_file_command(subparsers, "select", _run_select, "choose a policy of a saved file")
    for option, summary in [
        ("--at-least", "a floor on an objective"),
        ("--weights", "the weight of each objective"),
        ("--target", "the value to reach in each objective"),
    ]:
        parser.add_argument(
            option,
            type=arguments.parse_key_value,
            nargs="+",
            action="extend",
            metavar="OBJECTIVE=VALUE",
            help=summary,
        )
    parser.add_argument(
        "--allow-mixture", action="store_true", help="allow a random choice among policies"
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="write that policy alone")
    arguments.add_trajectories_option(parser)
    arguments.add_json_option(parser)


def _run_select(options: argparse.Namespace) -> None:
    if bool(options.target) == bool(options.weights or options.at_least):
        raise InputError("select takes either --target, or --weights and/or --at-least.")
    policy = reports.get_front(load_learner(options), options).select(
        weights=options.weights and dict(options.weights),
        target=options.target and dict(options.target),
        at_least=options.at_least and dict(options.at_least),
        allow_mixture=options.allow_mixture,
    )
    if options.save is not None:
        _save_policy(policy, options.save, options.file)
    if options.json:
        print(json.dumps(build_policy_record(policy)))
    else:
        rows = zip(policy.objectives, format_estimates(policy), strict=True)
        print(tabulate(rows, ["", "promised"], disable_numparse=True))


def _save_policy(policy: Policy, path: Path, learner_path: Path) -> None:
    if path.exists() and path.samefile(learner_path):
        raise InputError(f"{path} is the learner's own file. Give another output path.")
    policy.save(path)


def _add_query_command(subparsers: arguments.Subparsers) -> None:
    summary = "run a Cypher query on a saved file or a database directory"
    parser = add_file_command(subparsers, "query", _run_query, summary)
    parser.add_argument("cypher", help="the query")
    parser.add_argument(
        "--param",
        type=arguments.parse_key_value,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="the value of $KEY in the query",
    )
    parser.add_argument(
        "--timeout", type=float, default=DEFAULT_TIMEOUT, help="seconds; default: %(default)g"
    )
    arguments.add_json_option(parser)


def _run_query(options: argparse.Namespace) -> None:
    source: GraphDatabase | PolicyGraph
    if options.file.is_dir():
        # Opening an empty directory would create a database, and a query must only read.
        if not any(options.file.iterdir()):
            raise InputError(f"{options.file} is empty. Give a database or a saved file.")
        source = GraphDatabase(options.file)
    else:
        source = load_graph(options)
    rows = source.query(options.cypher, dict(options.param), timeout=options.timeout)
    if options.json:
        print(json.dumps(rows, indent=1, default=str))
    else:
        print(tabulate(rows, "keys", disable_numparse=True) if rows else "No rows.")


def _add_evaluate_command(subparsers: arguments.Subparsers) -> None:
    summary = "run the policies and compare realized with promised values"
    parser = add_file_command(subparsers, "evaluate", _run_evaluate, summary)
    add_saved_env_options(parser)
    arguments.add_evaluation_options(parser)
    _add_policy_option(parser)


def _run_evaluate(options: argparse.Namespace) -> None:
    learner = load_learner_with_env(options)
    front = reports.get_front(learner, options)
    reports.print_report(learner, front, options, policy_index=options.policy)


def _add_export_command(subparsers: arguments.Subparsers) -> None:
    summary = "write the front, graph or model for another program"
    parser = add_file_command(subparsers, "export", _run_export, summary)
    parser.add_argument(
        "output",
        type=arguments.parse_output_path,
        help=".csv or .json for the front, .graphml for the graph, .drn for Storm, "
        ".pg for the policy that --policy selects",
    )
    arguments.add_trajectories_option(parser)
    _add_policy_option(parser)


def _run_export(options: argparse.Namespace) -> None:
    learner = load_learner(options)
    path = options.output
    match path.suffix.lower():
        case ".graphml":
            learner.graph.write_graphml(path)
        case ".csv":
            reports.get_front(learner, options).to_csv(path)
        case ".json":
            reports.get_front(learner, options).to_json(path)
        case ".drn" if options.policy is not None:
            reports.get_policy(reports.get_front(learner, options), options.policy).to_drn(path)
        case ".drn":
            if not isinstance(learner, TabularLearner):
                raise InputError("Only the tabular learners have a model to export for Storm.")
            learner.model.to_drn(path)
        case ".pg":
            if options.policy is None:
                raise InputError(f"{path} would hold one policy. Select it with --policy INDEX.")
            policy = reports.get_policy(reports.get_front(learner, options), options.policy)
            _save_policy(policy, path, options.file)
        case _:
            raise InputError(f"{path} must end in .csv, .json, .graphml, .drn or .pg.")
