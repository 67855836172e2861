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
        extra = 4 * noise * self.is_normalised
        # Far enough for any link to have reached its end, and no further than float32.
        ends = np.nan_to_num(ceilings, nan=np.inf, posinf=np.inf, neginf=-np.inf)
        ends = ends.clip(-1e30, 1e30) if self.number.is_probability else ends
        with np.errstate(over="ignore", invalid="ignore"):
            if self.is_exact:
                margins = way * np.rint(ends / GRID) * GRID
            else:
                margins = way * ends * (1 + np.sign(ends) * share / 16) + self.cutoff
            if self.wrappers:
                values, share = self._calibrated(way, margins, share / 8 + extra)
            else:
                values, share = self.function(margins), share + extra
            values = values * (1 + way * np.sign(values) * share)
        if self.number.is_probability:
            # Small probabilities underflow.
            least = np.finfo(self._dtype).tiny * (share > 0)
            values = (values + way * least).clip(0, 1)
        return way * values

    @property
    def _dtype(self) -> np.dtype:
        return min(self.dtype, self.number.dtype)

    def _calibrated(
        self, way: int, margins: np.ndarray, error: Any
    ) -> tuple[np.ndarray, float]:
        """Return what the calibrators' own code gives, and the share that it may be off."""
        rows = np.c_[margins, way * error * np.ones(len(margins))]
        ends = [way * copy.predict_proba(rows)[:, 1] for copy in self._copies[way]]
        methods = [getattr(step.estimator, "method", None) for step in self.wrappers]
        # The envelope of an isotonic calibrator keeps its ties, to the last digit.
        is_kept = next(filter(None, methods)) == "isotonic"
        share = function_rounding(self._dtype) * (not is_kept)
        return way * np.max(ends, axis=0).astype(np.float64), share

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
    model, wrappers = graph.last.estimator, number.parts.wrappers
    if not any(hasattr(w.estimator, "calibrated_classifiers_") for w in wrappers):
        wrappers = []
    link = Link(number, np.positive, graph.decision.dtype, wrappers=wrappers)
    found, _ = classifier_of(graph.last)
    output = getattr(graph.decision, "output", None)
    if isinstance(found, Trees):
        count = len(found.trees)
        output = output or {
            "logistic": expit,
            "vote": lambda m: (count + m) / 2 / count,
        }.get(found.link)
        # Threads add up a forest's trees in any order.
        is_threaded = hasattr(model, "estimators_") and getattr(model, "n_jobs", None)
        link = replace(
            link,
            dtype=np.dtype(found.dtype),
            is_exact=found.is_exact,
            is_repeatable=is_threaded in (False, None, 1),
        )
        return output and replace(link, function=output)
    if graph.module is not None and not isinstance(found, Scores):
        return _of_module(link, graph, run(graph.steps, sample))
    if not isinstance(found, Scores):
        return None
    if output or not hasattr(model, "predict_proba"):
        return replace(link, function=output or np.positive)
    if found.is_logistic:
        is_normalised = found.method == "predict_joint_log_proba"
        return replace(link, function=expit, is_normalised=is_normalised)
    if getattr(model, "loss", None) == "modified_huber":
        return replace(link, function=_huber)
    # A calibrator reads the decision function, and not the model's own probabilities.
    return link if wrappers else None


def _of_module(link: Link, graph: Graph, features: Rows) -> Link | None:
    """Ask far rows whether a module squashes its output once, twice or not at all."""
    model, number = graph.last.estimator, link.number
    is_bare = isinstance(model, nn.Module) or number.labels is None
    method = number.method if isinstance(model, nn.Module) else None
    method = method or (model.predict if is_bare else model.predict_proba)
    far = probes(np.nan_to_num(features.numbers()))
    dtype = "f" if (features.dtypes == "f").all() else "d"
    tables = features, Rows(like(features.data, far.astype(dtype)))
    answers = np.concatenate(
        [
            np.reshape(table.given_to(method), (len(table), -1))[:, -1]
            for table in tables
        ]
    )
    scores = np.vstack([graph.decision.own_scores(table) for table in tables])
    # With one output, the first score is the net's own threshold.
    cutoff = (
        graph.module.cutoff * (scores[:, 0] == np.float32(graph.module.cutoff)).all()
    )
    margins = np.diff(scores.astype(np.float64))[:, 0] + cutoff
    error = 1e-3 * abs(scores).sum(axis=1) + unit_rounding("f")
    for function in (expit, np.positive):
        low, high = function(margins - error), function(margins + error)
        slack = function_rounding("f") * abs(answers) + np.finfo("f").tiny
        if not ((answers + slack < low) | (answers - slack > high)).any():
            is_shares = function is expit or not number.is_probability
            return (
                replace(link, function=function, cutoff=cutoff) if is_shares else None
            )
    return None
