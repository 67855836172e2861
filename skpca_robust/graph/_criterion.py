"""What attacks raise and verifiers bound: linear functions of the outputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

_BLOCK_VALUES = 2**21


class Criterion(ABC):
    """For each row, some linear functions of the outputs, whose values are *margins*.

    An attack wins once a margin reaches 0, and a proof keeps them all under ``-tolerance``.
    A *target* is the position of one function. Outputs have shape (n_rows, n_outputs).
    """

    tolerance: float

    def __call__(self, outputs: Tensor) -> Tensor:
        """Return each row's largest margin."""
        return self.each(outputs).amax(dim=1)

    def each(self, outputs: Tensor) -> Tensor:
        """Return every margin, and -inf for a function that does not count."""
        return self.add_offsets(self.linear(outputs))

    def gradient(self, outputs: Tensor, targets: Tensor | None = None) -> Tensor:
        """Return the weights of each row's target, or of its largest margin."""
        targets = self.each(outputs).argmax(dim=1) if targets is None else targets
        return self.function(outputs, targets)[0]

    @abstractmethod
    def __getitem__(self, rows: Tensor) -> Self: ...

    @abstractmethod
    def cpu(self) -> Self:
        """Return it where proofs run."""

    @abstractmethod
    def n_targets(self, n_outputs: int) -> int:
        """Return the most functions that count for one row."""

    @abstractmethod
    def linear(self, outputs: Tensor) -> Tensor:
        """Apply every function's weights, without its offset."""

    @abstractmethod
    def add_offsets(self, values: Tensor) -> Tensor:
        """Turn values of `linear`, or bounds on them, into margins. It may overwrite."""

    @abstractmethod
    def function(self, like: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return each target's weights and offset, for outputs `like` these."""

    @abstractmethod
    def all_weights(self, like: Tensor) -> Tensor:
        """Return the weights, of shape (n_rows, n_functions, n_outputs)."""

    @abstractmethod
    def error(self, errors: Tensor) -> Tensor:
        """Bound the error of every margin, from a bound on each output's."""

    @abstractmethod
    def slopes(self, matrix: Tensor, order: float) -> Tensor:
        """Return the norm of each margin's gradient, if the outputs are ``u @ matrix``."""

    @abstractmethod
    def scale(self, outputs: Tensor) -> Tensor:
        """Return for each row a size against which a margin is small or large."""

    @abstractmethod
    def key(self) -> Tensor:
        """Return numbers for each row that differ wherever its functions do."""


@dataclass(frozen=True)
class LinearCriterion(Criterion):
    """The margins ``weights[row] @ outputs[row] + offsets[row]``.

    `weights` has shape (n_rows, n_functions, n_outputs), and `offsets` is finite.
    """

    weights: Tensor
    offsets: Tensor
    tolerance: float = 0.0

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, weights=self.weights[rows], offsets=self.offsets[rows])

    def cpu(self) -> Self:
        return replace(self, weights=self.weights.cpu(), offsets=self.offsets.cpu())

    def n_targets(self, n_outputs: int) -> int:
        return self.offsets.shape[1]

    def linear(self, outputs: Tensor) -> Tensor:
        return (self.all_weights(outputs) @ outputs[..., None])[..., 0]

    def add_offsets(self, values: Tensor) -> Tensor:
        return values + self.offsets.to(values)

    def function(self, like: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        at = torch.arange(len(targets), device=targets.device), targets
        return self.weights[at].to(like), self.offsets[at].to(like)

    def all_weights(self, like: Tensor) -> Tensor:
        return self.weights.to(like)

    def error(self, errors: Tensor) -> Tensor:
        return (self.all_weights(errors).abs() @ errors[..., None])[..., 0]

    def slopes(self, matrix: Tensor, order: float) -> Tensor:
        weights = self.all_weights(matrix).flatten(0, 1)
        blocks = weights.split(max(_BLOCK_VALUES // max(len(matrix), 1), 1))
        norms = [torch.linalg.vector_norm(w @ matrix.T, order, dim=1) for w in blocks]
        return torch.cat(norms).view(self.offsets.shape)

    def scale(self, outputs: Tensor) -> Tensor:
        return self(outputs).abs()

    def key(self) -> Tensor:
        return torch.cat([self.weights.flatten(1).double(), self.offsets.double()], 1)


@dataclass(frozen=True)
class Beyond(LinearCriterion):
    """By how much a row passes a record. No margin is enough, so an attack goes on."""

    @classmethod
    def of(cls, way: int, records: Tensor) -> Self:
        """Raise the second of two outputs over the first; for a `way` of -1, lower it."""
        weights = records.new_tensor([-way, way]).expand(len(records), 1, 2)
        return cls(weights, -records[:, None])

    def scale(self, outputs: Tensor) -> Tensor:
        return torch.full_like(outputs[:, 0], torch.inf)


@dataclass(frozen=True)
class OtherClass(Criterion):
    """By how much each class leads `labels`. At 0, a row may change class.

    The label's own margin does not count, nor that of a class that `is_idle`.
    """

    labels: Tensor
    tolerance: float = 0.0
    is_idle: Tensor | None = None

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, labels=self.labels.index_select(0, rows))

    def cpu(self) -> Self:
        return replace(self, labels=self.labels.cpu())

    def n_targets(self, n_outputs: int) -> int:
        return n_outputs - 1

    def linear(self, outputs: Tensor) -> Tensor:
        return outputs - outputs.gather(1, self.labels[:, None])

    def add_offsets(self, values: Tensor) -> Tensor:
        if self.is_idle is not None:
            values.masked_fill_(self.is_idle.to(values.device), -torch.inf)
        return values.scatter_(1, self.labels[:, None], -torch.inf)

    def function(self, like: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        weights = torch.zeros_like(like).scatter_(1, targets[:, None], 1.0)
        weights.scatter_(1, self.labels[:, None], -1.0)
        return weights, like.new_zeros(len(like))

    def all_weights(self, like: Tensor) -> Tensor:
        eye = torch.eye(like.shape[1], dtype=like.dtype, device=like.device)
        return eye - eye[self.labels, None]

    def error(self, errors: Tensor) -> Tensor:
        return errors + errors.gather(1, self.labels[:, None])

    def slopes(self, matrix: Tensor, order: float) -> Tensor:
        present, position = self.labels.unique(return_inverse=True)
        columns, mode = matrix.T.contiguous(), "donot_use_mm_for_euclid_dist"
        return torch.cdist(columns[present], columns, order, mode)[position]

    def scale(self, outputs: Tensor) -> Tensor:
        return outputs.amax(dim=1) - outputs.amin(dim=1)

    def key(self) -> Tensor:
        labels = self.labels[:, None].double()
        if self.is_idle is None:
            return labels
        return torch.cat([labels, self.is_idle.to(labels).expand(len(labels), -1)], 1)
