"""Recover the labels that scikit-learn's wrappers replace with 0, 1 and so on.

A setting that names a class would otherwise mean another one. An estimator is told
nothing of this, so the labels are read from the call stack.
"""

from collections.abc import Collection, Iterator
from itertools import dropwhile, takewhile
from types import FrameType
from typing import Any

import numpy as np
from joblib import Parallel, effective_n_jobs
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier

from ..data._stack import frames, module_of


def original_labels(classes: np.ndarray) -> np.ndarray:
    """Return the label that each of these distinct classes has in the user's `y`."""
    for _, labels in _recoders(_callers()):
        if classes.dtype.kind in "iu" and np.isin(classes, range(len(labels))).all():
            classes = labels[classes]
    return classes


def as_named(classes: np.ndarray, named: Collection[Any]) -> np.ndarray:
    """Return `classes` as a setting spells them, which may be by their codes."""
    for _, labels in list(_recoders(_callers()))[-1:]:
        if all(label in labels.tolist() for label in named):
            return original_labels(classes)
    return classes


def check_labels_reach_workers(named: Collection[Any], setting: str) -> None:
    """Refuse to make a clone for a parallel worker, which would see the codes alone."""
    outside = dropwhile(lambda frame: not _starts_workers(frame), _callers())
    for wrapper, labels in _recoders(outside):
        codes = {label: code for code, label in enumerate(labels.tolist())}
        is_among = set(named) <= set(codes) or set(named) >= set(codes)
        if is_among and any(codes.get(label, label) != label for label in named):
            raise ValueError(
                f"{wrapper} recodes the labels {[*codes][:10]} as 0, 1 and so on, and a "
                f"parallel worker cannot tell which of those {setting} names. Use "
                f"n_jobs=None in {wrapper} and inside it, or encode y with LabelEncoder "
                "beforehand and name the codes."
            )


def is_binary_problem() -> bool:
    """Whether a caller has merged or dropped classes, so that no code is one label."""
    return any(map(_splits_classes, frames()))


def _recoders(callers: Iterator[FrameType]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each caller that has recoded `y`, innermost first, and its sorted labels."""
    last = None
    for frame in callers:
        name, encoder = frame.f_code.co_name, None
        if name == "cross_val_predict":
            encoder = frame.f_locals.get("le")
        elif name == "_parallel_build_estimators":
            name, encoder = "BaggingClassifier", frame.f_locals.get("ensemble")
        elif name == "fit" and _recodes(wrapper := frame.f_locals.get("self")):
            name, encoder = type(wrapper).__name__, wrapper
        labels = getattr(encoder, "classes_", None)
        if isinstance(labels, np.ndarray) and encoder is not last:
            last = encoder
            yield name, labels


def _recodes(wrapper: Any) -> bool:
    if isinstance(wrapper, CalibratedClassifierCV):
        first = getattr(wrapper, "classes_", [None])[0]
        return wrapper.method == "temperature" and isinstance(first, str)
    return isinstance(wrapper, VotingClassifier | StackingClassifier)


def _starts_workers(frame: FrameType) -> bool:
    pool = frame.f_locals.get("self") if frame.f_code.co_name == "__call__" else None
    return isinstance(pool, Parallel) and effective_n_jobs(pool.n_jobs) != 1


def _splits_classes(frame: FrameType) -> bool:
    return (module_of(frame), frame.f_code.co_name) == (
        "sklearn.multiclass",
        "_fit_binary",
    )


def _callers() -> Iterator[FrameType]:
    """Yield the frames whose classes are the ones at hand."""
    return takewhile(lambda frame: not _splits_classes(frame), frames())
