"""Score a table block by block, under a scorer's settings."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.multiclass import unique_labels

from ..attacks._blind import FEW_COLUMNS
from ..attacks._registry import Context, is_default, is_search
from ..convert._graph import SEARCH, convert
from ..convert._order import check_column_order
from ..convert._original import Parts
from ..convert._recoding import as_named
from ..data._labels import check_known, check_labels
from ..data._matrices import sample_rows
from ..data._params import draw_seed
from ..data._rows import Rows
from ..data._tensors import check_device
from ..export._layers import export
from ..graph._binding import bind
from ..graph._claim import Level, UnsupportedModelError
from ..graph._ops import Opaque
from ..graph._predictor import Predictor, Setting
from ..graph._swaps import MAX_LISTED
from ..threat._region import Region
from ..threat._threat import Threat, budgets
from ..verify._certify import DEFAULT_EFFORT
from ._adversarials import Adversarials
from ._blocks import Block, BlockEvaluator, Budgets
from ._families import FAMILIES
from ._warnings import warn_if_constant, warn_of_unseen, warn_of_weak_attack
from ._workers import Result, map_blocks

_N_TRIED, _N_CHECKED = 32, 8


class Evaluation(BlockEvaluator):
    """One fitted pipeline, one data set, and the settings of a `RobustnessScorer`.

    `threat` has the largest radii that will be used.
    """

    def __init__(
        self, settings: Any, threat: Threat, estimator: Any, X: Any, y: Any
    ) -> None:
        self.settings, self.budgets = settings, budgets(threat.norm, threat.eps)
        self.table = Rows.of(X)
        self.y = check_labels(y, self.table.data)
        seed, device = draw_seed(settings.random_state), check_device(settings.device)
        self.rows = sample_rows(len(self.y), settings.max_samples, seed)
        region = Region.of(threat, self.table)
        effort = DEFAULT_EFFORT if settings.certify is True else int(settings.certify)
        setting = Setting(region, self.budgets, self.table, self.rows, self.y, device)
        attack = settings.attack
        if is_search(attack) and not effort:
            graph = convert(estimator, self.table, is_searched=True)
            predictor = Predictor.searched(graph, setting, SEARCH)
        else:
            predictor = bind(convert(estimator, self.table), setting, is_search(attack))
        if not effort and is_default(attack):
            predictor = _checked(predictor, setting)
        if predictor.family == "opaque":
            # Its predict may give no labels.
            predictor.read(self.table.take(self.rows[:_N_TRIED]))
        check_column_order(estimator, self.table)
        _check_settings(predictor, attack, effort)
        predictor.preprocessing.check_threat(self.table)
        if not effort:
            _check_searchable(predictor, attack)
        warn_of_weak_attack(attack, [norm for norm, _ in self.budgets])
        warn_of_unseen(check_known(self.y, predictor.decision.labels))
        # unique_labels also refuses text against numbers.
        labels = unique_labels(self.y, predictor.decision.labels)
        self._attacking = labels[
            region.attacking(as_named(labels, region.classes or ()))
        ]

        def module() -> torch.nn.Module:
            return export(Parts.of(estimator), self.table)[0].to(device)

        context = Context(region, seed, module, FAMILIES[predictor.family].attack)
        super().__init__(
            predictor,
            attack,
            context,
            effort or DEFAULT_EFFORT,
            bool(settings.verbose and effort),
        )

    def map(
        self, work: Callable[[Self, Block], Result]
    ) -> Iterator[tuple[slice, np.ndarray, Result]]:
        """Yield each block's span, its predictions, and the result of `work` on it.

        Working memory stays flat, and the blocks may go to other processes.
        """
        answers, settings = Counter[Any](), self.settings
        for span, (predicted, result) in map_blocks(
            partial(self._work_on, work),
            lambda span: (self.table.take(self.rows[span]), self.y[self.rows[span]]),
            len(self.rows),
            self.rows_at_a_time(dict(self.budgets), bool(settings.certify)),
            settings.n_jobs,
            bool(settings.verbose),
        ):
            answers.update(predicted.tolist())
            yield span, predicted, result
        if settings.metric != "balanced_accuracy":
            warn_if_constant(answers, self.y[self.rows])

    def _work_on(
        self, work: Callable[[Self, Block], Result], table: Rows, y: np.ndarray
    ) -> tuple[np.ndarray, Result]:
        predicted = self.predictor.labels(batch := self.predictor.read(table))
        correct = predicted == y
        block = Block(batch, correct, correct & np.isin(y, self._attacking))
        return predicted, work(self, block)

    def __getstate__(self) -> dict[str, Any]:
        # A worker gets its rows block by block, and the one progress bar stays here.
        return vars(self) | {"table": None, "y": None, "rows": None, "verbose": False}

    def check_exact(
        self, block: Block, is_unfooled: np.ndarray, limits: Budgets
    ) -> None:
        """Stay exact only if these rows are proved: rounding may hide an example."""
        if not self.seems_exact:
            return
        try:
            found = self.no_adversarials(len(is_unfooled))
            proved = self.prove(block, is_unfooled, limits, found, is_asked=False)
            self.seems_exact = bool((proved == is_unfooled).all())
        except ValueError:  # The model refuses a corner of the box.
            self.seems_exact = False

    def adversarial_rows(self, found: Adversarials) -> Any:
        """Return the scored rows, in the user's terms, with each example in place."""
        steps, as_array = self.predictor.preprocessing, self.settings.threat is None
        return found.applied(self.table, self.rows, steps, as_array)


def _checked(predictor: Predictor, setting: Setting) -> Predictor:
    """Turn to a search, if the model does otherwise than the attack would assume."""
    is_solved = predictor.family in ("linear", "trees") and not predictor.is_sampled
    norm, radius = max(setting.budgets, key=lambda budget: budget[1])
    is_known = not any(op.is_enumerable for op in predictor.opaque)
    if not (is_solved and is_known and radius and len(predictor.threat.movable)):
        return predictor
    batch = predictor.read(setting.table.take(setting.rows[:_N_CHECKED]))
    around = predictor.around(batch, norm, np.full((len(batch.X), 1), radius))
    try:
        found = FAMILIES[predictor.family].check(predictor, batch, *around)
    except ValueError:  # It refuses a corner of the box, which a rule may bar.
        return predictor
    if isinstance(found, Opaque):
        return Predictor.searched(predictor.graph, setting, found)
    return predictor


def _check_settings(predictor: Predictor, attack: Any, effort: int) -> None:
    is_ours = is_search(attack) or is_default(attack)
    if not (is_ours or FAMILIES[predictor.family].has_gradients):
        raise UnsupportedModelError(
            f"{predictor.graph.last} has no gradients for that attack to follow. "
            "Use attack='auto' or 'search'."
        )
    if effort:
        predictor.claim.require_proof()
    if unshown := predictor.preprocessing.unshown:
        raise UnsupportedModelError(
            f"Neither the model nor X shows all the categories of columns {unshown[:5]}, "
            "so swaps would be missed. List them in Threat(transitions=...), or fit and "
            "score on pandas' category dtype."
        )


def _check_searchable(predictor: Predictor, attack: Any) -> None:
    """Refuse a search that has nothing to guide it, and too much room to cover."""
    width, room = len(predictor.threat.movable), None
    is_sampled = is_search(attack) or predictor.is_sampled
    if is_sampled and width > FEW_COLUMNS and not predictor.is_enumerable:
        room = f"{width} moving columns", f"at most {FEW_COLUMNS} of them"
    has_gradients = FAMILIES[predictor.family].has_gradients
    is_guided = has_gradients or predictor.claim.level >= Level.PROVED
    if predictor.preprocessing.swaps.listed is None and not is_guided:
        room = f"over {MAX_LISTED} ways to swap", "fewer swaps"
    if room and not predictor.is_graded:
        raise UnsupportedModelError(
            f"The answers of {predictor.graph.last} take too few values to guide a search "
            f"through {room[0]}, so the score would be far too high. Narrow the threat to "
            f"{room[1]}, or score a model with finer probabilities."
        )
