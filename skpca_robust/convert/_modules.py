"""Convert a torch module to ops, by recording what it does to some rows.

torch.fx would do, but it patches every module in the process while it traces.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import joblib
import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..graph._convolution import Convolution
from ..graph._ops import Branch, Join, Linear, Max, Op, Take
from ._torch_functions import FUNCTIONS, Call, is_squash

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
_SQUASHES = {"softmax", "log_softmax", "sigmoid"}
# A proof holds each layer as a sparse matrix, at 12 bytes for an entry and several copies.
MOST_ENTRIES = 2**24


class _Node(NamedTuple):
    """`op` takes the outputs of earlier nodes, side by side. Node 0 is the input."""

    op: Op
    inputs: Sequence[int]
    width: int


class _Seen(NamedTuple):
    """A tensor that comes from the rows, as it was at this `version`."""

    tensor: Tensor
    version: int
    node: int
    is_squashed: bool = False


def convert_module(module: nn.Module, rows: Tensor) -> tuple[list[Op], int] | str:
    """Return the ops before any last softmax and their width, or say what is no op."""
    runs = []
    for count in (2, 3):
        recorder = _Recorder(module, rows[[0] * count].clone())
        with recorder, _Watcher(recorder):
            output = module(recorder.seen[0].tensor)
        if recorder.fault:
            return recorder.fault
        if not (
            last := recorder.find(output[0] if isinstance(output, tuple) else output)
        ):
            return "computes its output where torch does not show it"
        runs.append(recorder.nodes[: last.node + 1])
    if len({joblib.hash([*map(_constants, nodes)]) for nodes in runs}) > 1:
        return "does not compute the same for every batch"
    nodes = runs[0]
    linear = (node.op.factors[0] for node in nodes if isinstance(node.op, Linear))
    if sum(f.size for f in linear if not isinstance(f, np.ndarray)) > MOST_ENTRIES:
        return f"has convolutions with over {MOST_ENTRIES:,} connections, too many to prove"
    return _in_a_chain(nodes) or [Linear.diagonal(np.ones(nodes[0].width))], nodes[
        -1
    ].width


def _constants(node: _Node) -> Any:
    match node.op:
        case Linear((Convolution(factor),) | (factor,), offset=offset):
            return node.inputs, factor.sum(), offset
        case Max(positions) | Take(positions):
            return node.inputs, positions


def _in_a_chain(nodes: list[_Node]) -> list[Op]:
    """Return ops that carry each output beside the others, while it is needed."""
    last_use = {len(nodes) - 1: len(nodes)}
    for index in reversed(range(len(nodes))):
        for earlier in nodes[index].inputs if index in last_use else ():
            last_use.setdefault(earlier, index)
    ops: list[Op] = []
    held = [0]
    for index in sorted(last_use)[1:]:
        op, inputs, _ = nodes[index]
        ends = np.cumsum([nodes[i].width for i in held])
        spans = dict(zip(held, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        kept = [i for i in held if last_use[i] > index]
        read = Take(np.concatenate([spans[i] for i in inputs]))
        if kept:
            carry = Take(np.concatenate([spans[i] for i in kept]))
            ops.append(Join([Branch(carry), Branch(read, [op])]))
        else:
            ops += [op] if list(inputs) == held else [read, op]
        held = [*kept, index]
    return ops


class _Recorder(TorchFunctionMode):
    """Follow the tensors that come from the rows. Any use that is not listed is a fault."""

    def __init__(self, module: nn.Module, rows: Tensor) -> None:
        super().__init__()
        self.names = {id(part): name for name, part in module.named_modules()}
        self.seen = [_Seen(rows, rows._version, 0)]
        self.nodes = [_Node(Take(), (), rows.shape[1])]
        self.is_running = False
        self.fault: str | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self.fault:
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
        return [v for v in given if any(v is seen.tensor for seen in self.seen)]

    def find(self, tensor: Any) -> _Seen | None:
        """Return what a tensor holds; None if it was overwritten through another view."""
        seen = next(
            (seen for seen in reversed(self.seen) if seen.tensor is tensor), None
        )
        return seen if seen and seen.version == tensor._version else None

    def _follow(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        tensors = self.among(args, kwargs)
        # A property, such as shape, comes as the __get__ of its descriptor.
        owner = getattr(func, "__self__", None) if func.__name__ == "__get__" else func
        name = getattr(owner, "__name__", "").strip("_")
        if not tensors or name in _LOOKS:
            return func(*args, **kwargs)
        given = [seen for tensor in tensors if (seen := self.find(tensor))]
        call = Call(name, func, args, kwargs, tensors, len(self.seen[0].tensor))
        op = self._convert(call, given) if len(given) == len(tensors) else None
        result = func(*args, **kwargs)
        if op is None:
            self.fault = f"calls {name} in {self._caller()}"
            if len(given) < len(tensors):
                self.fault += ", on a view of a tensor that has since changed in place"
            elif call.kwargs.get("training"):
                self.fault += ", in training mode, which draws or mixes the rows"
            elif name in FUNCTIONS:
                self.fault += ", with arguments that are not covered"
        elif result.dtype not in (torch.float32, torch.float64):
            self.fault = f"computes in {result.dtype} in {self._caller()}"
        else:
            node = given[0].node
            if not _is_identity(op) or len(given) > 1:
                node, width = len(self.nodes), result.numel() // call.n_rows
                self.nodes.append(_Node(op, [seen.node for seen in given], width))
            is_squashed = name in _SQUASHES or given[0].is_squashed
            self.seen.append(_Seen(result, result._version, node, is_squashed))
        return result

    def _convert(self, call: Call, given: list[_Seen]) -> Op | None:
        if not call.is_plain:
            return None
        is_squashed = any(seen.is_squashed for seen in given)
        if call.name in _SQUASHES:
            return Take() if not is_squashed and is_squash(call) else None
        op = FUNCTIONS[call.name](call) if call.name in FUNCTIONS else None
        keeps = len(given) == 1 and _is_identity(op)
        return op if keeps or not is_squashed else None

    def _caller(self) -> str:
        for frame in inspect.stack(0):
            part = frame.frame.f_locals.get("self")
            if name := self.names.get(id(part)):
                return f"layer {name!r} ({type(part).__name__})"
        return "its forward"


def _is_identity(op: Op | None) -> bool:
    return isinstance(op, Take) and op.inputs is None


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
        recorder = self.recorder
        is_unseen = not (recorder.is_running or recorder.fault)
        if is_unseen and recorder.among(args, kwargs or {}):
            recorder.fault = "runs TorchScript or other compiled code on its input"
        return func(*args, **(kwargs or {}))
