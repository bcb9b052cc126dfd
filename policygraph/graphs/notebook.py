"""Rich display in Jupyter, for the classes that `policygraph.viz` can draw."""

from typing import Any

lazy from policygraph.viz.notebook import render_html, render_svg


class NotebookDisplay:
    """A mixin with the methods that Jupyter calls to show an object as a picture."""

    __slots__ = ()

    def _repr_svg_(self: Any) -> str:
        return render_svg(self)

    def _repr_html_(self: Any) -> str:
        return render_html(self)
