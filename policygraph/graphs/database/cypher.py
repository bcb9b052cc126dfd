"""Checks and rewrites of a Cypher statement before Ladybug runs it."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from policygraph.errors import InputError, QueryError
from policygraph.utils.formatting import format_key
from policygraph.utils.keys import DictKey, make_key

MAX_HOPS = 65_000
"""Ladybug counts hops in 16 bits. By default it silently stops at 30."""

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
_COMMENT = re.compile(rf"(?P<quoted>{_QUOTED})|//[^\n\r]*|/\*.*?\*/", re.DOTALL)
_FLAGS = re.IGNORECASE | re.DOTALL | re.VERBOSE
# `index` is a property of the schema and a keyword of Ladybug, as a user's attribute may be.
_RESERVED_NAME = re.compile(
    rf"{_QUOTED}|\d+\.\w*|(?P<name>(?<=[^.]\.)[^\W\d]\w*|(?<![\w$])index\b)", _FLAGS
)
_VARIABLE_LENGTH = re.compile(
    rf"""{_QUOTED}
    |(?P<prefix>-\s*\[(?:`[^`]*`|[\w\s:|])*\*)
    (?P<mode>\s*(?:(?:ALL\s+)?W?SHORTEST(?:\s*\([\w`]+\))?|TRAIL|ACYCLIC))?
    (?P<bounds>\s*\d*\s*(?:\.\.\s*\d*)?)""",
    _FLAGS,
)
_ACTION_PROPERTY = r"\w+\.`(?:next_)?action`"
_NUMBER = r"-?\d+(?:\.\d+)?"
_ACTION_OPERAND = rf"(?:{_NUMBER}|\$\w+)(?![\w.])"
_ACTION_COMPARISON = re.compile(
    rf"""(?P<prefix>{_ACTION_PROPERTY}\s*(?:=|<>)\s*|[{{,]\s*(?:next_)?action\s*:\s*)
        (?P<operand>{_ACTION_OPERAND})(?!\s*[-+*/%\[])
    |(?P<list_prefix>{_ACTION_PROPERTY}\s+IN\s*)(?P<list>\$\w+|\[(?:{_QUOTED}|[^\]\['"])*\])
    |(?<![\w.])(?P<left_operand>{_ACTION_OPERAND})(?=\s*(?:=|<>)\s*{_ACTION_PROPERTY})
    |{_QUOTED}""",
    _FLAGS,
)
_READING_CLAUSE = re.compile(
    r"\s*(?:(?:EXPLAIN(?:\s+LOGICAL)?|PROFILE)\s+)?(?:MATCH|OPTIONAL|WITH|UNWIND|RETURN|CALL)\b",
    _FLAGS,
)
# A read-only transaction stops writes to the graph, but not these.
_SIDE_EFFECT = re.compile(
    r"""(?<![\w$])(?:
    CALL\b(?!\s+(?:show_tables|table_info|show_connection|current_setting|db_version)\s*\()
    |LOAD\s+(?:FROM|WITH)\b)""",
    _FLAGS,
)


def prepare_statement(
    cypher: str, parameter_names: Collection[str], path_bounds: Mapping[str, Sequence[int]]
) -> str:
    """Return `cypher` in Ladybug's dialect, after checking that it is one reading statement.

    Args:
        cypher: The user's statement.
        parameter_names: The parameters that have a value.
        path_bounds: See `schema.compute_path_bounds`.

    Raises:
        QueryError: The statement may have side effects, lacks a parameter, or has an unbounded path
            that could exceed `MAX_HOPS`.
    """
    # What is checked must be what is run, so comments are removed from both.
    statement = _COMMENT.sub(lambda match: match["quoted"] or " ", cypher)
    statement = _RESERVED_NAME.sub(_quote_name, statement)
    code = re.sub(_QUOTED, " _ ", statement, flags=re.DOTALL)
    if ";" in code.strip().rstrip(";"):
        raise QueryError("The query has several statements. Run them one at a time.")
    has_side_effect = _SIDE_EFFECT.search(code) or re.search(r"(?i)setseed`?\s*\(", statement)
    if has_side_effect or not _READING_CLAUSE.match(code):
        raise QueryError(
            "Queries can only read the graph, not files or settings. Start with MATCH, WITH, "
            f"UNWIND or RETURN, and use no COPY, LOAD or CALL; got {cypher.strip()[:60]!r}."
        )
    missing_names = set(re.findall(r"\$(\w+)", code)) - set(parameter_names)
    if missing_names:
        raise QueryError(f"The query uses ${min(missing_names)}. Give its value in parameters.")
    return _VARIABLE_LENGTH.sub(lambda match: _bound_path(match, path_bounds), statement)


def cast_compared_actions(
    statement: str, parameters: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Convert the numbers and parameters that an action is compared with to text.

    This is for a dataset whose actions are text, because not all of them are integers. Ladybug
    would convert the actions to numbers instead, and fail.

    Args:
        statement: A result of `prepare_statement`.
        parameters: A result of `convert_parameters`. A text copy of a parameter is added.
    """
    new_parameters = dict(parameters)

    def format_operand(match: re.Match[str]) -> str:
        if match[0][0] in "'\"`":
            return match[0]
        if match[0][0] != "$":
            return f"'{match[0]}'"
        return f"${add_text_parameter(match[0][1:], is_list=False)}"

    def add_text_parameter(name: str, *, is_list: bool) -> str:
        value = parameters[name]
        text_name = f"{name}_as_actions" if is_list else f"{name}_as_action"
        is_list = is_list and isinstance(value, list)
        new_parameters[text_name] = (
            list(map(_format_action, value)) if is_list else _format_action(value)
        )
        return text_name

    def rewrite_comparison(match: re.Match[str]) -> str:
        prefix = match["prefix"] or match["list_prefix"] or ""
        operand = match["operand"] or match["list"] or match["left_operand"]
        if operand is None:
            return match[0]
        if match["list"] and operand.startswith("$"):
            return f"{prefix}${add_text_parameter(operand[1:], is_list=True)}"
        return prefix + re.sub(rf"{_QUOTED}|(?<![\w.]){_ACTION_OPERAND}", format_operand, operand)

    return _ACTION_COMPARISON.sub(rewrite_comparison, statement), new_parameters


def _format_action(value: Any) -> str | None:
    return None if value is None else format_key(make_key(value))


def convert_parameters(cypher: Any, parameters: Any) -> dict[str, Any]:
    """Return `parameters` as plain Python values, after checking the types of both arguments.

    Raises:
        InputError: `cypher` is not a string, or `parameters` is not a mapping of plain data.
    """
    if not isinstance(cypher, str):
        raise InputError(f"cypher must be a string, got {cypher!r}.")
    if parameters is None:
        return {}
    if not isinstance(parameters, Mapping) or not all(isinstance(key, str) for key in parameters):
        raise InputError(f"parameters must be a dict from names to values, got {parameters!r}.")
    return {name: _convert_value(name, value) for name, value in parameters.items()}


def remove_strings(statement: str) -> str:
    """Return `statement` without its string literals, and with its names unquoted."""
    return re.sub(
        _QUOTED,
        lambda match: re.sub(r"\W", "_", match[0][1:-1]) if match[0][0] == "`" else "''",
        statement,
        flags=re.DOTALL,
    )


def _quote_name(match: re.Match[str]) -> str:
    return match[0] if match["name"] is None else f"`{match['name']}`"


def _bound_path(match: re.Match[str], path_bounds: Mapping[str, Sequence[int]]) -> str:
    """Give a path without an upper bound its standard meaning, in which no edge repeats.

    In Ladybug it means a walk, which has no end in a cyclic graph, so any limit would truncate it.
    """
    if match["prefix"] is None or re.search(r"\d\s*$", match["bounds"]):
        return match[0]
    labels = set(re.findall(r"[:|]\s*`?(\w+)", match["prefix"].upper()))
    bounds = [path_bounds["STEP"]] if not labels or "STEP" in labels else []
    if labels != {"STEP"}:
        # A path over other relationships can add Run, Policy and State or Segment to its entries.
        bounds.append([hops + 3 for hops in path_bounds["NEXT"]])
    simple_hops, trail_hops = map(sum, zip(*bounds, strict=True))
    if simple_hops > MAX_HOPS:
        raise QueryError(
            f"A path in this graph may have {simple_hops:,} hops, but only {MAX_HOPS:,} can be "
            "followed. Give the path an upper bound, as in [:STEP*1..100]."
        )
    mode = match["mode"] or " TRAIL"
    min_hops = int(re.sub(r"\D", "", match["bounds"]) or 1)
    max_hops = min(trail_hops if "TRAIL" in mode.upper() else simple_hops, MAX_HOPS)
    return f"{match['prefix']}{mode} {min_hops}..{max(max_hops, min_hops, 1)} "


def _convert_value(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, DictKey):
        return format_key(value)
    if isinstance(value, tuple | list | set | frozenset | range):
        return [_convert_value(name, item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _convert_value(name, item) for key, item in value.items()}
    # The worker cannot import a subclass such as an enum, so each becomes its base type.
    for scalar_type in (bool, int, float):
        if isinstance(value, scalar_type):
            return scalar_type(value)
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or type(value) is bytes:
        return value
    raise InputError(
        f"The parameter {name!r} contains {value!r}. Use numbers, strings, lists and dicts."
    )
