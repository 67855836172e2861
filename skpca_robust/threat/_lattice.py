"""Every move of a threat whose columns all go in whole steps."""

import numpy as np

from ._reach import ROUNDING, Reach
from ._threat import ORDERS

MAX_MOVES = 20_000


def lattice(threat: Reach, norm: str, radius: float) -> np.ndarray | None:
    """Return the steps that some row may be allowed, nearest first; None if too many."""
    radius, moves = radius * (1 + ROUNDING), np.zeros((1, 0))
    reach = np.fmin(radius * threat.scale, threat.high - threat.low + 0.5)
    reach, scales = (np.atleast_2d(part).max(axis=0) for part in (reach, threat.scale))
    if radius and (not threat.is_integer.all() or (reach > MAX_MOVES).any()):
        return None
    lengths = np.zeros(1)
    for most, way, scale in zip(
        reach.astype(int), threat.direction, scales, strict=True
    ):
        steps = np.arange(-most * (way <= 0), most * (way >= 0) + 1)
        if len(moves) * len(steps) > 100 * MAX_MOVES:
            return None
        pairs = np.broadcast_arrays(lengths[:, None], steps / scale)
        longer = np.linalg.norm(pairs, ORDERS[norm], axis=0)
        old, new = np.nonzero(longer <= radius)
        if len(old) > MAX_MOVES:
            return None
        moves, lengths = np.c_[moves[old], steps[new]], longer[old, new]
    return moves[np.argsort(lengths, kind="stable")]
