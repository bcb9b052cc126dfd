"""Hypervolume over the course of learning."""

from typing import Any

lazy from matplotlib.axes import Axes

from policygraph.engine.front import ObjectiveVector
from policygraph.errors import InputError
from policygraph.viz.display_colors import get_display_color
from policygraph.viz.plots.axes import disable_math_text, get_or_create_axes, label_axes


class HypervolumeCurve:
    """A callback for `learn` that records the hypervolume of the front at each call.

    Attributes:
        ref: The reference point, with one number per objective.
        steps: The learner's step count at each call.
        hypervolumes: The hypervolume at each call.

    Example:
        >>> import mo_gymnasium as mo_gym, policygraph as pg
        >>> curve = HypervolumeCurve(ref=[0, -25])
        >>> env = mo_gym.make("deep-sea-treasure-concave-v0")
        >>> _ = pg.NonStationaryLearner(env, seed=0).learn(500, curve, every=250)
        >>> curve.steps, curve.hypervolumes[-1]
        ([250, 500], 1155.0)
    """

    def __init__(self, ref: ObjectiveVector) -> None:
        self.ref = ref
        self.steps: list[int] = []
        self.hypervolumes: list[float] = []

    def __call__(self, learner: Any) -> None:
        self.hypervolumes.append(learner.front().hypervolume(self.ref))
        self.steps.append(learner.steps)


def plot_hypervolume(
    curve: HypervolumeCurve, ax: Axes | None = None, *, label: str | None = None
) -> Axes:
    """Plot hypervolume over steps. Call it again with the same axes to compare learners.

    Args:
        curve: The callback that was passed to `learn`.
        ax: The axes to plot on; by default, those of a new figure.
        label: The curve's name in the legend.

    Returns:
        The axes.

    Raises:
        InputError: `curve` is not a `HypervolumeCurve`.
    """
    if not isinstance(curve, HypervolumeCurve):
        raise InputError(
            f"curve must be a HypervolumeCurve, got a {type(curve).__name__}. Pass one to learn() "
            "as its callback, then plot it."
        )
    ax = get_or_create_axes(ax)
    display_color = get_display_color(len(ax.lines))
    ax.step(curve.steps, curve.hypervolumes, where="post", color=display_color, label=label)
    label_axes(ax, "environment steps", "hypervolume")
    if label is not None:
        disable_math_text(ax.legend())
    return ax
