"""The few directions in which a move can reach a network."""

import torch
from torch import Tensor

from ..graph._relaxed import ReluModel
from ..graph._sparse import MOST_DENSE, product

# The most entries in a matrix that is built for one row.
MOST_VALUES = 2**25


def n_directions(model: ReluModel) -> int:
    """Return the width at which `narrowest` cuts the factors."""
    n_columns = len(model.factors[0])
    width = min(factor.shape[1] for factor in model.factors)
    # A cut after the last factor takes an identity matrix of that width.
    return min(n_columns, width) if width**2 > MOST_DENSE else width


def can_cut(model: ReluModel) -> bool:
    """Whether the matrices of `narrowest` fit, or are no larger than a dense factor."""
    size = n_directions(model) * max(max(factor.shape) for factor in model.factors)
    dense = [len(f) * f.shape[1] for f in model.factors if not f.is_sparse]
    return size <= max([MOST_VALUES, *dense])


def narrowest(model: ReluModel) -> tuple[Tensor, Tensor]:
    """Return one row's gain and factors as two matrices, which meet where narrowest."""
    width, widths = n_directions(model), [factor.shape[1] for factor in model.factors]
    cut = widths.index(width) + 1 if width in widths else 0
    first, rest = (
        product(part) if part else torch.eye(width, dtype=torch.float64)
        for part in (model.factors[:cut], model.factors[cut:])
    )
    return first if model.gain is None else model.gain.T * first, rest
