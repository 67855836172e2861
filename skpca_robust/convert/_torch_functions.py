"""The list of torch's functions that earn a proof, each with its converter.

A tensor counts as its rows laid flat, so a reshape is no op at all. A converter gives None
for a call that does not treat each row alike and by itself.
"""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..data._matrices import BLOCK_SIZE
from ..graph._convolution import Convolution
from ..graph._ops import Linear, Max, Op, Take

# Pooling is measured one pixel at a time.
_MOST_PIXELS = 2**14
_FAR = 2.0**60


class Call(NamedTuple):
    """A call whose arguments include `tensors`, which each come from `n_rows` rows."""

    name: str
    func: Callable[..., Any]
    args: Any
    kwargs: Any
    tensors: list[Tensor]
    n_rows: int

    @property
    def x(self) -> Tensor:
        """The first of those."""
        return self.tensors[0]

    @property
    def is_unary(self) -> bool:
        """Whether that is the only one, and the first argument."""
        return len(self.tensors) == 1 and bool(self.args) and self.args[0] is self.x

    @property
    def is_plain(self) -> bool:
        """Whether it draws nothing, and writes into no constant."""
        name = self.func.__name__
        in_place = name.startswith("__i") or (name.endswith("_") and name[0] != "_")
        writes_constant = "out" in self.kwargs or (
            in_place and self.args[0] is not self.x
        )
        return not (writes_constant or self.kwargs.get("training"))

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """Return one, however it was given."""
        is_given = position < len(self.args)
        return self.args[position] if is_given else self.kwargs.get(name, default)

    def on(self, *values: Tensor, **changes: Any) -> Any:
        """Repeat it in float64, with these values in the place of its tensors."""
        left = list(values)

        def swapped(v: Any) -> Any:
            if type(v) in (list, tuple):
                return type(v)(map(swapped, v))
            if any(v is tensor for tensor in self.tensors):
                return left.pop(0).clone()
            return v.double() if isinstance(v, Tensor) and v.is_floating_point() else v

        args = swapped(tuple(self.args))
        return self.func(
            *args, **{k: swapped(v) for k, v in (self.kwargs | changes).items()}
        )


def is_squash(call: Call) -> bool:
    """Whether a softmax takes each row's scores together. Several sigmoids would tie."""
    marks = torch.arange(call.x.numel()).double().view(call.n_rows, -1).sin()
    expected = marks.sigmoid() if marks.shape[1] == 1 else marks.softmax(dim=1)
    given = call.on(marks.view(call.x.shape)).reshape(call.n_rows, -1).double()
    return torch.allclose(given.exp() if "log" in call.name else given, expected)


def _take(call: Call) -> Op | None:
    """Give the entries numbers, and see where each goes. Padding gives 0."""
    widths = [tensor.numel() // call.n_rows for tensor in call.tensors]
    marks = (
        torch.arange(1, call.n_rows * sum(widths) + 1).double().view(call.n_rows, -1)
    )
    if marks.numel() >= 2**24 or (len(widths) > 1 and "cat" not in call.name):
        return None
    pairs = zip(marks.split(widths, dim=1), call.tensors, strict=True)
    parts = [part.reshape(tensor.shape) for part, tensor in pairs]
    found, constants = call.on(*parts), call.on(*(0 * part for part in parts))
    if not isinstance(found, Tensor) or found.numel() % call.n_rows or constants.any():
        return None
    found = _array(found).reshape(call.n_rows, -1)
    inputs = np.where(found > 0, found - _array(marks[:, :1]), -1)
    is_own = (found == 0) | ((inputs >= 0) & (inputs < sum(widths)) & (inputs % 1 == 0))
    if not (inputs.size and is_own.all() and (inputs == inputs[0]).all()):
        return None
    is_identity = np.array_equal(inputs[0], np.arange(sum(widths)))
    return Take(None if is_identity else inputs[0].astype(int))


def _relu(call: Call) -> Op | None:
    return Max()


def _dense(call: Call) -> Op | None:
    weight = call.argument(1, "weight" if call.name == "linear" else "other")
    width = call.x.numel() // call.n_rows
    if not (call.is_unary and call.x.shape[-1] == width and weight.ndim <= 2):
        return None
    weight = _array(weight.t() if call.name == "linear" else weight).reshape(width, -1)
    bias = call.argument(2, "bias")
    offset = np.zeros(weight.shape[1]) + (0 if bias is None else _array(bias))
    return Linear((weight,), offset=offset)


def _elementwise(call: Call) -> Op | None:
    """Take a shift or a scaling by constants, or a sum or a difference of two tensors."""
    if len(call.tensors) > 1:
        return _sum(call)
    if call.name == "div" and not (call.is_unary and not call.kwargs):
        return None
    zeros = torch.zeros_like(call.x, dtype=torch.float64)
    shift, far = (
        _array(call.on(zeros + v)).reshape(call.n_rows, -1) for v in (0, _FAR)
    )
    if (
        shift.size != zeros.numel()
        or (shift != shift[0]).any()
        or (far != far[0]).any()
    ):
        return None
    size: Any = 0.0
    if call.name == "batch_norm":
        size = 2 * abs(_array(call.on(zeros, bias=None))).reshape(call.n_rows, -1)[0]
    return Linear.diagonal((far - shift)[0] / _FAR, offset=shift[0], size=size)


def _sum(call: Call) -> Op | None:
    first, *others = call.tensors
    is_pair = [first.shape] == [other.shape for other in others] and len(call.args) == 2
    if not is_pair or call.kwargs or call.name not in ("add", "sub"):
        return None
    eye = sparse.eye_array(first.numel() // call.n_rows)
    return Linear((sparse.vstack([eye, eye if call.name == "add" else -eye], "csr"),))


def _convolution(call: Call) -> Op | None:
    kernel, n_axes = _array(call.argument(1, "weight")), call.x.ndim - 2
    if not (
        call.is_unary and len(call.x) == call.n_rows and kernel.ndim == call.x.ndim
    ):
        return None
    stride, dilation = (
        np.broadcast_to(call.argument(*place, 1), n_axes)
        for place in [(3, "stride"), (5, "dilation")]
    )
    if isinstance(padding := call.argument(4, "padding", 0), str):
        total = dilation * (np.array(kernel.shape[2:]) - 1) * (padding == "same")
        padding = [total // 2, total - total // 2]
    padding = np.broadcast_to(padding, (2, n_axes))
    factor = Convolution(kernel, tuple(call.x.shape[1:]), stride, padding, dilation)
    bias = call.argument(2, "bias")
    bias = np.zeros(len(kernel)) if bias is None else _array(bias)
    return Linear((factor,), offset=bias.repeat(factor.sides.prod()))


def _pooling(call: Call) -> sparse.csr_array | None:
    """Return the weight of each input in each output, alike in every channel."""
    n_axes = call.x.ndim - 2 if call.name == "mean" else int(call.name[-2])
    sides = call.x.shape[2:]
    is_batch = len(call.x) == call.n_rows and 0 < n_axes == len(sides)
    if not (call.is_unary and is_batch) or call.kwargs.get("return_indices"):
        return None
    if (n_pixels := prod(sides)) > _MOST_PIXELS:
        return None
    blocks = []
    for pixels in torch.arange(n_pixels).split(max(BLOCK_SIZE // n_pixels, 1)):
        images = (
            (pixels[:, None] == torch.arange(n_pixels)).double().view(-1, 1, *sides)
        )
        blocks.append(
            sparse.csr_array(_array(call.on(images)).reshape(len(pixels), -1))
        )
    return sparse.csr_array(
        sparse.block_diag([sparse.vstack(blocks)] * call.x.shape[1])
    )


def _average(call: Call) -> Op | None:
    if call.name == "mean":
        axes = call.argument(1, "dim", call.kwargs.get("axis"))
        if not np.size(axes) or axes is None or (np.mod(axes, call.x.ndim) < 2).any():
            return None
    weights = _pooling(call)
    return None if weights is None else Linear((weights,))


def _largest(call: Call) -> Op | None:
    if (weights := _pooling(call)) is None:
        return None
    weights = weights.tocsc()
    counts = np.diff(weights.indptr)
    # A window that the edge cuts short repeats its last input.
    places = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    is_sure = counts.all() and (weights.data == 1).all()
    return Max(weights.indices[weights.indptr[:-1, None] + places]) if is_sure else None


FUNCTIONS: dict[str, Callable[[Call], Op | None]] = {
    name: convert
    for convert, names in {
        _take: """flatten unflatten view reshape squeeze unsqueeze getitem permute transpose
            pad cat concat to float double type contiguous clone detach dropout dropout1d
            dropout2d""",
        _relu: "relu",
        _dense: "linear matmul",
        _elementwise: "batch_norm add sub rsub mul div neg",
        _convolution: "conv1d conv2d",
        _average: "avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d mean",
        _largest: "max_pool1d max_pool2d adaptive_max_pool1d adaptive_max_pool2d",
    }.items()
    for name in names.split()
}


def _array(values: Tensor) -> np.ndarray:
    return values.numpy(force=True).astype(np.float64)
