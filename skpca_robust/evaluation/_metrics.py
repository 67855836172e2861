"""Accuracy, balanced accuracy and recall of a mask of rows, with their intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..convert._recoding import as_named
from ..data._intervals import Interval, mean_at_least, rate_at_least
from ..data._weights import check_sample_weight

# Each error, and its power.
ERRORS = {"neg_mean_absolute_error": 1, "neg_root_mean_squared_error": 2}
RANKINGS = ("recall", "roc_auc", "average_precision")
SHARES = ("accuracy", "balanced_accuracy", "recall")
METRICS = (*SHARES, *RANKINGS[1:], *ERRORS)


@dataclass(frozen=True)
class Metric:
    """The mean, over `groups` of rows, of the weighted share that passes."""

    groups: list[np.ndarray]
    weights: np.ndarray

    @classmethod
    def of(
        cls, name: str, y: np.ndarray, weights: np.ndarray, pos_label: Any = None
    ) -> "Metric":
        """Return the metric that scikit-learn calls `name`."""
        if name == "accuracy":
            return cls([np.arange(len(y))], weights)
        by_label = rows_by_label(y, weights)
        if name == "balanced_accuracy":
            return cls(list(by_label.values()), weights)
        if name != "recall":
            raise ValueError(f"metric={name!r} is no share of rows that pass.")
        return cls([by_label[positive_label(name, [*by_label], pos_label)]], weights)

    def __call__(self, passes: np.ndarray) -> float:
        return float(np.mean(self._shares(passes)))

    def interval(self, passes: np.ndarray) -> Interval:
        """Return a 95% interval over samples of rows.

        Each group has Clopper and Pearson's, at Kish's effective size. They are joined
        by Zou and Donner's rule: the distances to their ends add in squares.
        """
        share = self._shares(passes)
        weights = [
            self.weights[rows] / self.weights[rows].max() for rows in self.groups
        ]
        size = np.array([w.sum() ** 2 / (w @ w) for w in weights])
        low = rate_at_least(share * size, size)
        high = 1 - rate_at_least((1 - share) * size, size)
        below, above = (np.linalg.norm(end - share) / len(share) for end in (low, high))
        return max(float(share.mean() - below), 0.0), min(
            float(share.mean() + above), 1.0
        )

    def lead_at_least(self, passes: np.ndarray, other: np.ndarray) -> float:
        """Return the low end of a paired 95% interval of `passes` less `other`."""
        gains = passes.astype(float) - other
        leads = self._shares(gains)
        values, shares, extra = [], [], 0.0
        for rows, lead in zip(self.groups, leads, strict=True):
            share = self.weights[rows] / self.weights[rows].sum()
            # Differences between classes are no sampling error, so they are taken out.
            # But a small class shows too little spread of its own, and keeps them.
            trust = max(1 - 2 * np.linalg.norm(share), 0)
            values.append(gains[rows] - trust * (lead - leads.mean()))
            shares.append(share)
            # The row that was missed is as heavy as those that make up the variance.
            extra = max(extra, (share**3).sum() / (share @ share))
        centred, weights = np.concatenate(values), np.concatenate(shares)
        centred += leads.mean() - np.average(centred, weights=weights)
        # If every row is lost, rounding could put the end above the lead.
        return min(mean_at_least(centred, weights, extra), float(leads.mean()))

    def _shares(self, passes: np.ndarray) -> np.ndarray:
        return np.array(
            [
                np.average(passes[rows], weights=self.weights[rows])
                for rows in self.groups
            ]
        )


def positive_label(metric: str, labels: list[Any], pos_label: Any) -> Any:
    """Return which of the scored rows' distinct labels is the positive one."""
    if pos_label is None and not any(set(labels) <= s for s in ({0, 1}, {-1, 1})):
        raise ValueError(
            f"metric={metric!r} needs pos_label. Set it to one of {labels[:10]}."
        )
    named = labels
    if pos_label is not None:
        named = as_named(np.array(labels), [pos_label]).tolist()
    pos_label = 1 if pos_label is None else pos_label
    if pos_label not in named:
        raise ValueError(
            f"No scored row has pos_label={pos_label!r}, so {metric} is undefined. The "
            f"labels are {named[:10]}: use one of those, or stratify the rows."
        )
    return labels[named.index(pos_label)]


def rows_by_label(y: np.ndarray, weights: np.ndarray) -> dict[Any, np.ndarray]:
    """Return the positions of each label's rows, for labels that have any weight."""
    labels, inverse, counts = np.unique(y, return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(inverse, kind="stable"), counts.cumsum()[:-1])
    pairs = zip(labels.tolist(), groups, strict=True)
    return {label: rows for label, rows in pairs if weights[rows].any()}


def check_weights(sample_weight: Any, n_rows: int, scored: np.ndarray) -> np.ndarray:
    """Return the weights of the scored rows, at a size whose sums cannot overflow."""
    weights = check_sample_weight(sample_weight, n_rows)
    weights = check_sample_weight(weights[scored], len(scored))
    return np.ldexp(weights, -np.frexp(weights.max())[1])
