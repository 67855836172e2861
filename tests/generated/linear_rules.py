"""Draw linear rules that pass near a scored row, and judge rows by Python's arithmetic."""

from typing import NamedTuple

import numpy as np

FACTORS = [1.0, -1.0, 1.0, -1.0, 2.0, -0.5, 0.1, -0.3]
# In reaches, how far inside the rule the first row lies.
ROOMS = [0.0, 0.3, 0.5, 1.0, -0.5]


class Rule(NamedTuple):
    """``lesser <= greater``, as text. `slopes` says how each column adds to the gap."""

    lesser: str
    greater: str
    slopes: dict[int, float]
    is_turned: bool

    def __str__(self):
        if self.is_turned:
            return f"{self.greater} >= {self.lesser}"
        return f"{self.lesser} <= {self.greater}"

    def gaps(self, rows):
        columns = {f"x{j}": values for j, values in enumerate(rows.T)}
        return eval(self.lesser, columns) - eval(self.greater, columns)

    def excess(self, row, rows):
        """Return how far each change of `row` passes what it is allowed; NaN if free."""
        return self.gaps(rows) - np.maximum(self.gaps(row[None]), 0)


def draw_rules(draw, table, fields):
    numbers, row = table.having("number"), np.nan_to_num(table.cells[0])
    if not (numbers and draw.chance("given", 0.25)):
        return None
    count = draw.pick("count", [1, 1, 2, 3])
    rules = [_rule(draw.within(i), numbers, row, fields) for i in range(count)]
    # Two that face each other make an equality, which is refused.
    sides = [_side(rule, len(row)) for rule in rules]
    return [
        rule
        for i, rule in enumerate(rules)
        if not any(np.allclose(sides[i], -side, 1e-9, 0) for side in sides[:i])
    ]


def _side(rule, width):
    """Return its slopes and its constant, alike for any multiple of the rule."""
    slopes = [rule.slopes.get(j, 0) for j in range(width)]
    return np.r_[slopes, rule.gaps(np.zeros((1, width)))] / np.abs(slopes).max()


def _rule(draw, numbers, row, fields):
    def reach(j):
        share, scale = (
            (fields[name] or {}).get(j) for name in ("relative", "feature_scale")
        )
        return float(fields["eps"][0] * ((share or 0) * abs(row[j]) or scale or 1))

    named = draw.some("columns", numbers, 0.75) or numbers[:1]
    in_reaches = draw.chance("in reaches", 0.6)
    slopes = {
        j: draw.pick(f"factor/{j}", FACTORS) / (reach(j) if in_reaches else 1)
        for j in named
    }
    room = draw.pick("room", ROOMS) * max(abs(v) * reach(j) for j, v in slopes.items())
    level = float(sum(v * row[j] for j, v in slopes.items()) + room)
    if draw.chance("round", 0.3):
        level = round(level)
    lesser = [f"{v!r} * x{j}" for j, v in slopes.items() if v > 0]
    greater = [f"x{j} / {-1 / v!r}" for j, v in slopes.items() if v < 0]
    if draw.chance("on both sides", 0.15):
        twice = f"{abs(slopes[named[0]]) / 3!r} * x{named[0]}"
        lesser, greater = [*lesser, twice], [twice, *greater]
    sides = " + ".join(lesser or ["0"]), " + ".join([*greater, repr(level)])
    return Rule(*sides, slopes, draw.chance("turned", 0.5))


def onto_rules(reach, row, moves):
    """Add, for moves that break a rule, the points where one column or all give way."""
    found = [moves]
    for rule in reach.rules:
        excess = rule.excess(reach.known(row), moves)
        broken, excess = moves[excess > 0], excess[excess > 0]
        slopes = (
            np.array([rule.slopes.get(j, 0) for j in range(len(row))]) * reach.moves
        )
        for j in np.flatnonzero(slopes):
            found.append(
                broken - np.outer(excess / slopes[j], np.arange(len(row)) == j)
            )
        rises = np.nan_to_num(broken - row) @ slopes
        found.append(
            broken - (broken - row) * (excess / np.fmax(rises, excess))[:, None]
        )
    return np.vstack(found)
