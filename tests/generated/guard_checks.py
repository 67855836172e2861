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
        (row, label)
        for clean, label, rows in compress(
            zip(scored.cells, case.labels, flips, strict=True), is_right
        )
        for row in rows[:: max(len(rows) // N_MADE, 1)]
        if case.reach.around(clean).is_exactly_within_eps(clean, row)
    ]
    # In a batch, one row's fractions would change the dtypes of the others.
    made = [pair for pair in made if not scored.with_cells(pair[0]).widened().any()]
    if case.plan.is_bare or not made:
        return
    cells, labels = map(np.array, zip(*made, strict=True))
    table = scored.with_cells(cells)

    def check():
        guard = sr.GuardedClassifier(FrozenEstimator(oracle.model), threat=case.threat)
        guard.fit(scored.build(), case.labels)
        # The nearest origins cost more, so only some cases ask for them.
        return guard.check(table.build(), distance=len(made) % 12 == 0)

    if (result := findings.call("guard", check)[0]) is None:
        return
    findings.outcomes.append("guard: checked")
    # In float32, a row's place in the batch can give it back its origin's class.
    is_back = oracle.labels(cells) == labels
    is_back &= result.prediction == oracle.classes[labels]
    for row in table.cells[result.proved & ~is_back][:1]:
        findings.fault("the guard proves a row that was made", f"{scored.spell(row)}")
    origins = scored.read(result.X_original)
    for origin, row in compress(zip(origins, table.cells, strict=True), result.suspect):
        findings.outcomes.append("guard: found an origin")
        breaches = case.reach.around(origin).breaches(origin, row[None], SLACK)
        for rule in (rule for rule, is_broken in breaches.items() if is_broken):
            detail = f"{origin.tolist()} for {scored.spell(row)}"
            findings.fault(f"the way from X_original {rule}", detail)
