"""Run the examples in the docstrings, the manual and the README."""

import doctest
import inspect
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import skpca_robust
from skpca_robust import datasets

ROOT = Path(__file__).parents[1]
OPTIONS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PUBLIC = [
    getattr(module, name)
    for module in (skpca_robust, datasets)
    for name in module.__all__
]
PAGES = [
    page
    for page in [ROOT / "README.rst", *sorted((ROOT / "docs").glob("*.rst"))]
    if ">>>" in page.read_text(encoding="utf-8")
]


def run(text, name):
    test = doctest.DocTestParser().get_doctest(text, {}, name, name, 0)
    outcome = doctest.DocTestRunner(optionflags=OPTIONS).run(test)
    plt.close("all")
    assert outcome.attempted > 0
    assert outcome.failed == 0


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_public_object_has_an_example_that_runs(public, request):
    if public.__module__ == datasets.__name__:
        request.getfixturevalue("real_data")
    if public is skpca_robust.CTGANSynthesizer:
        pytest.importorskip("ctgan")
    run(inspect.getdoc(public), public.__name__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch, recwarn):
    if page.stem == "second_opinions":
        pytest.importorskip("pyautoattack")
    monkeypatch.chdir(tmp_path)
    run(page.read_text(encoding="utf-8"), page.name)
    if page.stem in ("README", "getting_started"):
        assert [str(warning.message) for warning in recwarn] == []
