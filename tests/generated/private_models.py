"""Draw the private end of a pipeline, and the settings of its containers."""

import numpy as np
from sklearn.model_selection import FixedThresholdClassifier

import skpca_robust as sr
from skpca_robust.convert._parse import parse

from .pipelines import draw_pipeline
from .safe_steps import LISTED, options_of, recipe

PCA, CLASSIFIER = recipe(sr.DPPCA), recipe(sr.DPMLPClassifier)
THRESHOLD = recipe(FixedThresholdClassifier, estimator=[CLASSIFIER])
# The others cost much more to fit, and show as much of the steps before them.
ENDS = ["pca", "classifier", "threshold", "search", "classifier", *["pca"] * 35]


def draw_private_model(draw, front):
    end, own = draw.pick("end", ENDS), draw.within("last")
    last = {"pca": PCA, "threshold": THRESHOLD}.get(end, CLASSIFIER).make(own)
    model = draw_pipeline(draw, [*front, last])
    _set_containers(draw.within("containers"), model)
    if end != "search":
        return model
    return recipe(
        sr.DPGridSearch,
        estimator=[model],
        param_grid=[{f"{model.steps[-1][0]}__learning_rate": [0.02, 0.5]}],
        public=[vouched_for(model)],
    ).make(draw.within("search"))


def vouched_for(model):
    """Name the one function that the library does not know, as a user would."""
    return tuple(
        name.removesuffix("__func")
        for name, value in model.get_params().items()
        if value is np.nan_to_num
    )


def _set_containers(draw, model):
    for step in parse(model, fitted=False).walk(unfitted=True):
        kind = type(step.estimator)
        is_container = kind in LISTED and step.role in ("chain", "branches")
        own = draw.within(step.name)
        if is_container and own.chance("set", 0.3):
            for name, values in options_of(kind).items():
                setattr(step.estimator, name, own.pick(name, values))
