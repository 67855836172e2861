"""A torch module, bare or inside a classifier, as the last part of a graph."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import logit
from skorch import (
    NeuralNet,
    NeuralNetBinaryClassifier,
    NeuralNetClassifier,
    NeuralNetRegressor,
)
from skorch.dataset import Dataset
from torch import nn
from torch.utils.data import DataLoader

from ..data._rounding import unit_rounding
from ..data._rows import Rows
from ..graph._convolution import Convolution
from ..graph._graph import Graph
from ..graph._links import LINKS
from ..graph._logits import Logits, private_copy
from ..graph._ops import Linear, Op, Opaque, walk
from ..graph._probing import probes
from ._modules import convert_module
from ._registry import classifier, regressor
from ._scores import Module
from ._thresholds import NEVER

_SKORCH = """module criterion optimizer lr max_epochs batch_size iterator_train
    iterator_valid dataset train_split callbacks predict_nonlinearity warm_start verbose
    device use_caching torch_load_kwargs"""


@classifier(NeuralNetClassifier, f"{_SKORCH} classes", guides_attacks=True)
@classifier(NeuralNetBinaryClassifier, f"{_SKORCH} threshold", guides_attacks=True)
@regressor(NeuralNetRegressor, _SKORCH, guides_attacks=True)
def _skorch(net: Any) -> Module:
    # It predicts the position of the largest output, whatever its classes_.
    return Module(net.module_)


def with_module(graph: Graph, found: Module, sample: Rows, is_wrapped: bool) -> Graph:
    """Complete a graph with a module, which takes features such as `sample`."""
    model, module = graph.last.estimator, private_copy(found.module).cpu()
    # A wrapper asks for probabilities, so the net's own threshold plays no part.
    has_threshold = isinstance(model, NeuralNet) and not is_wrapped
    threshold = getattr(model, "threshold", 0.5) if has_threshold else 0.5
    network = Logits(module, threshold).eval()

    def own_scores(features: Rows) -> np.ndarray:
        logits = network(torch.tensor(features.numbers()))
        return logits.numpy(force=True) + np.eye(1, logits.shape[1], 1) * network.shift

    sample.refuse_text()
    rows = torch.tensor(np.nan_to_num(sample.numbers()))
    try:
        n_outputs = network(rows.clone()).shape[1]
    except RuntimeError as error:
        raise ValueError(
            f"{graph.last} fails on flat rows of {sample.width} features ({error}). If it "
            "takes images, put a torch.nn.Unflatten before it in a torch.nn.Sequential."
        ) from error
    takes_logits = isinstance(getattr(model, "criterion_", None), nn.BCEWithLogitsLoss)
    if graph.decision.is_regressor and network.has_one_output(rows.clone()):
        link = LINKS["logistic" if network.ends_in_squash(rows.clone()) else "identity"]
        graph = replace(graph, decision=replace(graph.decision, output=link.output))
    elif graph.decision.is_regressor and isinstance(model, NeuralNet):
        raise ValueError(
            f"{graph.last} predicts several numbers for a row. Pass a regressor of one."
        )
    else:
        plain = replace(graph.decision, is_regressor=False, output=None)
        graph = replace(graph, decision=plain)
        if n_outputs == 2 and found.labels is None and not takes_logits:
            network.notice_probability(torch.tensor(probes(rows.numpy())))
    marks, tolerance = [], 0.0
    if isinstance(model, NeuralNet):
        is_plain = _only_runs_its_module(model) and not takes_logits
        if not graph.decision.is_regressor:
            slope, is_plain = _set_cutoff(model, network, rows, threshold, is_wrapped)
            # skorch compares probabilities, and may take the softmax of a softmax.
            tolerance = 2 * n_outputs * unit_rounding("f") / slope
        reason = (
            f"{graph.last} has a setting that changes the rows or the outputs on their way "
            "through the module. Leave predict_nonlinearity and its loading alone."
        )
        if not is_plain:
            is_same = _only_runs_its_module(model)
            marks.append(Opaque(reason, has_gradient=True, is_exportable=is_same))

    labels = np.arange(n_outputs) if found.labels is None else found.labels
    ops = _ops(network, rows, f"{graph.last}")
    tolerance *= not isinstance(ops[0], Opaque)
    if _may_round_to_tf32(found.module, ops):
        reason = (
            f"{graph.last} is on a GPU, where torch's settings let it round to TF32, which "
            "no proof allows for. Move it to the CPU, or turn TF32 off wherever it serves."
        )
        marks.append(Opaque.inexact(reason))
    decision = replace(
        graph.decision, labels=labels, tolerance=tolerance, own_scores=own_scores
    )
    return replace(graph, classifier=[*ops, *marks], decision=decision, module=network)


def _ops(network: Logits, rows: torch.Tensor, name: str) -> list[Op]:
    """Return ops for the network's logits, or one that is opaque."""
    dtype = next((p.dtype for p in network.module.parameters()), rows.dtype)
    found = convert_module(network.module, rows.to(dtype))
    if network.is_probability:
        found = "gives a probability that is no sigmoid"
    if isinstance(found, str):
        reason = (
            f"{name} {found}. A proof needs dense layers, convolutions, pooling, ReLU, "
            "batch normalisation and skip connections alone."
        )
        return [Opaque(reason, has_gradient=True)]
    ops, n_outputs = found
    if n_outputs == 1:
        ops.append(Linear((np.eye(2)[1:],), offset=np.array([0, -network.cutoff])))
    return ops


def _may_round_to_tf32(module: nn.Module, ops: list[Op]) -> bool:
    """Whether a GPU may keep 11 bits of its factors, as convolutions do by default."""
    weights = *module.parameters(), *module.buffers()
    if not any(weight.is_cuda and weight.dtype == torch.float32 for weight in weights):
        return False
    backends: Any = torch.backends
    # Once the settings of torch 2.9 are used, the older ones cannot be read.
    if hasattr(backends, "fp32_precision"):
        settings = backends.cuda.matmul, backends.cudnn.conv
        multiplies, convolves = (each.fp32_precision == "tf32" for each in settings)
    else:
        multiplies, convolves = (
            backends.cuda.matmul.allow_tf32,
            backends.cudnn.allow_tf32,
        )
    factors = (op.factors[0] for op in walk(ops) if isinstance(op, Linear))
    return multiplies or (
        convolves and any(isinstance(f, Convolution) for f in factors)
    )


def _set_cutoff(
    net: Any, network: Logits, rows: torch.Tensor, threshold: float, is_wrapped: bool
) -> tuple[float, bool]:
    """Return the slope of a skorch net's output at its threshold, and if that is sure."""
    slope, is_plain = threshold * (1 - threshold), _only_runs_its_module(net)
    if (n_sigmoids := _count_sigmoids(net, network, rows)) == 1:
        return slope, is_plain
    # The threshold is then not on the sigmoid of the logit.
    inner = network.cutoff
    if n_sigmoids == 0:
        network.cutoff = threshold
    elif 0 < inner < 1:
        network.cutoff, slope = float(logit(inner)), slope * inner * (1 - inner)
    elif inner:
        network.cutoff = NEVER if inner > 0 else -NEVER
    return slope, is_plain and not is_wrapped and (n_sigmoids == 0 or 0 < inner < 1)


def _count_sigmoids(net: Any, network: Logits, rows: torch.Tensor) -> int:
    """Count those between a skorch net's one logit and its threshold; 1 if unsure."""
    adds_one = isinstance(getattr(net, "criterion_", None), nn.BCEWithLogitsLoss)
    has_one_logit = adds_one or isinstance(net, NeuralNetBinaryClassifier)
    if (
        not has_one_logit
        or network.is_probability
        or callable(net.predict_nonlinearity)
    ):
        return 1
    adds_one &= net.predict_nonlinearity == "auto"
    return adds_one + network.ends_in_squash(rows.clone())


def _only_runs_its_module(net: Any) -> bool:
    """Whether no setting of a skorch net can change the rows or the outputs."""
    loading = {*net.get_params_for("dataset"), *net.get_params_for("iterator_valid")}
    return (
        net.predict_nonlinearity in ("auto", None)
        and (net.dataset, net.iterator_valid) == (Dataset, DataLoader)
        and loading <= {"batch_size", "num_workers", "pin_memory", "shuffle"}
        # An instance can override any of its methods.
        and not any(callable(getattr(type(net), name, None)) for name in vars(net))
    )
