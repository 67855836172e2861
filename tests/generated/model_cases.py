"""Draw a fitted model and a threat, with the decision boundary at the threat's edge."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import skpca_robust as sr
from skpca_robust.convert._registry import listing_of

from .containment import fit
from .enumeration import rows_downhill, rows_on_grid, rows_within
from .findings import Discarded
from .named_steps import NamedBuilder, reach_behind
from .oracle import Oracle
from .pipelines import Builder, pipeline_of
from .plans import Plan, draw_plan
from .reach import Reach
from .regressors import Predicted
from .rules import with_rule
from .scores import raise_score, text_of, unwrapped
from .settings import vary
from .splits import with_rows_at_the_edge
from .steps import KNOWN
from .tables import draw_labels, draw_scored_table, draw_training_table
from .threats import draw_fields, make_threat

# Shares of the score's range by which the worst listed row passes the boundary.
OVERSHOOTS = [1e-1, 1e-2, 1e-2, 1e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-9]
OVERSHOOTS += [-1e-1, -1e-4, -1e-9]
PIPELINES = [Pipeline, sr.Pipeline]
with suppress(ImportError):
    import imblearn.pipeline

    PIPELINES.append(imblearn.pipeline.Pipeline)


@dataclass
class ModelCase:
    plan: Plan
    oracle: Oracle
    reach: Reach
    threat: sr.Threat
    labels: np.ndarray  # the true class of each scored row, as a position
    within: list[np.ndarray]  # for each scored row, the rows that it may become


def draw_model_case(draw, description, regresses=False):
    """If it `regresses`, every row has class 0, and its second score is the prediction."""
    plan = draw_plan(draw.within("plan"), regresses)
    training, scored, y = draw_rows(draw, plan)
    steps, builder = draw_steps(draw, plan, training, y)
    if plan.has_front and training.having("code") and "code" not in builder.encoded:
        # Then only the scored frame can tell the library what the categories are.
        scored = replace(scored, declares_categories=True)

    fields = draw_fields(
        draw.within("threat"), scored, np.unique(y), plan.in_whole_steps
    )
    fields |= {"classes": None} if regresses else {}
    reach = reach_behind(steps)(
        scored, fields, builder.markers, "code" in builder.encoded
    )
    rng = draw.rng("enumeration")
    within = [rows_within(reach, row, training.cells, rng) for row in scored.cells]
    if plan.has_trees:
        training, y = with_rows_at_the_edge(
            draw.within("splits"), training, y, reach, within
        )
    if plan.has_trees or plan.is_searched:
        within = [
            np.vstack([rows, rows_on_grid(reach, rows[0], training.cells, rng)])
            for rows in within
        ]

    threat = make_threat(draw.within("threat"), scored, fields)
    model = fitted_model(draw, plan, steps, training, scored, y, threat)
    if hasattr(head := unwrapped(model)[2], "sparsify") and draw.chance(
        "sparsify", 0.1
    ):
        head.sparsify()
        builder.notes.append("the head was sparsified")
    oracle = Oracle(Predicted(model) if regresses else model, training, scored)
    overshoot = draw.pick("overshoot", OVERSHOOTS)
    within[0] = _move_boundary(oracle, reach, within[0], overshoot)
    labels = oracle.labels(scored.cells)
    if np.isnan(labels).any():
        raise Discarded("predict fails")
    labels = labels.astype(int)
    if len(labels) > 1 and draw.chance("wrong label", 0.1):
        labels[-1] = (labels[-1] + 1) % len(oracle.classes)
    description += [
        text_of(model),
        *builder.notes,
        f"{plan}",
        f"fitted on {training}, with classes {oracle.classes.tolist()}",
        f"scored on {scored}: {[scored.spell(row) for row in scored.cells]}",
        f"{threat!r}; the intercept is set for row 0 to overshoot by {overshoot:g}",
    ]
    # A function's address differs from run to run.
    description[:] = [re.sub(r" at 0x\w+", "", line) for line in description]
    return ModelCase(plan, oracle, reach, threat, labels, within)


def draw_rows(draw, plan):
    """Return the rows to fit on, the rows to score, and the labels of the first."""
    training = draw_training_table(draw.within("table"), **plan.table)
    scored = draw_scored_table(
        draw.within("table"), training, draw.pick("rows", [1, 3, 4]), plan.gap_rate
    )
    return training, scored, draw_labels(draw.within("labels"), training, **plan.labels)


def draw_steps(draw, plan, training, y):
    make = NamedBuilder if plan.has_named_steps else Builder
    builder = make(KNOWN, training, y, **plan.front)
    return builder.front(draw.within("front")) if plan.has_front else [], builder


def fitted_model(draw, plan, steps, training, scored, y, threat=None):
    """Fit the first of a few heads that suits the features."""

    @cache
    def features(is_scored=False):
        if not steps:
            return (scored if is_scored else training).build()
        whole = pipeline_of([*map(clone, steps), "passthrough"])
        X = whole.fit_transform(training.build(), y)
        return whole.transform(scored.build()) if is_scored else X

    for attempt in ("head", "spare head", "last head"):
        try:
            model = plan.head(draw.within(attempt), training, features, y, threat)
            if not plan.is_bare:
                parts = [*map(clone, steps), model]
                model = _wrapped(
                    draw.within(attempt.replace("head", "wrappers")), plan, parts, y
                )
            fit(model, training.build(), y)
        except Exception:
            failure = "fit fails"
            continue
        try:
            model.predict(scored.build())
        except Exception:
            failure = "predict fails"
            continue
        is_frozen = not plan.is_bare and draw.chance("wrappers/frozen", 0.05)
        return FrozenEstimator(model) if is_frozen else model
    raise Discarded(failure)


def _wrapped(draw, plan, steps, y):
    place = plan.has_rule and draw.pick("rule/around", ["head", "pipeline"])
    if place == "head":
        steps[-1] = with_rule(draw.within("rule"), steps[-1], np.unique(y))
    if len(steps) > 1 and draw.chance("nested head", 0.1):
        steps = [*steps[:-2], pipeline_of(steps[-2:])]
    elif len(steps) > 2 and draw.chance("nested front", 0.2):
        steps = [pipeline_of(steps[:-1]), steps[-1]]
    model = _chained(draw, steps) if len(steps) > 1 else steps[0]
    if place == "pipeline":
        model = with_rule(draw.within("rule"), model, np.unique(y))
    if draw.chance("search", 0.05):
        everything = np.arange(len(y))
        return GridSearchCV(
            model, {}, cv=[(everything, everything)], error_score="raise"
        )
    return model


def _chained(draw, steps):
    """Return a pipeline, with a few listed settings of each container in it varied."""
    # imbalanced-learn's takes no pipeline as a step.
    is_flat = not any(isinstance(step, Pipeline) for step in steps[:-1])
    model = pipeline_of(steps, draw.pick("pipeline", PIPELINES[: 3 if is_flat else 2]))
    for name, part in {"whole": model, **model.get_params()}.items():
        if listing_of("container", type(part)) and draw.chance(f"{name}/varied", 0.25):
            vary(draw.within(name), part)
    return model


def _move_boundary(oracle, reach, rows, overshoot):
    """Shift the intercept for one row, ``rows[0]``, and return a longer list for it."""
    scores = oracle.scores(rows[:1])[0]
    if not np.isfinite(scores).all():
        return rows
    label = scores.argmax()
    margins = oracle.margins(rows, label)
    more = rows_downhill(reach, rows[0], rows, margins)
    margins = np.r_[margins, oracle.margins(more, label)]
    margins = margins[np.isfinite(margins)]
    if len(margins) and (spread := margins[0] - margins.min()) > 0:
        raise_score(oracle.model, label, -margins.min() - overshoot * spread)
    return np.vstack([rows, more])
