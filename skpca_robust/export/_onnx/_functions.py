"""The functions that a formula names, from the few that onnxruntime has in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._writer import Columns, Writer


def is_not_finite(g: Writer, x: str) -> str:
    """Mark NaN and infinity."""
    return g("IsNaN", g("Sub", x, x))


def log1p(g: Writer, x: str) -> str:
    """Write ``log(1 + x)``, with all its digits near 0."""
    # Goldberg's form: the quotient undoes the rounding of the sum.
    total = g("Add", x, 1.0)
    corrected = g("Mul", g("Log", total), g("Div", x, g("Sub", total, 1.0)))
    return g("Where", g("Equal", total, 1.0), x, corrected)


def expm1(g: Writer, x: str) -> str:
    """Write ``exp(x) - 1``, with all its digits near 0."""
    half = g("Tanh", g("Div", x, 2.0))
    near = g("Div", g("Add", half, half), g("Sub", 1.0, half))
    return g("Where", g("Less", g("Abs", x), 1.0), near, g("Sub", g("Exp", x), 1.0))


def _odd(g: Writer, x: str, of_size: Callable[[str], str]) -> str:
    value = of_size(g("Abs", x))
    return g("Where", g("Less", x, 0.0), g("Neg", value), value)


def _arcsinh(g: Writer, x: str) -> str:
    def of_size(size: str) -> str:
        square = g("Mul", size, size)
        root = g("Sqrt", g("Add", square, 1.0))
        return log1p(g, g("Add", size, g("Div", square, g("Add", root, 1.0))))

    return _odd(g, x, of_size)


def expit(g: Writer, x: str) -> str:
    """Write the logistic function, with all its digits near 0."""
    return g("Reciprocal", g("Add", g("Exp", g("Neg", x)), 1.0))


def _above(g: Writer, columns: Columns, threshold: Any) -> str:
    # On float32 columns, NumPy rounds a Python threshold to float32.
    given = "f" if all(column.kind == "f" for column in columns) else "d"
    cut = np.array(threshold, np.result_type(given, threshold))
    return g.double(g("Greater", g.matrix(columns), float(cut)))


def clip(g: Writer, x: str, *ends: Any) -> str:
    """Keep values between two ends, of which either may be None."""
    for beyond, end in zip(("Less", "Greater"), ends, strict=True):
        if end is not None:
            # Unlike Clip, this is sure to keep NaN.
            x = g("Where", g(beyond, x, float(end)), float(end), x)
    return x


def _logarithm(g: Writer, columns: Columns, base: float) -> str:
    return g.scale(g("Log", g.matrix(columns)), 1 / np.log(base), len(columns))


_OF_A_MATRIX: dict[str, Callable[..., str]] = {
    "log": lambda g, x: g("Log", x),
    "log1p": log1p,
    "sqrt": lambda g, x: g("Sqrt", x),
    "cbrt": lambda g, x: _odd(g, x, lambda size: g("Pow", size, 1 / 3)),
    "exp": lambda g, x: g("Exp", x),
    "expm1": expm1,
    "arcsinh": _arcsinh,
    "tanh": lambda g, x: g("Tanh", x),
    "expit": expit,
    "logistic": lambda g, x: g("Sigmoid", x),
    "logit": lambda g, x: g("Log", g("Div", x, g("Sub", 1.0, x))),
    "clip": clip,
    "rescale": lambda g, x, low, width: g("Div", g.shift(x, -low), width),
    "fill": lambda g, x, value: g("Where", g("IsNaN", x), value, x),
}


def _of_columns(function: Callable[..., str]) -> Callable[..., str]:
    return lambda g, columns, *constants: function(g, g.matrix(columns), *constants)


# Each takes the writer, the columns and the term's constants.
FUNCTIONS: dict[str, Callable[..., str]] = {
    **{name: _of_columns(function) for name, function in _OF_A_MATRIX.items()},
    "log2": partial(_logarithm, base=2),
    "log10": partial(_logarithm, base=10),
    "above": _above,
}
