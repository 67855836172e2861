import pytest

from .campaign import Tally, run_quickly


@pytest.fixture(scope="module")
def tally():
    return Tally(False, run_quickly(100, privacy=False))


def test_a_good_share_of_models_yield_claims(tally):
    print(tally.counts())
    assert tally.share("attack: exact") + tally.share("search: exact") > 0.2
    assert tally.share("certify: proved some rows") > 0.2
    assert tally.share("to_torch: compared") > 0.12
    assert tally.share("oracle: flipped the row at the boundary") > 0.25


def test_no_generated_model_refutes_a_claim(tally):
    if tally.faulty:
        pytest.fail("\n".join(tally.faults()), pytrace=False)
