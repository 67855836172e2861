"""The functions that reshape a column's distribution. Constants are by column."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import ndtri

from ._functions import clip, expm1, is_not_finite, log1p
from ._writer import Writer

# With this many terms, the error of the probit is under 1e-13.
_DEGREE = 36


def box_cox(g: Writer, x: str, powers: np.ndarray) -> str:
    """Write ``(x ** power - 1) / power``."""
    x = g.refuse(x, g("LessOrEqual", x, 0.0), "Box-Cox needs positive numbers")
    return _of_logarithm(g, g("Log", x), powers)


def yeo_johnson(g: Writer, x: str, powers: np.ndarray) -> str:
    """Write the Box-Cox function of ``1 + |x|``, with ``2 - power`` below 0."""
    logarithm = log1p(g, g("Abs", x))
    above, below = (_of_logarithm(g, logarithm, p) for p in (powers, 2 - powers))
    return g("Where", g("Less", x, 0.0), g("Neg", below), above)


def _of_logarithm(g: Writer, logarithm: str, powers: np.ndarray) -> str:
    # The function tends to the logarithm, which it is within rounding at this power.
    powers = np.where(powers == 0, 1e-20, powers)[None]
    return g("Div", expm1(g, g("Mul", logarithm, powers)), powers)


def bins(g: Writer, x: str, edges: Sequence[np.ndarray]) -> str:
    """Count the edges that each value has reached."""
    x = g.refuse(x, is_not_finite(g, x), "NaN or infinity reached the bins")
    return g.double(g.rank(x, *edges))


def quantiles(
    g: Writer, x: str, knots: np.ndarray, shares: np.ndarray, margin: float
) -> str:
    """Interpolate from both sides, which differ at a knot that is repeated.

    It gives 0 at the first knot and 1 at the last, and within `margin` of them.
    """
    knots = knots.astype(np.float64)
    upward = _interpolated(g, x, knots, shares)
    downward = _interpolated(g, g("Neg", x), -knots[::-1], -shares[::-1])
    found = g("Mul", g("Sub", upward, downward), 0.5)
    for test, end, share in [("Greater", -1, 1.0), ("Less", 0, 0.0)]:
        if margin:
            is_end = g(test, g("Add", x, (2 * share - 1) * margin), knots[end])
        else:
            is_end = g("Equal", x, knots[end])
        found = g("Where", is_end, share, found)
    return found


def _interpolated(g: Writer, x: str, knots: np.ndarray, values: np.ndarray) -> str:
    """Write NumPy's `interp`, for each column's own knots."""
    steps = np.diff(knots, axis=0)
    slopes = np.diff(values)[:, None] / np.where(steps > 0, steps, np.inf)
    piece = g.rank(x, *knots.T)

    def of_piece(table: np.ndarray) -> str:
        return g("GatherElements", table, piece, axis=0)

    run = g("Sub", x, of_piece(np.r_[knots[:1], knots]))
    rise = g("Mul", of_piece(np.pad(slopes, [(1, 1), (0, 0)])), run)
    return g("Add", rise, g("Gather", np.r_[values[0], values], piece))


def probit(g: Writer, x: str, margin: float) -> str:
    """Write the normal quantile of shares that are kept `margin` from 0 and 1.

    ONNX has no such function. It is smooth in ``sqrt(-log(share))``, and so a series.
    """
    x = clip(g, x, margin, 1 - margin)
    is_upper = g("Greater", x, 0.5)
    tail = g("Where", is_upper, g("Sub", 1.0, x), x)
    ends = np.sqrt(-np.log([0.5, margin]))
    series = Chebyshev.interpolate(lambda t: ndtri(np.exp(-(t**2))), _DEGREE, ends)
    offset, gain = series.mapparms()
    t = g("Add", g("Mul", g("Sqrt", g("Neg", g("Log", tail))), gain), offset)
    # Clenshaw's recurrence.
    twice = g("Add", t, t)
    last = before = g("Mul", t, 0.0)
    for weight in series.coef[:0:-1]:
        last, before = g("Add", g("Sub", g("Mul", twice, last), before), weight), last
    lower = g("Add", g("Sub", g("Mul", t, last), before), series.coef[0])
    return g("Where", is_upper, g("Neg", lower), lower)
