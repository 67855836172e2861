"""Groups reach every private step of a model, or the report refuses the claim."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import Normalizer
from sklearn.random_projection import GaussianRandomProjection

import skpca_robust as sr
from tests.privacy.test_groups import IDS, N_PEOPLE, TEXT, X, Y

pytest.importorskip("dp_accounting")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def pca():
    return sr.DPPCA(data_norm=2)


def mlp(**params):
    return sr.DPMLPClassifier(
        (), classes=[0, 1], n_steps=3, sampling_rate=0.5, **params
    )


def search(model):
    grid = {"dppca__center": [False, True]}
    return sr.DPGridSearch(model, grid, epsilon=8, delta=1e-6)


def refusal(model):
    report = sr.privacy_report(model)
    assert (report.is_private, report.unit) == (False, "group")
    assert report.epsilon == report.epsilon_add_remove == np.inf
    (reason,) = (step.reason for step in report.steps if step.verdict == "not private")
    return reason


def columns():
    return make_column_transformer((pca(), [0, 1]), (Normalizer(), [2]), n_jobs=2)


MODELS = {
    "chain": sr.make_pipeline(Normalizer(), pca(), "passthrough", mlp()),
    "nested": sr.make_pipeline(sr.make_pipeline(pca()), make_pipeline(pca(), mlp())),
    "columns": sr.make_pipeline(columns(), mlp()),
    "union": sr.make_pipeline(make_union(pca(), Normalizer(), pca(), n_jobs=2), mlp()),
    "threshold": sr.make_pipeline(pca(), FixedThresholdClassifier(mlp())),
    "threat": sr.make_pipeline(
        columns().set_params(normalizer="drop"), mlp(threat=sr.Threat(bounds=None))
    ),
    "search": search(make_pipeline(pca(), FixedThresholdClassifier(mlp()))),
    "search in a pipeline": sr.make_pipeline(
        pca(), search(make_pipeline(pca(), mlp()))
    ),
}


@pytest.mark.parametrize("is_routing", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_one_argument_reaches_every_private_step(name, is_routing):
    with config_context(enable_metadata_routing=is_routing):
        saved = pickle.dumps(clone(MODELS[name]).fit(X, Y, groups=TEXT))
    report = sr.privacy_report(pickle.loads(saved))
    assert (report.is_private, report.unit) == (True, "group")
    assert repr(report).splitlines()[0].endswith("one group, with all its rows.")
    assert b"patient" not in saved


def test_a_budget_is_shared_as_for_rows():
    pipe = sr.set_privacy_budget(sr.make_pipeline(pca(), mlp()), 2, 1e-5)
    of_groups, of_rows = (sr.privacy_report(pipe.fit(X, Y, g)) for g in (IDS, None))
    assert (of_groups.unit, of_rows.unit) == ("group", "row")
    assert 1.99 < of_groups.epsilon == of_rows.epsilon <= 2


def test_fit_transform_takes_them_too():
    front = sr.make_pipeline(Normalizer(), pca())
    assert front.fit_transform(X, groups=IDS).shape == X.shape
    assert front[-1].n_samples_ == N_PEOPLE
    assert not hasattr(sr.make_pipeline(pca(), mlp()), "fit_transform")


def test_a_stock_pipeline_takes_them_by_name_or_by_routing():
    named = make_pipeline(pca(), mlp())
    named.fit(X, Y, dppca__groups=IDS, dpmlpclassifier__groups=TEXT)
    with config_context(enable_metadata_routing=True):
        routed = clone(named).fit(X, Y, groups=IDS)
    for report in map(sr.privacy_report, (named, routed)):
        assert (report.is_private, report.unit) == (True, "group")


def test_groups_for_some_steps_or_unlike_ones_void_the_claim():
    pipe = make_pipeline(pca(), mlp())
    for name in pipe.named_steps:
        assert "without the groups" in refusal(
            pipe.fit(X, Y, **{f"{name}__groups": IDS})
        )
    # As many people, and as many rows for each.
    pipe.fit(X, Y, dppca__groups=IDS, dpmlpclassifier__groups=IDS[::-1])
    assert "groups differ" in refusal(pickle.loads(pickle.dumps(pipe)))


def test_a_step_that_was_fitted_apart_voids_the_claim():
    frozen = sr.make_pipeline(FrozenEstimator(pca().fit(X)), mlp())
    assert "without the groups" in refusal(frozen.fit(X, Y, IDS))
    assert sr.privacy_report(frozen, public=["frozenestimator"]).is_private
    best = search(make_pipeline(pca(), mlp())).fit(X, Y, IDS).best_estimator_
    assert sr.privacy_report(best).unit == "group"
    best[-1].fit(best[0].transform(X), Y, IDS[::-1])
    assert "another fit" in refusal(best)


def test_two_fits_on_the_same_groups_cannot_be_linked():
    pipe = sr.make_pipeline(pca(), mlp())
    tokens = [[s._spent["grouping"] for s in pipe.fit(X, Y, IDS)] for _ in range(2)]
    assert tokens[0][0] == tokens[0][1] != tokens[1][0] == tokens[1][1]


def test_a_projection_whose_size_counts_the_rows_voids_the_claim():
    wide = np.tile(X, 30)
    pipe = sr.make_pipeline(GaussianRandomProjection(eps=0.99), mlp())
    assert sr.privacy_report(pipe.fit(np.tile(wide, 2), Y)).is_private
    assert "number of rows" in refusal(pipe.fit(np.tile(wide, 2), Y, IDS))
    sized = sr.make_pipeline(sr.RandomProjector(), GaussianRandomProjection(2), mlp())
    assert sr.privacy_report(sized.fit(wide, Y, IDS)).is_private


def test_groups_that_would_go_unheeded_are_refused():
    with pytest.raises(ValueError, match="fits no private step"):
        sr.make_pipeline(sr.PCAProjector(), LogisticRegression()).fit(X, Y, IDS)
    with config_context(enable_metadata_routing=True):
        pipe = sr.make_pipeline(pca().set_fit_request(groups=False), mlp())
        for model in (pipe, search(pipe)):
            with pytest.raises(ValueError, match="set not to take groups"):
                model.fit(X, Y, groups=IDS)


def test_other_parameters_and_other_takers_of_groups_still_work():
    pipe = sr.make_pipeline(pca(), LogisticRegression())
    pipe.fit(X, Y, IDS, logisticregression__sample_weight=1e-9 + Y)
    assert (pipe[0].n_samples_, pipe.predict(X).min()) == (N_PEOPLE, 1)
    with config_context(enable_metadata_routing=True):
        select = RFECV(LogisticRegression(), cv=GroupKFold(2))
        assert sr.make_pipeline(select).fit(X, Y, groups=IDS)[0].support_[0]
        fits = cross_validate(
            pipe, X, Y, cv=GroupKFold(2), params={"groups": IDS}, return_estimator=True
        )
    assert sum(fit[0].n_samples_ for fit in fits["estimator"]) == N_PEOPLE
