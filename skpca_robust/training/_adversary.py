"""Perturb training batches at the pipeline's input."""

from copy import copy
from dataclasses import replace
from itertools import starmap
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ..attacks._frank_wolfe import LineSearch
from ..attacks._search import Search, cross_entropy, loss_gradient
from ..convert._parse import count_changes
from ..convert._recoding import as_named
from ..convert._steps import convert_steps
from ..data._matrices import dense
from ..data._rows import Rows
from ..data._tensors import flush_underflow, to_tensor
from ..graph._affine import chain, compose, fold
from ..graph._claim import UnsupportedModelError
from ..graph._criterion import OtherClass
from ..graph._heads import ModuleHead
from ..graph._local import LocalModel
from ..graph._ops import Factor, run
from ..graph._paths import Straight
from ..graph._preprocessing import Preprocessing
from ..graph._ranking import Ranking
from ..graph._swaps import KEEP, MISSING
from ..threat._ball import Ball
from ..threat._box import Box
from ..threat._region import Region
from ..threat._threat import Threat, budgets
from ._mlp import MLP
from ._units import Units
from ._upstream import Upstream

_N_TRIED_SWAPS, _N_MEASURED_ROWS = 8, 1000


class Adversary:
    """Attacks on the raw rows in `table`, through the fitted `steps`.

    Each row's attack depends on that row, the network and the steps alone. `budgets`
    pairs each norm with its radius.
    If it `is_lopsided`, a move may itself betray a row's class.
    """

    def __init__(
        self,
        threat: Threat,
        upstream: Upstream,
        classes: np.ndarray,
        device: torch.device,
        is_private: bool,
    ) -> None:
        table, steps = upstream
        ops = convert_steps(steps)
        self.budgets = budgets(threat.norm, threat.eps)
        self.n_steps = count_changes(steps)
        region = Region.of(threat, table)
        radius = max(radius for _, radius in self.budgets)
        self.preprocessing = preprocessing = Preprocessing(ops, region, table, radius)
        if preprocessing.blocking:
            raise UnsupportedModelError(preprocessing.blocking.reason)
        preprocessing.check_threat(None if is_private else table)
        if not is_private:  # There, each row's gradient is clipped.
            preprocessing.limit_formulas(table)
        # The user's rule sees a whole batch, so it could tie the rows together.
        self._heeds_rule = region.has_rule and not is_private
        self._hold(table, device, preprocessing.has_missing)
        self._row = table.take(np.arange(1))
        self._units: list[Factor] = []
        self.factors = [
            flush_underflow(to_tensor(f, device)) for f in preprocessing.factors
        ]
        self.is_lopsided = region.classes is not None or bool(region.direction.any())
        self.attacks = None
        if region.classes is not None:
            attacking = region.attacking(as_named(classes, region.classes))
            self.attacks = to_tensor(attacking, device, torch.bool)
        if self.codes is not None:
            self.measure_swaps(self._row)
        # Settled once and from the bounds alone: no batch then reads from the device,
        # and no row's attack depends on another row.
        lowest = to_tensor(np.maximum(region.low, -1e30)[None], device, self.raw.dtype)
        self.n_sorted = [
            Box(region, lowest.dtype, device).ball(lowest, *budget).count_sorted()
            if lowest.numel()
            else 1
            for budget in self.budgets
        ]

    def _hold(self, table: Rows, device: torch.device, has_missing: bool) -> None:
        preprocessing, threat = self.preprocessing, self.preprocessing.threat
        self.raw = _movable_values(preprocessing, table, device)
        self.threat = (
            threat.at(table, preprocessing.numbers(table)) if threat.varies else threat
        )
        self.box = Box(self.threat, self.raw.dtype, device, has_missing)
        self.table = table if self._heeds_rule else None
        traced = preprocessing.traced
        self._formula_rows = table if traced.formulas or traced.coupled else None
        self.codes = None
        if sum(preprocessing.swaps.sizes):
            # A category that the encoder does not know has no measured effect.
            codes = preprocessing.swaps.codes(table)
            self.codes = to_tensor(
                np.where(codes < 0, MISSING, codes), device, torch.long
            )

    def on(self, table: Rows) -> Self:
        """Return a copy that attacks these rows, which `augment` made."""
        other = copy(self)
        other._hold(table, self.raw.device, has_missing=True)
        if other.raw.shape[1]:
            try:
                values = other.raw.numpy(force=True)
                self.preprocessing.threat.check_inside(values, np.arange(len(table)))
            except ValueError as error:
                raise ValueError(
                    f"augment gave rows outside the threat's bounds: clip them. {error}"
                ) from None
        return other

    def mean_slopes(self, norm: str, radius: float) -> Tensor:
        """Return how far a move of 1 takes the input of each factor, on average."""
        ball, paths = self._some_rows(norm, radius)
        slopes = getattr(paths, "gain", torch.ones_like(ball.low))
        return slopes.abs().mean(dim=0).float()

    def mean_moves(self) -> Factor:
        """Return what each column's longest move adds to the features, on average.

        It is None if all columns move alike, as pixels do.
        """
        threat = self.preprocessing.threat
        is_alike = len(threat.movable) == threat.columns.count and not (
            threat.varies or threat.is_integer.any() or np.ptp(threat.scale)
        )
        if is_alike or not len(threat.movable):
            return None
        ends = [
            torch.maximum(*(paths.change(u).abs() for u in (ball.low, ball.high)))
            for ball, paths in starmap(self._some_rows, self.budgets)
        ]
        reach = torch.stack(ends).mean(dim=1).amax(dim=0).numpy(force=True)
        moves = sparse.diags_array(reach.astype(np.float64), format="csr")
        return chain(moves, self.preprocessing.factors)

    def express_in(self, units: Units) -> None:
        """Attack a network that takes its features in these units."""
        self._units, device = [units.matrix], self.raw.device
        factors = compose(self.preprocessing.factors, self._units)
        self.factors = [flush_underflow(to_tensor(f, device)) for f in factors]
        if self.codes is not None:
            self.measure_swaps(self._row)

    def _some_rows(self, norm: str, radius: float) -> tuple[Ball, Straight]:
        count = min(len(self.raw), _N_MEASURED_ROWS)
        positions = np.linspace(0, len(self.raw) - 1, count).astype(int)
        rows = torch.from_numpy(positions).to(self.raw.device)
        ball = self.box[rows].ball(raw := self.raw[rows], norm, radius)
        table = self._formula_rows and self._formula_rows.take(positions)
        return ball, self.preprocessing.paths(self.threat[positions], raw, ball, table)

    def measure_swaps(self, row: Rows) -> None:
        """Find the effect of each category on this row, for all rows to share."""
        swaps, device = self.preprocessing.swaps, self.raw.device
        self.ranking = Ranking(swaps, row, device, torch.float32, self._units)

    @property
    def is_dense(self) -> bool:
        """Whether it multiplies by no sparse matrix."""
        effects = [] if self.codes is None else [self.ranking.effects]
        return not any(matrix.is_sparse for matrix in self.factors + effects)

    @torch.no_grad()
    def attack(
        self,
        network: nn.Module,
        rows: Tensor,
        features: Tensor,
        labels: Tensor,
        search: Search,
        share: float = 1.0,
    ) -> list[Tensor]:
        """Return the features of the perturbed rows, once or more for each norm.

        `rows` are the batch's positions in the training set, and `share` is the part
        of each radius that may be used. Nothing is read back from the device, unless
        there are increasing steps or a rule to run, or limits that differ by row.
        """
        attacks = None if self.attacks is None else self.attacks[labels, None]
        clean, swaps = features, rows.new_empty(rows.shape[0], 0)
        if self.codes is not None:
            codes = self.codes.index_select(0, rows)
            codes = codes if attacks is None else codes.where(attacks, MISSING)
            features, swaps = self._worst_swap(network, features, labels, codes)
        table = self._formula_rows and self._formula_rows.take(rows.numpy(force=True))
        if table and swaps.shape[1] and self.preprocessing.traced.coupled:
            table, features, swaps = self._real_swaps(table, clean, swaps)
        raw = self.raw.index_select(0, rows)
        if not raw.shape[1]:
            if self.table is not None:
                features = self._within_rule(
                    rows, swaps, features - clean, [(raw, features)]
                )
            return [features]

        n_products = 2 * search.steps * len(self.budgets) * len(rows)
        model = _local_model(network, features, self.factors, n_products)
        threat = (
            self.threat
            if self.threat.is_shared
            else self.threat[rows.numpy(force=True)]
        )
        box, perturbed = self.box[rows], []
        for (norm, radius), n_sorted in zip(self.budgets, self.n_sorted, strict=True):
            whole = box.ball(raw, norm, share * radius)
            ball = replace(whole, n_sorted=n_sorted)
            if attacks is not None:
                ball = replace(ball, low=ball.low * attacks, high=ball.high * attacks)
            ball = ball.under(whole.rules)
            # The search follows the paths' mean slopes; the result is on the real ones.
            paths = self.preprocessing.paths(threat, raw, ball, table)
            if ball.low.dtype != torch.float32:
                ball = ball.to(torch.float32)
            slopes = LocalModel(
                model.origin, model.factors, model.head, paths.linearised()
            )
            moved = LocalModel(features, self.factors, model.head, paths).features
            moves = [ball.round(search(slopes, ball, labels))]
            if self.is_lopsided:
                moves.append(ball.round_inside(LineSearch()(slopes, ball, labels)))
            for u in moves:
                if self.table is None:
                    perturbed.append(moved(u))
                    continue
                tries = [(move, moved(move)) for move in (u, ball.round(u / 2), 0 * u)]
                perturbed.append(
                    self._within_rule(rows, swaps, features - clean, tries)
                )
        return perturbed + [clean] * self.is_lopsided

    def _real_swaps(
        self, table: Rows, clean: Tensor, swaps: Tensor
    ) -> tuple[Rows, Tensor, Tensor]:
        """Run the steps on swapped rows: behind a formula, effects differ by row.

        A swap that leaves a feature missing is not made.
        """
        steps, codes = self.preprocessing, swaps.numpy(force=True)
        before, after = (
            run(steps.steps, rows).numbers()
            for rows in (table, steps.swaps.apply(table, codes))
        )
        is_made = np.isfinite(after).all(axis=1, keepdims=True)
        effect = chain(np.where(is_made, after - before, 0), self._units)
        codes = np.where(is_made, codes, KEEP)
        features = clean + clean.new_tensor(effect)
        return steps.swaps.apply(table, codes), features, swaps.new_tensor(codes)

    def _within_rule(
        self,
        rows: Tensor,
        swaps: Tensor,
        effect: Tensor,
        tries: list[tuple[Tensor, Tensor]],
    ) -> Tensor:
        """Return the features of the first try that is allowed, with its swap or without.

        A try is a move, and the features after it and the `effect` of the swap. The last
        is no move.
        """
        assert self.table is not None
        positions, preprocessing = rows.numpy(force=True), self.preprocessing
        table, threat = self.table.take(positions), self.threat[positions]
        X, swapped = (
            preprocessing.numbers(table),
            preprocessing.swaps.apply(table, swaps.numpy(force=True)),
        )
        best = tries[-1][1] - effect
        for u, features in reversed(tries):
            values = X
            if X.shape[1]:
                values = threat.perturb(
                    X, u.double().numpy(force=True), "linf", np.inf, True
                )
            for start, result in ((table, features - effect), (swapped, features)):
                changed = start.with_numbers(threat.movable, values, threat.is_integer)
                is_allowed = to_tensor(
                    threat.allows(table, changed), u.device, torch.bool
                )
                best = result.where(is_allowed[:, None], best)
        return best

    def _worst_swap(
        self, network: nn.Module, features: Tensor, labels: Tensor, codes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Try the swaps that the gradient favours, and none; keep the most harmful."""
        model = _local_model(network, features, [], 1)
        gradient = loss_gradient(model, model.origin, cross_entropy(model, labels))
        options = self.ranking.propose(gradient, codes, _N_TRIED_SWAPS)
        options = torch.cat([torch.full_like(options[:, :1], KEEP), options], dim=1)
        tries = features[:, None] + self.ranking.change(codes, options)
        logits = network(tries.flatten(0, 1).clone())
        harm = OtherClass(labels.repeat_interleave(tries.shape[1]))(logits)
        worst = harm.view(tries.shape[:2]).argmax(dim=1)
        chosen = worst[:, None, None]
        return tries.take_along_dim(chosen, 1)[:, 0], options.take_along_dim(chosen, 1)[
            :, 0
        ]


def _local_model(
    network: nn.Module, features: Tensor, factors: list[Tensor], n_products: int
) -> LocalModel:
    """Fold an MLP's first layers into the factors, where that saves work."""
    if not isinstance(network, MLP):
        return LocalModel(features, factors, ModuleHead(network))
    factors = fold(factors + [weight for weight, _ in network.stem.layers], n_products)
    return LocalModel(network.stem.forward(features)[-1], factors, network.head)


def _movable_values(
    preprocessing: Preprocessing, table: Rows, device: torch.device
) -> Tensor:
    """Keep the table's own precision, and its memory where that can be shared."""
    is_whole = len(preprocessing.threat.movable) == table.width and not table.is_frame
    if (
        is_whole
        and table.data.dtype != object
        and not preprocessing.marks_missing_by_number
    ):
        values = dense(table.data, np.result_type(table.data.dtype, np.float32))
    else:
        values = preprocessing.numbers(table)
    dtype = torch.float32 if values.dtype == np.float32 else torch.float64
    return to_tensor(values, device, dtype)
