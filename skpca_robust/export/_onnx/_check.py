"""Hold an export to the model itself, and find the step at which they part."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...convert._outputs import NUMBER, as_transformer
from ...convert._parse import Step, transform
from ...data._matrices import sample_rows
from ...data._rows import Rows
from ._exported import Exported
from ._made_up import UNSEEN, answer, changed, quietly

# In a probability, or as a share of a column's range. It leaves room for float32.
_TOLERANCE = 1e-4
_PROBED_ROWS, _PROBED_ALONE = 32, 8


def check(exported: Exported) -> None:
    """Refuse an export that differs on its sample, missing values or new categories."""
    sample, blocks = exported.sample, exported.blocks()
    n_close = sum(_compare(exported, b, _answers(exported, b), "") for b in blocks)
    few = sample.take(sample_rows(len(sample), _PROBED_ROWS, 0))
    text = [j for j, port in enumerate(exported.inputs) if port.kind == "O"]
    numbers = sorted({*range(few.width)} - {*text})
    # Our own nodes treat every column alike. Another converter's may not.
    count = None if exported.writer.has_stock_nodes else _PROBED_ALONE
    for positions, value in [(numbers, np.nan), (text, np.nan), (text, UNSEEN)]:
        if positions and not (count and _probe(exported, few, positions, value)):
            for i in sample_rows(len(positions), count, 0):
                _probe(exported, few, [positions[i]], value)
    if n_close:
        n_rows = sum(map(len, blocks))
        warnings.warn(
            f"The export differs from the model on {n_close} of {n_rows} rows of X. "
            "They lie on a split of the trees, and rounding in a step before them, such "
            "as a projection, picks the side. That is rare on float64 rows that the model "
            "was not fitted on.",
            stacklevel=4,
        )


def _probe(exported: Exported, few: Rows, positions: list[int], value: Any) -> bool:
    """Compare on rows with `value` in these columns, and say if the model takes them."""
    probe = changed(few, positions, value)
    expected = answer(partial(_answers, exported), probe)
    # With NaN for its probabilities, its label means nothing.
    if not (probe and expected) or np.isnan(expected.get("predict_proba", 0)).any():
        return False
    change = "an unseen category" if value is UNSEEN else "a missing value"
    first, others = few.columns.label(positions[0]), " or others" * (len(positions) > 1)
    with quietly():
        _compare(
            exported, probe, expected, f" with {change} in column {first!r}{others}"
        )
    return True


def _answers(exported: Exported, table: Rows) -> dict[str, np.ndarray]:
    """Return what each output should be, by the method that it stands for."""
    tree = exported.model.parts.tree
    if exported.model.method == "transform":
        return {"transform": _floats(transform([tree], table))}
    if exported.model.method == NUMBER:
        numbers = np.asarray(table.given_to(tree.estimator.predict))
        return {NUMBER: numbers.reshape(len(table), -1)}
    methods = filter(None, ["predict", exported.model.method])
    found = {m: np.asarray(table.given_to(getattr(tree.estimator, m))) for m in methods}
    if found["predict"].size == len(table):
        found["predict"] = found["predict"].ravel()
    return found


def _compare(exported: Exported, table: Rows, expected: Any, change: str) -> int:
    """Refuse a difference, but for one that is a matter of rounding: count those."""
    try:
        got = exported.run(table)
    # onnxruntime's errors have no base class of their own.
    except Exception as error:
        fault = f"onnxruntime fails ({error})"
    else:
        fault, differs = _fault(got, expected)
        if differs.any() and _on_a_split(exported, table)[differs].all():
            return int(differs.sum())
    if fault:
        parts = exported.model.parts
        # A classifier may have a transform too, which is not what was exported.
        last = [parts.last] * (exported.model.method == "transform")
        with quietly():
            step = _first_to_differ([*parts.steps, *last], table)
        place = f"at {step}" if step else f"by the end of {parts.last}"
        raise ValueError(
            f"The export is refused: on rows of X{change}, {fault}. It parts from the "
            f"model {place}. Set copy=True, give centred and scaled float64 rows, "
            "leave out rows on the boundary between classes, or replace the step."
        )
    return 0


def _on_a_split(exported: Exported, table: Rows) -> np.ndarray:
    """Mark the rows for which the rounding of an inexact feature picks a leaf."""
    if exported.model.method == "transform":
        return np.zeros(len(table), bool)
    lower, higher = (other.run(table)[-1] for other in exported.nudged)
    differs = (lower < higher) | (lower > higher)
    return np.asarray(differs.reshape(len(table), -1).any(axis=1))


def _fault(
    got: list[np.ndarray], expected: dict[str, np.ndarray]
) -> tuple[str, np.ndarray]:
    """Say how the outputs differ, if they do, and mark the rows."""
    fault, is_faulty = "", np.zeros(len(got[0]), bool)
    for ours, (method, theirs) in zip(got, expected.items(), strict=True):
        if ours.shape != theirs.shape:
            fault = f"the shape {ours.shape} is not {method}'s, {theirs.shape}"
            return fault, np.zeros_like(is_faulty)
        are_labels = ours.dtype.kind != "f"
        if theirs.dtype == object and not are_labels:  # Decimals give such scores.
            theirs = theirs.astype(np.float64)
        if are_labels:
            differs = ours != theirs
        elif method == "predict_proba":
            differs = ~(abs(ours - theirs) <= _TOLERANCE).all(axis=1)
        else:
            differs = _are_apart(*(v.reshape(len(v), -1) for v in (ours, theirs)))
        if differs.any() and not fault:
            fault = f"{differs.sum()} of {len(ours)} differ from {method}"
            if not are_labels:
                fault += f" by up to {abs(ours - theirs).max():.2g}"
        is_faulty |= differs
    return fault, is_faulty


def _floats(output: Rows) -> np.ndarray:
    return output.numbers().astype("f" if (output.dtypes == "f").all() else "d")


def _are_apart(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    finite = np.ma.masked_invalid(expected)
    spread = finite.max(axis=0) - finite.min(axis=0)
    scale = np.ma.where(spread > 0, spread, abs(finite).max(axis=0)).filled(0)
    # A component that the rows do not reach holds only the rounding of the others.
    largest = abs(finite).max(axis=1, keepdims=True).filled(0)
    rounding = 64 * max(np.finfo(v.dtype).eps for v in (got, expected)) * largest
    allowed = _TOLERANCE * scale + rounding
    return ~np.isclose(got, expected, rtol=0, atol=allowed, equal_nan=True).all(axis=1)


def _first_to_differ(steps: Sequence[Step], table: Rows) -> Step | None:
    """Export each transformer by itself, and try it on its real input."""
    for step in steps:
        if not hasattr(step.estimator, "transform"):
            break
        for part, route in zip(step.parts, step.routes, strict=True):
            positions = step.take(route).positions(table)
            if found := _first_to_differ(part.sequence(), table.select(positions)):
                return found
        output = transform([step], table)
        # A step whose output is text has no export of its own.
        with suppress(Exception):
            got = Exported(as_transformer(step), table).run(table)
            if _fault(got, {"transform": _floats(output)})[0]:
                return step
        table = output
    return None
