"""List rows within a threat's reach, where a wrong claim is likeliest to show."""

from itertools import combinations, product

import numpy as np

from .linear_rules import onto_rules

N_MIXTURES = 24
MAX_ROWS = 600
MAX_GRID, MAX_STEPS = 3000, 6


def rows_within(reach, row, training_cells, rng):
    """Return `row`, and then its moves, its swaps and their combinations."""
    reach, moves = reach.around(row), [row[None]]
    for norm, eps in reach.budgets:
        values = _landmarks(reach, row, eps, training_cells, rng)
        singles = [_with(row, [j], [v]) for j, own in enumerate(values) for v in own]
        mixtures = np.column_stack([rng.choice(own, N_MIXTURES) for own in values])
        ways = [(-1, 1) if moves_alone else (0,) for moves_alone in reach.moves]
        headings = np.vstack([[*product(*ways)], rng.normal(size=(8, len(row))) ** 5])
        moves += [singles, mixtures, _to_surface(reach, row, headings, norm, eps)]
    moves = _settled(reach, row, np.vstack(moves))
    swaps = _swaps(reach, row)
    swapped = np.where(reach.moves, moves, swaps[:, None]).reshape(-1, len(row))
    if len(swapped) > MAX_ROWS:
        swapped = rng.choice(swapped, MAX_ROWS, replace=False)
    return np.vstack([row, moves, reach.keep_inside(row, np.vstack([swaps, swapped]))])


def rows_on_grid(reach, row, training_cells, rng):
    """Return combinations of all columns' values, for models with no slope to follow.

    A tree splits between training values, so those and the ends meet each of its cells.
    In a small threat of whole steps, these are all the rows there are.
    """
    reach, moves = reach.around(row), []
    for _, eps in reach.budgets:
        values = []
        for j, (low, high) in enumerate(zip(*reach.box(row, eps), strict=True)):
            own = np.r_[low, high, training_cells[:, j]]
            if reach.is_integer[j]:
                own = row[j] + np.r_[np.trunc(own - row[j]), -MAX_STEPS : MAX_STEPS + 1]
            values.append(np.unique(np.r_[row[j], own[(low <= own) & (own <= high)]]))
        if np.prod([len(own) for own in values]) <= MAX_GRID:
            moves.append([*product(*values)])
        else:
            moves.append(np.column_stack([rng.choice(own, MAX_ROWS) for own in values]))
    rows = _under_each_swap(reach, row, _settled(reach, row, np.vstack(moves)))
    return rows if len(rows) <= MAX_GRID else rng.choice(rows, MAX_GRID, replace=False)


def rows_downhill(reach, row, rows, margins):
    """Return more rows, from what the `margins` of the listed ones say of each column."""
    reach, delta = reach.around(row), np.nan_to_num(rows - row)
    is_alone = (delta != 0).sum(axis=1) == 1
    best, slope = row.copy(), np.zeros(len(row))
    for j in np.flatnonzero(reach.moves):
        own = np.flatnonzero(is_alone & (delta[:, j] != 0) & (margins < margins[0]))
        if len(own):
            i = own[margins[own].argmin()]
            best[j] = rows[i, j]
            slope[j] = (margins[0] - margins[i]) / delta[i, j] * reach.scale[j]
    slope /= np.abs(slope).max() or 1
    # The first is the best heading in L2, and the last nearly so in L1.
    headings = np.sign(slope) * np.abs(slope) ** np.c_[[1, 4, 30]]
    ends = [_to_surface(reach, row, headings, *budget) for budget in reach.budgets]
    return _under_each_swap(reach, row, _settled(reach, row, np.vstack([best, *ends])))


def _under_each_swap(reach, row, moves):
    swaps = np.vstack([row, _swaps(reach, row)])
    swapped = np.where(reach.moves, moves, swaps[:, None]).reshape(-1, len(row))
    return reach.keep_inside(row, swapped)


def _with(row, positions, values):
    changed = row.copy()
    changed[positions] = values
    return changed


def _landmarks(reach, row, eps, training_cells, rng):
    """Return, for each column, the values where a step may have a kink or a jump."""
    values = []
    for j, (low, high) in enumerate(zip(*reach.box(row, eps), strict=True)):
        if not low < high:
            values.append(row[[j]])
            continue
        seen = np.unique(training_cells[:, j])
        seen = seen[(low <= seen) & (seen <= high)]
        if len(seen) > 6:
            seen = np.r_[seen[:2], seen[-2:], rng.choice(seen[2:-2], 2)]
        beside = np.outer(seen, [1 - 2e-7, 1 + 2e-7]).ravel()
        whole = [np.ceil(low), np.floor(high), *row[j] + np.array([-2, -1, 1, 2])]
        special = [0, 1, reach.table.marker, *rng.uniform(low, high, 3)]
        own = np.r_[row[j], low, high, seen, beside, whole, special]
        values.append(np.unique(own[(low <= own) & (own <= high)]))
    return values


def _to_surface(reach, row, headings, norm, eps):
    """Follow each heading, along the box's walls, until the budget is spent."""
    low, high = reach.box(row, eps)
    if norm == "linf":
        return np.where(headings > 0, high, np.where(headings < 0, low, row))
    exponent = np.zeros((len(headings), 1))

    def at(exponent):
        return np.clip(row + headings * reach.scale * 2**exponent, low, high)

    exponent -= 64
    for step in 2.0 ** np.arange(8, -36, -1):
        is_inside = reach.length(row, at(exponent + step), norm) <= eps
        exponent += step * is_inside[:, None]
    return at(exponent)


def _settled(reach, row, moves):
    """Round moves as they will be stored, and keep those that are inside the threat."""
    table, moves = reach.table, onto_rules(reach, row, moves)
    moves = np.where(reach.is_integer, row + np.trunc(moves - row), moves)
    inward = table.towards(moves, row)
    nearest = table.stored(moves)
    is_stepped = reach.is_integer | (nearest == np.rint(nearest))
    # Rounding may carry an end just outside, so each also comes one float shorter.
    shorter = [
        np.where(keep, nearest, inward) for keep in (is_stepped, reach.is_integer)
    ]
    is_outside = np.any([*reach.breaches(row, nearest).values()], axis=0)
    rows = np.vstack([nearest, *(part[is_outside] for part in shorter)])
    return reach.keep_inside(row, rows)


def _swaps(reach, row):
    options = []
    for group in reach.groups:
        if len(group) > 1:
            if not np.isin(row[group], reach.markers).any():
                options.append([(group, hot) for hot in np.eye(len(group))])
            continue
        column = reach.table.columns[group[0]]
        gaps = [] if column.role == "text" else reach.code_markers
        if row[group[0]] not in gaps:
            options.append([(group, [c]) for c in column.categories if c not in gaps])
    swaps = [
        _with(row, [j for g, _ in picks for j in g], [v for _, vs in picks for v in vs])
        for count in range(1, reach.max_swaps + 1)
        for chosen in combinations(options, count)
        for picks in product(*chosen)
    ]
    return reach.keep_inside(row, np.reshape(swaps, (-1, len(row))))
