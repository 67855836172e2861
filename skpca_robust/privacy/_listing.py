"""Hold a model to the list of safe steps. No row is read, and no fitted value."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sklearn.utils import get_tags

from ..convert._parse import Step, parse
from ..convert._safe_joins import gives_sparse, is_join, joining_fault, parts_of
from ..convert._safe_steps import Kind, listed, settings_fault
from ..mechanisms._step import PrivateStep


class Ruling(NamedTuple):
    """Why a step is not safe, if so, and whether the caller vouches for it anyway."""

    step: Step
    fault: str | None
    is_public: bool

    @property
    def ends_here(self) -> bool:
        """Whether it speaks for all that the step holds, too.

        The caller's word covers no step that was fitted inside a container.
        """
        if self.is_public:
            return not is_container(self.step)
        return bool(self.fault) and self.step.role in ("leaf", "sampler", "guard")


def hold_to_list(
    step: Step, public: Collection[str], *, fitted: bool, is_sparse: bool = False
) -> Iterator[Ruling]:
    """Yield a ruling on a step, and on each in it that the rows pass through.

    `fitted` is as in `parse`, and `is_sparse` says that its input may be sparse.
    """
    model = step.estimator
    if model is None or isinstance(model, str):
        return
    fault = settings_fault(model) or joining_fault(step, is_sparse)
    if is_sparse and not fault and (safe := listed(model)):
        fault = safe.sparse_fault(model)
    # No word covers the cost of a private step.
    is_public = step.name in public and (is_container(step) or not _holds_private(step))
    yield (ruling := Ruling(step, fault, is_public))
    for part in [] if ruling.ends_here else inner_steps(step, fitted):
        yield from hold_to_list(part, public, fitted=fitted, is_sparse=is_sparse)
        if step.role == "chain":
            is_sparse = gives_sparse(part, is_sparse)


def check_private(models: list[Any], public: Collection[str], will_fit: bool) -> None:
    """Refuse a step that is neither on the list nor named in `public`.

    If the caller `will_fit` the models, no word covers a step that is known to learn.
    """
    trees = [parse(model, fitted=False) for model in models]
    names = {step.name for tree in trees for step in tree.walk()}
    if missing := sorted({*public} - names):
        raise ValueError(
            f"public names {missing}, but the steps are {sorted(names - {''})}."
        )
    for tree in trees:
        unfrozen = {id(step.estimator) for step in tree.walk(unfitted=True)}
        for step, fault, is_public in hold_to_list(tree, public, fitted=False):
            if fault and not is_public:
                raise ValueError(
                    f"{step} is not private, so no budget would hold: {fault}. If it is "
                    "not fitted on these rows, and treats each by itself, name it in "
                    "public."
                )
            if kind_of(step) == "private":
                step.estimator._check_private()
            if is_public and will_fit and id(step.estimator) in unfrozen:
                _check_learns_nothing(step, fault)


def as_names(public: Collection[str]) -> list[str]:
    """Return one name, or several, as a list."""
    return [public] if isinstance(public, str) else list(public)


def kind_of(step: Step) -> Kind | None:
    """Return what its class is listed as."""
    return safe.kind if (safe := listed(step.estimator)) else None


def is_container(step: Step) -> bool:
    """Whether it runs other steps in turn or side by side, listed or not."""
    return step.role == "chain" or is_join(step)


def inner_steps(step: Step, fitted: bool) -> list[Step]:
    """Return the steps in it that its fit has fitted, or else that it would fit."""
    if fitted:
        return [
            *parts_of(step),
            *(part for part, is_learned in step.held if is_learned),
        ]
    if kind_of(step) == "wrapper":
        return [part for part, is_learned in step.held if not is_learned]
    return list(parts_of(step))


def _holds_private(step: Step) -> bool:
    """Whether `fit` would fit a private step inside it."""
    inner = (part for part in step.walk(unfitted=True) if part is not step)
    return any(isinstance(part.estimator, PrivateStep) for part in inner)


def _check_learns_nothing(step: Step, fault: str | None) -> None:
    is_known = step.role == "leaf" and step.is_stock and not step.has_own_code
    may_learn = fault or kind_of(step) == "private"
    if is_known and may_learn and get_tags(step.estimator).requires_fit:
        raise ValueError(
            f"public names {step}, but it would be fitted on these rows. Fit it on "
            "public rows, and wrap it in sklearn.frozen.FrozenEstimator."
        )
