"""What a comparison found, and which side each of its figures errs on."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..data._intervals import Interval
from ..data._records import Record
from ..data._saving import saved_by_name
from ..data._text import printable
from ._result import RobustnessResult, known_score, score_text, wording
from ._wording import Range, rate_text


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class ComparisonResult(Record):
    """What :func:`compare_robustness` found. It prints as a table.

    Each dict has the models in their given order. The first one's lead is 0. Greater
    scores are better, so a positive lead in an error is by how much that is smaller.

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
        end takes a model at its proof and the first one at its attack, and the
        high end the reverse. Without, it does not allow for what an attack misses.

    See Also
    --------
    compare_robustness : Makes these results.
    ComparisonDisplay : Draws them.

    Notes
    -----
    For shares of rows, the interval carries Clopper and Pearson's over to rows that are
    won, tied or lost. For the low end, one lost row is added, and the end is the 2.5%
    quantile of the mean under Dirichlet weights, from its first three moments. The high
    end is its mirror.
    Its :ref:`coverage is measured <lead-coverage>`. It can fall short if a class has
    few rows, and their weights vary widely with the outcome. With `max_fpr` it includes
    the error of both thresholds. :ref:`metric-coverage` has the metrics of scores.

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
        table = []
        for name, *cells in self._table():
            head, *rest = textwrap.wrap(
                printable(name), 24, subsequent_indent="  "
            ) or [""]
            table += [[head, *cells], *([line] + [""] * len(cells) for line in rest)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join([self._title(), *lines, *textwrap.wrap(self._caveats(), 80)])

    def _title(self) -> str:
        (name, first), *others = self.results.items()
        words, leads = wording(first), "Leads are over"
        if words.in_points:
            leads = "Leads are in points, over"
        elif words.is_error:
            leads = "Leads are how much less it is than for"
        metric = words.name[0].upper() + words.name[1:] + "," * bool(words.max_fpr)
        title = f"{metric} on {len(first.rows)} rows."
        return f"{title} {leads} {str(name)!r}." if others else title

    def _table(self) -> list[list[str]]:
        first, *others = results = self.results.values()
        words = wording(first)
        columns = {
            "model": [str(name) for name in self.results],
            "false positives": self._rates(),
            "clean": [words.figure(result.clean_score) for result in results],
            "under attack": [score_text(result) for result in results],
        }
        if others:
            intervals = [
                words.lead_interval(ends) for ends in self.lead_interval.values()
            ]
            columns["lead"] = ["", *(lead_text(result, first) for result in others)]
            columns["95% interval"] = ["", *intervals[1:]]
        else:
            columns["95% interval"] = [words.interval(first.interval)]
        shown = ([header, *cells] for header, cells in columns.items() if cells)
        return [list(row) for row in zip(*shown, strict=True)]

    def _rates(self) -> list[str]:
        rates = [one.fpr for one in self.results.values() if one.fpr is not None]
        return [*map(rate_text, rates)] if len(rates) == len(self.results) else []

    def _notes(self) -> str:
        return f"{self._title()} {self._caveats()}".strip()

    def _caveats(self) -> str:
        return " ".join([*self._on_rates(), *self._on_attacks(), *self._on_proofs()])

    def _on_rates(self) -> Iterator[str]:
        if (rates := self._rates()) and not next(iter(self.results.values())).max_fpr:
            yield "False positives are a share of the clean rows of other classes."
            if len(set(rates)) > 1:
                yield (
                    "They differ, and more of them buy recall: max_fpr compares the models "
                    "at one rate."
                )

    def _on_attacks(self) -> Iterator[str]:
        first, *others = self.results
        unsure = [k for k, one in self.results.items() if known_score(one)[0] is None]
        if names := ", ".join(repr(str(name)) for name in others if name in unsure):
            yield (
                f"The attack may have missed rows of {names}: there the lead and its "
                "interval may be too high."
            )
        if first in unsure and others:
            yield (
                f"The attack may have missed rows of {str(first)!r}, the one to beat: "
                "every lead and interval may be too low."
            )
        elif first in unsure:
            yield "The attack may have missed rows: the interval does not allow for that."
        if unsure and all(one.certified_score is None for one in self.results.values()):
            yield "For models that can be proved, certify=True allows for that."

    def _on_proofs(self) -> Iterator[str]:
        gaps = {
            repr(str(name)): one
            for name, one in self.results.items()
            if known_score(one)[0] not in (None, one.attacked_score)
        }
        if counts := ", ".join(
            f"{(one.robust & ~one.certified).sum()} for {name}"
            for name, one in gaps.items()
            if one.certified is not None
        ):
            yield (
                f"Rows neither proved nor broken: {counts}. Leads and intervals allow "
                "for either outcome; more effort in certify may narrow them."
            )
        elif gaps:
            yield (
                f"The proof and the attack do not meet for {', '.join(gaps)}. Leads and "
                "intervals allow for any score between them."
            )


def lead_range(result: RobustnessResult, first: RobustnessResult) -> Range:
    """Return what is known of the true lead on the scored rows."""
    (low, high), (first_low, first_high) = known_score(result), known_score(first)
    return (
        None if low is None else low - first_high,
        None if first_low is None else high - first_low,
    )


def lead_text(result: RobustnessResult, first: RobustnessResult) -> str:
    """Return the lead, with the side that it errs on."""
    words = wording(result)
    unbounded = f"{words.lead(result.score - first.score)} (may err either way)"
    return words.sided_lead(lead_range(result, first)) or unbounded
