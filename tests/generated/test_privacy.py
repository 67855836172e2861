import inspect
from itertools import chain
from random import Random

import numpy as np
import pytest

from skpca_robust.convert._parse import parse
from skpca_robust.convert._safe_steps import settings_fault

from .campaign import Tally, run_case, run_quickly
from .choices import Choices
from .findings import Discarded
from .privacy_cases import draw_privacy_case
from .private_models import ENDS
from .safe_steps import LISTED

for extra in ("dp_accounting", "opendp"):
    pytest.importorskip(extra)
N_ENDS = len(set(ENDS))


@pytest.fixture(scope="module")
def tally():
    return Tally(True, run_quickly(100, privacy=True))


def test_a_good_share_of_pipelines_are_called_private(tally):
    print(tally.counts())
    assert tally.share("both fits private") > 0.3
    assert tally.share("private for groups") > 0.1


def test_independent_steps_ignore_a_replaced_row(tally):
    if tally.faulty:
        pytest.fail("\n".join(tally.faults()), pytrace=False)


@pytest.mark.parametrize("end", range(N_ENDS), ids=ENDS[:N_ENDS])
def test_each_private_end_is_fitted_and_checked(end):
    findings = run_case(Choices.from_names({"end": end}), privacy=True)
    assert (findings.outcomes, findings.faults) == (["both fits private"], {})


def safe_settings(model):
    """Yield the class and the name of each setting that is safe, and not the default."""
    for step in parse(model, fitted=False).walk():
        kind = type(step.estimator)
        if kind in LISTED and not settings_fault(step.estimator):
            for name, setting in inspect.signature(kind).parameters.items():
                if repr(vars(step.estimator)[name]) != repr(setting.default):
                    yield kind, name


class Evenly(Choices):
    """Takes a rare value of a listed setting as often as a common one."""

    def pick(self, name, options):
        if name in {"end", *chain(*LISTED.values())}:
            options = {id(option): option for option in options}.values()
        return super().pick(name, options)


@pytest.mark.filterwarnings("ignore")
def test_every_listed_class_and_setting_is_drawn():
    missing = {(kind, name) for kind, names in LISTED.items() for name in names}
    for index in range(1000):
        try:
            with np.errstate(all="ignore"):
                _, (model, _) = draw_privacy_case(Evenly.at_random(Random(index)), [])
        except Discarded:
            continue
        if not (missing := missing - set(safe_settings(model))):
            break
    assert not missing, "Give these values in safe_steps.OPTIONS, and a place."
