"""NumPy's increasing functions, from the few that onnxruntime has in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ._graph import Graph


def _log1p(g: Graph, x: str) -> str:
    # Goldberg's form: the quotient undoes the rounding of the sum.
    total = g("Add", x, 1.0)
    corrected = g("Mul", g("Log", total), g("Div", x, g("Sub", total, 1.0)))
    return g("Where", g("Equal", total, 1.0), x, corrected)


def _expm1(g: Graph, x: str) -> str:
    half = g("Tanh", g("Div", x, 2.0))
    near = g("Div", g("Add", half, half), g("Sub", 1.0, half))
    return g("Where", g("Less", g("Abs", x), 1.0), near, g("Sub", g("Exp", x), 1.0))


def _odd(g: Graph, x: str, of_size: Callable[[str], str]) -> str:
    value = of_size(g("Abs", x))
    return g("Where", g("Less", x, 0.0), g("Neg", value), value)


def _arcsinh(g: Graph, x: str) -> str:
    def of_size(size: str) -> str:
        square = g("Mul", size, size)
        root = g("Sqrt", g("Add", square, 1.0))
        return _log1p(g, g("Add", size, g("Div", square, g("Add", root, 1.0))))

    return _odd(g, x, of_size)


def _expit(g: Graph, x: str) -> str:
    return g("Reciprocal", g("Add", g("Exp", g("Neg", x)), 1.0))


# Each takes the graph, a matrix and its width.
FUNCTIONS: dict[Any, Callable[[Graph, str, int], str]] = {
    np.log: lambda g, x, _: g("Log", x),
    np.log1p: lambda g, x, _: _log1p(g, x),
    np.log2: lambda g, x, width: g.scale(g("Log", x), 1 / np.log(2), width),
    np.log10: lambda g, x, width: g.scale(g("Log", x), 1 / np.log(10), width),
    np.sqrt: lambda g, x, _: g("Sqrt", x),
    np.cbrt: lambda g, x, _: _odd(g, x, lambda size: g("Pow", size, 1 / 3)),
    np.exp: lambda g, x, _: g("Exp", x),
    np.expm1: lambda g, x, _: _expm1(g, x),
    np.arcsinh: lambda g, x, _: _arcsinh(g, x),
    np.tanh: lambda g, x, _: g("Tanh", x),
    special.expit: lambda g, x, _: _expit(g, x),
    special.logit: lambda g, x, _: g("Log", g("Div", x, g("Sub", 1.0, x))),
}
