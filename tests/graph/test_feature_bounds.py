"""Each feature's interval, against the real steps on a grid of moves."""

from itertools import product

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

import skpca_robust as sr
from skpca_robust.convert._parse import parse
from skpca_robust.convert._steps import convert_steps
from skpca_robust.data._rows import Rows
from skpca_robust.graph._feature_bounds import feature_bounds
from skpca_robust.graph._preprocessing import Preprocessing
from skpca_robust.threat._region import Region

SCALE = np.array([1.0, 300.0])
ROOT = sr.DerivedColumns({"root": "sqrt(x0) * x2", "ratio": "x1 / x2"})
FRONTS = {
    "scaler": [StandardScaler()],
    "quantiles": [SimpleImputer(), QuantileTransformer(n_quantiles=9)],
    "projection": [SimpleImputer(), StandardScaler(), PCA(2)],
    "formulas": [ROOT],
    "filled formulas": [ROOT, SimpleImputer(add_indicator=True), StandardScaler()],
}


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("name", FRONTS)
def test_bounds_are_the_ends_of_what_moves_reach(name, norm):
    X = np.random.default_rng(0).uniform([-1, 0, 1], [4, 5000, 2], (30, 3))
    X[:3, 1] = np.nan
    front = make_pipeline(*FRONTS[name]).fit(X)
    threat = sr.Threat(
        norm, 1.0, mutable=[0, 1], feature_scale=[*SCALE, 1], bounds=None
    )
    table, ops = Rows(X), convert_steps(parse(front).parts)
    steps = Preprocessing(ops, Region.of(threat, table), table, 1.0)
    low, high, may_be_missing = feature_bounds(steps, table, norm, 1.0)

    u = np.array([*product(np.linspace(-1, 1, 41), repeat=2)])
    if norm == "l2":
        u /= np.linalg.norm(u, axis=1, keepdims=True).clip(1)
    moved = X + np.c_[u * SCALE, np.zeros(len(u))][:, None]
    real = front.transform(moved.reshape(-1, 3)).reshape(len(u), len(X), -1)
    np.testing.assert_array_equal(may_be_missing, np.isnan(real).any(axis=0))
    least, most = np.fmin.reduce(real), np.fmax.reduce(real)
    size = np.nanmax(most, axis=0) - np.nanmin(least, axis=0)
    for room in (least - low, high - most):
        np.testing.assert_array_equal(np.isnan(room), np.isnan(least))
        assert np.nanmin(room / size) > -1e-9
        # A root is steep where its domain ends, between two points of the grid.
        assert np.nanmax(room / size) < (0.1 if "formulas" in name else 1e-3)
