"""Fit a user's booster with monotone constraints: how each library spells its settings."""

import json
from ast import literal_eval
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils.validation import has_fit_parameter

from ..data._columns import Columns
from ..graph._ops import Opaque
from ..graph._trees import Nodes, Trees
from ..graph._twins import Twins
from . import _ensembles, _lightgbm  # noqa: F401 (they fill the registry)
from ._parse import library_of, parse
from ._registry import converted, listing_of, unlisted_setting
from ._xgboost import trees_of

Settings = dict[str, Any]

_HELD_OUT = 0.1


class Examples(NamedTuple):
    """Rows of a problem with two classes. Their weights may be None."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None


def _is_not(*values: str) -> Callable[[Any], bool]:
    return lambda value: value not in values


class Booster:
    """A user's booster, and how its library spells what we need.

    `voiding` says of some settings which values would void the bound.
    """

    constraints: ClassVar[str] = "monotone_constraints"
    interactions: ClassVar[str] = "interaction_constraints"
    by_feature: ClassVar[tuple[str, ...]] = ()
    stopping: ClassVar[tuple[str, ...]] = ()
    voiding: ClassVar[dict[str, Any]] = {}
    most_categories: ClassVar[float] = np.inf

    def __init__(self, estimator: Any) -> None:
        self.estimator, self.settings = estimator, estimator.get_params(deep=False)

    def check(self) -> None:
        """Refuse any setting that would cost the proof."""
        kind = type(self.estimator)
        for name, voids in self.voiding.items():
            if (value := self.settings.get(name)) is not None and voids(value):
                raise ValueError(
                    f"{kind.__name__} has {name}={value!r}, which would void the bound. "
                    "Leave that setting out."
                )
        listing, step = (
            listing_of("classifier", kind),
            parse(self.estimator, fitted=False),
        )
        if reason := listing and unlisted_setting(step, listing):
            raise ValueError(reason)

    def categorical(self, columns: Columns) -> np.ndarray:
        """Return the features that its own settings call categories."""
        raise NotImplementedError

    def signs(self, columns: Columns) -> np.ndarray:
        """Return its own monotone constraint on each feature."""
        given = _unquoted(self.settings.get(self.constraints))
        if given is None:
            return np.zeros(columns.count, int)
        signs = columns.values(given, self.constraints, default=0)
        if not np.isin(signs, (-1, 0, 1)).all():
            raise ValueError(f"{self.constraints} must be -1, 0 or 1, got {given!r}.")
        return signs.astype(int)

    def held_out(self, n_rows: int) -> float | None:
        """Return how many rows, or what share, it stops early on; None if it does not."""
        stops = any((self.settings.get(name) or 0) > 0 for name in self.stopping)
        return _HELD_OUT if stops else None

    def fit(
        self, twins: Twins, columns: Columns, train: Examples, valid: Examples | None
    ) -> Any:
        """Return a clone, fitted on the twins of these columns."""
        settings = clone(self.estimator).get_params(deep=False)
        # With no metric of its own, it stops on its loss.
        unset = [
            "class_weight",
            "num_class",
            "metric",
            "metrics",
            "eval_metric",
            "scoring",
        ]
        unset += self.stopping * (valid is None)
        if "multi" in str(settings.get("objective")):
            unset.append("objective")
        settings = {name: settings[name] for name in settings.keys() - unset}
        settings[self.constraints] = tuple(twins.signs.tolist())
        for name in self.by_feature:
            if (given := _unquoted(settings.get(name))) is not None:
                values = columns.values(given, name)[twins.features].tolist()
                settings[name] = [int(v) if v.is_integer() else v for v in values]
        if (groups := self._groups(columns)) is not None:
            members = (columns.select(group, self.interactions) for group in groups)
            settings[self.interactions] = [
                np.flatnonzero(np.isin(twins.features, own)).tolist() for own in members
            ]
        return self._fit(settings, twins.is_native, train, valid)

    def scores(self, table: np.ndarray) -> np.ndarray:
        """Return a fitted one's log-odds."""
        raise NotImplementedError

    def trees(self) -> Trees | Opaque:
        """Convert a fitted one."""
        return converted("classifier", parse(self.estimator))

    def set_leaves(self, trees: Trees, values: np.ndarray) -> None:
        """Give the leaves of its `trees` new log-odds, by node."""
        self._set_leaves(trees.trees, np.split(values / trees.scale, trees.roots[1:]))

    def _set_leaves(self, trees: Sequence[Nodes], values: list[np.ndarray]) -> None:
        raise NotImplementedError

    def _groups(self, columns: Columns) -> Iterable[Any] | None:
        return _unquoted(self.settings.get(self.interactions)) or None

    def _fit(
        self,
        settings: Settings,
        is_native: Any,
        train: Examples,
        valid: Examples | None,
    ) -> Any:
        raise NotImplementedError


class _Histograms(Booster):
    constraints, interactions = "monotonic_cst", "interaction_cst"
    most_categories = 255

    def categorical(self, columns: Columns) -> np.ndarray:
        given = self.settings["categorical_features"]
        is_listed = given is not None and not isinstance(given, str)
        return columns.select(given if is_listed else [], "categorical_features")

    def held_out(self, n_rows: int) -> float | None:
        stops = self.settings["early_stopping"]
        stops = n_rows > 10_000 if stops == "auto" else stops
        return self.settings["validation_fraction"] if stops else None

    def scores(self, table: np.ndarray) -> np.ndarray:
        return self.estimator.decision_function(table)

    def _set_leaves(self, trees: Sequence[Nodes], values: list[np.ndarray]) -> None:
        rounds = self.estimator._predictors
        for (own,), tree, new in zip(rounds, trees, values, strict=True):
            own.nodes["value"][tree.left < 0] = new[tree.left < 0]

    def _groups(self, columns: Columns) -> Iterable[Any] | None:
        groups = self.settings[self.interactions]
        if isinstance(groups, str):
            return range(columns.count) if groups == "no_interactions" else None
        return groups

    def _fit(
        self,
        settings: Settings,
        is_native: Any,
        train: Examples,
        valid: Examples | None,
    ) -> Any:
        settings["categorical_features"] = is_native if is_native.any() else None
        # With no fraction, it stops on the training loss.
        if settings["validation_fraction"] is not None:
            settings["early_stopping"] = valid is not None
        # It cannot bin a column that has no value, and will not split a constant one.
        train.X[:, np.isnan(np.fmax.reduce(train.X))] = 0
        held = zip(["X_val", "y_val", "sample_weight_val"], valid or (), strict=False)
        return HistGradientBoostingClassifier(**settings).fit(*train, **dict(held))


class _LightGBM(Booster):
    by_feature = "feature_contri", "max_bin_by_feature"
    stopping = "early_stopping", "early_stopping_round", "early_stopping_rounds"
    voiding: ClassVar = {
        **dict.fromkeys(["linear_tree", "zero_as_missing", "pred_early_stop"], bool),
        "objective": _is_not("binary", "cross_entropy", "multiclass", "multiclassova"),
    }
    _spellings = "categorical_feature", "categorical_column"

    def categorical(self, columns: Columns) -> np.ndarray:
        given = [self.settings.get(name) for name in self._spellings]
        listed: Any = next(
            (value for value in given if value not in (None, "auto")), []
        )
        if isinstance(listed, str) and listed.startswith("name:"):
            listed = listed.removeprefix("name:").split(",")
        return columns.select(_unquoted(listed), "categorical_feature")

    def scores(self, table: np.ndarray) -> np.ndarray:
        booster, n_jobs = self.estimator.booster_, self.settings["n_jobs"]
        n_threads = effective_n_jobs(n_jobs) if n_jobs else 0
        sums = booster.predict(table, raw_score=True, num_threads=n_threads)
        if "rf" in (self.settings["boosting_type"], self.settings.get("boosting")):
            sums /= booster.best_iteration or booster.current_iteration()
        has_slope = self.settings["objective"] != "cross_entropy"
        return sums * self.settings.get("sigmoid", 1) if has_slope else sums

    def _set_leaves(self, trees: Sequence[Nodes], values: list[np.ndarray]) -> None:
        for index, (tree, new) in enumerate(zip(trees, values, strict=True)):
            for leaf, value in enumerate(new[tree.left < 0].tolist()):
                self.estimator.booster_.set_leaf_output(index, leaf, value)

    def _fit(
        self,
        settings: Settings,
        is_native: Any,
        train: Examples,
        valid: Examples | None,
    ) -> Any:
        settings = {name: settings[name] for name in settings.keys() - self._spellings}
        model, held = type(self.estimator)(**settings), Settings()
        if valid and has_fit_parameter(model, "eval_X"):  # From 4.7 on.
            held = {"eval_X": valid.X, "eval_y": valid.y}
        elif valid:
            held = {"eval_set": [valid[:2]]}
        return model.fit(
            *train,
            categorical_feature=np.flatnonzero(is_native).tolist() or "auto",
            eval_sample_weight=valid and [valid.weights],
            **held,
        )


class _XGBoost(Booster):
    by_feature, stopping = ("feature_weights",), ("early_stopping_rounds",)
    voiding: ClassVar = {
        "booster": lambda value: value == "gblinear",
        "missing": lambda value: value == value,
        "objective": _is_not(
            "binary:logistic", "reg:logistic", "multi:softmax", "multi:softprob"
        ),
    }

    def categorical(self, columns: Columns) -> np.ndarray:
        return np.flatnonzero(
            [kind == "c" for kind in self.settings["feature_types"] or ()]
        )

    def scores(self, table: np.ndarray) -> np.ndarray:
        return self.estimator.predict(table, output_margin=True)

    def _set_leaves(self, trees: Sequence[Nodes], values: list[np.ndarray]) -> None:
        booster = self.estimator.get_booster()
        saved = json.loads(booster.save_raw("json"))
        dump, weights = trees_of(saved["learner"]["gradient_booster"])
        # Any rounds past its best are not among the trees.
        for own, weight, tree, new in zip(dump["trees"], weights, trees, values):  # noqa: B905
            cuts = np.where(tree.left < 0, new / weight, own["split_conditions"])
            own["split_conditions"] = cuts.tolist()
        booster.load_model(bytearray(json.dumps(saved), "utf-8"))

    def _fit(
        self,
        settings: Settings,
        is_native: Any,
        train: Examples,
        valid: Examples | None,
    ) -> Any:
        settings["feature_types"] = np.where(is_native, "c", "q").tolist()
        settings["enable_categorical"] = bool(is_native.any())
        if settings[self.interactions]:  # A list would have to name the features.
            settings[self.interactions] = str(settings[self.interactions])
        return type(self.estimator)(**settings).fit(
            *train[:2],
            sample_weight=train.weights,
            eval_set=valid and [valid[:2]],
            sample_weight_eval_set=valid and [valid.weights],
            verbose=False,
        )


_BOOSTERS: Mapping[str, type[Booster]] = {
    "sklearn.HistGradientBoostingClassifier": _Histograms,
    "lightgbm.LGBMClassifier": _LightGBM,
    "xgboost.XGBClassifier": _XGBoost,
}


def booster_of(estimator: Any) -> Booster:
    """Return a booster, fitted or not, in its library's terms."""
    kind = type(estimator)
    if not (found := _BOOSTERS.get(f"{library_of(kind)}.{kind.__name__}")):
        raise ValueError(
            f"estimator is a {kind.__name__}, which cannot be constrained. Pass a "
            "HistGradientBoostingClassifier, an LGBMClassifier or an XGBClassifier."
        )
    return found(estimator)


def _unquoted(setting: Any) -> Any:
    """Read a list that is given as text, as "(1,0,-1)" or "1,0,-1"."""
    return literal_eval(setting) if isinstance(setting, str) else setting
