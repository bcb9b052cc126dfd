"""The learner that the command `learn` uses when `--learner` is absent."""

import dataclasses
import math
import sys
from collections.abc import Collection

from policygraph.engine.settings import Settings
from policygraph.envs.spaces import Env, is_continuous, is_image_space, iterate_leaf_spaces
from policygraph.errors import MissingExtraError
from policygraph.learners.registry import get_learner_class

TABULAR_LEARNER_NAME = "non-stationary"
DEEP_LEARNER_NAME = "color-actor-critic"

# Empirical. Minecart, with 7 continuous components, is the largest task that a grid has served.
_MAX_CONTINUOUS_OBSERVATION_SIZE = 7
_MAX_CONTINUOUS_ACTION_SIZE = 2
_MIN_IMAGE_SIZE = 32 * 32
_TABULAR_OPTION_NAMES = frozenset(
    ["abstraction", "actions", "paper", "trajectories", "log"]
    + [field.name for field in dataclasses.fields(Settings)]
)


def choose_learner_name(env: Env | None, option_names: Collection[str]) -> str:
    """Return the tabular learner, unless a table cannot serve the spaces; then say so on stderr.

    Args:
        env: The environment, or None when learning from a log alone.
        option_names: The options that were given. A tabular one selects the tabular learner.

    Raises:
        MissingExtraError: The spaces need a deep learner, and torch is not installed.
    """
    if env is None or not _TABULAR_OPTION_NAMES.isdisjoint(option_names):
        return TABULAR_LEARNER_NAME
    cause = _describe_table_obstacle(env)
    if cause is None:
        return TABULAR_LEARNER_NAME
    alternative = f"To use a table anyway, pass --learner {TABULAR_LEARNER_NAME}."
    try:
        get_learner_class(DEEP_LEARNER_NAME)
    except MissingExtraError as error:
        raise MissingExtraError(f"A table cannot serve {cause}. {error} {alternative}") from None
    print(
        f"Using {DEEP_LEARNER_NAME}: a table cannot serve {cause}. {alternative}", file=sys.stderr
    )
    return DEEP_LEARNER_NAME


def _describe_table_obstacle(env: Env) -> str | None:
    shape = env.observation_space.shape or ()
    if is_image_space(env.observation_space) and math.prod(shape) >= _MIN_IMAGE_SIZE:
        return f"images of shape {shape}"
    for noun, space, max_size in (
        ("observations", env.observation_space, _MAX_CONTINUOUS_OBSERVATION_SIZE),
        ("actions", env.action_space, _MAX_CONTINUOUS_ACTION_SIZE),
    ):
        leaves = filter(is_continuous, iterate_leaf_spaces(space))
        size = sum(math.prod(leaf.shape or ()) for leaf in leaves)
        if size > max_size:
            return f"{noun} with {size} continuous components"
    return None
