"""Find the fits that are under way around a classifier's own.

scikit-learn tells an estimator nothing of what holds it, so this reads the call stack.
"""

import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.pipeline import Pipeline

from ..data._stack import frames, library_of
from ._parse import Step, count_changes, parse


class PipelineFit(NamedTuple):
    """A pipeline's `raw` input, what its steps got, and what its last step is `given`."""

    pipeline: Any
    raw: Any
    transformed: Any
    given: Any

    @property
    def token(self) -> tuple[int, int]:
        """What tells it from a pipeline in any other process."""
        return os.getpid(), id(self.pipeline)

    def steps(self, stop: int = -1) -> list[Step]:
        """Return the steps before that one, samplers included."""
        return parse(Pipeline(self.pipeline.steps[:stop])).sequence(samplers=True)

    def holders(self) -> Iterator[tuple[int, Step, list[Any]]]:
        """Yield each step that holds classifiers which need raw rows, and its position."""
        for position, (name, estimator) in enumerate(self.pipeline.steps):
            step = parse(estimator, name, fitted=False)
            parts = (part.estimator for part in step.walk(unfitted=True))
            if held := [*filter(needs_raw_rows, parts)]:
                yield position, step, held


def needs_raw_rows(estimator: Any) -> bool:
    """Whether this is one of our classifiers, set to attack or to augment its rows."""
    return hasattr(type(estimator), "_needs_raw_rows") and estimator._needs_raw_rows


def pipeline_fits(innermost: FrameType | None = None) -> list[PipelineFit]:
    """Return those under way in this thread, or in that frame's, innermost first."""
    fits: list[PipelineFit] = []
    for caller, local in _fitting(innermost):
        if not isinstance(caller, Pipeline):
            continue
        if fits and fits[-1].pipeline is caller:
            fits[-1] = fits[-1]._replace(raw=local["X"])
        else:
            fits.append(PipelineFit(caller, local["X"], local["X"], local.get("Xt")))
    return fits


def feeding_pipeline(classifier: Any) -> tuple[int, int] | None:
    """Return the token of a pipeline that is fitting it, behind steps and in a wrapper.

    The wrapper may clone or pickle it for a worker, and from any thread.
    """
    if token := vars(classifier).get("_fed_by"):
        return token
    for innermost in sys._current_frames().values():
        for fit in reversed(pipeline_fits(innermost)):
            for position, step, held in fit.holders():
                is_wrapped = step.sequence()[-1].estimator is not classifier
                is_held = any(one is classifier for one in held)
                if (
                    is_held
                    and is_wrapped
                    and count_changes(transformers(fit, position))
                ):
                    return fit.token
    return None


def transformers(fit: PipelineFit, stop: int = -1) -> list[Step]:
    """Return the steps before that one which act in `predict` too."""
    return [step for step in fit.steps(stop) if step.role != "sampler"]


def check_ensembles(outermost: Any) -> None:
    """Refuse an ensemble that hands `outermost` other columns than the threat describes."""
    for caller, _ in _fitting(None):
        if isinstance(caller, BaggingClassifier):
            keeps_columns = caller.max_features == (
                1 if isinstance(caller.max_features, float) else caller.n_features_in_
            )
            if caller.bootstrap_features or not keeps_columns:
                raise ValueError(
                    "BaggingClassifier hands each adversarial classifier other columns "
                    "than the threat describes. Use max_features=1.0 and "
                    "bootstrap_features=False."
                )
        elif isinstance(caller, StackingClassifier):
            final = parse(getattr(caller, "final_estimator_", None))
            if any(part.estimator is outermost for part in final.walk()):
                raise ValueError(
                    "As the final_estimator of a StackingClassifier, an adversarial "
                    "classifier would attack other models' scores. Make it one of the "
                    "estimators instead."
                )


def _fitting(innermost: FrameType | None) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each estimator of a known library that is being fitted, with its locals."""
    for frame in frames(innermost):
        is_fit = frame.f_code.co_name in ("fit", "_fit", "fit_transform", "fit_predict")
        if is_fit and library_of(frame) in ("sklearn", "imblearn", "skpca_robust"):
            local = frame.f_locals
            # A pipeline's _fit overwrites its X with each step's output.
            if frame.f_code.co_name != "_fit" or not isinstance(
                local.get("self"), Pipeline
            ):
                yield local.get("self"), local
