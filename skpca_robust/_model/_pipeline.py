"""A fitted pipeline, read as a function of the attacker's moves."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._geometry._ball import Ball
from .._geometry._box import Box
from .._geometry._device import to_tensor
from .._steps._affine import chain, compose, fold, rounding
from .._steps._flatten import Step, flatten, overriding_wrappers
from .._steps._known import count_changes
from .._steps._trace import precision, trace, transform
from .._threat._resolved import ResolvedThreat
from .._utils._rows import check_finite, like
from .._utils._table import Table
from ._classifiers import BareModule, read_classifier
from ._local import LocalModel
from ._preprocessing import Preprocessing
from ._relaxed import ReluModel
from ._swaps import MAX_LISTED


class Batch(NamedTuple):
    """Raw rows, their movable columns, the head's input, and the predicted classes."""

    table: Table
    X: np.ndarray
    origin: Tensor
    predicted: Tensor

    def take(self, rows: np.ndarray) -> "Batch":
        """Return some of the rows."""
        if np.array_equal(rows, np.arange(len(self.X))):
            return self
        origin, predicted = self.origin[rows], self.predicted[rows]
        return Batch(self.table.take(rows), self.X[rows], origin, predicted)


def split(estimator: Any, device: torch.device) -> tuple[Any, list[Step], Step]:
    """Return what has the `predict` method, the transformers, and the classifier."""
    if isinstance(estimator, torch.nn.Module):
        estimator = BareModule(estimator, device)
        return estimator, [], Step("", estimator)
    *steps, last = flatten(estimator)
    check_is_fitted(last.estimator)
    return estimator, steps, last


class FittedPipeline:
    """Steps and a classifier under a threat. The real ones have the last word."""

    def __init__(
        self,
        estimator: Any,
        threat: ResolvedThreat,
        table: Table,
        rows: np.ndarray,
        radius: float,
        device: torch.device,
    ) -> None:
        self.estimator, steps, self.last = split(estimator, device)
        self.threat, self.device = threat, device
        self.preprocessing = Preprocessing(steps, threat, table, radius, rows)
        traced = self.preprocessing.traced
        check_finite(traced.features.numbers())
        self.stem, head, self.labels, is_known = read_classifier(
            self.last, traced.features, device
        )
        self.unknown = overriding_wrappers(estimator) + traced.probed
        self.unknown += [self.last] * (not is_known)
        self.box = Box(threat, torch.float64, device, self.preprocessing.has_gaps)

        self._stem = [self._tensor(factor) for factor in self.stem.factors]
        self._offset = self._tensor(self.stem.offset)
        factors = compose(self.preprocessing.factors, self.stem.factors)
        self.model = LocalModel(self._offset, list(map(self._tensor, factors)), head)
        self.model = replace(self.model, factors=self._folded())
        self._warn_if_trained_elsewhere(table)

    def read(self, table: Table) -> Batch:
        """Return rows as the attacks and the certificates start from them."""
        return Batch(table, self.preprocessing.numbers(table), *self.predict(table))

    def predict(self, table: Table) -> tuple[Tensor, Tensor]:
        """Return the head's input and the real pipeline's classes, which must agree."""
        predicted = np.asarray(self.estimator.predict(table.copy()))
        features = transform(self.preprocessing.steps, table).numbers()
        check_finite(features)
        origin = chain(self._tensor(features), self._stem) + self._offset
        return origin, self._positions(origin, predicted)

    def around(
        self, batch: Batch, norm: str, radius: np.ndarray
    ) -> tuple[LocalModel, Ball]:
        """Return the logits as a function of `u`, and the set of `u`, in float64."""
        X = self._tensor(batch.X)
        ball = self.box.ball(X, norm, self._tensor(radius))
        curves = self.preprocessing.curves(X, ball)
        changes = {"origin": batch.origin, "curves": curves, "table": batch.table}
        return replace(self.model, **changes), ball  # type: ignore[arg-type]

    def swap_effects(self) -> Tensor:
        """Return the effect of each category on the head's input."""
        return chain(self._tensor(self.preprocessing.swaps.effects), self._stem)

    def check_certifiable(self) -> None:
        """Refuse what no certificate covers."""
        unknown = self.unknown + [self.last] * (not self.model.is_relu)
        if unknown:
            raise ValueError(
                f"{unknown[0]} cannot be certified: a proof needs steps whose type and "
                "settings are known, and then a linear classifier or a dense ReLU network "
                "(RobustMLPClassifier without module, DPMLPClassifier or MLPClassifier). "
                "Replace it, or use certify=False."
            )
        if self.preprocessing.swaps.listed is None:
            raise ValueError(
                f"A certificate tries every swap, and there are over {MAX_LISTED}. Lower "
                "max_swaps, list fewer categorical columns, or use certify=False."
            )

    def relaxed(
        self, batch: Batch, norm: str, radius: np.ndarray
    ) -> tuple[ReluModel, Ball]:
        """Return the model for a certificate, with the real steps' rounding bounded.

        Each column's magnitude is largest at one end of the box, so the two corners
        bound the rounding anywhere in it. They also put our reading to the test.
        """
        model, ball = self.around(batch, norm, radius)
        error = np.zeros(batch.origin.shape)
        corners = [self._corner(batch, u) for u in (ball.low, ball.high)]
        for _, _, bound in corners:
            # Once for the row itself, whose origin the real steps gave.
            error += 2 * bound
        for u, origin, _ in corners:
            if (np.abs(model.features(u).numpy(force=True) - origin) > 2 * error).any():
                names = ", ".join(map(str, self.preprocessing.steps))
                raise ValueError(
                    f"The steps ({names}) do not give what their fitted attributes say, "
                    "so nothing can be proved about them. Use certify=False."
                )
        relaxed, ball = model.relaxed(ball)
        return replace(relaxed, error=relaxed.error + torch.from_numpy(error)), ball

    def _corner(self, batch: Batch, u: Tensor) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """Return a corner as stored, the head's input there, and a bound on its error."""
        threat, steps = self.threat, self.preprocessing.steps
        moves = u.numpy(force=True)
        values = threat.perturb(batch.X, moves, "linf", np.inf, has_jumps=True)
        table = batch.table.with_numbers(threat.movable, values, threat.is_integer)
        traced = trace(steps, table, threat.movable, threat.groups)
        features = traced.features.numbers()
        origin = self.stem(features)
        dtype = precision(traced.features) if self.model.is_linear else np.float32
        size = np.maximum(traced.size, np.abs(features))
        _, error = rounding(
            self.stem.factors, size, traced.error, np.abs(origin), dtype
        )
        stored = np.nan_to_num((values - batch.X) / threat.scale)
        return self._tensor(stored), origin, error

    def _tensor(self, array: Any) -> Tensor:
        return to_tensor(array, self.device, torch.float64)

    def _folded(self) -> list[Tensor]:
        factors = self.model.factors
        if not self.model.is_linear:
            return fold(factors)
        # From the right, so that no product is wider than the classes.
        product = factors[-1].to_dense()
        for factor in reversed(factors[:-1]):
            product = factor @ product
        return [product]

    def _positions(self, origin: Tensor, predicted: np.ndarray) -> Tensor:
        logits = self.model.head.trace(origin)[-1]
        matches = torch.from_numpy(predicted.reshape(-1, 1) == self.labels)
        positions = matches.byte().argmax(dim=1).to(self.device)
        top = logits.amax(dim=1)
        spread = top - logits.amin(dim=1)
        shortfall = top - logits.gather(1, positions[:, None])[:, 0]
        # The pipeline may compare float32 probabilities, and so decide a near tie
        # differently.
        slack = 0.01 * spread.clamp_min(spread.median()) + 1e-5 * (1 + top.abs())
        if not (matches.any(dim=1).all() and (shortfall <= slack).all()):
            raise ValueError(
                f"{self.last} predicts other classes than its largest score gives, so an"
                " attack on those scores would mislead. Use a deterministic classifier "
                "that predicts its largest score."
            )
        return positions

    def _warn_if_trained_elsewhere(self, table: Table) -> None:
        trained = getattr(self.last.estimator, "_trained_through", None)
        if trained is None:
            return
        steps = self.preprocessing.steps
        if isinstance(trained, int):
            is_same = trained == count_changes(steps)
        elif len(table.text(range(table.width))):
            is_same = False
        else:
            # Format 1 holds what the steps made of one fixed row.
            row = like(table.data, np.cos(np.arange(table.width))[None])
            with np.errstate(all="ignore"):
                image = transform(steps, Table(row)).numbers()[0]
            is_same = np.allclose(trained, image, rtol=0, atol=1e-4 * abs(image).max())
        if not is_same:
            warnings.warn(
                f"{self.last} was trained adversarially in another space than the one "
                "being scored, so it is defended against another threat. Fit and score "
                "the whole pipeline as a skpca_robust.Pipeline.",
                UserWarning,
                stacklevel=2,
            )
