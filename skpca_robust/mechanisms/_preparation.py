"""What DPPCA buys before the Gram matrix: a mean, column scales and a radius."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..data._matrices import Matrix
from ..data._people import People
from ._composition import gaussian_epsilon
from ._domain import BoxDomain, Clipping, Domain, NormDomain
from ._events import Event, Gaussian, Laplace
from ._noise import Mechanism, gram_sensitivity
from ._samplers import Sampler
from ._statistics import (
    ColumnMoments,
    private_ball,
    private_mean,
    private_moments,
    split_for_radius,
)
from ._step import LEAST_EPSILON

MEAN_SHARE = 0.1
STANDARDIZE_SHARE = 0.5
# The sensitivity to zeroing one unit's terms, over that to replacing them. For counts and
# for sums of terms between 0 and 1, it is 1.
_ZEROED_RATIOS = {"mean": 0.5, "gram": 0.5**0.5}


class Budgets(NamedTuple):
    """What each kind of query gets, if it is asked. Settings and n alone decide."""

    gram: Mechanism
    moments: Mechanism | None = None
    radius_for_mean: Mechanism | None = None
    mean: Mechanism | None = None
    radius: Mechanism | None = None

    @classmethod
    def of(
        cls,
        budget: tuple[float, float, Sampler],
        n_people: int,
        *,
        center: bool,
        standardize: bool,
        data_norm: Any,
    ) -> "Budgets":
        """Divide a DPPCA's budget."""
        epsilon, delta, sampler = budget
        rest, parts = Mechanism.of(*budget), {}
        if standardize:
            parts["moments"], rest = rest.split(STANDARDIZE_SHARE)
        elif center and data_norm != "auto":
            parts["mean"], rest = (
                Mechanism.of(share * epsilon, share * delta, sampler)
                for share in (MEAN_SHARE, 1 - MEAN_SHARE)
            )
        elif center:
            part, rest = rest.split(MEAN_SHARE)
            parts["radius_for_mean"], parts["mean"] = split_for_radius(part, n_people)
        if data_norm == "auto" or (standardize and data_norm is None):
            parts["radius"], rest = split_for_radius(rest, n_people)
        return cls(rest, **parts)

    def zeroed_event(self, delta: float) -> Event:
        """Return their cost for neighbours in which one unit's terms are zeroed."""
        cost = sum(
            (_ZEROED_RATIOS.get(name, 1) / part.unit) ** part.order
            for name, part in self._asdict().items()
            if part is not None
        )
        if not delta:
            return Laplace(cost)
        return Gaussian(max(gaussian_epsilon(cost**-0.5, delta), LEAST_EPSILON), delta)


def prepare(
    rows: Matrix,
    people: People,
    domain: Domain | None,
    budgets: Budgets,
    data_norm: Any,
) -> tuple[ColumnMoments, Clipping]:
    """Spend all but the Gram matrix's budget, and return how rows enter that matrix."""
    n_features = rows.shape[1]
    if budgets.moments:
        assert isinstance(domain, BoxDomain)
        moments = private_moments(rows, people, domain, budgets.moments)
    elif budgets.mean:
        around = domain
        if budgets.radius_for_mean:
            around = private_ball(rows, people, np.asarray, 0, budgets.radius_for_mean)
        assert around is not None
        moments = private_mean(rows, people, around, budgets.mean)
    else:
        moments = ColumnMoments(np.zeros(n_features), np.ones(n_features))

    clipping, ball = Clipping(domain, moments.mean, moments.scale), None
    if search := budgets.radius:
        # Clip about as many rows as would bias X'X by what the noise does.
        both = search.joined(budgets.gram)
        deviation = both.gram_deviation(gram_sensitivity(n_features, 1, both.order))
        n_clipped = 2 * deviation * n_features**1.5
        ball = private_ball(rows, people, clipping, n_clipped, search)
    elif budgets.moments:
        ball = NormDomain(float(data_norm), n_features)
    return moments, replace(clipping, ball=ball)
