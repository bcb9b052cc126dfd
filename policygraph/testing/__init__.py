"""The contract suite for learners. It needs neither pytest nor torch."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from policygraph.errors import InputError, PolicyGraphError
from policygraph.testing.fixture import LearnerFixture, RuleViolationError
from policygraph.testing.rules import RULES
from policygraph.utils.validation import require_integer

__all__ = ["RULE_NAMES", "ContractError", "check_learner"]

RULE_NAMES = tuple(RULES)


class ContractError(PolicyGraphError, AssertionError):
    """A learner breaks the contract.

    Attributes:
        failures: The exception of each broken rule, by the rule's name.
    """

    failures: dict[str, Exception]


def check_learner(
    factory: Callable[..., Any], *, steps: int = 400, skip: Iterable[str] = ()
) -> None:
    """Test a learner against the contract, on small episodic tasks with two objectives.

    The tasks have two discrete actions and a discrete observation. The learner's class need not
    be registered.

    Args:
        factory: A `pg.Learner` subclass, or a function that returns a new learner. It is called as
            `factory(env, seed=seed)` if it accepts `seed`, and as `factory(env)` otherwise. The
            rule `seed` applies only in the first case.
        steps: The step budget in which the learner must solve a task of four states.
        skip: Names from `RULE_NAMES` not to check, such as `action_masks`.

    Raises:
        ContractError: The learner breaks at least one rule. The message names each one.

    Example:
        >>> import policygraph as pg
        >>> check_learner(lambda env, **arguments: pg.StationaryLearner(env, **arguments))
    """
    if not callable(factory):
        raise InputError(f"factory must be a learner class or a function, got {factory!r}.")
    skipped_names = {skip} if isinstance(skip, str) else set(skip)
    for name in skipped_names - RULES.keys():
        raise InputError(f"skip has the unknown rule {name!r}; choose from {', '.join(RULES)}.")
    steps = require_integer("steps", steps, minimum=1)
    failures: dict[str, Exception] = {}
    with tempfile.TemporaryDirectory() as directory:
        fixture = LearnerFixture(factory, steps, Path(directory))
        for name, check_rule in RULES.items():
            try:
                if name not in skipped_names:
                    check_rule(fixture)
            except Exception as failure:
                failures[name] = failure
    if failures:
        error = ContractError(_format_failures(failures))
        error.failures = failures
        raise error from ExceptionGroup("The broken rules", list(failures.values()))


def _format_failures(failures: dict[str, Exception]) -> str:
    lines = [f"The learner breaks {len(failures)} of {len(RULES)} rules."]
    for name, failure in failures.items():
        detail = str(failure) if isinstance(failure, RuleViolationError) else f"Raised {failure!r}."
        lines.append(f"- {name}: {detail}")
    return "\n".join(lines)
