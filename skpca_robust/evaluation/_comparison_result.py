"""What a comparison found, and which side each of its figures errs on."""

import textwrap
from dataclasses import dataclass
from typing import Any

from ..data._intervals import Interval
from ..data._saving import saved_by_name
from ..data._text import printable
from ._result import RobustnessResult

# The least and the most that a figure can be on the scored rows; None if unknown.
Range = tuple[float | None, float | None]


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class ComparisonResult:
    """What :func:`compare_robustness` found. It prints as a table.

    Each dict has the models in their given order. The first one's lead is 0.

    Attributes
    ----------
    results : dict of RobustnessResult
        Each model's result, on the same rows.
    lead : dict of float
        Each model's `score` less the first one's. Unless both are exact, the true lead
        may differ: the table says on which side. With `certify` it is a difference of
        proved scores, and favours the model that is easier to prove, so the table
        gives the least and the most that the true lead can be.
    lead_interval : dict of (float, float)
        A paired 95% interval of the lead over samples of rows. With `certify`, the low
        end takes a model's unknown rows as wrong and the first one's as robust, and the
        high end the reverse. Without, it does not allow for what an attack misses.

    See Also
    --------
    compare_robustness : Makes these results.
    ComparisonDisplay : Draws them.

    Notes
    -----
    The interval carries Clopper and Pearson's over to rows that are won, tied or lost.
    For the low end, one lost row is added, and the end is the 2.5% quantile of the mean
    under Dirichlet weights, from its first three moments. The high end is its mirror.
    Its :ref:`coverage is measured <lead-coverage>`. It can fall short if a class has
    few rows, and their weights vary widely with the outcome.

    It is about these fitted models, not about another run of their training. It holds
    for one lead at a time: the best of many leads is an overestimate.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import Threat, compare_robustness
    >>> X, y = [[0.0], [0.3], [0.7], [1.0]], [0, 0, 1, 1]
    >>> old = LogisticRegression().fit([[0.0], [0.7]], [0, 1])
    >>> models = {"old": old, "new": LogisticRegression().fit(X, y)}
    >>> comparison = compare_robustness(models, X, y, threat=Threat(eps=0.1))
    >>> comparison.lead
    {'old': 0.0, 'new': 0.25}
    >>> low, high = comparison.lead_interval["new"]
    >>> low < 0 < high  # Four rows settle nothing.
    True
    """

    results: dict[Any, RobustnessResult]
    lead: dict[Any, float]
    lead_interval: dict[Any, Interval]

    def __repr__(self) -> str:
        first_name, first = next(iter(self.results.items()))
        table = [["model", "clean", "under attack", "lead", "95% interval"]]
        for name, result in self.results.items():
            low, high = self.lead_interval[name]
            lead = [lead_text(result, first), f"{100 * low:+.1f} to {100 * high:+.1f}"]
            head, *rest = textwrap.wrap(
                printable(name), 24, subsequent_indent="  "
            ) or [""]
            scores = [head, f"{result.clean_score:.1%}", score_text(result)]
            table.append(scores + (lead if len(table) > 1 else ["", ""]))
            table += [[line, "", "", "", ""] for line in rest]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        title = (
            f"{first.metric.replace('_', ' ').capitalize()} on {len(first.rows)} rows. "
            f"Leads are in points, over {str(first_name)!r}."
        )
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join([title, *lines, *textwrap.wrap(self._caveats(), 80)])

    def _caveats(self) -> str:
        first, *others = self.results
        unsure = [
            name for name, one in self.results.items() if score_range(one)[0] is None
        ]
        n_unknown = {
            name: int((one.robust & ~one.certified).sum())
            for name, one in self.results.items()
            if one.certified is not None and one.score < one.attacked_score
        }
        notes = []
        if names := ", ".join(repr(str(name)) for name in others if name in unsure):
            notes.append(
                f"The attack may have missed rows of {names}: there the lead and its "
                "interval may be too high."
            )
        if first in unsure:
            notes.append(
                f"The attack may have missed rows of {str(first)!r}, the one to beat: "
                "every lead and interval may be too low."
            )
        if unsure:
            notes.append("For models that can be proved, certify=True allows for that.")
        if counts := ", ".join(
            f"{n} for {str(name)!r}" for name, n in n_unknown.items()
        ):
            notes.append(
                f"Rows neither proved nor broken: {counts}. Leads and intervals allow "
                "for either outcome; more effort in certify may narrow them."
            )
        return " ".join(notes)


def score_range(result: RobustnessResult) -> tuple[float | None, float]:
    """Return what is known of the true score on the scored rows."""
    is_proved = result.exact or result.certified is not None
    return result.score if is_proved else None, result.attacked_score


def lead_range(result: RobustnessResult, first: RobustnessResult) -> Range:
    """Return what is known of the true lead on the scored rows."""
    (low, high), (first_low, first_high) = score_range(result), score_range(first)
    return (
        None if low is None else low - first_high,
        None if first_low is None else high - first_low,
    )


def score_text(result: RobustnessResult) -> str:
    """Return the score under attack, with the side that it errs on."""
    return _sided(score_range(result), "{:.1f}%")


def lead_text(result: RobustnessResult, first: RobustnessResult) -> str:
    """Return the lead in points, with the side that it errs on."""
    unbounded = f"{100 * (result.score - first.score):+.1f} (may err either way)"
    return _sided(lead_range(result, first), "{:+.1f}") or unbounded


def _sided(ends: Range, form: str) -> str:
    low, high = ends
    if low is not None and low == high:
        return f"{form.format(100 * low)} (exact)"
    sides = {"at least": low, "at most": high}
    return ", ".join(
        f"{side} {form.format(100 * end)}"
        for side, end in sides.items()
        if end is not None
    )
