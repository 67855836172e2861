"""Choose a torch device, seed it, and put arrays on it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

_GLOBAL_GENERATOR = threading.RLock()


def check_device(name: str | torch.device) -> torch.device:
    """Return the device, or say why it cannot be used."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device must be 'cpu' or 'cuda', got {name!r}.") from error
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', got {name!r}.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={name!r}, but torch sees {torch.cuda.device_count()} CUDA GPUs. "
            "Use device='cpu', or install a CUDA build of torch beside a GPU."
        )
    return device


def to_tensor(
    array: Any, device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Convert a dense or sparse matrix; the result may share its memory."""
    if sparse.issparse(array):
        entries = array.tocoo()
        return torch.sparse_coo_tensor(
            np.vstack(entries.coords),  # type: ignore[arg-type]
            entries.data,
            entries.shape,
            dtype=dtype,
            device=device,
            check_invariants=True,
        ).coalesce()
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(
        device, dtype
    )


def flush_underflow(factor: Tensor) -> Tensor:
    """Return a matrix without the entries whose square underflows.

    A PCA leaves such dust on constant columns, and subnormal products make a CPU's
    matrix product tens of times slower.
    """
    return factor if factor.is_sparse else factor * (factor.square() > 0)


@contextmanager
def seeded_globally(seed: int, device: torch.device) -> Iterator[None]:
    """Lend torch's global generator, for dropout or Foolbox, to one thread at a time."""
    gpus = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def own_autograd_state() -> Iterator[None]:
    """Work alike whether or not the caller has turned gradients off."""
    with torch.inference_mode(False), torch.no_grad():
        yield
