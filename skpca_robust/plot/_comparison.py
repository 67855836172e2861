"""Each model's lead over the one to beat."""

import textwrap
from collections.abc import Mapping
from typing import Any, Self

from ..data._saving import saved_by_name
from ..evaluation._compare import compare_robustness
from ..evaluation._comparison_result import ComparisonResult, lead_range, lead_text
from ..evaluation._result import RobustnessResult, known_score, score_text, wording
from ..evaluation._wording import Range, rate_text
from ..threat._threat import Threat
from ._text import as_label


@saved_by_name
class ComparisonDisplay:
    """A line for the 95% interval of each model's lead, with its figures in words.

    A dot is an exact lead, and a bar runs from the least to the most that a proved lead
    can be. Where an attack may have missed, the line is dashed, and an arrowhead points
    to where the truth may lie; a cross means either side.

    Build it with :meth:`from_estimators` or :meth:`from_result`.

    Parameters
    ----------
    result : ComparisonResult
        What to draw.

    Attributes
    ----------
    ax_, figure_ : matplotlib objects
        Set by :meth:`plot`.
    intervals_, leads_ : dict of matplotlib Line2D
        Set by :meth:`plot`, for each model but the first.

    See Also
    --------
    compare_robustness : The numbers alone.
    RobustnessCurveDisplay : One model's score at several radii.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import ComparisonDisplay, Threat
    >>> X, y = [[0.0], [0.3], [0.7], [1.0]], [0, 0, 1, 1]
    >>> old = LogisticRegression().fit([[0.0], [0.7]], [0, 1])
    >>> models = {"old": old, "new": LogisticRegression().fit(X, y)}
    >>> display = ComparisonDisplay.from_estimators(models, X, y, threat=Threat(eps=0.1))
    >>> display.result.lead
    {'old': 0.0, 'new': 0.25}
    """

    def __init__(self, *, result: ComparisonResult) -> None:
        self.result = result

    @classmethod
    def from_estimators(
        cls,
        models: Mapping[Any, Any],
        X: Any,
        y: Any,
        *,
        threat: Threat,
        ax: Any = None,
        **scorer_params: Any,
    ) -> Self:
        """Compare the models with :func:`compare_robustness`, and draw their leads.

        Parameters
        ----------
        models : dict
            Fitted models by name. The first is the one to beat.
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Held-out rows.
        y : array-like of shape (n_samples,)
            Their true labels, or a regressor's targets.
        threat : Threat
            What the attacker may do.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        **scorer_params : dict
            Other parameters of :func:`compare_robustness`.

        Returns
        -------
        ComparisonDisplay
            The drawn display.
        """
        result = compare_robustness(models, X, y, threat=threat, **scorer_params)
        return cls.from_result(result, ax=ax)

    @classmethod
    def from_result(cls, result: ComparisonResult, *, ax: Any = None) -> Self:
        """Draw a comparison that is already made.

        Parameters
        ----------
        result : ComparisonResult
            What :func:`compare_robustness` returned.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ComparisonDisplay
            The drawn display.
        """
        return cls(result=result).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the leads.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ComparisonDisplay
            This display.
        """
        import matplotlib.pyplot as plt

        results = self.result.results
        if ax is None:
            size = 8, 1 + 0.75 * len(results)
            ax = plt.subplots(figsize=size, layout="constrained")[1]
        (_, first), *others = results.items()
        ax.axvline(0, color="grey", linewidth=1)
        self.intervals_: dict[Any, Any] = {}
        self.leads_: dict[Any, Any] = {}
        words = [f"{_figures(first)}\nthe one to beat"]
        for place, (name, result) in enumerate(others, 1):
            self._draw_lead(ax, place, name, lead_range(result, first))
            words.append(f"{_figures(result)}\nlead {lead_text(result, first)}")
        places = range(len(results))
        ax.set_yticks(places, [as_label(name, 24, 4) for name in results])
        right = ax.secondary_yaxis("right")
        right.set_yticks(places, words, fontsize="small")
        right.tick_params(length=0)
        metric = wording(first)
        label = f"lead in robust {metric.name}" + ", in points" * metric.in_points
        if metric.is_error:
            label = f"lead: how much less {metric.name} under attack"
        label = textwrap.fill(label, 48)
        label += f"\n(line: 95% interval, from {len(first.rows)} rows)"
        if any(known_score(result)[0] is None for result in results.values()):
            label += "\n(dashed: does not allow for what an attack missed)"
        ax.set(xlabel=label, ylim=(len(results) - 0.5, -0.5))
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _draw_lead(self, ax: Any, place: int, name: Any, known: Range) -> None:
        factor = abs(wording(self.result.results[name]).factor)

        def draw(ends: Any, style: str, **kwargs: Any) -> Any:
            points = [factor * end for end in ends]
            return ax.plot(points, [place] * len(ends), style, color="C0", **kwargs)[0]

        (least, most), lead = known, self.result.lead[name]
        style = "|--" if None in known else "|-"
        self.intervals_[name] = draw(self.result.lead_interval[name], style)
        if None in known:
            mark = draw(
                [lead], ">" if least is not None else "x" if most is None else "<"
            )
        elif least == most:
            mark = draw([lead], "o")
        else:
            # The edges keep a narrow bar in sight.
            mark = draw(known, "|-", linewidth=8, markersize=8, solid_capstyle="butt")
        self.leads_[name] = mark


def _figures(result: RobustnessResult) -> str:
    """Return a model's score, and the false-positive rate that a recall comes at."""
    text = f"{'error' if wording(result).is_error else 'score'} {score_text(result)}"
    if result.fpr is None:
        return text
    return f"{text}\nfalse positives {rate_text(result.fpr)}"
