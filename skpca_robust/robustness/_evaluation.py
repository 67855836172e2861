"""Attack and certify rows block by block; the pipeline itself confirms each break."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import gen_batches
from sklearn.utils.multiclass import unique_labels
from tqdm.auto import tqdm

from .._evasion._linear import is_exact
from .._evasion._registry import Context, is_default, make_attack
from .._geometry._ball import Ball
from .._geometry._device import check_device
from .._model._export import export
from .._model._local import LocalModel
from .._model._pipeline import Batch, FittedPipeline
from .._model._relaxed import ReluModel
from .._threat._resolved import ResolvedThreat
from .._threat._threat import Threat, budgets
from .._utils._labels import check_labels
from .._utils._params import draw_seed
from .._utils._rows import sample_rows
from .._utils._table import Table
from .._verification._certify import DEFAULT_EFFORT, Verdicts, certify
from ._breaks import Breaks
from ._variants import variants

# Each norm, with one radius for all rows of a block or one for each.
Budgets = Sequence[tuple[str, Any]]

_BLOCK_SIZE = {"cpu": 2**20, "cuda": 2**24}
_MAX_BLOCK_ROWS = {"cpu": 2048, "cuda": 16384}
# So that the progress bar moves while a network is being certified.
_CERTIFIED_ROWS = 64
_MIN_ROWS_TO_CALL_CONSTANT = 10


class Block(NamedTuple):
    """Some scored rows. Those in `attacks` are correct, and of an attacking class."""

    span: slice
    batch: Batch
    correct: np.ndarray
    attacks: np.ndarray


@contextmanager
def own_autograd_state() -> Iterator[None]:
    """Work alike whether or not the caller has turned gradients off."""
    with torch.inference_mode(False), torch.no_grad():
        yield


class Evaluation:
    """One fitted pipeline, one data set, and the settings of a `RobustnessScorer`.

    `threat` has the largest radii that will be used.
    """

    def __init__(
        self, settings: Any, threat: Threat, estimator: Any, X: Any, y: Any
    ) -> None:
        self.settings, self.budgets = settings, budgets(threat.norm, threat.eps)
        self.device = check_device(settings.device)
        self.table = Table.of(X)
        self.y = check_labels(y, self.table.data)
        seed = draw_seed(settings.random_state)
        self.rows = sample_rows(len(self.y), settings.max_samples, seed)
        self.threat = ResolvedThreat.of(threat, self.table)
        radius = max(radius for _, radius in self.budgets)
        self.pipeline = FittedPipeline(
            estimator, self.threat, self.table, self.rows, radius, self.device
        )
        self.effort = (
            DEFAULT_EFFORT if settings.certify is True else int(settings.certify)
        )
        if self.effort:
            self.pipeline.check_certifiable()
        self._attacking = self._attacking_labels()
        context = Context(
            self.threat, seed, lambda: export(estimator, self.table)[0].to(self.device)
        )
        self._attack = make_attack(settings.attack, context)
        # Stays so while every search is one that cannot miss.
        self.is_exact = self.pipeline.preprocessing.swaps.listed is not None

        kind, features = self.device.type, self.pipeline.preprocessing.traced.features
        width = max(self.table.width, features.width)
        self._block_rows = min(
            max(_BLOCK_SIZE[kind] // width, 1), _MAX_BLOCK_ROWS[kind]
        )

    def blocks(self) -> Iterator[Block]:
        """Yield the rows in blocks, so that working memory stays flat."""
        answers, quiet = set(), not self.settings.verbose
        with tqdm(total=len(self.rows), unit="row", disable=quiet) as progress:
            for span in gen_batches(len(self.rows), self._block_rows):
                batch = self.pipeline.read(self.table.take(self.rows[span]))
                y = self.y[self.rows[span]]
                predicted = self.pipeline.labels[batch.predicted.numpy(force=True)]
                answers.update(predicted.tolist())
                correct = predicted == y
                yield Block(span, batch, correct, correct & np.isin(y, self._attacking))
                progress.update(len(y))
        self._warn_if_constant(answers)

    def no_breaks(self, n_rows: int) -> Breaks:
        """Return a record in which no row is broken yet."""
        return Breaks.none(n_rows, self.pipeline.preprocessing)

    def attack(self, block: Block, targets: np.ndarray, limits: Budgets) -> Breaks:
        """Attack the rows in the mask `targets`: under each swap, in each norm."""
        found, wanted = self.no_breaks(len(targets)), targets.copy()
        labels = block.batch.predicted
        for rows, swaps, batch in variants(
            self.pipeline, block.batch, wanted, self._block_rows
        ):
            is_won = (batch.predicted != labels[rows]).numpy(force=True)
            found.add(rows[is_won], swaps[is_won])
            for norm, radius in self._movable(limits, len(targets)):
                part = np.flatnonzero(~found.broken[rows] & (radius[rows, 0] > 0))
                if not len(part):
                    continue
                chosen, piece = rows[part], batch.take(part)
                model, ball = self.pipeline.around(piece, norm, radius[chosen])
                self.is_exact &= is_exact(model, ball) and not self.pipeline.unknown
                self.is_exact &= is_default(self.settings.attack)
                self._warn_if_flat(model)
                u = self._attack(model, ball, labels[chosen])
                self._confirm(
                    found, chosen, swaps[part], piece, u, norm, radius[chosen]
                )
            wanted &= ~found.broken
        return found

    def prove(
        self, block: Block, targets: np.ndarray, limits: Budgets, found: Breaks
    ) -> np.ndarray:
        """Return which of `targets` are proved, and add counterexamples to `found`."""
        proved, labels = targets.copy(), block.batch.predicted
        for rows, swaps, batch in variants(
            self.pipeline, block.batch, proved, self._block_rows
        ):
            proved[rows[(batch.predicted != labels[rows]).numpy(force=True)]] = False
            for norm, radius in self._movable(limits, len(targets)):
                part = np.flatnonzero(proved[rows] & (radius[rows, 0] > 0))
                if not len(part):
                    continue
                chosen, piece = rows[part], batch.take(part)
                model, ball = self.pipeline.relaxed(piece, norm, radius[chosen])
                verdicts = self._certify(model, ball, labels[chosen].cpu())
                proved[chosen[~verdicts.proved.numpy()]] = False
                # Behind curves, a counterexample is one to their relaxation alone.
                if model.gain is None and verdicts.counterexamples.any():
                    ball = self.pipeline.around(piece, norm, radius[chosen])[1]
                    u = ball.round(verdicts.counterexamples.to(self.device))
                    self._confirm(
                        found, chosen, swaps[part], piece, u, norm, radius[chosen]
                    )
        return proved

    def adversarial_rows(self, found: Breaks) -> Any:
        """Return the scored rows with each break applied, in the user's terms."""
        reading, as_array = self.pipeline.preprocessing, self.settings.threat is None
        return found.applied(self.table, self.rows, reading, as_array)

    def _certify(self, model: ReluModel, ball: Ball, labels: torch.Tensor) -> Verdicts:
        parts = torch.arange(len(labels)).split(
            _CERTIFIED_ROWS if model.layers else 2**16
        )
        quiet, verdicts = not self.settings.verbose, []
        with tqdm(total=len(labels), desc="proving", leave=False, disable=quiet) as bar:
            for rows in parts:
                verdicts.append(
                    certify(model[rows], ball[rows], labels[rows], self.effort)
                )
                bar.update(len(rows))
        return Verdicts(*map(torch.cat, zip(*verdicts, strict=True)))

    def _movable(self, limits: Budgets, n_rows: int) -> list[tuple[str, np.ndarray]]:
        """Give each row its radius, as a column, if any numeric column can move."""
        if not len(self.threat.movable):
            return []
        return [
            (norm, np.zeros((n_rows, 1)) + np.c_[radius]) for norm, radius in limits
        ]

    def _confirm(
        self,
        found: Breaks,
        rows: np.ndarray,
        swaps: np.ndarray,
        batch: Batch,
        u: torch.Tensor,
        norm: str,
        radius: np.ndarray,
    ) -> None:
        """Record the moves `u` on which the pipeline's own `predict` changes its mind."""
        part = np.flatnonzero(u.numpy(force=True).any(axis=1))
        if not len(part):
            return
        threat, batch = self.threat, batch.take(part)
        has_curves = self.pipeline.preprocessing.traced.curves is not None
        moves = u.numpy(force=True)[part].astype(np.float64)
        values = threat.perturb(batch.X, moves, norm, radius[part], has_curves)
        np.putmask(values, values == batch.X, np.nan)
        moved = batch.table.with_numbers(threat.movable, values, threat.is_integer)
        is_won = (self.pipeline.predict(moved)[1] != batch.predicted).cpu().numpy()
        found.add(rows[part][is_won], swaps[part][is_won], values[is_won])

    def _attacking_labels(self) -> np.ndarray:
        known = np.asarray(self.pipeline.labels)
        # unique_labels also refuses text against numbers.
        labels = unique_labels(self.y, known)
        if unknown := labels[~np.isin(labels, known)].tolist():
            warnings.warn(
                f"y has labels that the model never saw, such as {unknown[:5]}; their "
                "rows count as wrong. Check that y is encoded as it was in training.",
                UserWarning,
                stacklevel=2,
            )
        return labels[self.threat.attacking(labels)]

    def _warn_if_constant(self, answers: set[Any]) -> None:
        y = self.y[self.rows]
        if (
            len(answers) == 1
            and len(y) >= _MIN_ROWS_TO_CALL_CONSTANT
            and (y != y[0]).any()
        ):
            warnings.warn(
                f"The model predicts one class, {answers.pop()!r}, for every row, so its "
                "robustness says nothing. Score it with metric='balanced_accuracy', and "
                "train with class_weight='balanced', a smaller eps or more components.",
                UserWarning,
                stacklevel=2,
            )

    def _warn_if_flat(self, model: LocalModel) -> None:
        if model.is_relu and not self.pipeline.unknown:
            return
        gradient = model.head.gradient(
            [model.origin[:32]],
            lambda logits: logits - logits.mean(dim=1, keepdim=True),
        )
        if (gradient.abs() > 0).any(dim=1).float().mean() < 0.5:
            warnings.warn(
                f"{self.pipeline.last} has no gradient at most rows, so attacks may miss "
                "and the score may flatter. Remove steps such as rounding from its module.",
                UserWarning,
                stacklevel=2,
            )
