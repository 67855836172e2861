"""What "auto" stands for. A small table needs more epochs, and a stronger penalty."""

import math
from typing import Any

_EPOCHS, _STEPS = 100, 1000
_PATIENT_EPOCHS, _PATIENT_STEPS = 10, 200
# The precision of a Gaussian prior on each weight, times the number of classes.
_PRECISION = 20
# On fewer rows it would outweigh them, and leave a network that ignores its input.
_LEAST_ROWS = 200


def epoch_limits(mlp: Any, n_rows: int) -> tuple[int, int | None]:
    """Return `max_epochs` and `patience`, for so many training rows."""

    def resolved(setting: Any, epochs: int, steps: int) -> Any:
        if not isinstance(setting, str):
            return setting
        return max(epochs, math.ceil(steps / math.ceil(n_rows / mlp.batch_size)))

    most = resolved(mlp.max_epochs, _EPOCHS, _STEPS)
    if mlp._is_adversarial and mlp.warmup_epochs > most and not mlp.warm_start:
        raise ValueError(
            f"warmup_epochs={mlp.warmup_epochs} exceeds max_epochs={most}, so training "
            "would never meet the full eps. Lower the one, or raise the other."
        )
    return most, resolved(mlp.patience, _PATIENT_EPOCHS, _PATIENT_STEPS)


def prior_strength(mlp: Any, n_rows: int, n_classes: int, spread: float) -> float:
    """Return the weight of half the squared weights, beside the rows' mean loss.

    `spread` is the largest deviation of a column: narrow ones need larger weights.
    """
    if not isinstance(mlp.alpha, str) or mlp.module is not None or mlp.weight_decay:
        return 0.0
    return _PRECISION / n_classes * round(min(spread, 1), 3) / max(n_rows, _LEAST_ROWS)
