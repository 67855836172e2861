"""Draw what kind of case this is, which the table, the head and the threat must suit."""

from dataclasses import dataclass

import numpy as np

from .findings import Discarded
from .heads import HEADS, OPAQUE
from .modules import draw_bare_module, draw_own_network, draw_skorch_net
from .tables import GAP_RATE, LABELS, MARKERS
from .trees import TREES, taking_categories

# Most are a linear model or an MLP, since there the steps are read most closely.
KINDS = [*["plain"] * 18, *["trees"] * 11, *["categories"] * 3, *["rule"] * 4]
KINDS += [*["module"] * 3, "skorch", "skorch", "bare", *["search"] * 3]
RECIPES = {"trees": TREES, "search": OPAQUE * 6 + HEADS}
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

    @property
    def has_trees(self):
        return self.kind in ("trees", "categories")

    @property
    def is_bare(self):
        return self.kind == "bare"

    @property
    def has_front(self):
        return self.kind not in ("categories", "bare")

    @property
    def front(self):
        return FRONTS.get(self.kind, {})

    @property
    def table(self):
        return TABLES.get(self.kind, {})

    @property
    def gap_rate(self):
        """Trees read a gap themselves, so their few scored rows should often hold one."""
        return 0.5 if self.has_trees else GAP_RATE

    @property
    def labels(self):
        # A rule is read for two classes alone.
        options = {"counts": [2] * 7 + [3]} if self.has_rule else {}
        if self.kind in ("skorch", "bare"):
            return options | {"names": LABELS[:1]}
        # XGBoost takes only positions.
        return options | {"names": LABELS[:1] * 6 * self.has_trees + LABELS}

    def head(self, draw, table, features, n_classes):
        """Return an unfitted head. `features` is called, for those that need a width."""
        if self.kind in NETWORKS:
            return NETWORKS[self.kind](draw, features(), n_classes)
        recipes = RECIPES.get(self.kind, HEADS)
        if self.kind == "categories":
            recipes = taking_categories(table)
        head = draw.pick("kind", recipes).make(draw, table)
        if type(head).__name__ == "LGBMClassifier":
            self._discard_for_lightgbm(table)
        return head

    def _discard_for_lightgbm(self, table):
        is_arrow = table.container in ("polars", "pyarrow")
        has_dictionary = table.container == "pyarrow" and any(
            column.flavour == "category" for column in table.columns
        )
        if (is_arrow and table.having("text")) or has_dictionary:
            raise Discarded("LightGBM aborts the process on this table")


def draw_plan(draw):
    kind = draw.pick("kind", KINDS)
    if kind == "plain":
        return Plan(kind)
    has_rule = kind == "rule" or (kind != "bare" and draw.chance("rule", 0.25))
    is_searched = kind == "search" or draw.chance("searched", 0.1)
    # Only there does a search claim to be exact.
    in_whole_steps = draw.chance("whole steps", 0.85 if is_searched else 0.1)
    return Plan(kind, has_rule, is_searched, in_whole_steps)
