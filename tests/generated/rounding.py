"""Estimate how far rounding alone can move a model's scores near a row.

It excuses no proof and no exact score: only an export, which is float32, and a broken row
whose class depends on the batch that it is predicted in.
"""

import copy

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from .containers import as_numbers
from .oracle import Oracle
from .regressors import Predicted
from .scores import split, text_of, unwrapped

# Rounding is taken to be at most this many units in the last place.
N_ULPS = 16


def is_tie(oracle, row, margin, precision=None):
    ulp = N_ULPS * np.finfo(precision or _precision(oracle)).eps
    if any(c.dtype == "float16" for c in oracle.scored.columns):
        ulp = float(np.finfo(np.float16).eps)
    scores = oracle.scores(np.vstack([row, oracle.scored.cells]))
    moved = _in_inputs(oracle, row, ulp) + _in_steps(oracle, row, ulp)
    moved += _in_kernels(oracle, row) + ulp * np.nan_to_num(np.abs(scores)).max()
    return abs(margin) <= 2 * moved


def _inner(model):
    return model.regressor if isinstance(model, Predicted) else model


def _precision(oracle):
    dtypes = {
        column.dtype for column in oracle.training.columns + oracle.scored.columns
    }
    # NumPy takes short integers to short floats, and the library's networks are float32.
    is_narrow = any(np.result_type(dtype, np.float32) == np.float32 for dtype in dtypes)
    text = text_of(oracle.model)
    is_narrow |= "float32" in text or hasattr(
        unwrapped(_inner(oracle.model))[2], "module_"
    )
    is_narrow |= "RobustMLPClassifier" in text
    return np.float32 if is_narrow else np.float64


def _in_inputs(oracle, row, ulp):
    sizes = np.nan_to_num(np.abs(np.vstack([oracle.training.cells, row]))).max(axis=0)
    nudges = np.diag(ulp * sizes)[oracle.scored.having("number", "one-hot")]
    # Slopes are measured beside the row, so that a jump at it is not excused.
    rows = np.vstack([row + k * nudges for k in (1, 2, -1, -2)] + [row])
    scores = oracle.scores(oracle.scored.stored(rows))
    near = scores[:-1].reshape(2, 2, len(nudges), len(oracle.classes))
    return np.nan_to_num(np.abs(near[:, 0] - near[:, 1])).max(axis=(0, 2)).sum()


def _in_steps(oracle, row, ulp):
    """Nudge each step's output in turn: it may be far larger than its own range."""
    nudged = Oracle(copy.deepcopy(oracle.model), oracle.training, oracle.scored)
    scores, total = oracle.scores(row[None]), 0.0
    for step in [
        leaf for top in split(_inner(nudged.model))[0] for leaf in _rounders(top)
    ]:
        real, changes = step.transform, []
        for signs in ([1], [-1], [1, -1], [1, 1, -1]):
            factors = 1 + float(ulp) * np.array(signs)
            step.transform = lambda X, real=real, by=factors: _scaled(real(X), by)
            changes.append(np.abs(nudged.scores(row[None]) - scores))
        step.transform = real
        total += np.nan_to_num(changes).max()
    return total


def _rounders(step):
    """Return the innermost steps that compute, and do not merely pass values on."""
    if isinstance(step, FrozenEstimator):
        parts = [step.estimator]
    elif isinstance(step, Pipeline):
        parts = [part for _, part in step.steps]
    elif isinstance(step, FeatureUnion):
        parts = [part for _, part in step.transformer_list]
    elif isinstance(step, ColumnTransformer):
        parts = [part for _, part, _ in step.transformers_]
    else:
        is_idle = getattr(step, "func", True) is None
        return [] if is_idle or isinstance(step, str | SimpleImputer) else [step]
    return [leaf for part in parts for leaf in _rounders(part)]


def _scaled(X, factors):
    factors = np.resize(factors, X.shape[1])
    if isinstance(X, pl.DataFrame):
        return pl.DataFrame([c * f for c, f in zip(X, factors.tolist(), strict=True)])
    # Integers are not rounded, and as floats they would no longer overflow.
    if not isinstance(X, pd.DataFrame) and X.dtype.kind != "f":
        return X
    return X.multiply(factors).tocsr() if sparse.issparse(X) else X * factors


def _in_kernels(oracle, row):
    """libsvm sums a product with each support vector, and those may nearly cancel."""
    steps, _, head = unwrapped(_inner(oracle.model))
    machines = [m for m in getattr(head, "estimators_", [head]) if hasattr(m, "kernel")]
    if not machines or machines[0].kernel != "linear":
        return 0.0
    X = oracle.scored.with_cells(row).build()
    for step in steps:
        X = step.transform(X)
    terms = sum(
        np.abs(as_numbers(m.dual_coef_)).sum(axis=0)
        @ np.abs(as_numbers(m.support_vectors_))
        @ np.abs(as_numbers(X)[0])
        for m in machines
    )
    return N_ULPS * np.finfo(float).eps * terms
