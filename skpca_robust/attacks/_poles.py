"""Close in on the points where a formula turns missing.

Beside a pole, a feature takes any size within a sliver that no step or sample meets.
"""

import numpy as np

from ..graph._formula_paths import FormulaPaths, Parts, Surroundings
from ._best import Best

_N_TRIES, _HALVINGS_PER_TRY = 15, 3
_MOST_FORMULAS, _MOST_COLUMNS = 4, 16


def approach_poles(best: Best) -> None:
    """Halve each box toward such a point, and offer the corners on the way."""
    if not isinstance(paths := best.model.paths, FormulaPaths):
        return
    around, unknown = paths.surroundings, best.is_unknown.numpy(force=True)
    results, feeds = around.stages.results, around.stages.feeds
    is_either = around.box.at(np.ix_(results, paths.rows)).is_either & unknown
    which, rows = np.nonzero(is_either & (is_either.cumsum(axis=0) <= _MOST_FORMULAS))
    if not len(rows) or len(feeds) > _MOST_COLUMNS:
        return
    parts, chosen = around.whole.take(paths.rows[rows]), best.u.new_tensor(rows).long()
    model, ball = best.model[chosen], best.ball[chosen]
    is_fed = best.u.new_tensor(np.isin(range(parts.low.shape[1]), feeds))
    ones = best.u.new_ones(len(rows), len(around.stages.outputs))
    for _ in range(_N_TRIES):
        for column in np.tile(feeds, _HALVINGS_PER_TRY):
            parts = _half_with_pole(around, parts, column, results[which])
        low, high = (best.u.new_tensor(end) * is_fed for end in (parts.low, parts.high))
        # Near a pole, the slopes point across it.
        rises = model.paths.to_input(ones, (low + high) / 2) > 0
        for corner in (high.where(rises, low), low.where(rises, high)):
            u = ball.shrink(corner.clamp(ball.low, ball.high))
            best.offer(chosen, u, model.logits(u))


def _half_with_pole(
    around: Surroundings, parts: Parts, column: int, results: np.ndarray
) -> Parts:
    """Keep the half that is nearer the row, unless the result has no pole there."""
    every = np.arange(len(parts.rows))
    low, high = parts.low[:, column], parts.high[:, column]
    middle = (low + high) / 2

    def half(is_lower: np.ndarray) -> Parts:
        own = parts.take(every)
        own.low[:, column] = np.where(is_lower, low, middle)
        own.high[:, column] = np.where(is_lower, middle, high)
        return own

    near = half(middle > 0)
    has_pole = around.enclose(near).is_either[results, every]
    has_pole &= ~np.isnan(near.nearest(around.ball)[1][:, 0])
    return half(has_pole == (middle > 0))
