"""The vectors on which entries are compared for Pareto dominance."""

from dataclasses import dataclass

import numpy as np

from policygraph.graphs.entry_store import UNBOUNDED, EntryKind
from policygraph.pareto.dominance import ReturnQuantizer
from policygraph.utils.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class DominanceCriteria:
    """Maps entries to points that are maximized in every coordinate.

    Attributes:
        quantizer: The resolution at which returns are distinguished.
        length: Whether a shorter worst-case length is an additional objective.
        shift: The TD paper's min-shift (section 3.3), subtracted from the reward of each step.
        timed: Whether `TIMED` entries are compared too. They fit only one remaining time, so they
            must not dominate entries that terminate.
    """

    quantizer: ReturnQuantizer
    length: bool = False
    shift: tuple[float, ...] = ()
    timed: bool = False

    def compute_points(
        self,
        value: FloatArray,
        max_length: IntArray | FloatArray,
        kind: IntArray,
        *,
        final: bool = False,
    ) -> FloatArray:
        """Return a row of integral coordinates for each entry.

        Args:
            value: The returns, with shape (entries, objectives).
            max_length: The worst-case lengths, with shape (entries,).
            kind: The `EntryKind` of each entry.
            final: Whether close returns must tie even across a quantization boundary. The points
                are then ranks, which are comparable only within this call.
        """
        if any(self.shift):
            value = value - max_length[:, None] * np.array(self.shift)
        points = self.quantizer.rank(value) if final else self.quantizer.quantize(value)
        columns: list[IntArray | FloatArray] = [points]
        if self.length:
            columns.append(-max_length)
        if self.timed:
            columns.append(np.where(kind == EntryKind.TIMED, max_length, UNBOUNDED))
        return np.column_stack(columns) if len(columns) > 1 else points
