"""What DPPCA buys before the Gram matrix: a mean, column scales and a radius."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..data._matrices import Matrix
from ._domain import BoxDomain, Clipping, Domain, NormDomain
from ._noise import Mechanism, gram_sensitivity
from ._samplers import Sampler
from ._statistics import ColumnMoments, private_ball, private_mean, private_moments

MEAN_SHARE = 0.1
STANDARDIZE_SHARE = 0.5


class Preparation(NamedTuple):
    """How rows enter the Gram matrix, and the budget that is left for it."""

    moments: ColumnMoments
    clipping: Clipping
    mechanism: Mechanism


def prepare(
    rows: Matrix,
    domain: Domain | None,
    budget: tuple[float, float, Sampler],
    *,
    center: bool,
    standardize: bool,
    data_norm: Any,
) -> Preparation:
    """Spend part of `budget`. With no public `domain`, a radius is always bought."""
    n_features = rows.shape[1]
    epsilon, delta, sampler = budget
    rest = Mechanism.of(*budget)
    if standardize:
        assert isinstance(domain, BoxDomain)
        part, rest = rest.split(STANDARDIZE_SHARE)
        moments = private_moments(rows, domain, part)
    elif center and domain is not None:
        part, rest = (
            Mechanism.of(share * epsilon, share * delta, sampler)
            for share in (MEAN_SHARE, 1 - MEAN_SHARE)
        )
        moments = private_mean(rows, domain, part)
    elif center:
        part, rest = rest.split(MEAN_SHARE)
        moments = private_mean(rows, *private_ball(rows, np.asarray, 0, part))
    else:
        moments = ColumnMoments(np.zeros(n_features), np.ones(n_features))

    clipping = Clipping(domain, moments.mean, moments.scale)
    if domain is not None and not standardize:
        return Preparation(moments, clipping, rest)
    if data_norm in (None, "auto"):
        # Clip about as many rows as would bias X'X by what the noise does.
        deviation = rest.gram_deviation(gram_sensitivity(n_features, 1, rest.order))
        ball, rest = private_ball(rows, clipping, 2 * deviation * n_features**1.5, rest)
    else:
        ball = NormDomain(float(data_norm), n_features)
    return Preparation(moments, replace(clipping, ball=ball), rest)
