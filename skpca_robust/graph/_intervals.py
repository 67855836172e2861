"""Interval arithmetic and derivatives, for formulas.

An interval encloses what float64 *computes*. Arithmetic and the square root are correctly
rounded, and rounding never decreases, so their ends need no widening. Other functions do.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from ..data._formulas import OPERATIONS, Formula
from ..data._rounding import function_rounding

LARGEST = float(np.finfo("d").max)
_TINY = float(np.finfo("d").smallest_subnormal)


class Interval(NamedTuple):
    """A value lies between finite ends, or is missing if it `may_be_missing`.

    The ends are NaN where it is always missing.
    """

    low: np.ndarray
    high: np.ndarray
    may_be_missing: np.ndarray

    @classmethod
    def of(cls, low: Any, high: Any, may_be_missing: Any = False) -> Self:
        """Take any value that is not finite for missing."""
        is_empty = ~((low < np.inf) & (high > -np.inf) & (low <= high))
        may_be_missing = may_be_missing | is_empty | np.isinf(low) | np.isinf(high)
        low, high = (
            np.where(is_empty, np.nan, np.clip(end, -LARGEST, LARGEST))
            for end in (low, high)
        )
        return cls(low, high, may_be_missing)

    @property
    def is_either(self) -> np.ndarray:
        """Where it may be missing, and may be there."""
        return self.may_be_missing & ~np.isnan(self.low)

    def at(self, index: Any) -> "Interval":
        """Index each of its arrays."""
        return Interval(*(part[index] for part in self))

    def widened(self, dtype: Any, shift: Any = 0.0) -> "Interval":
        """Allow for a function's rounding. No sign changes, unless a `shift` is added."""
        share, least = function_rounding(dtype), np.finfo(dtype).smallest_subnormal

        def outward(end: np.ndarray, way: int) -> np.ndarray:
            slack = share * np.abs(end) + share * shift + 4 * float(least) * (end != 0)
            with np.errstate(over="ignore"):
                return np.clip(end + way * slack, -LARGEST, LARGEST)

        low, high = outward(self.low, -1), outward(self.high, 1)
        low = np.where((self.low > 0) & (shift == 0), low.clip(0), low)
        return Interval(low, high, self.may_be_missing)

    def or_anything(self, is_unknown: np.ndarray) -> "Interval":
        """Give up on some entries."""
        low = np.where(is_unknown, -LARGEST, self.low)
        high = np.where(is_unknown, LARGEST, self.high)
        return Interval(low, high, self.may_be_missing | is_unknown)


def enclose(formula: Formula, columns: Interval, dtype: Any = None) -> Interval:
    """Enclose its values. With a `dtype`, it is a product in that, and in any order."""
    if formula.kind == "number":
        return Interval.of(np.float64(formula.value), np.float64(formula.value))
    if formula.kind == "column":
        return columns.at(formula.value)
    args = [enclose(arg, columns, dtype) for arg in formula.args]
    with np.errstate(all="ignore"):
        result = _ENCLOSURES[formula.kind](*args)
    is_missing = reduce(
        np.logical_or, [part.may_be_missing for part in (result, *args)]
    )
    result = result._replace(may_be_missing=is_missing)
    if formula.kind in ("**", "log", "log1p", "exp") or dtype is not None:
        result = result.widened(dtype or "d")
    if dtype is None:
        return result
    # Such a step keeps an infinite product.
    is_given = ~reduce(np.logical_or, [np.isnan(arg.low) for arg in args])
    is_finite = np.maximum(-result.low, result.high) < float(np.finfo(dtype).max)
    return result.or_anything(is_given & ~is_finite)


def in_batches(
    formulas: Sequence[Formula], width: int
) -> list[tuple[Formula, np.ndarray]]:
    """Stack formulas of one shape, each with the places of its results, from `width` on.

    A column of the stack is an array of places. PolynomialFeatures has thousands of
    formulas, in a few shapes.
    """
    levels, alike = [0] * width, defaultdict(list)
    for place, formula in enumerate(formulas, width):
        levels.append(1 + max((levels[j] for j in formula.columns()), default=0))
        alike[levels[place], _shape(formula)].append(place)
    return [
        (
            _stacked([formulas[place - width] for place in alike[key]]),
            np.array(alike[key]),
        )
        for key in sorted(alike, key=lambda key: key[0])
    ]


def renamed(formula: Formula, rename: Callable[[Any], Any]) -> Formula:
    """Return it with other keys for its columns."""
    if formula.kind == "column":
        return Formula("column", value=rename(formula.value))
    return formula._replace(args=tuple(renamed(arg, rename) for arg in formula.args))


def enclose_all(
    formulas: Sequence[Formula], low: np.ndarray, high: np.ndarray, dtype: Any
) -> Interval:
    """Enclose formulas that may read each other. Arrays have a line for each row."""
    room = np.zeros((len(formulas), len(low)))
    bounds = Interval.of(np.r_[low.T, room], np.r_[high.T, room])
    for formula, places in in_batches(formulas, low.shape[1]):
        for part, own in zip(bounds, enclose(formula, bounds, dtype), strict=True):
            part[places] = own
    return Interval(*(part[low.shape[1] :].T for part in bounds))


def _shape(formula: Formula) -> Formula:
    return renamed(formula, lambda key: None)


def _stacked(formulas: Sequence[Formula]) -> Formula:
    if formulas[0].kind == "column":
        return Formula(
            "column", value=np.array([formula.value for formula in formulas])
        )
    args = zip(*(formula.args for formula in formulas), strict=True)
    return formulas[0]._replace(args=tuple(map(_stacked, args)))


def _hull(values: list[np.ndarray], may_be_missing: Any = False) -> Interval:
    low, high = reduce(np.minimum, values), reduce(np.maximum, values)
    return Interval.of(low, high, may_be_missing)


def _from(x: Interval, floor: float) -> Interval:
    """Keep to a function's domain."""
    return Interval.of(np.maximum(x.low, floor), x.high, x.low < floor)


def _around_pole(x: Interval) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the ends of its parts on each side of 0, and whether it holds 0."""
    low = np.where(x.low == 0, _TINY, x.low)
    high = np.where(x.high == 0, -_TINY, x.high)
    low, high = (np.where(low <= high, end, np.nan) for end in (low, high))
    inner = [np.clip(side, low, high) for side in (-_TINY, _TINY)]
    return [low, high, *inner], (x.low <= 0) & (x.high >= 0)


def _divide(a: Interval, b: Interval) -> Interval:
    ends, has_pole = _around_pole(b)
    return _hull([top / end for top in a[:2] for end in ends], has_pole)


def _power(x: Interval, exponent: Interval) -> Interval:
    power, is_outside = float(exponent.low), np.zeros((), bool)
    if not power.is_integer():
        is_outside = (x := _from(x, 0)).may_be_missing
    ends, has_pole = _around_pole(x) if power < 0 else (_with_zero(x), np.False_)
    return _hull([OPERATIONS["**"](end, power) for end in ends], is_outside | has_pole)


def _with_zero(x: Interval) -> list[np.ndarray]:
    return [x.low, x.high, np.clip(0.0, x.low, x.high)]


def _increasing(kind: str, floor: float = -np.inf) -> Callable[..., Interval]:
    def apply(*args: Interval) -> Interval:
        inside = [_from(arg, floor) for arg in args]
        low, high, is_outside = zip(*inside, strict=True)
        function = OPERATIONS[kind]
        return Interval.of(function(*low), function(*high), is_outside[0])

    return apply


_ENCLOSURES: dict[str, Callable[..., Interval]] = {
    "+": lambda a, b: Interval.of(a.low + b.low, a.high + b.high),
    "-": lambda a, b: Interval.of(a.low - b.high, a.high - b.low),
    "*": lambda a, b: _hull([left * right for left in a[:2] for right in b[:2]]),
    "/": _divide,
    "**": _power,
    "neg": lambda x: Interval.of(-x.high, -x.low),
    "abs": lambda x: _hull([np.abs(end) for end in _with_zero(x)]),
    "min": _increasing("min"),
    "max": _increasing("max"),
    "log": _increasing("log", _TINY),
    "log1p": _increasing("log1p", float(np.nextafter(-1, 0))),
    "sqrt": _increasing("sqrt", 0),
    "exp": _increasing("exp"),
}

# From the result and the arguments, to the derivative in each argument.
_SLOPES: dict[str, Callable[..., Any]] = {
    "+": lambda y, a, b: (1, 1),
    "-": lambda y, a, b: (1, -1),
    "*": lambda y, a, b: (b, a),
    "/": lambda y, a, b: (1 / b, -y / b),
    "**": lambda y, x, power: (power * x ** (power - 1), 0),
    "neg": lambda y, x: (-1,),
    "abs": lambda y, x: (np.where(x < 0, -1, 1),),
    "min": lambda y, *args: [arg == y for arg in args],
    "max": lambda y, *args: [arg == y for arg in args],
    "log": lambda y, x: (1 / x,),
    "log1p": lambda y, x: (1 / (1 + x),),
    "sqrt": lambda y, x: (0.5 / y,),
    "exp": lambda y, x: (y,),
}


def pull_back(
    formula: Formula, columns: np.ndarray, gradient: np.ndarray
) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield columns, each with a share of the gradient on the result. It may be NaN."""
    if formula.kind == "column":
        yield formula.value, gradient
    elif formula.args:
        args = [arg.evaluate(columns) for arg in formula.args]
        slopes = _SLOPES[formula.kind](OPERATIONS[formula.kind](*args), *args)
        for arg, slope in zip(formula.args, slopes, strict=True):
            yield from pull_back(arg, columns, gradient * slope)
