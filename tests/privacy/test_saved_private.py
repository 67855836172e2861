import pickle

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.base import clone

import skpca_robust as sr
from tests.privacy.saved_private import SAVED, X, Y


@pytest.mark.parametrize(
    "path",
    sorted(SAVED.glob("private-*/pipeline.*")),
    ids=lambda p: p.parent.name + p.suffix,
)
def test_a_saved_private_pipeline_opens_whole(path):
    if path.suffix == ".skops":
        trusted = skops.io.get_untrusted_types(file=path)
        assert all(name.startswith("skpca_robust.") for name in trusted)
        pipe = skops.io.load(path, trusted=trusted)
    else:
        pipe = pickle.loads(path.read_bytes())
    expected = np.load(path.parent / "probabilities.npy")
    assert_allclose(pipe.predict_proba(X[:20]), expected, atol=1e-9)
    pytest.importorskip("dp_accounting")
    assert 3.99 < sr.privacy_report(pipe).epsilon < 4.001
    again = clone(pipe).set_params(**{"dppca-1__sampler": "numpy"})
    # About one draw of the noise in 300 ruins this fit.
    for seed, (_, step) in enumerate(again.steps):
        step.set_params(random_state=seed)
    assert again.fit(X, Y).score(X, Y) > 0.7


def test_a_dppca_saved_without_a_record_of_its_spend_is_still_judged():
    pca = pickle.loads((SAVED / "format-1" / "models.pickle").read_bytes())["dppca"]
    assert pca.standardize is False
    assert pca.data_norm_ == pytest.approx(np.linalg.norm(list(pca.bounds[1].values())))
    assert "seed" in sr.privacy_report(pca).steps[0].reason
