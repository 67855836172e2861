"""Guards, schemas, private searches and comparisons, as saved by release f64a9f4."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal

import skpca_robust as sr
from tests.saved_guards import CUBE, SIDE, X, threat
from tests.saved_models import SAVED

FOLDER = SAVED / "release-f64a9f4"
OUTPUTS = np.load(FOLDER / "outputs.npz")
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def load(name, kind="pickle"):
    path = FOLDER / f"{name}.{kind}"
    if kind == "pickle":
        return pickle.loads(path.read_bytes())
    return skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))


@pytest.mark.parametrize("kind", ["pickle", "skops"])
@pytest.mark.parametrize(("group", "rows"), [("tables", X), ("cubes", CUBE)])
def test_models_predict_as_they_did(group, rows, kind):
    models = load(group, kind)
    assert len(models) == sum(name.startswith(group) for name in OUTPUTS)
    for name, model in models.items():
        found = model.predict_proba(rows[:20])
        assert_allclose(found, OUTPUTS[f"{group} {name}"], atol=1e-9)


@pytest.mark.parametrize("kind", ["pickle", "skops"])
def test_guards_mark_the_same_rows(kind):
    guard = load("tables", kind)["guard"]
    assert guard.threat_ == threat()
    assert_array_equal(guard.check(X[:200]).suspect, OUTPUTS["suspect"])
    found = load("cubes", kind)["guard"].check(CUBE)
    assert_array_equal(found.suspect, load("results")["guard"].suspect)
    assert_array_equal(found.proved, load("results")["guard"].proved)


def test_a_private_search_gives_the_same_report():
    pytest.importorskip("dp_accounting")
    search = load("tables")["private search"]
    found, saved = sr.privacy_report(search), load("results")["report"]
    # The accountant's last digits depend on the processor.
    assert found.epsilon == pytest.approx(saved.epsilon, rel=1e-9)
    assert replace(found, epsilon=saved.epsilon) == saved


def test_a_search_keeps_its_scorers_and_their_rows():
    search = load("search")
    assert_allclose(search.predict_proba(CUBE[:20]), OUTPUTS["search"])
    assert search.score(CUBE, SIDE) == OUTPUTS["score"]
    assert_array_equal(search.scoring["pca"].data, CUBE)
    assert_array_equal(search.scoring["predictions"].y_data, SIDE)


def test_results_print_as_they_did():
    printed = json.loads((FOLDER / "printed.json").read_text(encoding="utf-8"))
    # An audit of the PCA alone no longer ends in this advice, which the default takes.
    advice = "; audit the classifier too, with target='predictions'"
    printed["pca"] = printed["pca"].replace(advice, "")
    printed["guard"] = printed["guard"].replace("0 open", "0 unknown")
    assert {name: repr(result) for name, result in load("results").items()} == printed
    assert load("display").plot().figure_.axes


def test_they_open_before_anything_is_imported():
    code = "import pickle, sys; [pickle.load(open(p, 'rb')) for p in sys.argv[1:]]"
    paths = sorted(FOLDER.glob("*.pickle"))
    assert len(paths) == 5
    subprocess.run([sys.executable, "-W", "ignore", "-c", code, *paths], check=True)


def test_a_network_that_was_trained_normally_can_be_given_a_threat():
    saved = vars(sr.RobustMLPClassifier(adversarial=False, eps=0.1, max_epochs=2))
    del saved["monitor"]
    (mlp := sr.RobustMLPClassifier()).__setstate__(saved)
    assert "valid_robust_accuracy" not in mlp.fit(CUBE, SIDE).history_[0]
    mlp.set_params(threat=sr.Threat("l2", 0.1, bounds=None))
    assert "valid_robust_accuracy" in mlp.fit(CUBE, SIDE).history_[0]
