"""Our estimators through skl2onnx's own functions, which stay as they are for others."""

import numpy as np
import pytest
import skl2onnx
from sklearn import pipeline
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skpca_robust as sr
from skpca_robust import to_onnx
from tests.convert.examples import UNITS, X, Y

from . import test_tables as tables
from .serving import assert_agrees, network, serve

ROWS = (X / UNITS).to_numpy()


def test_each_public_projector_and_network_is_registered():
    kinds = [getattr(sr, name) for name in sr.__all__]
    estimators = [
        k for k in kinds if isinstance(k, type) and issubclass(k, BaseEstimator)
    ]
    ours = [k for k in estimators if hasattr(k, "transform") or "MLP" in k.__name__]
    assert len(ours) >= 7
    assert all(map(skl2onnx.get_model_alias, ours))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "head", [network(), LogisticRegression()], ids=["ours", "stock"]
)
def test_between_stock_steps(head, dtype):
    steps = StandardScaler(), sr.PCAProjector(3), StandardScaler(), head
    model = pipeline.make_pipeline(*steps).fit(ROWS, Y)
    exported = skl2onnx.to_onnx(model, ROWS.astype(dtype), options={"zipmap": False})
    assert_agrees(exported, model, ROWS, 1e-5)


def test_our_pipeline_on_a_frame_with_the_option_set_anywhere():
    model = sr.make_pipeline(tables.prepare(), sr.PCAProjector(6), network())
    model.fit(tables.X, tables.Y)
    rows, off = tables.NEW.dropna(), {"zipmap": False}
    for options in (off, {id(model[-1]): off}, {sr.RobustMLPClassifier: off}):
        assert_agrees(skl2onnx.to_onnx(model, rows, options=options), model, tables.NEW)
    assert set(serve(skl2onnx.to_onnx(model, rows), rows)[1][0]) == {"bad", "good"}
    assert_agrees(
        skl2onnx.to_onnx(model, rows, options=off, target_opset=14), model, rows
    )
    with pytest.raises(ValueError, match="Use 14 or more"):
        skl2onnx.to_onnx(model, rows, target_opset=12)


def test_other_peoples_models_convert_as_before():
    model = pipeline.make_pipeline(FunctionTransformer(np.log1p), LogisticRegression())
    assert_agrees(to_onnx(model.fit(ROWS, Y), ROWS), model, ROWS)
    with pytest.raises(RuntimeError, match="FunctionTransformer is not supported"):
        skl2onnx.to_onnx(model, ROWS)
