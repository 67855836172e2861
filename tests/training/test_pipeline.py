"""Adversarial training must perturb the raw rows, however the pipeline is used."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

from skpca_robust import PCAProjector, Pipeline, RobustMLPClassifier
from tests.oracles import assert_within
from tests.spies import Spy

# Corners of a cube, far enough apart to tell which row a perturbed one came from.
X = np.array([[a, b, c] for a in (0, 0.9) for b in (0.05, 1) for c in (0.2, 0.8)] * 4)
Y = (X[:, 0] > 0.5).astype(int)


def spying(**params):
    settings = {"max_epochs": 3, "validation_size": None, "random_state": 0, **params}
    return RobustMLPClassifier(module=Spy, adversarial=True, **settings)


def pipeline(*before, **params):
    steps = before or [PCAProjector(center=True)]
    return Pipeline(
        [*((f"s{i}", step) for i, step in enumerate(steps)), ("mlp", spying(**params))]
    )


def trained_on(pipe):
    """Map the tensors that the network trained on back to the input, and to their rows."""
    *steps, mlp = (step for _, step in pipe.steps if step != "passthrough")
    moved = np.vstack(mlp.module_.seen).astype(float)
    with warnings.catch_warnings(action="ignore"):
        for step in reversed(steps):
            moved = np.asarray(step.inverse_transform(moved))
    return moved, X[np.abs(moved[:, None] - X).sum(axis=2).argmin(axis=1)]


def assert_attacked_raw_rows(pipe, norm="linf", eps=0.1):
    lengths = assert_within(*trained_on(pipe), norm, eps, slack=1e-4)
    assert len(lengths) >= len(X)
    assert np.median(lengths) > 0.9 * eps


@pytest.mark.parametrize(
    "prepare",
    [
        lambda pipe: pipe,
        clone,
        lambda pipe: pickle.loads(pickle.dumps(pipe)),
        lambda pipe: Pipeline([("drop", Normalizer()), *pipe.steps])[1:],
        lambda pipe: Pipeline([("none", "passthrough"), *pipe.steps]),
        lambda pipe: pipeline(StandardScaler(), PCAProjector()),
        lambda pipe: pipeline(PCAProjector(), MinMaxScaler((-50, 50))),
        lambda pipe: pipeline(
            StandardScaler(), PCAProjector(center=True, reconstruct=True)
        ),
    ],
)
def test_raw_rows_are_perturbed(prepare):
    assert_attacked_raw_rows(prepare(pipeline()).fit(X, Y))


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_other_norms(norm):
    assert_attacked_raw_rows(pipeline(norm=norm, eps=0.15).fit(X, Y), norm, 0.15)


def test_union_takes_the_worst_norm():
    pipe = pipeline(norm=("linf", "l2"), eps=(0.001, 0.15)).fit(X, Y)
    assert_attacked_raw_rows(pipe, "l2", 0.15)


def test_bounds_and_scales_by_name():
    frame = pd.DataFrame(X, columns=list("abc"))
    bounds = {"c": (0.19, 0.81), "a": (0, 1), "b": (0, 1)}
    pipe = pipeline(eps=0.1, bounds=bounds, feature_scale={"a": 0, "b": 0.5}).fit(
        frame, Y
    )
    moved, origin = trained_on(pipe)
    assert np.abs(moved - origin).max(axis=0) == pytest.approx([0, 0.05, 0.1], abs=1e-5)
    assert (moved[:, 2].min(), moved[:, 2].max()) == pytest.approx(
        (0.19, 0.81), abs=1e-5
    )


def test_with_memory_on_a_miss_and_on_a_hit(tmp_path):
    for _ in range(2):
        assert_attacked_raw_rows(pipeline().set_params(memory=str(tmp_path)).fit(X, Y))


@pytest.mark.parametrize(
    "config", [{"transform_output": "pandas"}, {"enable_metadata_routing": True}]
)
@pytest.mark.parametrize("inner", [None, Pipeline, sklearn.pipeline.Pipeline])
def test_under_global_settings_and_nesting(config, inner):
    flat = pipeline(StandardScaler(), PCAProjector())
    pipe = Pipeline([flat.steps[0], ("rest", inner(flat.steps[1:]))]) if inner else flat
    with sklearn.config_context(**config):
        pipe.fit(pd.DataFrame(X, columns=list("abc")), Y)
    assert_attacked_raw_rows(flat)


def test_inside_the_workers_of_a_search():
    def audit(pipe, X, y):
        assert_attacked_raw_rows(pipe)
        return 1.0

    grid = {"s0__center": [False, True]}
    search = GridSearchCV(
        pipeline(), grid, scoring=audit, cv=2, n_jobs=2, error_score="raise"
    )
    assert_array_equal(search.fit(X, Y).cv_results_["mean_test_score"], 1)


def test_the_fast_path_trains_the_same_model_as_attacking_the_raw_rows(digits):
    """With all components kept, a reconstruction changes nothing but the route."""
    X, _, y, _ = digits
    mlp = RobustMLPClassifier(
        (8,), adversarial=True, norm="l2", eps=0.5, max_epochs=2, random_state=0
    )
    direct = clone(mlp).fit(X, y)
    routed = Pipeline([("pca", PCAProjector(reconstruct=True)), ("mlp", mlp)]).fit(X, y)
    assert routed.predict_proba(X) == pytest.approx(direct.predict_proba(X), abs=2e-3)


def test_a_stock_pipeline_attacks_the_raw_rows():
    assert_attacked_raw_rows(sklearn.pipeline.Pipeline(pipeline().steps).fit(X, Y))


def test_a_step_that_is_not_affine_stops_adversarial_training_only():
    pipe = pipeline(Normalizer())
    with pytest.raises(ValueError, match=r"'s0' \(Normalizer\) is not affine"):
        pipe.fit(X, Y)
    assert pipe.set_params(mlp__adversarial=False).fit(X, Y).predict(X).shape == Y.shape


def test_a_step_whose_fit_transform_differs_is_refused():
    class Inconsistent(StandardScaler):
        def fit_transform(self, X, y=None):
            return 2 * super().fit_transform(X)

    with pytest.raises(ValueError, match="fit_transform equals"):
        pipeline(Inconsistent()).fit(X, Y)
