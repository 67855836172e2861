"""Hold what `to_torch` and `to_onnx` give to what the model's `predict` does."""

import re
from importlib.util import find_spec

import numpy as np
import torch

import skpca_robust as sr
from skpca_robust.convert._parse import parse

from .rounding import is_tie
from .scores import split

CURVE = "(:curved|Power|QuantileTransformer)"
# A projection, a formula that IEEE 754 does not fix, or a curve whose output is reworked.
INEXACT = re.compile(
    r"PCA|Project|SVD|ICA|Factor|Discriminant|PLS|CCA|Agglomeration"
    r"|DerivedColumns\S*(log|exp|\*\*)"
    rf"|{CURVE}.*(Imputer|Derived|Polynomial|Schema|:weighted)|:weighted.*{CURVE}"
)


def check_torch(case, findings):
    oracle, scored = case.oracle, case.oracle.scored
    module, _ = findings.call("to_torch", sr.to_torch, oracle.given, scored.build())
    if module is None:
        return
    rows = np.vstack(case.within).astype(np.float32).astype(float)
    rows = rows[~np.isnan(rows).any(axis=1)]
    if not len(rows):
        return
    logits, _ = findings.call(
        "to_torch", module, torch.tensor(rows, dtype=torch.float32)
    )
    if logits is None:
        return
    findings.outcomes.append("to_torch: compared")
    logits, labels = logits.detach().numpy(), oracle.labels(rows)
    differs = (logits.argmax(axis=1) != labels) & ~np.isnan(labels)
    # The module fills no missing values, and says so with NaN.
    differs &= ~(np.isnan(logits).any(axis=1) & (rows == scored.marker).any(axis=1))
    _check_ties(oracle, rows[differs], "to_torch", findings)


def check_onnx(case, findings):
    if not (find_spec("skl2onnx") and find_spec("onnxruntime")):
        return
    from onnxruntime import InferenceSession

    oracle, scored = case.oracle, case.oracle.scored
    exported, _ = findings.call("to_onnx", sr.to_onnx, oracle.given, scored.build())
    if exported is None:
        # The export's own check turns a wrong graph into a refusal, which must not hide it.
        if _is_exact(case) and "The export is refused" in findings.outcomes[-1]:
            findings.fault("to_onnx refused its own graph", findings.outcomes[-1])
        return
    session = InferenceSession(exported.SerializeToString())
    # A native booster whose objective has no classes gives its number.
    if session.get_outputs()[0].name == "variable" and not case.plan.regresses:
        return
    rows = np.vstack(case.within)
    # The inputs have the types of the scored rows.
    rows = rows[~scored.with_cells(rows).widened().any(axis=1)]
    labels = oracle.labels(rows)
    rows, labels = rows[~np.isnan(labels)], labels[~np.isnan(labels)].astype(int)
    feed = {one.name: _onnx_input(one, scored, rows) for one in session.get_inputs()}
    first, *others = session.run(None, feed)
    findings.outcomes.append("to_onnx: compared")
    if not case.plan.regresses:
        _check_ties(oracle, rows[first != oracle.classes[labels]], "to_onnx", findings)
    # A hard vote has labels alone.
    if _is_exact(case) and len(rows) and (others or case.plan.regresses):
        _check_leaves(case, rows, [first, *others][-1], findings)


def _is_exact(case):
    """Whether it ends in trees, whose features the export promises to the last digit."""
    steps = [step.estimator for step in parse(case.oracle.model).walk()]
    words = [type(step).__name__ + _function_of(step) for step in steps]
    return case.plan.has_trees and not INEXACT.search(" ".join(words))


def _function_of(step):
    if isinstance(step, sr.DerivedColumns):
        return "".join(step.formulas.values()).replace(" ", "")
    if getattr(step, "transformer_weights", None):
        return ":weighted"
    return ":curved" * (getattr(step, "func", None) is not None)


def _check_leaves(case, rows, got, findings):
    """No rounding can excuse another leaf."""
    model, scored = case.oracle.model, case.oracle.scored
    X = scored.with_cells(rows).build()
    if case.plan.regresses:
        expected = model.decision_function(X)[:, None]
    else:
        expected = model.predict_proba(X)
    errors = abs(got - expected).max(axis=1)
    if not errors.max() <= 2e-6 * abs(expected).max():
        detail = f"at {scored.spell(rows[errors.argmax()])}, by {errors.max():.3g}"
        findings.fault("to_onnx reaches another leaf than the model", detail)


def _onnx_input(one, table, rows):
    at = [j for j, column in enumerate(table.columns) if one.name in ("X", column.name)]
    if one.type != "tensor(string)":
        return rows[:, at].astype("f" if one.type == "tensor(float)" else "d")
    # onnxruntime prints each object, and so a missing value as its container has it.
    built = table.with_cells(rows).build()
    if table.container == "pyarrow":
        return np.array([built.column(*at).to_pylist()], object).T
    if table.container == "polars":
        return np.array([built.to_series(*at).to_list()], object).T
    return np.asarray(
        built.iloc[:, at] if hasattr(built, "iloc") else np.array(built, object)[:, at],
        object,
    )


def _check_ties(oracle, rows, what, findings):
    """The export gives these rows another class, which only rounding excuses."""
    if not len(rows):
        return
    ranked = np.sort(oracle.scores(rows), axis=1)
    leads = np.nan_to_num(ranked[:, -1] - ranked[:, -2])
    row = rows[leads.argmax()]
    if not is_tie(oracle, row, leads.max(), np.float32):
        detail = (
            f"at {oracle.scored.spell(row)}, where the class leads by {leads.max():.3g}"
        )
        head = type(split(oracle.model)[1]).__name__
        findings.fault(f"{what} disagrees with predict, ending in {head}", detail)
