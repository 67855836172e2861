"""Hand a guard rows that the threat really made from rows of another class."""

from itertools import compress

import numpy as np
from sklearn.frozen import FrozenEstimator

import skpca_robust as sr

N_MADE = 3
# The guard's own allowance for rounding, and float32's.
SLACK = 1e-6


def check_guard(case, flips, findings):
    oracle, scored = case.oracle, case.oracle.scored
    is_right = oracle.labels(scored.cells) == case.labels
    made = [
        row
        for clean, rows in zip(
            scored.cells[is_right], compress(flips, is_right), strict=True
        )
        for row in rows[:: max(len(rows) // N_MADE, 1)]
        if case.reach.around(clean).is_exactly_within_eps(clean, row)
    ]
    # In a batch, one row's fractions would change the dtypes of the others.
    made = [row for row in made if not scored.with_cells(row).widened().any()]
    if case.plan.is_bare or not made:
        return
    table = scored.with_cells(np.array(made))

    def check():
        guard = sr.GuardedClassifier(FrozenEstimator(oracle.model), threat=case.threat)
        guard.fit(scored.build(), case.labels)
        # The nearest origins cost more, so only some cases ask for them.
        return guard.check(table.build(), distance=len(made) % 12 == 0)

    if (result := findings.call("guard", check)[0]) is None:
        return
    findings.outcomes.append("guard: checked")
    for row in table.cells[result.proved][:1]:
        findings.fault("the guard proves a row that was made", f"{scored.spell(row)}")
    origins = scored.read(result.X_original)
    for origin, row in compress(zip(origins, table.cells, strict=True), result.suspect):
        findings.outcomes.append("guard: found an origin")
        breaches = case.reach.around(origin).breaches(origin, row[None], SLACK)
        for rule in (rule for rule, is_broken in breaches.items() if is_broken):
            detail = f"{origin.tolist()} for {scored.spell(row)}"
            findings.fault(f"the way from X_original {rule}", detail)
