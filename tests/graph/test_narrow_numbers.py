"""Steps behind columns of few bits, and a filler that is a number."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OrdinalEncoder

import skpca_robust as sr

LEVELS = np.arange(10, 200, dtype=np.uint8)


@pytest.mark.parametrize(
    ("X", "later"),
    [
        (LEVELS[:, None], MinMaxScaler()),
        (pd.DataFrame({"a": pd.array(LEVELS), "b": 1.0}), "passthrough"),
    ],
)
def test_a_logarithm_of_bytes_is_in_half_precision(X, later):
    model = make_pipeline(FunctionTransformer(np.log1p), later, LogisticRegression())
    labels = model.fit(X, LEVELS > 60).predict(X)
    threat = sr.Threat("linf", 2, bounds=(10, 199), mutable=[0], integer=[0])
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, X, labels)
    is_robust = abs(np.arange(190) + 0.5 - labels.argmax()) > 2
    assert result.robust.tolist() == is_robust.tolist()
    assert not result.certified[~is_robust].any()
    assert result.certified.mean() > 0.5


def test_the_default_filler_of_numbers_is_no_word():
    X = pl.DataFrame({"code": [1.0, 2.0, 3.0] * 5})
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    imputer = SimpleImputer(strategy="constant", keep_empty_features=True)
    model = make_pipeline(imputer, encoder, LogisticRegression(C=100))
    guard = sr.GuardedClassifier(model, threat=sr.Threat(categorical=["code"]))
    result = guard.fit(X, [0, 1, 1] * 5).check(X)
    assert result.suspect.all()
    assert result.X_original.dtypes == [pl.Float64]
