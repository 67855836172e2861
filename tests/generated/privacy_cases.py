"""Draw two tables that differ in one row or person, and fit the same pipeline on each."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.model_selection import FixedThresholdClassifier

import skpca_robust as sr

from .containers import WORDS
from .findings import Discarded
from .joins import draw_frames, draw_join
from .pipelines import Builder
from .private_models import draw_private_model
from .safe_steps import LABELS, MOSTLY_SAFE
from .tables import can_hold_gap, draw_training_table, gap_of

UNKNOWN_CODE = 9


def draw_privacy_case(draw, description):
    """Return the two tables, and an unfitted model for each."""
    kind = _joined_frames if draw.chance("joined frames", 0.15) else _any_fronts
    tables, fronts = kind(draw)
    models = [draw_private_model(draw, steps) for _, steps in fronts]
    shape = draw.pick("image_shape", [None, None, (1, tables[0].cells.shape[1])])
    for model in models if shape else ():
        names = [name for name in model.get_params() if name.endswith("image_shape")]
        model.set_params(**dict.fromkeys(names, shape))
    texts = [
        [" ".join(model.__repr__(N_CHAR_MAX=10**6).split()), *notes]
        for model, (notes, _) in zip(models, fronts, strict=True)
    ]
    if texts[0] != texts[1]:
        raise Discarded("a step works on one table only")
    first, second = (table.spell(table.cells[-1]) for table in tables)
    description += texts[0]
    description += [f"fitted on {tables[0]}, whose last row is {first} or {second}"]
    return tables, models


def draw_groups(draw, tables, description):
    """Return the tables and their ids. With ids, the second's last person has more rows."""
    if not draw.chance("groups", 0.5):
        return tables, [None, None]
    own, cells = draw.within("groups"), tables[1].cells
    size, n_more = own.pick("size", [1, 2, 3]), own.pick("more rows", [1, 7, 40])
    more = cells[np.resize([-1, 0, -1, 1], n_more)]
    longer = tables[1].with_cells(np.vstack([cells, more]))
    shared = np.arange(len(cells) - 1) % -(-len(cells) // size)
    spell = own.pick("ids", ID_SPELLINGS)
    description.append(
        f"with groups of about {size}, as {spell.__name__}; the last has 1 row or "
        f"{n_more + 1}"
    )
    ids = [spell(np.r_[shared, [-1] * count]) for count in (1, n_more + 1)]
    return [tables[0], longer], ids


def fit_both(draw, tables, models, groups):
    """The last person's labels differ too."""
    shared = np.resize(LABELS, len(tables[0].cells) - 1)
    is_routed = draw.chance("routed", 0.4)
    try:
        for model, table, last, ids in zip(models, tables, LABELS, groups, strict=True):
            y = np.r_[shared, [last] * (len(table.cells) - len(shared))]
            _fit(model, table.build(), y, ids, is_routed)
    except Exception as error:
        raise Discarded("fit fails") from error


def _fit(model, X, y, ids, is_routed):
    if ids is None:
        return model.fit(X, y)
    key = "groups"
    if not isinstance(model, sr.Pipeline | sr.DPGridSearch):
        name, last = model.steps[-1]
        is_routed |= isinstance(last, FixedThresholdClassifier)
        key = key if is_routed else f"{name}__groups"
    with config_context(enable_metadata_routing=is_routed):
        return model.fit(X, y, **{key: ids})


def _text(ids):
    return [f"person {id_}" for id_ in ids]


ID_SPELLINGS = [np.asarray, _text, pd.Series, pd.Categorical]


def _joined_frames(draw):
    join = draw_join(draw.within("join"), notes := [])
    return draw_frames(draw), [(notes, [join]), (notes, [deepcopy(join)])]


def _any_fronts(draw):
    tables = _neighbours(draw.within("table"))
    fronts = [_front(draw, table, {}) for table in tables]
    # One row seldom crosses a round sparse_threshold, so put that between the tables.
    ours, theirs = (builder.densities for builder, _ in fronts)
    between = {k: (v + theirs[k]) / 2 for k, v in ours.items() if theirs.get(k, v) != v}
    if between:
        fronts = [_front(draw, table, between) for table in tables]
    return tables, [(builder.notes, steps) for builder, steps in fronts]


def _front(draw, table, thresholds):
    """Make the same choices for either table, and fit every part on that table."""
    builder = Builder(
        MOSTLY_SAFE,
        table,
        None,
        prefitted_share=0.15,
        densities={},
        thresholds=thresholds,
    )
    return builder, builder.front(draw.within("front"))


def _neighbours(draw):
    """Return tables of the same declared types, whose last rows alone differ."""
    table = draw_training_table(draw, gap_share=0.6)
    table = replace(table, is_shuffled=draw.chance("shuffled", 0.7))
    cells = table.cells.copy()
    # A step gives a row away most readily if no other row is like it.
    is_complete = draw.chance("complete", 0.6)
    positions = table.having("number", "text", "code")
    for j in positions:
        column, own = table.columns[j], cells[:, j]
        if column.categories:
            own[own == column.categories[-1]] = column.categories[0]
        is_missing = np.isnan(own) | (own == gap_of(table, column))
        if is_complete and not is_missing.all():
            own[is_missing] = own[~is_missing][0]
        if can_hold_gap(table, column) and draw.chance(f"{column.name}/empty", 0.1):
            own[:] = gap_of(table, column)
    other = cells.copy()
    other[-1] = cells[0]
    for j in positions:
        options = [other[-1, j], *_odd_values(table, table.columns[j])]
        other[-1, j] = draw.pick(f"{table.columns[j].name}/other row", options)
    return table.with_cells(cells), table.with_cells(table.stored(other))


def _odd_values(table, column):
    if column.categories:
        odd = [column.categories[-1]]
        # In a dtype that lists its categories, a new one would change the public type.
        if column.flavour != "category" and column.dtype != "bool":
            odd.append(len(WORDS) - 1 if column.role == "text" else UNKNOWN_CODE)
    else:
        odd = [0, *(column.limits if column.is_whole else (-1e9, 1e15, 0.5))]
    return odd + [gap_of(table, column)] * len(odd) * can_hold_gap(table, column)
