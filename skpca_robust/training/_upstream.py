"""What precedes the classifier: the raw rows, and the steps they went through."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from ..convert._callers import PipelineFit, check_ensembles, pipeline_fits, transformers
from ..convert._parse import Step, count_changes, picks_rows, transform
from ..data._frames import is_frame
from ..data._matrices import Matrix
from ..data._rows import Rows
from ..threat._fields import as_list

_N_CHECKED_ROWS = 64
_WRAP = (
    "Wrap the whole pipeline instead, as in Wrapper(make_pipeline(..., classifier))."
)


class Upstream(NamedTuple):
    """The raw rows behind a classifier's input, and the fitted steps between the two."""

    table: Rows
    steps: list[Step]

    @classmethod
    def of(cls, classifier: Any, X: Any, rows: Matrix) -> Self:
        """Follow `X`, which `fit` has checked as `rows`, out through each pipeline."""
        fits = pipeline_fits()
        check_ensembles(classifier)
        if vars(classifier).pop("_fed_by", None) not in [
            None,
            *(f.token for f in fits),
        ]:
            raise ValueError(
                "A wrapper behind the pipeline's steps fits this classifier in a parallel "
                "worker, which cannot see the raw rows. Set the wrapper's n_jobs=None. Or "
                f"w{_WRAP[1:]}"
            )
        table, outermost = Rows(X if is_frame(X) else rows), None
        steps: list[Step] = []
        for fit in filter(_feeds_a_classifier, fits):
            chosen = _resampled(fit, len(raw := Rows.of(fit.raw)))
            if fit.given is not None and fit.given is not X:
                chosen = chosen[_matches(table, fit, raw.take(chosen), classifier)]
            is_all = np.array_equal(chosen, np.arange(len(raw)))
            table = raw if is_all else raw.take(chosen)
            X, outermost = fit.raw if is_all else None, fit
            steps = transformers(fit) + steps
        if outermost:
            _check_intact(outermost, steps)
            if len(table) != rows.shape[0] or not _reproduces(steps, table, rows):
                raise ValueError(
                    "The steps before the classifier gave other data during fit than their "
                    "transform gives now, so adversarial training cannot follow them. Use "
                    "steps whose fit_transform equals fit followed by transform."
                )
        return cls(table, steps)


def _feeds_a_classifier(fit: PipelineFit) -> bool:
    """Whether its last step holds one, behind steps that change the rows."""
    is_fed = False
    for position, step, _ in fit.holders():
        if not count_changes(transformers(fit, position)):
            continue
        if position < len(fit.pipeline.steps) - 1:
            raise ValueError(
                f"{step} holds an adversarial classifier, which must come last to attack "
                "the raw rows. Put the steps before it into a pipeline with it."
            )
        is_fed = True
    # With two, the one being fitted may be in the first step.
    return is_fed and (fit.given is not None or len([*fit.holders()]) == 1)


def _resampled(fit: PipelineFit, n_rows: int) -> np.ndarray:
    """Return the raw rows that the pipeline's samplers passed on."""
    chosen = np.arange(n_rows)
    for step in fit.steps():
        if step.role != "sampler":
            continue
        if not picks_rows(step):
            raise ValueError(
                f"{step} makes rows up, which have no raw form to attack. Put it first and "
                "the rest in a pipeline of their own, as in make_pipeline(sampler, "
                "make_pipeline(..., classifier)), or set class_weight='balanced' instead."
            )
        chosen = chosen[step.estimator.sample_indices_]
    return chosen


def _matches(table: Rows, fit: PipelineFit, raw: Rows, classifier: Any) -> np.ndarray:
    """Find the rows that a wrapper has handed on, among those that it was given."""
    given = Rows.of(fit.given)
    if given.width != table.width:
        raise _lost(fit, "other columns than it is given")
    text = given.text(strict=True)
    wanted, keys = list(table.keys(text)), list(given.keys(text))
    if wanted == keys:
        return np.arange(len(keys))
    places = {key: place for place, key in enumerate(keys)}
    if not places.keys() >= set(wanted):
        raise _lost(fit, "other rows than it is given")
    if len(places) < len(keys):
        if mutable := as_list(classifier._threat().mutable):
            raw = raw.select(raw.columns.select(mutable, "mutable"))
        origins = np.array([*raw.keys(raw.text(strict=True))])
        if (origins != origins[[places[key] for key in keys]]).any():
            raise _lost(
                fit, "some of its rows, and different raw rows look alike there"
            )
    return np.array([places[key] for key in wanted])


def _lost(fit: PipelineFit, what: str) -> ValueError:
    name, wrapper = fit.pipeline.steps[-1]
    return ValueError(
        f"Step {name!r} ({type(wrapper).__name__}) hands its adversarial classifier {what}"
        f", so the raw ones cannot be found. {_WRAP}"
    )


def _check_intact(fit: PipelineFit, steps: list[Step]) -> None:
    for step in _first_to_read(steps) if fit.raw is fit.transformed else ():
        if getattr(step.estimator, "copy", True) is False:
            raise ValueError(
                f"{step} has copy=False, and may have overwritten the raw rows that are to "
                "be attacked. Set copy=True, or use skpca_robust.Pipeline, which copies."
            )


def _first_to_read(steps: list[Step]) -> Iterator[Step]:
    """Yield the steps that may be handed the pipeline's input itself."""
    for step in steps:
        for part in step.parts:
            yield from _first_to_read(part.sequence())
        yield step
        if count_changes([step]):
            return


def _reproduces(steps: list[Step], table: Rows, received: Matrix) -> bool:
    # Such a step gives other rows by design; moves are added to what it gave.
    if any(part.is_cross_fitted for step in steps for part in step.walk()):
        return True
    rows = np.linspace(0, len(table) - 1, _N_CHECKED_ROWS).astype(int)
    expected = transform(steps, table.take(rows)).floats
    given = Rows(received).take(rows).floats
    if given.shape != expected.shape:
        return False
    # A randomised PCA's fit_transform is near its transform, and no more. Its null
    # components are all rounding, so a few columns may differ.
    slack = 0.25 * np.abs(expected).max(axis=0)
    differs = (np.abs(given - expected) > slack).any(axis=0)
    return not differs.any() or bool(
        np.abs(given - expected).max() <= 1e-3 * np.abs(expected).max()
    )
