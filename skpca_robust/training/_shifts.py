"""Copies of each image that are shifted by one pixel, as the network would see them.

A user's function could mix the rows of a batch, so private training takes none.
"""

import math
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..convert._parse import transform
from ..data._matrices import check_rows, dense
from ._upstream import Upstream

_MOST_CHANNELS = 4


def check_image_shape(shape: Any) -> None:
    """Require None, or a height, a width and perhaps a number of channels."""
    if shape is None:
        return
    sizes = list(shape) if np.ndim(shape) == 1 else []
    if len(sizes) not in (2, 3) or not all(
        isinstance(size, Integral) and int(size) > 0 for size in sizes
    ):
        raise ValueError(
            "image_shape must be (height, width), (height, width, channels) or None; got "
            f"{shape!r}."
        )


def shifted_features(upstream: Upstream, shape: Any) -> tuple[list[Tensor], ...]:
    """Return the features after a shift up and down, and after one left and right."""
    if (width := upstream.table.width) != math.prod(shape):
        raise ValueError(
            f"image_shape={tuple(shape)} has {math.prod(shape)} values, but the pipeline's "
            f"input has {width} columns. Give the shape of one raw row."
        )
    if text := upstream.table.text():
        name = upstream.table.columns.label(text[0])
        raise ValueError(
            f"image_shape needs pixels, but column {name!r} holds no numbers. Leave "
            "image_shape out for a table."
        )
    pixels = np.arange(width).reshape(shape)
    is_channels_first = (
        pixels.ndim == 3 and len(pixels) <= _MOST_CHANNELS < pixels.shape[2]
    )
    # The edge is repeated, so no value is made up.
    return tuple(
        [
            _features(
                upstream, pixels.take(np.arange(shape[axis]) + way, axis, mode="clip")
            )
            for way in (-1, 1)
        ]
        for axis in ((1, 2) if is_channels_first else (0, 1))
    )


def _features(upstream: Upstream, source: np.ndarray) -> Tensor:
    """Take each pixel from its `source`. A missing one leaves the pixel as it is."""
    columns, parts = np.arange(source.size), []
    for _, block in upstream.table.blocks():
        shifted = block.with_numbers(columns, block.numbers()[:, source.ravel()], True)
        rows = check_rows(transform(upstream.steps, shifted).data)
        parts.append(dense(rows, np.float32))
    return torch.from_numpy(np.concatenate(parts))
