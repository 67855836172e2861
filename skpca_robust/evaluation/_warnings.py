"""Warn where a score is right, but may not mean what it seems to."""

import warnings
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

_MIN_ROWS_TO_CALL_CONSTANT = 10
_warn = partial(warnings.warn, category=UserWarning, stacklevel=2)


def warn_of_unseen(labels: list[Any]) -> None:
    """Warn of labels that no prediction can match."""
    if labels:
        _warn(
            f"y has labels that the model never saw, such as {labels[:5]}; their rows "
            "count as wrong."
        )


def warn_if_constant(answers: Counter[Any], y: np.ndarray) -> None:
    """Warn of a model that is robust because it all but ignores the rows."""
    [(usual, count)] = answers.most_common(1)
    is_constant = 10 * (len(y) - count) < (y != usual).sum()
    if is_constant and len(y) >= _MIN_ROWS_TO_CALL_CONSTANT and (y != y[0]).any():
        _warn(
            f"The model predicts one class, {usual!r}, for nearly every row, so its "
            "robustness says little. Score it with metric='balanced_accuracy', and "
            "train with class_weight='balanced', a smaller eps or more components."
        )


def warn_of_weak_attack(attack: Any, norms: list[str]) -> None:
    """Warn of a protocol that is known to overestimate."""
    if isinstance(attack, str) and attack == "foolbox" and "l1" in norms:
        _warn(
            "In L1, attack='foolbox' overestimates robust accuracy by tens of points. Use "
            "it only to compare with Al-Najjar and Megyeri, and report attack='auto'."
        )
