"""Take a bound on a graph's margin to a bound on the model's own number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit
from torch import nn

from ..data._frames import like
from ..data._rounding import function_rounding, unit_rounding
from ..data._rows import Rows
from ..graph._graph import Graph
from ..graph._ops import run
from ..graph._probing import probes
from ..graph._trees import GRID, Trees
from ._graph import classifier_of
from ._numbers import Number
from ._parse import Step
from ._scores import Scores
from ._thresholds import on_margins

Function = Callable[[np.ndarray], np.ndarray]

# Far enough for a probability to have reached its end, and within float32.
_FAR = 1e30


def _huber(margins: np.ndarray) -> np.ndarray:
    return (margins.clip(-1, 1) + 1) / 2


@dataclass(frozen=True)
class Link:
    """An increasing `function` of ``margin + cutoff``, and then any calibration.

    Attributes
    ----------
    dtype
        What the classifier computes it in.
    is_exact
        Whether the margins lie on the trees' grid, and the function has no rounding.
    is_normalised
        Whether its probabilities round as coarsely as its scores do.
    is_repeatable
        Whether two rows that reach the same leaves get the same last digits.
    wrappers
        Thresholds and calibration, if any of them calibrates.
    """

    number: Number
    function: Function
    dtype: np.dtype
    cutoff: float = 0.0
    is_exact: bool = False
    is_normalised: bool = False
    is_repeatable: bool = True
    wrappers: Sequence[Step] = ()

    def __call__(self, way: int, ceilings: np.ndarray, noise: Any = 0.0) -> np.ndarray:
        """Bound ``way * number`` from above, where `ceilings` bound ``way * margin``.

        `noise` bounds the rounding of the classifier's scores.
        """
        share = function_rounding(self._dtype) * (not self.is_exact)
        extra, is_probability = (
            4 * noise * self.is_normalised,
            self.number.is_probability,
        )
        # The first class's probability falls as the margin rises.
        sign = -1 if is_probability and self.number.is_first else 1
        ends = np.where(np.isnan(ceilings), np.inf, ceilings)
        ends = ends.clip(-_FAR, _FAR) if is_probability else ends
        with np.errstate(over="ignore", invalid="ignore"):
            if self.is_exact:
                margins = way * np.rint(ends / GRID) * GRID
            else:
                margins = way * ends * (1 + np.sign(ends) * share / 16) + self.cutoff
            if self.wrappers:
                rows = np.c_[margins, way * (share / 8 + extra) * np.ones(len(ends))]
                shares = [copy.predict_proba(rows) for copy in self._copies[way]]
                values = np.max(
                    way * sign * np.array(shares, "d")[..., max(sign, 0)], axis=0
                )
                share = function_rounding(self._dtype) * (not self._ends_in_isotonic)
            else:
                values, share = (
                    way * sign * self.function(sign * margins),
                    share + extra,
                )
            values = values * (1 + np.sign(values) * share)
        if not is_probability:
            return values
        # A small probability may underflow, and the first may be 1 less the second.
        values += np.finfo(self._dtype).tiny * (share > 0) + share / 8 * (sign < 0)
        return values.clip(min(way * sign, 0), max(way * sign, 0))

    @property
    def _dtype(self) -> np.dtype:
        return min(self.dtype, self.number.dtype)

    @property
    def _ends_in_isotonic(self) -> bool:
        """Whether the last calibrator has an exact envelope, which keeps its ties."""
        methods = (getattr(step.estimator, "method", None) for step in self.wrappers)
        return next(filter(None, methods)) == "isotonic"

    @cached_property
    def _copies(self) -> dict[int, list[Any]]:
        def shares(margins: np.ndarray) -> np.ndarray:
            return np.c_[self.function(-margins), self.function(margins)]

        kinds = {self.dtype, self._dtype, np.dtype("d")}
        return {
            way: [on_margins(self.wrappers, shares, kind, way > 0) for kind in kinds]
            for way in (-1, 1)
        }


def link_of(graph: Graph, number: Number, sample: Rows) -> Link | None:
    """Return how the number follows from the margin, if that is on the list."""
    model, wrappers, decision = (
        graph.last.estimator,
        number.parts.wrappers,
        graph.decision,
    )
    if not any(hasattr(w.estimator, "calibrated_classifiers_") for w in wrappers):
        wrappers = []
    link = Link(
        number, decision.output or np.positive, decision.dtype, wrappers=wrappers
    )
    if isinstance(trees := graph.layers[0], Trees):
        # Threads add up a forest's trees in any order.
        n_jobs = (
            getattr(model, "n_jobs", None) if hasattr(model, "estimators_") else None
        )
        link = replace(link, dtype=np.dtype(trees.dtype), is_exact=trees.is_exact)
        return replace(link, is_repeatable=n_jobs in (None, 1))
    if decision.is_regressor:
        return link
    if not isinstance(found := classifier_of(number.parts.last)[0], Scores):
        return _of_module(link, graph, run(graph.steps, sample))
    if not hasattr(model, "predict_proba"):
        return link
    if found.is_logistic:
        is_normalised = found.method == "predict_joint_log_proba"
        return replace(link, function=expit, is_normalised=is_normalised)
    if getattr(model, "loss", None) == "modified_huber":
        return replace(link, function=_huber)
    # A calibrator reads the decision function, and not the model's own probabilities.
    return link if wrappers else None


def _of_module(link: Link, graph: Graph, features: Rows) -> Link | None:
    """Ask far rows whether a module's output is squashed once, or is left as it is."""
    model, number = graph.last.estimator, link.number
    method = number.method if isinstance(model, nn.Module) else model.predict_proba
    far = probes(np.nan_to_num(features.numbers()))
    dtype = "f" if (features.dtypes == "f").all() else "d"
    tables = features, Rows(like(features.data, far.astype(dtype)))
    answers = np.vstack(
        [rows.given_to(method).reshape(len(rows), -1) for rows in tables]
    )
    scores = np.vstack([graph.decision.own_scores(rows) for rows in tables])
    # With one output, the first score is the net's own threshold.
    cutoff = graph.module.cutoff
    cutoff *= bool((scores[:, 0] == np.float32(cutoff)).all())
    margins = np.diff(scores.astype(np.float64))[:, 0] + cutoff
    error = 1e-3 * abs(scores).sum(axis=1) + unit_rounding("f")
    slack = function_rounding("f") * abs(answers[:, -1]) + np.finfo("f").tiny
    function: Any = expit if number.is_probability else np.positive
    is_under = answers[:, -1] + slack < function(margins - error)
    is_over = answers[:, -1] - slack > function(margins + error)
    if (is_under | is_over).any():
        return None
    return replace(link, function=function, cutoff=cutoff)
