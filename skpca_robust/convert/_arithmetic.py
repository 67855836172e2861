"""The operations of a step, in its own order, for an export that must repeat its digits.

Trees often split right on a value, so that the last digit of a feature picks the leaf.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn import preprocessing

from ..data._formulas import Formula
from ..graph._source import Source

# A function's name, and its constants.
Term = tuple[Any, ...]
# `QuantileTransformer` keeps this far from 0 and 1.
_MARGIN = 1e-7


class Arithmetic(NamedTuple):
    """The `terms` that a step applies to each column. It rounds after each one.

    If it `is_exact`, IEEE 754 fixes their digits. Outside `domain` the step may raise.
    """

    terms: Sequence[Term]
    is_exact: bool = True
    domain: tuple[Any, Any] = -np.inf, np.inf


def arithmetic_of(step: Source, dtype: str, is_sparse: bool) -> Arithmetic | None:
    """Return what a listed step computes, on input that it holds in `dtype`."""
    spell = _STEPS.get(type(step.estimator))
    return spell(step.estimator, dtype, is_sparse) if spell else None


def products_of(step: Source) -> list[Formula]:
    """Return the terms that `PolynomialFeatures` adds, as it multiplies dense rows."""

    def product(powers: np.ndarray) -> Formula:
        places = np.repeat(np.arange(len(powers)), powers)[::-1].tolist()
        factors = [Formula("column", value=j) for j in places]
        if not factors:
            return Formula("number", value=1.0)
        return reduce(lambda left, right: Formula("*", (left, right)), factors)

    return [product(powers) for powers in step.estimator.powers_ if powers.sum() != 1]


def _scaling(centre: Any, scale: Any, is_sparse: bool) -> list[Term]:
    if is_sparse:
        return [] if scale is None else [("*", 1 / scale)]
    return [term for term in [("-", centre), ("/", scale)] if term[1] is not None]


def _standard(step: Any, dtype: str, is_sparse: bool) -> Arithmetic:
    terms = _scaling(step.mean_ if step.with_mean else None, step.scale_, is_sparse)
    return Arithmetic(terms if is_sparse else [(n, c.astype(dtype)) for n, c in terms])


def _robust(step: Any, dtype: str, is_sparse: bool) -> Arithmetic:
    return Arithmetic(_scaling(step.center_, step.scale_, is_sparse))


def _max_abs(step: Any, dtype: str, is_sparse: bool) -> Arithmetic:
    clip = [("clip", -1, 1)] if step.clip else []
    return Arithmetic([*_scaling(None, step.scale_, is_sparse), *clip])


def _min_max(step: Any, dtype: str, is_sparse: bool) -> Arithmetic:
    clip = [("clip", *step.feature_range)] if step.clip else []
    return Arithmetic([("*", step.scale_), ("+", step.min_), *clip])


def _power(step: Any, dtype: str, is_sparse: bool) -> Arithmetic:
    powers, largest = step.lambdas_.astype("d"), float(np.finfo(dtype).max) / 4
    terms: list[Term] = [(step.method, powers)]
    if step.standardize:
        # It shows the mean and the scale nowhere else.
        terms += _standard(step._scaler, dtype, False).terms
    # Beyond these, the power overflows.
    high = largest ** (1 / np.maximum(powers, 1))
    if step.method == "box-cox":
        return Arithmetic(terms, False, (largest ** (1 / np.minimum(powers, -1)), high))
    low = -(largest ** (1 / np.maximum(2 - powers, 1)))
    return Arithmetic(terms, False, (low + 1, high - 1))


def _quantiles(step: Any, dtype: str, is_sparse: bool) -> Arithmetic:
    is_normal = step.output_distribution == "normal"
    ranks = "quantiles", step.quantiles_, step.references_, _MARGIN * is_normal
    probit = [("probit", _MARGIN - np.spacing(1))] if is_normal else []
    return Arithmetic([ranks, *probit], False)


def _bins(step: Any, dtype: str, is_sparse: bool) -> Arithmetic:
    largest, edges = float(np.finfo(dtype).max), [own[1:-1] for own in step.bin_edges_]
    return Arithmetic([("bin", edges)], domain=(-largest, largest))


_STEPS: dict[type, Callable[[Any, str, bool], Arithmetic]] = {
    preprocessing.StandardScaler: _standard,
    preprocessing.RobustScaler: _robust,
    preprocessing.MaxAbsScaler: _max_abs,
    preprocessing.MinMaxScaler: _min_max,
    preprocessing.PowerTransformer: _power,
    preprocessing.QuantileTransformer: _quantiles,
    preprocessing.KBinsDiscretizer: _bins,
}
