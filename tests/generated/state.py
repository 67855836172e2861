"""Compare all that two fitted estimators store."""

import types
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

import skpca_robust as sr

BY_IDENTITY = type | types.FunctionType | types.BuiltinFunctionType | np.ufunc
# What follows from noised answers. All else in a private step must be the same.
NOISED = {
    sr.DPPCA: {
        *("components_", "explained_variance_", "explained_variance_ratio_"),
        *("n_components_", "mean_", "scale_", "data_norm_", "noise_scale_"),
    },
    # The search chooses the learning rate.
    sr.DPMLPClassifier: {"coefs_", "intercepts_", "learning_rate"},
    sr.DPGridSearch: {"best_params_"},
}


def differences(first, second, path="", owner=""):
    """Yield the attribute, the path and the two values, wherever they differ."""
    ours, theirs = _parts(first), _parts(second)
    if type(first) is not type(second) or ours is None:
        if type(first) is not type(second) or not _are_equal(first, second):
            yield owner, path, first, second
    elif list(ours) != list(theirs):
        yield owner or type(first).__name__, path, list(ours), list(theirs)
    else:
        # A search's token is random, and so is that of the groups.
        skipped = {"token", "grouping", *NOISED.get(type(first), ())}
        for key in (key for key in ours if key not in skipped):
            if hasattr(first, "get_params"):
                owner = f"{type(first).__name__}.{key}"
            yield from differences(ours[key], theirs[key], f"{path}/{key}", owner)


def _parts(value):
    if isinstance(value, BY_IDENTITY | np.dtype):
        return None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype, "shape": value.shape, "values": value.tolist()}
    if sparse.issparse(value):
        return {"stored": value.nnz, "values": value.toarray()}
    if isinstance(value, pd.Index | pd.Series):
        return {"dtype": str(value.dtype), "values": value.tolist()}
    if isinstance(value, np.random.RandomState):
        return {"state": value.get_state()}
    return getattr(value, "__dict__", None)


def _are_equal(first, second):
    return first is second or first == second or (first != first and second != second)
