"""A verdict on the privacy of a whole fitted pipeline."""

import math
import textwrap
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from ..convert._parse import parse
from ..data._people import Unit
from ..data._records import Record, Table
from ..data._saving import saved_by_name
from ..data._text import printable
from ..mechanisms._composition import composed_epsilon
from ..mechanisms._step import check_budget, empty_guarantees, warn_of
from ._assumptions import assumptions
from ._listing import as_names
from ._verdicts import (
    IN_A_TRIAL,
    NOT_PRIVATE,
    Cost,
    StepVerdict,
    has_groups,
    judge,
    rounded_up,
    vouched_for,
)

_WIDTH = 88


@saved_by_name
@dataclass(frozen=True, repr=False)
class PrivacyReport(Record):
    """What :func:`privacy_report` found. Its repr is a table.

    Attributes
    ----------
    is_private : bool
        Whether every step is private or independent of the data.
    epsilon : float
        What the steps cost together at `delta`; infinite if one is not private.
    delta : float
        The delta at which `epsilon` is stated.
    steps : tuple
        For each step its `name`, its `kind`, a `verdict` ("private", "independent" or
        "not private"), the `reason`, and its own `epsilon` and `delta`.
    assumes : tuple of str
        What the guarantee takes for granted of the table, where the fit left no trace.
    unit : {"row", "group"}
        What `epsilon` protects: one row, or all the rows of one person in `groups`.
    epsilon_add_remove : float or None
        The epsilon at `delta` if one unit's terms are zeroed, and not replaced. Compare
        this with Opacus and with papers. It is None for a report, or a search with a
        :class:`DPPCA`, that was saved without it.

    See Also
    --------
    privacy_report : Makes one.

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skpca_robust import privacy_report
    >>> report = privacy_report(StandardScaler().fit([[1], [2]]))
    >>> report.is_private, report.epsilon, report.steps[0].verdict
    (False, inf, 'not private')
    """

    is_private: bool
    epsilon: float
    delta: float
    steps: tuple[StepVerdict, ...]
    assumes: tuple[str, ...] = ()
    unit: Unit = "row"
    epsilon_add_remove: float | None = None

    def __repr__(self) -> str:
        table = self._table()
        name_width = max(len(name) for name, _, _ in table)
        lines = []
        for name, verdict, reason in table:
            start = f"{name:{name_width}}  {verdict:{len(NOT_PRIVATE)}}  "
            wrapped = textwrap.wrap(reason, max(_WIDTH - len(start), 30))
            lines.append(start + ("\n" + " " * len(start)).join(wrapped))
        verdict, *conditions = self._sentences()
        return "\n".join([verdict, *lines, *conditions])

    def _table(self) -> Table:
        rows = [(printable(s.name or s.kind), s.verdict, s.reason) for s in self.steps]
        return [("step", "verdict", "why"), *rows]

    def _notes(self) -> str:
        return " ".join(self._sentences())

    def _sentences(self) -> list[str]:
        """Return the verdict, and then its conditions."""
        if not self.is_private:
            return ["NOT PRIVATE: no epsilon holds for this model."]
        is_search = any(step.kind == "DPGridSearch" for step in self.steps)
        covered = "search, with a grid" if is_search else "fit, with settings"
        whole = ", with all its rows" if self.unit == "group" else ""
        weaker = [] if self.epsilon_add_remove is None else [self.epsilon_add_remove]
        return [
            f"Private: epsilon {rounded_up(self.epsilon)} at delta {self.delta:g}, "
            f"for replacing one {self.unit}{whole}.",
            *(
                f"For adding or removing one, as Opacus counts, epsilon is {rounded_up(e)}."
                for e in weaker
            ),
            f"This covers one {covered} chosen without looking at the rows.",
            f"The number of {self.unit}s and the columns' names and types are public.",
            *(f"It assumes that {text}." for text in self.assumes),
        ]


def _each_once(steps: list[StepVerdict]) -> tuple[StepVerdict, ...]:
    """Drop what a search's trials say of a step, if its final fit says the same."""
    own = {replace(step, reason=IN_A_TRIAL + step.reason) for step in steps}
    return tuple(step for step in steps if step not in own)


def privacy_report(
    fitted: Any, delta: float | None = None, *, public: Collection[str] = ()
) -> PrivacyReport:
    """Say whether a fitted model may be released, step by step, and at what cost.

    Each step is private, independent of the data, or not private. A class or a setting
    that is not on the list of safe ones is not private. It goes by what each step recorded
    in `fit`, and cannot see other fits on the same people, or settings read off the data.

    Parameters
    ----------
    fitted : estimator
        A fitted estimator, or any nesting of pipelines, column transformers, feature
        unions, frozen estimators and searches.
    delta : float or None, default=None
        The delta at which to state epsilon. None is the largest of the steps' own.
    public : collection of str, default=()
        The names, as in the report, of steps that you vouch for: they were not fitted
        on these rows, and treat each row by itself. Those that a
        :class:`DPGridSearch` was given count too.

    Returns
    -------
    PrivacyReport
        `is_private`, `epsilon`, `delta`, `steps`, `unit` and `epsilon_add_remove`.

    See Also
    --------
    set_privacy_budget : Share one budget among the steps, before `fit`.
    MembershipInferenceAttack : Measure a leak, where this bounds it.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.preprocessing import Normalizer
    >>> from skpca_robust import DPPCA, make_pipeline, privacy_report
    >>> pipe = make_pipeline(Normalizer(), DPPCA(8, data_norm=1)).fit(load_digits().data)
    >>> privacy_report(pipe)
    Private: epsilon 1 at delta 1e-06, for replacing one row.
    step        verdict      why
    normalizer  independent  learns nothing from the rows
    dppca       private      epsilon 1, delta 1e-06, by Gaussian noise
    For adding or removing one, as Opacus counts, epsilon is 0.689.
    This covers one fit, with settings chosen without looking at the rows.
    The number of rows and the columns' names and types are public.
    """
    if delta is not None:
        check_budget(1, delta)
    check_is_fitted(fitted)
    # A model's own line has no name, and is printed under its type.
    tree = parse(fitted)
    kinds = {type(step.estimator).__name__ for step in tree.walk() if not step.name}
    named = {"" if name in kinds else name for name in as_names(public)}
    public = named | vouched_for(tree)
    findings = dict.fromkeys(judge(tree, public))
    steps = _each_once([verdict for verdict, *_ in findings])
    if missing := named - {step.name for step in steps}:
        raise ValueError(
            f"public names {sorted(missing)}, but the steps are "
            f"{[step.name or step.kind for step in steps]}."
        )
    costs = [cost for _, cost, _ in findings if cost]
    delta = max((step.delta for step in steps), default=0.0) if delta is None else delta
    unit: Unit = "group" if has_groups(findings) else "row"
    if any(step.verdict == NOT_PRIVATE for step in steps):
        return PrivacyReport(False, math.inf, float(delta), steps, (), unit, math.inf)
    events = [event for cost in costs for event in cost.events]
    epsilon = composed_epsilon(events, float(delta))
    if math.isinf(epsilon):
        raise ValueError(
            f"Gaussian noise has no epsilon that can be computed at delta={delta:g}. Ask "
            "at a larger delta: private training needs at least 1e-12, and 2e-16 times "
            "its n_steps."
        )
    if costs:
        warn_of(empty_guarantees(epsilon, delta, max(c.n_samples for c in costs), unit))
    assumed, weaker = (
        assumptions(tree, public),
        _add_remove(costs, epsilon, float(delta)),
    )
    return PrivacyReport(True, epsilon, float(delta), steps, assumed, unit, weaker)


def _add_remove(costs: list[Cost], epsilon: float, delta: float) -> float | None:
    if any(cost.zeroed_events is None for cost in costs):
        return None
    events = [event for cost in costs for event in cost.zeroed_events or ()]
    # Each sensitivity to replacement covers a term of 0 too, so `epsilon` is a bound.
    return min(composed_epsilon(events, delta, add_remove=True), epsilon)
