"""What it takes to make a page again: versions, seeds and a fingerprint of the data."""

import hashlib
import json
import platform
import sys
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from ..convert._parse import library_of, parse
from ..data._records import plain
from ..data._rows import Rows

_ALWAYS = ("skpca_robust", "sklearn", "numpy", "scipy", "torch", "veritas")
_NAMES = {"sklearn": "scikit-learn"}


def fingerprint(table: Rows, *columns: np.ndarray) -> str:
    """Return a SHA-256 of the names and the values, whatever container holds them."""
    digest = hashlib.sha256()
    for part in (table, *(Rows(column[:, None]) for column in columns)):
        text = part.text(strict=True)
        numeric = np.delete(range(part.width), text)
        header = [len(part), part.width, part.columns.names, text]
        digest.update(json.dumps(plain(header)).encode())
        for _, block in part.blocks():
            numbers = block.numbers(numeric)
            # Give one spelling to every NaN, and to -0.0 and 0.0.
            numbers = np.where(np.isnan(numbers), np.nan, numbers + 0.0)
            digest.update(numbers.astype("<f8").tobytes())
            digest.update(json.dumps([plain(block.column(j)) for j in text]).encode())
    return digest.hexdigest()


def versions(models: Iterable[Any], table: Rows) -> dict[str, str]:
    """Return those of Python, and of each library that had a part."""
    parts = [
        table.data,
        *(s.estimator for model in models for s in parse(model).walk()),
    ]
    found = {"Python": platform.python_version()}
    for name in (*_ALWAYS, *(library_of(type(part)) for part in parts)):
        if version := getattr(sys.modules.get(name), "__version__", None):
            found[_NAMES.get(name, name)] = str(version)
    return found


def steps_of(model: Any) -> list[str]:
    """Return the classes that a row passes through; their settings may hold rows."""
    return [type(step.estimator).__name__ for step in parse(model).sequence()]


def seeds_of(model: Any) -> list[str]:
    """Return the seed of each step that was given one."""
    seeds = (
        f"{seed} for {type(step.estimator).__name__}"
        for step in parse(model).walk(unfitted=True)
        if isinstance(seed := getattr(step.estimator, "random_state", None), Integral)
    )
    return [*dict.fromkeys(seeds)]
