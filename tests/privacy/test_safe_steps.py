"""What is not on the list is refused, by the report, the budget and the search alike."""

import inspect
from functools import partial

import numpy as np
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    OneHotEncoder,
    StandardScaler,
)

import skpca_robust as sr
from skpca_robust.convert._safe_steps import SAFE_STEPS

pytest.importorskip("dp_accounting")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = np.random.default_rng(0).integers(2, size=(60, 2)).astype(float)
Y = np.arange(60) % 2


def behind(*steps):
    return sr.make_pipeline(*steps, sr.DPPCA(1, data_norm=2))


def assert_refused(model, reason):
    with pytest.raises(ValueError, match=reason):
        sr.set_privacy_budget(model, 1, 1e-6)
    with pytest.raises(ValueError, match=reason):
        sr.DPGridSearch(model, {}, epsilon=1, delta=1e-6).fit(None, None)
    report = sr.privacy_report(model.fit(X, Y))
    assert not report.is_private
    assert any(reason in step.reason for step in report.steps)


def test_an_option_that_a_library_adds_is_safe_at_its_default_alone(monkeypatch):
    def newer(self, norm="l2", *, copy=True, center=False):
        self.norm, self.copy, self.center = norm, copy, center

    monkeypatch.setattr(Normalizer, "__init__", newer)
    assert sr.privacy_report(behind(Normalizer("l1")).fit(X)).is_private
    assert_refused(behind(Normalizer(center=True)), "center is not known to be safe")


def test_an_inverse_function_may_hold_a_fit():
    step = FunctionTransformer(inverse_func=StandardScaler().fit(X).inverse_transform)
    assert_refused(behind(step), "its inverse_func")


def test_a_sparse_step_before_a_join_is_refused_unless_one_between_is_dense():
    flags = MissingIndicator(features="all", sparse=True)
    join = make_column_transformer(("passthrough", [0]))
    assert_refused(behind(flags, join), "sparse_threshold=0")
    model = behind(flags, sr.RandomProjector(2), join)
    assert sr.privacy_report(sr.set_privacy_budget(model, 1, 1e-6).fit(X)).is_private


def test_a_public_encoder_is_still_known_to_be_sparse():
    join = make_column_transformer((FrozenEstimator(OneHotEncoder().fit(X)), [0, 1]))
    report = sr.privacy_report(
        behind(join).fit(X), public="columntransformer__frozenestimator"
    )
    assert "sparse_threshold=0" in report.steps[0].reason


def test_a_selector_by_name_or_dtype_is_safe():
    join = make_column_transformer((Normalizer(), make_column_selector("a")))
    assert sr.set_privacy_budget(behind(join), 1, 1e-6)[-1].epsilon == 1


def test_a_step_whose_method_is_replaced_is_not_listed():
    step = Normalizer()
    step.fit_transform = partial(StandardScaler().fit_transform)
    report = sr.privacy_report(behind(step).fit(X))
    assert "not known" in report.steps[0].reason


def test_a_callback_may_keep_scores_of_the_rows():
    callback = pytest.importorskip("sklearn.callback")
    model = sr.make_pipeline(
        Normalizer(), sr.DPMLPClassifier((), classes=[0, 1], n_steps=2)
    )
    model.set_callbacks(callback.ScoringMonitor(scoring="accuracy"))
    assert_refused(model, "its callbacks")


@pytest.mark.parametrize("key", SAFE_STEPS, ids=str)
def test_each_listed_setting_exists_and_none_of_ours_is_left_out(key):
    is_ours = isinstance(key, str)
    kind = getattr(sr, key.partition(".")[2]) if is_ours else key
    settings = set(inspect.signature(kind).parameters)
    named = {*SAFE_STEPS[key].free, *SAFE_STEPS[key].limited}
    assert named <= settings
    assert not is_ours or settings - named <= {"transform_input"}
