"""The Pareto front: a sequence of policies to select from."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from policygraph.engine.front_export import (
    MAX_PRINTED_ROWS,
    MAX_TABLE_ROWS,
    build_policy_record,
    format_csv,
    format_table,
)
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.estimate import ValueKind
from policygraph.engine.selection import SelectionRequest, combine_policies, select_policy
from policygraph.errors import InputError, SelectionError
from policygraph.graphs.notebook import NotebookDisplay
from policygraph.pareto.dominance import compute_hypervolume
from policygraph.utils.arrays import FloatArray
from policygraph.utils.files import AnyPath, write_text
from policygraph.utils.formatting import format_value
from policygraph.utils.validation import require_integer

type ObjectiveVector = Sequence[float | None] | Mapping[str, float | None] | FloatArray
"""A number for each objective, in order or by name."""

type PolicySearch = Callable[[SelectionRequest], Sequence[Policy]]
"""Returns further policies that may satisfy a request better than those of the front."""


class Front(Sequence[Policy], NotebookDisplay):
    """The non-dominated policies, in ascending lexicographic order of their values.

    Args:
        policies: The policies. The front holds copies, so they may belong to other fronts too.
        objectives: The objective names.
        value_kind: What the values are the expectation of; by default, as for the policies.
        is_measured: Whether the values are means of the policies' own episodes.
        untried: See the attribute.
        tolerance: See the attribute.
        convex_gap: See the attribute. By default it equals `tolerance`.
        solver: See the attribute.
        search: Supplies further candidates to `select`.
        remarks: Further sentences for `notes`.

    Attributes:
        values: The promised values, with shape (policy_count, objective_count).
        untried: The number of actions in reachable states that were never tried.
        tolerance: An upper bound on how far any value that is achievable in the model exceeds the
            nearest policy's, as a fraction of each objective's range over the front. It is 0 only
            if the front is proven complete, and 1 if no bound is known.
        convex_gap: The same bound on what any weighted sum can gain over the front.
        solver: The names of the solvers that computed the front; empty if none did.
    """

    def __init__(
        self,
        policies: Sequence[Policy],
        objectives: Sequence[str],
        *,
        value_kind: ValueKind | None = None,
        is_measured: bool = False,
        untried: int = 0,
        tolerance: float = 0.0,
        convex_gap: float | None = None,
        solver: str = "",
        search: PolicySearch | None = None,
        remarks: Sequence[str] = (),
    ) -> None:
        values = np.array([policy.value for policy in policies])
        values = values.reshape(len(policies), len(objectives))
        order = np.lexsort(values.T[::-1]) if policies else np.zeros(0, np.intp)
        self.values: FloatArray = values[order]
        self.objectives = tuple(objectives)
        self.value_kind = value_kind or (policies[0].value_kind if policies else ValueKind.RETURN)
        self.is_measured = is_measured
        self.untried = untried
        self.tolerance = tolerance
        self.convex_gap = tolerance if convex_gap is None else convex_gap
        self.solver = solver
        self.search = search
        self.remarks = tuple(remarks)
        self._value_scale = abs(values).max(axis=0, initial=0)
        self._policies = tuple(
            self._copy_policy(policies[source], index)
            for index, source in enumerate(order.tolist())
        )

    def __len__(self) -> int:
        return len(self._policies)

    def __iter__(self) -> Iterator[Policy]:
        return iter(self._policies)

    @overload
    def __getitem__(self, index: int) -> Policy: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Policy]: ...
    def __getitem__(self, index: int | slice) -> Policy | Sequence[Policy]:
        return self._policies[index]

    @property
    def meaning(self) -> str:
        """What the values are, such as `return` or `measured reward per step`."""
        return f"measured {self.value_kind}" if self.is_measured else str(self.value_kind)

    def replace(self, **changes: Any) -> Front:
        """Return a front with the same constructor arguments, apart from `changes`."""
        arguments: dict[str, Any] = {
            "policies": self._policies,
            "objectives": self.objectives,
            "value_kind": self.value_kind,
            "is_measured": self.is_measured,
            "untried": self.untried,
            "tolerance": self.tolerance,
            "convex_gap": self.convex_gap,
            "solver": self.solver,
            "search": self.search,
            "remarks": self.remarks,
        }
        return Front(**arguments | changes)

    def hypervolume(self, ref: ObjectiveVector) -> float:
        """Return the volume that the front dominates above the reference point `ref`."""
        if not self.objectives:
            return 0.0
        return compute_hypervolume(self.values, self._parse_vector("ref", ref))

    def select(
        self,
        *,
        weights: ObjectiveVector | None = None,
        target: ObjectiveVector | None = None,
        at_least: ObjectiveVector | None = None,
        allow_mixture: bool = False,
    ) -> Policy:
        """Return the best policy for a request. Each call returns its own copy.

        Args:
            weights: Maximize this weighted sum, among the policies that satisfy `at_least`.
            target: Take the closest policy whose value is at least this.
            at_least: A floor or None for each objective. Without `weights`, the objectives that
                have no floor are maximized in order.
            allow_mixture: Whether the policy may draw one of several policies at the start of each
                episode. A continuing non-stationary front may always return a swirl.

        Raises:
            InputError: An argument does not have one finite number per objective.
            SelectionError: No policy satisfies the request. The message says what is achievable.
        """
        if (target is None) == (weights is None and at_least is None):
            raise InputError("select takes either target=, or weights= and/or at_least=.")
        if not self:
            raise SelectionError(f"The front is empty. {' '.join(self.notes())}")
        floors = np.full(len(self.objectives), -np.inf)
        if target is not None:
            floors = self._parse_vector("target", target)
        elif at_least is not None:
            floors = self._parse_vector("at_least", at_least, default=-np.inf)
        weight_vector = None
        if weights is not None:
            default_weight = 0.0 if isinstance(weights, Mapping) else None
            weight_vector = self._parse_vector("weights", weights, default=default_weight)
        request = SelectionRequest(
            floors, weight_vector, is_target=target is not None, allow_mixture=bool(allow_mixture)
        )
        further_policies = self.search(request) if self.search else ()
        candidates = [*self]
        candidates += [self._copy_policy(p, len(self), is_listed=False) for p in further_policies]
        candidates += combine_policies(candidates, request)
        policy = select_policy(candidates, request)
        if policy is None:
            raise self._make_infeasible_error(floors)
        if policy in self:
            return self._copy_policy(policy, self.index(policy))
        return self._copy_policy(policy, len(self), is_listed=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the front in types that `json` can write."""
        return {
            "objectives": list(self.objectives),
            "meaning": self.meaning,
            "untried": self.untried,
            "tolerance": self.tolerance,
            "convex_gap": self.convex_gap,
            "solver": self.solver,
            "policies": [build_policy_record(policy) for policy in self],
        }

    def to_json(self, path: AnyPath | None = None) -> str:
        """Return the front as JSON, and write it to `path` if given."""
        return write_text(json.dumps(self.to_dict(), indent=1), path)

    def to_csv(self, path: AnyPath | None = None) -> str:
        """Return the front as CSV with a row per policy, and write it to `path` if given."""
        return write_text(format_csv(self, self.objectives), path)

    def notes(self) -> list[str]:
        """Return sentences on how complete the front is, and on where its values come from."""
        notes = []
        if not self and self.meaning == ValueKind.RETURN:
            notes.append(
                "No complete episode is known yet. Learn for more steps or, in a given model, "
                "check that a terminal step is reachable. If the task never ends, set max_length "
                "or continuing=True."
            )
        elif not self:
            notes.append("No policy is known or measured yet. Learn for more steps.")
        if self.untried:
            subject = "1 action is" if self.untried == 1 else f"{self.untried:,} actions are"
            notes.append(f"{subject} still untried, so better policies may exist.")
        if self.convex_gap >= 1:
            notes.append("The search was not exhaustive, and how much it missed is unknown.")
        elif self.convex_gap or (self.tolerance and self.value_kind != ValueKind.GAIN):
            notes.append(
                f"The front is approximate: within {_format_percent(self.convex_gap)} of the range "
                f"for any weights, and {_format_percent(self.tolerance)} for any point."
            )
        return [*notes, *self.remarks]

    def table(self, tablefmt: str = "simple", *, max_rows: int = MAX_TABLE_ROWS) -> str:
        """Return up to `max_rows` evenly spaced policies as a table in a format of `tabulate`."""
        max_rows = require_integer("max_rows", max_rows, minimum=1)
        return format_table(self, self.objectives, tablefmt, max_rows)

    def title(self) -> str:
        """Return the line above a printed front: the number of policies, and their meaning."""
        noun = "policy" if len(self) == 1 else "policies"
        title = f"{len(self)} {noun} by {self.meaning}"
        if len(self) > MAX_PRINTED_ROWS:
            title += f", {MAX_PRINTED_ROWS} shown; a CSV or JSON export has all"
        return title

    def __repr__(self) -> str:
        table_lines = [self.table(max_rows=MAX_PRINTED_ROWS)] if self else []
        return "\n".join([self.title(), *table_lines, *self.notes()])

    def _copy_policy(self, policy: Policy, index: int, *, is_listed: bool = True) -> Policy:
        duplicate = policy.copy()
        duplicate.is_listed = is_listed
        duplicate.index = index
        duplicate.value_scale = self._value_scale
        return duplicate

    def _make_infeasible_error(self, floors: FloatArray) -> SelectionError:
        shortfalls = np.linalg.norm((floors - self.values).clip(0), axis=1)
        nearest = self.values[shortfalls.argmin()]
        message = (
            f"No policy earns at least {format_value(floors, self.objectives)}. The nearest "
            f"achievable is {format_value(nearest, self.objectives)}. {self._describe_ranges()}"
        )
        # The estimate of a cost that is almost 0 can be slightly positive.
        is_nonpositive = np.median(self.values, axis=0) <= 0
        for name, floor, may_be_cost in zip(self.objectives, floors, is_nonpositive, strict=True):
            if may_be_cost and floor > 0:
                message += (
                    f" Every objective is maximized, so costs are negated: if {name} is a cost, "
                    f"write {-floor:.6g} for at most {floor:.6g}."
                )
        if self.value_kind == ValueKind.GAIN:
            message += " A swirl lies between vertices only if their cycles can reach each other."
        return SelectionError(message)

    def _describe_ranges(self) -> str:
        if not self:
            return ""
        ranges = zip(self.objectives, self.values.min(axis=0), self.values.max(axis=0), strict=True)
        text = ", ".join(f"{name} from {low:.6g} to {high:.6g}" for name, low, high in ranges)
        return f"Achievable are {text}."

    def _parse_vector(
        self, parameter_name: str, argument: Any, default: float | None = None
    ) -> FloatArray:
        """Return a number per objective, with `default` for None unless that is None too."""
        items = argument
        if isinstance(argument, Mapping):
            unknown_names = [name for name in argument if name not in self.objectives]
            if unknown_names:
                raise InputError(
                    f"{parameter_name} has the unknown objective {unknown_names[0]!r}. The "
                    f"objectives are {self.objectives}. {self._describe_ranges()}"
                )
            items = [argument.get(name) for name in self.objectives]
        try:
            items = np.atleast_1d(np.array(items, object))
            vector = np.array([default if item is None else item for item in items], np.float64)
        except TypeError, ValueError:
            vector = np.zeros(0)
        is_valid = np.isfinite(vector) | (vector == default)
        if vector.shape != (len(self.objectives),) or not is_valid.all():
            raise InputError(
                f"{parameter_name} must have a finite number for each of the "
                f"{len(self.objectives)} objectives {self.objectives}, got {argument!r}. "
                f"{self._describe_ranges()}"
            )
        return vector


def _format_percent(fraction: float) -> str:
    return np.format_float_positional(100 * fraction, 2, fractional=False, trim="-") + "%"
