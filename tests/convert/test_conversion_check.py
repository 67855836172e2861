"""With a converter made slightly wrong, the proof is withdrawn and the step is named."""

import warnings
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_union
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import skpca_robust as sr
from skpca_robust.convert._native import BoosterClassifier
from skpca_robust.convert._parse import parse
from skpca_robust.convert._registry import LISTED, Listing, listing_of
from skpca_robust.convert._scores import Scores
from skpca_robust.convert._thresholds import wrapped
from skpca_robust.evaluation._families import FAMILIES
from skpca_robust.graph._ops import Bins, Fill, Linear, Lookup, Take
from tests.convert import examples
from tests.convert.examples import UNITS, X, Y
from tests.trees.brute_force import MORE_TREES, TREES

pytestmark = pytest.mark.filterwarnings("ignore")
THREAT = sr.Threat("linf", 0.02, bounds=None, feature_scale=UNITS)
IS_FIRST = Y == 0
CLASSIFIERS = examples.CLASSIFIERS[:]
if hasattr(linear_model, "PassiveAggressiveClassifier"):
    with warnings.catch_warnings(action="ignore"):
        CLASSIFIERS.append(linear_model.PassiveAggressiveClassifier(random_state=0))


def each(steps):
    return pytest.mark.parametrize("step", steps, ids=lambda step: type(step).__name__)


def key_of(role, step):
    listing = listing_of(role, type(step))
    return next(key for key, other in LISTED.items() if other is listing)


def spoil(monkeypatch, role, step, change):
    """Have `change` alter what the step's converter gives."""
    listing = LISTED[key := key_of(role, step)]
    spoilt = listing._replace(convert=lambda it: change(listing.convert(it), it))
    monkeypatch.setitem(LISTED, key, spoilt)


def behind(step, rows=X):
    steps = [("it", clone(step)), ("scale", StandardScaler(with_mean=False))]
    return Pipeline([*steps, ("head", LogisticRegression())]).fit(rows, IS_FIRST)


def assert_withdrawn(model, rows=X, threat=THREAT):
    y = model.predict(rows)
    with pytest.raises(
        sr.UnsupportedModelError, match=r"[_']it' .*fitted attributes say"
    ):
        sr.RobustnessScorer(threat=threat, certify=True)(model, rows, y)
    # What the search then finds is beside the point, and takes most of the time.
    idle = FAMILIES["opaque"]._replace(attack=lambda *args: 0 * args[3].low)
    with warnings.catch_warnings(action="ignore"), patch.dict(FAMILIES, opaque=idle):
        assert not sr.RobustnessScorer(threat=threat).evaluate(model, rows, y).exact


def assert_proved(model, rows=X, threat=THREAT):
    assert sr.RobustnessScorer(threat=threat, certify=True)(
        model, rows, model.predict(rows)
    )


def slightly_wrong(op, step):
    match op:
        case Linear((first, *rest)):
            return Linear((first * 1.001, *rest), op.centre, is_diagonal=op.is_diagonal)
        case Fill(kept) if not len(kept):
            return replace(op, kept=np.array([0]), flags=op.flags[1:])
        case Fill(kept):
            return replace(op, kept=np.roll(kept, 1))
        case Take(inputs) | Lookup(inputs):
            return replace(op, inputs=np.roll(inputs, 1))
        case Bins(inputs):
            return replace(op, inputs=np.r_[inputs[1:], inputs[-1]])
    # An increasing step, taken for its own mean slope.
    rise = np.ptp(np.asarray(step.transform(X.copy())), axis=0)
    return Linear.diagonal(rise / np.ptp(X.to_numpy(), axis=0))


def misread(monkeypatch, step):
    spoil(monkeypatch, "transformer", step, slightly_wrong)


def test_every_listed_class_has_an_example():
    roles = {
        "transformer": [
            *examples.TRANSFORMERS,
            *examples.ENCODERS,
            *examples.INDICATORS,
            *examples.FORMULAS,
            *examples.SCHEMA_PARTS,
            *examples.FRAME_ENCODERS,
            *examples.FRAME_IMPUTERS,
            *examples.UNPROVED_IMPUTERS,
        ],
        "classifier": [*CLASSIFIERS, *examples.MODULES, BoosterClassifier(None, 2)],
        "wrapper": examples.WRAPPERS,
    }
    roles["classifier"].append(sr.RobustBoostingClassifier(threat=None))
    for build in (TREES | MORE_TREES).values():
        with suppress(pytest.skip.Exception):
            roles["classifier"].append(build())
    shown = {key_of(role, step) for role, steps in roles.items() for step in steps}
    assert shown == {
        (role, kind)
        for role, kind in LISTED
        if role in roles and (isinstance(kind, type) or find_spec(kind.split(".")[0]))
    }


@each(examples.TRANSFORMERS + examples.INDICATORS)
def test_a_transformer(step, monkeypatch):
    assert_proved(model := behind(step))
    misread(monkeypatch, step)
    assert_withdrawn(model)


@each(examples.ENCODERS)
def test_an_encoder(step, monkeypatch):
    rows = np.c_[Y, np.arange(60) % 4, X.b]
    joint = sr.Pipeline([("it", clone(step))])
    model = Pipeline(
        [
            (
                "parts",
                make_column_transformer((joint, [0, 1]), remainder="passthrough"),
            ),
            ("head", LogisticRegression()),
        ]
    ).fit(rows, X.b > 1.5)
    threat = sr.Threat("linf", 0.02, bounds=None, categorical=[1], mutable=[1, 2])
    assert_proved(model, rows, threat)
    misread(monkeypatch, step)
    assert_withdrawn(model, rows, threat)


@each(CLASSIFIERS)
def test_a_classifier(step, monkeypatch):
    model = Pipeline([("scale", MinMaxScaler()), ("it", clone(step))]).fit(X, IS_FIRST)
    assert_proved(model)

    def wrong(scores, it):
        first, *rest = scores.ops
        return scores._replace(
            ops=[replace(first, factors=(first.factors[0] * 1.001,)), *rest]
        )

    spoil(monkeypatch, "classifier", step, wrong)
    assert_withdrawn(model)


@each(examples.UNREAD)
def test_a_step_that_is_wrongly_said_to_be_read(step, monkeypatch):
    model = behind(step)
    with pytest.raises(ValueError, match=r"step 'it'.* not affine"):
        assert_proved(model)
    identity = Listing(lambda it: Linear.diagonal(np.ones(4)), None)
    monkeypatch.setitem(LISTED, ("transformer", type(step)), identity)
    with pytest.raises(
        ValueError, match=r"step 'it' .*(nothing can be proved|not affine)"
    ):
        assert_proved(model)


@each(examples.WRAPPERS)
def test_a_threshold_that_is_overlooked(step, monkeypatch):
    model = Pipeline([("it", clone(step))]).fit(X[["b"]].to_numpy(), X.b > 1.6)
    inner = wrapped(parse(model[-1]))[0].estimator
    line = np.linspace(1, 2, 10_001)[:, None]
    end, *_, other = line[model.predict(line) != inner.predict(line)]
    # The two models differ at one end of this row's interval, and not at the row.
    row = (end + other)[None] / 2 + (0.5 if model.predict([end]) else -0.5)
    threat = sr.Threat(eps=0.5, bounds=None)
    scores = Scores.of_layers([(inner.coef_.T, inner.intercept_)])
    assert_proved(model, row, threat)
    monkeypatch.setattr(type(step), "decision_function", inner.decision_function, False)
    monkeypatch.delitem(LISTED, ("wrapper", type(step)))
    monkeypatch.setitem(
        LISTED, ("classifier", type(step)), Listing(lambda it: scores, None)
    )
    assert_withdrawn(model, row, threat)


@pytest.mark.parametrize("name", TREES | MORE_TREES)
@pytest.mark.parametrize("part", ["values", "limit"])
def test_trees(name, part, monkeypatch):
    pytest.importorskip("veritas")
    step = (TREES | MORE_TREES)[name]()
    model = Pipeline([("scale", MinMaxScaler()), ("it", step)]).fit(X, X.b > X.c / 5)
    assert_proved(model)

    def wrong(op, it):
        factor = {"values": 1.001, "limit": 1.1}[part]
        changed = [t._replace(**{part: getattr(t, part) * factor}) for t in op.trees]
        return replace(op, trees=changed)

    spoil(monkeypatch, "classifier", step, wrong)
    assert_withdrawn(model)


def test_a_branch_that_overwrites_the_input_of_another():
    union = make_union(StandardScaler(copy=False), "passthrough")
    model = Pipeline([("it", union), ("head", LogisticRegression())])
    rows = X.to_numpy() / UNITS
    model.fit(rows.copy(), IS_FIRST)
    threat, y = sr.Threat(eps=0.01, bounds=None), model.predict(rows.copy())
    found, searched = (
        sr.RobustnessScorer(threat=threat, attack=attack).evaluate(model, rows, y)
        for attack in ("auto", "search")
    )
    assert (found.exact, found.score) == (False, searched.score)
    with pytest.raises(ValueError, match=r"step 'it'.*nothing can be proved"):
        sr.RobustnessScorer(threat=threat, certify=True)(model, rows, y)
    with pytest.raises(ValueError, match="step 'it'"):
        sr.to_torch(model, rows)
