"""What precedes the classifier: the raw rows, and the steps they went through."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._steps._affine import Affine, affine_of_steps
from .._steps._flatten import flatten
from .._utils._rows import Rows, check_rows, dense, float_dtype, like

_N_CHECKED_ROWS = 64


@dataclass(frozen=True)
class Upstream:
    """The fit parameter that `Pipeline` hands to its classifier.

    It holds the pipeline, not its steps: `memory=` swaps those for fitted clones
    while the fit is under way.
    """

    X: Any
    pipeline: Any

    def resolve(self, received: Rows) -> tuple[Rows, Affine]:
        """Return the raw rows, and the map that takes them to `received`."""
        raw = check_rows(self.X)
        rows = np.linspace(0, raw.shape[0] - 1, _N_CHECKED_ROWS).astype(int)
        sample = dense(raw[rows], float_dtype(raw))
        affine, _ = affine_of_steps(flatten(self.pipeline)[:-1], like(self.X, sample))
        expected = affine(sample)
        # The steps may have worked in float32, on values far from zero.
        slack = 1e-3 * np.abs(expected).max() + 1e-5 * np.abs(affine.offset).max()
        if received.shape != (raw.shape[0], expected.shape[1]) or not np.allclose(
            dense(received[rows]), expected, rtol=0, atol=slack
        ):
            raise ValueError(
                "The steps before the classifier gave other data during fit than their "
                "transform gives now, so adversarial training cannot follow them. Use "
                "steps whose fit_transform equals fit followed by transform."
            )
        return raw, affine
