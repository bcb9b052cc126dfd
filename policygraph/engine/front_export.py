"""Fronts as text tables, JSON records and CSV."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.estimate import Interval, ValueKind
from policygraph.utils.arrays import subsample_evenly
from policygraph.utils.formatting import escape_csv_cell

MAX_PRINTED_ROWS = 20
MAX_TABLE_ROWS = 200


def format_estimates(policy: Policy) -> list[str]:
    """Return each objective's value as text, with its interval's margin unless that is 0."""
    margins = _get_interval(policy).compute_margins(policy.value)
    return [
        f"{value:.6g} ± {_format_margin(margin)}" if margin else f"{value:.6g}"
        for value, margin in zip(policy.value, margins, strict=True)
    ]


def _format_margin(margin: float) -> str:
    """Round to two significant digits, with an exponent only where a value would have one."""
    rounded_margin = float(f"{margin:.2g}")
    return f"{rounded_margin:g}"


def format_remark(policy: Policy) -> str:
    """Return what qualifies the value of a continuing policy, or an empty string."""
    if policy.mean_over_runs:
        return "mean over runs"
    return "" if policy.sustainable else "not sustainable"


def format_table(
    policies: Sequence[Policy], objectives: Sequence[str], table_format: str, max_rows: int
) -> str:
    """Return a table of at most `max_rows` evenly spaced policies."""
    indices = subsample_evenly(np.arange(len(policies)), max_rows).tolist()
    displayed_policies = [policies[index] for index in indices]
    headers = ["", *objectives, "length"]
    rows = [
        [str(policy.index), *format_estimates(policy), f"{policy.length:.6g}"]
        for policy in displayed_policies
    ]
    remarks = list(map(format_remark, displayed_policies))
    if any(remarks):
        headers.append("")
        rows = [[*row, remark] for row, remark in zip(rows, remarks, strict=True)]
    alignment = ["right"] * len(headers) if rows else None
    return tabulate(rows, headers, table_format, disable_numparse=True, colalign=alignment)


def build_policy_record(policy: Policy) -> dict[str, Any]:
    """Return the promised value of `policy` in types that `json` can write."""
    low, high = _get_interval(policy)
    record = {
        "value": policy.value.tolist(),
        "low": low.tolist(),
        "high": high.tolist(),
        "length": policy.length if math.isfinite(policy.length) else None,
    }
    if policy.continuing:
        record["sustainable"] = policy.sustainable
    if policy.value_kind == ValueKind.GAIN:
        record["mean_over_runs"] = policy.mean_over_runs
    return record


def format_csv(policies: Sequence[Policy], objectives: Sequence[str]) -> str:
    """Return CSV with a row per policy. Intervals are included on stochastic tasks."""
    records = [build_policy_record(policy) for policy in policies]
    suffix_by_key = {"value": ""}
    if any(policy.is_stochastic for policy in policies):
        suffix_by_key |= {"low": " low", "high": " high"}
    scalar_keys = (
        [key for key in records[0] if key not in ("value", "low", "high")] if records else []
    )
    names = [escape_csv_cell(name) for name in objectives]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        [name + suffix for suffix in suffix_by_key.values() for name in names] + scalar_keys
    )
    for record in records:
        numbers = [number for key in suffix_by_key for number in record[key]]
        writer.writerow(numbers + [record[key] for key in scalar_keys])
    return text.getvalue()


def _get_interval(policy: Policy) -> Interval:
    return policy.interval if policy.is_stochastic else Interval(policy.value, policy.value)
