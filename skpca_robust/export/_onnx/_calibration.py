"""From a model's scores to calibrated probabilities."""

from functools import partial, reduce

import numpy as np

from ...convert._outputs import PROBABILITIES, Fold, Isotonic, Sigmoid
from ._functions import expit
from ._writer import Writer

_SLACK = 64 * np.finfo("d").eps


def write_fold(g: Writer, fold: Fold, scores: str, method: str, n_classes: int) -> str:
    """Return the probabilities that a fold makes of what its model's `method` gives."""
    are_probabilities = method == PROBABILITIES
    if fold.temperature is not None:
        if are_probabilities:
            if n_classes == 2:
                scores = _both(g, g.pick(scores, 1))
            scores = g("Log", g("Add", scores, 1e-12))
        elif n_classes == 2:
            scores = g("Concat", g("Neg", scores), scores, axis=1)
        return g("Softmax", g("Mul", scores, fold.temperature), axis=1)
    first = int(n_classes == 2 and are_probabilities)
    shares = [
        _curve(g, curve, g.pick(scores, k))
        for k, curve in enumerate(fold.curves, first)
    ]
    if n_classes == 2:
        return _both(g, *shares)
    total = reduce(partial(g, "Add"), shares)
    normalised = g("Div", g("Concat", *shares, axis=1), total)
    return g("Where", g("Equal", total, 0.0), 1 / n_classes, normalised)


def _both(g: Writer, second: str) -> str:
    return g("Concat", g("Sub", 1.0, second), second, axis=1)


def _curve(g: Writer, curve: Sigmoid | Isotonic, x: str) -> str:
    if isinstance(curve, Isotonic):
        return _isotonic(g, curve, x)
    return expit(g, g("Neg", g("Add", g("Mul", x, curve.slope), curve.intercept)))


def _isotonic(g: Writer, curve: Isotonic, x: str) -> str:
    """Write it in pieces: before the knots, and then at and after each one.

    A knot is some row's own score, and a plateau that ends there may be a tie. So what
    is within rounding of a knot counts as on it.
    """
    knots, values, reached = curve
    dtype, steps = knots.dtype, np.diff(knots)
    reach = np.minimum(_SLACK * abs(knots).max(), np.r_[steps, np.inf] / 4)
    reach = np.minimum(reach, np.r_[np.inf, steps] / 4)
    ends = np.c_[knots - reach, np.nextafter(knots + reach, np.inf)].ravel()
    x = g.rounded(x, dtype)
    piece = g.rank(x, ends)

    def of_piece(at_knot: np.ndarray, after: np.ndarray) -> str:
        table = np.r_[at_knot[0], np.c_[at_knot, after].ravel()]
        return g("Gather", table.astype(np.float64), piece)

    slopes = np.r_[np.diff(values) / steps, dtype.type(0)]
    run = g.rounded(g("Sub", x, of_piece(knots, knots)), dtype)
    rise = g.rounded(g("Mul", of_piece(0 * slopes, slopes), run), dtype)
    start = of_piece(reached, np.r_[values[:-1], reached[-1]])
    return g.rounded(g("Add", rise, start), dtype)
