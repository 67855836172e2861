from dataclasses import replace

import pytest

import skpca_robust as sr

from .campaign import Tally, run_numbered, run_quickly


@pytest.fixture(scope="module")
def tally():
    return Tally(False, run_quickly(30, ranges=True), ranges=True)


def test_a_good_share_of_models_yield_ranges(tally):
    print(tally.counts())
    assert tally.share("a regressor") > 0.15 < tally.share("a classifier")
    assert tally.share("certify: a score moved") > 0.25


def test_no_generated_row_passes_a_proved_end(tally):
    if tally.faulty:
        pytest.fail("\n".join(tally.faults()), pytrace=False)


def test_a_range_that_is_a_thousandth_too_narrow_is_found(monkeypatch):
    real = sr.score_range

    def narrowed(*args, **kwargs):
        found = real(*args, **kwargs)
        high = found.high - 1e-3 * (found.high - found.score)
        return replace(found, proved_high=high)

    monkeypatch.setattr(sr, "score_range", narrowed)
    cases = (run_numbered(0, index, ranges=True) for index in range(20))
    assert any("false proof" in fault for case in cases for fault in case.faults)
