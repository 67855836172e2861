"""Stock steps may read a null otherwise in a batch that holds nothing else."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import skpca_robust as sr

pl = pytest.importorskip("polars")
X = pl.DataFrame({"job": [None, "a", "b", "a"] * 10, "x": np.linspace(0, 1, 40)})
y = np.array([1, 0, 0, 0] * 10)


@pytest.mark.parametrize("marker", [np.nan, None])
def test_a_row_is_proved_only_if_it_has_the_same_class_alone(marker):
    words = make_pipeline(
        SimpleImputer(missing_values=marker, strategy="constant"),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    prepare = make_column_transformer((words, ["job"]), remainder="passthrough")
    model = make_pipeline(prepare.set_output(transform="pandas"), LogisticRegression())
    scorer = sr.RobustnessScorer(threat=sr.Threat(eps=0.1, mutable=["x"]), certify=True)
    alone, together = model.fit(X, y).predict(X[:1])[0], model.predict(X)[0]
    if marker is None:
        assert alone == together
        assert scorer(model, X, y) == 1
    else:
        assert alone != together
        with pytest.raises(sr.UnsupportedModelError, match="missing text"):
            scorer(model, X, y)


@pytest.mark.parametrize("unknown", ["ignore", "error"])
@pytest.mark.parametrize("marker", [np.nan, None])
def test_one_column_with_gaps_hides_no_other(marker, unknown):
    """With "error", the steps refuse the first column's gap when it comes alone."""
    table = X.with_columns(home=pl.Series(["own", None, "rent", "own"] * 10))

    def words(marker, unknown):
        return make_pipeline(
            SimpleImputer(missing_values=marker, strategy="constant"),
            OneHotEncoder(handle_unknown=unknown, sparse_output=False),
        )

    prepare = make_column_transformer(
        (words(np.nan if unknown == "error" else None, unknown), ["home"]),
        (words(marker, "ignore"), ["job"]),
        remainder="passthrough",
    )
    model = make_pipeline(prepare.set_output(transform="pandas"), LogisticRegression())
    scorer = sr.RobustnessScorer(threat=sr.Threat(eps=0.1, mutable=["x"]), certify=True)
    model.fit(table, y)
    if unknown == "error":
        with pytest.raises(ValueError, match="unknown categories"):
            model.predict(table[1:2])
    if marker is None:
        assert scorer(model, table, y) == 1
    else:
        with pytest.raises(sr.UnsupportedModelError, match="missing text"):
            scorer(model, table, y)
