"""The scores of a search against the number of components."""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np

from ..data._saving import saved_by_name
from ._text import as_text

# Beyond this, matplotlib's colours repeat.
_MAX_LEGEND_LINES = 10
_MAX_TICKS = 12


@saved_by_name
class SearchCurveDisplay:
    """A panel for each score of a search, against m. Build it with :meth:`from_search`.

    Lines show the mean over folds, bands one standard deviation, and a star the
    candidate that the search chose. A line joins only candidates that differ in
    nothing but m. So each round of a halving search has its own lines, and the draws
    of a randomized search are mostly lone points.

    Parameters
    ----------
    param_name : str
        The parameter on the horizontal axis.
    param_values : sequence of length n_candidates
        Its value for each candidate.
    scores : dict of str to ndarray of shape (n_candidates, n_folds)
        The test scores, by name.
    groups : sequence of str or None, default=None
        The line that each candidate belongs to.
    best_index : int or None, default=None
        The chosen candidate.
    band : (str, str) or None, default=None
        Two of the scores, which share the last panel with the area between them shaded.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        One for each panel. Set by :meth:`plot`, like the rest.
    figure_ : matplotlib Figure
        The figure.
    lines_ : dict of str to list of Line2D
        The lines of each score.

    See Also
    --------
    RobustnessCurveDisplay : Robust accuracy against the attack's radius.
    sklearn.model_selection.ValidationCurveDisplay : One score against any parameter.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skpca_robust import PCAProjector, SearchCurveDisplay, make_pipeline
    >>> pipe = make_pipeline(PCAProjector(), RidgeClassifier())
    >>> search = GridSearchCV(pipe, {"pcaprojector__n_components": [4, 8, 16]})
    >>> display = SearchCurveDisplay.from_search(search.fit(*load_digits(return_X_y=True)))
    >>> display.scores["score"].shape
    (3, 5)
    """

    # For displays that were saved without it.
    band: Sequence[str] | None = None

    def __init__(
        self,
        *,
        param_name: str,
        param_values: Sequence[Any],
        scores: Mapping[str, np.ndarray],
        groups: Sequence[str] | None = None,
        best_index: int | None = None,
        band: Sequence[str] | None = None,
    ) -> None:
        self.param_name = param_name
        self.param_values = param_values
        self.scores = scores
        self.groups = groups
        self.best_index = best_index
        self.band = band

    @classmethod
    def from_search(
        cls,
        search: Any,
        *,
        param_name: str | None = None,
        scoring: str | Sequence[str] | None = None,
        band: Sequence[str] | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted search, with a line for each setting of its other parameters.

        Parameters
        ----------
        search : fitted search
            A grid, randomized or halving search.
        param_name : str or None, default=None
            The parameter on the horizontal axis. None takes the one that ends in
            ``n_components`` or ``bottleneck``, or the only one.
        scoring : str, list of str or None, default=None
            The names of the scores to draw. None draws all.
        band : (str, str) or None, default=None
            The names of a lower and an upper score, such as the proved and the attacked
            accuracy. They share the last panel, with the area between them shaded.
        ax : matplotlib Axes, list of Axes or None, default=None
            One for each panel. None makes a new figure.

        Returns
        -------
        SearchCurveDisplay
            The drawn display.
        """
        if not hasattr(search, "cv_results_"):
            raise ValueError("search has no cv_results_. Pass a search after its fit.")
        results = search.cv_results_
        available = [
            k.removeprefix("mean_test_") for k in results if k.startswith("mean_test_")
        ]
        names = [scoring] if isinstance(scoring, str) else scoring or available
        if not set(names) <= set(available):
            raise ValueError(f"scoring must be among {available}, got {scoring!r}.")
        if band is not None and not len(band) == len({*band} & {*available}) == 2:
            raise ValueError(
                f"band must name two of the scores {available}, got {band!r}. Give the "
                "search a dict of scorers."
            )
        folds = range(search.n_splits_)
        scores = {
            name: np.column_stack([results[f"split{k}_test_{name}"] for k in folds])
            for name in [*names, *(band or ())]
        }
        keys = [_axis_key(params, param_name) for params in results["params"]]
        candidates = list(zip(results["params"], keys, strict=True))
        display = cls(
            param_name=keys[0] if len(set(keys)) == 1 else "m",
            param_values=[params[key] for params, key in candidates],
            scores=scores,
            groups=_name_lines(results, keys),
            best_index=getattr(search, "best_index_", None),
            band=band,
        )
        return display.plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib Axes, list of Axes or None, default=None
            One for each panel. None makes a new figure.

        Returns
        -------
        SearchCurveDisplay
            This display.
        """
        import matplotlib.pyplot as plt

        panels: list[Sequence[str]] = [
            [name] for name in self.scores if name not in (self.band or ())
        ]
        panels += [self.band] if self.band else []
        if ax is None:
            _, ax = plt.subplots(
                1, len(panels), figsize=(4.2 * len(panels), 3.4), layout="constrained"
            )
        self.axes_ = np.ravel(ax)
        if len(self.axes_) != len(panels):
            raise ValueError(
                f"There are {len(panels)} scores or bands, and {len(self.axes_)} axes. "
                "Pass axes for each, or choose with scoring=."
            )
        self.lines_: dict[str, list[Any]] = {name: [] for name in self.scores}
        for panel, names in zip(self.axes_, panels, strict=True):
            self._draw(panel, names)
            has_legend = panel is self.axes_[0] or len(names) == 2
            if has_legend and panel.get_legend_handles_labels()[0]:
                panel.legend(fontsize="small")
        self.figure_ = self.axes_[0].figure
        return self

    def _draw(self, ax: Any, names: Sequence[str]) -> None:
        """Draw one score with its spread over folds, or the band between two."""
        x = self._place_ticks(ax)
        means = np.array([self.scores[name].mean(axis=1) for name in names])
        spread = self.scores[names[0]].std(axis=1)
        low, high = means if len(names) == 2 else (means[0] - spread, means[0] + spread)
        groups = np.array(self.groups or [""] * len(x))
        is_crowded = len(set(groups)) > _MAX_LEGEND_LINES
        for group in dict.fromkeys(groups):
            members = np.flatnonzero(groups == group)
            members = members[np.argsort(x[members])]
            color = "gray" if is_crowded and len(members) == 1 else None
            for name, mean, style in zip(names, means, ("o-", "v--"), strict=False):
                words = [name, group] if len(names) == 2 else [group]
                label = "" if is_crowded else as_text(", ".join(filter(None, words)))
                (line,) = ax.plot(
                    x[members], mean[members], style, color=color, label=label
                )
                self.lines_[name].append(line)
                color = line.get_color()
            extent = x[members], low[members], high[members]
            if np.ptp(x[members]):
                ax.fill_between(*extent, color=color, alpha=0.2, lw=0)
            else:
                ax.vlines(*extent, color=color, alpha=0.4)
        if (best := self.best_index) is not None:
            label = f"chosen: {as_text(self.param_values[best])}"
            star = {"s": 220, "marker": "*", "c": "black", "zorder": 3}
            ax.scatter([x[best]] * len(names), means[:, best], label=label, **star)
        ax.set(xlabel=as_text(self.param_name), ylabel=as_text(" to ".join(names)))

    def _place_ticks(self, ax: Any) -> np.ndarray:
        """Set up the horizontal axis, and return where each candidate lies on it."""
        ticks = list(dict.fromkeys(self.param_values))
        labels = [as_text(tick) for tick in ticks]
        if not all(isinstance(value, Real) for value in ticks):
            ax.set_xticks(range(len(ticks)), labels)
            return np.array([ticks.index(value) for value in self.param_values])
        x = np.array(self.param_values, dtype=float)
        if x.max() >= 8 * x.min() > 0:
            ax.set_xscale("log")
        if len(ticks) <= _MAX_TICKS:
            ax.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
            ax.set_xticks(np.array(ticks, dtype=float), labels)
        return x


def _axis_key(params: Mapping[str, Any], wanted: str | None) -> str:
    if wanted is not None:
        matches = [key for key in params if key == wanted]
    else:
        matches = [
            key for key in params if key.endswith(("n_components", "bottleneck"))
        ]
        matches = matches or list(params)
    if len(matches) != 1:
        raise ValueError(
            f"Set param_name to one of the searched parameters, {list(params)}."
        )
    return matches[0]


def _name_lines(results: Mapping[str, Any], axis_keys: Sequence[str]) -> list[str]:
    """Name each candidate's line. Those on one differ only along the axis."""
    names: dict[frozenset[Any], str] = {}
    uses: Counter[str] = Counter()
    lines = []
    for i, (params, axis) in enumerate(zip(results["params"], axis_keys, strict=True)):
        others = {key: value for key, value in params.items() if key != axis}
        if "iter" in results:  # Successive halving gives each round more resources.
            others |= {"round": results["iter"][i]}
            others |= {"n_resources": results["n_resources"][i]}
        if len(set(axis_keys)) > 1:
            others["m"] = axis
        # Different settings can print alike, so lines are told apart by value.
        identity = frozenset(
            (key, value if isinstance(value, str | Real | None) else id(value))
            for key, value in others.items()
        )
        if identity not in names:
            name = ", ".join(f"{k.rpartition('__')[2]}={v}" for k, v in others.items())
            uses[name] += 1
            names[identity] = name if uses[name] == 1 else f"{name} ({uses[name]})"
        lines.append(names[identity])
    return lines
