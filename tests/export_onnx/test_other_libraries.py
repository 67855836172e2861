"""The steps of category_encoders and feature-engine, which take a whole table."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skpca_robust import to_onnx

from . import test_tables as tables
from .serving import assert_transforms, serve

ce = pytest.importorskip("category_encoders")
encoding = pytest.importorskip("feature_engine.encoding")
imputation = pytest.importorskip("feature_engine.imputation")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COLUMNS, Y = ["job", "income", "home", "loans"], tables.Y == "bad"
X, NEW = tables.X[COLUMNS], tables.NEW[COLUMNS]
FILL = (
    imputation.CategoricalImputer(variables=["job", "home"]),
    imputation.MeanMedianImputer(),
)


@pytest.mark.parametrize(
    "steps",
    [
        [ce.OneHotEncoder()],
        [ce.OrdinalEncoder(handle_unknown="return_nan")],
        [ce.BinaryEncoder(cols=["loans", "job", "home"], drop_invariant=True)],
        [ce.CountEncoder(min_group_size=20)],
        [ce.WOEEncoder()],
        [ce.TargetEncoder()],
        [ce.CatBoostEncoder()],
        [imputation.AddMissingIndicator(), *FILL, encoding.OneHotEncoder()],
        [*FILL, encoding.RareLabelEncoder(0.2, 1), encoding.OrdinalEncoder()],
        [encoding.MeanEncoder(missing_values="ignore", unseen="encode")],
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
def test_missing_values_and_unseen_categories(steps):
    step = clone(make_pipeline(*steps)).fit(X, Y)
    exported = to_onnx(step, X[:5])
    assert_transforms(exported, step, NEW)
    assert_transforms(
        exported, step, NEW[:3].assign(home=np.array([None, "x", np.nan], object))
    )


@pytest.mark.parametrize(
    ("step", "value", "message"),
    [
        (ce.OrdinalEncoder(handle_unknown="error"), "boat", "unknown_category"),
        (encoding.OneHotEncoder(), None, "missing_value_in_column__home"),
    ],
)
def test_what_the_step_refuses_is_an_error(step, value, message):
    rows = X.dropna()
    exported, rows = to_onnx(step.fit(rows), rows), rows.assign(home=value)
    with pytest.raises(ValueError, match=r"Unexpected categories|NaN"):
        step.transform(rows)
    with pytest.raises(Exception, match=message):
        serve(exported, rows)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (ce.HashingEncoder(max_process=1), "spelling"),
        (imputation.RandomSampleImputer(), "RandomSampleImputer cannot be exported"),
    ],
)
def test_a_step_that_is_no_table_is_refused(step, message):
    with pytest.raises(ValueError, match=message):
        to_onnx(step.fit(X), X)
