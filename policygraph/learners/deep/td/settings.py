"""Settings of the deep TD learners."""

from dataclasses import dataclass

from policygraph.errors import InputError
from policygraph.learners.deep.settings import normalize_integers, normalize_positive


@dataclass(frozen=True)
class TDSettings:
    """Sizes and rates of a deep TD learner. The defaults are empirical, and serve every task.

    Attributes:
        hidden: The width of each hidden layer.
        batch_size: The transitions in an update.
        learning_rate: The unit of Adam's step size, which each learner decays on its own schedule.
        updates_per_step: The gradient updates for each environment step.
        target_rate: The Polyak rate at which the target networks follow the trained ones.
        discount: The discount factor of training on an episodic task whose `gamma` is 1.
        buffer_size: The most transitions in the replay buffer, which also stays within 1 GB.
        evaluation_fraction: The fraction of steps that measure frozen policies.
        run_length: The steps of one run that measures a policy of a continuing task.
        max_policies: The size limit of the front.

    Raises:
        InputError: A value has the wrong type or is out of range.
    """

    hidden: int = 128
    batch_size: int = 128
    learning_rate: float = 1e-3
    updates_per_step: float = 0.25
    target_rate: float = 0.02
    discount: float = 0.99
    buffer_size: int = 500_000
    evaluation_fraction: float = 0.2
    run_length: int = 300
    max_policies: int = 128

    def __post_init__(self) -> None:
        fraction_names = ("target_rate", "discount", "evaluation_fraction")
        normalize_integers(self, "hidden", "batch_size", "buffer_size", "max_policies")
        normalize_integers(self, "run_length", minimum=10)
        normalize_positive(self, "learning_rate", "updates_per_step", *fraction_names)
        for name in fraction_names:
            if getattr(self, name) > 1:
                raise InputError(f"{name} must be in (0, 1], got {getattr(self, name)!r}.")
