"""Which columns the attacker changed, how often and by how much."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data._params import check_count
from ..data._rows import Rows
from ..data._saving import saved_by_name
from ..evaluation._radius import robust_radius
from ..threat._region import Region
from ..threat._threat import Threat
from ._text import as_label


@saved_by_name
class ChangedColumnsDisplay:
    """A bar for each column that adversarial rows changed, with the typical change.

    Build it with :meth:`from_estimator` or :meth:`from_result`.

    Parameters
    ----------
    columns : sequence
        The labels of the changed columns, most often changed first.
    frequency : array-like of shape (n_columns,)
        The share of the adversarial rows in which each was changed.
    change : sequence of str
        What was typically done to each: the median size of a move, in the column's
        own units, or the commonest new category.
    n_rows : int
        The number of adversarial rows.

    Attributes
    ----------
    ax_, figure_, bars_ : matplotlib objects
        Set by :meth:`plot`.

    See Also
    --------
    robust_radius : Finds the nearest adversarial rows.
    RobustnessResult : Holds the scorer's.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import ChangedColumnsDisplay, Threat
    >>> X, y = [[0.0, 1], [0.3, 0], [0.7, 0], [1.0, 1]], [0, 0, 1, 1]
    >>> model, threat = LogisticRegression().fit(X, y), Threat(eps=0.4, mutable=[0])
    >>> display = ChangedColumnsDisplay.from_estimator(model, X, y, threat=threat)
    >>> display.columns, display.change
    ([0], ['±0.2'])
    """

    def __init__(
        self,
        *,
        columns: Sequence[Any],
        frequency: ArrayLike,
        change: Sequence[str],
        n_rows: int,
    ) -> None:
        self.columns = list(columns)
        self.frequency = np.asarray(frequency, dtype=float)
        self.change = list(change)
        self.n_rows = n_rows

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        threat: Threat,
        max_columns: int = 20,
        ax: Any = None,
        **scorer_params: Any,
    ) -> Self:
        """Find the nearest adversarial rows with :func:`robust_radius`, and draw them.

        Parameters
        ----------
        estimator : fitted classifier, pipeline or search
            The model under attack.
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Held-out rows.
        y : array-like of shape (n_samples,)
            Their true labels.
        threat : Threat
            What the attacker may do, in one norm.
        max_columns : int, default=20
            The most bars to draw.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        **scorer_params : dict
            Other parameters of :func:`robust_radius`.

        Returns
        -------
        ChangedColumnsDisplay
            The drawn display.
        """
        result = robust_radius(estimator, X, y, threat=threat, **scorer_params)
        return cls.from_result(result, X, threat=threat, max_columns=max_columns, ax=ax)

    @classmethod
    def from_result(
        cls,
        result: Any,
        X: Any,
        *,
        threat: Threat | None = None,
        max_columns: int = 20,
        ax: Any = None,
    ) -> Self:
        """Draw the adversarial rows of a result.

        The scorer's attack spends the whole budget, where :func:`robust_radius` spends
        what it takes.

        Parameters
        ----------
        result : RobustnessResult or RadiusResult
            What was found on `X`.
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows that were attacked.
        threat : Threat or None, default=None
            Says which columns of numbers are categories.
        max_columns : int, default=20
            The most bars to draw.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ChangedColumnsDisplay
            The drawn display.
        """
        check_count(max_columns, "max_columns")
        return cls._of(result, Rows.of(X), threat).plot(ax, max_columns=max_columns)

    @classmethod
    def _of(cls, result: Any, table: Rows, threat: Threat | None) -> Self:
        after = Rows(result.X_adv)
        if table.width != after.width or result.rows.max() >= len(table):
            raise ValueError(
                "X has another shape than the result's. Pass the scored X."
            )
        before = table.take(result.rows)
        categorical = set(table.text())
        for group in Region.of(threat, table).groups if threat else ():
            categorical.update(group if len(group) == 1 else ())

        # Under a metric of scores, a row may be moved to no effect.
        has_labels = getattr(result, "y_score", None) is None
        counts = True if has_labels else result.y_score_adv != result.y_score
        found, is_changed = [], np.zeros(len(before), dtype=bool)
        for position in range(table.width):
            old, new = before.column(position), after.column(position)
            if (differs := (old != new) & counts).any():
                describe = _commonest if position in categorical else _median_move
                change = describe(old[differs], new[differs])
                found.append((table.columns.label(position), differs.sum(), change))
                is_changed |= differs
        is_robust = (
            result.robust if hasattr(result, "robust") else np.isinf(result.radius)
        )
        if has_labels and (is_changed & is_robust).any():
            raise ValueError("X has other rows than those attacked. Pass the scored X.")
        found.sort(key=lambda entry: -entry[1])
        n_rows = int(is_changed.sum())
        return cls(
            columns=[label for label, _, _ in found],
            frequency=[count / n_rows for _, count, _ in found],
            change=[change for _, _, change in found],
            n_rows=n_rows,
        )

    def plot(self, ax: Any = None, *, max_columns: int = 20) -> Self:
        """Draw the bars.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        max_columns : int, default=20
            The most bars to draw.

        Returns
        -------
        ChangedColumnsDisplay
            This display.
        """
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        shown = slice(max_columns)
        places = np.arange(len(self.columns))[shown]
        self.bars_ = ax.barh(places, self.frequency[shown])
        # A figure of the default size has room for about 24 lines.
        n_lines = int(np.clip(24 // (len(places) + 1), 1, 4))
        changes = [as_label(change, 18, n_lines) for change in self.change[shown]]
        ax.bar_label(self.bars_, changes, padding=4)
        ax.set_yticks(places, [as_label(c, 32, n_lines) for c in self.columns[shown]])
        ax.set(
            xlabel=f"share of the {self.n_rows} adversarial rows that change it",
            xlim=(0, 1.35),
            xticks=np.linspace(0, 1, 6),
            ylim=(max(len(places), 1) - 0.5, -0.5),
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _median_move(old: np.ndarray, new: np.ndarray) -> str:
    moves = new.astype(float) - old.astype(float)
    sign = "+" if (moves > 0).all() else "-" if (moves < 0).all() else "±"
    return f"{sign}{np.median(np.abs(moves)):.3g}"


def _commonest(old: np.ndarray, new: np.ndarray) -> str:
    values, counts = np.unique(new.astype(str), return_counts=True)
    return f"to {values[counts.argmax()]}"
