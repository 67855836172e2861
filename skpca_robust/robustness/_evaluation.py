"""Attack rows block by block, and let the pipeline itself judge the outcome."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils.multiclass import unique_labels
from tqdm.auto import tqdm

from .._evasion._foolbox import foolbox_attack
from .._evasion._linear import exact_attack
from .._evasion._margin import MarginAttack, margin_attack
from .._geometry._box import Box, Threat
from .._geometry._device import check_device, to_tensor
from .._model._fitted import Twin
from .._model._local import LocalModel
from .._utils._columns import Columns
from .._utils._labels import check_labels
from .._utils._params import draw_seed
from .._utils._rows import check_rows, dense, float_dtype, like, sample_rows

_BLOCK_SIZE = {"cpu": 2**20, "cuda": 2**24}
_MAX_BLOCK_ROWS = {"cpu": 2048, "cuda": 16384}


class Block(NamedTuple):
    """Some of the scored rows, and what the pipeline makes of them unperturbed."""

    span: slice
    X: np.ndarray
    correct: np.ndarray
    labels: torch.Tensor


class Trial:
    """One fitted pipeline, one data set, and the settings of a `RobustnessScorer`."""

    def __init__(self, settings: Any, estimator: Any, X: Any, y: Any) -> None:
        self.settings, self.estimator, self.template = settings, estimator, X
        self.device = check_device(settings.device)
        self.data = check_rows(X)
        self.y = check_labels(y, self.data)
        self.dtype = float_dtype(self.data)
        self.seed = draw_seed(settings.random_state)
        self.rows = sample_rows(len(self.y), settings.max_samples, self.seed)
        columns = Columns.of(X, self.data)
        self.threat = Threat.resolve(columns, settings.bounds, settings.feature_scale)
        self.threat.check_inside(self.data)
        sample = like(X, dense(self.data[self.rows[:32]], self.dtype))
        self.twin = Twin(estimator, sample, self.threat, self.device)
        self._check_labels_are_known()
        self.box = Box(self.threat, torch.float64, self.device)

    def blocks(self) -> Iterator[Block]:
        """Yield the rows in blocks, so that working memory stays flat."""
        kind = self.device.type
        size = min(
            max(_BLOCK_SIZE[kind] // self.data.shape[1], 1), _MAX_BLOCK_ROWS[kind]
        )
        quiet = not self.settings.verbose
        with tqdm(total=len(self.rows), unit="row", disable=quiet) as progress:
            for start in range(0, len(self.rows), size):
                span = slice(start, start + size)
                X = dense(self.data[self.rows[span]], self.dtype)
                predicted, labels = self._predict(X)
                yield Block(span, X, predicted == self.y[self.rows[span]], labels)
                progress.update(len(X))

    def attack(
        self, block: Block, targets: np.ndarray, budgets: Sequence[tuple[str, float]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Attack the correct rows in the mask `targets` with each norm in turn.

        Returns the mask of those broken, and the block with these rows perturbed.
        """
        broken, X_adv = np.zeros_like(targets), block.X.copy()
        for norm, radius in budgets:
            rows = np.flatnonzero(targets & ~broken)
            if not len(rows) or radius == 0:
                continue
            u = self._search(block.X[rows], block.labels[rows], norm, radius)
            found = u.any(dim=1)
            rows = rows[found.cpu().numpy()]
            if len(rows):
                moved = self.threat.perturb(block.X[rows], u[found], norm, radius)
                won = (self._predict(moved)[1] != block.labels[rows]).cpu().numpy()
                broken[rows[won]], X_adv[rows[won]] = True, moved[won]
        return broken, X_adv

    @torch.no_grad()
    def _predict(self, X: np.ndarray) -> tuple[np.ndarray, torch.Tensor]:
        predicted = np.asarray(self.estimator.predict(like(self.template, X.copy())))
        surface = self.twin.surface(to_tensor(X, self.device, torch.float64))
        return predicted, self.twin.confirm(surface, predicted)

    @torch.no_grad()
    def _search(
        self, X: np.ndarray, labels: torch.Tensor, norm: str, radius: float
    ) -> torch.Tensor:
        inputs = to_tensor(X, self.device, torch.float64)
        surface = self.twin.surface(inputs)
        ball = self.box.ball(inputs, norm, radius)
        attack = self.settings.attack
        is_ours = attack == "auto" or isinstance(attack, MarginAttack)
        if is_ours and self.twin.is_linear:
            return exact_attack(surface, ball, labels)
        surface, ball = surface.to(torch.float32), ball.to(torch.float32)
        self._warn_if_flat(surface)
        if is_ours:
            effort = MarginAttack() if attack == "auto" else attack
            return margin_attack(effort, surface, ball, labels, self.seed)
        if self.box.scale is not None:
            inputs = torch.where(self.box.scale > 0, inputs / self.box.scale, 0)
        bounds = self.threat.shared_bounds
        return foolbox_attack(
            attack, surface, ball, labels, self.seed, inputs.float(), bounds
        )

    def _check_labels_are_known(self) -> None:
        # unique_labels also refuses text against numbers.
        labels = unique_labels(self.y, self.twin.labels).tolist()
        known = set(np.asarray(self.twin.labels).tolist())
        if unknown := [label for label in labels if label not in known]:
            warnings.warn(
                f"y has labels that the model never saw, such as {unknown[:5]}; their "
                "rows count as wrong. Check that y is encoded as it was in training.",
                UserWarning,
                stacklevel=2,
            )

    def _warn_if_flat(self, surface: LocalModel) -> None:
        slope = surface.head.gradient(
            [surface.origin[:32]],
            lambda logits: logits - logits.mean(dim=1, keepdim=True),
        )
        if (slope.abs() > 0).any(dim=1).float().mean() < 0.5:
            warnings.warn(
                f"{self.twin.last} has no gradient at most rows, so attacks may miss and"
                " the score may flatter. Remove steps such as rounding from its module.",
                UserWarning,
                stacklevel=2,
            )
