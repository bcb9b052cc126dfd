"""Helpers for matplotlib axes."""

import io
from collections.abc import Sequence

lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.legend import Legend

from policygraph.errors import InputError
from policygraph.utils.files import AnyPath
from policygraph.viz.rendering import IMAGE_FORMATS, get_file_format, write_picture

_DOTS_PER_INCH = 144


def get_or_create_axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure of `size` inches if it is None."""
    if ax is not None:
        return ax
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def save_and_close(ax: Axes, path: AnyPath) -> None:
    """Write the pyplot figure of `ax` atomically, in the format of the suffix of `path`."""
    figure = pyplot.figure(ax.figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=get_file_format(path, IMAGE_FORMATS), dpi=_DOTS_PER_INCH)
    pyplot.close(figure)
    write_picture(path, buffer.getvalue())


def label_axes(ax: Axes, x_label: str, y_label: str) -> None:
    """Label both axes with plain text, in which a dollar sign starts no formula."""
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def disable_math_text(legend: Legend) -> None:
    """Show the labels of `legend` as plain text."""
    for text in [legend.get_title(), *legend.get_texts()]:
        text.set_parse_math(False)


def find_indices(
    parameter_name: str, names: Sequence[str], requested: Sequence[str | int]
) -> list[int]:
    """Return the index in `names` of each requested name or index.

    Raises:
        InputError: `requested` is not a non-empty list of such names or indices.
    """
    index_by_key = {key: index for index, name in enumerate(names) for key in (name, index)}
    is_list = isinstance(requested, Sequence) and not isinstance(requested, str)
    if not is_list or not requested or not all(key in list(index_by_key) for key in requested):
        raise InputError(
            f"{parameter_name} is {requested!r}; give a list of some of {tuple(names)}, or of "
            "their indices."
        )
    return [index_by_key[key] for key in requested]
