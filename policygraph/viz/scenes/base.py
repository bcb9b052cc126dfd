"""The arrows, states and legend of a picture."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple, Self

from policygraph.graphs.adjacency import Edge
from policygraph.graphs.entry_store import EntryStore
from policygraph.viz.labels import DisplayNames, format_number, format_percentage, format_vector

type Node = tuple[int, Hashable]
"""A panel index and a state."""

MAX_LANE_COUNT = 12
"""The number of parallel arrows that remain distinguishable."""

MAX_LEGEND_ROW_COUNT = 20


class ArrowStyle(Enum):
    """How an arrow is drawn. Each value is the style's explanation in the legend."""

    STEP = ""
    APPROACH = "thin: the path into a cycle"
    CYCLE = "thick: a cycle, which repeats"
    PRUNED = "dotted: dominated"
    MERGED = "black: a step that many policies share"
    WEIGHTED = "thicker: taken more often"


_STYLE_BY_KIND = {"cycle": ArrowStyle.CYCLE, "approach": ArrowStyle.APPROACH}


@dataclass(slots=True)
class Arrow:
    """One line of a picture.

    Attributes:
        edge: The edge that it represents; in a policy, the first with this state, action and
            outcome.
        display_color: Its `#rrggbb` color.
        style: Its width and dash pattern.
        label: Text that is written once for all parallel arrows with the same label.
        annotation: Text for this arrow alone, written beside a swatch of its color.
        policy_indices: The indices in their front of the policies that take it.
        panel_index: Its panel.
        weight: For the style `WEIGHTED`, its relative frequency in (0, 1].
    """

    edge: Edge
    display_color: str
    style: ArrowStyle
    label: str
    annotation: str = ""
    policy_indices: tuple[int, ...] = ()
    panel_index: int = 0
    weight: float = 1.0

    @classmethod
    def from_edge(cls, edge: Edge, display_color: str, names: DisplayNames) -> Self:
        """Create the arrow of `edge`, labelled with its action and any probability."""
        attributes = edge[3]
        label = names.format_action(attributes["action"])
        if attributes["probability"] < 1:
            percentage = format_percentage(attributes["probability"])
            label = f"{names.describe_action(attributes['action'])} ({percentage})"
        style = _STYLE_BY_KIND.get(attributes["kind"], ArrowStyle.STEP)
        return cls(edge, display_color, style, label)

    @property
    def source(self) -> Hashable:
        return self.edge[0]

    @property
    def target(self) -> Hashable:
        return self.edge[1]

    @property
    def action(self) -> Hashable:
        action: Hashable = self.edge[3]["action"]
        return action

    @property
    def color(self) -> int:
        return int(self.edge[3]["color"])

    @property
    def probability(self) -> float:
        return float(self.edge[3]["probability"])

    @property
    def terminated(self) -> bool:
        return bool(self.edge[3]["terminated"])

    def format_tooltip(self) -> str:
        """Return the label with the edge's reward, return, length and color."""
        attributes = self.edge[3]
        return (
            f"{self.label}: reward {format_vector(attributes['reward'])}, "
            f"return {format_vector(attributes['value'])}, "
            f"length {format_number(attributes['length'])}, color {self.color}"
        )


class LegendRow(NamedTuple):
    """A display color, what it represents, and a cell for each header of the legend."""

    display_color: str
    name: str
    cells: tuple[str, ...]


@dataclass(eq=False)
class Scene:
    """Arrows between states, and the text around them.

    Attributes:
        title: The heading of the legend.
        arrows: The lines to draw.
        names: The user's names for states and actions.
        headers: The objectives in order, and any further columns of the legend.
        legend: The rows of the legend.
        start_states: The states with a bold frame.
        extra_states: States to draw even if no arrow is incident to them.
        entries: The store behind the arrows. Its other states form the background of a grid.
        notes: What was omitted, and anything else that the reader should know.
        panel_titles: The titles of the panels, if the states are drawn more than once.
        captions: Lines of text under the label of a state, inside its box.
    """

    title: str
    arrows: list[Arrow]
    names: DisplayNames
    headers: tuple[str, ...]
    legend: list[LegendRow] = field(default_factory=list)
    start_states: list[Hashable] = field(default_factory=list)
    extra_states: list[Hashable] = field(default_factory=list)
    entries: EntryStore | None = None
    notes: list[str] = field(default_factory=list)
    panel_titles: tuple[str, ...] = ()
    captions: dict[Hashable, list[str]] = field(default_factory=dict)

    @cached_property
    def incident_states(self) -> dict[Hashable, None]:
        """The endpoints of the arrows, as an ordered set."""
        return dict.fromkeys(state for arrow in self.arrows for state in arrow.edge[:2])

    @cached_property
    def terminal_states(self) -> set[Hashable]:
        """The states that only terminating arrows reach and that no arrow leaves."""
        sources = {arrow.source for arrow in self.arrows}
        nonterminal_targets = {arrow.target for arrow in self.arrows if not arrow.terminated}
        return self.incident_states.keys() - sources - nonterminal_targets

    @property
    def states(self) -> list[Hashable]:
        """Every state to draw."""
        return list(dict.fromkeys([*self.incident_states, *self.extra_states]))

    @property
    def panel_count(self) -> int:
        return len(self.panel_titles) or 1

    @property
    def is_stochastic(self) -> bool:
        return any(arrow.probability < 1 for arrow in self.arrows)

    def label_restarts(self, is_restart: Callable[[Hashable, Hashable, Hashable], bool]) -> None:
        """Label the steps of a continuing task that terminate and teleport to a start state."""
        for arrow in self.arrows:
            if is_restart(arrow.source, arrow.action, arrow.target):
                arrow.label = f"{arrow.label}, restart".removeprefix(", ")

    def describe_marks(self) -> list[str]:
        """Return an explanation of each kind of mark in the picture."""
        styles = {arrow.style for arrow in self.arrows}
        is_present = {
            "bold frame: start": not self.incident_states.keys().isdisjoint(self.start_states),
            "shaded: the episode ends there": bool(self.terminal_states),
            "bar at the tip: the episode ends": any(
                arrow.terminated and arrow.target not in self.terminal_states
                for arrow in self.arrows
            ),
            "dashed: one of several outcomes": self.is_stochastic,
        }
        is_present |= {style.value: style in styles for style in ArrowStyle if style.value}
        return [explanation for explanation, present in is_present.items() if present]
