"""Draw formulas whose poles, kinks and domains end at values that the rows hold."""

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import PolynomialFeatures

import skpca_robust as sr

from .containers import as_numbers
from .steps import OFF, ON, Recipe

# Of the places in a pipeline where formulas may stand.
SHARE = 0.05
# fmt: off
SHAPES = [
    "{} / {}", "{} / {}", "1 / {}", "{} * {}", "{} - {}", "{} + 3 * {}", "-{}", "abs({})",
    "min({}, {})", "max({}, {}, 1)", "log({})", "log1p({})", "sqrt({})", "exp({})",
    "{} ** 2", "{} ** 3", "{} ** -1", "{} ** -2", "{} ** 0.5", "{} ** -0.5", "{} ** 0",
]
POLYNOMIAL = Recipe(PolynomialFeatures, degree=[2, 3, (2, 2)], interaction_only=OFF,
                    include_bias=ON, order=["C", "F"])
FILL = Recipe(SimpleImputer, strategy=["median", "constant"], fill_value=[None, 7],
              add_indicator=OFF, keep_empty_features=ON)
# fmt: on


def draw_formulas(draw, X):
    """Return a step that adds to the columns of `X`, or replaces some."""
    recipe = draw.pick("kind", [Recipe(sr.DerivedColumns)] * 4 + [POLYNOMIAL])
    if recipe is POLYNOMIAL:
        return recipe.make(draw)
    names = getattr(X, "column_names", getattr(X, "columns", ()))
    names = [*names] or [f"x{j}" for j in range(X.shape[1])]
    values = dict(zip(names[:8], as_numbers(X).T, strict=False))
    return _derived(draw, values, [*values, *["new", "newer"] * len(values)])


def draw_replacements(draw, table):
    """Return formulas that keep the table's layout, and may read its codes."""
    read = table.having("number", "code", "one-hot")
    values = {table.columns[j].name: table.cells[:, j] for j in read}
    names = [table.columns[j].name for j in table.having("number")]
    return _derived(draw, values, names)


def _derived(draw, values, names):
    formulas = {}
    for turn in range(draw.pick("count", [1, 1, 2])):
        own = draw.within(f"formula{turn}")
        name = own.pick("name", names)
        if name not in formulas:
            formulas[name] = _formula(own, values, own.pick("depth", [1, 1, 2]))
            values.setdefault(name, np.ones(1))
    return sr.DerivedColumns(formulas)


def _formula(draw, values, depth):
    if depth:
        shape = draw.pick("shape", SHAPES)
        parts = (draw.within(f"part{i}") for i in range(shape.count("{}")))
        return shape.format(*(f"({_formula(p, values, depth - 1)})" for p in parts))
    name = draw.pick("column", values)
    known = np.sort(values[name][np.isfinite(values[name])])
    if not len(known) or not draw.chance("shifted", 0.6):
        return f"`{name}`"
    # The oracle tries each training value that a move reaches, and so hits the pole.
    zero = float(known[int(draw.pick("zero", [0.5, 0, 0.2, 0.8]) * len(known))])
    unit = float(np.ptp(known) / 4) if draw.chance("scaled", 0.5) else 1
    return f"(`{name}` - {zero!r}) / {unit or 1!r}"
