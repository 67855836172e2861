"""Regressors in onnxruntime against their own predict."""

from contextlib import suppress

import numpy as np
import pytest
from sklearn import ensemble, linear_model
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

from .serving import serve
from .test_trees import GAPPED, Y, around_splits

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore:X does not have valid feature names",
)
FOREST = ensemble.RandomForestRegressor(4, random_state=0)
COUNTS = ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=4)
MODELS = [
    FOREST,
    COUNTS,
    ensemble.VotingRegressor([("a", FOREST), ("b", clone(FOREST))], weights=[1, 3]),
    *(
        make_pipeline(SimpleImputer(), StandardScaler(), last)
        for last in (
            ensemble.GradientBoostingRegressor(n_estimators=4),
            linear_model.Ridge(),
            linear_model.PoissonRegressor(),
            MLPRegressor(hidden_layer_sizes=4, max_iter=3, random_state=0),
        )
    ),
]
with suppress(ImportError):
    from lightgbm import LGBMRegressor

    BAGGED = {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}
    MODELS += [
        LGBMRegressor(n_estimators=4, verbose=-1, n_jobs=1, **settings)
        for settings in (BAGGED, {"objective": "tweedie"})
    ]
with suppress(ImportError):
    from xgboost import XGBRegressor

    MODELS += [
        XGBRegressor(n_estimators=4, n_jobs=1, objective=objective)
        for objective in ("reg:squarederror", "reg:logistic", "count:poisson")
    ]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_on_and_next_to_the_splits(model):
    model, rows = clone(model).fit(GAPPED, Y / 2), np.vstack([around_splits(), GAPPED])
    (got,) = serve(sr.to_onnx(model, rows[:3]), rows)
    tolerance = 1e-6 if "XGB" in repr(model) else 1e-14
    np.testing.assert_allclose(
        got, model.predict(rows)[:, None], rtol=0, atol=tolerance
    )


def test_native_booster():
    lightgbm = pytest.importorskip("lightgbm")
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(GAPPED, Y), 4)
    (got,) = serve(sr.to_onnx(booster, GAPPED[:3]), GAPPED)
    np.testing.assert_array_equal(got[:, 0], booster.predict(GAPPED))
