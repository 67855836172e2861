"""Hold the library's claims about a model to what that model's `predict` does."""

import re
from functools import partial
from itertools import islice, starmap
from unittest.mock import patch

import numpy as np

import skpca_robust as sr
from skpca_robust.evaluation import _workers
from skpca_robust.graph import _swaps
from skpca_robust.verify import _tree_search

from .containers import kind_of
from .containment import contained
from .export_checks import check_onnx, check_torch
from .guard_checks import check_guard
from .kinds import note_kinds
from .model_cases import draw_model_case
from .rounding import is_tie
from .scores import has_hidden_layers, text_of

# The library may land on the threat's surface by other arithmetic than ours.
SURFACE_SLACK = 1e-9
MAX_WITNESSES = 5
WITHDRAWAL = re.compile("(refused:|not exact.) The output of")


@contained()
def check_model(draw, findings):
    case = draw_model_case(draw, findings.description)
    # The oracle needs few swaps, so lower the count past which they are bounded.
    listed = draw.pick("listed swaps", [_swaps.MAX_LISTED] * 2 + [0])
    findings.description.append(f"up to {listed} swaps are listed")
    # So does the count of splits past which trees go to the relaxation first.
    few = draw.pick("few splits", [_tree_search._FEW_SPLITS, 0])
    findings.description.append(f"up to {few} splits are searched first")
    is_sent = draw.pick("sent to a worker", [False, False, False, True])
    findings.description += ["the work is pickled, as for a worker"] * is_sent
    with (
        patch.object(_workers, "starmap", _as_a_worker if is_sent else starmap),
        patch.object(_swaps, "MAX_LISTED", listed),
        patch.object(_tree_search, "_FEW_SPLITS", few),
    ):
        _check_case(case, draw, findings)


def _as_a_worker(work, blocks):
    packed, key = np.frombuffer(_workers._pack(work), np.uint8), object()
    return (_workers._run(key, packed, _workers._pack(block)) for block in blocks)


def _check_case(case, draw, findings):
    labels = case.oracle.labels(np.vstack(case.within))
    parts = np.split(labels, np.cumsum([len(rows) for rows in case.within])[:-1])
    flips = [_flips(case, i, part) for i, part in enumerate(parts)]
    if len(flips[0]):
        findings.outcomes.append("oracle: flipped the row at the boundary")

    # A row that the attack breaks is never offered for proof, so weaken it at times.
    weak = sr.MarginAttack(steps=1, restarts=1)
    options = {
        "certify": draw.pick("effort", [5, 5, 5, 20, True]),
        "attack": draw.pick("attack", [weak, weak, weak, "auto"]),
    }
    plain = {"attack": "search"} if case.plan.is_searched else {}
    options |= plain
    findings.description.append(f"certified with {options}")
    findings.own_errors = set(case.oracle.errors)
    results = [_check_scorer(case, flips, "certify", options, findings)]
    # On a network the attack alone is slow, and makes no claim that was not just checked.
    if plain or results[0] is None or not has_hidden_layers(case.oracle.model):
        what = "search" if plain else "attack"
        results.append(_check_scorer(case, flips, what, plain, findings))
    note_kinds(case, [result for result in results if result is not None], findings)
    check_guard(case, flips, findings)
    _check_conversion(case, findings)
    check_torch(case, findings)
    # What only a search can score goes to skl2onnx's converters.
    if case.plan.kind != "search":
        check_onnx(case, findings)


def _check_conversion(case, findings):
    """The conversion check turns a wrong graph into a refusal, which must not hide it."""
    works_in_place = "copy=False" in text_of(case.oracle.model)
    if not works_in_place and any(WITHDRAWAL.search(o) for o in findings.outcomes):
        findings.fault(
            "the conversion check stopped a stock model", "its graph is wrong"
        )


def _flips(case, index, predicted):
    rows, label = case.within[index], case.labels[index]
    is_wrong = ~np.isnan(predicted) & (predicted != label)
    if not case.reach.attacks(case.oracle.classes[label]):
        is_wrong[1:] = False
    return rows[is_wrong]


def _check_scorer(case, flips, what, options, findings):
    scorer = sr.RobustnessScorer(threat=case.threat, **options)
    oracle, scored = case.oracle, case.oracle.scored
    X, y = scored.build(), oracle.classes[case.labels]
    result, warned = findings.call(what, scorer.evaluate, oracle.given, X, y)
    if result is None:
        return None
    if result.exact:
        findings.outcomes.append(f"{what}: exact")
    elif warned:
        findings.outcomes.append(f"{what}: not exact, and warned: {warned[0]}")
    else:
        findings.outcomes.append(f"{what}: not exact")
    proved = np.zeros(len(y), bool) if result.certified is None else result.certified
    if proved.any():
        findings.outcomes.append(f"{what}: proved some rows")
    if not np.array_equal(scored.read(X), scored.cells, equal_nan=True):
        findings.fault("the caller's X was overwritten", f"by {what}")

    for i, rows in enumerate(flips):
        if not len(rows) or not (proved[i] or (result.exact and result.robust[i])):
            continue
        witness, margin = _witness(case, i, rows)
        if witness is None:
            findings.outcomes.append("oracle: dropped its witnesses on a second look")
            continue
        detail = f"row {i} flips at {scored.spell(witness)}, by {-margin:.3g}"
        how = case.reach.how(scored.cells[i], witness)
        claim = "proof" if proved[i] else "exact"
        findings.fault(f"false {claim}, refuted by {how}", detail)
    _check_adversarial_rows(case, result, X, findings)
    return result


def _witness(case, index, rows):
    """Return the worst of `rows` that is exactly inside, and flips when asked alone."""
    oracle, label = case.oracle, case.labels[index]
    row, margins = oracle.scored.cells[index], oracle.margins(rows, label)
    is_inside = partial(case.reach.around(row).is_exactly_within_eps, row)
    worst_first = (i for i in np.nan_to_num(margins).argsort() if is_inside(rows[i]))
    for i in islice(worst_first, MAX_WITNESSES):
        if (alone := oracle.labels(rows[[i]])[0]) != label and not np.isnan(alone):
            return rows[i], margins[i]
    return None, np.nan


def _check_adversarial_rows(case, result, X, findings):
    oracle, scored = case.oracle, case.oracle.scored
    if kind_of(result.X_adv) != kind_of(X):
        kind = f"X_adv is a {kind_of(result.X_adv)} for a {kind_of(X)}"
        findings.fault(kind, f"X is a {type(X).__name__}")
    rows = scored.read(result.X_adv)
    for i, (clean, row) in enumerate(zip(scored.cells, rows, strict=True)):
        detail = f"row {i} became {scored.spell(row)}"
        breaches = case.reach.around(clean).breaches(clean, row[None], SURFACE_SLACK)
        may_change = case.reach.attacks(oracle.classes[case.labels[i]])
        breaches["changes though it is not broken"] = (
            result.robust[i] or not may_change
        ) and not np.array_equal(clean, row, equal_nan=True)
        for rule, is_broken in breaches.items():
            if is_broken:
                findings.fault(f"X_adv {rule}", detail)
    if result.robust.all():
        return
    try:
        # A step may refuse a sparse matrix for what it takes in a dense one.
        is_right = oracle.labels_of(result.X_adv) == oracle.classes[case.labels]
    except Exception as error:
        findings.fault("predict fails on X_adv", repr(error)[:300])
        return
    # One row's fractions may turn a column to floats, and change another row's class.
    is_right &= oracle.labels(rows) == case.labels
    for i in np.flatnonzero(is_right & ~result.robust):
        margin = oracle.margins(rows[[i]], case.labels[i])[0]
        flips_in_a_batch = abs(oracle.labels(rows[[i, i]])[0] - case.labels[i]) > 0
        # Tied votes are no matter of rounding.
        may_tie = not case.plan.has_trees
        if flips_in_a_batch or (may_tie and is_tie(oracle, rows[i], margin)):
            findings.outcomes.append("X_adv: misclassified but for rounding")
        else:
            detail = f"row {i} became {scored.spell(rows[i])}, with margin {margin:.3g}"
            findings.fault("X_adv is not misclassified", detail)
