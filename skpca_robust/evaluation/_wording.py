"""How each metric is named, and how its figures are written."""

from dataclasses import dataclass
from typing import Self

from ..data._intervals import Interval

# The least and the most that a figure can be on the scored rows; None if unknown.
Range = tuple[float | None, float | None]


@dataclass(frozen=True)
class Wording:
    """A score is shown times `factor`: in percent, as it is, or as a positive error."""

    noun: str
    factor: int
    max_fpr: float | None = None

    @classmethod
    def of(cls, metric: str, max_fpr: float | None = None) -> Self:
        """Return the wording of the metric that scikit-learn calls so."""
        noun = (
            metric.removeprefix("neg_").replace("_", " ").replace("roc auc", "ROC AUC")
        )
        if metric.startswith("neg_"):
            return cls(noun, -1)
        return cls(
            noun, 1 if metric in ("roc_auc", "average_precision") else 100, max_fpr
        )

    @property
    def name(self) -> str:
        """The metric, with its setting."""
        if self.max_fpr is None:
            return self.noun
        return f"{self.noun} at a false-positive rate of {100 * self.max_fpr:g}%"

    @property
    def is_error(self) -> bool:
        """Whether less is better, as it is shown."""
        return self.factor < 0

    @property
    def in_points(self) -> bool:
        """Whether scores are shown in percent, and leads in points."""
        return self.factor == 100

    def figure(self, score: float) -> str:
        """Return a score."""
        return self._number(self.factor * score + 0.0, "") + "%" * self.in_points

    def interval(self, ends: Interval) -> str:
        """Return an interval of a score."""
        return " to ".join(map(self.figure, ends[::-1] if self.is_error else ends))

    def sided(self, ends: Range) -> str:
        """Return what is known of a score, with the side that each figure errs on."""
        low, high = (None if end is None else self.figure(end) for end in ends)
        return _sided(*((high, low) if self.is_error else (low, high)), ends)

    def lead(self, lead: float) -> str:
        """Return a lead. A positive one is the better score, and so the smaller error."""
        return self._number(abs(self.factor) * lead, "+")

    def lead_interval(self, ends: Interval) -> str:
        """Return an interval of a lead."""
        return " to ".join(map(self.lead, ends))

    def sided_lead(self, ends: Range) -> str:
        """Return what is known of a lead, or nothing."""
        low, high = (None if end is None else self.lead(end) for end in ends)
        return _sided(low, high, ends)

    def _number(self, value: float, sign: str) -> str:
        if self.is_error:
            return f"{float(f'{value:.4g}'):{sign},.12g}"
        return f"{value:{sign}.{1 if self.in_points else 3}f}"


def rate_text(rate: float) -> str:
    """Return a false-positive rate, with two digits however small it is."""
    return f"{100 * rate:.2g}%" if 0 < rate < 0.00995 else f"{rate:.1%}"


def _sided(low: str | None, high: str | None, ends: Range) -> str:
    if low is not None and ends[0] == ends[1]:
        return f"{low} (exact)"
    sides = {"at least": low, "at most": high}
    return ", ".join(f"{side} {end}" for side, end in sides.items() if end is not None)
