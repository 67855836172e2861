"""Boosters that were trained through their own interface, as scikit-learn's estimators."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator

from ..data._saving import saved_by_name
from ..graph._ops import Opaque
from ..graph._trees import Trees
from . import _catboost, _lightgbm, _xgboost
from ._parse import library_of
from ._registry import regression_trees, trees

_LIBRARIES = {"lightgbm": _lightgbm, "xgboost": _xgboost}


def is_native(model: Any) -> bool:
    """Whether it is LightGBM's or XGBoost's own `Booster`."""
    return library_of(type(model)) in _LIBRARIES and type(model).__name__ == "Booster"


def adapted(model: Any) -> Any:
    """Return a native booster as a fitted estimator, and anything else as it is."""
    if isinstance(model, FrozenEstimator) and is_native(model.estimator):
        model = model.estimator
    if (library_of(type(model)), type(model).__name__) == ("catboost", "CatBoost"):
        return _catboost.as_classifier(model)
    if not is_native(model):
        return model
    n_classes = _LIBRARIES[library_of(type(model))].count_classes(model)
    return BoosterClassifier(model, n_classes) if n_classes else BoosterRegressor(model)


class _Booster(BaseEstimator):
    booster: Any

    def fit(self, X: Any, y: Any) -> Self:
        """Leave the booster as it is."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    @property
    def feature_names_in_(self) -> list[str]:
        """LightGBM's, which does not check them as XGBoost does."""
        return self.booster.feature_name()

    @property
    def library(self) -> Any:
        """The module that knows this booster."""
        return _LIBRARIES[library_of(type(self.booster))]


@saved_by_name
class BoosterClassifier(ClassifierMixin, _Booster):
    """Its labels are the positions of its classes, as in its training."""

    def __init__(self, booster: Any, n_classes: int) -> None:
        self.booster, self.n_classes = booster, n_classes

    @property
    def classes_(self) -> np.ndarray:
        """The labels."""
        return np.arange(self.n_classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return a probability for each class."""
        shares = self.library.outputs(self.booster, X)
        return shares if shares.ndim > 1 else np.c_[1 - shares, shares]

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class."""
        return self.predict_proba(X).argmax(axis=1)


@saved_by_name
class BoosterRegressor(RegressorMixin, _Booster):
    """One whose objective has no classes."""

    def __init__(self, booster: Any) -> None:
        self.booster = booster

    def predict(self, X: Any) -> np.ndarray:
        """Return the booster's own number."""
        return self.library.outputs(self.booster, X)


@trees(BoosterClassifier)
@regression_trees(BoosterRegressor)
def _native(model: _Booster) -> Trees | Opaque:
    return model.library.read_booster(model.booster)
