"""Measure one model: its score, its curve and its privacy."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..attacks._registry import is_default
from ..convert._parse import parse
from ..data._rows import Rows
from ..data._text import printable
from ..evaluation._blocks import Budgets
from ..evaluation._compare import naming
from ..evaluation._curve import scores_at
from ..evaluation._result import RobustnessResult
from ..evaluation._scorer import RobustnessScorer
from ..graph._claim import UnsupportedModelError
from ..mechanisms._step import PrivateStep
from ..privacy._report import PrivacyReport, privacy_report
from ..threat._region import Region
from ..threat._threat import budgets, threat_of

# The shares of the threat's radius on a curve.
SHARES = np.linspace(0, 1, 5)


class Curve(NamedTuple):
    """The score at each of `SHARES`: under attack, and as far as it is `proved`."""

    attacked: np.ndarray
    proved: np.ndarray | None


class Caught(NamedTuple):
    """A warning, and whether this library wrote it."""

    warning: Warning
    is_own: bool


class Findings(NamedTuple):
    """All that is known of a model. `reason` says why it cannot be proved, if so."""

    model: Any
    scorer: RobustnessScorer
    result: RobustnessResult
    reason: str | None
    curve: Curve | None
    privacy: PrivacyReport | None
    warnings: list[Caught]


def examine(
    name: Any,
    model: Any,
    scorer: RobustnessScorer,
    X: Any,
    y: Any,
    weights: Any,
    bar: Any,
) -> Findings:
    """Return them, and move the progress `bar` by two steps."""
    with naming(name), _kept_warnings() as kept:
        bar.set_description(f"{printable(name)}: score")
        is_private = any(
            isinstance(step.estimator, PrivateStep) for step in parse(model).walk()
        )
        privacy = privacy_report(model) if is_private else None
        result, scorer, reason = _proving_if_able(
            lambda own: own.evaluate(model, X, y, weights), scorer
        )
        bar.update()
        bar.set_description(f"{printable(name)}: curve")
        curve, *_ = _proving_if_able(
            lambda own: _curve(model, own, result, X, y, weights), scorer
        )
        bar.update()
    return Findings(model, scorer, result, reason, curve, privacy, [*kept.values()])


def _proving_if_able(
    measure: Callable[[RobustnessScorer], Any], scorer: RobustnessScorer
) -> tuple[Any, RobustnessScorer, str | None]:
    """Return the outcome, the scorer that gave it, and why the first was refused.

    A model that cannot be read is searched, which proves it if every move can be tried.
    """
    attacks = [scorer.attack, *["search"] * is_default(scorer.attack)]
    errors: list[UnsupportedModelError] = []
    for attack, certify in product(attacks, dict.fromkeys([scorer.certify, False])):
        own = replace(scorer, attack=attack, certify=certify)
        try:
            return measure(own), own, str(errors[0]) if errors else None
        except UnsupportedModelError as error:
            errors.append(error)
    raise errors[-1]


def _curve(
    model: Any,
    scorer: RobustnessScorer,
    result: RobustnessResult,
    X: Any,
    y: Any,
    weights: Any,
) -> Curve | None:
    """Score the smaller radii; `result` has the largest. None if no number can move."""
    threat = threat_of(scorer)
    full = budgets(threat.norm, threat.eps)
    if not (any(r for _, r in full) and len(Region.of(threat, Rows.of(X)).movable)):
        return None
    # The threat is checked at its full radius: a smaller one may allow no whole step.
    limits: list[Budgets] = [[(n, share * r) for n, r in full] for share in SHARES[:-1]]
    proved, attacked = scores_at(scorer, threat, limits, model, X, y, weights)
    # An attack holds at all larger radii, and a proof at all smaller ones.
    attacked = np.minimum.accumulate([*attacked, result.attacked_score])
    proved = np.maximum.accumulate([result.score, *proved[::-1]])[::-1]
    return Curve(attacked, proved if scorer.certify else None)


@contextmanager
def _kept_warnings() -> Iterator[dict[str, Caught]]:
    """Keep each warning once, whatever the filters are, and then raise it again."""
    kept: dict[str, Caught] = {}

    def keep(warning: Any, *_: Any) -> None:
        # A warning's own file name is that of any caller whom its `stacklevel` blames.
        _, *frames = traceback.walk_stack(inspect.currentframe())
        modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
        author = next(m for m in modules if m not in ("warnings", "_py_warnings"))
        kept[str(warning)] = Caught(warning, author.startswith("skpca_robust."))

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = keep  # type: ignore[assignment]
            yield kept
    finally:
        for caught in kept.values():
            warnings.warn(caught.warning, stacklevel=2)
