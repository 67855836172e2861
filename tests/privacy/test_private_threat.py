"""Private training against a threat, and the robustness tools on its result."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import skpca_robust as sr
from skpca_robust.training import _private
from tests.privacy.test_private_classifier import autograd_sum

pytest.importorskip("dp_accounting")

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=3000)
# Column 0 tells the class with certainty, by less than eps. Column 1 is robust.
X = np.c_[0.25 * (2 * Y - 1), (2 * Y - 1) + 0.5 * RNG.normal(size=len(Y))]
JOBS = ["clerk", "cook", "none", "missing"]
TABLE = pd.DataFrame(
    {
        "income": 1e3 * RNG.lognormal(size=30),
        "age": RNG.integers(20, 70, size=30),
        "job": pd.Series(RNG.choice(JOBS[:3], size=30), dtype=object),
    }
)


def table_pipeline(norm="l2", eps=1.0):
    threat = sr.Threat(
        norm,
        eps,
        bounds=(0, None),
        feature_scale={"income": 200, "age": 3},
        integer=["age"],
        categorical=["job"],
    )
    impute = SimpleImputer(
        strategy="constant", fill_value="missing", keep_empty_features=True
    )
    encode = OneHotEncoder(categories=[JOBS], sparse_output=False)
    columns = make_column_transformer(
        (FunctionTransformer(np.log1p), ["income"]),
        (sr.make_pipeline(impute, encode), ["job"]),
        remainder="passthrough",
    )
    mlp = sr.DPMLPClassifier(
        (8,), classes=[0, 1], threat=threat, sampling_rate=1, n_steps=1, random_state=0
    )
    return sr.make_pipeline(columns, sr.RandomProjector(4, random_state=0), mlp)


@pytest.fixture
def first_step(monkeypatch):
    """Fit, and return what would release the gradients instead of training."""

    def fit(model, rows):
        seen = []
        monkeypatch.setattr(
            _private, "train_privately", lambda _, step, *rest: seen.append(step)
        )
        model.fit(rows, Y[: len(rows)])
        return replace(seen[0], large=None)

    return fit


NORMS = [("linf", 1.0), ("l2", 1.0), ("l1", 1.0), (("l1", "linf"), (1.5, 1.0))]


@pytest.mark.parametrize(("norm", "eps"), NORMS, ids=str)
def test_the_sum_equals_autograd_on_rows_attacked_one_at_a_time(first_step, norm, eps):
    step = first_step(table_pipeline(norm, eps), TABLE)
    features, labels, attack = step.features, step.labels, step.attack
    alone = torch.cat(
        [attack(row, features[row], labels[row]) for row in torch.arange(30)[:, None]]
    )
    assert (alone != features).any(dim=1).all()
    run = step.sums.run._replace(noise_multiplier=1e-12)
    ours = replace(step, sums=replace(step.sums, run=run))(1)
    expected = autograd_sum(step.network, alone, labels, step.max_norm)
    assert_allclose(step.max_norm * ours, expected, atol=1e-3)


@pytest.mark.parametrize(("norm", "eps"), NORMS, ids=str)
@pytest.mark.parametrize("row", [[1e30, 10**17, "cook"], [0, 0, np.nan]], ids=str)
def test_replacing_the_first_row_changes_no_other_rows_attack(
    first_step, norm, eps, row
):
    other = TABLE.copy()
    other.iloc[0] = row
    attacked = []
    for table in (TABLE, other):
        step = first_step(table_pipeline(norm, eps), table)
        attacked.append(step.attack(torch.arange(30), step.features, step.labels)[1:])
    assert_allclose(*attacked, rtol=1e-6)


def test_what_would_tie_rows_together_is_refused():
    mlp = sr.DPMLPClassifier(classes=[0, 1], threat=sr.Threat(bounds=None))
    with pytest.raises(ValueError, match="probing it near some of the rows"):
        sr.make_pipeline(FunctionTransformer(lambda rows: rows / 2), mlp).fit(X, Y)


def test_a_threat_buys_proved_robustness_at_the_same_noise():
    threat = sr.Threat("linf", 0.4, bounds=None)
    plain, robust = (
        sr.make_pipeline(
            sr.DPPCA(standardize=True, bounds=(-9, 9), random_state=0),
            sr.DPMLPClassifier(
                (16,), classes=[0, 1], threat=given, n_steps=100, random_state=0
            ),
        ).fit(X, Y)
        for given in (None, threat)
    )
    assert robust[-1].noise_multiplier_ == plain[-1].noise_multiplier_
    proved, attacked = (
        sr.RobustnessScorer(threat=threat, certify=c) for c in (True, False)
    )
    rows, labels = X[:200], Y[:200]
    assert attacked(plain, rows, labels) + 0.15 < proved(robust, rows, labels)
    assert proved(robust, rows, labels) <= attacked(robust, rows, labels)
    logits = sr.to_torch(robust)(torch.tensor(rows, dtype=torch.float32)).detach()
    assert_allclose(logits.softmax(dim=1), robust.predict_proba(rows), atol=1e-4)


def test_a_table_pipeline_with_a_threat_is_reported_private():
    pipe = table_pipeline().set_params(dpmlpclassifier__random_state=None)
    report = sr.privacy_report(pipe.fit(TABLE, Y[:30]))
    assert report.is_private
    assert report.epsilon == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda X, y: {"classes": y}, "repeats a label"),
        (
            lambda X, y: {"threat": sr.Threat(eps=0.1, classes=y[y > 0])},
            "repeats a label",
        ),
        (
            lambda X, y: {"threat": sr.Threat(eps=0.1, feature_scale=X.std())},
            "statistic",
        ),
        (
            lambda X, y: {"threat": sr.Threat(bounds=(X.min(), X.max()))},
            "value of one row",
        ),
    ],
)
def test_settings_that_hold_the_rows_are_refused(settings, message):
    X = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    y = (X.a > 0.5).to_numpy(int)
    with pytest.raises(ValueError, match=message):
        sr.DPMLPClassifier((), **{"classes": [0, 1]} | settings(X, y)).fit(X, y)
