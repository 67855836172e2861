"""Follow the columns through the tree of steps, and write what each step computes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import reduce
from typing import Any

import numpy as np

from ...convert._parse import Step, parse
from ...convert._schema import Ranges
from ...graph._entry import Encoding, Increasing, Mixing, Scaling, Selection
from ._encoders import encode
from ._functions import FUNCTIONS
from ._gaps import fill_gaps
from ._graph import Column, Columns, Graph, columns_of
from ._made_up import image, quietly, zeros
from ._stock import convert_stock


@contextmanager
def naming(step: Step) -> Iterator[None]:
    """Put the name of the step before the cause of a refusal."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{step} cannot be exported: {error}") from error


def check_code(steps: Sequence[Step]) -> None:
    """Refuse a container or a library's step in which the user has replaced a method."""
    for step in steps:
        if step.has_own_code and (step.is_stock or step.role != "leaf"):
            raise ValueError(
                f"{step} cannot be exported: it has a transform or predict of its own. "
                "Use the class that it comes from."
            )


def convert_steps(g: Graph, steps: Sequence[Step], columns: Columns) -> Columns:
    """Return the columns that come out of these steps."""
    check_code(steps)
    for step in steps:
        if step.role == "branches":
            columns = _branches(g, step, columns)
        else:
            with naming(step):
                columns = _leaf(g, step, columns)
    return columns


def _branches(g: Graph, step: Step, columns: Columns) -> Columns:
    result: list[Column] = []
    for part, positions, route in step.branches(zeros(len(columns))):
        check_code(part.wrappers_with_own_code())
        # A union's branches share their input. Whether one overwrites it turns on the
        # dtype, so the rows of the check may not show it.
        for inner in part.walk() if route.width is None and len(step.parts) > 1 else ():
            if getattr(inner.estimator, "copy", True) is False:
                raise ValueError(
                    f"{inner} cannot be exported: it may overwrite what another branch "
                    "reads. Set copy=True, and refit."
                )
        output = convert_steps(g, part.sequence(), [columns[j] for j in positions])
        if route.weight != 1:
            weighted = g.scale(g.matrix(output), route.weight, len(output))
            output = columns_of(weighted, len(output))
        result += output
    return result


def _leaf(g: Graph, step: Step, columns: Columns) -> Columns:
    model, width = step.estimator, len(columns)
    with quietly():
        reading = step.read(zeros(width))
    match reading:
        case Selection() if hasattr(model, "missing_values"):
            return fill_gaps(g, model, reading, columns)
        case Selection(inputs):
            return [columns[j] for j in inputs]
        case Encoding():
            return encode(g, step, reading, columns)
        case Scaling() | Mixing():
            return _affine(g, step, reading, columns)
        case Increasing(jumps=True):
            # On float32 columns, NumPy rounds a Python threshold to float32.
            given = "f" if all(column.kind == "f" for column in columns) else "d"
            cut = np.array(model.threshold, np.result_type(given, model.threshold))
            is_above = g("Greater", g.matrix(columns), float(cut))
            return columns_of(g.double(is_above), width)
        case Increasing() if isinstance(model, Ranges):
            x = g("Div", g.shift(g.matrix(columns), -model.low), model.high - model.low)
            x = g("Where", g("IsNaN", x), 0.0, x)
            return _clipped(g, columns_of(x, width), (0, 1))
        case Increasing() if getattr(model, "clip", False):
            plain = _leaf(g, parse(copy(model).set_params(clip=False)), columns)
            return _clipped(g, plain, getattr(model, "feature_range", (-1, 1)))
        case Increasing() if getattr(model, "func", None) is np.clip:
            ends = {name.removeprefix("a_"): end for name, end in model.kw_args.items()}
            return _clipped(g, columns, (ends.get("min"), ends.get("max")))
        case Increasing() if function := FUNCTIONS.get(getattr(model, "func", None)):
            return columns_of(function(g, g.matrix(columns), width), width)
    if hasattr(model, "func"):
        raise ValueError(
            f"ONNX has no float64 form of {getattr(model.func, '__name__', model.func)}. "
            f"Apply it beforehand, or use one of {', '.join(f.__name__ for f in FUNCTIONS)}"
            ", with no arguments."
        )
    output = g.double(convert_stock(g, step, columns)[-1])
    return columns_of(output, image(step, np.ones((1, width))).shape[1])


def _affine(
    g: Graph, step: Step, reading: Scaling | Mixing, columns: Columns
) -> Columns:
    """Subtract the centre first, so that a column far from 0 keeps its digits."""
    x, width = g.matrix(columns), len(columns)
    centre = np.zeros(width) + (0 if reading.centre is None else reading.centre)
    at_zero, at_centre = image(step, np.array([0 * centre, centre]))
    if not at_zero.any():
        # It does not centre. A zero must stay one, since a root may follow.
        centre, at_centre = 0 * centre, at_zero
    x = g.shift(x, -centre)
    if isinstance(reading, Scaling):
        x = g.scale(x, reading.gain, width)
    else:
        x = reduce(g.product, reading.factors, x)
    return columns_of(g.shift(x, at_centre), len(at_centre))


def _clipped(g: Graph, columns: Columns, ends: Sequence[Any]) -> Columns:
    x = g.matrix(columns)
    for beyond, end in zip(("Less", "Greater"), ends, strict=True):
        if end is not None:
            # Unlike Clip, this is sure to keep NaN.
            x = g("Where", g(beyond, x, float(end)), float(end), x)
    return columns_of(x, len(columns))
