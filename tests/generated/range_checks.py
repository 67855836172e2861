"""Hold each range to the model's own number, on the rows that the threat allows."""

from functools import partial
from itertools import islice
from unittest.mock import patch

import numpy as np

import skpca_robust as sr
from skpca_robust.convert._numbers import Number
from skpca_robust.graph import _swaps

from . import model_cases
from .containers import as_numbers, kind_of
from .containment import contained
from .model_checks import MAX_WITNESSES, SURFACE_SLACK, _check_conversion
from .rounding import N_ULPS, _precision, is_tie
from .tables import draw_labels


@contained()
def check_ranges(draw, findings):
    regresses = draw.chance("regresses", 0.4)
    labels = draw_labels if regresses else _draw_two_classes
    with patch.object(model_cases, "draw_labels", labels):
        case = model_cases.draw_model_case(draw, findings.description, regresses)
    # The oracle needs few swaps, so lower the count past which they are bounded.
    listed = draw.pick("listed swaps", [_swaps.MAX_LISTED] * 2 + [0])
    options = {"certify": draw.pick("effort", [1, 20, True])}
    options |= {"attack": "search"} if case.plan.is_searched else {}
    # A metric may ask for the first class's score, as `score_range` itself never does.
    is_first = not regresses and draw.chance("first class", 0.3)
    findings.description.append(f"{listed=} swaps at most, {is_first=}, {options}")
    ask = partial(_numbers, case.oracle, is_first)
    numbers = [*map(ask, case.within)]
    findings.own_errors = set(case.oracle.errors)
    findings.outcomes.append("a regressor" if regresses else "a classifier")
    with (
        patch.object(_swaps, "MAX_LISTED", listed),
        patch.object(Number, "is_first", is_first),
    ):
        if not _check(case, ask, numbers, "certify", options, findings):
            _check(case, ask, numbers, "attack", options | {"certify": False}, findings)
    _check_conversion(case, findings)


def _draw_two_classes(draw, table, **options):
    return draw_labels(draw, table, **options | {"counts": [2]})


def _numbers(oracle, is_first, rows):
    """Return the model's number for each row, or NaN where it refuses one."""
    return oracle._ask(partial(_number, oracle.model, is_first), rows, 1)[:, 0]


def _number(model, is_first, X):
    if hasattr(model, "predict_proba"):
        return as_numbers(model.predict_proba(X))[:, [0 if is_first else -1]]
    scores = np.reshape(model.decision_function(X), (X.shape[0], -1))
    scores = np.diff(scores) if scores.shape[1] > 1 else scores
    return -scores if is_first else scores


def _check(case, ask, numbers, what, options, findings):
    scored = case.oracle.scored
    X = scored.build()
    ranges = partial(sr.score_range, threat=case.threat, **options)
    if (result := findings.call(what, ranges, case.oracle.given, X)[0]) is None:
        return False
    findings.outcomes.append(f"{what}: {'exact' if result.exact else 'not exact'}")
    if (result.low < result.high).any():
        findings.outcomes.append(f"{what}: a score moved")
    if not np.array_equal(scored.read(X), scored.cells, equal_nan=True):
        findings.fault("the caller's X was overwritten", f"by {what}")
    ends = [
        result.proved_low,
        result.low,
        result.score,
        result.high,
        result.proved_high,
    ]
    if (np.diff([end for end in ends if end is not None], axis=0) < 0).any():
        findings.fault("the ends are out of order", f"{ends}")
    for way, name in ((-1, "low"), (1, "high")):
        reached, proved = getattr(result, name), getattr(result, f"proved_{name}")
        _check_rows(case, ask, getattr(result, f"X_{name}"), reached, X, findings)
        for i, own in enumerate(numbers):
            if proved is not None:
                _check_end(case, ask, i, way, own, proved[i], "proof", findings)
            claim = "exact" if result.exact else None
            _check_end(case, ask, i, way, own, reached[i], claim, findings)
    return True


def _check_end(case, ask, index, way, numbers, end, claim, findings):
    """Look for a row that is exactly inside, and passes the end when asked alone."""
    oracle, rows = case.oracle, case.within[index]
    row, beyond = rows[0], np.flatnonzero(way * numbers > way * end)
    is_inside = partial(case.reach.around(row).is_exactly_within_eps, row)
    worst_first = (
        i for i in beyond[np.argsort(-way * numbers[beyond])] if is_inside(rows[i])
    )
    for i in islice(worst_first, MAX_WITNESSES):
        excess = way * (ask(rows[[i]])[0] - end)
        if not excess > 0:
            continue
        if claim is None:
            if excess > 0.02 * np.ptp(numbers[~np.isnan(numbers)]) and not _is_rounding(
                case, rows[i], end, excess
            ):
                findings.outcomes.append("the attack fell over 2% of a range short")
        elif claim == "proof" or not _is_rounding(case, rows[i], end, excess, 100):
            detail = f"{oracle.scored.spell(rows[i])} passes {end!r} by {excess:.3g}"
            how = case.reach.how(row, rows[i])
            findings.fault(f"false {claim}, refuted by {how}", f"row {index}: {detail}")
        return


def _is_rounding(case, row, number, excess, times=1):
    """Whether a number may differ by so much for no other reason. It excuses no proof."""
    oracle, excess = case.oracle, excess / times
    if excess <= N_ULPS * np.finfo(_precision(oracle)).eps * abs(number):
        return True
    return not case.plan.has_trees and is_tie(oracle, row, excess)


def _check_rows(case, ask, table, reached, X, findings):
    """The rows are within the threat, and the model gives them the reached numbers."""
    scored = case.oracle.scored
    if kind_of(table) != kind_of(X):
        findings.fault(f"an end is a {kind_of(table)} for a {kind_of(X)}", "")
    rows = scored.read(table)
    numbers = ask(rows)
    if any(column.dtype == "float16" for column in scored.columns):
        # The oracle would round to float16 again what the library has widened.
        numbers = _number(case.oracle.model, Number.is_first, table)[:, 0]
    for i, (clean, row) in enumerate(zip(scored.cells, rows, strict=True)):
        detail = f"row {i} became {scored.spell(row)}"
        breaches = case.reach.around(clean).breaches(clean, row[None], SURFACE_SLACK)
        for rule in (rule for rule, is_broken in breaches.items() if is_broken):
            findings.fault(f"an end {rule}", detail)
        excess = abs(numbers[i] - reached[i])
        if numbers[i] != reached[i] and not _is_rounding(case, row, reached[i], excess):
            detail += f", which gives {numbers[i]!r} and not {reached[i]!r}"
            findings.fault("an end is not the model's number", detail)
