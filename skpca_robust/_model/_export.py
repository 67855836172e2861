"""Rebuild a fitted pipeline from stock torch layers."""

import copy
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from torch import nn

from .._steps._affine import Affine, fold
from .._steps._flatten import Step, parts_of
from .._steps._trace import trace
from .._utils._rows import dense
from .._utils._table import Table
from ._classifiers import read_classifier
from ._heads import DenseHead, ModuleHead
from ._pipeline import split

_ENCODERS = OneHotEncoder | OrdinalEncoder | TargetEncoder
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid}


def export(estimator: Any, template: Table | None = None) -> tuple[nn.Sequential, int]:
    """Return float32 layers from raw rows to logits, and the width of those rows.

    A user's module comes wrapped in `Logits`. `template` has the columns of the rows.
    Without it, the estimator must name them.
    """
    device = torch.device("cpu")
    _, steps, last = split(estimator, device)
    zeros = _zeros([*steps, last][0], template)
    for step in steps:
        if any(isinstance(part, _ENCODERS) for part in parts_of(step.estimator)):
            raise _not_affine(step)
    with np.errstate(all="ignore"):
        traced = trace(steps, zeros, np.arange(zeros.width))
    jumps = [imputer for _, imputer in traced.gaps.values()]
    bends = [stage.step for stage in traced.curves.stages] if traced.curves else []
    for step in (bends[-1:] + jumps)[:1]:
        raise _not_affine(step)
    stem, head, _, _ = read_classifier(last, traced.features, device)
    affine = Affine(traced.factors, traced.features.numbers()[0]).then(stem)

    layers: list[nn.Module] = []
    if steps or stem.factors:
        *first, final = fold([dense(factor) for factor in affine.factors])
        layers = [*map(linear_layer, first), linear_layer(final, affine.offset)]
    if isinstance(head, DenseHead):
        for weight, bias in head.layers:
            layers += [_ACTIVATIONS[head.activation](), linear_layer(weight, bias)]
    elif isinstance(head, ModuleHead):
        layers.append(copy.deepcopy(head.module).float())
    return nn.Sequential(*layers).eval(), zeros.width


def linear_layer(weight: Any, bias: Any = None) -> nn.Linear:
    """Return ``x @ weight + bias``, without a draw from the global generator."""
    layer = nn.utils.skip_init(
        nn.Linear, *weight.shape, bias=bias is not None, dtype=torch.float32
    )
    with torch.no_grad():
        layer.weight.copy_(torch.tensor(np.asarray(weight)).T)
        if bias is not None:
            layer.bias.copy_(torch.tensor(np.asarray(bias)))
    return layer


def _not_affine(step: Step) -> ValueError:
    return ValueError(
        f"{step} is not affine on numbers, so no stock torch layer can stand for it. Apply "
        "the steps up to it beforehand, and use the rest of the pipeline, as in pipe[1:]."
    )


def _zeros(first: Step, template: Table | None) -> Table:
    """Return one row of zeros, in a frame if the estimator expects names."""
    if template is not None:
        width, names = template.width, template.columns.names
    elif hasattr(first.estimator, "n_features_in_"):
        width = first.estimator.n_features_in_
        names = list(getattr(first.estimator, "feature_names_in_", ()))
    else:
        raise ValueError(
            f"{first} does not say how many columns it takes. Pass some rows as X."
        )
    if not names:
        return Table(np.zeros((1, width)))
    if find_spec("pandas"):
        from pandas import DataFrame
    else:
        from polars import DataFrame
    return Table(DataFrame({name: [0.0] for name in names}))
