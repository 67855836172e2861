"""Perturb training batches at the pipeline's input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._evasion._search import Search
from .._geometry._box import Box, Threat
from .._geometry._device import flush_underflow, to_tensor
from .._model._heads import ModuleHead
from .._model._local import LocalModel
from .._steps._affine import Affine, fold
from .._utils._columns import Bounds, Columns, PerFeature
from .._utils._rows import Rows, dense
from ._mlp import MLP
from ._upstream import Upstream


class Adversary:
    """Attacks on the raw rows, through the frozen steps that precede the network.

    `budgets` pairs each norm with its radius. `fingerprint` tells the steps' map
    from another.
    """

    def __init__(
        self,
        raw: Tensor,
        affine: Affine,
        threat: Threat,
        budgets: Sequence[tuple[str, float]],
    ) -> None:
        self.raw = raw
        self.factors = [
            flush_underflow(to_tensor(f, raw.device)) for f in threat.effect(affine)
        ]
        self.box = Box(threat, raw.dtype, raw.device)
        self.budgets = budgets
        self.fingerprint = affine.fingerprint()
        # Settled once and from the bounds alone: no batch then reads from the device,
        # and no row's attack depends on another row.
        self.n_sorted = [
            self.box.ball(
                self.box.low.nan_to_num(neginf=-1e30)[None], *b
            ).count_sorted()
            for b in budgets
        ]

    @classmethod
    def of(
        cls,
        X: Any,
        rows: Rows,
        features: Tensor,
        upstream: Upstream | None,
        budgets: Sequence[tuple[str, float]],
        bounds: Bounds | None,
        feature_scale: PerFeature | None,
    ) -> Self:
        """Build it from what `fit` got: `X`, also as checked rows and as a tensor."""
        raw, affine = rows, Affine.identity(rows.shape[1])
        if upstream is not None:
            X, (raw, affine) = upstream.X, upstream.resolve(rows)
        try:
            threat = Threat.resolve(Columns.of(X, raw), bounds, feature_scale)
            threat.check_inside(raw)
        except ValueError as error:
            if upstream is not None:
                raise
            raise ValueError(
                f"{error} If steps precede this classifier in a scikit-learn Pipeline, "
                "the fix is instead `from skpca_robust import Pipeline` (or "
                "make_pipeline), so that training attacks the raw input."
            ) from None
        if raw is not rows:
            features = to_tensor(dense(raw, np.float32), features.device)
        return cls(features, affine, threat, budgets)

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
        """Return the features of the perturbed rows, once for each norm.

        `rows` are the batch's positions in the training set, and `share` is the part
        of each radius that may be used. Nothing is read back from the device.
        """
        model = whole = LocalModel(features, self.factors, ModuleHead(network))
        if isinstance(network, MLP):
            stem = [weight for weight, _ in network.layers[: network.n_linear]]
            n_products = 2 * search.steps * len(self.budgets) * len(rows)
            factors = fold(self.factors + stem, n_products)
            model = LocalModel(network.stem(features), factors, network.head)
        raw = self.raw.index_select(0, rows)
        perturbed = []
        for (norm, radius), n_sorted in zip(self.budgets, self.n_sorted, strict=True):
            ball = replace(self.box.ball(raw, norm, share * radius), n_sorted=n_sorted)
            perturbed.append(whole.features(search(model, ball, labels)))
        return perturbed
