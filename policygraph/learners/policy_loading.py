"""Loading a saved policy."""

from typing import Any

from policygraph.engine.policies.automaton_serialization import AutomatonBehavior, restore_automaton
from policygraph.engine.policies.base import Policy
from policygraph.engine.policies.measured import restore_table_behavior
from policygraph.engine.policies.mixture import restore_mixture
from policygraph.engine.policies.saved_policy import (
    POLICY_DOCUMENT,
    Behavior,
    SavedPolicy,
    read_context,
)
from policygraph.errors import InputError, MissingExtraError
from policygraph.storage.checkpoint import (
    Checkpoint,
    NewerFormatError,
    make_damaged_file_error,
    read_checkpoint,
)
from policygraph.utils.files import AnyPath
from policygraph.utils.validation import require_path
lazy from policygraph.learners.deep.policy_serialization import restore_network_behavior

_ARGUMENT_NAMES = {
    "automaton": {"abstraction"},
    "aggregated": {"abstraction"},
    "command": {"device"},
    "actor": {"device", "feature_extractor"},
    "mixture": {"abstraction", "device", "feature_extractor"},
}


def load_policy(path: AnyPath, **arguments: Any) -> Policy:
    """Open a file that `Policy.save` wrote. No code from the file is run.

    Args:
        path: The file.
        **arguments: What a file cannot store: the `abstraction` or the `feature_extractor` that
            the policy was learned with. A network also takes a `device`, by default the CPU.

    Returns:
        A policy with the actions, value and interval of the original. It has no graph.

    Raises:
        StorageError: The file is damaged, another program's, or from a newer release.
        InputError: The file holds a learner or a graph, or an argument is missing or does not
            apply.
        MissingExtraError: The policy is a network, and torch is not installed.
    """
    require_path("path", path)
    documents = read_checkpoint(path, (POLICY_DOCUMENT, "learner")).documents
    if POLICY_DOCUMENT not in documents or "learner" in documents:
        raise InputError(
            f"{path} holds a learner or a graph, not a single policy. Open it with pg.load(path), "
            "and call save on a policy of its front."
        )
    try:
        return _restore_policy(read_checkpoint(path), arguments)
    except (KeyError, IndexError) as error:
        raise make_damaged_file_error(path, f"it lacks {error}") from error


def _restore_policy(checkpoint: Checkpoint, arguments: dict[str, Any]) -> Policy:
    kind = checkpoint.documents["behavior"]["kind"]
    if kind not in _ARGUMENT_NAMES:
        raise NewerFormatError(f"The policy has the unknown kind {kind!r}. Upgrade policygraph.")
    unknown_names = sorted(arguments.keys() - _ARGUMENT_NAMES[kind])
    if unknown_names:
        raise InputError(
            f"This policy is loaded with the arguments {sorted(_ARGUMENT_NAMES[kind])}, got "
            f"{unknown_names}. Omit those."
        )
    return SavedPolicy(checkpoint, _restore_behavior(kind, checkpoint, arguments))


def _restore_behavior(kind: str, checkpoint: Checkpoint, arguments: dict[str, Any]) -> Behavior:
    context = read_context(checkpoint)
    abstraction = arguments.get("abstraction")
    if kind == "automaton":
        return AutomatonBehavior(restore_automaton(checkpoint, abstraction), context.horizon)
    if kind == "aggregated":
        return restore_table_behavior(checkpoint, context.horizon, abstraction)
    if kind == "mixture":
        return restore_mixture(checkpoint, lambda part: _restore_policy(part, arguments))
    try:
        return restore_network_behavior(checkpoint, context, arguments)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise MissingExtraError(
            "This policy is a network, so it needs torch, which comes with the extra 'deep'. In a "
            'clone of policygraph, run: pip install ".[deep]" (or pip install torch).'
        ) from None
