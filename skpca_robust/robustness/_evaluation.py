"""Score a table block by block, under a scorer's settings."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.utils import gen_batches
from sklearn.utils.multiclass import unique_labels
from tqdm.auto import tqdm

from .._evasion._registry import Context, is_default, is_search
from .._geometry._device import check_device
from .._model._export import export
from .._model._predictor import Predictor, Setting
from .._model._reading import read_model
from .._model._swaps import MAX_LISTED
from .._threat._resolved import ResolvedThreat
from .._threat._threat import Threat, budgets
from .._utils._labels import check_labels
from .._utils._params import draw_seed
from .._utils._rows import sample_rows
from .._utils._table import Table
from .._verification._certify import DEFAULT_EFFORT
from ._breaks import Breaks
from ._contest import Block, Budgets, Contest
from ._doubts import warn_if_constant, warn_if_unseen
from ._families import FAMILIES


class Evaluation(Contest):
    """One fitted pipeline, one data set, and the settings of a `RobustnessScorer`.

    `threat` has the largest radii that will be used.
    """

    def __init__(
        self, settings: Any, threat: Threat, estimator: Any, X: Any, y: Any
    ) -> None:
        self.settings, self.budgets = settings, budgets(threat.norm, threat.eps)
        self.table = Table.of(X)
        self.y = check_labels(y, self.table.data)
        seed, device = draw_seed(settings.random_state), check_device(settings.device)
        self.rows = sample_rows(len(self.y), settings.max_samples, seed)
        resolved = ResolvedThreat.of(threat, self.table)
        effort = DEFAULT_EFFORT if settings.certify is True else int(settings.certify)
        setting = Setting(resolved, self.budgets, self.table, self.rows, self.y, device)
        attack = settings.attack
        pipeline = read_model(estimator, setting, is_search(attack), effort > 0)
        _check_settings(pipeline, attack, effort)
        pipeline.preprocessing.check_threat(self.table)
        # unique_labels also refuses text against numbers.
        labels = unique_labels(self.y, pipeline.rule.labels)
        warn_if_unseen(labels, pipeline.rule.labels)
        self._attacking = labels[resolved.attacking(labels)]

        def module() -> torch.nn.Module:
            return export(pipeline.parts, self.table)[0].to(device)

        context = Context(resolved, seed, module, FAMILIES[pipeline.family].attack)
        super().__init__(
            pipeline,
            attack,
            context,
            effort or DEFAULT_EFFORT,
            bool(settings.verbose and effort),
        )

    def blocks(self) -> Iterator[Block]:
        """Yield the rows in blocks, so that working memory stays flat."""
        answers, quiet = set(), not self.settings.verbose
        with tqdm(total=len(self.rows), unit="row", disable=quiet) as progress:
            for span in gen_batches(len(self.rows), self.block_rows):
                batch = self.pipeline.read(self.table.take(self.rows[span]))
                y, predicted = self.y[self.rows[span]], self.pipeline.labels(batch)
                answers.update(predicted.tolist())
                correct = predicted == y
                yield Block(span, batch, correct, correct & np.isin(y, self._attacking))
                progress.update(len(y))
        warn_if_constant(answers, self.y[self.rows])

    def check_exact(self, block: Block, unbroken: np.ndarray, limits: Budgets) -> None:
        """Go on seeming exact only if these rows are proved: rounding may hide a break."""
        if not (
            self.seems_exact and (len(self.threat.movable) or self.threat.has_rule)
        ):
            return
        try:
            proved = self.prove(block, unbroken, limits, self.no_breaks(len(unbroken)))
            self.seems_exact = bool((proved == unbroken).all())
        except ValueError as error:
            self.seems_exact = False
            warnings.warn(f"The score is not exact. {error}", UserWarning, stacklevel=2)

    def adversarial_rows(self, found: Breaks) -> Any:
        """Return the scored rows with each break applied, in the user's terms."""
        reading, as_array = self.pipeline.preprocessing, self.settings.threat is None
        return found.applied(self.table, self.rows, reading, as_array)


def _check_settings(pipeline: Predictor, attack: Any, effort: int) -> None:
    is_ours = is_search(attack) or is_default(attack)
    if not (is_ours or FAMILIES[pipeline.family].has_gradients):
        raise ValueError(
            f"{pipeline.parts.last} has no gradients for that attack to follow. "
            "Use attack='auto' or 'search'."
        )
    if effort and pipeline.obstacle:
        raise ValueError(pipeline.obstacle)
    if guessed := pipeline.preprocessing.guessed:
        cause = (
            f"The model does not show which categories it knows in columns "
            f"{guessed[:5]}, so only those that the dtype of X lists are tried"
        )
        fix = "List the swaps in Threat(transitions=...)."
        if pipeline.preprocessing.traced.forgotten - {*pipeline.threat.transitions}:
            cause = (
                f"LightGBM was fitted on gaps, on negative or rare codes, or in several "
                f"fits, in columns {guessed[:5]}. It keeps no list of those codes, so only "
                "the ones in X are tried"
            )
            fix += " Or fit it on pandas' category dtype."
        if effort:
            raise ValueError(f"{cause}, which proves nothing. {fix}")
        warnings.warn(f"{cause}, and the score may flatter. {fix}", stacklevel=2)
    if effort and (doubt := pipeline.preprocessing.doubt):
        raise ValueError(f"This model cannot be certified. {doubt}")
    if effort and pipeline.preprocessing.swaps.listed is None:
        raise ValueError(
            f"A certificate tries every swap, and there are over {MAX_LISTED}. Lower "
            "max_swaps, list fewer categorical columns, or use certify=False."
        )
