import io
import pickle

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from torch import nn

import skpca_robust as sr
from tests.saved_models import SAVED, X, Y, fitted_models, output


def load_skops(path):
    untrusted = skops.io.get_untrusted_types(file=path)
    assert all(name.startswith("skpca_robust.") for name in untrusted)
    return skops.io.load(path, trusted=untrusted)


FORMATS = {
    "pickle": (
        lambda models, path: path.write_bytes(pickle.dumps(models)),
        joblib.load,
    ),
    "joblib": (joblib.dump, joblib.load),
    "skops": (skops.io.dump, load_skops),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_round_trip(kind, tmp_path):
    dump, load = FORMATS[kind]
    models = fitted_models()
    dump(models, tmp_path / "models")
    for name, loaded in load(tmp_path / "models").items():
        assert_array_equal(output(loaded), output(models[name]))


def leaves(value):
    if isinstance(value, BaseEstimator):
        value = value.__getstate__()
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from leaves(child)
    else:
        yield value


def test_only_small_arrays_and_built_in_types_are_stored():
    for leaf in leaves(fitted_models()):
        assert type(leaf) in (np.ndarray, str, int, float, bool, type(None))
        assert np.size(leaf) < len(X)


def test_a_users_module_is_stored_without_gradients():
    mlp = sr.RobustMLPClassifier(
        module=nn.Linear(4, 3), adversarial=True, max_epochs=2
    ).fit(X, Y)
    loaded = pickle.loads(pickle.dumps(mlp))
    assert_array_equal(output(loaded), output(mlp))
    assert all(parameter.grad is None for parameter in mlp.module_.parameters())


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/models.*")), ids=lambda p: p.parent.name + p.suffix
)
def test_models_saved_by_earlier_releases_open_whole(path):
    models = load_skops(path) if path.suffix == ".skops" else joblib.load(path)
    expected = np.load(path.parent / "outputs.npz")
    assert set(models) == set(expected)
    for name, model in models.items():
        assert_allclose(output(model), expected[name], atol=1e-9)
        assert output(clone(model).fit(X, Y)).shape == expected[name].shape
    assert models["streamed"].partial_fit(X).n_samples_ == 2 * len(X)
    assert (
        0
        < sr.RobustnessScorer(eps=0.01)(models["pipeline"], X, Y)
        <= models["pipeline"].score(X, Y)
    )


def test_a_saved_object_names_each_class_by_its_public_path():
    folder, names = SAVED / "release-f64a9f4", set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(module)
            return super().find_class(module, name)

    for path in folder.glob("*.pickle"):
        Reader(io.BytesIO(pickle.dumps(pickle.loads(path.read_bytes())))).load()
    assert {name for name in names if name.startswith("skpca")} == {"skpca_robust"}
