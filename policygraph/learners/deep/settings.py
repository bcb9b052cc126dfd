"""Settings of the deep learners. `paper()` gives the published methods."""

import math
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, Literal, Self

from policygraph.errors import InputError
from policygraph.utils.validation import require_bool, require_integer

# A latent state, label bits included, must be exact as a float64.
MAX_BIT_COUNT = 48


@dataclass(frozen=True)
class WAESettings:
    """The architecture and the objective of a WAE-MDP.

    The temperatures and `gradient_penalty` are in the range that Delgrange, Nowé and Pérez (2023)
    use. The other defaults are empirical.

    Attributes:
        bits: The learned bits of a latent state.
        hidden: The width of each hidden layer.
        objective: Fit latent transitions by maximum likelihood on straight-through bits, or
            against Wasserstein critics on relaxed bits.
        encoder_temperature: The temperature of the encoder's relaxed bits in training.
        prior_temperature: The same for bits sampled from the latent transitions.
        policy_temperature: The same for latent actions.
        cooling: The fraction by which the temperatures decrease with each update.
        transition_weight: The weight of the transition loss; reconstruction has weight 1.
        steady_state_weight: The weight of the steady-state critic's loss.
        gradient_penalty: The weight that holds the critics' gradient norm to 1.
        critic_updates: The updates of the critics for each update of the model.
        batch_size: The transitions in an update.
        learning_rate: Adam's step size.

    Raises:
        InputError: A value has the wrong type or is out of range.
    """

    bits: int = 16
    hidden: int = 64
    objective: Literal["likelihood", "wasserstein"] = "likelihood"
    encoder_temperature: float = 2 / 3
    prior_temperature: float = 1 / 3
    policy_temperature: float = 2 / 3
    cooling: float = 1e-5
    transition_weight: float = 0.35
    steady_state_weight: float = 0.03
    gradient_penalty: float = 10.0
    critic_updates: int = 2
    batch_size: int = 128
    learning_rate: float = 6e-3

    def __post_init__(self) -> None:
        _validate_choice(self, "objective", ("likelihood", "wasserstein"))
        normalize_integers(self, "bits", "hidden", "critic_updates", "batch_size")
        normalize_positive(self, "encoder_temperature", "prior_temperature", "policy_temperature")
        normalize_positive(self, "transition_weight", "steady_state_weight", "gradient_penalty")
        normalize_positive(self, "learning_rate")
        if self.bits > MAX_BIT_COUNT:
            raise InputError(f"bits must be at most {MAX_BIT_COUNT}, got {self.bits}.")
        if not isinstance(self.cooling, Real) or not 0 <= float(self.cooling) < 1:
            raise InputError(f"cooling must be a number in [0, 1), got {self.cooling!r}.")
        object.__setattr__(self, "cooling", float(self.cooling))

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """Return the settings with the published objective, and with `changes` applied."""
        return _apply_changes(cls(bits=9, objective="wasserstein", transition_weight=0.3), changes)


@dataclass(frozen=True)
class DeepSettings:
    """Sizes, and a switch for each departure from the papers. The defaults are empirical.

    Attributes:
        exploration: Also branch off known episodes, or only sample optimistic commands as PCN does.
        warm_up: The random steps before the network is first trained.
        archive: Whether a policy keeps the network that it was measured with, and a new target
            stays until it has been evaluated. Otherwise each round replaces every policy.
        latent: WAE-PCN encodes the observation and keeps the command exact, or encodes both.
        dynamics: WAE-PCN's latent transitions are frequencies, or come from the network alone.
        check_values: Whether WAE-PCN uses a latent value only if the policy's episodes agree.
        holdout: Whether a promise is the mean of episodes that had no part in selecting the policy.
            Otherwise it is the mean of all its episodes or, for WAE-PCN, its latent value.
        max_policies: The most targets that are pursued at once, and the size limit of the front.
        buffer_size: The targets that PCN's buffer holds, or more if more are non-dominated.
        hidden: The width of the policy network's layers.
        batch_size: The steps in an update of the policy network.
        learning_rate: Adam's step size for the policy network.
        wae: The settings of the WAE-MDP.

    Raises:
        InputError: A value has the wrong type or is out of range.
    """

    exploration: Literal["branching", "optimistic"] = "branching"
    warm_up: int = 0
    archive: bool = True
    latent: Literal["factored", "augmented"] = "factored"
    dynamics: Literal["counts", "network"] = "counts"
    check_values: bool = True
    max_policies: int = 256
    buffer_size: int = 200
    hidden: int = 64
    batch_size: int = 128
    learning_rate: float = 1.5e-2
    wae: WAESettings = field(default_factory=WAESettings)
    holdout: bool = True

    def __post_init__(self) -> None:
        _validate_choice(self, "exploration", ("branching", "optimistic"))
        _validate_choice(self, "latent", ("factored", "augmented"))
        _validate_choice(self, "dynamics", ("counts", "network"))
        normalize_integers(self, "max_policies", "buffer_size", "hidden", "batch_size")
        normalize_integers(self, "warm_up", minimum=0)
        normalize_positive(self, "learning_rate")
        for name in ("archive", "check_values", "holdout"):
            object.__setattr__(self, name, require_bool(name, getattr(self, name)))
        if not isinstance(self.wae, WAESettings):
            raise InputError(f"wae must be a WAESettings, got {self.wae!r}.")

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """Return PCN, or Algorithm 1 of WAE-PCN, as published, with `changes` applied."""
        published = cls(
            exploration="optimistic",
            warm_up=5_000,
            archive=False,
            latent="augmented",
            dynamics="network",
            check_values=False,
            holdout=False,
            buffer_size=20,
            wae=WAESettings.paper(),
        )
        return _apply_changes(published, changes)


def reject_changes[SettingsType](old: SettingsType, new: SettingsType, *names: str) -> None:
    """Raise `InputError` if `new` differs from `old` in one of the fields `names`."""
    for name in names:
        if getattr(old, name) != getattr(new, name):
            raise InputError(
                f"{name} cannot change from {getattr(old, name)!r} to {getattr(new, name)!r} once "
                "training has begun, since what was learned depends on it. Create a new learner."
            )


def _apply_changes[SettingsType: (DeepSettings | WAESettings)](
    settings: SettingsType, changes: dict[str, Any]
) -> SettingsType:
    names = [setting.name for setting in fields(settings)]
    for name in changes:
        if name not in names:
            raise InputError(f"{type(settings).__name__} has no {name!r}; choose from {names}.")
    return replace(settings, **changes)


def _validate_choice(settings: object, name: str, choices: tuple[str, ...]) -> None:
    value = getattr(settings, name)
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {choices}, got {value!r}.")


def normalize_integers(settings: object, *names: str, minimum: int = 1) -> None:
    """Validate the fields `names` of frozen `settings`, and store them as ints."""
    for name in names:
        value = require_integer(name, getattr(settings, name), minimum=minimum)
        object.__setattr__(settings, name, value)


def normalize_positive(settings: object, *names: str) -> None:
    """Validate the fields `names` of frozen `settings`, and store them as positive floats."""
    for name in names:
        value = getattr(settings, name)
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise InputError(f"{name} must be a finite number > 0, got {value!r}.")
        object.__setattr__(settings, name, float(value))
