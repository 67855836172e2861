"""Refuse a model that could not be private, before a row is read."""

from collections.abc import Collection, Iterator
from typing import Any

from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils import get_tags

from ..convert._parse import Step, parse
from ..graph._entry import UNKNOWN
from ..mechanisms._step import PrivateStep
from ._verdicts import NOT_PRIVATE, judge


def as_names(public: Collection[str]) -> list[str]:
    """Return one name, or several, as a list."""
    return [public] if isinstance(public, str) else list(public)


def check_private(models: list[Any], public: Collection[str], will_fit: bool) -> None:
    """Require each step to be private, to learn nothing, or to be named in `public`.

    If the caller `will_fit` them, no word covers a step that is known to learn.
    """
    steps = [step for model in models for step in _steps(parse(model, fitted=False))]
    inner = {part.name for step in steps for part in step.walk()}
    if missing := sorted({*public} - inner):
        raise ValueError(
            f"public names {missing}, but the steps are {sorted(inner - {''})}."
        )
    for step in steps:
        fault = _fault(step, public)
        if fault and step.name not in public:
            raise ValueError(
                f"{step} is not private, so no budget would hold: {fault}. Replace it, "
                "or name it in public if it is not fitted on these rows, and treats each "
                "by itself."
            )
        if fault and will_fit and _is_known_to_learn(step):
            raise ValueError(
                f"public names {step}, but it would be fitted on these rows. Fit it on "
                "public rows, and wrap it in sklearn.frozen.FrozenEstimator."
            )


def _steps(step: Step) -> Iterator[Step]:
    """Yield a step, and those that its own fit would fit."""
    if step.estimator is None or isinstance(step.estimator, str):
        return
    yield step
    if step.role in ("chain", "branches"):
        for part in step.parts:
            yield from _steps(part)
    elif type(step.estimator) is FixedThresholdClassifier:
        for part, is_learned in step.held:
            yield from () if is_learned else _steps(part)


def _fault(step: Step, public: Collection[str]) -> str | None:
    if step.role == "frozen":
        verdicts = (v for v, *_ in judge(parse(step.estimator, step.name), public))
        return next((v.reason for v in verdicts if v.verdict == NOT_PRIVATE), None)
    if not step.is_stock or step.has_own_code:
        return UNKNOWN
    if isinstance(step.estimator, PrivateStep):
        step.estimator._check_private()
        return None
    if step.role in ("chain", "branches"):
        return None
    return (step.entry.will_store or step.entry.stores)(step.estimator)


def _is_known_to_learn(step: Step) -> bool:
    if step.role != "leaf" or not step.is_stock or step.has_own_code:
        return False
    return get_tags(step.estimator).requires_fit
