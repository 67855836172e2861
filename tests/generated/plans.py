"""Draw what kind of case this is, which the table, the head and the threat must suit."""

from dataclasses import dataclass

import numpy as np

from skpca_robust.data._dtypes import NUMBERS, dtype_names

from .containers import FRAMES, as_numbers
from .heads import AVERAGES, HEADS, OPAQUE
from .modules import draw_bare_module, draw_own_network, draw_skorch_net
from .named_steps import IN_A_BRANCH, NAMED_TABLE
from .regressors import REGRESSORS, TARGETS, TREE_REGRESSORS, draw_skorch_regressor
from .robust_boosting import CONSTRAINED, made_robust
from .tables import GAP_RATE, LABELS, MARKERS
from .trees import TREES, Native, family_of, taking_categories, with_early_stopping

# Most are a linear model or an MLP, since there the steps are read most closely.
KINDS = [*["plain"] * 18, *["trees"] * 11, *["categories"] * 3, *["rule"] * 4]
KINDS += [*["module"] * 3, *["skorch"] * 3, "bare", "bare", *["search"] * 3]
KINDS += ["native", "native", "average", "average"]
REGRESSOR_KINDS = [*["plain"] * 5, *["trees"] * 5, "categories", "skorch", "native"]
RECIPES = {"search": OPAQUE * 6 + HEADS, "average": AVERAGES}
NETWORKS = {
    "module": draw_own_network,
    "skorch": draw_skorch_net,
    "bare": draw_bare_module,
}
TABLES = {
    "trees": {"gap_share": 0.6, "markers": [np.nan] * 9 + MARKERS},
    "categories": {
        "containers": ["pandas"] * 4 + ["polars", "numpy"],
        "is_native": True,
        "gap_share": 0.5,
        "markers": [np.nan],
    },
    "native": {"gap_share": 0.6, "markers": [np.nan]},
    "skorch": {"containers": ["numpy"]},
    "bare": {"containers": ["numpy", "fortran"], "gap_share": 0},
}
# skorch would take a frame's columns for keyword arguments.
FRONTS = {"trees": {"imputed_share": 0.3}, "skorch": {"makes_frames": False}}


@dataclass(frozen=True)
class Plan:
    kind: str
    has_rule: bool = False
    is_searched: bool = False
    in_whole_steps: bool = False
    regresses: bool = False
    has_named_steps: bool = False
    is_robust: bool = False

    @property
    def has_trees(self):
        return self.kind in ("trees", "categories", "native")

    @property
    def has_module(self):
        return self.kind in NETWORKS

    @property
    def is_bare(self):
        """Whether the library gets what is inside the head, with nothing around it."""
        return self.kind in ("bare", "native")

    @property
    def has_front(self):
        return self.kind not in ("categories", "bare", "native")

    @property
    def front(self):
        return FRONTS.get(self.kind, {})

    @property
    def table(self):
        return NAMED_TABLE if self.has_named_steps else TABLES.get(self.kind, {})

    @property
    def gap_rate(self):
        """Trees read a gap themselves, so their few scored rows should often hold one."""
        return 0.5 if self.has_trees else GAP_RATE

    @property
    def labels(self):
        if self.regresses:
            return {"counts": [3], "names": [TARGETS]}
        # A rule is read for two classes alone.
        options = {"counts": [2] * 7 + [3]} if self.has_rule else {}
        if self.kind in ("skorch", "bare", "native"):
            return options | {"names": LABELS[:1]}
        # XGBoost takes only positions.
        return options | {"names": LABELS[:1] * 6 * self.has_trees + LABELS}

    def head(self, draw, table, features, y, threat):
        """Return a head that is ready for `fit`. `features()` gives what it will read."""
        if self.has_module:
            make = draw_skorch_regressor if self.regresses else NETWORKS[self.kind]
            return make(draw, as_numbers(features()), len(set(y)))
        recipe = draw.pick("kind", self._recipes(table))
        if family_of(recipe) in ("LGBM", "Voting") and any(
            _aborts_lightgbm(features(is_scored)) for is_scored in (False, True)
        ):
            raise ValueError("LightGBM would abort the process on these features.")
        head = recipe.make_varied(draw, table, (), lambda: (features(), y))
        if self.kind == "native":
            return Native(head)
        if self.is_robust:
            return made_robust(draw.within("robust"), head, threat)
        return with_early_stopping(head, features, y) if self.has_trees else head

    def _recipes(self, table):
        if not self.has_trees:
            return REGRESSORS if self.regresses else RECIPES.get(self.kind, HEADS)
        recipes = TREE_REGRESSORS if self.regresses else TREES
        if self.is_robust:
            recipes = [r for r in recipes if family_of(r) in CONSTRAINED]
        if self.kind == "trees":
            return recipes
        if self.kind == "categories" or table.having("text"):
            recipes = taking_categories(table, recipes)
        is_native = self.kind == "native"
        return [r for r in recipes if not is_native or family_of(r) in ("LGBM", "XGB")]


def _aborts_lightgbm(X):
    """Of Arrow's types, it takes only plain numbers."""
    is_arrow = isinstance(X, FRAMES["polars"] | FRAMES["pyarrow"])
    return is_arrow and not {*dtype_names(X)} <= {*NUMBERS} - {"float16"}


def draw_plan(draw, regresses=False):
    if regresses:
        return Plan(draw.pick("kind", REGRESSOR_KINDS), regresses=True)
    kind = draw.pick("kind", KINDS)
    is_named = kind in ("plain", "trees", "rule") and draw.chance("named steps", 0.15)
    is_named &= bool(IN_A_BRANCH)  # Those libraries are optional.
    if kind == "plain":
        return Plan(kind, has_named_steps=is_named)
    has_rule = kind == "rule" or (not Plan(kind).is_bare and draw.chance("rule", 0.25))
    is_searched = kind == "search" or draw.chance("searched", 0.1)
    # Only there does a search claim to be exact.
    in_whole_steps = draw.chance("whole steps", 0.85 if is_searched else 0.1)
    is_robust = kind in ("trees", "categories") and draw.chance("robust", 0.3)
    return Plan(kind, has_rule, is_searched, in_whole_steps, False, is_named, is_robust)
