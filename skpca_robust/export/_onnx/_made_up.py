"""Ask a fitted step about made-up rows: skl2onnx shows a converter no real ones."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...data._rows import Rows
from ...graph._source import transform


def zeros(width: int) -> Rows:
    """Return a row that stands for the input of a step."""
    return Rows(np.zeros((1, width)))


@contextmanager
def quietly() -> Iterator[None]:
    """Hide what a step says of rows without names, or with unknown categories."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def image(step: Any, rows: np.ndarray) -> np.ndarray:
    """Return what the step itself makes of these rows."""
    with quietly():
        return transform([step], Rows(rows)).numbers()
