"""What becomes of the mutable raw columns, on their way to the features."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..data._rows import Rows
from ._affine import chain
from ._formula_stages import FormulaStages
from ._monotone import MonotonePaths
from ._ops import Factor, Opaque
from ._source import Source
from ._unlisted import Unlisted


@dataclass
class Trace:
    """How the features answer to the mutable raw columns.

    When the movable columns change by `delta`, the features change by ``delta @
    factors[0] @ factors[1] ...``. With `paths`, or with `formulas` if a move reaches one,
    the change of their outputs stands in place of `delta`. Swaps of categories add to that,
    each on its own, unless they are `coupled`.

    Attributes
    ----------
    features, size, error
        The output for the traced rows, and bounds on its terms and its rounding.
    values, columnwise
        For each feature that is an increasing function of one movable column, the index
        of its value, and else -1; and those functions.
    derived, growth
        With `formulas`: the index of a value for each feature that moves; and what bounds
        the features' terms, for a change of 1 in each path.
    categories, markers, centres
        By raw column: what its encoders know; the value that an imputer takes for
        missing, with that imputer (under -1, if an earlier step changed the column);
        and what its first step subtracts.
    fillers
        By raw column, the text that an imputer writes for a missing value. No swap ends on
        it.
    read, unfilled
        The mutable raw columns that the pipeline does more with than drop them; and
        those that it does so with before any imputer has looked for its value.
    tags, coupled
        What is known of each feature; and the swapped raw columns that a formula may read,
        whose swaps then do not just add to the features.
    hidden, forgotten
        The mutable raw columns that a step reads which could not be followed; and those
        of which the classifier may have been fitted on more categories than it lists.
    unlisted
        What the encoders leave open about their categories.
    opaque, mismatched
        The opaque ops that a move reaches; and the steps that did otherwise than their op.
    precisions, widest, dense_width
        The coarsest float type of each step; and the most columns between two steps,
        in any matrix and in a dense one.
    """

    features: Rows = field(init=False)
    factors: tuple[Factor, ...] = ()
    paths: MonotonePaths | None = None
    formulas: FormulaStages | None = None
    derived: np.ndarray = field(init=False)
    growth: Factor = None
    values: np.ndarray = field(init=False)
    columnwise: MonotonePaths = field(init=False)
    tags: np.ndarray = field(init=False)
    size: np.ndarray = field(init=False)
    error: np.ndarray = field(init=False)
    categories: dict[int, list[Any]] = field(default_factory=dict)
    markers: dict[int, tuple[Any, Source | None]] = field(default_factory=dict)
    fillers: dict[int, Any] = field(default_factory=dict)
    centres: dict[int, float] = field(default_factory=dict)
    read: set[int] = field(default_factory=set)
    unfilled: set[int] = field(default_factory=set)
    coupled: set[int] = field(default_factory=set)
    hidden: set[int] = field(default_factory=set)
    forgotten: set[int] = field(default_factory=set)
    unlisted: Unlisted = field(default_factory=Unlisted)
    opaque: list[Opaque] = field(default_factory=list)
    mismatched: list[Source | None] = field(default_factory=list)
    precisions: dict[Any, np.dtype] = field(default_factory=dict)
    widest: int = 1
    dense_width: int = 1

    @cached_property
    def straight(self) -> np.ndarray:
        """The features that the real steps give as an increasing function of a column."""
        return np.flatnonzero((self.values >= 0) & (len(self.columnwise.sides) == 1))

    @cached_property
    def loose(self) -> np.ndarray:
        """The other features that a movable number reaches."""
        if self.formulas:
            moves = self.derived >= 0
        else:
            factors = [abs(factor) for factor in self.factors]
            moves = chain(np.ones((1, factors[0].shape[0])), factors)[0] > 0
        return np.setdiff1d(np.flatnonzero(moves), self.straight)

    def precision(self, key: Any, dtype: np.dtype) -> np.dtype:
        """Return the coarser of `dtype` and what was seen at this place before."""
        self.precisions[key] = min(dtype, self.precisions.get(key, dtype))
        return self.precisions[key]
