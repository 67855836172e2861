"""Fit one private pipeline on two neighbouring tables: only its noise may differ."""

import re

import numpy as np

import skpca_robust as sr

from .containers import as_numbers, kind_of
from .privacy_cases import draw_privacy_case
from .state import differences


def check_privacy(draw, findings):
    tables, models = draw_privacy_case(draw, findings.description)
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
    assumed = " ".join(text for report in reports for text in report.assumes)
    has_sparse_column = any(column.flavour == "sparse" for column in tables[0].columns)
    if (tables[0].container.startswith("cs") and "not sparse" in assumed) or (
        has_sparse_column and "not sparse, nor any column" in assumed
    ):
        findings.outcomes.append("private only if X was dense, and it was not")
        return
    reasons = " ".join(step.reason for report in reports for step in report.steps)
    # The other fit saw the integers, and its report says so.
    if "held integers" in assumed and re.search("columns are u?int", reasons):
        findings.outcomes.append(
            "private only if no integers were imputed, and some were"
        )
        return
    has_nullable_codes = any(
        column.role == "code" and column.is_whole and column.flavour != "plain"
        for column in tables[0].columns
    )
    if has_nullable_codes and "nullable integers or Booleans" in assumed:
        findings.outcomes.append(
            "private only if no codes were nullable, and some were"
        )
        return
    has_function = "func=<" in " ".join(findings.description)
    is_narrow = any(c.dtype != "float64" for c in tables[0].columns if c.role != "text")
    if is_narrow and has_function and "float64 or text" in assumed:
        findings.outcomes.append(
            "private only if a function read float64, and it may not"
        )
        return
    for owner, path, ours, theirs in differences(*models):
        findings.fault(f"{owner} depends on a row", f"{path} is {ours!r} or {theirs!r}")
    if len(models[0]) > 1:
        _check_outputs([model[:-1] for model in models], tables, findings)


def _report(model):
    """Vouch for the one function that the library does not know, as a user would."""
    public = [
        name.removesuffix("__func")
        for name, value in model.get_params().items()
        if value is np.nan_to_num
    ]
    return sr.privacy_report(model, public=public)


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
            as_numbers(X)[:-1] for X in beside
        ],
    }.items():
        if not np.array_equal(ours, theirs, equal_nan=True):
            findings.fault(kind, f"by up to {np.nanmax(np.abs(ours - theirs)):.3g}")
