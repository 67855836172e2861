"""Draw the steps of category_encoders and feature-engine, which find columns by name."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .pipelines import MAX_DEPTH, Builder, pipeline_of
from .reach import Reach
from .steps import OFF, ON, FromSchema, Recipe

NAMED_TABLE = {
    "containers": ["pandas"] * 8 + ["numpy", "objects"],
    "has_categories": True,
    "gap_share": 0.4,
    "markers": [np.nan],
}
NAMES = FromSchema(lambda _, columns: [column.name for column in columns])
CODES = FromSchema(
    lambda table, columns: [
        {"col": label, "mapping": {v: 3 * i % 5 for i, v in enumerate(_values(column))}}
        for label, column in zip(LABELS.value(table, columns), columns, strict=True)
    ]
)
# feature-engine calls an array's columns as our frames do; category_encoders counts them.
LABELS = FromSchema(
    lambda table, columns: [
        c.name if table.container == "pandas" else int(c.name[1:]) for c in columns
    ]
)
FILLS = FromSchema(lambda _, columns: {column.name: -1 for column in columns})
KEYWORDS = FromSchema(lambda _, columns: {columns[0].name: ["long", "c"]})
HIERARCHY = FromSchema(
    lambda table, columns: {
        label: {"first": tuple(_values(column)[:2]), "rest": tuple(_values(column)[2:])}
        for label, column in zip(LABELS.value(table, columns), columns, strict=True)
    }
)


def _values(column):
    return column.decoded(column.categories)


def _category_encoders(cols):
    import category_encoders as ce
    from category_encoders import wrapper

    own = {
        "OrdinalEncoder": {"mapping": [None, CODES]},
        "HashingEncoder": {"max_process": [1]},
    }
    inner = [Recipe(kind, cols=cols) for kind in (ce.TargetEncoder, ce.CatBoostEncoder)]
    return [
        *(Recipe(getattr(ce, n), cols=cols, **own.get(n, {})) for n in ce.__all__),
        Recipe(ce.TargetEncoder, cols=[LABELS], hierarchy=[HIERARCHY]),
        Recipe(wrapper.NestedCVWrapper, feature_encoder=inner, cv=[2]),
        Recipe(wrapper.PolynomialWrapper, feature_encoder=inner),
    ]


def _feature_engine(variables):
    from feature_engine import encoding as fe

    which = {"variables": variables, "ignore_format": [True, True, False]}
    plain = (
        fe.OneHotEncoder,
        fe.OrdinalEncoder,
        fe.CountFrequencyEncoder,
        fe.MeanEncoder,
    )
    return [
        *(Recipe(kind, **which) for kind in (fe.OneHotEncoder, *plain)),
        Recipe(fe.WoEEncoder, fill_value=[0.1], **which),
        Recipe(fe.StringSimilarityEncoder, keywords=[None, KEYWORDS], **which),
        Recipe(
            fe.DecisionTreeEncoder,
            cv=[2],
            regression=OFF,
            param_grid=[{"max_depth": [2]}],
            **which,
        ),
    ]


def _encoders(cols, variables):
    found = []
    with suppress(ImportError):
        found += _category_encoders(cols)
    with suppress(ImportError):
        found += _feature_engine(variables)
    return found


# For text, which they can also find themselves; for codes; and for all that they get.
ENCODERS = {
    "text": _encoders([LABELS, None], [NAMES, None]),
    "code": _encoders([LABELS], [NAMES]),
}
IN_A_BRANCH = _encoders(["all"], [None])
INDICATORS, IMPUTERS, UNPROVED, FILLERS, POOLERS = [], [], [], [], []
with suppress(ImportError):
    from feature_engine import imputation as imp
    from feature_engine.encoding import RareLabelEncoder

    # fmt: off
    WHICH = {"variables": [NAMES, None]}
    INDICATORS = [Recipe(imp.AddMissingIndicator, **WHICH)]
    IMPUTERS = [
        Recipe(imp.MeanMedianImputer, **WHICH), Recipe(imp.EndTailImputer, **WHICH),
        Recipe(imp.ArbitraryNumberImputer, imputer_dict=[None, FILLS], **WHICH),
    ]
    UNPROVED = [Recipe(imp.RandomSampleImputer, variables=[NAMES]),
                Recipe(imp.DropMissingData, variables=[NAMES])]
    FILLERS = [Recipe(imp.CategoricalImputer, ignore_format=OFF, **WHICH)]
    POOLERS = [Recipe(RareLabelEncoder, tol=[0.25], n_categories=[2, 5], ignore_format=ON,
                      variables=[NAMES])]
    # fmt: on


class NamedBuilder(Builder):
    """Mostly each step takes the whole table, as is usual with these."""

    def front(self, draw):
        table = self.table
        if IN_A_BRANCH and draw.chance("in branches", 0.2):
            self.palette = replace(self.palette, encoders=IN_A_BRANCH)
            return super().front(draw)
        steps, X, imputed = [], table.build(), 0.85 if table.has_gaps else 0.25
        places = [
            ("indicator", INDICATORS, ["number"], 0.25),
            # On a missing value, these give a row no answer of its own.
            ("unproved", UNPROVED, ["number"], 0.15 * (not table.has_gaps)),
            ("imputer", IMPUTERS, ["number"], imputed),
            ("filler", FILLERS, ["text"], imputed),
            ("pooler", POOLERS, ["text", "code"], 0.2),
        ]
        for place, recipes, roles, share in places:
            if draw.chance(f"{place}/used", share):
                X = self._add_for(draw, place, steps, X, recipes, roles)
        for role, recipes in ENCODERS.items():
            for attempt in (role, f"spare {role}", f"last {role}"):
                before, X = X, self._add_for(draw, attempt, steps, X, recipes, [role])
                if X is not before:
                    self.encoded.add(role)
                    break
        after = draw.within("after")
        return steps + self._numbers(after, X, (), MAX_DEPTH, table.has_gaps)

    def _add_for(self, draw, place, steps, X, recipes, roles):
        columns = [self.table.columns[j] for j in self.table.having(*roles)]
        if not (columns and recipes):
            return X
        step = self._step(draw.within(place), recipes, columns, X)
        return self._add(draw, place, steps, X, step)


class ReachOfForgotten(Reach):
    """A value that is made up may stand for the categories that an encoder forgot."""

    def _is_category(self, group, cells):
        known = super()._is_category(group, cells)
        if len(group) > 1:
            return known
        column = self.table.columns[group[0]]
        is_text = column.role == "text"
        return known | (cells[:, 0] == -1 if is_text else np.isfinite(cells[:, 0]))


def reach_behind(steps):
    """Return the class that says what a threat allows behind these steps."""
    forgets = any(
        name.endswith(("drop_last", "top_categories", "replace_with")) and value
        for name, value in pipeline_of(steps).get_params().items()
    )
    return ReachOfForgotten if forgets else Reach
