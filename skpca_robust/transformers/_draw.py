"""Draw synthetic rows from any synthesizer, once for each data set."""

import inspect
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone

from ..data._matrices import Matrix, check_rows, dense, sample_rows
from ..data._params import RandomState, draw_seed
from ._copula import GaussianCopula

_MAX_COPULA_ROWS = 20_000
_MAX_VALUES = 500_000_000
_CACHE_BYTES = 2**29

# The cache belongs to the process: a search sends each task a new copy of a scorer.
_cache: OrderedDict[Any, np.ndarray] = OrderedDict()
_cache_lock = threading.RLock()


def check_synthesizer(synthesizer: Any) -> None:
    """Require None, or an object with `fit` and `sample`."""
    has_methods = all(hasattr(synthesizer, name) for name in ("fit", "sample"))
    if synthesizer is not None and (not has_methods or isinstance(synthesizer, type)):
        raise TypeError(
            "synthesizer must be None or an object with fit(X) and sample(n), such as "
            f"CTGANSynthesizer(); got {synthesizer!r}."
        )


def check_draw_size(n_rows: int, n_columns: int) -> None:
    """Refuse synthetic rows that would exhaust memory: they are always dense."""
    if n_rows * n_columns > _MAX_VALUES:
        raise ValueError(
            f"This needs {n_rows} x {n_columns} dense synthetic values "
            f"({8e-9 * n_rows * n_columns:.0f} GB), and the limit is {_MAX_VALUES:,}. "
            "Use fewer rows or columns."
        )


def synthesize(
    synthesizer: Any,
    rows: Matrix,
    discrete: Sequence[int],
    *,
    n_known: int,
    n_drawn: int,
    random_state: RandomState,
) -> np.ndarray:
    """Train a copy of `synthesizer` on `n_known` of the rows, and draw `n_drawn`."""
    if synthesizer is None:
        n_known = min(n_known, _MAX_COPULA_ROWS)
    seed = draw_seed(random_state)
    known = dense(rows[sample_rows(rows.shape[0], n_known, seed)])
    key = None
    # Without a seed, or an identity that can be pickled, no draw is asked for twice.
    if random_state is not None:
        with suppress(pickle.PicklingError, TypeError, AttributeError):
            settings = getattr(synthesizer, "__dict__", synthesizer)
            digest = joblib.hash((settings, known, discrete, n_drawn, seed))
            key = type(synthesizer), digest
    if key is None:
        return _train_and_draw(synthesizer, known, discrete, n_drawn, seed)
    with _cache_lock:
        if key not in _cache:
            _cache[key] = _train_and_draw(synthesizer, known, discrete, n_drawn, seed)
        _cache.move_to_end(key)
        drawn = _cache[key]
        while sum(entry.nbytes for entry in _cache.values()) > _CACHE_BYTES:
            _cache.popitem(last=False)
    return drawn


def _train_and_draw(
    synthesizer: Any,
    known: np.ndarray,
    discrete: Sequence[int],
    n_drawn: int,
    seed: int,
) -> np.ndarray:
    model: Any = (
        GaussianCopula(seed) if synthesizer is None else clone(synthesizer, safe=False)
    )
    if getattr(model, "random_state", seed) is None:
        model.random_state = seed
    _call(model.fit, known, discrete_columns=list(discrete))
    drawn = _call(model.sample, n_drawn, random_state=seed)
    # scikit-learn's mixtures also say which component each row came from.
    drawn = np.array(dense(check_rows(drawn[0] if isinstance(drawn, tuple) else drawn)))
    if drawn.shape[1] != known.shape[1]:
        raise ValueError(
            f"{type(model).__name__}.sample returned {drawn.shape[1]} columns, but was "
            f"fitted on {known.shape[1]}. It must return rows like those it was given."
        )
    drawn.flags.writeable = False
    return drawn


def _call(method: Callable[..., Any], argument: Any, **offered: Any) -> Any:
    accepted = inspect.signature(method).parameters
    return method(argument, **{k: v for k, v in offered.items() if k in accepted})
