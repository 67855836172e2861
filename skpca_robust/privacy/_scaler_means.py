"""The means that StandardScalers publish, wherever they sit before the PCA."""

import copy
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from .._utils._rows import dense, like
from ._release import Release


def published_means(
    release: Release, template: Any, n_samples: int, n_features: int
) -> np.ndarray:
    """Return the training mean of each input column, and NaN where none is published.

    In a copy of the steps, each scaler that saw the training rows is made to answer
    with its own mean. The outputs that then ignore the input give the means away.
    """
    copies: dict[int, Any] = {}
    steps = copy.deepcopy([step.estimator for step in release.steps[:-1]], copies)
    for scaler in list(copies.values()):
        has_mean = (
            isinstance(scaler, StandardScaler)
            and getattr(scaler, "mean_", None) is not None
        )
        if has_mean and np.all(scaler.n_samples_seen_ == n_samples):
            _answer_with_mean(scaler)
    outputs = like(template, np.outer([0.0, 1.0], np.ones(n_features)))
    for step in steps:
        outputs = step.transform(outputs)
    first, second = dense(outputs)
    return release.unscale(np.where(first == second, first, np.nan)[None])[0]


def _answer_with_mean(scaler: StandardScaler) -> None:
    transform = scaler.transform
    scaler.transform = lambda X: transform(
        like(X, np.tile(scaler.mean_, (X.shape[0], 1)))
    )
