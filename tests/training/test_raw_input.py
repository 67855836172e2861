"""Training attacks the pipeline's input, whatever holds the classifier, or it refuses."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline as stock
from sklearn.preprocessing import Binarizer, MinMaxScaler, OneHotEncoder, StandardScaler

import skpca_robust as sr
from skpca_robust.training._adversary import Adversary

CUBE = np.random.default_rng(0).random((120, 3))
Y = (CUBE[:, 0] > 0.5).astype(int)
# The classes lie 0.06 apart, and a scaler stretches that to 0.6.
X = 0.45 + 0.08 * Y[:, None] + 0.02 * CUBE
WRAPPERS = {
    "calibration": lambda inner, **k: CalibratedClassifierCV(inner, cv=2, **k),
    "bagging": lambda inner, **k: BaggingClassifier(inner, 2, random_state=0, **k),
    "voting": lambda inner, **k: VotingClassifier([("a", inner), ("b", inner)], **k),
    "one against rest": OneVsRestClassifier,
    "search": lambda inner, **k: GridSearchCV(
        inner, {}, cv=2, error_score="raise", **k
    ),
}


def network(**settings):
    quick = {"adversarial": True, "attack": "fast", "max_epochs": 3, "random_state": 0}
    return sr.RobustMLPClassifier((4,), learning_rate=0.1, **quick | settings)


@pytest.fixture
def attacked(monkeypatch):
    """The raw rows of each adversary that is made, and the steps that it follows."""
    seen, make = [], Adversary.__init__

    def spy(self, threat, upstream, *rest):
        kinds = [type(step.estimator) for step in upstream.steps]
        seen.append((upstream.table.floats, kinds))
        make(self, threat, upstream, *rest)

    monkeypatch.setattr(Adversary, "__init__", spy)
    return seen


def among(rows, table):
    return (rows[:, None] == table).all(axis=2).any(axis=1).all()


@pytest.mark.parametrize(
    "build",
    [
        stock,
        lambda a, b, last: stock(stock(a), stock(b, last)),
        lambda a, b, last: stock(a, sr.make_pipeline(b, last)),
        lambda a, b, last: sr.make_pipeline(a, stock(b, "passthrough", stock(last))),
        lambda a, b, last: stock(a, b, FixedThresholdClassifier(last)),
    ],
)
def test_any_nesting_gives_the_model_that_ours_gives(build):
    steps = MinMaxScaler(), sr.PCAProjector(2), network()
    ours = sr.make_pipeline(*clone(steps)).fit(X, Y)
    assert_array_equal(build(*steps).fit(X, Y).predict_proba(X), ours.predict_proba(X))


def test_the_history_is_about_the_raw_input():
    pipe = stock(MinMaxScaler(), network(max_epochs=15)).fit(X, Y)
    claimed = pipe[-1].history_[pipe[-1].best_epoch_]["valid_robust_accuracy"]
    assert claimed <= 0.6
    assert sr.RobustnessScorer()(pipe, X, Y) <= 0.6


@pytest.mark.skipif(
    "config.getoption('--gpu')", reason="workers would train on the CPU"
)
def test_a_frame_with_text_a_cache_and_a_parallel_search(tmp_path):
    frame = pd.DataFrame({"Income": 1e4 * X[:, 0], "Job": np.array([*"ab"])[Y]})
    threat = sr.Threat(eps=100, bounds=None, categorical=["Job"])
    prepare = make_column_transformer(
        (OneHotEncoder(), ["Job"]), remainder=StandardScaler()
    )
    found = [
        GridSearchCV(
            make(
                prepare, sr.PCAProjector(), network(threat=threat), memory=str(tmp_path)
            ),
            {"pcaprojector__n_components": [1, 2]},
            scoring="neg_log_loss",
            cv=2,
            n_jobs=n_jobs,
            error_score="raise",
        ).fit(frame, Y)
        for make, n_jobs in ((sr.make_pipeline, None), (stock, 2))
    ]
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in found))


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrappers_rows_are_traced_to_the_raw_ones(name, attacked):
    inner = stock(sr.PCAProjector(), network())
    stock(MinMaxScaler(), WRAPPERS[name](inner)).fit(X, Y)
    assert attacked
    for rows, kinds in attacked:
        assert among(rows, X)
        assert kinds == [MinMaxScaler, sr.PCAProjector]


@pytest.mark.parametrize("backend", ["threading", "loky"])
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_worker_that_cannot_see_the_raw_rows_refuses(name, backend):
    wrapper, labels = WRAPPERS[name](network(), n_jobs=2), np.arange(len(X)) % 3
    with joblib.parallel_config(backend):
        with pytest.raises(
            ValueError, match=r"parallel worker.*wrap the whole pipeline"
        ):
            stock(MinMaxScaler(), wrapper).fit(X, labels)
        whole = WRAPPERS[name](stock(MinMaxScaler(), network()), n_jobs=2)
        assert whole.fit(X, labels).predict(X).shape == labels.shape


def test_a_sampler_that_picks_rows_is_followed(attacked):
    pipeline = pytest.importorskip("imblearn.pipeline")
    from imblearn.under_sampling import RandomUnderSampler

    sampler = RandomUnderSampler(random_state=0)
    pipeline.make_pipeline(MinMaxScaler(), sampler, network()).fit(X, Y)
    assert_array_equal(attacked[0][0], X[sampler.sample_indices_])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (stock(Binarizer(threshold=0.5, copy=False), network()), "copy=False"),
        (stock(MinMaxScaler(copy=False), network()), "copy=False"),
        (
            stock(Binarizer(threshold=0.5), CalibratedClassifierCV(network(), cv=2)),
            "different raw rows look alike",
        ),
        (
            stock(
                MinMaxScaler(),
                StackingClassifier([("a", network())], cv=2),
                LogisticRegression(),
            ),
            "must come last",
        ),
    ],
)
def test_raw_rows_that_cannot_be_had_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X.copy(), Y)
