"""A stock torch layer that treats missing values as a pipeline's imputers do."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import fx, nn

from ..data._frames import like
from ..data._rows import Rows
from ..graph._ops import Linear, Op, run
from ..graph._trace import Trace


class MissingValues(NamedTuple):
    """The columns in which the steps take a missing value, and where it has an effect.

    Listed steps fill a missing value before they mix columns. So the `effects` on the
    features add up, each measured from one row.
    """

    taken: np.ndarray
    marked: np.ndarray
    effects: np.ndarray

    @classmethod
    def of(
        cls, steps: list[Op], traced: Trace, row: Rows, numeric: np.ndarray
    ) -> Self | None:
        """Measure them from `row`; None if a missing value is refused wherever it is."""
        if all(isinstance(op, Linear) for op in steps):
            return None
        base, effects = run(steps, row).numbers()[0], {}
        for j in numeric.tolist():
            values = np.nan_to_num(row.floats)
            values[0, j] = np.nan
            try:
                features = run(steps, Rows(like(row.data, values))).numbers()[0]
            except ValueError:
                continue
            if np.isfinite(features).all():
                effects[j] = features - base
        unlisted = [op.source for op in traced.opaque if op.is_unlisted]
        if unlisted and not traced.read.isdisjoint(effects):
            raise ValueError(
                f"{unlisted[0]} may fill missing values in a way that no stock torch layer "
                "can. Apply the steps up to it beforehand, and export the rest, as in "
                "pipe[1:]."
            )
        marked = [j for j, effect in effects.items() if effect.any()]
        lines = np.array([effects[j] for j in marked]).reshape(len(marked), len(base))
        return (
            cls(np.array([*effects]), np.array(marked, int), lines) if effects else None
        )

    def layer(self, row: np.ndarray) -> nn.Module:
        """Return one that imputes from `row`, and adds a column for each marked one."""
        buffers, graph = nn.Module(), fx.Graph()
        fill = np.where(np.isin(range(len(row)), self.taken), row, np.nan)
        buffers.register_buffer("fill", torch.tensor(fill, dtype=torch.float32))
        buffers.register_buffer("marked", torch.tensor(self.marked, dtype=torch.long))
        call, rows = graph.call_function, graph.placeholder("rows")
        is_missing = call(torch.isnan, (rows,))
        filled = call(torch.where, (is_missing, graph.get_attr("fill"), rows))
        # torch_geometric replaces the function of this name by one that cannot be loaded.
        marked = graph.get_attr("marked")
        marks = graph.call_method("index_select", (is_missing, 1, marked))
        marks = graph.call_method("type_as", (marks, rows))
        graph.output(call(torch.cat, ([filled, marks], 1)))
        return fx.GraphModule(buffers, graph, "FillGaps")
