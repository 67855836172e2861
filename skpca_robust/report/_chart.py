"""Where the points of the curves lie.

The template draws them. So the browser sets all text, in whatever script it is.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from ..evaluation._wording import Wording
from ._findings import SHARES, Curve

# The plot's edges within the template's view box.
_ACROSS, _UP = (88, 388), (190, 22)


def chart(curves: Mapping[Any, Curve], words: Wording) -> dict[str, Any]:
    """Return the ticks, and a panel for each curve. All panels have one scale."""
    sign = -1 if words.is_error else 1
    shown = sign * np.concatenate(
        [side for curve in curves.values() for side in curve if side is not None]
    )
    shown = shown[np.isfinite(shown)]
    top = (shown.max(initial=0) or 1) if words.is_error else 1
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, top))
    across = np.interp(SHARES, (0, 1), _ACROSS)

    def heights(scores: np.ndarray) -> np.ndarray:
        return np.interp(sign * scores, ticks[[0, -1]], _UP).round(1)

    def marks(scores: np.ndarray) -> list[tuple[float, float, str]]:
        return [*zip(across, heights(scores), map(words.figure, scores), strict=True)]

    panels = [
        {
            "name": name,
            "attacked": marks(attacked),
            "proved": [] if proved is None else marks(proved),
        }
        for name, (attacked, proved) in curves.items()
    ]
    form = "{:.0%}" if words.in_points else "{:,.6g}"
    levels = zip(heights(sign * ticks), map(form.format, ticks), strict=True)
    shares = zip(across, map("{:.0%}".format, SHARES), strict=True)
    return {"panels": panels, "levels": [*levels], "shares": [*shares]}
