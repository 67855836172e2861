"""Whatever earns a proof is drawn, in a model that fits and predicts."""

import sys
from importlib.util import find_spec
from itertools import count, product
from random import Random

import numpy as np
import pytest
import torch
from sklearn import linear_model

from skpca_robust.convert._columnwise import INCREASING_FUNCTIONS
from skpca_robust.convert._modules import convert_module
from skpca_robust.convert._native import adapted
from skpca_robust.convert._parse import library_of, parse
from skpca_robust.convert._registry import LISTED, listing_of, unlisted_setting
from skpca_robust.convert._thresholds import wrapped
from skpca_robust.convert._torch_functions import FUNCTIONS
from skpca_robust.data import _dtypes

from .choices import Choices
from .containment import contained
from .findings import Discarded
from .model_cases import draw_rows, draw_steps, fitted_model
from .modules import draw_bare_module
from .oracle import given_of
from .plans import KINDS, REGRESSOR_KINDS, Plan
from .scores import unwrapped
from .settings import COUNTS, ROLES, listed_settings
from .steps import Recipe
from .tables import draw_training_table
from .threats import draw_fields, mutable_of

# The default is the only value that fits here.
PINNED = {
    ("HistGradientBoostingClassifier", "loss"),
    ("Pipeline", "transform_input"),  # It needs metadata routing.
    ("XGBRFClassifier", "callbacks"),
    ("XGBRFClassifier", "early_stopping_rounds"),
    ("XGBRFRegressor", "callbacks"),
    ("XGBRFRegressor", "early_stopping_rounds"),
    ("RUSBoostClassifier", "algorithm"),
}
ITSELF = "the class itself"


def installed(kind):
    """Return a class that is listed by name, or None if this environment lacks it."""
    if not isinstance(kind, str):
        return kind
    library, name = kind.split(".")
    if library == "sklearn" and name == "PassiveAggressiveClassifier":
        return getattr(linear_model, name, None)
    if not find_spec(library):
        return None
    modules = [m for key, m in sys.modules.items() if key.partition(".")[0] == library]
    found = [vars(module)[name] for module in modules if name in vars(module)]
    found = [one for one in found if library_of(one) == library]
    assert found, f"The generator never imports {kind}."
    return found[0]


def all_listed():
    kinds = [(role, found) for role, kind in LISTED if (found := installed(kind))]
    return {
        (role, kind, name)
        for role, kind in kinds
        for name in [ITSELF, *listed_settings(kind)]
        if (kind.__name__, name) not in PINNED
    } | {*INCREASING_FUNCTIONS}


def shown_by(model):
    """Yield each listed class in a model, with each setting that is off its default."""
    head, steps = unwrapped(model)[2], [parse(model)]
    for step in steps:
        steps += [*step.parts, *wrapped(step)]
        kind = type(step.estimator)
        yield getattr(step.estimator, "func", None)
        for role in ROLES:
            is_in_role = (role in ("classifier", "regressor")) == (
                step.estimator is head
            )
            if not (is_in_role and (listing := listing_of(role, kind))):
                continue
            yield role, kind, ITSELF
            names = listing.settings or {*vars(step.estimator)}
            for name in listed_settings(kind):
                if unlisted_setting(step, listing._replace(settings=names - {name})):
                    yield role, kind, name


def seeking(missing, random):
    """Return choices that mostly take an option which is still missing, if there is one."""
    pairs = {(one[1].__name__, one[2]) for one in missing if isinstance(one, tuple)}
    kinds = {kind for kind, _ in pairs}

    def is_missing(name, option):
        if isinstance(option, Recipe):
            return option.kind.__name__ in kinds
        if name.endswith("count"):
            return option == max(COUNTS)
        if isinstance(option, str):
            return (name.rpartition("/")[2], option) in pairs
        return isinstance(option, np.ufunc) and option in missing

    class Seeking(Choices):
        def pick(self, name, options):
            if self.scope + name not in self.made and random.random() < 0.9:
                options = list(options)
                found = [i for i, one in enumerate(options) if is_missing(name, one)]
                if found:
                    self.made[self.scope + name] = random.choice(found)
            return super().pick(name, options)

    return Seeking.at_random(random)


def draw_model(draw, plan):
    # There are many heads, which the plainest table suits best; others show the steps.
    is_for_heads = plan.kind == "trees" or (plan.regresses and plan.kind == "plain")
    training, scored, y = draw_rows(
        Choices.from_names({}) if is_for_heads else draw, plan
    )
    steps = [] if is_for_heads else draw_steps(draw, plan, training, y)[0]
    return adapted(given_of(fitted_model(draw, plan, steps, training, scored, y)))


@pytest.mark.filterwarnings("ignore")
def test_every_listed_class_setting_and_increasing_function_is_drawn():
    pytest.importorskip("dp_accounting")
    missing, seeds = all_listed(), count()
    kinds = [
        kind
        for kind in dict.fromkeys(KINDS)
        if kind not in ("bare", "search", "average")
    ]
    plans = [Plan(kind, has_rule=kind == "rule") for kind in kinds]
    plans += [Plan("plain", has_named_steps=True), Plan("trees", is_robust=True)]
    plans += [Plan(kind, regresses=True) for kind in dict.fromkeys(REGRESSOR_KINDS)]
    # Each kind of model is drawn until so many in a row have shown nothing new.
    for patience, plan in product([2, 6, 20, 60], plans):
        n_idle = 0
        while missing and n_idle < patience:
            n_idle += 1
            try:
                with contained():
                    model = draw_model(seeking(missing, Random(next(seeds))), plan)
            except Discarded:
                continue
            if found := missing & {*shown_by(model)}:
                missing, n_idle = missing - found, 0
    assert not missing, f"Give these a recipe, or a value in `examples`: {missing}"


def test_every_listed_torch_function_is_drawn_and_converted(monkeypatch):
    missing = {*FUNCTIONS}
    for name, convert in FUNCTIONS.items():

        def noting(call, convert=convert):
            missing.discard(call.name)
            return convert(call)

        monkeypatch.setitem(FUNCTIONS, name, noting)
    features = np.arange(12.0).reshape(3, 4)
    for seed in range(1000):
        module = draw_bare_module(Choices.at_random(Random(seed)), features, 2).module
        rows = torch.tensor(features, dtype=next(module.parameters()).dtype)
        found = convert_module(module.eval(), rows)
        assert not isinstance(found, str), f"{module} {found}"
        if not missing:
            break
    assert not missing, "Give these a place in `convolutions`."


def test_every_listed_dtype_is_drawn_in_a_column_that_may_change():
    missing = {*_dtypes.LISTED}
    for seed in range(1000):
        draw = Choices.at_random(Random(seed))
        table = draw_training_table(draw.within("table"))
        fields = draw_fields(draw.within("threat"), table, np.arange(2))
        names = _dtypes.dtype_names(X := table.build())
        np.testing.assert_array_equal(table.read(X), table.cells)
        if not (missing := missing - {names[j] for j in mutable_of(table, fields)}):
            break
    assert not missing, "Give these a place in `tables`, and a writer in `containers`."
