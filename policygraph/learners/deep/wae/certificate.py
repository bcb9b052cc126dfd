"""A certificate: bounds on the error of a policy's latent values, at a stated confidence."""

from dataclasses import dataclass
from typing import NamedTuple

from tabulate import tabulate

from policygraph.engine.policies.estimate import Interval
from policygraph.errors import InputError
from policygraph.utils.arrays import FloatArray


class Loss(NamedTuple):
    """A measured local loss and its PAC error. The true loss is at most their sum."""

    estimate: float
    error: float

    @property
    def at_most(self) -> float:
        """The upper bound on the true loss."""
        return self.estimate + self.error


class Bound(NamedTuple):
    """An upper bound on an error.

    Attributes:
        at_most: The bound.
        trivial: The bound that needs no data: 1 for a probability, and for a value the range of
            the returns seen, 0 included.
    """

    at_most: float
    trivial: float

    @property
    def vacuous(self) -> bool:
        """Whether the bound is positive and no better than the trivial one."""
        return not self.at_most < self.trivial and self.at_most > 0

    def __str__(self) -> str:
        return f"{self.at_most:.3g} (vacuous)" if self.vacuous else f"{self.at_most:.3g}"


@dataclass(frozen=True, eq=False)
class Certificate:
    """Statements about one policy that all hold together with probability `confidence`.

    They are about episodes of up to `horizon` steps whose rewards lie within `reward_bounds`.
    Theorem and equation numbers are those of the WAE-PCN paper.

    Attributes:
        episodes: The number of episodes that were run, and `steps` their total length.
        promised: The policy's `value`.
        latent_value: Its expected return in the latent model; `discounted_value` uses `gamma`.
        latent_reach: Its probability of returning exactly its target, in the latent model.
        measured_value: Its mean return in these episodes; `value_interval` holds the true one.
        measured_reach: The fraction of them that returned the target; see `reach_interval`.
        reward_loss: The local reward loss, as a mean over steps.
        transition_loss: The local transition loss, likewise.
        value_bound: Theorem 3.1, equation 2: the mean over steps of the discounted L1 error.
        reach_bound: Theorem 3.1, equation 3: the same for the discounted probability of the goal.
        episodic_bounds: For each objective, the error of `latent_value`, at `policy.gamma`.
        episodic_reach_bound: The error of `latent_reach`, with no discount.
        mean_length: An upper bound on the expected number of steps of an episode.
    """

    objectives: tuple[str, ...]
    confidence: float
    gamma: float
    episodes: int
    steps: int
    horizon: int
    reward_bounds: FloatArray
    promised: FloatArray
    latent_value: FloatArray
    discounted_value: FloatArray
    latent_reach: float
    measured_value: FloatArray
    value_interval: Interval
    measured_reach: float
    reach_interval: tuple[float, float]
    reward_loss: Loss
    transition_loss: Loss
    value_bound: Bound
    reach_bound: Bound
    episodic_bounds: tuple[Bound, ...]
    episodic_reach_bound: Bound
    mean_length: float

    def corollary(self, shares: tuple[float, float] | None = None) -> tuple[Bound, Bound]:
        """Apply Corollary 3.1.1 to two states that have the same latent state.

        Args:
            shares: The stationary probabilities of the two states. By default, that of a state
                which each episode visits once: the best case.

        Returns:
            Bounds on the difference between their values, and between their goal probabilities.

        Raises:
            InputError: `shares` is not two numbers in (0, 1].
        """
        shares = shares or (1 / self.mean_length, 1 / self.mean_length)
        if len(shares) != 2 or not all(0 < share <= 1 for share in shares):
            raise InputError(f"shares must be two numbers in (0, 1], got {shares!r}.")
        factor = 1 / shares[0] + 1 / shares[1]
        return (
            Bound(factor * self.value_bound.at_most, self.value_bound.trivial),
            Bound(factor * self.reach_bound.at_most, self.reach_bound.trivial),
        )

    def __repr__(self) -> str:
        columns = {
            "": [*self.objectives, "reaches its target"],
            "promised": [*self.promised, None],
            "latent": [*self.latent_value, self.latent_reach],
            "measured": [*self.measured_value, self.measured_reach],
            "true from": [*self.value_interval.low, self.reach_interval[0]],
            "to": [*self.value_interval.high, self.reach_interval[1]],
            "latent error at most": [
                *map(str, self.episodic_bounds),
                str(self.episodic_reach_bound),
            ],
        }
        corollary_value, corollary_reach = self.corollary()
        min_reward, max_reward = self.reward_bounds.round(6).tolist()
        losses = {"reward": self.reward_loss, "transition": self.transition_loss}
        lines = [
            f"With {100 * self.confidence:g}% confidence, from {self.episodes:,} new episodes:"
        ]
        lines.append(tabulate(columns, "keys", floatfmt=".4g", disable_numparse=[0, 6]))
        for name, loss in losses.items():
            lines.append(f"Local {name} loss: {loss.estimate:.3g} + {loss.error:.2g}")
        lines += [
            f"Theorem 3.1 at gamma {self.gamma:g}: value {self.value_bound}, "
            f"reach {self.reach_bound}",
            f"Corollary 3.1.1 at best: value {corollary_value}, reach {corollary_reach}",
            f"Assumes at most {self.horizon:,} steps, and rewards {min_reward} to {max_reward}.",
        ]
        return "\n".join(lines)
