"""Take a few of an estimator's listed settings off their defaults."""

import copy
import inspect
from functools import cache
from importlib import import_module

from sklearn.utils._param_validation import (
    InvalidParameterError,
    StrOptions,
    validate_parameter_constraints,
)

from skpca_robust.convert._parse import library_of
from skpca_robust.convert._registry import LISTED, listing_of

from .choices import DIGITS
from .examples import OWN, SHARED, FromData, With

# Importing these fills the list.
for _name in ("_boosting", "_classifier", "_private"):
    import_module(f"skpca_robust.training.{_name}")
import_module("skpca_robust.convert._graph")

ROLES = sorted({role for role, _ in LISTED})
COUNTS = [0, 1, 1, 2, 2, 3, 3]
# Our own classes list no settings, so all count but these, which only steer the fit.
FIT_ONLY = """accountant adversarial alpha attack attack_step_size attack_steps augment
    batch_size bounds callbacks class_weight data_norm delta device eps epsilon
    feature_scale learning_rate loss max_epochs max_grad_norm monitor n_steps norm patience
    proof_penalty random_state sampler sampling_rate schedule solver synthesizer threat
    trades_weight validation_size verbose warm_start warmup_epochs weight_decay"""


@cache
def listed_settings(kind):
    """Return those that the installed version of the class takes."""
    listing = next(filter(None, (listing_of(role, kind) for role in ROLES)), None)
    known = inspect.signature(kind).parameters
    if listing is None:
        return []
    if listing.settings is None:
        return sorted({*known} - {*FIT_ONLY.split()})
    takes_any = any(p.kind is p.VAR_KEYWORD for p in known.values())
    return sorted(name for name in listing.settings if takes_any or name in known)


@cache
def examples(kind, name):
    """Return values for a setting, or none if a recipe must give it."""
    library = library_of(kind)
    for key in (f"{library}.{kind.__name__}", kind.__name__, library):
        if name in OWN.get(key, ()):
            return OWN[key][name]
    rules = getattr(kind, "_parameter_constraints", {}).get(name)
    if shared := [v for v in SHARED.get(name, ()) if _is_allowed(v, rules)]:
        return shared
    if not isinstance(rules, list):
        return []
    values = [False, True] * any(rule == "boolean" for rule in rules)
    for rule in rules:
        values += sorted(rule.options) if isinstance(rule, StrOptions) else []
    default = inspect.signature(kind).parameters[name].default
    return [value for value in values if value not in (default, "deprecated", "warn")]


def vary(draw, estimator, drawn=(), data=None):
    """Set up to three that are not `drawn` already. `data()` gives its rows and labels."""
    kind, draw = type(estimator), draw.within("settings")
    free = [n for n in listed_settings(kind) if n not in drawn and examples(kind, n)]
    for i in range(draw.pick("count", COUNTS) if free else 0):
        # A choice is one digit of a case's code, and LightGBM has more settings than that.
        n_pages = -(-len(free) // len(DIGITS))
        page = free[draw.pick(f"{i}/page", range(n_pages)) :: n_pages]
        name = draw.pick(f"{i}/{kind.__name__}", page)
        value = draw.pick(f"{i}/value", examples(kind, name))
        value = value if isinstance(value, With) else With(value)
        for key, one in {name: value.value, **value.others}.items():
            one = (
                one.value(*data()) if isinstance(one, FromData) else copy.deepcopy(one)
            )
            estimator.set_params(**{key: one})
    return estimator


def _is_allowed(value, rules):
    value = value.value if isinstance(value, With) else value
    if rules is None or isinstance(value, FromData):
        return True
    try:
        validate_parameter_constraints({"value": rules}, {"value": value}, "")
    except InvalidParameterError:
        return False
    return True
