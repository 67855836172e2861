"""A GPU to test on: the real one, or a stand-in that keeps its rules on the CPU.

The stand-in computes on the CPU, and remembers whose memory was sent to "cuda". As torch
would, it refuses to mix the two kinds, or to give NumPy a GPU's memory. It cannot show
what differs in the kernels: their rounding, their order, or one that is missing.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from skpca_robust.data._tensors import check_device

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
_GENERATOR, _REDUCE = torch.Generator, Tensor.__reduce_ex__
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as"}
_FOLLOWS_FIRST = {"expand_as", "reshape_as", "copy_"}


class _Generator(_GENERATOR):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_cuda = torch.device(device).type == "cuda"

    @property
    def device(self):
        return CUDA if self.is_cuda else CPU


def _memory(tensor):
    if tensor.layout == torch.strided:
        return tensor.untyped_storage()
    return (tensor._values() if tensor.is_sparse else tensor.values()).untyped_storage()


def _is_cuda(tensor):
    return hasattr(_memory(tensor), "is_sent")


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _sent(result):
    for tensor in _tensors([result]):
        _memory(tensor).is_sent = True
    return result


def _reduce(tensor, protocol):
    if not _is_cuda(tensor):
        return _REDUCE(tensor, protocol)
    return _sent, (tensor.detach().cpu().requires_grad_(tensor.requires_grad),)


class _StandIn(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, *args, **kwargs)
        if name in ("numpy", "__array__") and _is_cuda(args[0]):
            if not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy.")
            return args[0].numpy(force=True).copy()
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        given = list(_tensors([args, tuple(kwargs.values())]))
        is_cuda = any(map(_is_cuda, given))
        if (device := kwargs.get("device")) is not None:
            is_cuda, kwargs["device"] = torch.device(device).type == "cuda", CPU
        elif name.startswith("new_") or name in _FOLLOWS_FIRST:
            is_cuda = _is_cuda(args[0])
        elif is_cuda and name not in _MAY_MIX:
            self.check_mix(name, given, args)
        generator = kwargs.get("generator")
        if generator is not None and (generator.device == CUDA) != is_cuda:
            raise RuntimeError(f"{name} got a generator of another device.")
        result = func(*args, **kwargs)
        if name == "as_tensor" and is_cuda != _is_cuda(result):
            result = result.clone()
        return _sent(result) if is_cuda else result

    def attribute(self, getter, tensor):
        name, is_cuda = getter.__self__.__name__, _is_cuda(tensor)
        known = {"device": CUDA, "is_cuda": True, "is_cpu": False}
        if not is_cuda:
            return getter(tensor)
        return known[name] if name in known else _sent(getter(tensor))

    def move(self, name, tensor, *args, **kwargs):
        is_cuda = {"cpu": False, "cuda": True}.get(name, _is_cuda(tensor))
        dtype = tensor.dtype
        for value in (*args, *kwargs.values()):
            if isinstance(value, Tensor):
                is_cuda, dtype = _is_cuda(value), value.dtype
            elif isinstance(value, torch.dtype):
                dtype = value
            elif isinstance(value, str | torch.device):
                is_cuda = torch.device(value).type == "cuda"
        copy = kwargs.get("copy", False) or is_cuda != _is_cuda(tensor)
        result = tensor.to(dtype, copy=copy)
        return _sent(result) if is_cuda else result

    def check_mix(self, name, given, args):
        if name in _INDEXING and _is_cuda(args[0]):
            # Indices may stay on the CPU.
            given = _tensors(args[2:3])
        if any(tensor.ndim and not _is_cuda(tensor) for tensor in given):
            raise RuntimeError(f"{name} got tensors on cuda:0 and on the cpu.")


@contextmanager
def gpu():
    """Make "cuda" a device, on a machine that has none too."""
    with ExitStack() as stack:
        if not torch.cuda.is_available():
            fork = torch.random.fork_rng
            for name, value in {
                "torch.Generator": _Generator,
                "torch.Tensor.__reduce_ex__": _reduce,
                "torch.cuda.device_count": lambda: 1,
                "torch.cuda.device": nullcontext,
                "torch.cuda.manual_seed": int,
                "torch.random.fork_rng": lambda *_, **__: fork([]),
            }.items():
                stack.enter_context(patch(name, value))
            stack.enter_context(_StandIn())
        yield


@contextmanager
def everything_on_gpu():
    """Send all work that takes a `device` to the GPU, whatever it asks for."""

    def to_gpu(name):
        return check_device(name) and CUDA

    with ExitStack() as stack:
        stack.enter_context(gpu())
        for user in (
            "evaluation._evaluation",
            "evaluation._range_evaluation",
            "training._classifier",
        ):
            stack.enter_context(patch(f"skpca_robust.{user}.check_device", to_gpu))
        yield
