"""A sparse matrix that stands in for a dense weight, such as a convolution's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import matmul
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..data._tensors import flush_underflow, to_tensor

# No dense matrix with more entries than this is made from smaller or sparse ones.
MOST_DENSE = 2**22


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A matrix with the methods of a tensor that attacks and proofs use.

    `entries` stays on the CPU, where SciPy multiplies much faster than torch.
    """

    is_sparse: ClassVar[bool] = True

    entries: sparse.csr_array
    device: torch.device

    @classmethod
    def of(cls, array: Any, device: torch.device | str = "cpu") -> Self:
        """Copy a SciPy sparse array, in float64."""
        entries = sparse.csr_array(array.astype(np.float64), copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        return cls(entries, torch.device(device))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.entries.shape

    @property
    def dtype(self) -> torch.dtype:
        """The precision of the entries."""
        return getattr(torch, self.entries.dtype.name)

    @cached_property
    def T(self) -> Self:
        """The transpose."""
        return replace(self, entries=self.entries.T.tocsr())

    def __len__(self) -> int:
        return self.shape[0]

    def __rmatmul__(self, values: Tensor) -> Tensor:
        columns = values.reshape(-1, values.shape[-1]).T
        if values.is_cpu and not values.requires_grad:
            result = torch.from_numpy(self.entries.T @ columns.numpy())
        else:
            result = torch.sparse.mm(self._transposed_tensor, columns)
        return result.T.contiguous().view(*values.shape[:-1], self.shape[1])

    def __matmul__(self, other: "Matrix") -> Any:
        if isinstance(other, SparseMatrix):
            return replace(self, entries=self.entries @ other.entries)
        if other.ndim == 2 and other.is_cpu and not other.requires_grad:
            return torch.from_numpy(self.entries @ other.numpy())
        return (other.mT @ self.T).mT

    def abs(self) -> Self:
        """Return the magnitudes."""
        return self._with_values(np.abs(self.entries.data))

    def relu(self) -> Self:
        """Return the positive part."""
        return self._with_values(np.maximum(self.entries.data, 0))

    def scale_by_sign(self, positive: Tensor, negative: Tensor) -> Self:
        """Multiply each entry by its column's value in the vector for its sign."""
        values, columns = self.entries.data, self.entries.indices
        gain = np.where(
            values > 0, positive.numpy()[columns], negative.numpy()[columns]
        )
        entries = self._with_values(values * gain).entries.copy()
        entries.eliminate_zeros()
        return replace(self, entries=entries)

    def count_nonzero(self, dim: int) -> Tensor:
        """Count along an axis."""
        return torch.from_numpy((self.entries != 0).sum(axis=dim))

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move or cast it, as `Tensor.to` would."""
        like = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        if (like.dtype, like.device) == (self.dtype, self.device):
            return self
        dtype = str(like.dtype).removeprefix("torch.")
        return replace(self, entries=self.entries.astype(dtype), device=like.device)

    def to_dense(self) -> Tensor:
        """Return it as a tensor."""
        return to_tensor(self.entries.toarray(), self.device, self.dtype)

    def _with_values(self, values: np.ndarray) -> Self:
        parts = values, self.entries.indices, self.entries.indptr
        return replace(self, entries=sparse.csr_array(parts, shape=self.shape))

    @cached_property
    def _transposed_tensor(self) -> Tensor:
        return to_tensor(self.entries.T, self.device, self.dtype)


Matrix = Tensor | SparseMatrix


def affine(inputs: Tensor, weight: Matrix, bias: Tensor) -> Tensor:
    """Return ``inputs @ weight + bias``."""
    if isinstance(weight, SparseMatrix) or weight.is_sparse:
        return inputs @ weight + bias
    return torch.addmm(bias, inputs, weight)


def product(factors: Sequence[Matrix]) -> Tensor:
    """Multiply out from the narrowest width, so that no step is larger than need be."""
    widths = [factor.shape[1] for factor in factors]
    cut = widths.index(min(widths)) + 1
    left = reduce(lambda right, factor: factor @ right, reversed(factors[:cut]))
    if cut == len(factors):
        return left.to_dense()
    return (left @ reduce(matmul, factors[cut:])).to_dense()


def for_search(matrix: Matrix, *where: Any) -> Matrix:
    """Move or cast a matrix on which no proof rests, without entries that underflow."""
    matrix = matrix.to(*where)
    return matrix if isinstance(matrix, SparseMatrix) else flush_underflow(matrix)


def in_float64(matrix: Matrix) -> Matrix:
    """Return it on the CPU. A sparse tensor becomes dense, unless that is too large."""
    matrix = matrix.to("cpu", torch.float64)
    if isinstance(matrix, SparseMatrix):
        return matrix
    if not matrix.is_sparse or matrix.numel() <= MOST_DENSE:
        return matrix.to_dense()
    matrix = matrix.coalesce()
    entries = matrix.values().numpy(), tuple(matrix.indices().numpy())
    return SparseMatrix.of(sparse.coo_array(entries, shape=matrix.shape))
