"""Linear rules between columns: read them, and judge rows by them as they are written."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, NamedTuple, Self

import numpy as np

from ..data._formulas import Formula, parse

_SIGNS = re.compile(r"`[^`]*`|([<>=!]+)")
_EXAMPLE = "A rule is two linear formulas joined by <= or >=, as in 'Amount <= Price'."
_ADVICE = {
    "=": "An equality is a derived column: compute it with DerivedColumns.",
    "<": "For whole numbers, a < b is a + 1 <= b.",
    ">": "For whole numbers, a > b is a >= b + 1.",
}


class Rule(NamedTuple):
    """``lesser <= greater``. Their difference is the sum of the `terms`.

    A term is a column, or None for a constant, and its factor. A column may have several.
    """

    text: str
    lesser: Formula
    greater: Formula
    terms: list[tuple[Any, float]]

    @classmethod
    def parse(cls, text: Any, keys: Mapping[str, Any] | None = None) -> Self:
        """Read a rule. With `keys`, only those names are columns, and it holds the keys."""
        if not isinstance(text, str):
            raise ValueError(
                f"rules holds a {type(text).__name__}, where it takes text. {_EXAMPLE} A "
                "function goes in Threat(valid=...)."
            )
        signs = [sign for sign in _SIGNS.finditer(text) if sign[1]]
        if len(signs) != 1:
            advice = " Give each comparison as a rule of its own." * bool(signs)
            raise _error(text, f"has {len(signs)} comparisons", _EXAMPLE + advice)
        if (sign := signs[0])[1] not in ("<=", ">="):
            advice = _ADVICE.get(sign[1].replace("==", "="), "")
            raise _error(text, f"compares by {sign[1]}", f"{_EXAMPLE} {advice}".strip())
        spans = slice(sign.start()), slice(sign.end(), None)
        sides = [parse(text, keys, span) for span in spans]
        lesser, greater = sides if sign[1] == "<=" else sides[::-1]
        with np.errstate(all="ignore"):
            terms = [*_terms(lesser, 1.0, text), *_terms(greater, -1.0, text)]
        rule = cls(text, lesser, greater, terms)
        if not np.isfinite([factor for _, factor in terms]).all():
            raise _error(text, "has a factor that is not finite", "Do not divide by 0.")
        if not any(sum(rule.factors(column)) for column in rule.columns()):
            raise _error(text, "depends on no column", _EXAMPLE)
        return rule

    def columns(self) -> list[Any]:
        """Return the columns that it names."""
        return [*dict.fromkeys(key for key, _ in self.terms if key is not None)]

    def factors(self, column: Any) -> list[float]:
        """Return the factor of each of a column's terms."""
        return [factor for key, factor in self.terms if key == column]

    def check_columns(self, names: Collection[str]) -> None:
        """Refuse a name that is none of these, such as a derived column's."""
        for name in (name for name in self.columns() if name not in names):
            near = get_close_matches(name, names, 1, 0.75)
            advice = f"Its columns begin {[*names][:5]}."
            advice = f"Did you mean {near[0]!r}?" if near else advice
            raise _error(
                self.text,
                f"names {name[:60]!r}, which is not a column of X",
                f"{advice} For a column that the pipeline derives, write out its formula: "
                "a ratio a / b of at most 2 is 'a <= 2 * b'.",
            )

    def direction(self) -> frozenset[tuple[Any, float]]:
        """Return its factors and its constant, alike for any multiple of the rule."""
        sums = {key: sum(self.factors(key)) for key in [*self.columns(), None]}
        unit = max(abs(sums[key]) for key in self.columns())
        return frozenset(
            (key, float(f"{v / unit:.12g}")) for key, v in sums.items() if v
        )


def refuse_equalities(rules: list[Rule]) -> None:
    """Refuse two rules that leave no room between them: an attack could not land there."""
    seen: dict[frozenset[tuple[Any, float]], Rule] = {}
    for rule in rules:
        seen[direction := rule.direction()] = rule
        if other := seen.get(frozenset((key, -factor) for key, factor in direction)):
            cause = f"makes an equality with {other.text[:100]!r}"
            raise _error(rule.text, cause, _ADVICE["="])


@dataclass(frozen=True)
class Rules:
    """Rules on the table's columns at `positions`. The first are the movable `columns`.

    For each rule and position, `weights` has the factor in the gap, ``lesser - greater``,
    and `sizes` the sum of its terms' magnitudes; a last entry is for constants. The `way`
    is -1 if moves lead back to origins.

    `at` sets the `values` of some rows, and their `limits`: how high ``way * gap`` may go.
    """

    each: list[Rule]
    positions: np.ndarray
    columns: np.ndarray
    is_single: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray
    way: int = 1
    values: Any = None
    limits: Any = None

    @classmethod
    def of(cls, rules: list[Rule], movable: np.ndarray, is_single: np.ndarray) -> Self:
        """Gather rules whose columns are positions."""
        named = np.unique([j for rule in rules for j in rule.columns()])
        columns = np.flatnonzero(np.isin(movable, named))
        positions = np.r_[movable[columns], np.setdiff1d(named, movable)]
        factors = [[rule.factors(j) for j in [*positions, None]] for rule in rules]
        weights = np.array([[sum(own) for own in line] for line in factors], float)
        sizes = np.array(
            [[sum(map(abs, own)) for own in line] for line in factors], float
        )
        return cls(rules, positions, columns, is_single[positions], weights, sizes)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, values=self.values[rows], limits=self.limits[rows])

    def at(self, values: np.ndarray) -> Self:
        """Return them for some rows. A rule with a missing value has no limit."""
        gaps = self.gaps(values)
        if self.way > 0:
            limits = np.where(np.isnan(gaps), np.inf, np.maximum(gaps, 0))
        else:
            # Only a row that breaks a rule says anything of its origin, which was worse.
            limits = np.where(gaps > 0, -gaps, np.inf)
        return replace(self, values=values, limits=limits)

    @property
    def normals(self) -> np.ndarray:
        """How each rule's `excess` grows with each of the movable columns."""
        return self.way * self.weights[:, : len(self.columns)]

    @property
    def precisions(self) -> np.ndarray:
        """Bound each rule's rounding, as a share of its terms' magnitudes."""
        counts = [_n_nodes(rule.lesser) + _n_nodes(rule.greater) for rule in self.each]
        return (np.array(counts) + 2) * np.finfo(float).eps

    def excess(self, moved: np.ndarray) -> np.ndarray:
        """Return how far new values of all movable columns pass each rule, in float64."""
        values = np.c_[moved[:, self.columns], self.values[:, len(self.columns) :]]
        excess = self.way * self.gaps(values) - self.limits
        return np.where(
            np.isinf(self.limits), -np.inf, np.nan_to_num(excess, nan=np.inf)
        )

    def room(self) -> np.ndarray:
        """Bound how far moves may go along the normals, but for their own rounding."""
        rounding = self.rounding()
        with np.errstate(invalid="ignore"):
            room = self.limits - self.way * self.gaps(self.values) + rounding
        if self.way < 0:
            # An attacker who stops on a rule may pass it by a rounding.
            stored = self._magnitudes() * np.r_[self.is_single, 0] @ self.sizes.T
            room[-self.limits <= rounding + np.finfo("f").eps * stored] = np.inf
        return np.where(np.isnan(room), np.inf, room)

    def rounding(self) -> np.ndarray:
        """Bound the error of each row's gaps, computed twice."""
        return self.precisions * (self._magnitudes() @ self.sizes.T)

    def _magnitudes(self) -> np.ndarray:
        known = np.nan_to_num(abs(self.values), posinf=0)
        return np.c_[known, np.ones(len(known))]

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """Return ``lesser - greater`` for each row and rule; NaN for a missing value."""
        columns = dict(zip(self.positions.tolist(), values.T, strict=True))
        gaps = (Formula("-", (rule.lesser, rule.greater)) for rule in self.each)
        return np.column_stack([gap.evaluate(columns) for gap in gaps])


def _terms(formula: Formula, factor: float, text: str) -> Iterator[tuple[Any, float]]:
    match formula:
        case Formula("number", _, value):
            yield None, factor * value
        case Formula("column", _, column):
            yield column, factor
        case Formula("neg", (part,)):
            yield from _terms(part, -factor, text)
        case Formula("+" | "-" as kind, (left, right)):
            yield from _terms(left, factor, text)
            yield from _terms(right, factor if kind == "+" else -factor, text)
        case Formula("*", (Formula("number", _, value), part)) | Formula(
            "*", (part, Formula("number", _, value))
        ):
            yield from _terms(part, factor * value, text)
        case Formula("/", (part, Formula("number", _, value))):
            yield from _terms(part, float(np.divide(factor, value)), text)
        case _:
            advice = "Write a / b <= 2 as a <= 2 * b, or use Threat(valid=...)."
            raise _error(text, f"is not linear, by its {formula.kind}", advice)


def _n_nodes(formula: Formula) -> int:
    return 1 + sum(map(_n_nodes, formula.args))


def _error(text: str, cause: str, advice: str) -> ValueError:
    shown = text[:100] + "..." * (len(text) > 100)
    return ValueError(f"The rule {shown!r} {cause}. {advice}")
