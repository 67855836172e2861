"""Draw tiny tables: the rows to fit on, and others to score."""

from dataclasses import replace

import numpy as np

from skpca_robust.data._dtypes import NUMBERS

from .containers import FRAMES, MATRICES, Column, Table

N_TRAINING_ROWS = 24
GAP_RATE = 0.2  # of the cells, in a column that has gaps
CONTAINERS = [*["numpy"] * 3, *["pandas"] * 6, *["polars"] * 2, *MATRICES, *FRAMES]
CONTAINERS += ["objects"]
# Each listed dtype is drawn, and the common ones more often.
DTYPES = [*["float64"] * 8, *["float32"] * 4, "int64", "int64", "uint8"]
DTYPES += [name for name in NUMBERS if name != "bool"]
# Flavours in which a number is no machine's number, with the dtypes that they stand for.
BOXED = dict.fromkeys(["objects", "digits", "category"], ("float64", "int64"))
BOXED["decimal"] = ("int64",)
UNITS = [*[1.0] * 5, 10.0, 10.0, 1e-6, 1e-3, 1e3, 1e6, 1e12]
OFFSETS = [*[0.0] * 8, 1e-6, 1.0, 100.0, -100.0, 1e4, 1e6, 1e9, 1e12]
CODES = [(0, 1, 2), (1, 2, 3, 4), (1, 2, 2.5), (3, 7, 300), (-2, 0, 5), (0, 1)]
MARKERS = [np.nan, np.nan, np.nan, -1.0, 0.0, 3.0, 99.0]
LABELS = [[0, 1, 2], ["bad", "good", "odd"], [-1, 4, 7]]
SHAPES = {
    "positive": lambda rng, n: rng.uniform(1, 9, n),
    "signed": lambda rng, n: 2 * rng.normal(size=n),
    "ties": lambda rng, n: rng.choice([0.0, 1, 1, 1, 2, 5], n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "mostly zero": lambda rng, n: rng.uniform(1, 9, n) * (rng.random(n) < 0.4),
    "share": lambda rng, n: rng.uniform(0.1, 0.9, n),
    "nearly constant": lambda rng, n: 2.0 + (rng.random(n) < 0.05),
}
FLAVOURS = {
    ("pandas", "number"): [*["plain"] * 4, "nullable", "nullable", "sparse", "arrow"]
    * 3
    + [*BOXED],
    ("pandas", "one-hot"): ["plain", "plain", "nullable", "sparse"],
    ("pandas", "code"): ["plain", "plain", "nullable", "category"],
    ("pandas", "text"): ["plain", "category", "nullable", "with None"],
    ("polars", "text"): ["plain", "category"],
    ("pyarrow", "text"): ["plain", "category"],
}
for _container in ("polars", "pyarrow"):
    FLAVOURS[_container, "code"] = ["plain", "nullable"]
    FLAVOURS[_container, "number"] = ["plain", "nullable"] * 7 + ["decimal"]


def draw_training_table(
    draw,
    gap_share=0.3,
    markers=MARKERS,
    containers=CONTAINERS,
    is_native=False,
    has_categories=False,
):
    """If `is_native`, there is a column of categories, which a frame mostly declares."""
    container = draw.pick("container", containers)
    roles = ["number"] * 5 + ["code"] + ([] if container in MATRICES else ["text"])
    roles = [
        draw.pick(f"x{j}/role", roles) for j in range(draw.pick("width", [2, 3, 4]))
    ]
    if is_native or has_categories:
        kinds = ["code"] if container in MATRICES else ["text", "text", "code"]
        roles[draw.pick("native/place", [0, 1])] = draw.pick("native/role", kinds)
    if draw.chance("one-hot", 0.15):
        roles = roles[:2] + ["one-hot"] * draw.pick("group size", [3, 3, 2])
    columns = [_column(draw, f"x{j}", role, container) for j, role in enumerate(roles)]
    if is_native and not draw.chance("native/as they come", 0.3):
        columns = [_declared(column, container) for column in columns]
    has_gaps = draw.chance("gaps", gap_share)
    marker = draw.pick("marker", markers) if has_gaps else np.nan
    table = Table(container, tuple(columns), np.empty(0), marker, has_gaps)
    cells = _cells(draw, table, "training", N_TRAINING_ROWS)
    # So that a fitted encoder knows every category.
    for j in table.having("text", "code"):
        cells[: len(columns[j].categories), j] = columns[j].categories
    return table.with_cells(cells)


def draw_scored_table(draw, training, count, gap_rate):
    """Draw rows like the training rows, perhaps in other dtypes or fewer categories."""
    table = replace(training, declares_categories=not draw.chance("undeclared", 0.5))
    if draw.chance("retyped", 0.3):
        columns = [
            replace(
                column,
                dtype=_dtype(
                    draw.within("scored"),
                    column,
                    table.container,
                    column.dtype == "float16",
                ),
            )
            for column in table.columns
        ]
        table = replace(table, columns=tuple(columns))
    cells = _cells(draw, table, "scored", count, gap_rate)

    if draw.chance("seen in training", 0.25) and table.columns == training.columns:
        cells = training.cells[-count:]
    return table.with_cells(cells)


def draw_labels(draw, table, counts=(2, 2, 3), names=LABELS):
    n_classes, names = draw.pick("classes", counts), draw.pick("names", names)
    ranks = np.nan_to_num(table.cells).argsort(axis=0, kind="stable").argsort(axis=0)
    score = ranks @ draw.rng("weights").normal(size=ranks.shape[1])
    return np.array(names)[score.argsort().argsort() * n_classes // len(score)]


def can_hold_gap(table, column):
    if column.role == "one-hot" or not table.has_gaps:
        return False
    if (table.container, column.flavour) == ("pyarrow", "category"):
        return False  # NumPy gets its null as another row's word, so no oracle holds.
    if column.role != "text" and not np.isnan(table.marker):
        return bool(column.fits(table.marker))
    is_masked = column.flavour in ("nullable", "arrow", *BOXED)
    return not column.is_whole or is_masked or table.container == "objects"


def gap_of(table, column):
    return np.nan if column.role == "text" else table.marker


def _declared(column, container):
    can_be = "category" in FLAVOURS.get((container, column.role), ())
    can_be &= column.role != "number"
    return replace(column, flavour="category") if can_be else column


def _dtype(draw, column, container, may_be_half=True):
    # Sparse matrices and pandas' masked arrays have no float16.
    may_be_half &= column.flavour == "plain" and not container.startswith("cs")
    dtypes = [name for name in DTYPES if may_be_half or name != "float16"]
    if container in MATRICES:
        return draw.pick("dtype", dtypes)
    if column.role == "text":
        return "object"
    if container == "objects":
        return draw.pick(f"{column.name}/dtype", ["float64", "int64"])
    if column.role == "number" and column.flavour in BOXED:
        return draw.pick(f"{column.name}/dtype", BOXED[column.flavour])
    if column.role == "one-hot":
        return draw.pick("one-hot dtype", ["float64", "bool", "uint8", "int64"])
    is_flag = column.role == "code" and set(column.categories) <= {0, 1}
    return draw.pick(f"{column.name}/dtype", dtypes + ["bool"] * 3 * is_flag)


def _column(draw, name, role, container):
    flavour = draw.pick(f"{name}/flavour", FLAVOURS.get((container, role), ["plain"]))
    column = Column(name, role, "float64", flavour)
    column = replace(column, dtype=_dtype(draw, column, container))
    if role == "text":
        return replace(column, categories=(0, 1, 2, 3))
    if role == "code":
        held = [codes for codes in CODES if column.fits(np.array(codes)).all()]
        return replace(column, categories=draw.pick(f"{name}/codes", held))
    if role == "one-hot":
        return column
    unit, offset = (
        draw.pick(f"{name}/unit", UNITS),
        draw.pick(f"{name}/offset", OFFSETS),
    )
    if column.dtype == "float16":
        unit, offset = float(np.clip(unit, 1e-3, 10)), offset * (abs(offset) <= 100)
    if column.is_whole:
        low, high = column.limits
        unit = float(np.clip(3 * unit, 3, high // 10))
        offset = offset if low <= offset <= high - 10 * unit else 0.0
    elif abs(offset) * np.finfo(column.dtype).eps > unit:
        offset = 0.0
    return replace(column, unit=unit, offset=offset)


def _cells(draw, table, purpose, count, gap_rate=GAP_RATE):
    rng = draw.rng(purpose)
    cells = np.zeros((count, len(table.columns)))
    if group := table.having("one-hot"):
        cells[np.arange(count), rng.choice(group, count)] = 1
    for j, column in enumerate(table.columns):
        # A stream for each column, which the others' simplifying then leaves alone.
        own = np.random.default_rng([j, *rng.bit_generator.seed_seq.entropy])
        is_gap = own.random(count) < gap_rate
        if column.role == "number":
            shape = SHAPES[draw.pick(f"{column.name}/shape", SHAPES)]
            cells[:, j] = column.offset + column.unit * shape(own, count)
            if column.is_whole:
                cells[:, j] = np.clip(np.rint(cells[:, j]), *column.limits)
        elif column.categories:
            held = [code for code in column.categories if column.fits(float(code))]
            cells[:, j] = own.choice(held, count)
        if can_hold_gap(table, column) and draw.chance(f"{column.name}/{purpose}", 0.6):
            cells[is_gap, j] = gap_of(table, column)
    return table.stored(cells)
