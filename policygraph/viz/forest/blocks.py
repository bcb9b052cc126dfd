"""The text in the blocks of a segment forest."""

import itertools
import textwrap
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from policygraph.graphs.entry_store import END, EntryKind, EntryStore
from policygraph.utils.arrays import BoolArray, IntArray, argmax_by_group, sum_by_group
from policygraph.viz.forest.collapsing import CollapsedBlock
from policygraph.viz.forest.scene import ForestScene
from policygraph.viz.forest.structure import NO_PARENT, SegmentForest
from policygraph.viz.labels import (
    DisplayNames,
    format_count,
    format_percentage,
    format_return,
    pack_lines,
    truncate_text,
)
from policygraph.viz.state_labels import build_state_labels

_MAX_LINE_LENGTH = 26
_MAX_ACTION_LINE_COUNT = 4
_MIN_REVISIT_LOOKAHEAD = 8
_REVISIT_STEP_BUDGET = 5_000_000


class BlockTexts(NamedTuple):
    """The lines of each block, of which the first is its heading, and what the labels omit."""

    lines: list[list[str]]
    notes: list[str]
    has_swirl: bool


def describe_segments(scene: ForestScene, segments: IntArray) -> BlockTexts:
    """Describe each of `segments`: its color, states, actions, return, length and continuation."""
    forest = scene.forest
    names = scene.names
    entries = forest.entries
    edges = entries.edge_table
    keys = entries.state_action_index.states.keys
    id_lists = forest.get_entry_ids(segments)
    for row in np.flatnonzero(forest.is_cycle[segments]).tolist():
        # A lap starts at the state that the picture is about, if the cycle passes through one.
        offset = int(np.isin(entries.state[id_lists[row]], scene.focus_states).argmax())
        id_lists[row] = id_lists[row][offset:] + id_lists[row][:offset]
    all_ids = np.fromiter(itertools.chain.from_iterable(id_lists), np.intp)
    revisiting_ids = set(all_ids[_mark_revisits(entries, all_ids)].tolist())
    first_states = entries.state[[ids[0] for ids in id_lists]].tolist()
    last_ids = np.array([ids[-1] for ids in id_lists], np.intp)
    edge_indices, rows = entries.get_edge_indices(last_ids)
    last_edges = edge_indices[argmax_by_group(edges.probability[edge_indices], rows)]
    last_states = edges.next_state[last_edges].tolist()
    labels = build_state_labels([keys[s] for s in sorted({*first_states, *last_states})], names)
    edge_indices, rows = entries.get_edge_indices(all_ids)
    owners = np.arange(len(segments)).repeat([len(ids) for ids in id_lists])[rows]
    rewards = edges.probability[edge_indices, None] * edges.reward[edge_indices]
    returns = sum_by_group(owners, rewards, len(segments)).tolist()
    blocks = []
    for row, segment in enumerate(segments.tolist()):
        entry_ids = id_lists[row]
        first_id = entry_ids[0]
        source = labels.lines[keys[first_states[row]]]
        target = labels.lines[keys[last_states[row]]]
        if len(source) == 1 and source[0].isdecimal():
            source = [f"state {source[0]}"]
        color = entries.color[first_id]
        actions = _format_actions(entries, entry_ids, names)
        if forest.is_cycle[segment]:
            is_stochastic = (entries.outcome_count[entry_ids] > 1).any()
            lap = format_return(entries.value[first_id], entries.length[first_id])
            lines = _join_if_short([f"↻ cycle {color}"], "from", source)
            lines += [f"over {format_count(len(entry_ids), 'state')}"] if is_stochastic else actions
            lines += _wrap(f"{lap} per lap")
        else:
            is_swirl = not revisiting_ids.isdisjoint(entry_ids)
            lines = [f"{'↺ swirl, ' if is_swirl else ''}color {color}"]
            probability = edges.probability[last_edges[row]]
            if probability < 1:
                target = [*target[:-1], f"{target[-1]} in {format_percentage(probability)}"]
            lines += _join_if_short(source, "→", target) + actions
            lines += _wrap(format_return(returns[row], len(entry_ids)))
            lines += _describe_continuation(forest, segment, int(last_edges[row]))
        lines += [line for tag in scene.tags.get(segment, []) for line in _wrap(tag)]
        blocks.append(lines)
    return BlockTexts(blocks, labels.notes, has_swirl=bool(revisiting_ids))


def format_segment_counts(total_count: int, cycle_count: int, separator: str) -> str:
    """Return the number of cycles, and of the other segments among `total_count`."""
    counts = []
    if total_count > cycle_count or not cycle_count:
        counts.append(format_count(total_count - cycle_count, "segment"))
    if cycle_count:
        counts.append(format_count(cycle_count, "cycle"))
    return separator.join(counts)


def describe_collapsed_block(block: CollapsedBlock) -> list[str]:
    """Return the counts of a collapsed block."""
    lines = _wrap(f"+ {format_segment_counts(block.segment_count, block.cycle_count, ', ')}")
    if block.tree_count > 1:
        lines.append(f"in {block.tree_count:,} more trees")
    return lines


def _describe_continuation(forest: SegmentForest, segment: int, edge_index: int) -> list[str]:
    """Say what follows a segment, unless its arrow says it all."""
    entries = forest.entries
    probability = float(entries.edge_table.probability[edge_index])
    lines = []
    if probability < 1:
        links = sorted(forest.get_links(segment), key=lambda link: -link[1])
        colors = [
            str(entries.color[forest.first_ids[target]])
            for target, _ in links
            if target != forest.parents[segment]
        ]
        if len(colors) == 1:
            lines.append(f"else to color {colors[0]}")
        elif colors:
            lines.append(f"else to {len(colors)} other segments")
    elif forest.parents[segment] == NO_PARENT:
        successor = entries.edge_table.successor[edge_index]
        if entries.edge_table.terminated[edge_index]:
            lines.append("the episode ends")
        elif successor != END:
            lines.append(f"back to color {entries.color[successor]}")
    return lines


def _format_actions(entries: EntryStore, entry_ids: list[int], names: DisplayNames) -> list[str]:
    """Return the run-length encoded actions."""
    keys = entries.state_action_index.actions.keys
    actions: list[Hashable] = [keys[action] for action in entries.action[entry_ids].tolist()]
    runs: list[str] = []
    for action, repeats in itertools.groupby(actions):
        count = len(list(repeats))
        name = names.format_action(action) if runs else names.describe_action(action)
        name = truncate_text(name, _MAX_LINE_LENGTH - 6)
        runs.append(name if count == 1 else f"{name} \N{MULTIPLICATION SIGN}{count}")
    lines = pack_lines(runs, ", ", _MAX_LINE_LENGTH)
    if len(lines) > _MAX_ACTION_LINE_COUNT:
        lines = [*lines[: _MAX_ACTION_LINE_COUNT - 1], f"… {lines[-1]}"]
    return [f"{line}," for line in lines[:-1]] + lines[-1:]


def _wrap(text: str) -> list[str]:
    """Wrap `text`, but never between a value and its margin."""
    if len(text) <= _MAX_LINE_LENGTH:
        return [text]
    unbreakable = text.replace(" ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}")
    return textwrap.wrap(unbreakable, _MAX_LINE_LENGTH)


def _join_if_short(first: list[str], separator: str, second: list[str]) -> list[str]:
    """Return two labels with `separator` between them, on one line if they fit."""
    text = " ".join([*first, separator, *second])
    if len(text) <= _MAX_LINE_LENGTH:
        return [text]
    return [*first, f"{separator} {second[0]}", *second[1:]]


def _mark_revisits(entries: EntryStore, entry_ids: IntArray) -> BoolArray:
    """Mark the entries whose trajectory returns to their state before it branches or cycles."""
    revisits = np.zeros(len(entry_ids), bool)
    rows = np.arange(len(entry_ids))
    current = entry_ids
    for _ in range(max(_MIN_REVISIT_LOOKAHEAD, _REVISIT_STEP_BUDGET // max(len(entry_ids), 1))):
        continues = (entries.outcome_count[current] == 1) & (
            entries.kind[current] < EntryKind.APPROACH
        )
        rows = rows[continues]
        current = current[continues]
        if not len(rows):
            break
        edge_indices = entries.edge_offset[current]
        is_back = entries.edge_table.next_state[edge_indices] == entries.state[entry_ids[rows]]
        successors = entries.edge_table.successor[edge_indices]
        revisits[rows[is_back & (successors != END)]] = True
        rows = rows[~is_back]
        current = successors[~is_back]
    return revisits
