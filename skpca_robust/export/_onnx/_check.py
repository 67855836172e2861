"""Hold an export to the model itself, and find the step at which they part."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...convert._original import Parts
from ...convert._outputs import (
    as_transformer,
    has_stock_trees,
    second_method,
    served_parts,
)
from ...convert._parse import Step, transform
from ...data._matrices import sample_rows
from ...data._rows import Rows
from ._classifiers import labels_of
from ._encoders import UNSEEN
from ._exported import Exported
from ._made_up import quietly
from ._stock import has_stock_nodes

# In a probability, or as a share of a column's range. It leaves room for float32.
_TOLERANCE = 1e-4
_PROBED_ROWS, _PROBED_NUMBERS = 8, 32


def check(exported: Exported, estimator: Any, table: Rows) -> None:
    """Refuse an export that differs on `table`, missing values or new categories."""
    parts = served_parts(estimator)
    for _, block in table.blocks():
        _compare(exported, parts, block, _answers(parts, block), "")
    # Our own nodes treat every column alike. Another converter's may not.
    count = None if has_stock_nodes(exported.model) else _PROBED_NUMBERS
    for change, probe in _probes(table, count):
        with quietly():
            try:
                expected = _answers(parts, probe)
            except Exception:
                continue  # The model does not take such rows.
            if np.isnan(expected.get("predict_proba", 0)).any():
                continue  # It takes them, and its label means nothing.
            _refuse_missing_in_trees(parts, probe, change)
            _compare(exported, parts, probe, expected, f" with {change}")


def _refuse_missing_in_trees(parts: Parts, probe: Rows, change: str) -> None:
    """skl2onnx sends NaN right at every node, and few rows reach the deep ones."""
    if (
        has_stock_trees(parts.last)
        and np.isnan(transform(parts.steps, probe).floats).any()
    ):
        raise ValueError(
            f"The export is refused: {parts.last} takes rows with {change}, but skl2onnx's "
            "converter would send them down other branches. Put a SimpleImputer before "
            "it, and refit."
        )


def _probes(table: Rows, count: int | None) -> Iterator[tuple[str, Rows]]:
    few = table.take(sample_rows(len(table), _PROBED_ROWS, 0))
    text, rows = few.text(strict=True), np.arange(len(few))
    for j in sorted({*text, *sample_rows(table.width, count, 0).tolist()}):
        # Integers become floats, which can hold a missing value.
        base = (
            few if few.dtypes[j] in "Ofd" else few.with_numbers([j], few.numbers([j]))
        )
        changes = [("a missing value", np.nan), ("an unseen category", UNSEEN)]
        for change, value in changes[: 1 + (j in text)]:
            values = np.full(len(few), value, object)
            try:
                probe = base.with_categories({j: (rows, values)})
            except (TypeError, ValueError):
                continue  # The column's dtype cannot hold it.
            yield f"{change} in column {table.columns.label(j)!r}", probe


def _answers(parts: Parts, table: Rows) -> dict[str, np.ndarray]:
    """Return what each output should be, by the method that it stands for."""
    model = parts.tree.estimator
    if labels_of(parts) is None:
        return {"transform": _floats(transform([parts.tree], table))}
    methods = filter(None, ["predict", second_method(parts)])
    return {name: np.asarray(table.given_to(getattr(model, name))) for name in methods}


def _compare(
    exported: Exported, parts: Parts, table: Rows, expected: Any, change: str
) -> None:
    try:
        got = exported.run(table)
    # onnxruntime's errors have no base class of their own.
    except Exception as error:
        fault = f"onnxruntime fails ({error})"
    else:
        fault = _fault(got, expected)
    if fault:
        with quietly():
            step = _first_to_differ([*parts.steps, parts.last], table)
        place = f"at {step}" if step else f"by the end of {parts.last}"
        raise ValueError(
            f"The export is refused: on rows of X{change}, {fault}. It parts from the "
            f"model {place}. Set copy=True, give centred and scaled float64 rows, "
            "leave out rows on the boundary between classes, or replace the step."
        )


def _fault(got: list[np.ndarray], expected: dict[str, np.ndarray]) -> str:
    """Say how the outputs differ, if they do."""
    for ours, (method, theirs) in zip(got, expected.items(), strict=True):
        if ours.shape != theirs.shape:
            return f"the shape {ours.shape} is not {method}'s, {theirs.shape}"
        if method == "predict":
            differs = ours != theirs
        elif method == "predict_proba":
            differs = ~(abs(ours - theirs) <= _TOLERANCE).all(axis=1)
        else:
            differs = _are_apart(*(v.reshape(len(v), -1) for v in (ours, theirs)))
        if differs.any():
            fault = f"{differs.sum()} of {len(ours)} differ from {method}"
            if method == "predict":
                return fault
            return f"{fault} by up to {abs(ours - theirs).max():.2g}"
    return ""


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
            if _fault(got, {"transform": _floats(output)}):
                return step
        table = output
    return None
