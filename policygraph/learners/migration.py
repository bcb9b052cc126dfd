"""Upgrading checkpoints of earlier format versions, so that learners read only the current one."""

from policygraph.engine.evaluation.table_candidate import upgrade_race
from policygraph.learners.registry import get_learner_class
from policygraph.mdp.counts_serialization import upgrade_transition_counts
from policygraph.storage.checkpoint import FORMAT_VERSION, Checkpoint
lazy from policygraph.learners.deep.common.legacy_format import upgrade_deep_checkpoint

_FORMAT_1_LEARNER_NAMES = {
    "NonStationaryLearner": "non-stationary",
    "StationaryLearner": "stationary",
    "PCN": "pcn",
    "WAEPCN": "wae-pcn",
}


def upgrade_checkpoint(checkpoint: Checkpoint) -> None:
    """Convert `checkpoint` to the current format version, in place.

    Raises:
        KeyError: The checkpoint lacks a key that its format version requires.
    """
    if checkpoint.format_version == 1:
        _upgrade_format_1(checkpoint)
    checkpoint.format_version = FORMAT_VERSION


def _upgrade_format_1(checkpoint: Checkpoint) -> None:
    metadata = checkpoint.documents["learner"]
    # Format 1 stored the class name "Learner" for any direct subclass of the base class.
    metadata["name"] = _FORMAT_1_LEARNER_NAMES.get(metadata["class"])
    metadata["base"] = None
    if "tabular" in checkpoint.documents:
        upgrade_transition_counts(checkpoint)
    if "deep" in checkpoint.documents:
        # This raises MissingExtraError if torch is not installed.
        get_learner_class(metadata["name"])
        upgrade_deep_checkpoint(checkpoint)
    if "trials" in checkpoint.documents:
        upgrade_race(checkpoint)
