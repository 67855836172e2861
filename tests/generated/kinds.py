"""Count claims by the kind of model, so that a kind which is always refused shows."""

import numpy as np
import pandas as pd
from scipy import sparse

from .modules import CONVOLUTIONS, layers_of
from .rules import THRESHOLDS
from .scores import unwrapped

CLAIMS = ["drawn", "proved", "exact", "broken"]
NAMES = {
    "module": "module in RobustMLPClassifier",
    "skorch": "module in skorch",
    "bare": "module alone",
    "native": "native booster",
    "average": "average of differentiable models",
    "categories": "trees with categories",
}


def note_kinds(case, results, findings):
    """A proof or an exact score counts only if it covers a row that can change."""
    can_change = [
        case.reach.attacks(case.oracle.classes[label])
        and np.nan_to_num(rows - rows[0]).any()
        for rows, label in zip(case.within, case.labels, strict=True)
    ]
    is_right = case.oracle.labels(case.oracle.scored.cells) == case.labels
    holds = [
        True,
        any(r.certified is not None and r.certified[can_change].any() for r in results),
        any(r.exact and r.robust[can_change].any() for r in results),
        any((is_right & ~r.robust).any() for r in results),
    ]
    made = [claim for claim, is_made in zip(CLAIMS, holds, strict=True) if is_made]
    findings.claims += [(kind, claim) for kind in _kinds(case) for claim in made]


def table_of(claims):
    lines = ["".join(f"{claim:>7}" for claim in CLAIMS)]
    for kind in sorted({kind for kind, _ in claims}):
        lines.append("".join(f"{claims[kind, c]:7}" for c in CLAIMS) + f" {kind}")
    return "\n".join(lines)


def _kinds(case):
    plan, (steps, rules, head) = case.plan, unwrapped(case.oracle.model)
    kinds = {"threshold" if isinstance(r, THRESHOLDS) else "calibration" for r in rules}
    if plan.kind in NAMES or plan.kind == "plain":
        kinds.add(NAMES.get(plan.kind, "linear or MLP"))
    if plan.has_named_steps:
        kinds.add("category_encoders or feature-engine")
    if plan.has_module:
        kinds.add("module")
    if layers_of(head, CONVOLUTIONS):
        kinds.add(f"{NAMES[plan.kind]}, convolutional")
    if plan.is_searched:
        kinds.add("search")
    if plan.has_trees:
        kinds |= {"trees", f"trees: {type(head).__name__}"}
        if rules:
            kinds.add("trees under a rule")
        if _gets_missing(case.oracle.scored, steps):
            kinds.add("trees with missing values")
    return sorted(kinds)


def _gets_missing(scored, steps):
    if not (steps and np.isnan(scored.cells).any()):
        return np.isnan(scored.cells).any()
    X = scored.build()
    for step in steps:
        X = step.transform(X)
    return pd.isna(X.data if sparse.issparse(X) else np.asarray(X)).any()
