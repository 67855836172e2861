"""Trees, which reach the model's own leaves and add them up to the same last digit.

ONNX's operator gives float32, and adds in an order that turns on the number of threads.
So it only finds the leaves here, and gives the place of each one's value in a table.
"""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from onnx import numpy_helper

from ...data._rows import Rows
from ...graph._claim import UnsupportedModelError
from ...graph._ops import Opaque
from ...graph._source import Source
from ...graph._trees import Nodes, Trees
from ._encoders import codes_of, is_missing, keys_of, refuse_unknown, unseen_value
from ._limits import limits_on_inputs
from ._made_up import answer, changed, quietly, zeros
from ._writer import ML, Column, Columns, Writer, columns_of

# float32 counts exactly up to here.
_MOST_VALUES = 2**24
# How far a long sum may be off, as a share of a feature's size.
_ROUNDING = {"f": 2.0**-16, "d": 2.0**-38}


def as_read(forest: Trees, source: Source, width: int, given: Rows | None) -> Trees:
    """Return the trees as they read such features."""
    forest = replace(forest, source=source)
    if given is None and (forest.categories or forest.skips_zeros):
        raise ValueError(
            "how it reads its features turns on their container. Use this package's "
            "to_onnx, which takes rows."
        )
    with quietly():
        found = forest.on(zeros(width) if given is None else given)
    if isinstance(found, Opaque):
        raise UnsupportedModelError(f"{source} cannot be exported: {found.reason}")
    assert isinstance(found, Trees)
    return found


def write_trees(g: Writer, forest: Trees, columns: Columns, given: Rows | None) -> str:
    """Return the sum for each class. Of two classes, a booster has the second's alone."""
    given = zeros(len(columns)) if given is None else given
    features, nodes = _features(g, forest, columns, given)
    x = g.matrix(features)
    # The constant comes first, as a tree of one leaf.
    base = np.zeros(nodes.values.shape[1]) + forest.base
    leaf = *np.array([[0], [0], [-1], [-1], [0]]), base[None]
    joined = [np.concatenate(pair) for pair in zip(leaf, nodes[:-1], strict=True)]
    nodes = Nodes._make([*joined, {}])
    roots = np.r_[0, forest.roots + 1]
    is_margin = forest.link != "vote" and len(base) == 2
    values = np.diff(nodes.values) if is_margin else nodes.values
    return g.double(_sums(g, x, nodes._replace(values=values), roots, forest.dtype))


def _features(
    g: Writer, forest: Trees, columns: Columns, given: Rows
) -> tuple[Columns, Nodes]:
    """Return columns of numbers, and nodes that do no more than compare those."""
    numeric = [j for j in range(len(columns)) if j not in forest.categories]
    nodes, features = forest.nodes, list(columns)
    is_compared = (nodes.left >= 0) & np.isin(nodes.feature, numeric)
    nudge = g.nudge * _ROUNDING["f" if "f" in given.dtypes else "d"]
    inputs, limit = limits_on_inputs(
        columns, nodes.feature, nodes.limit, is_compared, nudge
    )
    if numeric:
        own = _numbers(g, forest, columns, inputs, numeric, given)
        for j, column in zip(numeric, own, strict=True):
            features[j] = column
    subsets: dict[int, dict[int, np.ndarray]] = {j: {} for j in forest.categories}
    for root, tree in zip(forest.roots, forest.trees, strict=True):
        for node, mask in tree.subsets.items():
            subsets[tree.feature[node]][root + node] = mask
    feature = nodes.feature.copy()
    keys = {
        j: keys_of(np.fromiter(known, object), columns[j])
        for j, known in forest.categories.items()
    }
    unseen = ((j, unseen_value(columns[j], keys[j])) for j in islice(keys, 1))
    takes_unseen = all(_takes(forest, given, [j], value) for j, value in unseen)
    for j, masks in subsets.items():
        codes = _codes(g, columns[j], keys[j], forest.truncates_codes)
        if not takes_unseen:
            codes = refuse_unknown(g, columns[j], keys[j], codes)
        features[j] = columns_of(g.double(codes), 1)[0]
        if at := list(masks):
            # Each distinct subset becomes a column, which is 1 if the row goes right.
            goes_left = np.c_[np.array([*masks.values()]), nodes.gap_goes_left[at]]
            sides, which = np.unique(~goes_left, axis=0, return_inverse=True)
            flags = g.double(g("Gather", sides.T, g("Reshape", codes, [-1])))
            feature[at], limit[at] = len(features) + which.ravel(), 1.0
            features += columns_of(flags, len(sides))
    return features, nodes._replace(feature=feature, limit=limit)


def _takes(forest: Trees, given: Rows, positions: list[int], value: Any) -> bool:
    """Whether the model answers for rows with this value."""
    probe = changed(given, positions, value)
    return probe is None or answer(forest.own_totals, probe) is not None


def _numbers(
    g: Writer,
    forest: Trees,
    columns: Columns,
    inputs: Columns,
    numeric: list[int],
    given: Rows,
) -> Columns:
    """Return `inputs`, with NaN where the model takes its feature for missing."""
    x = g.matrix([columns[j] for j in numeric])
    if not _takes(forest, given, numeric[:1], np.inf):
        x = g.refuse(x, g("Equal", g("Abs", x), np.inf), "infinity reached the trees")
    if not _takes(forest, given, numeric, np.nan):
        x = g.refuse(x, g("IsNaN", x), "NaN reached the trees")
    is_absent = g("IsNaN", x)
    for low, high in np.array(forest.gaps, float):
        is_within = g("And", g("GreaterOrEqual", x, low), g("Less", x, high))
        is_absent = g("Or", is_absent, is_within)
    compared = g.matrix([inputs[j] for j in numeric])
    return columns_of(g("Where", is_absent, np.nan, compared), len(numeric))


def _codes(g: Writer, column: Column, keys: list[Any], truncates: bool) -> str:
    """Return each category's position. An unknown one is next, and a missing one last."""
    is_absent = is_missing(g, column, keys)
    if truncates:
        x = g.matrix([column])
        whole = g.cast(g("Where", g("Less", g("Abs", x), 2.0**31), x, -1.0), np.int64)
        column = columns_of(g.double(whole), 1)[0]
    return g("Where", is_absent, len(keys) + 1, codes_of(g, column, keys))


def _sums(g: Writer, x: str, nodes: Nodes, roots: np.ndarray, dtype: str) -> str:
    """Add up the leaves, tree by tree. A tree has a slot for each class that it adds to."""
    tree = np.repeat(np.arange(len(roots)), np.diff([*roots, len(nodes.left)]))
    number, is_leaf = np.arange(len(tree)) - roots[tree], nodes.left < 0
    is_term = nodes.values != 0
    is_term[0] = True
    turns = np.logical_or.reduceat(is_term, roots).cumsum(axis=0) - 1
    leaves, classes = is_term.nonzero()
    table, places = np.unique(nodes.values[is_term].astype(dtype), return_inverse=True)
    if len(table) >= _MOST_VALUES:
        raise ValueError(f"it has over {_MOST_VALUES:,} leaves. Fit smaller trees.")
    shape = int(turns.max()) + 1, is_term.shape[1]
    g.widest = max(g.widest, shape[0] * shape[1])
    # An infinite limit parts missing values from all values, infinite ones too.
    last_left = np.where(
        nodes.limit < np.inf, np.nextafter(nodes.limit, -np.inf), np.inf
    )
    # The children's numbers do not yet count the constant's tree.
    left, right = (np.where(is_leaf, 0, side + 1 - roots[tree]) for side in nodes[2:4])
    found = g(
        "TreeEnsembleRegressor",
        x,
        domain=ML,
        n_targets=shape[0] * shape[1],
        nodes_treeids=tree.tolist(),
        nodes_nodeids=number.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=nodes.feature.tolist(),
        nodes_values_as_tensor=numpy_helper.from_array(np.where(is_leaf, 0, last_left)),
        nodes_truenodeids=left.tolist(),
        nodes_falsenodeids=right.tolist(),
        nodes_missing_value_tracks_true=nodes.gap_goes_left.astype(int).tolist(),
        target_treeids=tree[leaves].tolist(),
        target_nodeids=number[leaves].tolist(),
        target_ids=(turns[tree[leaves], classes] * shape[1] + classes).tolist(),
        target_weights=(places + 1.0).tolist(),
    )
    # An empty slot holds 0.
    slots = g("Reshape", g.cast(found, np.int32), [-1, *shape])
    terms = g("Gather", np.insert(table, 0, 0), slots)
    return g("Gather", g("CumSum", terms, 1), shape[0] - 1, axis=1)
