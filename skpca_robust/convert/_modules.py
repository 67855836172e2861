"""Read a torch module as dense layers, by recording what it does to some rows.

torch.fx would do, but it patches every module in the process while it traces.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..data._matrices import dense
from ..data._rounding import rounding_factor
from ..graph._entry import Factor, Scores, Unreadable

_LOOKS = {
    "shape",
    "size",
    "dim",
    "ndim",
    "len",
    "numel",
    "dtype",
    "device",
    "requires_grad",
}
_KEEPS = {
    *("flatten", "unflatten", "view", "reshape", "squeeze", "unsqueeze", "getitem"),
    *("to", "float", "double", "type", "contiguous", "clone", "detach", "dropout"),
}
_SCALES = {"batch_norm", "add", "sub", "rsub", "mul", "div", "neg"}
_SQUASHES = {"softmax", "log_softmax", "sigmoid"}


class _Operation(NamedTuple):
    """``x @ weight + bias``, whose `n_terms` terms include up to `size` of a constant."""

    weight: Factor
    bias: np.ndarray
    size: np.ndarray
    n_terms: int


class _NotDense(Exception):
    pass


def read_layers(module: nn.Module, rows: Tensor) -> Scores | Unreadable:
    """Return the layers before any last softmax, or name what is not one."""
    try:
        first, second = (_record(module, rows[[0] * count].clone()) for count in (2, 3))
    except _NotDense as error:
        return Unreadable(str(error))
    numbers = (
        [dense(v).sum() for ops in run for op in ops for v in op[:2]]
        for run in (first, second)
    )
    if next(numbers) != next(numbers):
        return Unreadable("does not compute the same for every batch")
    stem, merged = first[0], list(map(_merged, first))
    if all(sparse.issparse(op.weight) for op in stem):
        stem = [merged[0][0]]
    # The rounding of the stem's own factors is bounded where they are applied.
    slack = [(0 * merged[0][1], merged[0][2]), *(pair[1:] for pair in merged[1:])]
    layers = [op[:2] for op in (*stem, *(op for op, *_ in merged[1:]))]
    return Scores(layers, n_linear=len(stem), slack=slack)


def _merged(operations: list[_Operation]) -> tuple[_Operation, np.ndarray, np.ndarray]:
    """Return one layer for several, and what their rounding adds to that layer's."""
    weight, bias, size, _ = operations[0]
    terms = abs(weight)
    for op in operations[1:]:
        weight, bias = weight @ op.weight, bias @ op.weight + op.bias
        terms, size = terms @ abs(op.weight), size @ abs(op.weight) + op.size
    share = sum(rounding_factor(op.n_terms + 1) for op in operations)
    share *= len(operations) > 1 or sparse.issparse(weight)
    return _Operation(dense(weight), bias, size, 0), share * dense(terms), share * size


def _record(module: nn.Module, rows: Tensor) -> list[list[_Operation]]:
    """Return the operations between each ReLU and the next."""
    with _Recorder(module, rows) as recorder, _Watcher(recorder):
        output = module(rows)
    if recorder.missed_some:
        raise _NotDense("runs TorchScript or other compiled code on its input")
    if (output[0] if isinstance(output, tuple) else output) is not recorder.seen[-1]:
        raise _NotDense("computes its output where torch does not show it")
    return [
        block or [_diagonal(np.ones(n), np.zeros(n))] for n, block in recorder.blocks
    ]


def _diagonal(gain: np.ndarray, shift: np.ndarray, size: Any = 0.0) -> _Operation:
    return _Operation(
        sparse.diags_array(gain, format="csr"), shift, abs(shift) + size, 6
    )


class _Recorder(TorchFunctionMode):
    """Follow one chain of tensors. Any other use of them, as in a test, is refused."""

    def __init__(self, module: nn.Module, rows: Tensor) -> None:
        super().__init__()
        self.names = {id(part): name for name, part in module.named_modules()}
        self.seen, self.is_squashed = [rows], False
        self.is_running = self.missed_some = False
        self.blocks: list[tuple[int, list[_Operation]]] = [(rows.shape[1], [])]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self.missed_some:
            return func(*args, **(kwargs or {}))
        self.is_running = True
        try:
            return self._follow(func, args, kwargs or {})
        finally:
            self.is_running = False

    def among(self, args: Any, kwargs: Any) -> list[Tensor]:
        """Return the arguments that come from the rows."""
        given = [*args, *kwargs.values()]
        given += [item for v in given if isinstance(v, list | tuple) for item in v]
        return [v for v in given if any(v is tensor for tensor in self.seen)]

    def _follow(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        ours = self.among(args, kwargs)
        # A property, such as shape, comes as the __get__ of its descriptor.
        owner = getattr(func, "__self__", None) if func.__name__ == "__get__" else func
        name = getattr(owner, "__name__", "").strip("_")
        if not ours or name in _LOOKS:
            return func(*args, **kwargs)

        def probe(values: Tensor, **changes: Any) -> Tensor:
            def swapped(v: Any) -> Any:
                is_float = isinstance(v, Tensor) and v.is_floating_point()
                return values if v is ours[0] else v.double() if is_float else v

            options = {key: swapped(v) for key, v in (kwargs | changes).items()}
            return func(*map(swapped, args), **options)

        is_next = (
            len(ours) == 1 and ours[0] is self.seen[-1] and not kwargs.get("training")
        )
        if not (is_next and self._read(name, ours[0], args, kwargs, probe)):
            raise _NotDense(f"calls {name} in {self._caller()}")
        self.seen.append(result := func(*args, **kwargs))
        if result.dtype not in (torch.float32, torch.float64):
            raise _NotDense(f"computes in {result.dtype} in {self._caller()}")
        return result

    def _read(self, name: str, x: Tensor, args: Any, kwargs: Any, probe: Any) -> bool:
        """Record one call, or say that it is no layer."""
        n_rows, block = len(self.seen[0]), self.blocks[-1][1]
        width, is_first = x.numel() // n_rows, bool(args) and args[0] is x
        if name in _KEEPS:
            marks = torch.arange(x.numel()).to(x).reshape(x.shape)
            return torch.equal(probe(marks).flatten().to(x), marks.flatten())
        if self.is_squashed:
            return False
        if name in _SQUASHES:
            self.is_squashed = True
            # It must take each row's scores together. Several sigmoids would tie.
            marks = torch.arange(x.numel()).to(x).view(n_rows, -1).sin()
            expected = marks.sigmoid() if width == 1 else marks.softmax(dim=1)
            given = probe(marks.view(x.shape)).view(n_rows, -1)
            return torch.allclose(given.exp() if "log" in name else given, expected)
        if name == "relu":
            self.blocks.append((width, []))
        elif name in ("linear", "matmul") and is_first and x.shape[-1] == width:
            weight, bias = (*args, kwargs.get("bias"))[1:3]
            weight = _array(weight.T if name == "linear" else weight).reshape(width, -1)
            bias = np.zeros(weight.shape[1]) + (0 if bias is None else _array(bias))
            block.append(_Operation(weight, bias, abs(bias), width))
            return args[1].ndim <= 2
        elif name in _SCALES and (name != "div" or (is_first and not kwargs)):
            zeros = torch.zeros_like(x, dtype=torch.float64)
            shift, far = (
                _array(probe(zeros + v)).reshape(n_rows, -1) for v in (0, 2**60)
            )
            size = 0.0
            if name == "batch_norm":
                size = 2 * abs(_array(probe(zeros, bias=None))).reshape(n_rows, -1)[0]
            block.append(_diagonal((far - shift)[0] / 2**60, shift[0], size))
            return (
                shift.shape[1] == width
                and (shift == shift[0]).all()
                and (far == far[0]).all()
            )
        else:
            return False
        return True

    def _caller(self) -> str:
        for frame in inspect.stack(0):
            part = frame.frame.f_locals.get("self")
            if name := self.names.get(id(part)):
                return f"layer {name!r} ({type(part).__name__})"
        return "its forward"


class _Watcher(TorchDispatchMode):
    """Notice a use of the rows that passes the recorder by: it would seem a constant."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call would spend seconds on importing it.

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not self.recorder.is_running and self.recorder.among(args, kwargs or {}):
            self.recorder.missed_some = True
        return func(*args, **(kwargs or {}))


def _array(values: Tensor) -> np.ndarray:
    return values.numpy(force=True).astype(np.float64)
