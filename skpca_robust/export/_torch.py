"""A fitted pipeline as a plain torch module."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ..convert._original import Parts
from ..data._rows import Rows
from ..data._tensors import own_autograd_state
from ..graph._claim import UnsupportedModelError
from ..graph._decision import spread
from ..graph._graph import Graph
from ..graph._logits import Logits
from ..graph._tracing import trace
from ._layers import export, linear_layer

_SQUASHES = nn.Softmax | nn.LogSoftmax | nn.Sigmoid
# The share of the usual lead between two classes that counts as a tie.
_TIE = 1e-3


@own_autograd_state()
def to_torch(estimator: Any, X: Any = None) -> nn.Module:
    """Return a fitted pipeline as a torch module, from raw rows to logits.

    It is made of stock torch layers, and of the user's own module if the classifier
    has one, so it loads without this package and exports to ONNX. The steps must be
    affine, or formulas, which it computes in float64. It fills missing values as the
    pipeline does; a missing value that the pipeline refuses gives NaN logits.

    Parameters
    ----------
    estimator : fitted classifier, pipeline or search
        With a linear classifier or a network, which may have a moved threshold.
    X : {array-like, data frame} of shape (n_samples, n_features), default=None
        Some rows. The module is refused unless it gives the classes of `predict` on
        them, but for near ties. It holds none of their values, but unless the model is
        private, it may be centred on a round number near them, which keeps float32
        accurate. They are needed if the first step does not record how many columns it
        takes.

    Returns
    -------
    torch.nn.Module
        In eval mode, on the CPU, sharing nothing with `estimator`. It maps float32
        rows to one logit for each class, in the order of ``classes_``.

    See Also
    --------
    RobustnessScorer : Takes a module as the estimator, or an attack on one.
    to_onnx : Exports imputers and encoders too, in float64.

    Examples
    --------
    >>> import torch
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from skpca_robust import PCAProjector, make_pipeline, to_torch
    >>> X, y = load_digits(return_X_y=True)
    >>> pipe = make_pipeline(PCAProjector(32), RidgeClassifier()).fit(X, y)
    >>> to_torch(pipe)(torch.tensor(X[:2], dtype=torch.float32)).argmax(dim=1)
    tensor([0, 1])
    """
    parts, table = Parts.of(estimator), None if X is None else Rows.of(X)
    layers, graph, centre = export(parts, table, fills_missing=True)
    for op in (op for op in graph.opaque if not op.is_exportable):
        raise UnsupportedModelError(op.reason)
    if isinstance(layers[-1], Logits):
        _unwrap(layers, layers[-1], centre)
    for _, block in (
        table.blocks() if table and not isinstance(estimator, nn.Module) else ()
    ):
        _check_against_predict(graph, layers, block)
    return layers.eval()


def _check_against_predict(graph: Graph, layers: nn.Module, table: Rows) -> None:
    values = table.floats.copy()
    values[:, table.text()] = 0
    inputs = torch.tensor(values, dtype=torch.float32)
    scores = layers(inputs.clone())
    is_taken = ~(scores.isnan().any(dim=1) & inputs.isnan().any(dim=1))
    if not is_taken.any():
        return
    table = table.take(np.flatnonzero(is_taken))
    inputs, scores = inputs[is_taken], scores[is_taken]
    # Any two rows differ by a move, which each step must follow as its op does.
    rows = np.arange(len(table))[:64]
    pairs = table.take(np.r_[rows, np.roll(rows, 1)])
    movable = np.delete(np.arange(table.width), table.text())
    # The module takes floats, on which a step may work in place where integers are copied.
    pairs = pairs.with_numbers(movable, pairs.floats[:, movable])
    mismatched = trace(graph.steps, pairs, movable, n_copies=2).mismatched
    decision, predicted = graph.decision, graph.original.predict(table)
    positions = decision.positions(predicted, scores, torch.inf)
    if (
        mismatched
        or positions is None
        or not _differ_only_at_ties(scores, positions, decision.tolerance)
        or _is_noise(layers, inputs, scores, positions)
    ):
        culprit = [*mismatched, graph.last][0]
        raise ValueError(
            f"On the rows of X, float32 layers do not give what {culprit} "
            "gives. Look for a step that works in place, a whitened component with no "
            "variance, a threshold within rounding of 0 or 1, or a large column, such as "
            "a timestamp: centre it."
        )


def _differ_only_at_ties(
    scores: torch.Tensor, positions: torch.Tensor, tolerance: float
) -> bool:
    """Judge each pair of classes by its own rows: a far class would excuse anything."""
    ours = scores.argmax(dim=1)
    pairs = torch.stack([ours, positions], dim=1)[ours != positions].unique(dim=0)
    for first, second in pairs:
        leads = (scores[:, first] - scores[:, second]).abs()
        usual = leads[(positions == first) | (positions == second)].quantile(0.5)
        worst = leads[(ours == first) & (positions == second)].max()
        if not usual or worst > _TIE * usual + min(tolerance, _TIE):
            return False
    return True


def _is_noise(
    layers: nn.Module, rows: torch.Tensor, scores: torch.Tensor, positions: torch.Tensor
) -> bool:
    """Whether the classes differ at ties, and rounding is what made the scores tie."""
    if (scores.argmax(dim=1) == positions).all():
        return False
    nudged = layers(rows.nextafter(2 * rows))
    return bool(((nudged - scores).abs().amax(dim=1) > 10 * spread(scores)).all())


def _unwrap(layers: nn.Sequential, wrapper: Logits, centre: np.ndarray) -> None:
    """Put stock layers in the place of our wrapper around a user's module."""
    rows = torch.tensor(
        centre + np.linspace(-1, 1, 4 * len(centre)).reshape(4, -1)
    ).float()
    wrapper.float()
    try:
        expected = layers(rows)
    except RuntimeError as error:
        raise UnsupportedModelError(
            f"The classifier's {type(wrapper.module).__name__} does not run in float32 "
            f"({error}). Take any cast to float64 out of its forward."
        ) from error
    module = wrapper.module
    if isinstance(module, nn.Sequential) and isinstance(module[-1], _SQUASHES):
        module = module[:-1]
    layers[-1] = module
    output = layers(rows)
    if isinstance(output, torch.Tensor) and output.numel() == len(rows):
        if output.ndim == 1:
            layers.append(nn.Unflatten(0, (-1, 1)))
        layers.append(linear_layer(np.array([[0.0, 1.0]]), [wrapper.cutoff, 0.0]))
        output = layers(rows)
    if wrapper.shift:
        layers.append(linear_layer(np.eye(2), [0.0, -wrapper.shift]))
        output = layers(rows)
    if getattr(output, "shape", None) != expected.shape or not torch.allclose(
        output.softmax(dim=1), expected.softmax(dim=1), equal_nan=True
    ):
        raise ValueError(
            f"The classifier's {type(wrapper.module).__name__} does not return plain "
            "logits, and stock layers cannot undo that. Have its forward return them, or "
            "make its softmax the last layer of a torch.nn.Sequential."
        )
