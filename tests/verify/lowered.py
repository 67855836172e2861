"""Convolutional networks, lowered by hand to sparse layers and units that skip the ReLU."""

import numpy as np
import torch
from scipy import sparse
from torch import nn

from skpca_robust.graph._heads import DenseHead
from skpca_robust.graph._local import LocalModel
from skpca_robust.graph._sparse import SparseMatrix


class Skip(nn.Module):
    """``x + second(relu(first(x)))``, which keeps the shape."""

    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (
            nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2)
        )

    def forward(self, x):
        return x + self.second(self.first(x).relu())


def convolution(conv, shape):
    """Return a convolution's matrix and bias, for images of this shape."""
    places = torch.arange(1.0, np.prod(shape) + 1).view(1, *shape)
    patches = nn.functional.unfold(
        places, conv.kernel_size, 1, conv.padding, conv.stride
    )
    n_places = patches.shape[2]
    rows, columns, values = np.broadcast_arrays(
        patches.numpy().astype(int) - 1,
        np.arange(conv.out_channels * n_places).reshape(-1, 1, n_places),
        conv.weight.numpy(force=True).reshape(conv.out_channels, -1, 1),
    )
    entries = values[rows >= 0], (rows[rows >= 0], columns[rows >= 0])
    matrix = sparse.csr_array(entries, shape=(np.prod(shape), columns.max() + 1))
    return matrix, conv.bias.numpy(force=True).repeat(n_places)


class Chain:
    """Finished layers, and the affine map that is pending after them."""

    def __init__(self, width):
        self.layers, self.passes = [], []
        self.weight, self.bias = sparse.eye_array(width, format="csr"), np.zeros(width)

    def linear(self, weight, bias=0):
        self.weight, self.bias = self.weight @ weight, self.bias @ weight + bias

    def relu(self, n_passing=0):
        """End the layer. Its last `n_passing` units skip the ReLU."""
        width = len(self.bias)
        self.layers.append((self.weight, self.bias))
        self.passes.append(
            torch.arange(width) >= width - n_passing if n_passing else None
        )
        self.weight, self.bias = sparse.eye_array(width, format="csr"), np.zeros(width)

    def residual(self, first, second, passing):
        """Add ``x @ passing + second(relu(first(x)))``."""
        n = passing.shape[1]
        self.linear(sparse.hstack([first[0], passing]), np.r_[first[1], np.zeros(n)])
        self.relu(n)
        self.linear(sparse.vstack([second[0], sparse.eye_array(n)]), second[1])

    def maximum(self, left, right):
        """Take the larger of the units at `left` and at `right`."""
        eye, n = sparse.eye_array(len(self.bias), format="csc"), left.size
        a, b = eye[:, left.ravel()], eye[:, right.ravel()]
        self.residual((a - b, np.zeros(n)), (sparse.eye_array(n), 0), b)


def lowered(modules, shape, X, components=None):
    """Return a `LocalModel` of these float64 modules, perhaps behind a projection."""
    chain, image = Chain(np.prod(shape)), torch.zeros(1, *shape, dtype=torch.float64)
    for module in modules:
        shape, image = image.shape[1:], module(image)
        if isinstance(module, nn.Conv2d):
            chain.linear(*convolution(module, shape))
        elif isinstance(module, nn.Linear):
            chain.linear(
                module.weight.numpy(force=True).T, module.bias.numpy(force=True)
            )
        elif isinstance(module, nn.ReLU):
            chain.relu()
        elif isinstance(module, Skip):
            convs = (convolution(conv, shape) for conv in (module.first, module.second))
            chain.residual(*convs, sparse.eye_array(np.prod(shape)))
        elif isinstance(module, nn.MaxPool2d):
            _, _, height, width = image.shape
            at = np.arange(np.prod(shape)).reshape(shape)[:, : 2 * height, : 2 * width]
            chain.maximum(at[..., ::2], at[..., 1::2])
            at = np.arange(at.size // 2).reshape(-1, 2 * height, width)
            chain.maximum(at[:, ::2], at[:, 1::2])
    (first, bias), *layers = [
        (SparseMatrix.of(w) if sparse.issparse(w) else torch.tensor(w), torch.tensor(b))
        for w, b in [*chain.layers, (chain.weight, chain.bias)]
    ]
    factors = [first] if components is None else [components.T, components, first]
    head = DenseHead(layers, passes=chain.passes)
    return LocalModel(LocalModel(bias, factors, head).features(X), factors, head)
