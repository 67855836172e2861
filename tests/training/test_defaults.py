"""The classifier with its defaults, on tables as people have them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

RNG = np.random.default_rng(0)
X = RNG.random((200, 3))
Y = (X[:, 0] > 0.5).astype(int)


def table(name):
    return pd.read_csv(Path(os.environ["SKPCA_ROBUST_DATA"]) / "tables" / name)


def auc(model, X, X_test, y, y_test):
    return roc_auc_score(y_test, model.fit(X, y).predict_proba(X_test)[:, 1])


def linear():
    return sr.make_pipeline(StandardScaler(), LogisticRegression())


@pytest.mark.parametrize("n_rows", [150, 500])
def test_a_small_credit_table_scaled_or_not(real_data, n_rows):
    rows = table("credit.csv").dropna()
    numbers, bad = rows.select_dtypes("number"), rows.Status == "bad"
    split = train_test_split(
        numbers, bad, train_size=n_rows, stratify=bad, random_state=6
    )
    for seed in range(2):
        mlp = sr.RobustMLPClassifier(random_state=seed)
        for model in (mlp, sr.make_pipeline(StandardScaler(), mlp)):
            assert auc(model, *split) > auc(linear(), *split) - 0.03


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1e9, 0), (1, 1.7e9)])
def test_the_units_of_the_columns_make_no_difference(unit, offset):
    rows, y = load_breast_cancer(return_X_y=True)
    rows = StandardScaler().fit_transform(rows)
    scores = [
        auc(
            sr.RobustMLPClassifier((32,), max_epochs=150, random_state=0),
            *train_test_split(each, y, random_state=0),
        )
        for each in (rows, rows * unit + offset)
    ]
    assert min(scores) > 0.99


def test_an_untrained_epoch_is_never_kept():
    """The labels are noise, so the validation loss is least at the start."""
    labels = RNG.integers(2, size=len(X))
    for monitor in ("loss", "accuracy"):
        mlp = sr.RobustMLPClassifier((8,), monitor=monitor, patience=1, random_state=0)
        assert mlp.fit(X, labels).best_epoch_ >= 99
        assert mlp.set_params(max_epochs=7).fit(X, labels).best_epoch_ == 6


def test_four_rows_are_learned():
    corners, parity = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]
    assert (
        sr.RobustMLPClassifier(random_state=0)
        .fit(corners, parity)
        .score(corners, parity)
        == 1
    )


@pytest.mark.parametrize(
    "setting",
    [
        {"eps": 0.1},
        {"norm": "linf"},
        {"attack": "pgd"},
        {"attack_steps": 3},
        {"bounds": None},
        {"loss": "trades"},
        {"warmup_epochs": 1},
        {"proof_penalty": 0.1},
    ],
    ids=str,
)
def test_a_setting_of_the_attack_turns_it_on_unless_that_is_refused(setting):
    def fitted(**more):
        mlp = sr.RobustMLPClassifier((4,), max_epochs=2, random_state=0, **more)
        return mlp.fit(X, Y).predict_proba(X)

    assert_array_equal(fitted(**setting), fitted(adversarial=True, **setting))
    assert_array_equal(fitted(), fitted(adversarial=False, **setting))
    assert not np.array_equal(fitted(), fitted(**setting))


def test_a_threat_that_is_switched_off_is_refused():
    with pytest.raises(ValueError, match="contradicts"):
        sr.RobustMLPClassifier(adversarial=False, threat=sr.Threat()).fit(X, Y)


def test_two_short_fits_equal_one_long_one_in_other_units():
    rows = X * [1e4, 1, 50] + [0, 0, 2000]
    threat = sr.Threat(eps=1, bounds=None, feature_scale=[9e3, 0, 1], classes=[1])
    mlp = sr.RobustMLPClassifier((4,), threat=threat, attack="fast", random_state=0)
    long = mlp.set_params(max_epochs=4).fit(rows, Y).predict_proba(rows)
    mlp = sr.RobustMLPClassifier(**mlp.get_params(False) | {"max_epochs": 2})
    mlp.set_params(warm_start=True).fit(rows, Y).fit(rows, Y)
    assert_allclose(mlp.predict_proba(rows), long, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*columns cannot move")
@pytest.mark.parametrize(
    ("norm", "eps", "classes", "projection"),
    [
        ("l2", 0.5, [1], "passthrough"),
        ("l2", 0.5, [1], sr.PCAProjector()),
        ("linf", 0.5, None, "passthrough"),
    ],
)
def test_training_keeps_up_with_dropping_the_columns(
    real_data, norm, eps, classes, projection
):
    rows = table("url.csv").astype(float).sample(2400, random_state=0)
    y, known = rows.pop("is_phishing"), table("url_metadata.csv").set_index("feature")
    threat = sr.Threat(
        norm,
        eps,
        bounds=(rows.min(), rows.max()),
        feature_scale=rows.max() - rows.min(),
        integer=[column for column in rows if known.type[column] == "int"],
        classes=classes,
    )
    fit, test, y_fit, y_test = rows[:2000], rows[2000:], y[:2000], y[2000:]
    still = [column for column in rows if set(rows[column]) <= {0, 1}]
    dropped = linear().fit(fit[still], y_fit).predict(test[still])
    mlp = sr.RobustMLPClassifier(
        (32,),
        threat=threat,
        attack="fast",
        max_epochs=15,
        learning_rate=0.01,
        random_state=0,
    )
    model = sr.make_pipeline(StandardScaler(), projection, mlp).fit(fit, y_fit)
    ours = sr.RobustnessScorer(threat=threat, metric="balanced_accuracy")(
        model, test, y_test
    )
    assert ours > balanced_accuracy_score(y_test, dropped) - 0.03
