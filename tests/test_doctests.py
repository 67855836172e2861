"""Run the examples in the docstrings, the manual and the README."""

import doctest
import inspect
import math
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import skpca_robust
from skpca_robust import datasets

ROOT = Path(__file__).parents[1]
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

# Seeded networks and synthetic rows repeat only on one kind of processor. An example that
# rests on them says "# doctest: +POINTS" for percent, and "+SHARES" for shares of 1.
# Other instruction sets moved these by up to 0.7 points and 0.034. One row of the smallest
# class that an example scores moves its interval by up to 3.9 points.
POINTS = doctest.register_optionflag("POINTS")
SHARES = doctest.register_optionflag("SHARES")
TOLERANCES = {POINTS: 4.0, SHARES: 0.06}
DECIMAL = re.compile(r"([-+]?\d+\.\d+(?:e[-+]?\d+)?)")


class NumberChecker(doctest.OutputChecker):
    """Compare text and whole numbers exactly, apart from spacing, and decimals by value.

    Decimals must agree to one part in a million, or within the example's tolerance.
    """

    def check_output(self, want, got, optionflags):
        tolerance = max(
            (size for flag, size in TOLERANCES.items() if optionflags & flag), default=0
        )
        want, got = (DECIMAL.split(" ".join(text.split())) for text in (want, got))
        return want[::2] == got[::2] and all(
            math.isclose(float(shown), float(printed), rel_tol=1e-6, abs_tol=tolerance)
            for shown, printed in zip(want[1::2], got[1::2], strict=True)
        )


def run(text, name, options, checker=None):
    test = doctest.DocTestParser().get_doctest(text, {}, name, name, 0)
    outcome = doctest.DocTestRunner(checker, optionflags=options).run(test)
    plt.close("all")
    assert outcome.attempted > 0
    assert outcome.failed == 0


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_public_object_has_an_example_that_runs(public, request):
    if public.__module__ == datasets.__name__:
        request.getfixturevalue("real_data")
    if public is skpca_robust.CTGANSynthesizer:
        pytest.importorskip("ctgan")
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    run(inspect.getdoc(public), public.__name__, options)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch, recwarn):
    if page.stem == "second_opinions":
        pytest.importorskip("pyautoattack")
    monkeypatch.chdir(tmp_path)
    # Sphinx hides an example's flags, but a repository's front page would show them.
    options = POINTS if page.stem == "README" else 0
    run(page.read_text(encoding="utf-8"), page.name, options, NumberChecker())
    if page.stem in ("README", "getting_started"):
        assert [str(warning.message) for warning in recwarn] == []


@pytest.mark.parametrize(
    ("want", "got", "options", "passes"),
    [
        ("AUC  0.75", "AUC 0.7500001", 0, True),
        ("AUC 0.75", "AUC 0.751", 0, False),
        ("AUC 0.75", "AUC 0.77", SHARES, True),
        ("AUC 0.75", "AUC 0.82", SHARES, False),
        ("AUC 0.75", "AUC nan", SHARES, False),
        ("75.0%, lead +1.0", "77.5%, lead -1.0", POINTS, True),
        ("75.0%, lead +3.0", "75.0%, lead -3.0", POINTS, False),
        ("75.0%", "70.5%", POINTS, False),
        ("75.0% (exact)", "75.0% (at most)", POINTS, False),
        ("450 rows", "451 rows", POINTS, False),
        ("7...%", "75.0%", POINTS, False),
    ],
)
def test_the_checker_holds_an_output_to_its_tolerance(want, got, options, passes):
    assert NumberChecker().check_output(want, got, options) is passes
