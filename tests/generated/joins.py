"""Draw nested joins of pandas frames, whose steps each have their own output setting."""

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer
from sklearn.random_projection import GaussianRandomProjection

import skpca_robust as sr

from .containers import Column, Table
from .pipelines import pipeline_of
from .safe_steps import recipe
from .steps import OFF, Recipe

FUNCTION = Recipe(
    FunctionTransformer,
    func=[np.tanh, None, np.nan_to_num],
    validate=OFF,
    feature_names_out=[None, None, "one-to-one"],
)
STEPS = [
    FUNCTION,
    FUNCTION,
    recipe(GaussianRandomProjection),
    recipe(sr.RandomProjector, n_components=[None, 1]),
]


def draw_frames(draw):
    """Return two frames with an index out of order, whose last rows alone differ."""
    cells = draw.rng("cells").uniform(0.1, 0.9, (9, 2))
    columns = tuple(Column(name, "number", "float64") for name in ("x0", "x1"))
    table = Table("pandas", columns, cells[:-1], is_shuffled=True)
    return table, table.with_cells(np.delete(cells, -2, axis=0))


def draw_join(draw, notes, depth=0):
    names = "ab"[: draw.pick("branches", [2, 1] if depth else [2])]
    parts = [(name, _branch(draw.within(name), notes, depth)) for name in names]
    if draw.chance("union", 0.5):
        return _with_output(draw, notes, FeatureUnion(parts))
    parts = [(*part, slice(None)) for part in parts]
    return _with_output(draw, notes, ColumnTransformer(parts, sparse_threshold=0))


def _branch(draw, notes, depth):
    steps = []
    for place in range(draw.pick("length", [1, 2, 2, 3])):
        own = draw.within(place)
        if not depth and own.chance("nested", 0.2):
            steps.append(draw_join(own, notes, depth + 1))
        else:
            step = own.pick("kind", STEPS).make(own)
            steps.append(_with_output(own, notes, step))
    return pipeline_of(steps)


def _with_output(draw, notes, step):
    """Set this step's output alone, where `set_output` would set its parts' too."""
    if output := draw.pick("output", [*["pandas"] * 6, None, "default", "polars"]):
        step._sklearn_output_config = {"transform": output}
        notes.append(f"{draw.scope} gives {output} output")
    return step
