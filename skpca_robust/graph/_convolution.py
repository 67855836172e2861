"""A convolution, as a factor that is never held as a dense matrix."""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Convolution:
    """It takes flat rows of `given`, which is (channels, *sides), to flat rows.

    `kernel` is as in torch and ONNX. `padding` has the zeros before and after each side.
    """

    kernel: np.ndarray
    given: tuple[int, ...]
    stride: np.ndarray
    padding: np.ndarray
    dilation: np.ndarray

    @property
    def groups(self) -> int:
        """The number of sets of channels that are kept apart."""
        return self.given[0] // self.kernel.shape[1]

    @property
    def sides(self) -> np.ndarray:
        """Those of the output."""
        reach = self.dilation * (np.array(self.kernel.shape[2:]) - 1) + 1
        return (self.given[1:] + self.padding.sum(axis=0) - reach) // self.stride + 1

    @property
    def shape(self) -> tuple[int, int]:
        """That of its matrix."""
        return prod(self.given), len(self.kernel) * int(self.sides.prod())

    @property
    def size(self) -> int:
        """The most entries of its matrix that are not 0."""
        return self.kernel.size * int(self.sides.prod())

    def tocsr(self) -> sparse.csr_array:
        """Return its matrix."""
        n_axes, (n_out, n_in) = len(self.sides), self.kernel.shape[:2]
        starts = np.indices(tuple(self.sides)).reshape(n_axes, -1).T * self.stride
        taps = np.indices(self.kernel.shape[2:]).reshape(n_axes, -1).T * self.dilation
        places = starts[:, None] + taps - self.padding[0]
        outputs, taps = np.nonzero(
            ((places >= 0) & (places < self.given[1:])).all(axis=2)
        )
        inputs = np.ravel_multi_index(tuple(places[outputs, taps].T), self.given[1:])

        channels = np.arange(n_out)[:, None, None]
        read = channels // (n_out // self.groups) * n_in + np.arange(n_in)[:, None]
        values = self.kernel.reshape(n_out, n_in, -1)[:, :, taps]
        rows, columns = np.broadcast_arrays(
            read * prod(self.given[1:]) + inputs, channels * len(starts) + outputs
        )
        entries = values.ravel(), (rows.ravel(), columns.ravel())
        return sparse.csr_array(entries, shape=self.shape)
