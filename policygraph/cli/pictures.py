"""The commands that show a saved file: draw, forest, heat-map, table and explore."""

import argparse
import ast
import json
from pathlib import Path
from typing import Any

from tabulate import tabulate

from policygraph import viz
from policygraph.cli import arguments, reports
from policygraph.cli.loading import add_file_command, load_learner
from policygraph.engine.policies.base import Policy
from policygraph.errors import InputError
from policygraph.learners.base import Learner
from policygraph.utils.files import write_text
from policygraph.utils.keys import make_key
from policygraph.viz.forest.drawing import DEFAULT_MAX_SEGMENTS
from policygraph.viz.labels import DisplayNames, NameLookup
from policygraph.viz.plots.axes import save_and_close
from policygraph.viz.rendering import IMAGE_FORMATS, get_file_format

_IMAGE_HELP = ".svg, .png, .pdf or .dot"


def add_commands(subparsers: arguments.Subparsers) -> None:
    """Add the commands of this module."""
    summary = "draw the front, one policy or the whole graph"
    parser = add_file_command(subparsers, "draw", _run_draw, summary)
    parser.add_argument("image", type=arguments.parse_image_path, help=_IMAGE_HELP)
    _add_subject_options(parser)
    _add_max_edges_option(parser)
    _add_name_options(parser)

    summary = "draw the segment forest of the front, one policy or the whole graph"
    parser = add_file_command(subparsers, "forest", _run_forest, summary)
    parser.add_argument("image", type=arguments.parse_image_path, help=_IMAGE_HELP)
    _add_subject_options(parser)
    parser.add_argument(
        "--max-segments",
        type=arguments.parse_count,
        default=DEFAULT_MAX_SEGMENTS,
        help="collapse all further segments",
    )
    _add_name_options(parser)

    summary = "plot the action of a policy in each state, or where two policies differ"
    parser = add_file_command(subparsers, "heat-map", _run_heat_map, summary)
    parser.add_argument("image", type=arguments.parse_output_path, help=".svg, .png or .pdf")
    _add_policy_pair_options(parser)
    parser.add_argument(
        "--components",
        nargs="+",
        metavar="NAME_OR_INDEX",
        help="the state components, or step, for the x and y axes",
    )
    _add_component_names_option(parser)
    _add_name_options(parser)

    summary = "print the action of a policy in each state, or compare two policies"
    parser = add_file_command(subparsers, "table", _run_table, summary)
    _add_policy_pair_options(parser)
    arguments.add_json_option(parser)
    _add_name_options(parser)

    summary = "write an interactive HTML page that works offline"
    parser = add_file_command(subparsers, "explore", _run_explore, summary)
    parser.add_argument("page", type=arguments.parse_output_path, help="an .html file")
    arguments.add_trajectories_option(parser)
    _add_max_edges_option(parser)
    _add_component_names_option(parser)
    _add_name_options(parser)


def _add_subject_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--graph", action="store_true", help="draw the whole graph")
    parser.add_argument("--policy", type=int, metavar="INDEX", help="only this policy of the front")
    parser.add_argument(
        "--around",
        type=_parse_literal,
        metavar="STATE",
        help='only the neighborhood of this state in the graph, such as "(6, 8)"',
    )
    arguments.add_trajectories_option(parser)


def _add_policy_pair_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy", type=int, required=True, metavar="INDEX", help="the policy of the front"
    )
    parser.add_argument("--compare", type=int, metavar="INDEX", help="a second policy")
    arguments.add_trajectories_option(parser)


def _add_max_edges_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-edges", type=arguments.parse_count, help="cut a larger picture down to this size"
    )


def _add_component_names_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--component-names", nargs="+", metavar="NAME", help="a name for each state component"
    )


def _add_name_options(parser: argparse.ArgumentParser) -> None:
    for noun in ("state", "action"):
        parser.add_argument(
            f"--{noun}-names",
            nargs="+",
            metavar="NAME",
            help=f"the names of {noun}s 0, 1, ...; or a .json file with a list or an object",
        )


def _parse_literal(text: str) -> Any:
    """Parse a Python literal, or else return `text` itself."""
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError:
        return text


def _read_names(flag: str, values: list[str] | None) -> NameLookup:
    """Return the names of an option, from its arguments or from the JSON file that it names."""
    if values is None or len(values) > 1 or not values[0].lower().endswith(".json"):
        return values
    try:
        names = json.loads(Path(values[0]).expanduser().read_bytes())
    except ValueError as error:
        raise InputError(f"The {flag} file {values[0]} is not valid JSON: {error}.") from error
    if isinstance(names, dict):
        return names | {make_key(_parse_literal(key)): name for key, name in names.items()}
    if not isinstance(names, list):
        raise InputError(f"The {flag} file {values[0]} must hold a JSON list or object.")
    return names


def _get_name_arguments(learner: Learner, options: argparse.Namespace) -> dict[str, Any]:
    action_names = _read_names("--action-names", options.action_names)
    return {
        "state_names": _read_names("--state-names", options.state_names),
        "action_names": action_names or reports.get_action_names(learner),
    }


def _get_subject(learner: Learner, options: argparse.Namespace) -> Any:
    """Return the graph, the front or the policy. `--around` alone implies the graph."""
    if options.graph or (options.around is not None and options.policy is None):
        return learner.graph
    front = reports.get_front(learner, options)
    return front if options.policy is None else reports.get_policy(front, options.policy)


def _get_policy_pair(learner: Learner, options: argparse.Namespace) -> tuple[Policy, Policy | None]:
    front = reports.get_front(learner, options)
    other = None if options.compare is None else reports.get_policy(front, options.compare)
    return reports.get_policy(front, options.policy), other


def _run_draw(options: argparse.Namespace) -> None:
    learner = load_learner(options)
    subject = _get_subject(learner, options)
    names = _get_name_arguments(learner, options)
    if options.image.suffix.lower() != ".dot":
        viz.draw(
            subject, options.image, around=options.around, max_edges=options.max_edges, **names
        )
    elif options.around is None and options.max_edges is None:
        write_text(viz.to_dot(subject, **names), options.image)
    else:
        raise InputError("DOT is never cut down. Omit --around and --max-edges, or write an .svg.")


def _run_forest(options: argparse.Namespace) -> None:
    learner = load_learner(options)
    around = options.around
    if options.graph and options.policy is not None:
        if around is not None:
            raise InputError("With --graph, give either --policy or --around, not both.")
        around = reports.get_policy(reports.get_front(learner, options), options.policy)
    viz.draw_segment_forest(
        _get_subject(learner, options),
        options.image,
        around=around,
        max_segments=options.max_segments,
        **_get_name_arguments(learner, options),
    )


def _run_heat_map(options: argparse.Namespace) -> None:
    get_file_format(options.image, IMAGE_FORMATS)
    learner = load_learner(options)
    policy, other = _get_policy_pair(learner, options)
    components = options.components and [
        int(text) if text.isdecimal() else text for text in options.components
    ]
    ax = viz.plot_policy(
        policy,
        other=other,
        components=components,
        component_names=options.component_names,
        **_get_name_arguments(learner, options),
    )
    save_and_close(ax, options.image)


def _run_table(options: argparse.Namespace) -> None:
    learner = load_learner(options)
    policy, other = _get_policy_pair(learner, options)
    frame = policy.to_frame() if other is None else viz.compare_policies(policy, other)
    names = DisplayNames(**_get_name_arguments(learner, options))
    rows = frame.to_dict("records")
    for row in rows:
        row["state"] = names.find_state_name(row["state"]) or row["state"]
        for column in {"action", "other_action"} & row.keys():
            row[column] = names.find_action_name(row[column]) or row[column]
    if options.json:
        print(json.dumps(rows, indent=1, default=str))
    else:
        texts = [{name: _format_cell(cell) for name, cell in row.items()} for row in rows]
        print(tabulate(texts, "keys", disable_numparse=True))


def _format_cell(cell: Any) -> str:
    if cell is None:
        return "-"
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def _run_explore(options: argparse.Namespace) -> None:
    learner = load_learner(options)
    viz.explore(
        learner,
        options.page,
        front=reports.get_front(learner, options),
        component_names=options.component_names,
        max_edges=options.max_edges,
        **_get_name_arguments(learner, options),
    )
