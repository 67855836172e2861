"""A fitted pipeline as an ONNX model, checked against the pipeline."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from ...data._extras import import_extra
from ...data._params import check_flag
from ...data._rows import Rows
from ...data._tensors import own_autograd_state

# Loading `to_onnx` registers the converters. Without the extra, calling it says so.
with suppress(ImportError):
    import_module("._registry", __package__)


@own_autograd_state()
def to_onnx(estimator: Any, X: Any, *, zipmap: bool = False) -> Any:
    """Return a fitted pipeline as an ONNX model, from raw columns to labels.

    Imputers, encoders, formulas, trees, thresholds and calibration are included, and the
    graph computes in float64. It needs the ``onnx`` extra. Importing this function also
    registers our transformers, networks and :class:`Pipeline` with skl2onnx.

    Parameters
    ----------
    estimator : fitted classifier, regressor, transformer, pipeline or search
        Or a LightGBM or XGBoost ``Booster``. :doc:`/onnx` lists the steps and the models.
    X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
        Some rows, which give the inputs their names and types. None of their values is
        stored. onnxruntime runs on up to 2,000 of them, and on copies with missing values
        and unseen categories.
    zipmap : bool, default=False
        Whether to give each row's probabilities as a dictionary by label, in float32.

    Returns
    -------
    onnx.ModelProto
        It takes each column of a frame that the model reads, by name and with the shape
        (n, 1), or an array as ``X``. Text is strings, with "nan" for NaN. float32 stays
        float32, and all other numbers are float64. A classifier gives ``label``, and
        ``probabilities`` in the order of ``classes_``, or else the ``scores`` of
        `decision_function`. A regressor or a transformer gives ``variable``.

    Raises
    ------
    ValueError
        If a step cannot be converted; or if a label differs from that of `predict`, or
        a probability by more than 1e-4. The message names the step.

    Warns
    -----
    UserWarning
        If rows of `X` differ only because they lie on a split of the trees, behind a step
        whose last digit cannot be repeated, such as a projection in float32.

    See Also
    --------
    to_torch : A module with gradients, for other people's attacks.

    Examples
    --------
    >>> from onnxruntime import InferenceSession
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from skpca_robust import PCAProjector, make_pipeline, to_onnx
    >>> X, y = load_digits(return_X_y=True)
    >>> pipe = make_pipeline(PCAProjector(32), RidgeClassifier()).fit(X, y)
    >>> session = InferenceSession(to_onnx(pipe, X).SerializeToString())
    >>> session.run(["label"], {"X": X[:2]})[0].tolist()
    [0, 1]
    """
    for name in ("skl2onnx", "onnxruntime"):
        import_extra(name, "onnx")
    from ._check import check
    from ._exported import Exported

    check_flag(zipmap, "zipmap")
    exported = Exported(estimator, Rows.of(X), bool(zipmap))
    check(exported)
    return exported.proto
