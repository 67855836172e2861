"""Parse a model, fitted or not, into a tree. All else that reads a model asks the tree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

from ..graph._ops import Take
from ..graph._source import Source
from ..graph._source import transform as transform
from ..transformers._schema import SchemaEncoder

_LIBRARIES = "sklearn", "skpca_robust", "lightgbm", "xgboost"
_METHODS = {"predict", "transform", "decision_function", "predict_proba", "__getattr__"}
_CROSS_FITTED = "CatBoostEncoder", "LeaveOneOutEncoder", "NestedCVWrapper"

Role = Literal["leaf", "sampler", "chain", "branches", "frozen", "search", "guard"]


class Route(NamedTuple):
    """The columns that a branch reads, its weight, and the width of its output."""

    keys: Any = slice(None)
    weight: float = 1
    width: int | None = None


@dataclass(frozen=True, eq=False)
class Step(Source):
    """An estimator, under the name by which `set_params` would reach it.

    Rows pass through its `parts`: in turn, or side by side along `routes`.
    """

    role: Role = "leaf"
    parts: Sequence["Step"] = ()
    routes: Sequence[Route] = ()

    @property
    def is_stock(self) -> bool:
        """Whether its class is a known library's, and not a user's subclass."""
        return library_of(type(self.estimator)) in _LIBRARIES

    @property
    def is_patched(self) -> bool:
        """Whether the instance replaces a method that we read."""
        return not _METHODS.isdisjoint(getattr(self.estimator, "__dict__", ()))

    @property
    def has_own_code(self) -> bool:
        """Whether it does, or a user's subclass."""
        return self.is_patched or any(
            library_of(kind) not in (*_LIBRARIES, "imblearn", "skorch")
            and not _METHODS.isdisjoint(vars(kind))
            for kind in type(self.estimator).__mro__
        )

    @property
    def is_cross_fitted(self) -> bool:
        """Whether `fit_transform` gives other rows than `transform` does."""
        kind = type(model := self.estimator)
        if library_of(kind) == "category_encoders":
            return kind.__name__ in _CROSS_FITTED or getattr(model, "randomized", False)
        return kind is TargetEncoder

    def sequence(self, samplers: bool = False) -> list["Step"]:
        """Return the steps that a row passes through in turn; `samplers` act in fit."""
        if self.role in ("leaf", "branches") or (samplers and self.role == "sampler"):
            return [self]
        return [step for part in self.parts for step in part.sequence(samplers)]

    def take(self, route: Route) -> Take:
        """Return the op that picks a branch's columns."""
        return Take() if route.width is None else _take(self.estimator, route.keys)

    @cached_property
    def held(self) -> list[tuple["Step", bool]]:
        """The estimators in it besides its parts, each with whether `fit` made it."""
        seen, found = {id(part.estimator) for part in (self, *self.parts)}, []
        state = getattr(self.estimator, "__dict__", {})
        for key in sorted(state, key=lambda key: key != key.strip("_")):
            for name, inner in _estimators_in(key.strip("_"), state[key]):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    step = parse(inner, joined(self.name, name))
                    found.append((step, key != key.strip("_")))
        return found

    def members(self) -> Iterator[tuple["Step", np.ndarray | None]]:
        """Yield the estimators that `fit` left in it, each with any columns of its own."""
        state = getattr(self.estimator, "__dict__", {})
        learned = [value for key, value in state.items() if key != key.strip("_")]
        # A frozen or prefitted member is a setting too.
        used = {id(inner) for _, inner in _estimators_in("", learned)}
        pairs = (state.get(key, ()) for key in ("estimators_", "estimators_features_"))
        columns = {id(inner): own for inner, own in zip(*pairs, strict=False)}
        for part, _ in self.held:
            if id(part.estimator) in used:
                yield part, columns.get(id(part.estimator))

    def walk(
        self, unfitted: bool = False, _above: Sequence[int] = ()
    ) -> Iterator["Step"]:
        """Yield it and all that it holds; if `unfitted`, what `fit` would fit."""
        if id(self.estimator) in _above or (unfitted and self.role == "frozen"):
            return
        yield self
        held = [step for step, is_learned in self.held if not (unfitted and is_learned)]
        for step in (*self.parts, *held):
            yield from step.walk(unfitted, (*_above, id(self.estimator)))


def parse(estimator: Any, name: str = "", fitted: bool = True) -> Step:
    """Return the tree of a model: as it was `fitted`, if it was, or as it is set."""

    def inner(key: str, part: Any) -> Step:
        return parse(part, joined(name, key), fitted)

    if estimator is None or isinstance(estimator, str):
        return Step(name, estimator, "chain")
    if isinstance(estimator, FrozenEstimator):
        return Step(name, estimator, "frozen", [inner("", estimator.estimator)])
    if fitted and hasattr(estimator, "_checkers"):
        return Step(
            name, estimator, "guard", [inner("estimator", estimator.estimator_)]
        )
    if isinstance(estimator, Pipeline):
        return Step(
            name, estimator, "chain", [inner(*pair) for pair in estimator.steps]
        )
    if fitted and hasattr(estimator, "best_estimator_"):
        return Step(name, estimator, "search", [inner("", estimator.best_estimator_)])
    if isinstance(estimator, ColumnTransformer | FeatureUnion):
        branches = list(_branches(estimator, fitted))
        parts = [inner(key, part) for key, part, _ in branches]
        return Step(name, estimator, "branches", parts, [r for *_, r in branches])
    if fitted and type(estimator) is SchemaEncoder and hasattr(estimator, "ranges_"):
        own = estimator._branches()
        parts = [inner(key, part) for key, part, _ in own]
        routes = [Route(positions, 1, part.width) for _, part, positions in own]
        return Step(name, estimator, "branches", parts, routes)
    is_sampler = hasattr(estimator, "fit_resample") and not hasattr(
        estimator, "transform"
    )
    return Step(name, estimator, "sampler" if is_sampler else "leaf")


def count_changes(steps: Sequence[Step]) -> int:
    """Count the steps, but for those that are set to pass their input on."""
    models = [step.estimator for step in steps]
    return sum(type(m) is not FunctionTransformer or m.func is not None for m in models)


def picks_rows(sampler: Step) -> bool:
    """Whether it only drops or repeats rows, and records which."""
    model = sampler.estimator
    return hasattr(model, "sample_indices_") and not getattr(model, "shrinkage", None)


def _branches(joint: Any, fitted: bool) -> Iterator[tuple[str, Any, Route]]:
    """Yield the branches that have an output, in the order of its columns."""
    weights = joint.transformer_weights or {}
    if isinstance(joint, FeatureUnion):
        for name, part in joint.transformer_list:
            if not (isinstance(part, str) and part == "drop"):
                yield name, part, Route(weight=weights.get(name, 1))
    elif fitted and hasattr(joint, "transformers_"):
        for name, part, keys in joint.transformers_:
            span = joint.output_indices_[name]
            if width := span.stop - span.start:
                yield name, part, Route(keys, weights.get(name, 1), width)
    else:
        for name, part, _ in [
            *joint.transformers,
            ("remainder", joint.remainder, None),
        ]:
            yield name, part, Route()


def _take(joint: Any, keys: Any) -> Take:
    """Resolve `keys` as in fit."""
    names = list(getattr(joint, "feature_names_in_", ()))
    fitted = {name: position for position, name in enumerate(names)}
    if isinstance(keys, slice):
        stop = fitted[keys.stop] + 1 if isinstance(keys.stop, str) else keys.stop
        keys = slice(fitted.get(keys.start, keys.start), stop, keys.step)
    else:
        keys = [keys] if np.isscalar(keys) else list(keys)
        keys = np.array([fitted.get(key, key) for key in keys])
    positions = np.arange(joint.n_features_in_)[keys]
    return Take(positions, [names[p] for p in positions] if names else ())


def _estimators_in(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(type(value), "fit") or hasattr(type(value), "fit_resample"):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        if isinstance(value, tuple) and value and isinstance(value[0], str):
            name = value[0]
        for item in value.values() if isinstance(value, Mapping) else value:
            if not isinstance(item, str | int | float):
                yield from _estimators_in(name, item)


def joined(*names: str) -> str:
    """Return the name of a step inside others, as `set_params` spells it."""
    return "__".join(filter(None, names))


def library_of(kind: type) -> str:
    """Return the name of the package that a class comes from."""
    return kind.__module__.partition(".")[0]
