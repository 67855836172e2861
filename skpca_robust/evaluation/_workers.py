"""Share blocks of rows among joblib's workers, each of which gets the model once."""

import pickle
import threading
from collections.abc import Callable, Iterator
from importlib import import_module
from io import BytesIO
from itertools import starmap
from types import ModuleType
from typing import Any, TypeVar
from uuid import uuid4

import cloudpickle
import numpy as np
from sklearn.utils import gen_batches
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from ..data._tensors import own_autograd_state

Result = TypeVar("Result")

# The work changes its model as it goes, so each thread of a worker has its own.
_held = threading.local()


def map_blocks(
    work: Callable[..., Result],
    arguments: Callable[[slice], tuple[Any, ...]],
    n_rows: int,
    block_rows: int,
    n_jobs: int | None,
    verbose: bool = False,
) -> Iterator[tuple[slice, Result]]:
    """Yield each block's span, in order, with the result of `work` on its arguments.

    The blocks are the same for any `n_jobs`, and so are the results.
    """
    spans = list(gen_batches(n_rows, block_rows))
    results: Iterator[Result] = starmap(work, map(arguments, spans))
    if n_jobs not in (None, 1) and len(spans) > 1:
        # Only an array is mapped into memory once by joblib, or scattered once by Dask.
        packed, key = np.frombuffer(_pack(work), np.uint8), uuid4().hex
        results = Parallel(n_jobs, return_as="generator", batch_size=1, max_nbytes=1)(
            delayed(_run)(key, packed, _pack(arguments(span))) for span in spans
        )
    with tqdm(total=n_rows, unit="row", disable=not verbose) as progress:
        for span, result in zip(spans, results, strict=True):
            yield span, result
            progress.update(span.stop - span.start)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # A closure that uses torch and the word "classes" brings in torch.classes.
        if isinstance(obj, ModuleType) and type(obj) is not ModuleType:
            return import_module, (obj.__name__,)
        return super().reducer_override(obj)


def _pack(value: Any) -> bytes:
    _Pickler(file := BytesIO()).dump(value)
    return file.getvalue()


@own_autograd_state()
def _run(key: str, packed: np.ndarray, arguments: bytes) -> Any:
    if getattr(_held, "key", None) != key:
        _held.work, _held.key = pickle.loads(packed.data), key
    return _held.work(*pickle.loads(arguments))
