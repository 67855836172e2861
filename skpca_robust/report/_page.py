"""Put the findings in words, and fill the template."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from ..data._frames import decoded
from ..data._rows import Rows
from ..data._text import printable
from ..evaluation._comparison_result import ComparisonResult, lead_text
from ..evaluation._metrics import positive_label
from ..evaluation._result import score_text, wording
from ..evaluation._scorer import RobustnessScorer
from ..evaluation._wording import rate_text
from ..plot._changed_columns import ChangedColumnsDisplay
from ..threat._threat import threat_of
from ._chart import chart
from ._examples import column_name, examples
from ._findings import Findings
from ._provenance import fingerprint, seeds_of, steps_of, versions

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(
    comparison: ComparisonResult,
    findings: Mapping[Any, Findings],
    X: Any,
    y: Any,
    weights: Any,
    n_examples: int,
) -> str:
    """Return the page."""
    table, y = Rows.of(X), np.asarray(decoded(y)).ravel()
    first = next(iter(findings.values()))
    result, threat = first.result, threat_of(first.scorer)
    words = wording(result)
    curves = {name: found.curve for name, found in findings.items() if found.curve}
    models = [
        _model(found, table, y, n_examples)
        | _lead(comparison, name, found, first)
        | {"name": name}
        for name, found in findings.items()
    ]
    weighted = [] if weights is None else [np.asarray(weights, float).ravel()]
    return _TEMPLATES.get_template("page.html").render(
        models=models,
        metric=result.metric,
        words=words,
        positive=_positive(first.scorer, y[result.rows]),
        threat=threat,
        sentences=str(threat).split("\n- "),
        chart=chart(curves, words) if curves else None,
        shows_rows=n_examples > 0,
        is_weighted=bool(weighted),
        n_scored=len(result.rows),
        shape=(len(table), table.width),
        scorer=first.scorer,
        fingerprint=fingerprint(table, y, *weighted),
        versions=versions((found.model for found in findings.values()), table),
        today=datetime.now(UTC).date(),
    )


def _positive(scorer: RobustnessScorer, y: np.ndarray) -> Any:
    """Return the class that the metric looks for, if it has one."""
    if scorer.metric not in ("recall", "roc_auc", "average_precision"):
        return None
    labels, named = np.unique(y).tolist(), scorer._pos_label()
    if scorer.metric == "roc_auc" and named is None:
        return labels[-1]
    return positive_label(scorer.metric, labels, named)


def _model(
    found: Findings, table: Rows, y: np.ndarray, n_examples: int
) -> dict[str, Any]:
    result, attack, words = found.result, found.scorer.attack, wording(found.result)
    changed = ChangedColumnsDisplay._of(result, table, found.scorer.threat)
    columns = map(column_name, changed.columns)
    # Other code may quote a cell in its warning.
    notes = [
        str(warning)
        if n_examples or is_own
        else "Other code gave a warning, which is left out since it may quote a row."
        for warning, is_own in found.warnings
        if isinstance(warning, UserWarning)
    ]
    return {
        "result": result,
        "clean": words.figure(result.clean_score),
        "attacked": score_text(result),
        "interval": words.interval(result.interval),
        "fpr": None if result.fpr is None else rate_text(result.fpr),
        "claim": _claim(found),
        "reason": found.reason,
        "warnings": [*dict.fromkeys(notes)],
        "n_changed": changed.n_rows,
        "columns": [*zip(columns, changed.frequency, changed.change, strict=True)],
        "examples": examples(result, table, y, n_examples),
        "privacy": found.privacy
        and (found.privacy._sentences(), found.privacy._table()),
        "steps": steps_of(found.model),
        # A private step's seed would give its noise away.
        "seeds": [] if found.privacy else seeds_of(found.model),
        "attack": attack
        if isinstance(attack, str)
        else getattr(attack, "__name__", type(attack).__name__),
        "certify": found.scorer.certify,
    }


def _lead(
    comparison: ComparisonResult, name: Any, found: Findings, first: Findings
) -> dict[str, Any]:
    """Call a model the better only if its own side of the interval rests on a proof."""
    low, high = comparison.lead_interval[name]
    verdict = "unsettled"
    if low > 0 or high < 0:
        verdict, winner = ("better", found) if low > 0 else ("worse", first)
        verdict = f"seems {verdict}" if _claim(winner) == "attacked" else verdict
    return {
        "verdict": verdict,
        "lead": lead_text(found.result, first.result),
        "lead_interval": wording(first.result).lead_interval((low, high)),
    }


def _claim(found: Findings) -> str:
    if found.result.exact:
        return "exact"
    return "proved" if found.scorer.certify else "attacked"
