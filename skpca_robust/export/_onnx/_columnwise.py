"""Steps that map each column by itself, written operation by operation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...convert._arithmetic import Arithmetic
from ...graph._ops import Bins
from . import _distributions
from ._functions import clip
from ._writer import Columns, Writer, columns_of


def write_terms(g: Writer, step: Arithmetic, columns: Columns, dtype: str) -> Columns:
    """Apply each term, and round to `dtype` as the step does."""
    x = g.rounded(g.matrix(columns), dtype)
    for name, *constants in step.terms:
        x = g.rounded(_TERMS[name](g, x, *constants), dtype)
    is_single = dtype == "f"
    output = columns_of(
        g.cast(x, "f") if is_single else x, len(columns), "df"[is_single]
    )
    return [
        new._replace(is_inexact=old.is_inexact or not step.is_exact)
        for old, new in zip(columns, output, strict=True)
    ]


def write_one_hot(g: Writer, op: Bins, codes: Columns) -> Columns:
    """Turn the number of each column's bin into flags."""
    numbers = np.arange(len(op.inputs)) - op.inputs.searchsorted(op.inputs)
    spread = g.matrix([codes[j] for j in op.inputs])
    return columns_of(g.double(g("Equal", spread, numbers.astype("d"))), len(numbers))


def _by_column(node: str, g: Writer, x: str, constants: Any) -> str:
    # As a vector, onnxruntime would fold a lone factor into the next product, in float32.
    return g(node, x, np.array([constants], np.float64))


_TERMS: dict[str, Callable[..., str]] = {
    "+": partial(_by_column, "Add"),
    "-": partial(_by_column, "Sub"),
    "*": partial(_by_column, "Mul"),
    "/": partial(_by_column, "Div"),
    "clip": clip,
    "bin": _distributions.bins,
    "box-cox": _distributions.box_cox,
    "yeo-johnson": _distributions.yeo_johnson,
    "quantiles": _distributions.quantiles,
    "probit": _distributions.probit,
}
