"""A model as it is served: how its label and its probabilities come about."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, NuSVC

from ..graph._claim import UnsupportedModelError
from ..graph._ops import Op, Opaque
from ..graph._source import Source
from ..graph._trees import Trees
from ._graph import classifier_of, role_of
from ._original import Parts
from ._parse import Step, joined, library_of, parse
from ._registry import listing_of
from ._scores import Module, Scores
from ._steps import convert_steps, opaque_containers
from ._thresholds import cut_of, wrapped

PROBABILITIES, SCORES, NUMBER = "predict_proba", "decision_function", "predict"


class Served(NamedTuple):
    """`steps` take a model's input to the features of `last`, which `head` describes.

    `methods` are those that follow from the head, and give numbers. Without a head, the
    last step is a transformer, or a classifier that is not read.
    """

    steps: list[Op]
    last: Step
    head: "Scores | Module | Forest | Threshold | Calibration | Vote | None"
    methods: tuple[str, ...]


class Forest(NamedTuple):
    """Trees. If it `ranks_probabilities`, scores that round to the same one are tied."""

    trees: Trees
    ranks_probabilities: bool


class Threshold(NamedTuple):
    """The class at `positive`, if what `method` gives for it is at least `cut`."""

    model: Served
    method: str
    cut: Any
    positive: int


class Sigmoid(NamedTuple):
    """The logistic function of ``-(slope * score + intercept)``."""

    slope: float
    intercept: float


class Isotonic(NamedTuple):
    """Lines between `values` at `knots`. Rounding makes them `reached` at a knot."""

    knots: np.ndarray
    values: np.ndarray
    reached: np.ndarray


class Fold(NamedTuple):
    """A model, and a curve for each of its scores or else an inverse `temperature`."""

    model: Served
    curves: Sequence[Sigmoid | Isotonic]
    temperature: float | None = None

    @property
    def is_isotonic(self) -> bool:
        """Whether its curves are made of lines."""
        return any(isinstance(curve, Isotonic) for curve in self.curves)


class Calibration(NamedTuple):
    """The mean of the folds' probabilities."""

    folds: Sequence[Fold]


class Vote(NamedTuple):
    """A weighted mean of the members' probabilities, or if it `is_hard`, their labels.

    If there are `features`, each member gets an array of its own columns.
    """

    members: Sequence[Served]
    weights: np.ndarray
    is_hard: bool = False
    features: Sequence[np.ndarray] = ()


def serve(estimator: Any) -> tuple[Parts, Served]:
    """Read a fitted model."""
    parts = Parts.of(estimator)
    for step in parts.tree.walk():
        # skl2onnx goes by the class, and would convert what the user has replaced.
        if step.has_own_code and (step.is_stock or step.role != "leaf"):
            raise UnsupportedModelError(
                f"{step} cannot be exported: it has a transform or predict of its own. "
                "Use the class that it comes from."
            )
    return parts, _served(parts.tree)


def as_transformer(step: Step) -> Any:
    """Return it where one that also predicts would not be taken for a classifier."""
    return make_pipeline(step.estimator, FunctionTransformer())


def lost_on_skl2onnx(step: Source) -> str | None:
    """Say why skl2onnx would mistake a model that the step holds, and what to do."""
    for model in (part.estimator for part in parse(step.estimator).walk()):
        # skl2onnx would never end.
        if hasattr(model, "tree_") and np.isinf(model.tree_.threshold).any():
            return (
                "it holds trees that were fitted on missing values, which skl2onnx cannot "
                "convert. Put an imputer before it, or combine the trees by voting or "
                "bagging."
            )
        if (
            getattr(model, "break_ties", False)
            and len(getattr(model, "classes_", ())) > 2
        ):
            return "it has break_ties=True, which skl2onnx ignores. Refit without it."
        if isinstance(model, OneVsRestClassifier) and isinstance(
            parse(model.estimators_[0]).sequence()[-1].estimator, SVC | NuSVC
        ):
            return (
                "skl2onnx misreads the scores of an SVC in a OneVsRestClassifier. Use the "
                "SVC by itself, or LinearSVC."
            )
    return None


def _served(tree: Step) -> Served:
    *steps, last = tree.sequence()
    head, known = _head(last)
    methods = tuple(name for name in known if hasattr(last.estimator, name))
    ops = [*opaque_containers(tree), *convert_steps(steps)]
    return Served(ops, last, head, methods)


def _head(step: Step) -> tuple[Any, Sequence[str]]:
    model, unread = step.estimator, (None, [PROBABILITIES])
    if inner := [*map(_served, wrapped(step))]:
        if not isinstance(model, CalibratedClassifierCV):
            return _threshold(step, *inner), inner[0].methods
        calibration = _calibration(model, inner)
        # skl2onnx would take the nearest knot, and not the line between two.
        if calibration is None and model.method == "isotonic":
            raise UnsupportedModelError(
                f"{step} cannot be exported: its model's scores are not read, or a fold "
                "lacks a class. Use method='sigmoid', or another model."
            )
        return calibration, [PROBABILITIES]
    if role_of(step) == "regressor":
        return _regressor(step), [NUMBER]
    if type(model) is VotingClassifier:
        return _vote(step), [PROBABILITIES]
    found, marks = classifier_of(step)
    if isinstance(found, Module):
        is_ours = library_of(type(model)) == "skpca_robust"
        return found, [PROBABILITIES] + [SCORES] * is_ours
    listing = listing_of("classifier", type(model))
    # Leaves that were scaled add up otherwise, and so would break a tie otherwise.
    is_sum = isinstance(found, Trees) and not found.is_reweighted
    is_bagged = listing and isinstance(model, BaggingClassifier) and not is_sum
    if is_bagged and (vote := _bagging(step)):
        has_scores = all(SCORES in member.methods for member in vote.members)
        return vote, [PROBABILITIES] + [SCORES] * has_scores
    if isinstance(found, Trees):
        ranks_probabilities = (
            library_of(type(model)) != "sklearn" or found.link == "vote"
        )
        return Forest(found, ranks_probabilities and not found.twins), [
            PROBABILITIES,
            SCORES,
        ]
    # skl2onnx has no converter for another library's booster.
    if listing and listing.has_trees and library_of(type(model)) != "sklearn":
        assert isinstance(found, Opaque)
        raise _refusal(found)
    if not isinstance(found, Scores) or marks:
        return unread
    # With many classes, these normalise a sigmoid of each score.
    is_apart = isinstance(model, OneVsRestClassifier | SGDClassifier)
    is_softmax = found.is_logistic and not (is_apart and len(model.classes_) > 2)
    return found, [PROBABILITIES] * is_softmax + [SCORES]


def _regressor(step: Step) -> Forest | Scores | None:
    found, marks = classifier_of(step, "regressor")
    if isinstance(found, Trees):
        return Forest(found, ranks_probabilities=False)
    if isinstance(found, Scores) and not marks:
        return found
    # Some regressors transform too, and are exported as that.
    if hasattr(step.estimator, "transform"):
        return None
    raise _refusal(found if isinstance(found, Opaque) else marks[0])


def _refusal(op: Opaque) -> UnsupportedModelError:
    return UnsupportedModelError(f"The model cannot be exported: {op.reason}")


def _response(model: Served, *methods: str) -> str | None:
    """Return the first of `methods` that the model has, if it can be served."""
    name = next(name for name in methods if hasattr(model.last.estimator, name))
    return name if name in model.methods else None


def _threshold(step: Step, inner: Served) -> Threshold:
    method, cut, positive = cut_of(step.estimator)
    if method not in inner.methods:
        raise UnsupportedModelError(
            f"{step} cannot be exported: what it compares is not a known function of the "
            "scores. Try another response_method, and refit."
        )
    return Threshold(inner, method, cut, positive)


def _calibration(model: Any, inner: Sequence[Served]) -> Calibration | None:
    folds = []
    for fold, member in zip(model.calibrated_classifiers_, inner, strict=True):
        has_all_classes = len(fold.estimator.classes_) == len(model.classes_)
        if not (has_all_classes and _response(member, SCORES, PROBABILITIES)):
            return None
        if fold.method == "temperature":
            folds.append(Fold(member, (), float(fold.calibrators[0].beta_)))
        else:
            folds.append(Fold(member, [*map(_curve, fold.calibrators)]))
    return Calibration(folds)


def _curve(calibrator: Any) -> Sigmoid | Isotonic:
    if not isinstance(calibrator, IsotonicRegression):
        return Sigmoid(float(calibrator.a_), float(calibrator.b_))
    knots = calibrator.X_thresholds_
    return Isotonic(knots, calibrator.y_thresholds_, calibrator.predict(knots))


def _vote(step: Step) -> Vote | None:
    model = step.estimator
    names = [name for name, part in model.named_estimators_.items() if part != "drop"]
    members = [
        _served(parse(model.named_estimators_[name], joined(step.name, name)))
        for name in names
    ]
    is_hard = model.voting == "hard"
    if not (is_hard or all(PROBABILITIES in member.methods for member in members)):
        return None
    given = np.ones(len(model.estimators)) if model.weights is None else model.weights
    weights = dict(zip(model.named_estimators_, given, strict=True))
    return Vote(members, np.array([weights[name] for name in names], float), is_hard)


def _bagging(step: Step) -> Vote | None:
    model, name = step.estimator, joined(step.name, "estimator")
    members = [_served(parse(member, name)) for member in model.estimators_]
    for member in members:
        has_all_classes = len(member.last.estimator.classes_) == len(model.classes_)
        if not (member.head and PROBABILITIES in member.methods and has_all_classes):
            return None
    return Vote(members, np.ones(len(members)), features=model.estimators_features_)
