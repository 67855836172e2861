"""Choose how a fitted model is read."""

from typing import Any

import torch

from ._entry import Unreadable
from ._forest import Forest
from ._pipeline import FittedPipeline
from ._predictor import Parts, Predictor, Setting
from ._trace import Unfollowed
from ._tree_model import TreePipeline


def read_model(
    estimator: Any, setting: Setting, is_searched: bool, is_proved: bool
) -> Predictor:
    """Return the most that is known of the model, or only as much as is needed.

    Trees, thresholds and calibration that cannot be read are searched without being
    asked. Any other classifier is refused, unless it `is_searched`.
    """
    parts = Parts.of(estimator)
    last, is_module = parts.last, isinstance(estimator, torch.nn.Module)
    if is_searched and not (is_proved or is_module):
        return Predictor(parts, setting, "A search proves nothing.")
    try:
        if isinstance(last.scores, Unreadable):
            raise ValueError(f"{last} {last.scores.cause}.")
        if isinstance(last.scores, Forest):
            return TreePipeline(parts, setting, last.scores)
        return FittedPipeline(parts, setting)
    except ValueError as error:
        is_known = isinstance(last.scores, Forest | Unreadable) or parts.wrappers
        if is_module or not (is_searched or is_known):
            holds_models = last.scores is None and any(
                fitted for _, fitted in last.held
            )
            if (
                holds_models or isinstance(error, Unfollowed)
            ) and "'search'" not in str(error):
                raise ValueError(
                    f"{error} To score the pipeline as it is, use attack='search'."
                ) from error
            raise
        obstacle = f"This model cannot be certified, and is only searched. {error}"
    return Predictor(parts, setting, obstacle)
