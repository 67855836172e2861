"""Draw the fields of a threat, by position, and spell them as a user would."""

import numpy as np

import skpca_robust as sr

from .containers import FRAMES
from .linear_rules import draw_rules

REACHES = [1.0, 0.3, 3.0, 0.01, 10.0]  # in a column's own units
WHOLE_REACHES = [1.0, 2.0, 3.0, 2.5, 0.5]  # in steps
SHARES = [0.2, 0.5, 1e-3, 1.0, 1.5]
NORMS = [*[("linf",)] * 4, ("l2",), ("l2",), ("l1",), ("l1",), ("linf", "l1")]


def _eps(draw, table, fields):
    eps = draw.pick("size", [1.0, 1.0, 0.1, 0.29, 2.0, 3.0])
    return tuple(eps * (1 + i) for i in range(len(fields["norm"])))


def _mutable(draw, table, fields):
    if not draw.chance("limited", 0.3):
        return None
    frozen = draw.some("frozen", table.having("number", "text", "code"), 0.4)
    return [j for j in range(len(table.columns)) if j not in frozen] or None


def _categorical(draw, table, fields):
    single = [j for j in table.having("text", "code") if j in mutable_of(table, fields)]
    group = table.having("one-hot")
    is_grouped = group and not draw.chance("group as numbers", 0.1)
    return single + ([group] if is_grouped else []) or None


def _feature_scale(draw, table, fields):
    if not draw.chance("given", 0.8):
        return None

    def reach(j):
        if fields["in whole steps"]:
            return draw.pick(f"steps/{j}", WHOLE_REACHES)
        return table.columns[j].unit * draw.pick(f"reach/{j}", REACHES)

    scales = {j: reach(j) / fields["eps"][0] for j in table.having("number")}
    zeros = draw.some("zero", table.having("number", "text", "code"), 0.1)
    zeros += draw.some("zero", table.having("one-hot"), 0.2)
    return scales | dict.fromkeys(zeros, 0.0)


def _bounds(draw, table, fields):
    if not draw.chance("given", 0.6):
        return None
    bounds = {}
    for j in numeric_of(table, fields):
        cells, unit = table.cells[:, j], table.columns[j].unit
        cells = cells[~np.isnan(cells)].tolist() or [0.0]
        low, high = min(cells), max(cells)
        lows = [None, low, low - unit / 2, min(low, 0.0), low - abs(low) / 2]
        highs = [None, high, high + unit / 2, max(high, 0.0)]
        bounds[j] = draw.pick(f"{j}/low", lows), draw.pick(f"{j}/high", highs)
    return bounds or None


def _direction(draw, table, fields):
    one_way = draw.some("one way", numeric_of(table, fields), 0.2)
    return {j: draw.pick(f"way/{j}", ["up", "down"]) for j in one_way} or None


def _integer(draw, table, fields):
    if fields["in whole steps"]:
        return numeric_of(table, fields) or None
    return [
        j
        for j in numeric_of(table, fields)
        if draw.chance(f"{j}", 0.6 if table.columns[j].is_whole else 0.1)
    ] or None


def _classes(draw, table, fields):
    return (
        [draw.pick("label", fields["labels"])] if draw.chance("given", 0.15) else None
    )


def _relative(draw, table, fields):
    scales = fields["feature_scale"] or {}
    free = [j for j in numeric_of(table, fields) if scales.get(j) != 0]
    shares = SHARES[:2] if fields["in whole steps"] else SHARES
    return {
        j: draw.pick(f"share/{j}", shares) / fields["eps"][0]
        for j in draw.some("columns", free, 0.15)
    } or None


def _with_named_bounds(draw, table, fields):
    frozen = [j for j in table.having("number") if j not in mutable_of(table, fields)]
    if not (frozen and table.container in FRAMES and numeric_of(table, fields)):
        return fields["bounds"]
    bounds = fields["bounds"] or dict.fromkeys(numeric_of(table, fields), (None, None))
    return {
        j: tuple(
            table.columns[draw.pick(f"{j}/{side}/column", frozen)].name
            if draw.chance(f"{j}/{side}", 0.4)
            else value
            for side, value in enumerate(sides)
        )
        for j, sides in bounds.items()
    }


def _missing(draw, table, fields):
    """Declare the table's own marker, or a value at or beside a scored one."""
    if not draw.chance("given", 0.25):
        return None
    if table.marker == table.marker and draw.chance("for all", 0.5):
        return [table.marker]
    return {
        j: [float(np.nan_to_num(table.cells[0, j]) + draw.pick(f"{j}", [1, -1, 2, 0]))]
        for j in table.having("number")
    } or None


def _transitions(draw, table, fields):
    found = {}
    for group in draw.some("columns", groups_of(fields), 0.3) * bool(
        fields["max_swaps"]
    ):
        known = group if len(group) > 1 else table.columns[group[0]].categories
        known = [c for c in known if len(group) > 1 or c != table.marker]
        found[tuple(group)] = {
            old: draw.some(f"{group[0]}/{i}", known, 0.5) for i, old in enumerate(known)
        }
    return found or None


def _valid(draw, table, fields):
    """Name two columns that may not both change, and one that may not fall."""
    if not draw.chance("given", 0.1):
        return None
    return [draw.pick(f"{i}", range(len(table.columns))) for i in range(3)]


def obeys(rule, row, rows):
    change = np.nan_to_num(rows - row)
    return ~change[:, rule[:2]].all(axis=1) & (change[:, rule[2]] >= 0)


# Each field may read those above it. `reach.Reach` says what it allows.
FIELDS = {
    "norm": lambda draw, table, fields: draw.pick("kind", NORMS),
    "eps": _eps,
    "mutable": _mutable,
    "categorical": _categorical,
    "max_swaps": lambda draw, table, fields: draw.pick("count", [1, 1, 1, 2, 2, 0]),
    "feature_scale": _feature_scale,
    "bounds": _bounds,
    "direction": _direction,
    "integer": _integer,
    "classes": _classes,
    "relative": _relative,
    "missing": _missing,
    "transitions": _transitions,
    "rules": draw_rules,
    "valid": _valid,
}
NAMING_COLUMNS = [
    "mutable",
    "categorical",
    "feature_scale",
    "bounds",
    "direction",
    "integer",
    "relative",
]


def draw_fields(draw, table, labels, in_whole_steps=False):
    fields = {"labels": labels.tolist(), "in whole steps": in_whole_steps}
    for name, draw_field in FIELDS.items():
        fields[name] = draw_field(draw.within(name), table, fields)
    fields["bounds"] = _with_named_bounds(draw.within("named"), table, fields)
    return {name: fields[name] for name in FIELDS}


def mutable_of(table, fields):
    return fields["mutable"] or list(range(len(table.columns)))


def groups_of(fields):
    return [np.atleast_1d(entry).tolist() for entry in fields["categorical"] or ()]


def numeric_of(table, fields):
    swapped = [j for group in groups_of(fields) for j in group]
    return [j for j in mutable_of(table, fields) if j not in swapped]


def make_threat(draw, table, fields):
    def named(setting):
        if isinstance(setting, dict):
            return {named(j): value for j, value in setting.items()}
        if isinstance(setting, list):
            return [named(entry) for entry in setting]
        return None if setting is None else table.columns[setting].name

    def spelt(group, category):
        if len(group) > 1:
            return category
        return (
            table.columns[group[0]].decoded([category])[0]
            if is_text(group)
            else category
        )

    def is_text(group):
        return table.columns[group[0]].role == "text"

    fields = dict(fields)
    fields["transitions"] = {
        group if len(group) > 1 else group[0]: {
            spelt(group, old): [spelt(group, new) for new in ends]
            for old, ends in swaps.items()
        }
        for group, swaps in (fields["transitions"] or {}).items()
    } or None
    fields["rules"] = fields["rules"] and [*map(str, fields["rules"])]
    if rule := fields["valid"]:
        fields["valid"] = lambda X, changed: obeys(
            rule, table.read(X), table.read(changed)
        )
    if table.container in FRAMES and draw.chance("by name", 0.7):
        fields |= {name: named(fields[name]) for name in NAMING_COLUMNS}
    if len(fields["norm"]) == 1:
        fields |= {"norm": fields["norm"][0], "eps": fields["eps"][0]}
    return sr.Threat(**fields)
