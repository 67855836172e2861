"""The steps that compute formulas of their columns."""

from functools import reduce
from typing import Any

import numpy as np
from sklearn.preprocessing import PolynomialFeatures

from ..data._formulas import Formula
from ..graph._ops import Derive, Op, Opaque
from ..transformers._derived import DerivedColumns
from ._registry import transformer

_MOST_TERMS = 5000


@transformer(DerivedColumns)
def _derived(step: DerivedColumns) -> Op:
    if not hasattr(step, "n_features_in_"):
        return Opaque("has not seen its columns. Fit it.")
    formulas, outputs = step._parsed()
    return Derive(formulas, np.array([*outputs.values()]))


@transformer(PolynomialFeatures, "degree interaction_only include_bias order")
def _polynomial(step: Any) -> Op:
    if step.n_output_features_ > _MOST_TERMS:
        return Opaque(
            f"gives over {_MOST_TERMS} terms. Lower its degree, or give it fewer columns."
        )
    formulas: list[Formula] = []
    outputs = []
    for powers in step.powers_:
        if (term := _monomial(powers)).kind == "column":
            outputs.append(term.value)
        else:
            outputs.append(len(powers) + len(formulas))
            formulas.append(term)
    return Derive(formulas, np.array(outputs), refuses_missing=True, is_exact=False)


def _monomial(powers: np.ndarray) -> Formula:
    factors = []
    for j in np.flatnonzero(powers).tolist():
        column, exponent = Formula("column", value=j), float(powers[j])
        power = Formula("**", (column, Formula("number", value=exponent)))
        factors.append(column if exponent == 1 else power)
    if not factors:
        return Formula("number", value=1.0)
    return reduce(lambda left, right: Formula("*", (left, right)), factors)
