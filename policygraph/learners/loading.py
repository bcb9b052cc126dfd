"""Loading a saved learner."""

from typing import Any

from policygraph.engine.policies.saved_policy import POLICY_DOCUMENT
from policygraph.envs.api import validate_env
from policygraph.envs.fingerprint import compute_fingerprint, is_complete, validate_fingerprint
from policygraph.envs.spaces import Env
from policygraph.envs.vector import wrap_vector_env
from policygraph.errors import InputError
from policygraph.graphs.policy_graph import PolicyGraph
from policygraph.graphs.serialization import GRAPH_DOCUMENT, restore_user_attributes
from policygraph.learners.migration import upgrade_checkpoint
from policygraph.learners.registry import find_saved_class
from policygraph.storage.checkpoint import make_damaged_file_error, read_checkpoint
from policygraph.utils.files import AnyPath
from policygraph.utils.validation import require_path


def load(
    path: AnyPath, env: Env | None = None, *, verify_env: bool = True, **arguments: Any
) -> Any:
    """Open a file that `Learner.save` wrote. No code from the file is run.

    Args:
        path: The file.
        env: The environment, to resume learning. Without it, policies can still act.
        verify_env: Whether to refuse an `env` whose id, arguments, wrappers, time limit or spaces
            differ from those that were learned.
        **arguments: What a file cannot store, such as the `abstraction` that it was learned with,
            or `settings` that replace the saved ones.

    Returns:
        A learner of the class that was saved, or the graph of `PolicyGraph.save`.

    Raises:
        StorageError: The file is damaged, another program's, or from a newer release.
        InputError: `env` is not the environment that was learned, or the learner's class is not
            registered.
    """
    require_path("path", path)
    if env is not None:
        validate_env(env)
        env = wrap_vector_env(env)
    checkpoint = read_checkpoint(path)
    if POLICY_DOCUMENT in checkpoint.documents and "learner" not in checkpoint.documents:
        raise InputError(
            f"{path} holds a single policy, without its learner. Open it with pg.load_policy(path)."
        )
    try:
        if GRAPH_DOCUMENT in checkpoint.documents and "learner" not in checkpoint.documents:
            return PolicyGraph.from_state_dict(checkpoint)
        upgrade_checkpoint(checkpoint)
        metadata = checkpoint.documents["learner"]
        step_count = metadata["steps"]
        saved_fingerprint = metadata["environment"]
        is_continuing = metadata["continuing"]
        description = {key: metadata[key] for key in ("name", "class", "base")}
    except (KeyError, IndexError) as error:
        raise make_damaged_file_error(path, f"it lacks {error}") from error
    learner_class = find_saved_class(description, str(path))
    fingerprint = None if env is None else compute_fingerprint(env)
    if verify_env and fingerprint is not None and saved_fingerprint is not None:
        validate_fingerprint(saved_fingerprint, fingerprint, str(path), is_continuing=is_continuing)
    try:
        learner = learner_class.from_state_dict(checkpoint, env, **arguments)
    except (KeyError, IndexError) as error:
        # Only the built-in schemas are known well enough to conclude that a key is missing.
        if learner_class.from_state_dict.__module__.startswith("policygraph."):
            raise make_damaged_file_error(path, f"it lacks {error}") from error
        error.add_note(f"Raised by {learner_class.__name__}.from_state_dict while loading {path}.")
        raise
    learner.steps = step_count
    if metadata.get("seed") is not None:
        learner.seed = metadata["seed"]
    if "user_attributes" in checkpoint.documents:
        restore_user_attributes(learner.graph, checkpoint)
    is_verified = verify_env and saved_fingerprint is not None and is_complete(saved_fingerprint)
    learner.environment = saved_fingerprint if is_verified or env is None else fingerprint
    return learner
