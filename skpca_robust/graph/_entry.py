"""What the library knows of one type of step. The tree says where the entries are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ..data._rows import Rows
from ._forest import Forest

# A dense or sparse matrix.
Factor = Any
UNKNOWN = "not known to be private or to ignore the rows"
# One null or one clipped row can decide the dtype in which a step computes on all rows.
PLAIN_COLUMNS = (
    "each column that scikit-learn's steps read was float64 or text, and no pyarrow "
    "dictionary; if not, cast it and refit"
)


@dataclass(frozen=True)
class Reading:
    """What a fitted transformer computes.

    Any `doubt` says why a row's output may depend on more than its values.
    """

    doubt: str | None = field(default=None, kw_only=True)

    def sources(self, width: int) -> np.ndarray:
        """Say how it is undone: the one input that each output gives back, or -1."""
        return np.arange(width)


@dataclass(frozen=True)
class Selection(Reading):
    """Output j copies input ``inputs[j]``; at -1 it says only where gaps are.

    `gap` is a value besides NaN that counts as missing. `filler` is a word that it
    makes up for a gap.
    """

    inputs: np.ndarray
    gap: Any = None
    filler: Any = None

    def sources(self, width: int) -> np.ndarray:
        """Return `inputs`."""
        return self.inputs


@dataclass(frozen=True)
class Scaling(Reading):
    """Each column less `centre` is multiplied by `gain`, and then shifted."""

    gain: Any
    centre: Any = 0.0


@dataclass(frozen=True)
class Mixing(Reading):
    """The row less `centre` is multiplied by each of `factors`, and then shifted."""

    factors: tuple[Factor, ...]
    centre: Any = 0.0

    def sources(self, width: int) -> np.ndarray:
        """Give no input back."""
        return np.full(self.factors[-1].shape[1], -1)


@dataclass(frozen=True)
class Increasing(Reading):
    """Each column goes through a function that never decreases.

    `shift` bounds what is added last, and so may cancel the rest. If it `jumps` at a
    threshold that it rounds as it does its input, only a known precision can be followed.
    """

    shift: Any = 0.0
    jumps: bool = False


@dataclass(frozen=True)
class Binning(Reading):
    """Output j is 1 if input ``inputs[j]`` lies in its bin. Bins stand in order."""

    inputs: np.ndarray

    def sources(self, width: int) -> np.ndarray:
        """Give no input back."""
        return np.full(len(self.inputs), -1)

    @property
    def upper_bins(self) -> np.ndarray:
        """The outputs that have another bin below them."""
        return 1 + np.flatnonzero(np.diff(self.inputs) == 0)

    def at_least(self, bins: np.ndarray) -> Factor:
        """Return the matrix that tells if each of `bins` is reached or passed."""
        counts = np.searchsorted(self.inputs, self.inputs[bins], "right") - bins
        starts = np.r_[0, counts.cumsum()]
        rows = np.arange(starts[-1]) + np.repeat(bins - starts[:-1], counts)
        shape = len(self.inputs), len(bins)
        return sparse.csc_array((np.ones(len(rows)), rows, starts), shape=shape)


@dataclass(frozen=True)
class Encoding(Reading):
    """Output j depends on the category of input ``inputs[j]`` alone."""

    inputs: np.ndarray
    categories: list[np.ndarray]

    def sources(self, width: int) -> np.ndarray:
        """Return `inputs`."""
        return self.inputs


@dataclass(frozen=True)
class Unreadable(Reading):
    """No move can be followed through it, and `cause` says why."""

    cause: str


@dataclass(frozen=True)
class Scores:
    """A classifier's dense layers, with `activation` before all but the first `n_linear`.

    It predicts the largest of what `method` returns. If `is_logistic`, any probabilities
    are their softmax. Where weights stand for a longer sum, the rounding before each
    activation, and in the scores, grows by ``|input| @ terms + constant`` from `slack`.
    """

    layers: Sequence[tuple[np.ndarray, np.ndarray]]
    method: str = "decision_function"
    n_linear: int = 1
    activation: str = "relu"
    slack: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    is_logistic: bool = True


def precision_of_output(given: Rows, output: Rows) -> np.dtype:
    """Return the coarsest float type among the columns of the output."""
    return np.dtype(next((code for code in "ef" if code in output.dtypes), "d"))


def precision_of_either(given: Rows, output: Rows) -> np.dtype:
    """Allow for a step that centres its input before it widens it."""
    is_single = "f" in given.dtypes and np.isin(given.dtypes, [*"?bBhHef"]).all()
    return min(precision_of_output(given, output), np.dtype("f" if is_single else "d"))


@dataclass(frozen=True)
class Entry:
    """All that the library assumes of one type of step.

    Attributes
    ----------
    computes, scores
        From the fitted step and some of its input, to its reading as a transformer, or
        as a classifier; or to None, for settings that are not covered.
    wraps
        From a fitted threshold or calibration, to the classifiers that it holds.
    precision
        From its input and its output, to the float type that it rounds to.
    stores, stores_of_frames, stores_of_sparse
        From the fitted step, to what it keeps of the training rows, or to None; and to
        what more it gives away if they came in a data frame, or in a sparse matrix.
    will_store
        From the step, to what its settings would have it keep; None if `stores` tells.
    assumes_of_frames
        From the fitted step, to what must hold of that frame, where no fit can tell.
    density
        From the fitted step, to the least and the greatest share of its output that is
        stored. With None, the output is sparse only if the input is.
    keeps_index
        From the step, to whether it gives a pandas frame for one, without `set_output`.
    keeps_dtype
        Whether it stores the dtype of its input, which in a list the rows decide.
    is_cross_fitted
        Whether `fit_transform` gives other rows than `transform` does.
    covers_subclasses
        Whether it holds for scikit-learn's subclasses and ours. A user's may do anything.
    """

    computes: Callable[[Any, Rows], Reading | None] = lambda step, given: None
    scores: Callable[[Any], Scores | Forest | Unreadable | None] = lambda step: None
    wraps: Callable[[Any], list[Any]] = lambda step: []
    precision: Callable[[Rows, Rows], np.dtype] = precision_of_output
    stores: Callable[[Any], str | None] = lambda step: UNKNOWN
    stores_of_frames: Callable[[Any], str | None] = lambda step: None
    stores_of_sparse: Callable[[Any], str | None] = lambda step: None
    will_store: Callable[[Any], str | None] | None = None
    assumes_of_frames: Callable[[Any], str | None] = lambda step: None
    density: Callable[[Any], tuple[float, float] | None] = lambda step: None
    keeps_index: Callable[[Any], bool] = lambda step: False
    keeps_dtype: bool = False
    is_cross_fitted: bool = False
    covers_subclasses: bool = False


def nothing(step: Any) -> None:
    """Stand for `stores`, in a step that learns the number of columns alone."""
