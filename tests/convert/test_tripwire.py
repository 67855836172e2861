"""With any one entry made slightly wrong, the proof is withdrawn and the step is named."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_union
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import skpca_robust as sr
from skpca_robust.convert._parse import ENTRIES, parse
from skpca_robust.graph._entry import (
    Binning,
    Encoding,
    Mixing,
    Scaling,
    Scores,
    Selection,
)
from tests.convert import examples
from tests.convert.examples import UNITS, X, Y
from tests.trees.brute_force import TREES

pytestmark = pytest.mark.filterwarnings("ignore")
THREAT = sr.Threat("linf", 0.02, bounds=None, feature_scale=UNITS)
IS_FIRST = Y == 0
CLASSIFIERS = examples.CLASSIFIERS[:]
if hasattr(linear_model, "PassiveAggressiveClassifier"):
    with warnings.catch_warnings(action="ignore"):
        CLASSIFIERS.append(linear_model.PassiveAggressiveClassifier(random_state=0))


def each(steps):
    return pytest.mark.parametrize("step", steps, ids=lambda step: type(step).__name__)


def key_of(step):
    return next(kind for kind, entry in ENTRIES.items() if entry is parse(step).entry)


def spoil(monkeypatch, step, **fields):
    monkeypatch.setitem(ENTRIES, key_of(step), replace(parse(step).entry, **fields))


def behind(step, rows=X):
    steps = [("it", clone(step)), ("scale", StandardScaler(with_mean=False))]
    return Pipeline([*steps, ("head", LogisticRegression())]).fit(rows, IS_FIRST)


def assert_withdrawn(model, rows=X, threat=THREAT):
    y = model.predict(rows)
    with pytest.raises(ValueError, match=r"[_']it' .*nothing can be proved"):
        sr.RobustnessScorer(threat=threat, certify=True)(model, rows, y)
    with warnings.catch_warnings(action="ignore"):
        assert not sr.RobustnessScorer(threat=threat).evaluate(model, rows, y).exact


def assert_proved(model, rows=X, threat=THREAT):
    assert sr.RobustnessScorer(threat=threat, certify=True)(
        model, rows, model.predict(rows)
    )


def slightly_wrong(reading, step, given):
    match reading:
        case Scaling(gain):
            return replace(reading, gain=gain * 1.001)
        case Mixing((first, *rest)):
            return replace(reading, factors=(first * 1.001, *rest))
        case Selection(inputs) if (inputs < 0).all():
            return replace(reading, inputs=np.r_[0, inputs[1:]])
        case Selection(inputs) | Encoding(inputs):
            return replace(reading, inputs=np.roll(inputs, 1))
        case Binning(inputs):
            return replace(reading, inputs=np.r_[inputs[1:], inputs[-1]])
    # An increasing step, taken for its own mean slope.
    rise = np.ptp(np.asarray(step.transform(given.copy())), axis=0)
    return Scaling(rise / np.ptp(given.numbers(), axis=0))


def misread(monkeypatch, step):
    computes = parse(step).entry.computes
    spoil(
        monkeypatch,
        step,
        computes=lambda it, given: slightly_wrong(computes(it, given), it, given),
    )


def test_every_entry_has_an_example():
    lists = [v for v in vars(examples).values() if isinstance(v, list)]
    lists.append([build() for build in TREES.values()])
    assert {key_of(step) for steps in [*lists, CLASSIFIERS] for step in steps} == {
        *ENTRIES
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

    read = parse(step).entry.scores

    def scores(it):
        (weight, bias), *rest = read(it).layers
        return replace(read(it), layers=[(weight * 1.001, bias), *rest])

    spoil(monkeypatch, step, scores=scores)
    assert_withdrawn(model)


@each(examples.UNREAD)
def test_a_step_that_is_wrongly_said_to_be_read(step, monkeypatch):
    model = behind(step)
    with pytest.raises(ValueError, match=r"step 'it'.* not affine"):
        assert_proved(model)
    spoil(monkeypatch, step, computes=lambda it, given: Scaling(1.0))
    with pytest.raises(
        ValueError, match=r"step 'it' .*(nothing can be proved|not affine)"
    ):
        assert_proved(model)


@each(examples.WRAPPERS)
def test_a_threshold_that_is_overlooked(step, monkeypatch):
    model = Pipeline([("it", clone(step))]).fit(X[["b"]].to_numpy(), X.b > 1.6)
    (inner,) = parse(model[-1]).entry.wraps(model[-1])
    line = np.linspace(1, 2, 10_001)[:, None]
    end, *_, other = line[model.predict(line) != inner.predict(line)]
    # The two models differ at one end of this row's interval, and not at the row.
    row = (end + other)[None] / 2 + (0.5 if model.predict([end]) else -0.5)
    threat = sr.Threat(eps=0.5, bounds=None)
    scores = Scores([(inner.coef_.T, inner.intercept_)])
    assert_proved(model, row, threat)
    monkeypatch.setattr(type(step), "decision_function", inner.decision_function, False)
    spoil(monkeypatch, step, wraps=lambda it: [], scores=lambda it: scores)
    assert_withdrawn(model, row, threat)


@pytest.mark.parametrize("name", TREES)
@pytest.mark.parametrize("part", ["values", "limit"])
def test_trees(name, part, monkeypatch):
    pytest.importorskip("veritas")
    step = TREES[name]()
    model = Pipeline([("scale", MinMaxScaler()), ("it", step)]).fit(X, X.b > X.c / 5)
    assert_proved(model)
    read = parse(step).entry.scores

    def scores(it):
        trees = read(it).trees
        wrong = {"values": 1.001, "limit": 1.1}[part]
        changed = [t._replace(**{part: getattr(t, part) * wrong}) for t in trees]
        return replace(read(it), trees=changed)

    spoil(monkeypatch, step, scores=scores)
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
