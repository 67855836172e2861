"""Notice when the steps before a warm-started network have learned something else."""

from typing import Any

import joblib
import numpy as np
from scipy import sparse

from ..convert._callers import pipeline_fits
from ..convert._parse import Step, parse
from ._base import BaseNetworkClassifier


def goes_on(estimator: Any) -> bool:
    """Whether this is our classifier, and its next `fit` is a warm start."""
    is_fitted = isinstance(estimator, BaseNetworkClassifier) and hasattr(
        estimator, "classes_"
    )
    return is_fitted and bool(getattr(estimator, "warm_start", False))


def steps_before(classifier: Any) -> dict[str, str]:
    """Return a digest of each step that feeds `classifier` in the fit under way."""
    digests = {}
    for fit in pipeline_fits():
        steps = parse(fit.pipeline).sequence()
        if steps and steps[-1].estimator is classifier:
            digests = {str(step): _digest(step) for step in steps[:-1]}
    return digests


def check_same_steps(before: dict[str, str], now: dict[str, str]) -> None:
    """Refuse a step that is not as the network knew it, under whatever name."""
    changed = [step for step, digest in now.items() if digest not in before.values()]
    if before and changed:
        raise ValueError(
            f"warm_start cannot go on: {changed[0]} has been fitted anew, and gives other "
            "features. Unless this is a skpca_robust.Pipeline, the pipeline now predicts "
            "wrongly: reload it, or refit with warm_start=False. To continue training, "
            "wrap the step in sklearn.frozen.FrozenEstimator after the first fit."
        )


def _digest(step: Step) -> str:
    # A set, since a frozen branch is held twice.
    digests = {
        joblib.hash((name, _learned(value)))
        for part in step.walk()
        for name, value in getattr(part.estimator, "__dict__", {}).items()
        if name.endswith("_") and not name.startswith("n_samples")
    }
    return joblib.hash(sorted(digests))


def _learned(value: Any) -> Any:
    """Return the numbers and words in an attribute, without float64's rounding."""
    if sparse.issparse(value):
        value = value.data
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                return value.astype(np.float32).tobytes()
        value = value.ravel().tolist()
    if isinstance(value, list | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [(str(key), _learned(item)) for key, item in items]
    return str(value) if isinstance(value, str | int) else None
