"""Find the ranges of a table block by block, under a scorer's settings."""

from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from ..attacks._registry import Context, is_default, is_search
from ..convert._graph import SEARCH, convert
from ..convert._links import link_of
from ..convert._numbers import convert_number
from ..convert._order import check_column_order
from ..data._matrices import sample_rows
from ..data._params import draw_seed
from ..data._rows import Rows
from ..data._tensors import check_device, own_autograd_state
from ..graph._binding import bind
from ..graph._claim import Level, UnsupportedModelError
from ..graph._ops import Opaque
from ..graph._predictor import Predictor, Setting
from ..threat._region import Region
from ..threat._threat import Threat, budgets
from ..verify._certify import DEFAULT_EFFORT
from ._blocks import Budgets
from ._evaluation import _check_searchable, _check_settings, _checked
from ._families import FAMILIES
from ._range_blocks import BlockRanger
from ._range_result import RangeResult
from ._workers import map_blocks

_N_SAMPLED, _N_CHECKED = 32, 8


def check_range_attack(attack: Any) -> None:
    """Refuse an attack that stops at another label."""
    if not (is_default(attack) or is_search(attack)):
        raise ValueError(
            f"attack={attack!r} seeks another label, and not the worst score. Use "
            "attack='auto', 'search' or a MarginAttack."
        )


class RangeEvaluation(BlockRanger):
    """One fitted model, one table, and the settings of a `RobustnessScorer`.

    `threat` has the largest radii that will be used. `labels` has the two classes, and is
    None for a regressor. The score is the second's, unless `number.is_first` is set. Only
    if it `may_regress` is a bare module with one output taken for a regressor. If it
    `may_search`, an unlisted model is searched under the default attack too.
    """

    @own_autograd_state()
    def __init__(
        self,
        settings: Any,
        threat: Threat,
        estimator: Any,
        X: Any,
        may_regress: bool = True,
        may_search: bool = False,
    ) -> None:
        check_range_attack(attack := settings.attack)
        self.settings, self.budgets = settings, budgets(threat.norm, threat.eps)
        self.table = table = Rows.of(X)
        seed, device = draw_seed(settings.random_state), check_device(settings.device)
        self.rows = sample_rows(len(table), settings.max_samples, seed)
        region, sample = Region.of(threat, table), table.take(self.rows[:_N_SAMPLED])
        effort = DEFAULT_EFFORT if settings.certify is True else int(settings.certify)
        setting = Setting(region, self.budgets, table, self.rows, np.arange(2), device)
        is_blind = is_search(attack) and not effort
        graph = convert(estimator, table, is_blind, may_regress)
        graph, self.number = convert_number(graph, estimator, sample)
        self.labels, self.link = self.number.labels, None
        if is_blind:
            predictor = Predictor.searched(graph, setting, SEARCH)
        else:
            predictor = bind(graph, setting, may_search or is_search(attack))
        if not effort and is_default(attack):
            predictor = _checked(predictor, setting)
        is_read = predictor.family != "opaque" and not predictor.opaque
        if is_read:
            self.link = link_of(graph, self.number, sample)
        if is_read and effort and self.link is None:
            predictor = Predictor.searched(graph, setting, _no_link(predictor))
        check_column_order(estimator, table)
        _check_settings(predictor, attack, effort)
        predictor.preprocessing.check_threat(table)
        if not effort:
            _check_searchable(predictor, attack)
        self.searches = is_search(attack) or predictor.is_sampled
        self.searches |= is_read and self.link is None
        # Where the graph is known, its bound covers the rounding of other batches too.
        is_settled = self.link is None or (
            predictor.family == "trees" and self.link.is_repeatable
        )
        is_listed = predictor.preprocessing.swaps.listed is not None
        self.enumerates = predictor.is_enumerable and is_listed and is_settled
        context = Context(
            region, seed, torch.nn.Identity, FAMILIES[predictor.family].attack
        )
        own = "auto" if is_search(attack) else attack
        verbose = bool(settings.verbose)
        super().__init__(predictor, own, context, effort or DEFAULT_EFFORT, verbose)

    @own_autograd_state()
    def run(
        self,
        lower_mask: np.ndarray,
        upper_mask: np.ndarray,
        limits: Budgets | None = None,
        keeps_rows: bool | Literal["one"] = True,
        away_from: np.ndarray | None = None,
    ) -> RangeResult:
        """Seek the lower end of some of `rows`, and the upper end of some.

        An end that is not sought is the score. If it keeps "one" table, that stands for
        both, and has each row at the end that is further `away_from` a value, or its score.
        """
        is_asked, n_rows = bool(self.settings.certify), len(self.rows)
        # A proof is what shows that rounding hides nothing from an exact attack.
        proves = is_asked or (bool(keeps_rows) and self._may_be_exact)
        if proves and not self.enumerates:
            sample = self.table.take(self.rows[:_N_CHECKED])
            proves = self._passes(self.check_link(sample))
        limits = limits or self.budgets
        is_exact = proves and (self.enumerates or self._allows_only_rounding(limits))
        # The first class's score is given with a minus, so its ends change places.
        sign = -1 if self.number.is_first else 1
        masks, values = (
            np.array([lower_mask, upper_mask], bool),
            np.empty((3, 2, n_rows)),
        )
        found = [self.no_adversarials(n_rows * bool(keeps_rows)) for _ in masks]
        for span, (ends, fault) in map_blocks(
            partial(self.ends, limits=limits, proves=proves),
            lambda span: (self.table.take(self.rows[span]), masks[::sign, span]),
            n_rows,
            self.rows_at_a_time(dict(limits), is_asked),
            self.settings.n_jobs,
            self.verbose,
        ):
            is_exact &= self._passes(fault)
            for side, end in enumerate(ends[::sign]):
                own = np.array([end.score, end.reached, end.ceiling])
                values[:, side, span] = sign * end.way * own + 0.0
                is_exact &= bool((end.reached >= end.needed).all())
                if keeps_rows:
                    found[side].update(span, end.found)
        (score, _), (low, high), proved = values
        if keeps_rows == "one":
            centre = score if away_from is None else away_from
            is_upper = abs(high - centre) > abs(low - centre)
            found[0].update(is_upper, found.pop(), is_upper)
        steps, as_array = self.predictor.preprocessing, self.settings.threat is None
        tables = [
            own.applied(self.table, self.rows, steps, as_array) if keeps_rows else None
            for own in found
        ]
        least, most = proved if is_asked else (None, None)
        return RangeResult(
            score, low, high, tables[0], tables[-1], least, most, self.rows, is_exact
        )

    def __getstate__(self) -> dict[str, Any]:
        # A worker gets its rows block by block, and the one progress bar stays here.
        return vars(self) | {"table": None, "rows": None, "verbose": False}

    def _allows_only_rounding(self, limits: Budgets) -> bool:
        """Whether what the bounds allow for is so small that an end within it is exact.

        A network's is too wide. So is the band around a curve, in L1 or L2.
        """
        is_curved = self.family.has_gradients and self.predictor.has_jumps
        has_band = is_curved and any(norm != "linf" for norm, _ in limits)
        return self.predictor.best == Level.EXACT and not has_band

    @property
    def _may_be_exact(self) -> bool:
        is_linked = self.link is not None or self.enumerates
        return is_linked and self.predictor.claim.level == Level.EXACT

    def _passes(self, fault: Opaque | None) -> bool:
        if fault and self.settings.certify:
            raise UnsupportedModelError(fault.reason)
        return not fault


def _no_link(predictor: Predictor) -> Opaque:
    return Opaque(
        f"The predict_proba of {predictor.graph.last} is no known function of its scores. "
        "Fit it without probabilities of its own, and calibrate it with "
        "CalibratedClassifierCV(ensemble=False)."
    )
