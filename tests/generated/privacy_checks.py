"""Fit one private pipeline on two neighbouring tables: only its noise may differ."""

import re

import numpy as np

import skpca_robust as sr

from .containers import as_numbers, kind_of
from .containment import contained
from .privacy_cases import draw_groups, draw_privacy_case, fit_both
from .private_models import vouched_for
from .state import differences


def check_privacy(draw, findings):
    tables, models = draw_privacy_case(draw, findings.description)
    tables, groups = draw_groups(draw, tables, findings.description)
    with contained():
        fit_both(draw, tables, models, groups)
        _check_fits(tables, models, "row" if groups[0] is None else "group", findings)


def _check_fits(tables, models, unit, findings):
    reports = [findings.call("report", _report, model)[0] for model in models]
    if None in reports:
        return
    n_private = sum(report.is_private for report in reports)
    findings.outcomes.append(
        ["neither fit private", "one fit private", "both fits private"][n_private]
    )
    # A report speaks for every neighbour of its table, so one is enough.
    if not n_private:
        return
    if unit == "group":
        findings.outcomes.append("private for groups")
    for report in (report for report in reports if report.is_private):
        if report.unit != unit:
            findings.fault("the report has another unit", f"{report.unit} for {unit}")
        if not 0.3 * report.epsilon < report.epsilon_add_remove < report.epsilon:
            findings.fault("epsilon_add_remove is out of range", repr(report))
    if unmet := _unmet_assumption(tables[0], reports, " ".join(findings.description)):
        findings.outcomes.append(f"private only if {unmet}")
        return
    for owner, path, ours, theirs in differences(*models):
        findings.fault(f"{owner} depends on a row", f"{path} is {ours!r} or {theirs!r}")
    pipelines = [getattr(model, "best_estimator_", model) for model in models]
    if len(pipelines[0]) > 1:
        _check_outputs([pipeline[:-1] for pipeline in pipelines], tables, findings)


def _report(model):
    is_search = isinstance(model, sr.DPGridSearch)
    return sr.privacy_report(model, public=() if is_search else vouched_for(model))


def _unmet_assumption(table, reports, description):
    """Excuse a case only where the unmet assumption is known to matter."""
    assumed = " ".join(text for report in reports for text in report.assumes)
    has_sparse_column = any(column.flavour == "sparse" for column in table.columns)
    if "not sparse" in assumed and (
        table.container.startswith("cs") or has_sparse_column
    ):
        return "X was dense, and it was not"
    if "float64 or text" not in assumed:
        return None
    # The other fit saw the integers, and its report says so.
    reasons = " ".join(step.reason for report in reports for step in report.steps)
    if re.search("columns are u?int", reasons):
        return "no integers were imputed, and some were"
    has_nullable_codes = any(
        column.role == "code" and column.is_whole and column.flavour != "plain"
        for column in table.columns
    )
    if has_nullable_codes and "handle_unknown=" in description:
        return "no codes were nullable, and some were"
    is_narrow = any(c.dtype != "float64" for c in table.columns if c.role != "text")
    if is_narrow and "func=<" in description:
        return "a function read float64, and it may not"
    return None


def _check_outputs(fronts, tables, findings):
    others = tables[0].with_cells(tables[0].cells[:-1])
    try:
        alone = [front.transform(others.build()) for front in fronts]
        beside = [f.transform(t.build()) for f, t in zip(fronts, tables, strict=True)]
    except Exception:
        findings.outcomes.append("transform fails after fit")
        return
    forms = [(kind_of(X), getattr(X, "dtype", None), X.shape) for X in alone]
    if forms[0] != forms[1]:
        findings.fault(
            "the output's form depends on a row", f"{forms[0]} or {forms[1]}"
        )
        return
    for kind, (ours, theirs) in {
        "the other rows' output depends on the fit": [as_numbers(X) for X in alone],
        "the other rows' output depends on a row beside them": [
            as_numbers(X)[: len(others.cells)] for X in beside
        ],
    }.items():
        if not np.array_equal(ours, theirs, equal_nan=True):
            findings.fault(kind, f"by up to {np.nanmax(np.abs(ours - theirs)):.3g}")
