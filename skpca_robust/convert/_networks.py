"""Read a fitted classifier as an affine map, a torch head and a rule."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import logit
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.dataset import Dataset
from torch import nn
from torch.utils.data import DataLoader

from ..data._frames import like
from ..data._matrices import dense
from ..data._rounding import unit_rounding
from ..data._rows import Rows
from ..data._tensors import to_tensor
from ..graph._affine import Affine, affine_of, probes
from ..graph._decision import Rule, spread
from ..graph._entry import Scores, Unreadable
from ..graph._heads import DenseHead, Head, ModuleHead
from ..graph._logits import Logits, private_copy
from ._classifiers import FittedNetwork, dense_layers
from ._modules import read_layers
from ._parse import Step
from ._thresholds import NEVER, find_shift, logistic

_SKORCH = NeuralNetClassifier, NeuralNetBinaryClassifier


class Classifier(NamedTuple):
    """A stem and then a head, whose scores go to a rule.

    Attributes
    ----------
    real, scores
        The classifier's own scores, and our reading of them, if it has layers.
    dtype, shift
        What the stem rounds to, and what a threshold took off the second score.
    cause
        If no proof can rest on this reading, a remark for the message, perhaps empty.
    """

    stem: Affine
    head: Head
    rule: Rule
    family: str
    real: Callable[[Rows], np.ndarray]
    scores: Scores = Scores([])
    dtype: np.dtype = np.dtype("f")
    shift: float = 0.0
    cause: str | None = None


def has_module(model: Any) -> bool:
    """Whether this is a torch module, or a classifier around one."""
    is_ours = isinstance(model, FittedNetwork) and hasattr(model, "module_")
    return is_ours or isinstance(model, (nn.Module, *_SKORCH))


def read_classifier(
    step: Step, sample: Rows, device: torch.device, wrappers: Sequence[Step] = ()
) -> Classifier:
    """Translate the last step, under any thresholds; `sample` is some of its input."""
    model = step.estimator
    check_one_label(step, has_module(model) or hasattr(model, "classes_"))
    if has_module(model):
        read = _read_module(step, sample, device, bool(wrappers))
    elif isinstance(scores := step.scores or dense_layers(model), Scores):
        method = getattr(model, scores.method)
        read = _read_layers(
            scores, model.classes_, lambda X: dense(X.given_to(method)), device
        )
        read = read if step.scores else read._replace(cause="")
    else:
        read = _probe(step, sample)
    return _shifted(read, model, sample, wrappers, device) if wrappers else read


def check_one_label(step: Step, has_one: bool) -> None:
    """Refuse a regressor, a transformer, or a classifier of several labels at once."""
    if not has_one:
        raise ValueError(
            f"{step} is not a classifier with one label for each row. End the pipeline "
            "in one; for several labels, score a classifier of each."
        )


def _read_layers(
    scores: Scores, labels: np.ndarray, real: Any, device: torch.device
) -> Classifier:
    if any(np.isnan(abs(weight).sum()) for weight, _ in scores.layers):
        raise ValueError(
            "The classifier has NaN among its weights, so its scores mean nothing. "
            "Refit it: look for features that are constant, or training that diverged."
        )
    *layers, (weight, bias) = scores.layers
    layers.append(
        (weight @ np.eye(2)[1:], bias * [0, 1]) if len(bias) == 1 else (weight, bias)
    )
    first, later = layers[: scores.n_linear], layers[scores.n_linear :]
    stem = reduce(Affine.then, (Affine.layer(*pair) for pair in first))
    rest = [
        (to_tensor(w, device, torch.double), to_tensor(b, device, torch.double))
        for w, b in later
    ]
    dtype = min(np.result_type(weight.dtype, np.float16) for weight, _ in scores.layers)
    rule = Rule(labels, 8 * unit_rounding(dtype) * (scores.method == "predict_proba"))
    head = DenseHead(rest, scores.activation)
    if rest and scores.activation != "relu":
        return Classifier(stem, head, rule, "other", real, scores, dtype, cause="")
    return Classifier(
        stem, head, rule, "network" if rest else "linear", real, scores, dtype
    )


def _probe(step: Step, sample: Rows) -> Classifier:
    """Read the scores of a classifier that is not known, if they seem linear."""
    model, cause = step.estimator, None
    for name in ("decision_function", "predict_joint_log_proba"):
        if not hasattr(model, name):
            continue
        try:
            stem = affine_of(step, getattr(model, name), sample.data)
            if len(stem.offset) == 1:
                stem = stem.then(Affine.layer(np.array([[0.0, 1.0]])))
            rows, rule = probes(sample.numbers()), Rule(model.classes_)
            scores = torch.from_numpy(stem(rows))
            if scores.shape[1] == len(rule.labels):
                predicted = model.predict(like(sample.data, rows))
                if rule.positions(predicted, scores, 1e-3 * spread(scores)) is not None:
                    return Classifier(
                        stem, DenseHead([]), rule, "linear", Rows.numbers, cause=""
                    )
        except ValueError as error:
            cause = error
    raise ValueError(
        f"{step} is not a classifier whose weights or trees can be read. Use "
        "attack='search', which only asks it for answers, and so takes any classifier."
    ) from cause


def _read_module(
    step: Step, sample: Rows, device: torch.device, is_wrapped: bool
) -> Classifier:
    model = step.estimator
    is_bare, is_ours = isinstance(model, nn.Module), isinstance(model, FittedNetwork)
    module = private_copy(model if is_bare else model.module_)
    # A wrapper asks for probabilities, so the net's own threshold plays no part.
    threshold = 0.5 if is_bare or is_wrapped else getattr(model, "threshold", 0.5)
    network = Logits(module, threshold).to(device).eval()

    def real(table: Rows) -> np.ndarray:
        return network(to_tensor(table.numbers(), device, torch.double)).numpy(
            force=True
        )

    rows = to_tensor(np.nan_to_num(sample.numbers()), device, torch.float64)
    n_outputs = network(rows.clone()).shape[1]
    criterion = getattr(model, "criterion_", None)
    if n_outputs == 2 and not (is_ours or isinstance(criterion, nn.BCEWithLogitsLoss)):
        far = to_tensor(probes(rows.numpy(force=True)), device, torch.float64)
        network.notice_probability(far)
    slope, is_plain = threshold * (1 - threshold), step.is_stock
    if is_skorch := type(model) in _SKORCH:
        is_plain = _only_runs_its_module(model)
        if (n_sigmoids := _count_sigmoids(model, network, rows)) != 1:
            # The threshold is then not on the sigmoid of the logit.
            inner = network.cutoff
            is_plain &= not is_wrapped and (n_sigmoids == 0 or 0 < inner < 1)
            if n_sigmoids == 0:
                network.cutoff = threshold
            elif 0 < inner < 1:
                network.cutoff, slope = float(logit(inner)), slope * inner * (1 - inner)
            elif inner:
                network.cutoff = NEVER if inner > 0 else -NEVER
    # skorch predicts the position of the largest output, whatever its classes_.
    labels = model.classes_ if is_ours else np.arange(n_outputs)
    scores = read_layers(
        module, rows.to(next((p.dtype for p in module.parameters()), rows.dtype))
    )
    if network.is_probability:
        scores = Unreadable("gives a probability that is no sigmoid")
    if isinstance(scores, Unreadable):
        identity, cause = Affine.identity(sample.width), f", which {scores.cause},"
        return Classifier(
            identity, ModuleHead(network), Rule(labels), "other", real, cause=cause
        )
    *layers, (weight, bias) = scores.layers
    scores = replace(
        scores, layers=[*layers, (weight, bias - network.cutoff * (len(bias) == 1))]
    )
    is_known = is_bare or (is_plain and not step.has_own_code)
    # skorch compares probabilities, and may take the softmax of a softmax.
    doubt = 2 * n_outputs * unit_rounding("f") / slope * is_skorch
    return _read_layers(scores, labels, real, device)._replace(
        rule=Rule(labels, doubt), dtype=np.dtype("f"), cause=None if is_known else ""
    )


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


def _shifted(
    read: Classifier,
    model: Any,
    sample: Rows,
    wrappers: Sequence[Step],
    device: torch.device,
) -> Classifier:
    """Take the margin at which the wrappers change class off the second score."""
    stem, head = read.stem, read.head
    link = logistic if _is_logistic(read, model, sample, device) else None
    shift, doubt = find_shift(wrappers, link, read.dtype)
    # A margin of 0 is easily met, and gives the second class here, but argmax the first.
    if not shift:
        shift = -max(doubt, float(np.finfo("f").tiny))
        doubt -= shift
    if read.scores.method == "predict_joint_log_proba":
        read = read._replace(scores=_with_normalising(read, shift))
    if isinstance(head, ModuleHead):
        head.module.shift = shift  # type: ignore[assignment]
    elif head.layers:
        *layers, (weight, bias) = head.layers
        head = replace(
            head, layers=[*layers, (weight, bias - bias.new_tensor([0, shift]))]
        )
    else:
        stem = replace(stem, offset=stem.offset - [0, shift])
    rule = Rule(wrappers[0].estimator.classes_, doubt)
    return read._replace(stem=stem, head=head, rule=rule, shift=shift)


def _is_logistic(
    read: Classifier, model: Any, sample: Rows, device: torch.device
) -> bool:
    """Whether its probabilities are the logistic function of its margin."""
    if not (read.scores.is_logistic and hasattr(model, "predict_proba")):
        return False
    tables = [sample]
    if has_module(model):
        # It may squash twice, or each output apart, which no row near a tie would show.
        far = probes(np.nan_to_num(sample.numbers()))
        dtype = "f" if (sample.dtypes == "f").all() else "d"
        tables.append(Rows(like(sample.data, far.astype(dtype))))
    for table in tables:
        first = to_tensor(read.stem(table.numbers()), device, torch.double)
        margins = read.head.forward(first)[-1].diff().numpy(force=True)[:, 0]
        shares = [table.given_to(model.predict_proba), logistic(margins)]
        # In logarithms, or confident rows would agree under any link.
        gaps = np.ptp(np.log(np.clip(shares, 1e-4, None)), axis=0)
        # A far row may lie outside the module's domain, but the user's rows may not.
        if (gaps > 1e-2).any() or (table is sample and np.isnan(gaps).any()):
            return False
    return True


def _with_normalising(read: Classifier, shift: float) -> Scores:
    """Allow for probabilities that round as coarsely as the joint log likelihood does.

    Near 0 or 1, an error in a probability is worth ``1 + exp(|margin|)`` of it in margin.
    """
    unit = unit_rounding(read.dtype)
    share = 4 * unit * (1 + np.exp(min(abs(shift), -np.log(unit))))
    [(weights, bias)] = read.scores.layers
    return replace(read.scores, slack=[(share * abs(weights), share * abs(bias))])
